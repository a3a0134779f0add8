//! Finds the changes that may bring back an edit which the project has taken back.
//!
//! A sandbox follows the project, so it can copy a version that the project later reverts. Nothing records which
//! version it copied, and a `touch` or a `git stash` and `pop` leaves the same traces as such a revert. So this is a
//! caution and no conflict: a conflict would stop routine work, and teach people to pass `--theirs`.

use sandtree_error::{Context, Result};
use sandtree_files::RelPath;
use sandtree_layers::{ChangeSet, Entry};
use sandtree_merge::Plan;
use sandtree_merge::land::History;

use crate::Sandbox;

fn same_contents(one: &Entry, other: &Entry) -> bool {
    match (one, other) {
        (Entry::File { digest: one, .. }, Entry::File { digest: other, .. }) => one == other,
        _ => one == other,
    }
}

impl Sandbox<'_> {
    /// The files that equal their base in the project, and yet were written there after the sandbox made its copy.
    pub(crate) fn may_restore(&self, changes: &ChangeSet, plan: &Plan) -> Result<Vec<RelPath>> {
        let mut paths = Vec::new();
        for change in changes.changes.iter().filter(|change| change.follows_project) {
            let path = &change.path;
            let (Some(base), Some(item)) = (&change.base, plan.items.get(path)) else { continue };
            let is_replaced = item.write().is_some_and(|new| new.entry.is_leaf() && new.entry != base.entry);
            if !(is_replaced && base.entry.is_leaf() && same_contents(&base.entry, &item.parent.entry)) {
                continue;
            }
            let status = self.project.tree.status(path).doing(|| format!("look at {path} in the project"))?;
            if status.is_some_and(|status| {
                !self.record.created.follows(&status) && change.born.is_none_or(|born| born <= status.changed)
            }) {
                paths.push(path.clone());
            }
        }
        if !paths.is_empty() {
            // A path that it has merged has been its own since, also where an undo took it out of the ledger.
            let undone = History::new(&self.project.state).undone_paths(&self.merges())?;
            paths.retain(|path| !undone.contains(path));
        }
        Ok(paths)
    }
}
