//! The routes: folders outside the layers, at fixed places inside. No diff, merge, undo or fork touches them.

use std::path::Path;

use sandtree_error::Result;
use sandtree_files::HostPath;
use sandtree_policy::folders::{SHARED, SKILLS};
use sandtree_policy::{Policy, Rule, Stated};
use serde::{Deserialize, Serialize};

use crate::View;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    pub shared: Option<Sharing>,
    pub(crate) skills: Option<Skills>,
}

/// Whose `/shared` a sandbox has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    Tree,
    /// An empty one, that no other sandbox sees.
    Own,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skills {
    pub folder: HostPath,
    /// Absent there, since at their own paths they show only without their logins.
    pub withheld: Vec<HostPath>,
}

impl Routes {
    /// Leaves what a child with this policy keeps.
    pub fn narrow(&mut self, policy: &Policy) {
        self.shared.take_if(|_| !policy.shares());
        self.skills.take_if(|_| policy.skills().is_none());
    }

    /// For a throw-away sandbox, which must neither change its tree's files nor depend on them.
    pub fn stop_sharing(&mut self) {
        self.shared = self.shared.map(|_| Sharing::Own);
    }
}

impl View {
    /// Comes when the rest of the view is whole. `git_folders` are those of the project's repositories.
    pub fn add_routes<'a>(&mut self, policy: &Policy, git_folders: impl Iterator<Item = &'a HostPath>) -> Result<()> {
        let find = |is_it: fn(&Rule) -> bool| policy.rules().iter().find(|stated| is_it(&stated.rule));
        if let Some(stated) = find(|rule| *rule == Rule::Shared(true)) {
            self.require_free(SHARED, stated, policy)?;
            self.routes.shared = Some(Sharing::Tree);
        }
        if let Some((stated, folder)) = find(|rule| matches!(rule, Rule::Skills(_))).zip(policy.skills()) {
            self.require_free(SKILLS, stated, policy)?;
            let logins = self.toolchains.iter().flat_map(|toolchain| {
                toolchain.credentials.iter().chain(&toolchain.settings).map(|file| file.under(&toolchain.folder).into())
            });
            let mut withheld: Vec<HostPath> = logins.chain(git_folders.cloned()).collect();
            if let Some(top) = withheld.iter().find(|top| folder.starts_with(top)) {
                let why = format!("is within {top}, which can hold logins");
                return Err(stated.refusal("policy_exposes", why, "keep the skills elsewhere"));
            }
            withheld.retain(|path| path.starts_with(folder));
            self.routes.skills = Some(Skills { folder: folder.clone(), withheld });
        }
        Ok(())
    }

    fn require_free(&self, route: &str, stated: &Stated, policy: &Policy) -> Result<()> {
        let mut shown = ([&self.project, &self.home].into_iter())
            .chain(self.toolchains.iter().map(|toolchain| &toolchain.folder))
            .chain(self.links.iter().map(|(link, _)| link))
            .chain(self.objects.iter().map(|(_, inside)| inside))
            .chain([&self.programs, &self.git_folders, &self.read, &self.write_through].into_iter().flatten())
            .chain(policy.host_sockets());
        shown.find(|path| path.starts_with(Path::new(route))).map_or(Ok(()), |path| {
            let why = format!("needs {route}, where the sandbox has the host's {path}");
            Err(stated.refusal("policy_conflict", why, "move that folder, or do without one of the two"))
        })
    }
}

#[cfg(test)]
mod tests {
    use sandtree_policy::{Anchors, Places, Trust};

    use super::*;

    #[test]
    fn a_route_never_covers_a_project_at_its_place() {
        let add = |project: &Path| {
            let home = Path::new("/home/me");
            let rule = Stated::from_flag("shared", "true".as_ref(), &Anchors { home, project, base: project })?;
            let places = Places { project, home, private: [home; 2], ceiling: home };
            let policy = Policy::combine(vec![rule], Trust::Given, &places)?;
            View { project: project.into(), ..View::default() }.add_routes(&policy, [].iter())
        };
        assert_eq!(add(Path::new("/shared/app")).unwrap_err().code, "policy_conflict");
        add(Path::new("/shared-app")).unwrap();
    }
}
