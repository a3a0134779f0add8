//! One comparison of the top layer with the tracker's memory.
//!
//! A path's earlier state is what the memory has, or else what is below the top layer. An overlay records a removed
//! folder as one mark, which here becomes a deletion for each file that showed in it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{Kind, RelPath, Stamp, Status, Tree, optional};
use sandtree_git::Ignores;
use sandtree_layers::{Bar, MAX_DEPTH, overlay};

use super::{Seen, Tracker};
use crate::contents::{Described, describe, is_git_index};
use crate::{FileChange, State, is_in_git_folder};

/// How many bytes one look hashes. Sparse files cost a sandbox nothing, and `stop` waits for the last look.
const HASHING_BUDGET: u64 = 8 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// A folder, without what is in it.
    Itself,
    /// All at and below the path whose ctime has moved.
    Changed,
    /// The same, and a file at the path in any case: a write through a mapping need not move a ctime.
    Named,
}

/// Whether what is below the top layer showed at a path at the last look, and whether it does now.
#[derive(Clone, Copy)]
struct Showing {
    then: bool,
    now: bool,
}

pub(super) struct Look<'a> {
    tracker: &'a mut Tracker,
    top: Tree,
    ignores: Ignores<'a>,
    /// A moment before the first file was read.
    began: Option<Stamp>,
    /// The inodes of the files that were read.
    rewritten: BTreeSet<u64>,
    hashed: u64,
    pub found: Vec<FileChange>,
}

impl<'a> Look<'a> {
    pub fn new(tracker: &'a mut Tracker, top: Tree, ignores: Ignores<'a>) -> Self {
        Self { tracker, top, ignores, began: None, rewritten: BTreeSet::new(), hashed: 0, found: Vec::new() }
    }

    pub fn at_hints(&mut self, paths: &BTreeMap<RelPath, bool>) -> Result<()> {
        for (path, &is_whole) in paths {
            if !path.ancestors().any(|folder| paths.get(&folder) == Some(&true)) {
                self.at(path, if is_whole { Reach::Named } else { Reach::Itself })?;
            }
        }
        // The kernel names a file by the one link through which it was written.
        let is_linked = |seen: &Seen| seen.mark.is_some_and(|(inode, _)| self.rewritten.contains(&inode));
        let others = self.tracker.seen.iter().take_while(|_| !self.rewritten.is_empty());
        let others: Vec<RelPath> = others.filter(|(_, seen)| is_linked(seen)).map(|(path, _)| path.clone()).collect();
        let done: BTreeSet<RelPath> = self.found.iter().map(|change| change.path.clone()).collect();
        others.iter().filter(|path| !done.contains(path)).try_for_each(|path| self.at(path, Reach::Changed))
    }

    pub fn at(&mut self, path: &RelPath, reach: Reach) -> Result<()> {
        let is_covered = |folder: RelPath| self.tracker.seen.get(&folder).is_some_and(|seen| seen.covers);
        let shows = !self.tracker.tracked.is_copy && !path.ancestors().any(is_covered);
        let showing = Showing { then: shows, now: shows };
        match path.is_root() {
            true if reach == Reach::Itself => Ok(()),
            true => self.inside(path, true, showing),
            false => self.visit(path, self.top.status(path).doing(|| format!("read {path}"))?, showing, reach),
        }
    }

    fn visit(&mut self, path: &RelPath, status: Option<Status>, showing: Showing, reach: Reach) -> Result<()> {
        let action = || format!("read {path}");
        let old = self.tracker.seen.get(path);
        let mark = status.filter(|status| !status.is_folder()).map(|status| (status.inode, status.changed));
        let is_as_seen = mark.is_some() && old.is_some_and(|old| old.mark == mark) && reach != Reach::Named;
        // It came and went between two looks.
        let never_was = status.is_none() && old.is_none() && showing.now == showing.then;
        if is_as_seen || never_was || self.is_left_out(path) {
            return Ok(());
        }
        let old = old.cloned();
        let is_folder = status.is_some_and(|status| status.is_folder());
        let lower = if showing.then { self.tracker.tracked.below.find(path).doing(action)? } else { None };
        let had_lower_folder = lower.as_ref().is_some_and(|(_, status)| status.is_folder());
        let was_folder = old.as_ref().map_or(had_lower_folder, |old| old.state.as_ref().is_some_and(State::is_folder));
        let is_ignored = !is_in_git_folder(path)
            && self.ignores.is_ignored(path, if status.is_some() { is_folder } else { was_folder })?;
        if self.began.is_none() && mark.is_some() {
            self.began = Some(Stamp::now().doing(|| "read the clock")?);
        }
        let is_hashed = !is_ignored && self.hashed < HASHING_BUDGET;
        let base = &self.tracker.tracked.below.base;
        let is_followed = old.is_none() && lower.as_ref().is_some_and(|(tree, _)| Rc::ptr_eq(tree, base));
        let before = match &old {
            Some(old) => old.state.clone().map(|state| self.complete(path, state, is_ignored)),
            None => lower.and_then(|(tree, status)| describe(&tree, path, &status, is_hashed)),
        };
        let after = status.and_then(|status| describe(&self.top, path, &status, is_hashed));
        let state = self.compare(path, before, after, is_ignored);
        self.found
            .last_mut()
            .filter(|last| last.path == *path)
            .into_iter()
            .for_each(|last| last.followed = is_followed);
        let covers = !is_folder || optional(overlay::is_opaque(&self.top, path)).doing(action)? != Some(false);
        let mark = mark.filter(|_| status.zip(self.began).is_some_and(|(status, began)| began.follows(&status)));
        self.rewritten.extend(status.filter(|status| status.kind == Kind::File).map(|status| status.inode));
        let is_news = old.as_ref().is_none_or(|old| (&old.state, old.covers, old.mark) != (&state, covers, mark));
        let is_new_folder = is_folder != was_folder || old.as_ref().is_none_or(|old| old.covers != covers);
        self.tracker.unsaved += usize::from(is_news);
        match status {
            Some(_) => self.tracker.seen.insert(path.clone(), Seen { state, covers, mark }),
            None => self.tracker.seen.remove(path),
        };
        let then = had_lower_folder && old.is_none_or(|old| !old.covers);
        if (is_folder || was_folder) && (reach != Reach::Itself || is_new_folder) {
            self.inside(path, is_folder, Showing { then, now: then && showing.now && !covers })?;
        }
        Ok(())
    }

    /// git's locks belong to a process, and what is written through is on the host.
    fn is_left_out(&self, path: &RelPath) -> bool {
        (path.as_bytes().ends_with(b".lock") && is_in_git_folder(path))
            || path.components().count() > MAX_DEPTH
            || self.tracker.tracked.below.bars.on(path) == Some(Bar::WrittenThrough)
    }

    /// A file of a whole copy has not been read yet, and a refreshed index has not been kept. Both are still below.
    fn complete(&self, path: &RelPath, state: State, is_ignored: bool) -> Described {
        let State::File { mode, hash, .. } = state else { return (state, None) };
        let is_due = if hash.is_some() { is_git_index(path) } else { !is_ignored };
        let holder = is_due.then(|| crate::contents::holder(&self.tracker.tracked.below, path, &state)).flatten();
        holder
            .and_then(|(tree, status)| describe(&tree, path, &Status { mode, ..status }, true))
            .unwrap_or((state, None))
    }

    /// Gives the state to remember.
    fn compare(
        &mut self,
        path: &RelPath,
        before: Option<Described>,
        after: Option<Described>,
        is_ignored: bool,
    ) -> Option<State> {
        let state = |side: &Option<Described>| side.as_ref().map(|(state, _)| state.clone());
        let change = FileChange::new(path, state(&before), state(&after), is_ignored);
        // Even an unchanged file is kept, since its next change will find the project moved on.
        for (state, bytes) in before.iter().chain(&after).filter(|_| change.is_some() || !is_git_index(path)) {
            state
                .hash()
                .zip(bytes.as_ref())
                .into_iter()
                .for_each(|(hash, bytes)| self.tracker.tracked.kept.put(hash, bytes));
        }
        let sizes = before.iter().chain(&after).map(|(state, _)| match state {
            State::File { hash: Some(_), size, .. } => *size,
            _ => 0,
        });
        self.hashed += sizes.sum::<u64>();
        self.found.extend(change);
        state(&after)
    }

    fn inside(&mut self, folder: &RelPath, is_folder: bool, showing: Showing) -> Result<()> {
        let action = || format!("read {folder}");
        let mut entries = BTreeMap::<RelPath, Option<Status>>::new();
        let start = if folder.is_root() { Vec::new() } else { [folder.as_bytes(), b"/"].concat() };
        // No name sorts before this one.
        let near = self.tracker.seen.range(folder.join("\x01")..).map(|(path, _)| path);
        let is_child =
            |path: &&RelPath| path.as_bytes().strip_prefix(&start[..]).is_some_and(|name| !name.contains(&b'/'));
        let known = near.take_while(|path| path.as_bytes().starts_with(&start)).filter(is_child);
        entries.extend(known.map(|path| (path.clone(), None)));
        if showing.then && !showing.now {
            let names = self.tracker.tracked.below.names(folder).doing(action)?;
            entries.extend(names.iter().map(|name| (folder.join(name.as_bytes()), None)));
        }
        if is_folder {
            self.tracker.hints.iter_mut().for_each(|hints| hints.watch(&self.top, folder));
            let own = optional(self.top.list(folder)).doing(action)?.unwrap_or_default();
            if entries.is_empty() && !folder.is_root() && !self.ignores.is_ignored(folder, true)? {
                self.top.read_ahead(folder, own.iter().map(|(name, status)| (name, status)));
            }
            entries.extend(own.into_iter().map(|(name, status)| (folder.join(name.as_bytes()), Some(status))));
        }
        entries.into_iter().try_for_each(|(path, status)| self.visit(&path, status, showing, Reach::Changed))
    }
}
