//! Which paths a merge lets through: those that were asked for, less what the host would run or trust unseen.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use sandtree_error::Result;
use sandtree_files::{RelPath, Tree};
use sandtree_git::{Config, Repository, User};
use sandtree_layers::{ChangeSet, Entry};
use sandtree_policy::protected::{Caution, PROTECTED, caution, is_dot_git};
use sandtree_policy::{Pattern, Policy};

/// The names by which git takes any folder for a repository, and then runs what its config says.
const GIT_METADATA: &[&str] = &["HEAD", "config", "config.worktree", "commondir", "gitdir", "hooks", "objects", "refs"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    #[default]
    HoldBack,
    Allow,
}

#[derive(Default)]
pub struct Admission {
    /// Empty for all.
    selected: Vec<RelPath>,
    /// Empty for all.
    scope: Vec<Pattern>,
    protection: Protection,
    /// What this project protects beyond the policy's table.
    also_protected: Vec<(RelPath, &'static str)>,
    patterns: Vec<Pattern>,
    /// Folders that are, or would become, a git folder under another name than `.git`.
    bare_repositories: BTreeSet<RelPath>,
    is_within_one_sandbox: bool,
}

impl Admission {
    pub fn new(selected: Vec<RelPath>, protection: Protection) -> Self {
        Self { selected, protection, ..Self::default() }
    }

    /// For giving a sandbox its own earlier files back, git's too. Nothing reaches the host by that.
    pub fn within_one_sandbox() -> Self {
        Self { protection: Protection::Allow, is_within_one_sandbox: true, ..Self::default() }
    }

    /// Protects what the policy adds.
    pub fn study_policy(&mut self, policy: &Policy) {
        self.patterns.extend(policy.protected().cloned());
    }

    /// What has been found to be protected beyond the policy's table and patterns.
    pub fn found(&self) -> impl Iterator<Item = &RelPath> {
        self.also_protected.iter().map(|(path, _)| path)
    }

    /// Protects what git's config names in `project`.
    pub fn study_project(&mut self, project: &Path, repositories: &[Repository], user: &User) -> Result<()> {
        for repository in repositories {
            let config = Config::in_effect(user, repository)?;
            let chosen =
                config.path("core", "hookspath", user).map(|folder| repository.worktree.under(project).join(folder));
            for folder in [repository.common_dir.join("hooks")].into_iter().chain(chosen) {
                let hooks = std::fs::read_dir(&folder).into_iter().flatten().flatten();
                let links = hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink()));
                links
                    .map(|hook| hook.path())
                    .chain([folder])
                    .for_each(|path| self.protect(project, &path, "git hooks"));
            }
            config.included().iter().for_each(|file| self.protect(project, file, "git's config"));
        }
        Ok(())
    }

    /// Protects what protected names lead to: those at the top of `project`, and those that go through one of `links`.
    pub fn study_links(&mut self, project: &Path, links: &[RelPath]) {
        for link in links {
            if let Some(Caution::Protected(reason)) = caution(link.as_bytes(), false) {
                self.protect(project, &link.under(project), reason);
            }
        }
        let holders: BTreeSet<RelPath> = links.iter().flat_map(RelPath::ancestors).chain([RelPath::root()]).collect();
        for folder in holders.iter().map(|holder| holder.under(project)) {
            let is_linked = |path: &PathBuf| path.ancestors().take_while(|path| *path != folder).any(Path::is_symlink);
            for (reason, names) in PROTECTED {
                let linked = names.iter().map(|name| folder.join(name)).filter(is_linked);
                linked.for_each(|path| self.protect(project, &path, reason));
            }
        }
    }

    /// Protects `path` and all that it leads through, also where a link on the way dangles.
    fn protect(&mut self, project: &Path, path: &Path, reason: &'static str) {
        const MAX_LINKS: usize = 40;
        let mut note = |path: &Path| {
            self.also_protected
                .extend(RelPath::below(project, path).filter(|path| !path.is_root()).map(|path| (path, reason)));
        };
        let mut rest: Vec<PathBuf> = path.components().rev().map(|part| part.as_os_str().into()).collect();
        let (mut reached, mut links) = (PathBuf::new(), 0);
        while let Some(part) = rest.pop() {
            match part.components().next() {
                Some(Component::ParentDir) => _ = reached.pop(),
                Some(Component::CurDir) | None => {}
                Some(_) => reached.push(part),
            }
            if let Some(target) = reached.read_link().ok().filter(|_| links < MAX_LINKS) {
                note(&reached);
                reached.pop();
                rest.extend(target.components().rev().map(|part| PathBuf::from(part.as_os_str())));
                links += 1;
            }
        }
        note(&reached);
    }

    /// Finds the folders that git would take for a repository once `changes` were in `parent`.
    pub fn study_changes(&mut self, changes: &ChangeSet, parent: &Tree) {
        let has = |path: RelPath| {
            let change =
                changes.changes.binary_search_by(|change| change.path.cmp(&path)).map(|at| &changes.changes[at]);
            change.is_ok_and(|change| change.new.entry != Entry::Absent)
                || parent.status(&path).is_ok_and(|found| found.is_some())
        };
        let is_repository = |folder: &RelPath| {
            let has = |name: &str| has(folder.join(name));
            has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
        };
        let suspects: BTreeSet<RelPath> =
            changes.changes.iter().flat_map(|change| metadata_holders(&change.path)).collect();
        self.bare_repositories = suspects.into_iter().filter(is_repository).collect();
    }

    pub fn is_selected(&self, path: &RelPath) -> bool {
        (self.selected.is_empty() || self.selected.iter().any(|chosen| path.is_within(chosen)))
            && self.is_in_scope(path)
    }

    /// Lets through only what one of `scope` covers, unless that is empty.
    pub fn limit_to(&mut self, scope: &[Pattern]) {
        self.scope = scope.to_vec();
    }

    pub fn is_in_scope(&self, path: &RelPath) -> bool {
        self.scope.is_empty() || self.scope.iter().any(|pattern| pattern.allows(path))
    }

    /// Whether `path` is git's own. No flag lets that through.
    pub fn is_git_metadata(&self, path: &RelPath) -> bool {
        (path.components().any(is_dot_git) && !self.is_within_one_sandbox)
            || metadata_holders(path).any(|folder| self.bare_repositories.contains(&folder))
    }

    /// `is_link` says that `path` is or becomes a symlink.
    pub fn caution(&self, path: &RelPath, is_link: bool) -> Option<Caution> {
        let applies =
            |(protected, _): &&(RelPath, _)| path.is_within(protected) || (is_link && protected.is_within(path));
        let found = self.also_protected.iter().find(applies).map(|(_, reason)| Caution::Protected(reason));
        let is_named = |pattern: &Pattern| pattern.covers(path) || (is_link && pattern.goes_through(path));
        let found = found
            .or_else(|| self.patterns.iter().any(is_named).then_some(Caution::Protected("the policy protects it")));
        match found.or_else(|| caution(path.as_bytes(), is_link)) {
            Some(Caution::Protected(reason)) if self.protection == Protection::Allow => Some(Caution::Notable(reason)),
            caution => caution,
        }
    }
}

/// The folders for which `path` would be, or be in, a part of git's metadata.
fn metadata_holders(path: &RelPath) -> impl Iterator<Item = RelPath> {
    let is_metadata = |step: &RelPath| GIT_METADATA.iter().any(|name| step.name().eq_ignore_ascii_case(name));
    path.ancestors().chain([path.clone()]).filter(is_metadata).map(|step| step.parent())
}
