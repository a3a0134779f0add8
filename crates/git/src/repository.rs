//! Finds a project's repositories: its own, and those of its submodules at any depth.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use sandtree_files::{HostPath, RelPath};
use serde::{Deserialize, Serialize};

use crate::Config;

/// Both folders are real paths, with no symlink in them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    /// Its files' place in the project.
    pub worktree: RelPath,
    /// HEAD and the index.
    pub git_dir: HostPath,
    /// Objects, refs and config. Another folder than `git_dir` only in a linked worktree.
    pub common_dir: HostPath,
}

/// The nearest folder at or above `start` that is the top of a git worktree.
pub fn top_level(start: &Path) -> Option<&Path> {
    start.ancestors().find(|folder| git_dir_of(folder).is_some())
}

fn git_dir_of(worktree: &Path) -> Option<PathBuf> {
    let dot_git = worktree.join(".git");
    let metadata = dot_git.symlink_metadata().ok()?;
    let git_dir = match metadata.is_dir() {
        true => dot_git,
        false if dot_git.is_file() => read_pointer(&dot_git, b"gitdir: ")?,
        false => dot_git.canonicalize().ok()?,
    };
    git_dir.join("HEAD").symlink_metadata().is_ok().then_some(git_dir)
}

/// The real path that a one-line file names, relative to that file's folder.
pub(crate) fn read_pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let line = fs::read(file).ok()?;
    let target = line.strip_prefix(prefix)?.trim_end_with(|c| c == '\n' || c == '\r');
    file.parent()?.join(OsStr::from_bytes(target)).canonicalize().ok()
}

impl Repository {
    /// The repositories in `project`, a real path, each before its submodules.
    pub fn discover(project: &Path) -> Vec<Self> {
        let mut found = Vec::new();
        let mut pending = vec![RelPath::root()];
        while let Some(worktree) = pending.pop() {
            let folder = worktree.under(project);
            // `.gitmodules` can come from a sandbox, so a link on the way must not lead to another repository.
            let is_real = || worktree.is_root() || folder.canonicalize().is_ok_and(|real| real == folder);
            let Some(git_dir) = git_dir_of(&folder).filter(|_| is_real()) else { continue };
            let common_dir = read_pointer(&git_dir.join("commondir"), b"").unwrap_or_else(|| git_dir.clone());
            pending.extend(Config::submodule_paths(&folder).iter().map(|path| worktree.join(path.as_bytes())));
            found.push(Self { worktree, git_dir: git_dir.into(), common_dir: common_dir.into() });
        }
        found.sort_by(|a, b| a.worktree.cmp(&b.worktree));
        found.dedup();
        found
    }

    /// The innermost of `repositories`, as [`Self::discover`] orders them, whose files include `path`.
    pub fn holding(repositories: &[Self], path: &RelPath) -> Option<usize> {
        repositories.iter().rposition(|repository| path.is_within(&repository.worktree) && *path != repository.worktree)
    }

    /// `path`, which this repository holds, from the top of its worktree.
    pub fn relative<'a>(&self, path: &'a RelPath) -> &'a [u8] {
        let skipped = self.worktree.as_bytes().len() + usize::from(!self.worktree.is_root());
        path.as_bytes().get(skipped..).unwrap_or_default()
    }

    /// The folders with HEAD and index of all the worktrees that share this repository, this one included.
    pub fn worktree_git_dirs(&self) -> Vec<PathBuf> {
        let linked = fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten().flatten();
        linked.map(|entry| entry.path()).chain([self.common_dir.to_path_buf()]).collect()
    }
}
