//! The store's `tmp` folder. Things are built there and enter the store by one rename, and leave it the same way, so
//! a crash leaves half-made things nowhere else. Whatever no live process has pinned there is garbage.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};

use crate::lock::{Pin, if_present};
use crate::store::Store;

/// A private folder that is deleted unless it is published.
pub struct Scratch {
    pub path: PathBuf,
    pin: Option<Pin>,
    remove: fn(&Path) -> io::Result<()>,
}

impl Scratch {
    /// Writes a file through to the disk.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.path.join(name);
        let written = File::create(&path).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
        written.doing(|| format!("write {}", path.display()))?;
        Ok(path)
    }

    /// Names the folder `to`, where it stays pinned. What it holds must be on disk.
    pub fn publish(mut self, to: &Path) -> Result<Option<Pin>> {
        sync(&self.path)?;
        rename(&self.path, to)?;
        Ok(self.pin.take())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.pin.is_some() {
            // The next sweep tries again.
            let _ = (self.remove)(&self.path);
        }
    }
}

impl Store {
    pub(crate) fn scratch(&self) -> Result<Scratch> {
        loop {
            let path = self.unused_path();
            DirBuilder::new().mode(0o700).create(&path).doing(|| format!("create {}", path.display()))?;
            // A sweep may take the folder before it is pinned.
            if let Some(pin) = Pin::shared(&path)? {
                return Ok(Scratch { path, pin: Some(pin), remove: self.remove });
            }
        }
    }

    /// Takes `folder` out of the store. The next sweep deletes it.
    pub(crate) fn discard(&self, folder: &Path, _right: Pin) -> Result<()> {
        fs::rename(folder, self.unused_path()).doing(|| format!("remove {}", folder.display()))
    }

    /// Deletes what no one is working on, and returns its size if `measure` is set. One failure does not stop the rest.
    pub(crate) fn sweep(&self, measure: bool) -> Result<u64> {
        let (mut bytes, mut outcome) = (0, Ok(()));
        for path in children(&self.folder.join("tmp"))? {
            if let Some(_right) = Pin::alone(&path)? {
                bytes += if measure { open_up(&path) } else { 0 };
                outcome = outcome.and((self.remove)(&path).doing(|| format!("remove {}", path.display())));
            }
        }
        outcome.map(|()| bytes)
    }

    fn unused_path(&self) -> PathBuf {
        // A forked process has its parent's random numbers.
        self.folder.join(format!("tmp/{}-{:016x}", std::process::id(), fastrand::u64(..)))
    }
}

/// Deletes a tree of the caller's, whatever the modes of its folders. It follows no link.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    if if_present(fs::remove_dir_all(path)).is_ok() {
        return Ok(());
    }
    open_up(path);
    if_present(fs::remove_dir_all(path)).map(drop)
}

/// Gives the owner all rights on each folder that it can, and returns the size of what it saw.
fn open_up(top: &Path) -> u64 {
    let (mut pending, mut bytes) = (vec![top.to_owned()], 0);
    while let Some(path) = pending.pop() {
        let Ok(status) = fs::symlink_metadata(&path) else { continue };
        bytes += status.blocks() * 512 / if status.is_dir() { 1 } else { status.nlink().max(1) };
        if status.is_dir() {
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            pending.extend(children(&path).unwrap_or_default());
        }
    }
    bytes
}

/// What `folder` holds, in order. Nothing, if it is missing.
pub fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || if_present(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect();
    let paths: io::Result<Vec<PathBuf>> = list();
    let mut paths = paths.doing(|| format!("list {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

/// Renames, and writes the new name through to the disk.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).doing(|| format!("create {}", to.display()))?;
    sync(to.parent().unwrap_or(to))
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).doing(|| format!("write {} to disk", path.display()))
}

/// The files and folders of a new tree, on their way to the disk.
#[derive(Default)]
pub struct Unsynced {
    few: Vec<File>,
    are_many: bool,
}

impl Unsynced {
    /// Beyond this many, one sync of the whole file system is cheaper, though it waits for what others wrote too.
    const FEW: usize = 32;

    pub fn add(&mut self, file: File) {
        if self.few.len() < Self::FEW {
            self.few.push(file);
        } else {
            self.are_many = true;
        }
    }

    pub fn sync(self) -> io::Result<()> {
        match self.few.first() {
            Some(any) if self.are_many => Ok(rustix::fs::syncfs(any)?),
            _ => self.few.iter().try_for_each(File::sync_all),
        }
    }
}
