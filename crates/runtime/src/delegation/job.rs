//! A tree of sandboxes that is made for somebody else, within the operator's policy, and that they own from its root.

use sandtree_error::{Error, Result};
use sandtree_files::Quiet;
use sandtree_policy::{Parent, Policy};
use sandtree_protocol::{Call, Leftovers, Program, ToolUse};

use super::Authority;
use crate::artifacts::Harvest;
use crate::keeper::Lifetime;
use crate::{Connection, Creation, Force, Name, Project, Sandbox, Selection, Wishes};

/// The label of a job's root, whose value is that root's own name. It finds a root, and gives nobody a right to it.
pub const JOB: &str = "sandtree.job";

impl Sandbox<'_> {
    fn is_root_of_job(&self) -> bool {
        self.record.family.is_none() && self.record.labels.get(JOB).is_some_and(|id| id == self.name.as_str())
    }

    fn has_unmerged_work(&self) -> Result<bool> {
        let is_untouched = self.record.family.is_none() && !self.has_been_forked() && !self.wrote_to_workspace()?;
        let is_untouched = is_untouched && !self.holds_artifacts();
        Ok(!is_untouched && self.review(&Selection::default(), None, &Quiet)?.report.has_unmerged_work)
    }

    /// Makes `call` that of the sandbox's owner, who has used the interface that `tool` names.
    pub fn owners_call(&self, call: &Call, tool: &str, may_queue: bool) -> Result<Call> {
        call.variables.keys().try_for_each(|name| self.record.policy.admit_variable(name))?;
        let (by, sandbox) = (self.project.asker.clone(), self.record.id.clone());
        let tool = Some(ToolUse { name: tool.into(), by, sandbox, may_queue });
        // A path means the same wherever a script has gone.
        let cwd = if let Program::Chore(_) = call.program { Some(self.record.cwd.clone()) } else { call.cwd.clone() };
        Ok(Call { tool, cwd, leftovers: Leftovers::Keep, ..call.clone() })
    }
}

impl Project {
    /// Those that belong to a process are not among them.
    pub fn roots_of_jobs(&self) -> Result<Vec<Name>> {
        let is_root = |sandbox: Sandbox| sandbox.is_root_of_job() && !sandbox.record.life.has_owner();
        Ok(self.names()?.into_iter().filter(|name| self.sandbox(name).is_ok_and(is_root)).collect())
    }
}

impl Authority {
    /// That of the owner of `name`: the principal who is named, or else the operator.
    pub fn of_owner(mut project: Project, name: Name, principal: Option<&str>) -> Self {
        if let Some(principal) = principal {
            (project.is_delegated, project.asker) = (true, format!("principal:{principal}"));
        }
        Self { project, name, is_owners: true }
    }

    /// The policy that `ceiling` gives, narrowed as a fork's would be.
    pub fn policy_within(&self, ceiling: &Wishes, narrowing: &Wishes) -> Result<Policy> {
        let (policy, rules) = (self.project.policy(ceiling)?, self.project.rules_of_child(narrowing)?);
        let parent = Parent { name: "the gateway", policy: &policy, has_variable: &|_| false };
        self.project.with_places(|places| parent.narrow(self.name.as_str(), rules, places)).map_err(|error| {
            let message = error.message.replace("its parent \"the gateway\"", "the gateway's policy");
            match error.code == "policy_wider" {
                true => Error { message, hint: "a request can only narrow; ask the operator".into(), ..error },
                false => error,
            }
        })
    }

    /// Whether the job's root exists. Any other sandbox of its name is refused.
    pub fn is_founded(&self) -> Result<bool> {
        match Sandbox::load(&self.project, &self.name)? {
            Some(root) if !root.is_root_of_job() => Err(crate::create::name_is_taken(&self.name)),
            root => Ok(root.is_some()),
        }
    }

    /// Makes the job's root, unless another request just has.
    pub fn found(&self, creation: &Creation) -> Result<()> {
        let made = self.project.create(&self.name, creation, &Quiet).map(drop);
        made.or_else(|error| if self.is_founded()? { Ok(()) } else { Err(error) })
    }

    /// The same, as quickly as `run`. `None` where another request has made it, and the call is still to be made.
    pub fn found_for(
        &self,
        creation: &Creation,
        call: &dyn Fn(&Sandbox) -> Result<Call>,
    ) -> Result<Option<Connection>> {
        self.project.require_logins(&creation.policy, None)?;
        match self.project.run_new(&self.name, creation, Lifetime::Kept, call, &Quiet)? {
            None => self.is_founded().map(|_| None),
            run => Ok(run.map(|run| run.connection)),
        }
    }

    /// Ends the tree's processes, has `save`, if any, store its artifacts, and drops it. Gives `false` where it stays: for
    /// its unmerged work, or since `force` is `None`.
    pub fn wind_up(
        &self,
        force: Option<Force>,
        save: Option<impl FnOnce(&[(&Sandbox, Harvest)]) -> Result<()>>,
    ) -> Result<bool> {
        let is_gone = || Sandbox::load(&self.project, &self.name).map(|it| !it.is_some_and(|it| it.is_root_of_job()));
        if is_gone()? {
            return Ok(true);
        }
        // The handler of a gateway that was killed may be at the same work, and finish first.
        self.wind_up_tree(force, save).or_else(|error| match error.code == "sandbox_not_found" && is_gone()? {
            true => Ok(true),
            false => Err(error),
        })
    }

    fn wind_up_tree(
        &self,
        force: Option<Force>,
        save: Option<impl FnOnce(&[(&Sandbox, Harvest)]) -> Result<()>>,
    ) -> Result<bool> {
        let project = &self.project;
        project.stop(&self.name)?;
        let names = [self.name.clone()].into_iter().chain(project.descendants(&self.name)?);
        let tree = names.map(|name| project.sandbox(&name)).collect::<Result<Vec<_>>>()?;
        let mut artifacts = Vec::new();
        for sandbox in tree.iter().filter(|sandbox| sandbox.holds_artifacts()) {
            sandbox.harvest()?;
            artifacts.push((sandbox, sandbox.artifacts()?));
        }
        if let Some(save) = save {
            save(&artifacts)?;
            for (sandbox, Harvest { stored, .. }) in &artifacts {
                stored.iter().try_for_each(|artifact| sandbox.mark_artifact_saved(artifact))?;
            }
        }
        for sandbox in tree.iter().filter(|_| force != Some(Force::Yes)) {
            if force.is_none() || sandbox.has_unmerged_work()? {
                return Ok(false);
            }
        }
        project.discard(&self.name, Force::Yes, &Quiet).map(|()| true)
    }
}
