//! What the two sides last agreed on in one folder. Whatever differs from it on disk is this side's own change.

use std::collections::{BTreeMap, BTreeSet};

use rustix::fs::Stat;

use crate::cache::BLOCK;
use crate::change::{Edit, Kind, Node, Time};
use crate::path::Subpath;

/// While a file keeps a stamp that had settled when it was read, it keeps its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    size: i64,
    mtime: Time,
    ctime: Time,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        Self { inode: stat.st_ino, size: stat.st_size, mtime: Time::modified(stat), ctime: Time::changed(stat) }
    }

    /// Whether a write after `moment` is sure to change it. One in the same tick of the file system's clock is not.
    pub fn settled_by(&self, moment: Time) -> bool {
        let tick = if self.ctime.0 % Time::SECOND == 0 { 3 * Time::SECOND } else { Time::SECOND / 20 };
        self.ctime.0 + tick < moment.0
    }

    /// Whether a plain write changes the mtime, even within the tick.
    pub fn is_backdated(&self) -> bool {
        Self { ctime: self.mtime, ..*self }.settled_by(self.ctime)
    }
}

pub struct Entry {
    /// With the mode and mtime as this side's file system has rounded them.
    pub node: Node,
    pub stamp: Option<Stamp>,
    /// The last scan that came across it.
    pub scan: u64,
    /// Whether it is a folder that hides the lower layers.
    pub is_opaque: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub entries: BTreeMap<Subpath, Entry>,
    /// Sent in a transfer that failed, so the other side may have either state. They are sent again in any case.
    pub doubts: BTreeSet<Subpath>,
    pub scans: u64,
}

impl Ledger {
    pub fn is_opaque(&self, path: &Subpath) -> bool {
        self.entries.get(path).is_some_and(|entry| entry.is_opaque)
    }

    pub fn forget_beneath(&mut self, path: &Subpath) {
        self.entries.extract_if(path.beneath(), |_, _| true).for_each(drop);
    }

    /// About how much of a disk all of it takes.
    pub fn size(&self) -> u64 {
        let size = |entry: &Entry| if let Kind::File(content) = entry.node.kind { content.weight } else { 0 };
        self.entries.values().fold(0, |sum, entry| size(entry).saturating_add(sum).saturating_add(BLOCK))
    }

    pub fn record(&mut self, path: &Subpath, edit: Edit, stamp: Option<Stamp>) {
        self.doubts.remove(path);
        if !matches!(edit, Edit::Touch(_) | Edit::Put(Node { kind: Kind::Folder, .. })) {
            self.forget_beneath(path);
        }
        let is_opaque = match &edit {
            Edit::Put(Node { kind: Kind::Folder, .. }) => self.is_opaque(path),
            other => matches!(other, Edit::Cover(_)),
        };
        match edit {
            Edit::Put(node) | Edit::Cover(node) => {
                self.entries.insert(path.clone(), Entry { node, stamp, scan: self.scans, is_opaque });
            }
            Edit::Delete => drop(self.entries.remove(path)),
            Edit::Touch(mtime) => {
                if let Some(entry) = self.entries.get_mut(path).filter(|entry| entry.node.kind == Kind::Folder) {
                    entry.node.mtime = mtime;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_settles_only_once_the_clock_of_its_file_system_has_moved_on() {
        let at = |milliseconds: i128| Time(milliseconds * 1_000_000);
        let stamp = |ctime| Stamp { inode: 1, size: 1, mtime: at(0), ctime: at(ctime) };
        assert!(!stamp(10_001).settled_by(at(10_011)));
        assert!(stamp(10_001).settled_by(at(10_100)));
        assert!(!stamp(10_000).settled_by(at(11_999)), "this one may count in steps of two seconds");
        assert!(stamp(10_000).settled_by(at(14_000)));
        assert!(!stamp(20_001).settled_by(at(10_000)), "the clock was set back");
    }
}
