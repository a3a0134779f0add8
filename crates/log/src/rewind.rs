//! Adds up the changes of some events, and gives each path as it was before them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Tree};
use sandtree_layers::{Change, ChangeSet, Entry, Version};
use serde::Serialize;

use crate::finder::Finder;
use crate::{FileChange, MAX_KEPT, Sources, State};

type Versions = Vec<(RelPath, Version)>;

#[derive(Default)]
pub struct Rewind(BTreeMap<RelPath, FileChange>);

/// A file that cannot be restored.
#[derive(Clone, Debug, Serialize)]
pub struct Lost {
    pub path: RelPath,
    pub reason: String,
}

impl Rewind {
    /// `files` are later than all that it has.
    pub fn add(&mut self, files: Vec<FileChange>) {
        for file in files {
            let whole = match self.0.remove(&file.path) {
                Some(FileChange { before, followed, candidates, .. }) => {
                    FileChange { before, followed, candidates: [candidates, file.candidates].concat(), ..file }
                }
                None => file,
            };
            self.0.insert(whole.path.clone(), whole);
        }
    }

    pub(crate) fn has(&self, path: &RelPath) -> bool {
        self.0.contains_key(path)
    }

    /// The paths at which the sandbox had the project's file.
    pub fn followed(&self) -> Vec<RelPath> {
        let was_leaf = |file: &&FileChange| file.before.as_ref().is_some_and(|state| !state.is_folder());
        self.0.values().filter(|file| file.followed).filter(was_leaf).map(|file| file.path.clone()).collect()
    }

    /// Takes out the files that would be gone for good, and that one of the `live` calls may have made.
    pub(crate) fn spare(&mut self, live: &[u64]) -> Vec<Lost> {
        let spared = |file: &FileChange| {
            let is_unkept =
                matches!(file.after, Some(State::File { hash, size, .. }) if hash.is_none() || size > MAX_KEPT);
            let call = file.candidates.iter().find(|call| is_unkept && live.contains(call))?;
            let reason = format!("call {call} may be using it, and its present contents are not kept");
            Some(Lost { path: file.path.clone(), reason })
        };
        let lost: Vec<Lost> = self.0.values().filter_map(spared).collect();
        lost.iter().for_each(|lost| drop(self.0.remove(&lost.path)));
        lost
    }

    /// Leaves only what is in git's folders.
    pub fn keep_to_git(&mut self) {
        self.0.retain(|_, file| file.is_in_git_folder());
    }

    /// An object that git has added stays, unless its repository goes: a later commit may share it.
    fn differing(&self) -> impl Iterator<Item = &FileChange> {
        let is_new = |folder: &RelPath| self.0.get(folder).is_some_and(|file| file.before.is_none());
        let is_added_object = move |file: &FileChange| {
            let is_ref = file.path.components().any(|name| name == b"refs");
            let is_store = |folder: RelPath| folder.name() == "objects" && !is_new(&folder);
            file.before.is_none() && file.is_in_git_folder() && !is_ref && file.path.ancestors().any(is_store)
        };
        self.0.values().filter(move |file| file.before != file.after && !is_added_object(file))
    }

    fn finder<'a>(&'a self, sources: &'a Sources) -> Result<Finder<'a>> {
        let wanted = self.differing().flat_map(|file| file.before.iter().chain(&file.after)).filter_map(State::hash);
        Finder::new(sources, wanted.collect(), self.0.values().collect())
    }

    /// Each path that differs, as it was before, in path order.
    pub fn earlier(&self, sources: &Sources) -> Result<(Versions, Vec<Lost>)> {
        self.earlier_with(&self.finder(sources)?)
    }

    fn earlier_with(&self, finder: &Finder) -> Result<(Versions, Vec<Lost>)> {
        let (mut versions, mut lost) = (Vec::new(), Vec::new());
        for file in self.differing().filter(|file| finder.sources.below.bars.on(&file.path).is_none()) {
            finder.sources.progress.advance("finding earlier versions");
            match finder.version(&file.path, file.before.as_ref())? {
                Some(version) => versions.push((file.path.clone(), version)),
                None => lost.push(Lost { path: file.path.clone(), reason: why_lost(file) }),
            }
        }
        let size = |state: &Option<State>| {
            if let Some(State::File { size: size @ 1.., .. }) = state { Some(*size) } else { None }
        };
        let sizes: HashMap<u64, RelPath> =
            lost.iter().filter_map(|Lost { path, .. }| Some((size(&self.0[path].before)?, path.clone()))).collect();
        // A file that would go may be the only copy of one that cannot come back.
        versions.retain(|(path, version)| {
            let twin =
                size(&self.0[path].after).filter(|_| version.entry == Entry::Absent).and_then(|size| sizes.get(&size));
            lost.extend(twin.map(|twin| Lost { path: path.clone(), reason: format!("it may be {twin}, renamed") }));
            twin.is_none()
        });
        Ok((versions, lost))
    }

    /// The same as changes to merge into `workspace`. Only the `edited` paths can have moved on.
    pub fn changes(
        &self,
        workspace: &Rc<Tree>,
        edited: &BTreeSet<RelPath>,
        sources: &Sources,
    ) -> Result<(ChangeSet, Vec<Lost>)> {
        let finder = self.finder(sources)?;
        let (versions, lost) = self.earlier_with(&finder)?;
        let mut set = ChangeSet::default();
        for (path, new) in versions {
            let base = if edited.contains(&path) {
                finder.version(&path, self.0[&path].after.as_ref())?
            } else {
                let status = workspace.status(&path).doing(|| format!("look at {path}"))?;
                Some(Version::in_tree(workspace, &path, status.as_ref())?)
            };
            set.changes.push(Change { path, base, new, born: None, follows_project: false });
        }
        Ok((set, lost))
    }
}

fn why_lost(file: &FileChange) -> String {
    match file.before {
        _ if file.ignored => "it is ignored".into(),
        Some(State::File { size, .. }) if size > MAX_KEPT => format!("it was over {} MiB", MAX_KEPT >> 20),
        Some(State::File { hash: None, .. }) => "no readable copy of it is left".into(),
        _ => "its contents are no longer kept".into(),
    }
}
