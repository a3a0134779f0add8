//! Syncs a merge of many files by syncing the file systems that it writes to.
//!
//! Each `fsync` is a round trip to the disk, and a `syncfs` is one for all. But that also waits for whatever else is
//! dirty there, so a small merge is better off without.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use sandtree_files::{RelPath, Status, Tree};

use super::record::Record;

const MANY: usize = 1000;

/// ext4, XFS and Btrfs. Through FUSE or a network, `syncfs` need not reach the disk where `fsync` does.
const LOCAL: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];

/// They are opened before the first write, since `syncfs` reports the failures since then.
pub(super) struct Volumes(Vec<OwnedFd>);

impl Volumes {
    /// `None` where each file is to be synced by itself.
    pub fn of(tree: &Tree, record: &Record) -> Option<Self> {
        let open = |holder: &RelPath| {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let folder = tree.in_folder(holder, |at| Ok(rustix::fs::openat(at, ".", flags, Mode::empty())?)).ok()?;
            // Mounts have had ids since Linux 5.8, before which `syncfs` reported no failure.
            let reports = Status::of(&folder).ok()?.volume.0 != 0;
            (reports && LOCAL.contains(&(rustix::fs::fstatfs(&folder).ok()?.f_type as u32))).then_some(folder)
        };
        let holders = || BTreeSet::from_iter(record.written.iter().map(|written| &written.stage));
        (record.written.len() >= MANY).then(holders)?.into_iter().map(open).collect::<Option<_>>().map(Self)
    }

    pub fn sync(&self) -> io::Result<()> {
        // With no journal, ext4 writes its last blocks after it has flushed the disk's cache. An fsync flushes again.
        self.0.iter().try_for_each(|folder| Ok(rustix::fs::syncfs(folder).and_then(|()| rustix::fs::fsync(folder))?))
    }
}
