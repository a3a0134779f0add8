//! What the policy says of one path on the host. The project stands where a sandbox's workspace would.

use std::cell::OnceCell;
use std::env;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::RelPath;
use sandtree_git::{Config, Index, Repository};
use sandtree_merge::Admission;
use sandtree_policy::folders::{TEMPORARY, TOOLCHAINS};
use sandtree_policy::protected::{Caution, caution, is_dot_git, starting_with};
use sandtree_policy::secrets::{PACKAGES, is_secret};
use sandtree_policy::{Policy, Profile};
use sandtree_wiring::{Agent, Places};

use crate::denial;
use crate::paths::{Links, Place, follow, names_in};

/// The paths are real ones, but for `config`.
pub struct Surroundings<'a> {
    pub policy: &'a Policy,
    pub project: &'a Path,
    /// The folder in it that the agent was started in.
    pub start: &'a Path,
    pub home: &'a Path,
    /// sandtree's own.
    pub state: &'a Path,
    /// The user's and the administrator's policy files.
    pub config: &'a [PathBuf],
    pub git: &'a sandtree_git::User,
    pub places: &'a Places,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It is given to a program, and may be no path at all.
    Mention,
    Read,
    /// Of a file's contents or mode, or of what a folder lists.
    Write,
    /// The name is removed or given to something else, with all that is below it. A link there is not followed.
    Replace,
}

/// A write to these changes no file.
const DEVICES: &[&str] = &["null", "zero", "stdin", "stdout", "stderr", "tty", "fd", "pts", "tcp", "udp"];

/// In a git folder, git runs and trusts none of these.
const GIT_SCRATCH: &[&str] = &["index.lock", "HEAD.lock", "info/exclude", "COMMIT_EDITMSG", "MERGE_MSG"];

/// Below home, beside what the exclusive profile would take for a secret and the toolchains' logins.
const LOGINS: &[&str] = &[".config/gh/hosts.yml", ".config/gcloud", ".docker/config.json", ".kube/config", ".azure"];

/// Claude Code moves into a copy of the project there, on request or for a subagent, and its hooks stay with the project.
const WORKTREES: &str = ".claude/worktrees";

/// One listing rules out most of the protected names, which saves a look at each.
fn has_protected_link(project: &Path) -> bool {
    let is_linked = |name: &str| Path::new(name).ancestors().any(|step| project.join(step).is_symlink());
    names_in(project).any(|first| starting_with(first.as_bytes()).any(is_linked))
}

pub(crate) struct Bounds<'a> {
    pub around: &'a Surroundings<'a>,
    agent: Agent,
    repositories: OnceCell<Vec<Repository>>,
    admission: OnceCell<Result<Admission>>,
    wiring: OnceCell<Vec<PathBuf>>,
}

impl<'a> Bounds<'a> {
    pub fn new(around: &'a Surroundings, agent: Agent) -> Self {
        Self { around, agent, repositories: OnceCell::new(), admission: OnceCell::new(), wiring: OnceCell::new() }
    }

    pub fn is_cooperative(&self) -> bool {
        self.around.policy.profile() == Profile::Cooperative
    }

    pub fn repositories(&self) -> &[Repository] {
        self.repositories.get_or_init(|| Repository::discover(self.around.project))
    }

    pub fn is_note(&self, path: &Path) -> bool {
        self.around.places.is_note(self.agent, &follow(path, &[]).real)
    }

    pub fn agent_sets_temporary(&self) -> bool {
        self.around.places.sets_temporary(self.agent, &[self.around.project, self.around.start])
    }

    /// `path` is absolute.
    pub fn check(&self, access: Access, path: &Path, links: &Links) -> Result<()> {
        let is_descriptor = path.parent() == Some(Path::new("/proc/self/fd"));
        let is_device = path.strip_prefix("/dev").is_ok_and(|rest| {
            rest.iter().all(|part| part != "..") && DEVICES.iter().any(|device| rest.starts_with(device))
        });
        if (is_device || is_descriptor) && access != Access::Replace {
            return Ok(());
        }
        let Place { name, real } = follow(path, links);
        let reached = if access == Access::Replace { &name } else { &real };
        if access == Access::Mention && name.symlink_metadata().is_err() && real.symlink_metadata().is_err() {
            return Ok(());
        }
        let writes = matches!(access, Access::Write | Access::Replace);
        if writes && !reached.starts_with(self.around.project) && self.around.places.is_note(self.agent, reached) {
            return Ok(());
        }
        for path in [&name].into_iter().chain((*reached != name).then_some(reached)) {
            if writes {
                self.require_changeable(path, access)?;
            }
            if self.is_hidden(path)? {
                return Err(denial::hidden(path));
            }
        }
        if writes && !self.is_writable(reached) { Err(denial::outside(reached, self.around.project)) } else { Ok(()) }
    }

    /// Home may be in a temporary folder, and one of those in home.
    fn is_writable(&self, path: &Path) -> bool {
        let Surroundings { policy, project, home, .. } = self.around;
        let named = env::var_os("TMPDIR").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let temporary = TEMPORARY.iter().chain(&["/dev/shm"]).map(PathBuf::from).chain(named);
        let is_in = |top: PathBuf| path.starts_with(&top) && !(home.starts_with(&top) && path.starts_with(home));
        path.starts_with(project)
            || self.is_cooperative()
            || policy.write_through().any(|top| path.starts_with(top))
            || path == Path::new("/dev/null")
            || temporary.map(|top| follow(&top, &[]).real).filter(|top| top.parent().is_some()).any(is_in)
    }

    /// The path in the project of which `path` is the copy, in one of the worktrees that Claude Code makes.
    fn original_of(&self, path: &Path) -> Option<PathBuf> {
        let project = self.around.project;
        let mut parts = path.strip_prefix(project).ok()?.strip_prefix(WORKTREES).ok()?.iter();
        parts.next()?;
        // The worktree itself may come and go.
        Some(parts.as_path()).filter(|rest| *rest != Path::new("")).map(|rest| project.join(rest))
    }

    /// Where each worktree has its copy of `path`.
    pub fn copies_of(&self, path: &Path) -> Vec<PathBuf> {
        let Ok(rest) = path.strip_prefix(self.around.project) else { return Vec::new() };
        let folder = self.around.project.join(WORKTREES);
        names_in(&folder).map(|name| folder.join(name).join(rest)).collect()
    }

    /// The hidden paths that no search of the project finds.
    pub fn hidden_paths(&self) -> impl Iterator<Item = PathBuf> {
        let Surroundings { policy, state, .. } = self.around;
        policy.hidden().map(|path| path.to_path_buf()).chain([state.into()])
    }

    pub fn logins(&self) -> impl Iterator<Item = PathBuf> {
        let of_toolchains = TOOLCHAINS
            .iter()
            .flat_map(|toolchain| toolchain.credentials.iter().map(|name| Path::new(toolchain.folder).join(name)));
        let Surroundings { home, places, .. } = self.around;
        // Home may be named by a link, and an agent's folder may be one.
        let of_agents = places.logins().into_iter().map(|path| follow(&path, &[]).name);
        LOGINS.iter().map(PathBuf::from).chain(of_toolchains).map(|path| home.join(path)).chain(of_agents)
    }

    pub fn is_hidden(&self, path: &Path) -> Result<bool> {
        let Surroundings { policy, project, .. } = self.around;
        if self.hidden_paths().any(|hidden| path.starts_with(hidden))
            || self.original_of(path).map_or(Ok(false), |original| self.is_hidden(&original))?
        {
            return Ok(true);
        }
        match RelPath::below(project, path) {
            Some(inner) if policy.hidden_patterns().any(|pattern| pattern.covers(&inner)) => Ok(true),
            Some(inner) if policy.profile() == Profile::Exclusive => self.is_projects_secret(&inner),
            Some(_) => Ok(false),
            None => Ok(self.is_login(path)),
        }
    }

    /// A sandbox sees none of home, which an agent on the host cannot do without. So only the logins there are hidden.
    fn is_login(&self, path: &Path) -> bool {
        let Surroundings { policy, home, .. } = self.around;
        let Some(first) = path.strip_prefix(home).ok().and_then(|rest| rest.iter().next()) else { return false };
        let is_granted = policy.read().chain(policy.write_through()).any(|top| path.starts_with(top));
        let is_named = [true, false].into_iter().any(|is_folder| is_secret(first.as_encoded_bytes(), is_folder));
        !self.is_cooperative() && !is_granted && (is_named || self.logins().any(|login| path.starts_with(login)))
    }

    fn is_projects_secret(&self, path: &RelPath) -> Result<bool> {
        let steps = path.ancestors().chain([path.clone()]);
        for step in steps.take_while(|step| !PACKAGES.iter().any(|name| step.name() == *name)) {
            let is_named = |is_folder| is_secret(step.name().as_encoded_bytes(), is_folder);
            let found = (is_named(true) || is_named(false)).then(|| step.under(self.around.project).metadata().ok());
            if found.flatten().is_some_and(|found| is_named(found.is_dir())) && !self.is_tracked(&step)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_tracked(&self, path: &RelPath) -> Result<bool> {
        let Some(number) = Repository::holding(self.repositories(), path) else { return Ok(false) };
        let repository = &self.repositories()[number];
        let index = Index::read(&repository.git_dir, &Config::in_effect(self.around.git, repository)?)?;
        Ok(index.tracks(repository.relative(path)))
    }

    /// What the hook itself rests on, both by name and where that leads.
    pub fn wiring(&self) -> Result<&[PathBuf]> {
        let Surroundings { state, config, places, .. } = self.around;
        if let Some(known) = self.wiring.get() {
            return Ok(known);
        }
        let binary = env::current_exe().doing(|| "find sandtree's own file")?;
        Ok(self.wiring.get_or_init(|| {
            let called = env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
            let named = places.guarded(self.agent).into_iter().chain(config.iter().cloned()).chain(called);
            let places = named.map(|path| follow(&path, &[])).flat_map(|Place { name, real }| [name, real]);
            places.chain([state.into(), binary]).collect()
        }))
    }

    fn admission(&self) -> Result<&Admission> {
        let study = || {
            let mut admission = Admission::default();
            admission.study_policy(self.around.policy);
            if has_protected_link(self.around.project) {
                admission.study_links(self.around.project, &[]);
            }
            admission.study_project(self.around.project, self.repositories(), self.around.git).map(|()| admission)
        };
        self.admission.get_or_init(study).as_ref().map_err(Clone::clone)
    }

    /// Whether a rule forbids a change to `path` itself, wherever else writes may go.
    pub fn require_changeable(&self, path: &Path, access: Access) -> Result<()> {
        let Surroundings { policy, project, start, .. } = self.around;
        // A worktree's own `.git` is only a pointer, and is judged where it is.
        if let Some(original) = self.original_of(path).filter(|_| !path.ends_with(".git")) {
            self.require_changeable(&original, Access::Write)?;
        }
        let bears_on = |rule: &Path| path.starts_with(rule) || (access == Access::Replace && rule.starts_with(path));
        // The project may itself be kept in the agent's folder.
        let holds_project = |rule: &Path| project.starts_with(rule) && project != &rule && path.starts_with(project);
        if let Some(found) = self.wiring()?.iter().find(|rule| bears_on(rule) && !holds_project(rule)) {
            return Err(denial::wiring(path.max(found).display()));
        }
        if let Some(found) = policy.read_only().find(|rule| bears_on(rule)) {
            return Err(denial::read_only(path.max(found)));
        }
        if access == Access::Replace && start.starts_with(path) {
            return Err(denial::protected(path, "the agent was started there"));
        }
        let is_through = || policy.write_through().any(|top| path.starts_with(top));
        let inner = RelPath::below(project, path);
        let whole = path.as_os_str().as_encoded_bytes();
        let found = match &inner {
            Some(inner) => self.admission()?.caution(inner, false),
            None if is_through() => caution(whole, false),
            None => return Ok(()),
        };
        let is_gits = inner.as_ref().map_or(whole, RelPath::as_bytes).split(|&byte| byte == b'/').any(is_dot_git);
        match found {
            Some(Caution::Protected(why)) => Err(denial::protected(path, why)),
            _ if is_gits && !GIT_SCRATCH.iter().any(|name| path.ends_with(name)) => {
                Err(denial::protected(path, "git's own files, which only git should change"))
            }
            _ => Ok(()),
        }
    }

    /// For a link or a whole folder that is put at `path`, and could bring a protected name with it.
    pub fn require_no_stand_in(&self, path: &Path, links: &Links) -> Result<()> {
        let name = follow(path, links).name;
        let Some(inner) = RelPath::below(self.around.project, &name).filter(|inner| !inner.is_root()) else {
            return Ok(());
        };
        match self.admission()?.caution(&inner, true) {
            Some(Caution::Protected(why)) => Err(denial::protected(&name, why)),
            _ => Ok(()),
        }
    }
}
