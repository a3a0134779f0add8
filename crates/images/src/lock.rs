//! Locks between processes, which end with their holder.
//!
//! What is locked may be renamed or deleted by whoever holds it alone, so a lock only counts if its path still leads
//! to the locked file afterwards.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};

/// A hold on a folder of the store.
pub struct Pin(File);

impl Pin {
    /// Keeps `folder` from being removed. `None` if it is not there.
    pub fn shared(folder: &Path) -> Result<Option<Self>> {
        let pin = || loop {
            let Some(file) = if_present(File::open(folder))? else { return Ok(None) };
            file.lock_shared()?;
            if leads_to(folder, &file)? {
                return io::Result::Ok(Some(Self(file)));
            }
        };
        pin().doing(|| format!("lock {}", folder.display()))
    }

    /// The right to remove `folder`. `None` if it is pinned or not there.
    pub fn alone(folder: &Path) -> Result<Option<Self>> {
        let pin = || {
            let Some(file) = if_present(File::open(folder))? else { return Ok(None) };
            io::Result::Ok((try_lock(&file)? && leads_to(folder, &file)?).then(|| Self(file)))
        };
        pin().doing(|| format!("lock {}", folder.display()))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked still has the descriptor.
        let _ = self.0.unlock();
    }
}

/// The sole right to do one piece of work. Its file exists only meanwhile.
pub struct Turn {
    path: PathBuf,
    _held: Pin,
}

impl Turn {
    /// Calls `waiting` once if someone else goes first.
    pub fn take(path: PathBuf, waiting: impl FnOnce()) -> Result<Self> {
        let mut waiting = Some(waiting);
        let mut take = || loop {
            let file = File::options().append(true).create(true).open(&path)?;
            if !try_lock(&file)? {
                if let Some(waiting) = waiting.take() {
                    waiting();
                }
                file.lock()?;
            }
            if leads_to(&path, &file)? {
                return io::Result::Ok(Pin(file));
            }
        };
        let held = take().doing(|| format!("lock {}", path.display()))?;
        Ok(Self { path, _held: held })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

fn leads_to(path: &Path, file: &File) -> io::Result<bool> {
    let held = file.metadata()?;
    Ok(if_present(fs::metadata(path))?.is_some_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino())))
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
