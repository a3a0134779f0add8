//! How deep and how large a tree may grow.
//!
//! A fork that is asked for from inside counts against its parent's limit and against that of every ancestor, so
//! children that delegate in turn share their root's number and cannot multiply it.

use std::fs::File;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, RelPath};

use crate::Sandbox;

/// In the folder of a tree's root.
const LOCK: &str = "descendants.lock";

/// An overlay's options must fit in a page, which names about 220 layers. The rest are left for the child's own.
const MAX_INHERITED_LAYERS: usize = 180;

impl Sandbox<'_> {
    fn too_deep(&self, why: &str) -> Error {
        Error::new("fork_too_deep", format!("\"{}\" {why}", self.name), "fork one of its ancestors")
    }

    /// Whether `count` more children would fit now. Another fork can still take their place.
    pub(crate) fn require_room(&self, count: usize) -> Result<()> {
        let (depth, most) = (self.ancestors().len(), self.record.policy.max_depth());
        if depth as u64 >= most {
            return Err(self.too_deep(&format!("is {depth} forks below its root, and its max_depth is {most}")));
        }
        if !self.project.is_delegated {
            return Ok(());
        }
        let all: Vec<Sandbox> =
            self.project.names()?.iter().filter_map(|name| Sandbox::load(self.project, name).ok()?).collect();
        for bound in all.iter().filter(|other| other.name == self.name || self.is_below(&other.name)) {
            let most = bound.record.policy.max_descendants();
            if (all.iter().filter(|other| other.is_below(&bound.name)).count() + count) as u64 > most {
                // An ancestor may be outside the asker's subtree, so it is not named.
                let whose = if bound.name == self.name { "its" } else { "an ancestor's" };
                let message = format!("forking \"{}\" would pass {whose} max_descendants of {most}", self.name);
                return Err(Error::new("fork_too_many", message, "discard a sandbox that is no longer needed"));
            }
        }
        Ok(())
    }

    /// Keeps room for `count` children that lie on `layers`, for as long as the result lives. It is the last lock to
    /// be taken, and nothing that a sandbox can delay may be done under it.
    pub(crate) fn reserve_room(&self, count: usize, layers: &[RelPath]) -> Result<Option<Lock>> {
        if layers.len() > MAX_INHERITED_LAYERS {
            return Err(self.too_deep("lies on as many layers as an overlay can take"));
        }
        if !self.project.is_delegated {
            return Ok(None);
        }
        let root = self.ancestors().last().unwrap_or(&self.name);
        let file = self.project.folder_of(root).join(LOCK);
        let lock = File::create(&file).and_then(|_| Lock::wait(&file)).doing(|| "count the tree's sandboxes")?;
        self.require_room(count).map(|()| Some(lock))
    }
}
