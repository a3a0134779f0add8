//! A child on another backend, image or user than its parent. It has its parent's workspace, and a system of its own.

use sandtree_backends::site::abilities::refusal;
use sandtree_backends::{View, Workspace};
use sandtree_error::Result;
use sandtree_files::Progress;
use sandtree_policy::{BackendKind, Limits, Policy};

use crate::resolve::fit_git_to_site;
use crate::system::{Held, System, require_able};
use crate::{Creation, Record, Sandbox};

impl Sandbox<'_> {
    pub(crate) fn has_other_system(&self, child: &Policy) -> Result<bool> {
        let own = &self.record.policy;
        Ok((own.image(), own.user(), own.backend()?) != (child.image(), child.user(), child.backend()?))
    }

    /// That of a child with this policy. Unless it names another image, it has this one, wherever the name leads now.
    pub(crate) fn system_for(&self, child: &Policy, progress: &dyn Progress) -> Result<System> {
        let View { image, site, .. } = &self.record.view;
        let cached = image.as_ref().map(|image| &image.id).or(site.as_ref().and_then(|site| site.cached.as_ref()));
        let engine = || site.clone().filter(|site| !site.pulls_for_itself()).map(|site| Held::Engine(site.into()));
        let held = cached.cloned().map(Held::Cache).or_else(engine);
        let mut system =
            self.project.system(child, held.filter(|_| child.image() == self.record.policy.image()), progress)?;
        // It stays on the cluster that its parent was made for.
        if let Some((own, its)) =
            site.as_ref().zip(system.site.as_mut()).filter(|(own, its)| own.backend.name == its.backend.name)
        {
            its.backend.cluster.clone_from(&own.backend.cluster);
        }
        Ok(system)
    }

    /// Fails unless the backend of a child with this policy can enforce it, in this tree.
    pub(crate) fn require_fit_backend(&self, child: &Policy) -> Result<()> {
        require_able(child)?;
        let (own, backend) = (&self.record.policy, child.backend()?);
        let kinds = [self.backend_kind(), backend.kind];
        if kinds.contains(&BackendKind::Worktree) && kinds[0] != kinds[1] {
            let what = "be mixed with worktrees in one tree: their commits are in the project's own repository";
            return Err(refusal(
                &if kinds[0] == BackendKind::Worktree { backend } else { own.backend()? },
                what,
                "use the backend local",
            ));
        }
        if own.limits() != Limits::default() && kinds != [BackendKind::Native; 2] {
            let site = if kinds[0] == BackendKind::Native { backend } else { own.backend()? };
            let hint = "fork a sandbox that has no limits, and give each child its own";
            return Err(refusal(&site, "share one limit between a sandbox and its forks", hint));
        }
        match child.stating("user").filter(|_| own.image() == child.image() && kinds == [BackendKind::Native; 2]) {
            Some(stated) if own.user() != child.user() => {
                let why = "is chosen with the image, whose files have their owners by it";
                Err(stated.refusal("policy_fixed", why, "`sandtree exec --user` runs one call as another user"))
            }
            _ => Ok(()),
        }
    }

    /// Puts `child`, which so far has this sandbox's system, on `system`. All that was denied to it stays so.
    pub(crate) fn move_child(&self, child: &mut Record, system: System) -> Result<()> {
        let creation = Creation { policy: child.policy.clone(), ..Creation::default() };
        let Record { mut view, mut variables, agents, .. } = self.project.resolve_on(system, &self.name, &creation)?;
        let View {
            workspace, holds_git_folder, git_folders, objects, hidden, hidden_in_layers, read_only, routes, ..
        } = child.view.clone();
        view.hidden.extend(hidden);
        let traces = agents.iter().flat_map(|agent| &agent.traces).map(|path| path.under(&view.home).into());
        let hidden_in_layers = hidden_in_layers.into_iter().chain(traces).collect();
        // A pod gets all of each layer, which may hold what a child hides. So only the backend that had it is given one.
        let name = |view: &View| view.site.as_ref().map(|site| site.backend.name.clone());
        let workspace =
            if view.site.is_some() && name(&view) != name(&child.view) { Workspace::Copy } else { workspace };
        view.toolchains.retain(|it| !it.folder.starts_with(&view.project) || workspace != Workspace::Copy);
        // The layers are the parent's, whatever a root would have been given here.
        view.overlays = if view.site.is_some() { view.overlays } else { sandtree_backends::Overlays::Stored };
        child.view =
            View { workspace, holds_git_folder, git_folders, objects, hidden_in_layers, read_only, routes, ..view };
        fit_git_to_site(&mut child.view, &child.repositories)?;
        // What scripts exported carries over, and so does what the policy passed. The rest was the old system's.
        let exported = child.exported.iter().filter(|name| ***name != *b"PATH");
        for name in exported.chain(child.policy.variables().map(|(name, _)| name)) {
            variables.extend(child.variables.get(name).map(|value| (name.clone(), value.clone())));
        }
        if !child.cwd.starts_with(&child.view.project) {
            child.cwd = child.view.project.clone();
        }
        (child.variables, child.agents, child.copy_reason) = (variables, agents, None);
        Ok(())
    }
}
