//! One zone of a sandbox's top layer, whichever way it is stored, and the paths in it that never come back.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;

use sandtree_files::{RelPath, Tree};

use crate::{Found, Manifest, Stack, overlay};

pub struct Layer {
    /// The top layer, and below it those that the sandbox has sealed. A copy has none.
    pub stack: Stack,
    pub form: Form,
}

pub enum Form {
    /// The upper folder of an overlay on the project.
    Upper,
    /// That of an overlay on a frozen copy.
    OverCopy(Manifest),
    /// A whole copy, which the sandbox writes to.
    Copy(Manifest),
}

/// Why the policy keeps a path out of every merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    Hidden,
    ReadOnly,
    /// What is written there is on the host already.
    WrittenThrough,
}

/// Each path stands for all below it too.
#[derive(Default)]
pub struct Bars(pub BTreeMap<RelPath, Bar>);

impl Bars {
    pub fn on(&self, path: &RelPath) -> Option<Bar> {
        if self.0.is_empty() {
            return None;
        }
        let outermost_first = [RelPath::root()].into_iter().chain(path.ancestors()).chain([path.clone()]);
        outermost_first.filter_map(|path| self.0.get(&path).copied()).min_by_key(|bar| *bar as u8)
    }
}

/// What a sandbox did in one git folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GitActivity {
    /// Refs or HEAD were written, so there may be commits.
    pub refs: bool,
    /// Hooks, config or the pointer to the folder itself.
    pub settings: bool,
    /// More than a refresh of the index.
    pub anything: bool,
}

impl std::ops::BitOr for GitActivity {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            refs: self.refs || other.refs,
            settings: self.settings || other.settings,
            anything: self.anything || other.anything,
        }
    }
}

impl Layer {
    /// Whether the sandbox has written a file or link at or below `top`, or removed one, where `counts` agrees.
    pub fn has_written(&self, top: &RelPath, counts: &dyn Fn(&RelPath) -> bool) -> io::Result<bool> {
        let has_written = |tree: &Tree| match (&self.form, tree.status(top)?) {
            (Form::Copy(manifest), _) => Ok(manifest.touched(tree, top)?.iter().any(counts)),
            (_, None) => Ok(false),
            (_, Some(status)) if status.is_folder() => overlay::holds_files(tree, top, &|path| !counts(path)),
            (_, Some(_)) => Ok(counts(top)),
        };
        self.stack.trees().iter().try_fold(false, |found, tree| Ok(found || has_written(tree)?))
    }

    pub fn git_activity(&self, git_dir: &RelPath) -> io::Result<GitActivity> {
        let is_index = |path: &RelPath| path.name() == "index" || path.name().as_bytes().starts_with(b"sharedindex.");
        if !self.has_written(git_dir, &|path| !is_index(path))? {
            return Ok(GitActivity::default());
        }
        let is_folder = matches!(self.stack.find(git_dir)?, Found::In(_, status) if status.is_folder());
        let wrote = |names: &[&str], counts: &dyn Fn(&RelPath) -> bool| {
            names
                .iter()
                .try_fold(false, |found, name| io::Result::Ok(found || self.has_written(&git_dir.join(name), counts)?))
        };
        Ok(GitActivity {
            refs: is_folder && wrote(&["HEAD", "refs", "packed-refs", "reftable"], &|_| true)?,
            // `git gc` writes info/refs, which is a list for dumb servers and no setting.
            settings: !is_folder
                || wrote(&["hooks", "config", "config.worktree", "info"], &|file| file.name() != "refs")?,
            anything: true,
        })
    }
}
