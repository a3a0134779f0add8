//! The side that has the real folders, and decides when changes travel. Nothing that the far side says is trusted.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use sandtree_error::{Context, Error, Result};

use crate::dir::Dir;
use crate::ledger::Ledger;
use crate::link::{Link, Message, VERSION};
use crate::path::Subpath;
use crate::receive::{Transfer, receive};
use crate::scan::scan;
use crate::send::send;
use crate::tree::{Place, Root, Tree};
use crate::{Received, Sent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Both,
    /// What changes on the far side stays there.
    Out,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    /// Its relative path under the far site. No place may be inside another.
    pub place: String,
    /// With [`Flow::Both`], pulls are staged beside it: its parent must be writable, and only one [`Near`] may use it.
    pub local: PathBuf,
    pub flow: Flow,
}

/// After `link_lost` or `link_refused`, every call fails. After any other error, the next call tries again.
///
/// A call waits for as long as the far side takes, unless the stream has a timeout or is shut down.
pub struct Near {
    link: Link,
    folders: Vec<Folder>,
    /// Empty until a push has succeeded.
    trees: Vec<Tree>,
}

impl Near {
    pub fn new(stream: UnixStream, folders: Vec<Folder>) -> Self {
        Self { link: Link::new(stream), folders, trees: Vec::new() }
    }

    /// The first push makes the far folders equal to the local ones. Later ones send what has changed locally, and
    /// do not use the link if nothing has.
    pub fn push(&mut self) -> Result<Sent> {
        self.link.check()?;
        if self.trees.is_empty() {
            return self.push_first();
        }
        let findings = scan(&mut self.trees, |_| true)?;
        if findings.changes.is_empty() {
            return Ok(Sent { deferred: findings.deferred, ..Sent::default() });
        }
        self.link.send(&Message::Push)?;
        send(&mut self.link, &mut self.trees, findings, None)
    }

    fn push_first(&mut self) -> Result<Sent> {
        let places = self.folders.iter().map(|folder| place(folder, &self.folders)).collect::<Result<_>>()?;
        let mut trees = self.folders.iter().map(tree).collect::<Result<Vec<_>>>()?;
        let findings = scan(&mut trees, |_| true)?;
        self.link.send(&Message::FirstPush { version: VERSION, places })?;
        let sent = send(&mut self.link, &mut trees, findings, None)?;
        self.trees = trees;
        Ok(sent)
    }

    /// Applies what has changed on the far side, once all of it has arrived. Before the first push, nothing has.
    pub fn pull(&mut self) -> Result<Received> {
        self.pull_as(true)
    }

    /// The same, but in large folders it goes by what the kernel has reported, which is nearly all.
    pub fn pull_quickly(&mut self) -> Result<Received> {
        self.pull_as(false)
    }

    fn pull_as(&mut self, is_thorough: bool) -> Result<Received> {
        if self.trees.is_empty() {
            return self.link.check().map(|()| Received::default());
        }
        self.link.send(&Message::Pull { is_thorough })?;
        receive(&mut self.link, &mut self.trees, Transfer::Pull, None)
    }
}

fn place(folder: &Folder, all: &[Folder]) -> Result<Place> {
    let alone = all.iter().filter(|other| Path::new(&folder.place).starts_with(&other.place)).count() == 1;
    match Subpath::try_from(folder.place.clone().into_bytes()) {
        Ok(path) if alone && !path.is_root() => Ok(Place { path, comes_back: folder.flow == Flow::Both }),
        _ => Err(Error::new(
            "bad_place",
            format!("cannot mirror {} to {:?}", folder.local.display(), folder.place),
            "give each folder a plain relative path that is not inside another's",
        )),
    }
}

fn tree(folder: &Folder) -> Result<Tree> {
    let shown = folder.local.display().to_string();
    let action = || format!("open {shown}");
    let local = folder.local.canonicalize().doing(action)?;
    let name = local.file_name().and_then(|name| Subpath::default().join(name.as_bytes()));
    let (parent, path) = local.parent().zip(name).ok_or(Errno::INVAL).doing(action)?;
    let root = Root { base: Dir::open(parent).doing(action)?, path, shown };
    Ok(Tree { root, comes_back: folder.flow == Flow::Both, ledger: Ledger::default() })
}
