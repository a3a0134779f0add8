//! Creates a sandbox: resolves its policy and view, and pins git. Nothing here reads the project's files.
//!
//! The folder is built under a hidden name and then renamed, so a sandbox exists whole or not at all.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;
use sandtree_backends::{Toolchain, View, Zone};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, Lock, Progress, RelPath, Stamp, Status, durable, random_hex, remove_tree};
use sandtree_git::{Config, Repository, objects, pin};
use sandtree_layers::overlay;
use sandtree_policy::Policy;
use sandtree_policy::environment::{CARRIED, DEFAULT_PATH};
use sandtree_policy::folders::TOOLCHAINS;
use sandtree_protocol::Variables;

use crate::sandbox::{FORMAT, RECORD, Record, store_name};
use crate::{Name, Project, Sandbox, keeper, starts};

/// Where git's objects are inside.
const OBJECTS: &str = "/run/sandtree/objects";
const KEPT_OBJECTS: &str = "/run/sandtree/kept";

/// A folder that is being built, or that belongs to a throw-away sandbox, starts with this.
pub const DRAFT: &str = ".draft-";

const PROMPT: &str = "PS1='[$SANDTREE_NAME] \\w\\$ '\n";

#[derive(Clone, Debug, Default)]
pub struct Creation {
    pub policy: Policy,
    pub command: Option<String>,
}

impl Project {
    /// Creates a sandbox and records its merge bases. It starts on its first call.
    pub fn create(&self, name: &Name, creation: &Creation, progress: &dyn Progress) -> Result<Sandbox<'_>> {
        let (draft, lock) = self.draft(name, creation)?;
        let folder = draft.folder.clone();
        let published = draft.publish().and_then(|sandbox| sandbox.ok_or_else(|| name_is_taken(name)));
        let sandbox = published.inspect_err(|_| drop(remove_tree(&folder)))?;
        let settled = starts::mark(&sandbox.folder, None).and_then(|mark| sandbox.settle(progress).map(|()| mark));
        let mark = settled.inspect_err(|_| drop(remove_tree(&sandbox.folder)))?;
        keeper::detach(lock, &[], |lock| {
            drop(lock);
            starts::sync(Path::new("."), &[mark]);
        })?;
        Ok(sandbox)
    }

    /// A sandbox that no list shows and whose folder is still empty, with the lock that its keeper needs.
    pub(crate) fn draft(&self, name: &Name, creation: &Creation) -> Result<(Sandbox<'_>, Lock)> {
        let record = self.resolve(name, creation)?;
        self.make_state()?;
        let folder = self.sandboxes_folder().join(format!("{DRAFT}{}", record.id));
        let lock = fs::create_dir(&folder)
            .and_then(|()| Lock::wait(&folder))
            .doing(|| format!("create a folder in {}", self.state.display()))?;
        Ok((Sandbox { project: self, name: name.clone(), folder, record }, lock))
    }

    fn resolve(&self, name: &Name, creation: &Creation) -> Result<Record> {
        let policy = creation.policy.clone();
        let mut variables = self.variables(name);
        let mut view = View::survey(&self.user.host, &self.root, &mut variables);
        view.is_nested = policy.is_nested();
        let repositories = Repository::discover(&self.root);
        self.add_git(&mut view, &repositories)?;
        view.home_files.push((RelPath::root().join(".bashrc"), PROMPT.into()));
        Ok(Record {
            format: FORMAT,
            id: random_hex(16),
            created: Stamp::now().doing(|| "read the clock")?,
            command: creation.command.clone(),
            policy,
            view,
            project_inode: Status::of(&*self.tree).doing(|| "look at the project")?.inode,
            repositories,
            cwd: self.here.as_path().into(),
            variables,
        })
    }

    /// Only the names on the list are looked up, so no other variable's value is ever copied.
    fn variables(&self, name: &Name) -> Variables {
        let names = CARRIED.iter().copied().chain(TOOLCHAINS.iter().filter_map(|toolchain| toolchain.variable));
        let mut variables: Variables =
            names.filter_map(|name| Some((name.into(), std::env::var_os(name)?.into()))).collect();
        variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        variables.insert("HOME".into(), self.user.host.home_as_named.as_path().into());
        variables.insert("SANDTREE_NAME".into(), name.as_str().into());
        variables
    }

    fn add_git(&self, view: &mut View, repositories: &[Repository]) -> Result<()> {
        let user = &self.user.git;
        let config = Config::of_user(user, repositories.first().map(|repository| &*repository.git_dir))?;
        let in_home = |path: &str, bytes| (RelPath::root().join(path), ByteString(bytes));
        view.home_files.extend([
            in_home(".gitconfig", config.carried()),
            in_home(".config/git/ignore", config.global_ignores(user)),
        ]);
        for repository in repositories {
            for folder in [&repository.common_dir, &repository.git_dir] {
                if matches!(view.locate_git(folder), (Zone::Other(_), place) if place.is_root())
                    && !view.git_folders.contains(folder)
                {
                    view.git_folders.push(folder.clone());
                }
            }
            view.holds_git_folder |= repository.git_dir.starts_with(&self.root);
            // What the repository borrows keeps its path, since its list of alternates names it by that.
            let mut folders = objects::folders(repository).into_iter();
            view.objects.extend(folders.next().map(|own| (own.into(), alternates(repository)[0].as_path().into())));
            view.objects.extend(
                folders
                    .filter(|folder| !folder.starts_with(&self.root))
                    .map(|folder| (folder.as_path().into(), folder.into())),
            );
            let shared = pin::SHARED
                .iter()
                .map(|name| repository.common_dir.join(name))
                .filter(|folder| folder.is_dir() && !folder.is_symlink());
            view.toolchains.extend(shared.map(|folder| Toolchain { folder: folder.into(), ..Toolchain::default() }));
        }
        view.objects
            .extend((!repositories.is_empty()).then(|| (self.kept_objects().into(), Path::new(KEPT_OBJECTS).into())));
        Ok(())
    }
}

fn name_is_taken(name: &Name) -> Error {
    let hint =
        format!("use it with `sandtree exec {name}`, drop it with `sandtree discard {name}`, or choose another name");
    Error::new("sandbox_exists", format!("there is already a sandbox named \"{name}\""), hint)
}

/// Where a repository's objects are inside: the host's own folder, and ours that outlives its pruning.
fn alternates(repository: &Repository) -> [PathBuf; 2] {
    [OBJECTS, KEPT_OBJECTS].map(|folder| Path::new(folder).join(store_name(repository)))
}

impl Sandbox<'_> {
    /// Fills a draft and gives it its name. `None` where that is taken.
    pub(crate) fn publish(self) -> Result<Option<Self>> {
        self.fill()?;
        let folder = self.project.sandboxes_folder().join(self.name.as_str());
        match rustix::fs::renameat_with(CWD, &self.folder, CWD, &folder, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => Ok(None),
            renamed => renamed.doing(|| format!("create \"{}\"", self.name)).map(|()| Some(Self { folder, ..self })),
        }
    }

    /// Pins git and writes the record.
    pub(crate) fn fill(&self) -> Result<()> {
        let Project { root, user, .. } = self.project;
        let action = || format!("create \"{}\"", self.name);
        for repository in &self.record.repositories {
            fs::create_dir_all(self.project.kept_objects().join(store_name(repository))).doing(action)?;
            pin::pin(repository, root, &user.git, &|folder| self.pinned(folder), &alternates(repository))?;
            self.cover_with_pin(&repository.common_dir).map_err(|cause| match Errno::from_io_error(&cause) {
                Some(Errno::OPNOTSUPP) => sandtree_backends::native::overlay_unavailable(root, &cause),
                _ => Error::io(&action(), &cause),
            })?;
        }
        durable::save_unsynced(&self.folder.join(RECORD), &self.record)
    }

    /// Makes the pin of `git_dir` all that shows there, and gives the folders on the way the host's modes.
    fn cover_with_pin(&self, git_dir: &Path) -> std::io::Result<()> {
        let pinned = self.pinned(git_dir);
        for toolchain in
            self.record.view.toolchains.iter().filter(|toolchain| toolchain.folder.parent() == Some(git_dir))
        {
            fs::create_dir_all(self.pinned(&toolchain.folder))?;
        }
        let Some(place) = RelPath::below(&self.project.root, git_dir) else { return Ok(()) };
        for folder in place.ancestors().map(|folder| folder.under(&self.project.root)) {
            fs::set_permissions(self.pinned(&folder), folder.metadata()?.permissions())?;
        }
        overlay::make_opaque(&pinned)
    }
}
