//! A project, and sandtree's folder for it. That folder is made by the first sandbox, never by a command that reads.

use std::cell::{Cell, RefCell};
use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use sandtree_backends::site::Member;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, Lock, Progress, Tree, optional};
use sandtree_merge::land::{self, Destination, Recovery};

use crate::nowhere::Nowhere;
use crate::user::User;
use crate::{Name, Sandbox};

/// Who asks, unless that is a tool or a program inside.
pub(crate) const OPERATOR: &str = "operator";

type OpenedLock = (String, Weak<OwnedFd>);

pub struct Project {
    pub(crate) root: PathBuf,
    /// The folder that the command was given in. It is in the project.
    pub(crate) here: PathBuf,
    pub(crate) tree: Rc<Tree>,
    pub(crate) state: PathBuf,
    pub(crate) user: User,
    /// Whether this process acts for a program in a sandbox.
    pub(crate) is_delegated: bool,
    /// Whom it acts for, as the log says.
    pub(crate) asker: String,
    /// Whether its memory may hold what a sandbox must not have, so that no keeper is forked from it.
    pub(crate) starts_afresh: Rc<Cell<bool>>,
    /// The sandboxes whose locks this process has got from their keepers, by id.
    pub(crate) opened: Rc<RefCell<Vec<OpenedLock>>>,
    /// The container of a pool in which the sandboxes that this process starts are to run, where they can.
    pub(crate) member: Rc<RefCell<Option<Member>>>,
    /// Where it has no folder of the host.
    pub(crate) nowhere: Option<Nowhere>,
}

impl Project {
    /// The project that `folder` is in.
    pub fn find(folder: &Path) -> Result<Self> {
        let user = User::from_environment()?;
        let here = folder
            .canonicalize()
            .and_then(|here| Tree::open(&here).map(|_| here))
            .doing(|| format!("enter {}", folder.display()))?;
        if let Some(nowhere) = Self::from_anchor(&here, &user) {
            return nowhere;
        }
        let root = sandtree_git::top_level(&here).unwrap_or(&here).to_owned();
        let refuse = |what: &str, hint| {
            Err(Error::new("project_refused", format!("{} cannot be a project: {what}", root.display()), hint))
        };
        if user.host.home.starts_with(&root)
            || root == Path::new("/home")
            || root.parent() == Some(Path::new("/home")) && is_a_home(&root)
        {
            return refuse(
                "it is, or holds, a home folder",
                "go to the project's own folder, or name it with -C; `git init` there makes it a project of its own, \
                 and --no-project needs none",
            );
        }
        if user.host.state.starts_with(&root) || root.starts_with(&user.host.state) {
            return refuse("it overlaps sandtree's state folder", "set SANDTREE_HOME to a folder outside the project");
        }
        let name =
            root.file_name().unwrap_or_default().as_bytes().iter().filter(|byte| byte.is_ascii_alphanumeric()).take(32);
        let folder_name = format!(
            "{}-{}",
            name.map(|&byte| char::from(byte)).collect::<String>(),
            Digest::of(root.as_os_str().as_bytes()).short()
        );
        let state = user.host.state.join("projects").join(folder_name);
        let tree = Rc::new(Tree::open(&root).doing(|| format!("open {}", root.display()))?);
        Ok(Self::of_operator(root, here, tree, state, user))
    }

    pub(crate) fn of_operator(root: PathBuf, here: PathBuf, tree: Rc<Tree>, state: PathBuf, user: User) -> Self {
        let (asker, (starts_afresh, opened, member)) = (OPERATOR.into(), Default::default());
        Self { root, here, tree, state, user, is_delegated: false, asker, starts_afresh, opened, member, nowhere: None }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn here(&self) -> &Path {
        &self.here
    }

    /// The one descriptor that it holds, which a forked process must keep to use it.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.tree.as_fd()
    }

    pub(crate) fn sandboxes_folder(&self) -> PathBuf {
        self.state.join("sandboxes")
    }

    /// Where the sandbox of that name has its state, if there is one.
    pub(crate) fn folder_of(&self, name: &Name) -> PathBuf {
        self.sandboxes_folder().join(name.as_str())
    }

    /// Holds a second name for each of git's objects, while the project has sandboxes.
    pub(crate) fn kept_objects(&self) -> PathBuf {
        self.state.join("objects")
    }

    pub(crate) fn mount_point(&self) -> PathBuf {
        self.user.host.state.join("mnt")
    }

    pub(crate) fn make_state(&self) -> Result<()> {
        let top = &self.user.host.state;
        let action = || format!("make the state folder {}", top.display());
        if !self.sandboxes_folder().exists() {
            let mut private = DirBuilder::new();
            private.recursive(true).mode(0o700);
            [self.mount_point(), self.kept_objects(), self.sandboxes_folder()]
                .iter()
                .try_for_each(|folder| private.create(folder))
                .doing(action)?;
        }
        let metadata = top.metadata().doing(action)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            let message = format!("the state folder {} belongs to another user", top.display());
            return Err(Error::new("state_foreign", message, "set SANDTREE_HOME to a folder of your own"));
        }
        if metadata.mode() & 0o077 != 0 {
            fs::set_permissions(top, fs::Permissions::from_mode(0o700)).doing(action)?;
        }
        Ok(())
    }

    pub(crate) fn destination(&self) -> Destination<'_> {
        Destination { tree: &self.tree, state: &self.state, subjects: &self.state, inside: None }
    }

    /// Takes the lock that merges hold, and with it recovers from one that was cut short.
    pub(crate) fn lock(&self) -> Result<(Lock, Option<Recovery>)> {
        let lock = Lock::wait(&self.state).doing(|| "lock the project")?;
        let recovery = land::journal(&self.state).exists().then(|| self.destination().recover()).transpose()?;
        Ok((lock, recovery))
    }

    /// Every command starts with this. It waits for a merge that is running, and recovers from one that is not.
    ///
    /// A failure for damage or a shortage is only reported, since dropping a sandbox may be the way out. Until then
    /// nothing merges, and nothing is dropped unforced.
    pub fn recover(&self) -> Result<Option<Recovery>> {
        self.reconcile_cgroups();
        sandtree_backends::site::sweep(&self.user.host.state);
        let own = match land::journal(&self.state).exists().then(|| self.lock()) {
            Some(Err(error)) if error.code == "state_damaged" || error.shortage().is_some() => {
                Some(Recovery { failure: Some(error), ..Recovery::default() })
            }
            locked => locked.transpose()?.and_then(|(_, recovery)| recovery),
        };
        Ok(own.or(self.recover_sandboxes()))
    }

    pub fn names(&self) -> Result<Vec<Name>> {
        let entries = optional(fs::read_dir(self.sandboxes_folder()))
            .doing(|| "list the sandboxes")?
            .into_iter()
            .flatten()
            .flatten();
        let mut names: Vec<Name> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        Ok(names)
    }

    pub fn has(&self, name: &Name) -> bool {
        self.folder_of(name).exists()
    }

    pub fn sandbox(&self, name: &Name) -> Result<Sandbox<'_>> {
        Sandbox::load(self, name)?.ok_or_else(|| self.no_such(name))
    }

    fn has_none(&self) -> String {
        match self.has_folder() {
            true => format!("{} has no sandbox", self.root.display()),
            false => "--no-project has no sandbox".into(),
        }
    }

    pub fn no_such(&self, name: &Name) -> Error {
        let message = format!("{} named \"{name}\"", self.has_none());
        let usual = || match self.has_folder() && self.here.join(name.as_str()).is_file() {
            true => format!("`sandtree ls` lists them; a path comes after the name, as in `sandtree diff NAME {name}`"),
            false => format!("`sandtree ls` lists them; `sandtree create {name}` makes it"),
        };
        Error::new("sandbox_not_found", message, self.moved_hint().unwrap_or_else(usual))
    }

    /// The sandbox of that name; or else the only one, or the only one with unmerged work.
    pub fn pick(&self, name: Option<&Name>, progress: &dyn Progress) -> Result<Sandbox<'_>> {
        let mut names = name.map_or_else(|| self.names(), |name| Ok(vec![name.clone()]))?;
        if names.len() > 1 {
            let has_work = |name: &&Name| self.summary(name, progress).is_none_or(|summary| summary.has_unmerged_work);
            let with_work: Vec<Name> = names.iter().filter(has_work).cloned().collect();
            names = if with_work.is_empty() { names } else { with_work };
        }
        self.sandbox(&self.only(names)?)
    }

    /// The only sandbox that is live, or else the only one.
    pub fn pick_live(&self) -> Result<Name> {
        let (live, stopped): (Vec<Name>, Vec<Name>) = self.names()?.into_iter().partition(|name| self.is_live(name));
        self.only(if live.is_empty() { stopped } else { live })
    }

    /// The one of `names`, where there is exactly one.
    pub fn only(&self, names: Vec<Name>) -> Result<Name> {
        match &names[..] {
            [name] => Ok(name.clone()),
            [] => Err(Error::new(
                "sandbox_not_found",
                self.has_none(),
                self.moved_hint().unwrap_or_else(|| "start one: sandtree run -- COMMAND".into()),
            )),
            _ => {
                let list = names.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
                Err(Error::new("name_needed", format!("several sandboxes fit: {list}"), "name the one that you mean"))
            }
        }
    }
}

/// Whether an account has `folder` for its home, as with `sudo` in another user's.
fn is_a_home(folder: &Path) -> bool {
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    accounts.lines().any(|line| line.split(':').nth(5).map(Path::new) == Some(folder))
}
