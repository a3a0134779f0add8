//! What has changed in a tree's `/shared`. No contents are read, and nothing is kept for undo.
//!
//! Sandboxes shape the folder while it is looked at, so no link is followed and the work is bounded.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::unix::ffi::OsStrExt;

use sandtree_files::{Kind, RelPath, Status, Tree};
use serde::{Deserialize, Serialize};

use crate::Change;

const MAX_DEPTH: usize = 64;

/// What one look may hold, in bytes: each path, and [`ENTRY`] beside it.
const BUDGET: usize = 16 << 20;
const ENTRY: usize = 128;

/// The same changes are in the log of each sandbox that could have made them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedWrites {
    /// In path order.
    pub changes: Vec<SharedChange>,
    /// This sandbox's calls that had processes.
    pub calls: Vec<u64>,
    /// Its descendants that had some.
    pub descendants: Vec<SharedWriter>,
    /// How many other sandboxes had some. They have no name here, since a log can be read from inside its subtree.
    pub others: usize,
    /// Whether more than one call could have made them.
    pub ambiguous: bool,
    /// The first folder that was not looked into. Changes in such folders are missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread: Option<RelPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedWriter {
    pub sandbox: String,
    pub calls: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedChange {
    /// From `/shared`.
    pub path: RelPath,
    pub change: Change,
    /// What is there now, or what was deleted.
    pub kind: SharedKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedKind {
    File,
    Folder,
    Symlink,
    /// A socket or a FIFO.
    Special,
}

/// The kind and mode, and for all but a folder the inode, size and ctime.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Mark(SharedKind, u32, Option<(u64, u64, i64)>);

impl From<&Status> for Mark {
    fn from(status: &Status) -> Self {
        let kind = match status.kind {
            Kind::File => SharedKind::File,
            Kind::Folder => SharedKind::Folder,
            Kind::Symlink => SharedKind::Symlink,
            Kind::Special => SharedKind::Special,
        };
        Self(kind, status.mode, (!status.is_folder()).then_some((status.inode, status.size, status.changed)))
    }
}

/// The folder as it was at the last look.
#[derive(Default, Serialize, Deserialize)]
pub struct SharedListing(Vec<(RelPath, Mark)>);

impl SharedListing {
    /// Brings it up to date. Gives what differs, and the first folder that was too deep, too large or unreadable.
    pub fn look(&mut self, tree: &Tree) -> (Vec<SharedChange>, Option<RelPath>) {
        let (mut now, unread) = scan(tree);
        let mut before = BTreeMap::from_iter(std::mem::take(&mut self.0));
        let is_unread =
            |path: &RelPath| unread.contains(&RelPath::root()) || path.ancestors().any(|up| unread.contains(&up));
        let mut changes = Vec::new();
        for (path, mark) in &now {
            let change =
                before.remove(path).map_or(Some(Change::Created), |old| (old != *mark).then_some(Change::Changed));
            changes.extend(change.map(|change| SharedChange { path: path.clone(), change, kind: mark.0 }));
        }
        let mut room = BUDGET;
        for (path, mark) in before {
            if unread.is_empty() || !is_unread(&path) {
                changes.push(SharedChange { path, change: Change::Deleted, kind: mark.0 });
            } else if spend(&mut room, &path) {
                now.insert(path, mark);
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        self.0 = now.into_iter().collect();
        (changes, unread.into_iter().next())
    }
}

fn spend(room: &mut usize, path: &RelPath) -> bool {
    *room = room.saturating_sub(path.as_bytes().len() + ENTRY);
    *room > 0
}

/// Nearest to the top first, so that what is left out is the deepest.
fn scan(tree: &Tree) -> (BTreeMap<RelPath, Mark>, BTreeSet<RelPath>) {
    let (mut found, mut unread, mut room) = (BTreeMap::new(), BTreeSet::new(), BUDGET);
    let mut pending = VecDeque::from([RelPath::root()]);
    while let Some(folder) = pending.pop_front() {
        let may_enter = room > 0 && folder.components().count() < MAX_DEPTH;
        let Some(Ok(entries)) = may_enter.then(|| sandtree_files::optional(tree.list(&folder))) else {
            unread.insert(folder);
            continue;
        };
        for (name, status) in entries.into_iter().flatten() {
            let path = folder.join(name.as_bytes());
            if !spend(&mut room, &path) {
                unread.insert(folder);
                break;
            }
            pending.extend(status.is_folder().then(|| path.clone()));
            found.insert(path, Mark::from(&status));
        }
    }
    (found, unread)
}
