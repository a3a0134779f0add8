//! The side that has the copies. It only answers, and follows no symlink beneath its site.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use sandtree_error::{Context, Error, Result};
use sandtree_sys::file_events::reach_upper_folders;

use crate::cache::Cache;
use crate::dir::Dir;
use crate::link::{Link, Message, VERSION};
use crate::receive::{Transfer, receive};
use crate::scan::{scan_watching, take_stock};
use crate::send::send;
use crate::tree::{Place, Root, Shape, Tree};
use crate::watch::{WORTHWHILE, Watch};

const CACHE_CAP: u64 = 4 << 30;

/// Lists the names of the files that can be written through a mapping, which need not change their stamps.
pub type Mapped<'a> = &'a dyn Fn() -> BTreeSet<OsString>;

/// Serves one [`Near`](crate::Near), with its folders at `site/<place>`, until the stream ends. That is an error only
/// in the middle of a transfer. `site` and `cache` are made if they are missing, and are left in place.
pub fn serve(stream: UnixStream, site: &Path, cache: Option<&Path>, mapped: Mapped) -> Result<()> {
    serve_with(stream, site, cache.and_then(|cache| Cache::open(cache, CACHE_CAP).ok()), mapped)
}

pub fn serve_with(stream: UnixStream, site: &Path, mut cache: Option<Cache>, mapped: Mapped) -> Result<()> {
    let (mut link, mut trees) = (Link::new(stream), Vec::<Tree>::new());
    let (mut watch, mut has_tried_watching) = (None::<Watch>, false);
    while !link.has_ended()? {
        // A transfer that fails has told the near side so. Only a link that has failed ends this loop.
        let _ = match link.receive()? {
            Message::FirstPush { version, places } => {
                (watch, has_tried_watching) = (None, false);
                let mounts;
                (trees, mounts) = open(version, places, site).map_err(|error| turn_down(&mut link, error))?;
                let received = receive(&mut link, &mut trees, Transfer::FirstPush, cache.as_mut());
                for (tree, mount) in trees.iter_mut().zip(mounts).filter_map(|(tree, mount)| Some((tree, mount?))) {
                    (tree.upper, tree.is_layer) = (Some(std::mem::replace(&mut tree.root, mount)), false);
                }
                received
            }
            Message::Push => receive(&mut link, &mut trees, Transfer::Push, cache.as_mut()),
            Message::Pull { is_thorough } => {
                let size: usize = trees.iter().filter(|it| it.comes_back).map(|it| it.ledger.entries.len()).sum();
                if size > WORTHWHILE && !std::mem::replace(&mut has_tried_watching, true) {
                    let can_hear = reach_upper_folders() || trees.iter().all(|tree| tree.upper.is_none());
                    watch = can_hear.then(Watch::new).flatten();
                }
                watch.take_if(|watch| watch.is_deaf);
                let names = LazyCell::new(mapped);
                let is_mapped = |name: &[u8]| names.contains(OsStr::from_bytes(name));
                match scan_watching(&mut trees, |tree| tree.comes_back, (watch.as_mut(), &is_mapped), is_thorough) {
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

/// An overlay starts as the layer that is its upper folder, and comes with the place where it will be mounted.
fn open(version: u32, places: Vec<Place>, site: &Path) -> Result<(Vec<Tree>, Vec<Option<Root>>)> {
    if version != VERSION {
        let message = format!("cannot mirror in version {version}, only in version {VERSION}");
        return Err(Error::new("link_refused", message, "run the same sandtree on both sides"));
    }
    let action = || format!("make {}", site.display());
    DirBuilder::new().recursive(true).mode(0o700).create(site).doing(action)?;
    let root = |path| -> Result<Root> {
        Ok(Root { base: Dir::open(site).doing(action)?, shown: format!("{}/{path}", site.display()), path })
    };
    let tree = |Place { path, comes_back, shape }| {
        let is_layer = !matches!(shape, Shape::Plain);
        let Shape::Overlay { upper, is_there } = shape else {
            return Ok((Tree { is_layer, ..Tree::new(root(path)?, comes_back) }, None));
        };
        let mut tree = Tree { is_layer, ..Tree::new(root(upper)?, comes_back) };
        is_there.then(|| take_stock(&mut tree)).transpose()?;
        Ok((tree, Some(root(path)?)))
    };
    places.into_iter().map(tree).collect()
}

/// The near side listens only once it has finished its offer.
fn turn_down(link: &mut Link, error: Error) -> Error {
    while let Ok(Message::Change(_)) = link.receive() {}
    link.fail(error)
}
