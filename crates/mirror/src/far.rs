//! The side that has the copies. It only answers, and follows no symlink beneath its site.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use sandtree_error::{Context, Error, Result};

use crate::cache::Cache;
use crate::dir::Dir;
use crate::ledger::Ledger;
use crate::link::{Link, Message, VERSION};
use crate::receive::{Transfer, receive};
use crate::scan::scan_watching;
use crate::send::send;
use crate::tree::{Place, Root, Tree};
use crate::watch::{WORTHWHILE, Watch};

const CACHE_CAP: u64 = 4 << 30;

/// Serves one [`Near`](crate::Near), with its folders at `site/<place>`, until the stream ends. That is an error only
/// in the middle of a transfer. `site` and `cache` are made if they are missing, and are left in place.
pub fn serve(stream: UnixStream, site: &Path, cache: &Path) -> Result<()> {
    serve_with(stream, site, Cache::open(cache, CACHE_CAP).ok())
}

pub fn serve_with(stream: UnixStream, site: &Path, mut cache: Option<Cache>) -> Result<()> {
    let (mut link, mut trees) = (Link::new(stream), Vec::<Tree>::new());
    let (mut watch, mut has_tried_watching) = (None::<Watch>, false);
    while !link.has_ended()? {
        // A transfer that fails has told the near side so. Only a link that has failed ends this loop.
        let _ = match link.receive()? {
            Message::FirstPush { version, places } => {
                (watch, has_tried_watching) = (None, false);
                trees = open(version, places, site).map_err(|error| turn_down(&mut link, error))?;
                receive(&mut link, &mut trees, Transfer::FirstPush, cache.as_mut())
            }
            Message::Push => receive(&mut link, &mut trees, Transfer::Push, cache.as_mut()),
            Message::Pull { is_thorough } => {
                let size: usize = trees.iter().filter(|it| it.comes_back).map(|it| it.ledger.entries.len()).sum();
                if size > WORTHWHILE && !std::mem::replace(&mut has_tried_watching, true) {
                    watch = Watch::new();
                }
                watch.take_if(|watch| watch.is_deaf);
                match scan_watching(&mut trees, |tree| tree.comes_back, watch.as_mut(), is_thorough) {
                    Ok(findings) => send(&mut link, &mut trees, findings, cache.as_mut()),
                    Err(error) => Err(link.fail(error)),
                }
            }
            _ => Err(link.out_of_turn()),
        };
        if let Some(cache) = &mut cache {
            cache.trim();
        }
    }
    Ok(())
}

fn open(version: u32, places: Vec<Place>, site: &Path) -> Result<Vec<Tree>> {
    if version != VERSION {
        let message = format!("cannot mirror in version {version}, only in version {VERSION}");
        return Err(Error::new("link_refused", message, "run the same sandtree on both sides"));
    }
    let action = || format!("make {}", site.display());
    DirBuilder::new().recursive(true).mode(0o700).create(site).doing(action)?;
    let tree = |Place { path, comes_back }| {
        let root = Root { base: Dir::open(site).doing(action)?, shown: format!("{}/{path}", site.display()), path };
        Ok(Tree { root, comes_back, ledger: Ledger::default() })
    };
    places.into_iter().map(tree).collect()
}

/// The near side listens only once it has finished its offer.
fn turn_down(link: &mut Link, error: Error) -> Error {
    while let Ok(Message::Change(_)) = link.receive() {}
    link.fail(error)
}
