//! What is at a path, and how that changed. A change that is well formed can be given to the kernel as it is.

use rustix::fs::{Mode, Stat, Timespec, Timestamps, UTIME_OMIT};
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::path::{MAX_LENGTH, Subpath};

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i128);

impl Time {
    pub const SECOND: i128 = 1_000_000_000;

    pub fn now() -> Self {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        Self::new(now.tv_sec, now.tv_nsec)
    }

    pub fn modified(stat: &Stat) -> Self {
        Self::new(stat.st_mtime, stat.st_mtime_nsec)
    }

    pub fn changed(stat: &Stat) -> Self {
        Self::new(stat.st_ctime, stat.st_ctime_nsec)
    }

    fn new(seconds: impl Into<i128>, nanoseconds: impl Into<i128>) -> Self {
        Self(seconds.into() * Self::SECOND + nanoseconds.into())
    }

    pub fn as_mtime(self) -> Timestamps {
        let tv_sec = self.0.div_euclid(Self::SECOND).try_into().unwrap_or_default();
        let tv_nsec = self.0.rem_euclid(Self::SECOND).try_into().unwrap_or_default();
        let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
        Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File(Content),
    Symlink(Vec<u8>),
    Folder,
    /// Nothing is there, whatever lower layers have.
    Whiteout,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub mtime: Time,
}

impl Node {
    pub const WHITEOUT: Self = Self { kind: Kind::Whiteout, mode: 0, mtime: Time(0) };

    pub fn new(kind: Kind, stat: &Stat) -> Self {
        let node = Self { kind, mode: stat.st_mode, mtime: Time::modified(stat) };
        Self { mode: node.safe_mode().bits(), ..node }
    }

    /// On a folder, setgid only passes a group on.
    pub fn safe_mode(&self) -> Mode {
        Mode::from_raw_mode(self.mode & if self.kind == Kind::Folder { 0o3777 } else { 0o1777 })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Put(Node),
    /// Only a folder's mtime changed. This neither brings it back nor undoes the other side's change of its mode.
    Touch(Time),
    Delete,
    /// A folder that has only what the same transfer puts in it, whatever lower layers have.
    Cover(Node),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Which of the mirrored folders it is in.
    pub tree: usize,
    pub path: Subpath,
    pub edit: Edit,
}

impl Change {
    pub fn content(&self) -> Option<Content> {
        match self.edit {
            Edit::Put(Node { kind: Kind::File(content), .. }) => Some(content),
            _ => None,
        }
    }

    /// About how much memory it takes.
    pub fn footprint(&self) -> usize {
        let target =
            if let Edit::Put(Node { kind: Kind::Symlink(target), .. }) = &self.edit { target.len() } else { 0 };
        size_of::<Self>() + self.path.names().map(|name| name.len() + 1).sum::<usize>() + target
    }

    pub fn is_well_formed(&self) -> bool {
        match &self.edit {
            Edit::Touch(_) | Edit::Put(Node { kind: Kind::Folder, .. }) => true,
            _ if self.path.is_root() => false,
            Edit::Cover(node) => node.kind == Kind::Folder,
            Edit::Put(Node { kind: Kind::Symlink(target), .. }) => {
                (1..MAX_LENGTH).contains(&target.len()) && !target.contains(&0)
            }
            _ => true,
        }
    }
}
