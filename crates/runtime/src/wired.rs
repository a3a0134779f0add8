//! What the hook and the wiring of an agent on the host need to know of the user and the project.

use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_policy::{Anchors, Rule, Source};

use crate::Project;
use crate::policy::{CEILING, read};
use crate::user::User;

/// The user's folders, which do not depend on a project.
pub struct Whereabouts {
    /// With no link in it.
    pub home: PathBuf,
    pub home_as_named: PathBuf,
    pub state: PathBuf,
    /// The user's, and then the administrator's.
    pub policy_files: [PathBuf; 2],
    pub git: sandtree_git::User,
}

impl Whereabouts {
    pub fn from_environment() -> Result<Self> {
        User::from_environment().map(|user| Self::of(&user))
    }

    fn of(User { host, git, config, .. }: &User) -> Self {
        Self {
            home: host.home.clone(),
            home_as_named: host.home_as_named.clone(),
            state: host.state.clone(),
            policy_files: [config.join("config.toml"), Path::new(CEILING).join("policy.toml")],
            git: git.clone(),
        }
    }

    /// The rules in the user's own config that are the same in every project.
    pub fn common_rules(&self) -> Result<Vec<Rule>> {
        // No project can be in the state folder, so a path below this was written as one in the project.
        let project = self.state.join("project");
        let (file, anchors) =
            (&self.policy_files[0], Anchors { home: &self.home_as_named, project: &project, base: &project });
        let bytes = read(file, Source::User)?.unwrap_or_default();
        let rules = sandtree_policy::parse(file, &bytes, Source::User, &anchors)?.into_iter().map(|stated| stated.rule);
        let is_common = |rule: &Rule| match rule {
            Rule::WriteThrough(path) | Rule::Hide(path) => !path.starts_with(&project),
            rule => matches!(rule, Rule::AllowHost(_)),
        };
        Ok(rules.filter(is_common).collect())
    }
}

impl Project {
    pub fn whereabouts(&self) -> Whereabouts {
        Whereabouts::of(&self.user)
    }
}
