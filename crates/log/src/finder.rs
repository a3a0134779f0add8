//! Finds the bytes of a file that the log describes: among the kept ones, or wherever that file still is.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{Digest, Progress, RelPath, Tree};
use sandtree_layers::{Content, Entry, Version};

use crate::kept::Blob;
use crate::{Below, FileChange, Kept, State, contents};

/// From this size on, two files of one size and time are taken for the same.
const TELLING_SIZE: u64 = 1 << 20;

/// Where contents can be found.
pub struct Sources<'a> {
    pub kept: &'a Kept,
    pub below: &'a Below,
    /// The workspace, where the layers below do not show it as it is now.
    pub workspace: Option<&'a Rc<Tree>>,
    pub progress: &'a dyn Progress,
}

pub(crate) struct Finder<'a> {
    pub sources: &'a Sources<'a>,
    blobs: HashMap<Digest, Blob>,
    /// What has changed since. Any of these may be an earlier file, renamed.
    later: Vec<&'a FileChange>,
    /// The large ones of them, by size.
    large: HashMap<u64, Vec<&'a RelPath>>,
    identities: OnceCell<HashMap<(u64, i64), &'a RelPath>>,
}

impl<'a> Finder<'a> {
    pub fn new(sources: &'a Sources, wanted: HashSet<Digest>, later: Vec<&'a FileChange>) -> Result<Self> {
        let blobs = sources.kept.find(&wanted).doing(|| "read the kept contents")?;
        let mut large = HashMap::<_, Vec<_>>::new();
        for file in &later {
            if let Some(State::File { size: size @ TELLING_SIZE.., .. }) = file.after {
                large.entry(size).or_default().push(&file.path);
            }
        }
        Ok(Self { sources, blobs, later, large, identities: OnceCell::new() })
    }

    /// The present name of the file that `state` describes.
    fn renamed(&self, state: &State) -> Option<&'a RelPath> {
        let State::File { identity: Some(identity), .. } = state else { return None };
        let identify = |file: &&'a FileChange| {
            let status = match self.sources.workspace {
                Some(tree) => tree.status(&file.path).ok()??,
                None => self.sources.below.find(&file.path).ok()??.1,
            };
            Some((contents::identity(&status)?, &file.path))
        };
        self.identities.get_or_init(|| self.later.iter().filter_map(identify).collect()).get(identity).copied()
    }

    pub fn version(&self, path: &RelPath, state: Option<&State>) -> Result<Option<Version>> {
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
        let mut places =
            [path].into_iter().chain(self.renamed(state)).chain(self.large.get(&size).into_iter().flatten().copied());
        let holder = places
            .find_map(|at| Some((at, contents::holder(self.sources.below, at, state).or_else(|| in_workspace(at))?)));
        holder.map(|(at, (tree, status))| Ok(Version::in_tree(&tree, at, Some(&status))?.with_mode(mode))).transpose()
    }
}
