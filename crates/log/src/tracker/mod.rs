//! Tells what has changed in a workspace since it last looked, from the top layer alone.
//!
//! It remembers each path of that layer as the log last had it. That memory is a cache: it is saved now and then, and
//! the events written since bring it up to date.

mod look;

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Status, Tree, durable, optional};
use sandtree_git::Ignores;
use sandtree_layers::MAX_DEPTH;
use serde::{Deserialize, Serialize};

use self::look::{Look, Reach};
use crate::contents::describe;
use crate::hints::Hints;
use crate::{Below, FileChange, Kept, Log, State};

/// A layer with no more entries is read whole each time. A user has few groups of fanotify.
const FEW: usize = 64;

/// About what one path takes in the saved memory.
const BYTES_PER_PATH: u64 = 256;

#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    state: Option<State>,
    /// Whether nothing from below shows beneath it.
    covers: bool,
    /// The inode and the ctime, where they prove that it has not been written since.
    mark: Option<(u64, i64)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory<Paths> {
    /// How much of the log it has taken in, in bytes.
    offset: u64,
    paths: Paths,
}

pub struct Tracked {
    /// The workspace in the top layer.
    pub top: PathBuf,
    /// Whether that is a whole copy, and no overlay's upper folder.
    pub is_copy: bool,
    pub below: Below,
    pub kept: Kept,
    /// The file for its memory.
    pub memory: PathBuf,
}

pub struct Tracker {
    tracked: Tracked,
    seen: BTreeMap<RelPath, Seen>,
    unsaved: usize,
    /// The offset in the saved memory.
    saved_at: u64,
    hints: Option<Hints>,
    has_tried_hints: bool,
}

impl Tracker {
    pub fn open(tracked: Tracked, log: &Log) -> Result<Self> {
        let saved: Memory<Vec<(RelPath, Seen)>> = durable::load(&tracked.memory).ok().flatten().unwrap_or_default();
        let (mut seen, mut unsaved) = (BTreeMap::from_iter(saved.paths), 0);
        for FileChange { path, before, after, .. } in log.changes(saved.offset).flatten().flat_map(|event| event.files)
        {
            let was_open =
                before.is_some_and(|state| state.is_folder()) && seen.get(&path).is_none_or(|old| !old.covers);
            let covers = !(was_open && after.as_ref().is_some_and(State::is_folder));
            seen.insert(path, Seen { state: after, covers, mark: None });
            unsaved += 1;
        }
        Ok(Self { tracked, seen, unsaved, saved_at: saved.offset, hints: None, has_tried_hints: false })
    }

    /// Writes the memory for a top layer that starts blank, at this point of `log`.
    pub fn begin_blank(memory: &Path, log: &Log) -> Result<()> {
        let offset = log.head().map_or(0, |head| head.length);
        durable::save_unsynced(memory, &Memory { offset, paths: [(); 0] })
    }

    /// Writes the memory for a whole copy, in which nothing counts as changed yet.
    pub fn begin_copy(memory: &Path, copy: &Tree) -> Result<()> {
        let mut paths = Vec::new();
        walk(copy, |path, status| {
            let state = describe(copy, path, status, false).map(|(state, _)| state);
            paths.push((path.clone(), Seen { state, covers: true, mark: Some((status.inode, status.changed)) }));
            true
        });
        durable::save_unsynced(memory, &Memory { offset: 0, paths })
    }

    /// For when all that it has found is in the first `offset` bytes of the log. Saving costs by the layer, so it is
    /// done once a good part of that has changed, or the log since is more to read than the memory.
    pub fn save(&mut self, offset: u64) {
        let size = (self.seen.len() + FEW) as u64 * BYTES_PER_PATH;
        if self.unsaved > self.seen.len() / 8 || offset.saturating_sub(self.saved_at) > size {
            (self.unsaved, self.saved_at) = (0, offset);
            let _ = durable::save_unsynced(&self.tracked.memory, &Memory { offset, paths: Vec::from_iter(&self.seen) });
        }
    }

    /// Frees the contents that neither an event nor the top layer has. Gives how many blobs that was.
    pub fn free_blobs(self, log: &Log) -> Result<usize> {
        let mut used = HashSet::from_iter(self.seen.values().filter_map(|seen| seen.state.as_ref()?.hash()));
        for event in log.reader(0) {
            // A line that cannot be read may name any of them.
            let Ok(event) = event else { return Ok(0) };
            used.extend(
                event.files.iter().flat_map(|file| file.before.iter().chain(&file.after)).filter_map(State::hash),
            );
        }
        self.tracked.kept.free(used).doing(|| "free the kept contents")
    }

    /// After an error, or where the changes do not reach the log, the tracker must be opened anew.
    pub fn look(&mut self, ignores: Ignores) -> Result<Vec<FileChange>> {
        let Some(top) = optional(Tree::open(&self.tracked.top)).doing(|| "read the sandbox's files")? else {
            return Ok(Vec::new());
        };
        self.hints.take_if(|hints| hints.is_deaf);
        let hinted = self.hints.as_mut().and_then(Hints::take);
        let mut count = 0;
        let is_few = |_: &RelPath, _: &Status| {
            count += 1;
            count <= FEW
        };
        if !self.has_tried_hints && !walk(&top, is_few) {
            (self.hints, self.has_tried_hints) = (Hints::new(), true);
        }
        let mut look = Look::new(self, top, ignores);
        match hinted {
            Some(paths) => look.at_hints(&paths)?,
            None => look.at(&RelPath::root(), Reach::Changed)?,
        }
        let mut found = look.found;
        self.tracked.kept.flush();
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }
}

/// Gives whether `visit` let it go on to the end.
fn walk(tree: &Tree, mut visit: impl FnMut(&RelPath, &Status) -> bool) -> bool {
    let mut pending = vec![RelPath::root()];
    while let Some(folder) = pending.pop() {
        for (name, status) in tree.list(&folder).unwrap_or_default() {
            let path = folder.join(name.as_bytes());
            if !visit(&path, &status) {
                return false;
            }
            pending.extend((status.is_folder() && path.components().count() <= MAX_DEPTH).then_some(path));
        }
    }
    true
}
