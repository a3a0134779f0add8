//! Keeps a review from showing a sandbox what it may not read.
//!
//! A sandbox can delete or replace another user's file without reading it. Where root has started it, sandtree outside
//! can read that file, and would put it in a patch or between conflict markers.

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Kind, RelPath, Status, Tree};
use sandtree_layers::ChangeSet;

use crate::Sandbox;

/// For root with no capability. Access lists are not read, so a file must be open to its group and to all others.
fn is_readable(status: &Status) -> bool {
    let needed = match status.kind {
        Kind::Folder => 0o055,
        Kind::File => 0o044,
        Kind::Symlink | Kind::Special => 0,
    };
    status.owner.0 == 0 || status.mode & needed == needed
}

impl Sandbox<'_> {
    /// A base can be the project's version, so both that and the `parent`'s count.
    pub(crate) fn require_readable(&self, changes: &ChangeSet, parent: &Tree) -> Result<()> {
        if !self.project.is_delegated || !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        let steps = |path: &RelPath| path.ancestors().chain([path.clone()]).collect::<Vec<_>>();
        for step in changes.changes.iter().flat_map(|change| steps(&change.path)) {
            for tree in [parent, &self.project.tree] {
                if tree.status(&step).doing(|| format!("look at {step}"))?.is_some_and(|status| !is_readable(&status)) {
                    let message = format!("\"{}\" has changed {step}, which is private to another user", self.name);
                    return Err(Error::new("not_delegated", message, "review and merge it on the host"));
                }
            }
        }
        Ok(())
    }
}
