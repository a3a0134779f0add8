//! `merge --check`: runs a script on the merged result, in a sandbox that is thrown away.
//!
//! That sandbox is a new one of the project, or a new fork of the parent, with the plan laid over it. It has nothing else of the sandbox under
//! review, which therefore cannot pass by changing a toolchain or a file that would not be merged.

use std::collections::BTreeSet;

use sandtree_backends::{Workspace, Zone};
use sandtree_error::{Context, Result};
use sandtree_files::{Progress, RelPath, Tree};
use sandtree_git::refs::Update;
use sandtree_layers::{Entry, Origin, snapshot};
use sandtree_merge::Plan;
use sandtree_protocol::{Call, Status};

use crate::keeper::{self, Lifetime, Purpose};
use crate::parent::Parent;
use crate::{Connection, Creation, Review, Sandbox, discard, laying};

pub struct Check<'a> {
    pub call: Call,
    /// Shows the script's output, and gives how it ended.
    pub attend: &'a mut dyn FnMut(&mut Connection) -> Result<Status>,
}

/// The tree on which a check passed: the project as it was, and what the merge would write.
pub struct Passed {
    project: BTreeSet<(RelPath, u64, i64)>,
    effect: Effect,
}

type Effect = (Vec<(RelPath, Entry)>, Vec<Update>);

fn effect(review: &Review) -> Effect {
    let writes = review.plan.writes().map(|(path, _, version)| (path.clone(), version.entry.clone()));
    (writes.collect(), review.landings.iter().flat_map(|landing| landing.updates.clone()).collect())
}

impl Passed {
    pub(crate) fn holds_for_parent(&self, sandbox: &Sandbox, parent: &Parent, progress: &dyn Progress) -> Result<bool> {
        Ok(sandbox.snapshot_of(parent, progress)? == self.project)
    }

    pub fn holds_for(&self, review: &Review) -> bool {
        effect(review) == self.effect
    }
}

impl Sandbox<'_> {
    fn snapshot_of(&self, parent: &Parent, progress: &dyn Progress) -> Result<BTreeSet<(RelPath, u64, i64)>> {
        snapshot(&Origin { tree: parent.tree().clone(), ..self.origin() }, progress)
    }

    /// `None` where the script failed.
    pub(crate) fn check(&self, review: &Review, check: Check, progress: &dyn Progress) -> Result<Option<Passed>> {
        let parent = self.parent()?;
        let project = self.snapshot_of(&parent, progress)?;
        // The lock keeps the layers that the check runs on from being freed.
        let family = parent.sandbox.as_ref().map(|(parent, _)| parent.lock_family()).transpose()?;
        let (throwaway, lock) = match &parent.sandbox {
            Some((parent, _)) => self.draft_beside(parent.layers_for_child(progress)?, progress)?,
            None => self.project.draft(
                &self.name,
                &Creation {
                    policy: self.record.policy.without_writing_through().without_delegating(),
                    ..Creation::default()
                },
                progress,
            )?,
        };
        let filled = if family.is_some() { Ok(Vec::new()) } else { throwaway.fill(progress) };
        filled
            .and_then(|_| throwaway.lay(&review.plan, parent.tree(), progress))
            .inspect_err(|_| drop(discard::bury(&throwaway.folder)))?;
        let channel = keeper::start(&throwaway, lock, Lifetime::Dropped, Purpose::Calls)?;
        let status = (check.attend)(&mut Connection::begin(channel, &check.call)?.ok_or_else(Connection::lost)?)?;
        Ok((status == Status::Exited(0)).then(|| Passed { project, effect: effect(review) }))
    }

    /// Writes what `plan` would write to the project into this sandbox's top layer.
    fn lay(&self, plan: &Plan, parent: &Tree, progress: &dyn Progress) -> Result<()> {
        let folder = Zone::Workspace.in_layer(&self.top());
        let layer = std::fs::create_dir_all(&folder)
            .and_then(|()| Tree::open(&folder))
            .doing(|| "make the sandbox for the check")?;
        for (path, _, version) in plan.writes() {
            progress.advance("preparing the check");
            if self.record.view.workspace == Workspace::Copy {
                laying::put_in_copy(&layer, path, version)?;
            } else {
                laying::put_in_layer(&layer, path, version, &|folder| {
                    Ok(parent.status(folder)?.map(|status| status.mode))
                })?;
            }
        }
        Ok(())
    }
}
