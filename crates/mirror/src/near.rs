//! The side that has the real folders, and decides when changes travel. Nothing that the far side says is trusted.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use sandtree_error::{Context, Error, Result};

use crate::dir::Dir;
use crate::link::{Link, Message, VERSION};
use crate::path::Subpath;
use crate::receive::{Transfer, receive};
use crate::scan::{scan, take_stock};
use crate::send::send;
use crate::tree::{Place, Root, Shape, Tree};
use crate::{Received, Sent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Both,
    /// What changes on the far side stays there.
    Out,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// A layer that nothing writes to. It arrives with its marks.
    Layer,
    /// Each side has an overlay on equal layers. The far one is mounted after the first push, which fills its upper folder.
    Overlay {
        upper: PathBuf,
        /// Its place, like the folder's own.
        far_upper: String,
        /// Whether that already has what `upper` has.
        is_there: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    /// Its relative path under the far site. No place may be inside another.
    pub place: String,
    /// With [`Flow::Both`], pulls are staged beside it: its parent must be writable, and only one [`Near`] may use it.
    /// Whatever the far side does, it stays a folder.
    pub local: PathBuf,
    pub flow: Flow,
    pub form: Form,
    /// Paths in it that are never sent.
    pub left_out: Vec<Vec<u8>>,
}

impl Folder {
    pub fn new(place: impl Into<String>, local: impl Into<PathBuf>, flow: Flow) -> Self {
        Self { place: place.into(), local: local.into(), flow, form: Form::Plain, left_out: Vec::new() }
    }

    fn is_there(&self) -> bool {
        matches!(self.form, Form::Overlay { is_there: true, .. })
    }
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

    /// Leaves the far folders as they are, and has the next push be the first of `folders`. Gives those that it had.
    pub fn start_over(&mut self, folders: Vec<Folder>) -> Vec<Folder> {
        self.trees.clear();
        std::mem::replace(&mut self.folders, folders)
    }

    /// About how much of the far disk its folders take. Of an overlay, only the upper folder counts.
    pub fn size(&self) -> u64 {
        self.trees.iter().fold(0, |sum, tree| tree.ledger.size().saturating_add(sum))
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
        // Both sides then take stock at once.
        self.link.send(&Message::FirstPush { version: VERSION, places }).and_then(|()| self.link.flush())?;
        let mut there = trees.iter_mut().zip(&self.folders).filter(|(_, folder)| folder.is_there());
        let findings = there
            .try_for_each(|(tree, _)| take_stock(tree))
            .and_then(|()| scan(&mut trees, |tree| tree.ledger.scans == 0))
            .map_err(|error| self.link.fail(error))?;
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
    let parse = |place: &str| {
        Subpath::try_from(Vec::from(place)).ok().filter(|path| alone && !path.is_root()).ok_or_else(|| {
            let message = format!("cannot mirror {} to {place:?}", folder.local.display());
            Error::new("bad_place", message, "give each folder a plain relative path that is not inside another's")
        })
    };
    let shape = match &folder.form {
        Form::Plain => Shape::Plain,
        Form::Layer => Shape::Layer,
        Form::Overlay { far_upper, is_there, .. } => Shape::Overlay { upper: parse(far_upper)?, is_there: *is_there },
    };
    Ok(Place { path: parse(&folder.place)?, comes_back: folder.flow == Flow::Both, shape })
}

/// One that is written to is never followed, if it is a link.
fn root(local: &Path, flow: Flow) -> Result<Root> {
    let shown = local.display().to_string();
    let action = || format!("open {shown}");
    let local = if flow == Flow::Out { local.canonicalize().doing(action)? } else { Path::new(".").join(local) };
    let name = local.file_name().and_then(|name| Subpath::default().join(name.as_bytes()));
    let (parent, path) = local.parent().zip(name).ok_or(Errno::INVAL).doing(action)?;
    Ok(Root { base: Dir::open(parent).doing(action)?, path, shown })
}

fn tree(Folder { local, flow, form, left_out, .. }: &Folder) -> Result<Tree> {
    let upper = if let Form::Overlay { upper, .. } = form { Some(root(upper, *flow)?) } else { None };
    // A path that is too deep to be named is too deep to be sent.
    let left_out = left_out.iter().filter_map(|path| path.clone().try_into().ok()).collect();
    Ok(Tree { upper, is_layer: *form == Form::Layer, left_out, ..Tree::new(root(local, *flow)?, *flow == Flow::Both) })
}
