//! Locks on files and folders. The kernel releases one when its last holder dies, however that happens.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, retry_on_intr};

/// Held until it is dropped in this process and in every process forked while it was kept open.
pub struct Lock(File);

/// On NFS a file can only be locked while it is open for writing.
fn open(path: &Path) -> io::Result<File> {
    if path.is_file() { File::options().write(true).open(path) } else { File::open(path) }
}

impl Lock {
    /// Locks `path`, which exists, waiting for its holder.
    pub fn wait(path: &Path) -> io::Result<Self> {
        let file = open(path)?;
        retry_on_intr(|| flock(&file, FlockOperation::LockExclusive))?;
        Ok(Self(file))
    }

    /// The same, but it keeps out only those who want `path` for themselves.
    pub fn share(path: &Path) -> io::Result<Self> {
        let file = open(path)?;
        retry_on_intr(|| flock(&file, FlockOperation::LockShared))?;
        Ok(Self(file))
    }

    /// The handle alone, for where one is needed and nobody is to be kept out.
    pub fn unlocked(path: &Path) -> io::Result<Self> {
        open(path).map(Self)
    }

    /// Locks `path`, which exists, unless it is held.
    pub fn attempt(path: &Path) -> io::Result<Option<Self>> {
        let file = open(path)?;
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Some(Self(file))),
            Err(Errno::WOULDBLOCK) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// For one that another process has handed over.
impl From<OwnedFd> for Lock {
    fn from(held: OwnedFd) -> Self {
        Self(held.into())
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
