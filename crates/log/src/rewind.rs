//! Adds up the changes of some events, and finds the contents that each path had before them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{Digest, Progress, RelPath, Tree};
use sandtree_layers::{Change, ChangeSet, Content, Entry, Version};
use serde::Serialize;

use crate::kept::Blob;
use crate::{Below, FileChange, Kept, MAX_KEPT, State, contents};

/// From this size on, two files of one size and time are taken for the same.
const TELLING_SIZE: u64 = 1 << 20;

type Versions = Vec<(RelPath, Version)>;

#[derive(Default)]
pub struct Rewind(BTreeMap<RelPath, FileChange>);

/// A file that cannot be restored.
#[derive(Clone, Debug, Serialize)]
pub struct Lost {
    pub path: RelPath,
    pub reason: String,
}

/// Where contents can be found.
pub struct Sources<'a> {
    pub kept: &'a Kept,
    pub below: &'a Below,
    /// The workspace, where the layers below do not show it as it is now.
    pub workspace: Option<&'a Rc<Tree>>,
    pub progress: &'a dyn Progress,
}

struct Finder<'a> {
    sources: &'a Sources<'a>,
    blobs: HashMap<Digest, Blob>,
    /// The large files that the events left, by size. One may be an earlier file, renamed.
    large: HashMap<u64, Vec<&'a RelPath>>,
}

impl Rewind {
    /// `files` are later than all that it has.
    pub fn add(&mut self, files: Vec<FileChange>) {
        for file in files {
            let before = self.0.remove(&file.path).map_or(file.before, |first| first.before);
            self.0.insert(file.path.clone(), FileChange { before, ..file });
        }
    }

    pub(crate) fn has(&self, path: &RelPath) -> bool {
        self.0.contains_key(path)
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
        let blobs = sources.kept.find(&wanted.collect()).doing(|| "read the kept contents")?;
        let mut large = HashMap::<_, Vec<_>>::new();
        for file in self.0.values() {
            if let Some(State::File { size: size @ TELLING_SIZE.., .. }) = file.after {
                large.entry(size).or_default().push(&file.path);
            }
        }
        Ok(Finder { sources, blobs, large })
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
        Some(State::File { hash: None, .. }) => "it could not be read".into(),
        _ => "its contents are no longer kept".into(),
    }
}

impl Finder<'_> {
    fn version(&self, path: &RelPath, state: Option<&State>) -> Result<Option<Version>> {
        let (state, mode, size) = match state {
            None => return Ok(Some(Entry::Absent.into())),
            Some(&State::Folder { mode }) => return Ok(Some(Entry::Folder { mode }.into())),
            Some(State::Symlink { target }) => return Ok(Some(Entry::Symlink { target: target.clone() }.into())),
            Some(state @ &State::File { mode, size, .. }) => (state, mode, size),
        };
        if let Some(blob) = state.hash().and_then(|hash| self.blobs.get(&hash)) {
            let bytes = blob.bytes().doing(|| "read the kept contents")?;
            if Some(contents::hash(path, &bytes)) == state.hash() {
                let entry = Entry::File { mode, size: bytes.len() as u64, digest: Digest::of(&bytes) };
                return Ok(Some(Version { entry, content: Content::Packed(blob.pack.clone(), blob.offset) }));
            }
        }
        let in_workspace = |path: &RelPath| {
            let (tree, status) = self.sources.workspace.and_then(|tree| Some((tree, tree.status(path).ok()??)))?;
            contents::holds(tree, path, &status, state).then(|| (tree.clone(), status))
        };
        let mut places = [path].into_iter().chain(self.large.get(&size).into_iter().flatten().copied());
        let holder =
            places.find_map(|at| Some((at, self.sources.below.holder(at, state).or_else(|| in_workspace(at))?)));
        holder.map(|(at, (tree, status))| Ok(Version::in_tree(&tree, at, Some(&status))?.with_mode(mode))).transpose()
    }
}
