//! Works out a new sandbox's record from its policy and the host. With the default policy this reads no file of the project.

use std::path::{Path, PathBuf};

use sandtree_backends::{Toolchain, View, Workspace, Zone};
use sandtree_error::{Context, Result};
use sandtree_files::{ByteString, RelPath, Stamp, Status, random_hex};
use sandtree_git::{Config, Repository, objects, pin};
use sandtree_policy::environment::{ARTIFACTS, CARRIED, DEFAULT_PATH};
use sandtree_policy::folders::TOOLCHAINS;
use sandtree_policy::{Policy, Profile};
use sandtree_protocol::Variables;

use crate::hidden::require_hideable;
use crate::life::Life;
use crate::sandbox::{FORMAT, Record, store_name};
use crate::{Creation, Name, Project};

/// Where git's objects are inside: the host's own folders, and ours that outlive its pruning.
const OBJECTS: &str = "objects";
const KEPT_OBJECTS: &str = "kept";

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

impl Project {
    /// The record that a sandbox would have if it were created now.
    pub fn resolve(&self, name: &Name, Creation { policy, command, tags }: &Creation) -> Result<Record> {
        self.make_state()?;
        let mut variables = self.variables(policy);
        let mut view = View::survey(&self.user.host, &self.root, &mut variables);
        for (name, value) in policy.variables() {
            let value = value.cloned().or_else(|| std::env::var_os(name.as_os_str()).map(Into::into));
            variables.extend(value.map(|value| (name.clone(), value)));
        }
        variables.insert("SANDTREE_NAME".into(), name.as_str().into());
        let mut repositories = Repository::discover(&self.root);
        self.add_home_files(&mut view, repositories.first())?;
        let outfit = self.add_agents(policy, &mut view)?;
        view.apply(policy)?;
        self.guard_agents(&outfit, &mut view)?;
        view.hidden.extend(self.find_hidden(policy, &repositories)?);
        require_hideable(&view)?;
        let copy_reason = self.choose_workspace(policy, &mut view)?;
        let objects = place_for_objects(policy);
        self.add_git(&mut view, &repositories, &objects);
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
            cwd: self.here.as_path().into(),
            variables,
            objects: objects.into(),
            copy_reason,
            guarded,
            family: None,
            life: Life::default().within(policy, tags)?,
            labels: tags.labels.clone(),
            agents: outfit.launches,
        };
        Ok(record.announce_delegation())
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
