//! Where files and symlinks wait, beside their folder, until all of a transfer has arrived.
//!
//! A stage goes when it is dropped. One that a killed process left goes when the next is made.

use std::fs::File;
use std::io;

use rustix::fs::{self, AtFlags, Mode, Stat};
use rustix::io::Errno;

use crate::change::{Kind, Node};
use crate::dir::{Dir, Purpose};
use crate::tree::Root;

pub struct Stage {
    parent: Dir,
    name: Vec<u8>,
    dir: Dir,
}

/// What waits is named by the number of its change.
fn slot(number: usize) -> Vec<u8> {
    number.to_string().into_bytes()
}

/// Gives a file that is whole its mode and mtime.
pub fn seal(file: &File, node: &Node) -> io::Result<()> {
    fs::fchmod(file, node.safe_mode())?;
    Ok(fs::futimens(file, &node.mtime.as_mtime())?)
}

fn make_symlink(dir: &Dir, name: &[u8], target: &[u8], node: &Node) -> io::Result<()> {
    fs::symlinkat(target, dir, name)?;
    Ok(fs::utimensat(dir, name, &node.mtime.as_mtime(), AtFlags::SYMLINK_NOFOLLOW)?)
}

impl Stage {
    pub fn new(root: &Root) -> io::Result<Self> {
        let (parent, folder) = root.parent()?;
        let name = format!(".sandtree-incoming-{}", &blake3::hash(folder).to_hex()[..16]).into_bytes();
        parent.remove(&name)?;
        fs::mkdirat(&parent, &name, Mode::RWXU)?;
        Ok(Self { dir: parent.enter(&name, Purpose::Read)?, parent, name })
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        // Some file systems give no figures.
        let known = fs::fstatvfs(&self.dir).ok().filter(|space| space.f_blocks > 0);
        known.is_none_or(|space| bytes <= space.f_bavail.saturating_mul(space.f_frsize))
    }

    /// Takes the place of an earlier try.
    pub fn create(&self, number: usize) -> io::Result<File> {
        match self.dir.create(&slot(number)) {
            Err(Errno::EXIST) => self.dir.remove(&slot(number))?,
            other => return Ok(other?),
        }
        Ok(self.dir.create(&slot(number))?)
    }

    pub fn symlink(&self, number: usize, target: &[u8], node: &Node) -> io::Result<()> {
        make_symlink(&self.dir, &slot(number), target, node)
    }

    pub fn read(&self, number: usize) -> io::Result<File> {
        Ok(self.dir.read(&slot(number))?.0)
    }

    /// Puts what waits in the place of whatever has `name`. Gives its state from before others could reach it.
    pub fn deliver(&self, number: usize, node: &Node, to: &Dir, name: &[u8]) -> io::Result<Stat> {
        match replace(&self.dir, &slot(number), to, name) {
            Err(Errno::XDEV) => {}
            other => return Ok(other?),
        }
        // The folder is a mount, or holds one.
        to.remove(&self.name)?;
        let delivered = self.copy(number, node, to).and_then(|()| Ok(replace(to, &self.name, to, name)?));
        if delivered.is_err() {
            let _ = to.remove(&self.name);
        }
        delivered
    }

    fn copy(&self, number: usize, node: &Node, to: &Dir) -> io::Result<()> {
        if let Kind::Symlink(target) = &node.kind {
            return make_symlink(to, &self.name, target, node);
        }
        let (Kind::File(content), file) = (&node.kind, to.create(&self.name)?) else { return Err(Errno::INVAL.into()) };
        content.copy_verified(&self.read(number)?, &file)?.then_some(()).ok_or(Errno::IO)?;
        seal(&file, node)
    }
}

fn replace(from: &Dir, old: &[u8], to: &Dir, new: &[u8]) -> Result<Stat, Errno> {
    let stat = from.stat(old)?;
    match fs::renameat(from, old, to, new) {
        Err(Errno::ISDIR) => to.remove(new).and_then(|()| fs::renameat(from, old, to, new)),
        other => other,
    }?;
    Ok(stat)
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = self.parent.remove(&self.name);
    }
}
