//! `merge --check`: runs a script on the merged result, in a sandbox that is thrown away.
//!
//! That sandbox is a new one of the project, or a new fork of the parent, with the plan laid over it. It has nothing else of the sandbox under
//! review, which therefore cannot pass by changing a toolchain or a file that would not be merged. For a task it is a fork of the batch's
//! base, and so has what the set-up made, with the project's later changes laid over it first.

use std::collections::{BTreeMap, BTreeSet};

use sandtree_backends::{Workspace, Zone};
use sandtree_error::{Context, Result};
use sandtree_files::{Progress, RelPath, Tree};
use sandtree_git::refs::Update;
use sandtree_layers::{Entry, Origin, Version, snapshot};
use sandtree_merge::Plan;
use sandtree_protocol::{Call, Status};

use crate::keeper::{self, Lifetime, Purpose};
use crate::parent::Parent;
use crate::{Connection, Creation, Project, Review, Sandbox, discard, laying};

pub struct Check<'a> {
    pub call: Call,
    /// Shows the script's output, and gives how it ended.
    pub attend: &'a mut dyn FnMut(&mut Connection) -> Result<Status>,
}

/// The tree on which a check passed: the project as it was, and what the merge would write.
pub struct Passed {
    project: Snapshot,
    effect: Effect,
}

type Snapshot = BTreeSet<(RelPath, u64, i64)>;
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
    fn snapshot_of(&self, parent: &Parent, progress: &dyn Progress) -> Result<Snapshot> {
        snapshot(&Origin { tree: parent.tree().clone(), ..self.origin() }, progress)
    }

    /// `None` where the script failed.
    pub(crate) fn check(&self, review: &Review, check: Check, progress: &dyn Progress) -> Result<Option<Passed>> {
        let parent = self.parent()?;
        let project = self.snapshot_of(&parent, progress)?;
        // The lock keeps the layers that the check runs on from being freed.
        let _family = parent.sandbox.as_ref().map(|(parent, _)| parent.lock_family()).transpose()?;
        let (throwaway, lock) = match &parent.sandbox {
            Some((parent, _)) => self.draft_beside(parent.layers_for_child(progress)?, progress)?,
            None if self.is_task() => self.draft_beside(self.layers_of_base()?, progress)?,
            None => self.project.draft(
                &self.name,
                &Creation {
                    policy: self.record.policy.without_writing_through().without_delegating(),
                    ..Creation::default()
                },
                progress,
            )?,
        };
        let first = match self.record.family {
            None => throwaway.fill(progress).map(|_| BTreeMap::new()),
            Some(_) if self.is_task() => self.drift(&project, progress),
            Some(_) => Ok(BTreeMap::new()),
        };
        first
            .and_then(|first| throwaway.lay(first, &review.plan, parent.tree(), progress))
            .inspect_err(|_| drop(discard::bury(&throwaway.folder)))?;
        let channel = keeper::start(&throwaway, lock, Lifetime::Dropped, Purpose::Calls)?;
        let status = (check.attend)(&mut Connection::begin(channel, &check.call)?.ok_or_else(Connection::lost)?)?;
        Ok((status == Status::Exited(0)).then(|| Passed { project, effect: effect(review) }))
    }

    /// For a task: those that its batch's base had, which are kept for as long as the task is.
    fn layers_of_base(&self) -> Result<Vec<RelPath>> {
        let first = self.ancestors().iter().nth_back(1).map(|name| self.project.sandbox(name)).transpose()?;
        Ok(first.as_ref().unwrap_or(self).record.family.iter().flat_map(|family| family.layers.clone()).collect())
    }

    /// For a task: how the project, whose snapshot is `now`, differs from what its batch's base was made from.
    fn drift(&self, now: &Snapshot, progress: &dyn Progress) -> Result<BTreeMap<RelPath, Version>> {
        let Project { root, tree, .. } = self.project;
        let mut view = self.view_with_hidden()?;
        view.hidden.extend(self.project.find_hidden(&self.record.policy, &self.record.repositories)?);
        let moved = sandtree_layers::capture(&self.capture(), &self.origin(), progress)?.moved_since(tree, now)?;
        let version = |path: RelPath| {
            let status = tree.status(&path).doing(|| format!("look at {path}"))?;
            Version::in_tree(tree, &path, status.as_ref()).map(|version| (path, version))
        };
        moved.into_iter().filter(|path| !view.is_hidden(&path.under(root))).map(version).collect()
    }

    /// Writes `versions`, and over them what `plan` would write to the project, into this sandbox's top layer.
    fn lay(
        &self,
        mut versions: BTreeMap<RelPath, Version>,
        plan: &Plan,
        parent: &Tree,
        progress: &dyn Progress,
    ) -> Result<()> {
        versions.extend(plan.writes().map(|(path, _, version)| (path.clone(), version.clone())));
        let folder = Zone::Workspace.in_layer(&self.top());
        let layer = std::fs::create_dir_all(&folder)
            .and_then(|()| Tree::open(&folder))
            .doing(|| "make the sandbox for the check")?;
        for (path, version) in &versions {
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
