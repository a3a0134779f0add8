//! One mirrored folder, and the way to a path in it. No step from its base onwards follows a symlink.

use std::collections::BTreeSet;
use std::fs::File;

use rustix::fs::{self, Mode};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use crate::dir::{Dir, Purpose, is_absent};
use crate::ledger::Ledger;
use crate::path::Subpath;

/// A folder as the near side names it to the far side.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub path: Subpath,
    pub comes_back: bool,
    pub shape: Shape,
}

/// A [`Form`](crate::Form), as the far side has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Shape {
    Plain,
    Layer,
    Overlay { upper: Subpath, is_there: bool },
}

pub struct Tree {
    /// Where changes are made, and contents are read.
    pub root: Root,
    /// Where changes show, if `root` is an overlay.
    pub upper: Option<Root>,
    /// Whether `root` itself has an overlay's marks.
    pub is_layer: bool,
    pub comes_back: bool,
    pub left_out: BTreeSet<Subpath>,
    pub ledger: Ledger,
}

impl Tree {
    pub fn new(root: Root, comes_back: bool) -> Self {
        Self { root, upper: None, is_layer: false, comes_back, left_out: BTreeSet::new(), ledger: Ledger::default() }
    }

    pub fn has_marks(&self) -> bool {
        self.is_layer || self.upper.is_some()
    }
}

pub struct Root {
    pub base: Dir,
    /// From `base` to the folder.
    pub path: Subpath,
    /// How messages name it.
    pub shown: String,
}

impl Root {
    /// The folder that holds it, and its name there.
    pub fn parent(&self) -> Result<(Dir, &[u8])> {
        let (above, name) = self.path.split().ok_or(Errno::INVAL)?;
        let parent = above.names().try_fold(self.base.duplicate()?, |dir, name| dir.enter(name, Purpose::Read))?;
        Ok((parent, name))
    }

    pub fn open(&self, purpose: Purpose) -> Result<Dir> {
        let (parent, name) = self.parent()?;
        parent.enter(name, purpose)
    }

    pub fn make(&self) -> Result<()> {
        let step = |dir: Dir, name| enter_or_make(&dir, name, Purpose::Read, Mode::from_raw_mode(0o755));
        self.path.names().try_fold(self.base.duplicate()?, step).map(drop)
    }
}

/// Whatever else has the name gives way to a folder.
fn enter_or_make(dir: &Dir, name: &[u8], purpose: Purpose, mode: Mode) -> Result<Dir> {
    match dir.enter(name, purpose) {
        Err(error) if is_absent(error) => {}
        other => return other,
    }
    dir.remove(name)?;
    fs::mkdirat(dir, name, Mode::RWXU)?;
    fs::fchmod(dir.enter(name, Purpose::Read)?.close()?, mode)?;
    dir.enter(name, purpose)
}

/// Keeps the folders on the way to the last path open, so that paths in order cost few steps.
pub struct Cursor {
    root: Dir,
    way: Vec<(Vec<u8>, Dir)>,
    purpose: Purpose,
}

impl Cursor {
    pub fn new(root: &Root, purpose: Purpose) -> Result<Self> {
        Ok(Self { root: root.open(purpose)?, way: Vec::new(), purpose })
    }

    pub fn enter(&mut self, folder: &Subpath) -> Result<&Dir> {
        let purpose = self.purpose;
        self.walk(folder, |dir, name, _| dir.enter(name, purpose))
    }

    /// Makes the folders that are missing, each with the mode that `mode_of` gives it.
    pub fn make(&mut self, folder: &Subpath, mode_of: impl Fn(&Subpath) -> Mode) -> Result<&Dir> {
        let purpose = self.purpose;
        self.walk(folder, |dir, name, depth| {
            let path = folder.names().take(depth + 1).try_fold(Subpath::default(), |path, name| path.join(name));
            enter_or_make(dir, name, purpose, mode_of(&path.ok_or(Errno::INVAL)?))
        })
    }

    pub fn read(&mut self, path: &Subpath) -> Result<File> {
        let (folder, name) = path.split().ok_or(Errno::ISDIR)?;
        Ok(self.enter(&folder)?.read(name)?.0)
    }

    fn walk(&mut self, folder: &Subpath, step: impl Fn(&Dir, &[u8], usize) -> Result<Dir>) -> Result<&Dir> {
        let shared = self.way.iter().zip(folder.names()).take_while(|((open, _), name)| open == name).count();
        self.way.truncate(shared);
        for (depth, name) in folder.names().enumerate().skip(shared) {
            let dir = step(self.current(), name, depth)?;
            self.way.push((name.to_vec(), dir));
        }
        Ok(self.current())
    }

    fn current(&self) -> &Dir {
        self.way.last().map_or(&self.root, |(_, dir)| dir)
    }
}

/// Opens files in any of several trees.
#[derive(Default)]
pub struct Reader(Option<(usize, Cursor)>);

impl Reader {
    pub fn read(&mut self, trees: &[Tree], tree: usize, path: &Subpath) -> Result<File> {
        let cursor = match self.0.take().filter(|(open, _)| *open == tree) {
            Some((_, cursor)) => cursor,
            None => Cursor::new(&trees[tree].root, Purpose::Read)?,
        };
        self.0.insert((tree, cursor)).1.read(path)
    }
}
