//! Works out a new sandbox's record from its policy and the host. With the default policy this reads no file of the project.

use std::path::{Path, PathBuf};

use sandtree_backends::site::Site;
use sandtree_backends::site::abilities::refusal;
use sandtree_backends::{Toolchain, View, Workspace, Zone};
use sandtree_error::{Context, Result};
use sandtree_files::{ByteString, RelPath, Stamp, Status, random_hex};
use sandtree_git::{Config, Repository, objects, pin};
use sandtree_policy::environment::{ARTIFACTS, CARRIED, DEFAULT_PATH};
use sandtree_policy::folders::TOOLCHAINS;
use sandtree_policy::{BackendKind, Policy, Profile};
use sandtree_protocol::Variables;

use crate::hidden::require_hideable;
use crate::life::Life;
use crate::sandbox::{FORMAT, Record, store_name};
use crate::system::System;
use crate::{Creation, Name, Project};

/// Where git's objects are inside: the host's own folders, and ours that outlive its pruning.
const OBJECTS: &str = "objects";
pub(crate) const KEPT_OBJECTS: &str = "kept";

const PROMPT: &str = "PS1='[$SANDTREE_NAME] \\w\\$ '\n";

/// Those of a repository, below the sandbox's folder for `objects`.
pub(crate) fn alternates(objects: &Path, repository: &Repository) -> [PathBuf; 2] {
    [OBJECTS, KEPT_OBJECTS].map(|folder| objects.join(folder).join(store_name(repository)))
}

/// A place that is in no folder of the host's, and that a sandbox around this one has not taken.
pub(crate) fn place_for_objects(policy: &Policy) -> PathBuf {
    let usual = Path::new("/run/sandtree");
    let is_covered = policy.profile() == Profile::Cooperative
        || policy.read().chain(policy.write_through()).any(|top| usual.starts_with(top));
    let mut place = if is_covered { "/.sandtree".into() } else { usual.to_owned() };
    while place.exists() {
        place.as_mut_os_string().push("-inner");
    }
    place
}

/// A site has no overlay for git's large files, and one with no mounts cannot show a git folder at the host's path.
pub(crate) fn fit_git_to_site(view: &mut View, repositories: &[Repository]) -> Result<()> {
    let Some(site @ Site { backend, .. }) = &view.site else { return Ok(()) };
    let is_unmounted = site.mounts_nothing(view) && backend.kind != BackendKind::Worktree;
    if backend.kind == BackendKind::Worktree && repositories.len() != 1 {
        let what = "serve a project that is no repository, or that has submodules";
        return Err(refusal(backend, what, "use the backend local"));
    }
    if let Some(folder) = view.git_folders.first().filter(|_| is_unmounted) {
        let what = format!("give the sandbox its own copy of {folder}, which is outside the project");
        return Err(refusal(backend, &what, "use the backend worktree, or one that confines"));
    }
    view.git_folders.retain(|_| backend.kind != BackendKind::Worktree);
    view.toolchains.clear();
    Ok(())
}

impl Project {
    /// The record that a sandbox would have if it were created now, less what only its image or engine can tell.
    pub fn resolve(&self, name: &Name, creation: &Creation) -> Result<Record> {
        self.resolve_on(System::outline(&creation.policy)?, name, creation)
    }

    pub(crate) fn resolve_on(
        &self,
        system: System,
        name: &Name,
        Creation { policy, command, tags }: &Creation,
    ) -> Result<Record> {
        self.make_state()?;
        let (host, mut variables) = (&self.user.host, self.variables_on(&system, policy));
        let is_native_host = system.variables.is_none() && system.site.is_none();
        let mut view = match is_native_host {
            true => View::survey(host, &self.root, &mut variables),
            false => View::bare(host, &self.root, system.home.as_ref().unwrap_or(&host.home)),
        };
        (view.image, view.site, view.source) = (system.root, system.site, self.source().map(Into::into));
        for (name, value) in policy.variables() {
            let value = value.cloned().or_else(|| std::env::var_os(name.as_os_str()).map(Into::into));
            variables.extend(value.map(|value| (name.clone(), value)));
        }
        variables.insert("SANDTREE_NAME".into(), name.as_str().into());
        let mut repositories = if self.has_folder() { Repository::discover(&self.root) } else { Vec::new() };
        self.add_home_files(&mut view, repositories.first())?;
        let outfit = self.add_agents(policy, &mut view)?;
        if !is_native_host {
            // An agent's program is the host's, and must come from the sandbox's own system.
            (view.toolchains, view.links) = Default::default();
        }
        view.apply(policy)?;
        self.guard_agents(&outfit, &mut view)?;
        view.hidden.extend(self.find_hidden(policy, &repositories)?);
        require_hideable(&view)?;
        let copy_reason = self.choose_workspace(policy, &mut view)?;
        let objects = place_for_objects(policy);
        self.add_git(&mut view, &repositories, &objects);
        fit_git_to_site(&mut view, &repositories)?;
        view.add_routes(policy, repositories.iter().map(|repository| &repository.common_dir))?;
        if view.workspace == Workspace::InPlace {
            repositories.clear();
        }
        let guarded = self.guard(&mut view, policy)?;
        let record = Record {
            format: FORMAT,
            id: random_hex(16),
            created: Stamp::now().doing(|| "read the clock")?,
            command: command.clone(),
            policy: policy.clone(),
            view,
            project_inode: Status::of(&*self.tree).doing(|| "look at the project")?.inode,
            repositories,
            cwd: system.workdir.filter(|_| !self.has_folder()).unwrap_or_else(|| self.here.clone()).into(),
            variables,
            objects: objects.into(),
            copy_reason,
            guarded,
            family: None,
            life: Life::default().within(policy, tags)?,
            labels: tags.labels.clone(),
            agents: outfit.launches,
            exported: Default::default(),
        };
        record.require_display_apart().map(|()| record.announce_delegation())
    }

    pub(crate) fn variables(&self, policy: &Policy) -> Variables {
        let mut variables: Variables = if policy.profile() == Profile::Cooperative {
            std::env::vars_os().map(|(name, value)| (name.into(), value.into())).collect()
        } else {
            // Only the names on the list are looked up, so no other variable's value is ever copied.
            let names = CARRIED.iter().copied().chain(TOOLCHAINS.iter().filter_map(|toolchain| toolchain.variable));
            names.filter_map(|name| Some((name.into(), std::env::var_os(name)?.into()))).collect()
        };
        // That of a sandbox around this one would take the place of its own.
        variables.remove(&ARTIFACTS.into());
        variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        variables.insert("HOME".into(), self.user.host.home_as_named.as_path().into());
        variables
    }

    fn add_home_files(&self, view: &mut View, repository: Option<&Repository>) -> Result<()> {
        let user = &self.user.git;
        let config = Config::of_user(user, repository.map(|repository| &*repository.git_dir))?;
        let in_home = |path: &str, bytes| (RelPath::root().join(path), ByteString(bytes));
        view.home_files.extend([
            in_home(".gitconfig", config.carried()),
            in_home(".config/git/ignore", config.global_ignores(user)),
            in_home(".bashrc", PROMPT.into()),
        ]);
        Ok(())
    }

    fn add_git(&self, view: &mut View, repositories: &[Repository], place: &Path) {
        let is_pinned = view.workspace != Workspace::InPlace;
        let mut keeps_objects = is_pinned && !repositories.is_empty();
        for repository in repositories {
            for folder in [&repository.common_dir, &repository.git_dir] {
                if matches!(view.locate_git(folder), (Zone::Other(_), place) if place.is_root())
                    && !view.git_folders.contains(folder)
                {
                    view.git_folders.push(folder.clone());
                }
            }
            view.holds_git_folder |= repository.git_dir.starts_with(&self.root);
            if view.is_hidden(&repository.common_dir.join("objects")) {
                keeps_objects = false;
                continue;
            }
            // What the repository borrows keeps its path, since its list of alternates names it by that.
            let mut folders = objects::folders(repository).into_iter();
            let own = folders.next().filter(|_| is_pinned);
            view.objects.extend(own.map(|own| (own.into(), alternates(place, repository)[0].as_path().into())));
            let borrowed: Vec<PathBuf> =
                folders.filter(|folder| !folder.starts_with(&self.root) && !view.is_hidden(folder)).collect();
            view.objects.extend(borrowed.into_iter().map(|folder| (folder.as_path().into(), folder.into())));
            let shared = pin::SHARED
                .iter()
                .map(|name| repository.common_dir.join(name))
                .filter(|folder| is_pinned && folder.is_dir() && !folder.is_symlink());
            view.toolchains.extend(shared.map(|folder| Toolchain { folder: folder.into(), ..Toolchain::default() }));
        }
        view.objects.extend(keeps_objects.then(|| (self.kept_objects().into(), place.join(KEPT_OBJECTS).into())));
    }
}
