//! Keeps a review from showing a sandbox what it may not read.
//!
//! A sandbox can delete or replace another user's file without reading it. Where root has started it, sandtree outside
//! can read that file, and would put it in a patch or between conflict markers.

use sandtree_error::{Context, Error, Result};
use sandtree_files::{RelPath, Tree};
use sandtree_layers::ChangeSet;

use crate::Sandbox;

impl Sandbox<'_> {
    /// A base can be the project's version, so both that and the `parent`'s count.
    pub(crate) fn require_readable(&self, changes: &ChangeSet, parent: &Tree) -> Result<()> {
        if !self.project.is_delegated {
            return Ok(());
        }
        let steps = |path: &RelPath| path.ancestors().chain([path.clone()]).collect::<Vec<_>>();
        for step in changes.changes.iter().flat_map(|change| steps(&change.path)) {
            for tree in [parent, &self.project.tree] {
                if tree
                    .status(&step)
                    .doing(|| format!("look at {step}"))?
                    .is_some_and(|status| status.is_closed_to_plain_root())
                {
                    let message = format!("\"{}\" has changed {step}, which is private to another user", self.name);
                    return Err(Error::new("not_delegated", message, "review and merge it on the host"));
                }
            }
        }
        Ok(())
    }
}
