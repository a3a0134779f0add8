//! What a copy of a tree held when it was made, and what tells whether each path has been touched since.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Status, Tree, durable, optional};
use serde::{Deserialize, Serialize};

/// Fields are stored by position: add none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub inode: u64,
    pub changed: i64,
    pub mode: u32,
    pub is_folder: bool,
    /// What cannot be read, and what is no file, is left out of a copy.
    pub is_copied: bool,
}

impl Mark {
    pub fn of(status: &Status, is_copied: bool) -> Self {
        Self {
            inode: status.inode,
            changed: status.changed,
            mode: status.mode,
            is_folder: status.is_folder(),
            is_copied,
        }
    }

    pub fn fits(&self, status: &Status) -> bool {
        (self.inode, self.changed) == (status.inode, status.changed)
    }
}

/// In path order, the root first.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest(pub(crate) Vec<(RelPath, Mark)>);

impl Manifest {
    pub fn load(file: &Path) -> Result<Self> {
        let bytes = fs::read(file).doing(|| format!("read {}", file.display()))?;
        postcard::from_bytes(&bytes).map_err(|cause| durable::damaged(file, cause))
    }

    pub(crate) fn save(mut self, file: &Path) -> io::Result<()> {
        self.0.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        fs::write(file, postcard::to_stdvec(&self).map_err(io::Error::other)?)
    }

    pub(crate) fn find(&self, path: &RelPath) -> Option<&Mark> {
        self.0.binary_search_by(|(other, _)| other.cmp(path)).ok().map(|at| &self.0[at].1)
    }

    /// All that was copied below `folder`, at any depth.
    fn below(&self, folder: &RelPath) -> impl Iterator<Item = &(RelPath, Mark)> {
        let start = if folder.is_root() { Vec::new() } else { [folder.as_bytes(), b"/"].concat() };
        let from = self.0.partition_point(|(path, _)| path.as_bytes() <= &start[..]);
        self.0[from..]
            .iter()
            .take_while(move |(path, _)| path.as_bytes().starts_with(&start))
            .filter(|(_, mark)| mark.is_copied)
    }

    pub(crate) fn children(&self, folder: &RelPath) -> Vec<RelPath> {
        let depth = folder.components().count() + 1;
        self.below(folder).map(|(path, _)| path).filter(|path| path.components().count() == depth).cloned().collect()
    }

    /// Whether `path` is as it was copied. For a folder that says nothing of what is in it.
    pub(crate) fn is_as_copied(&self, path: &RelPath, status: &Status) -> bool {
        self.find(path).is_some_and(|mark| match status.is_folder() {
            true => mark.is_folder && mark.mode == status.mode,
            false => mark.fits(status),
        })
    }

    /// Whether nothing at all has been done to the copy `tree`. A folder's ctime shows that it has no new entry.
    pub fn is_intact(&self, tree: &Tree) -> io::Result<bool> {
        let fits = |path: &RelPath, status: &Status| self.find(path).is_some_and(|mark| mark.fits(status));
        for (folder, _) in self.0.iter().filter(|(_, mark)| mark.is_folder && mark.is_copied) {
            let Some(entries) = optional(tree.list(folder))? else { return Ok(false) };
            if !entries.iter().all(|(name, status)| fits(&folder.join(name.as_bytes()), status)) {
                return Ok(false);
            }
        }
        Ok(fits(&RelPath::root(), &Status::of(tree)?))
    }

    /// The files and links at or below `top` in the copy `tree` that are new, changed or gone.
    pub fn touched(&self, tree: &Tree, top: &RelPath) -> io::Result<Vec<RelPath>> {
        let (mut touched, mut present) = (Vec::new(), std::collections::BTreeSet::new());
        let mut pending = Vec::from_iter(tree.status(top)?.map(|status| (top.clone(), status)));
        while let Some((path, status)) = pending.pop() {
            if status.is_folder() && path.components().count() <= crate::MAX_DEPTH {
                let entries = optional(tree.list(&path))?.unwrap_or_default();
                pending.extend(entries.into_iter().map(|(name, status)| (path.join(name.as_bytes()), status)));
            } else if self.is_as_copied(&path, &status) {
                present.insert(path);
            } else {
                touched.push(path);
            }
        }
        let own = self.find(top).map(|mark| (top.clone(), *mark));
        let gone = own.iter().chain(self.below(top)).filter(|(path, mark)| !mark.is_folder && !present.contains(path));
        touched.extend(gone.map(|(path, _)| path.clone()));
        Ok(touched)
    }
}
