//! `--no-project`: sandboxes whose workspace is empty, or is a folder of their image.
//!
//! They all belong to one project that has no folder. Each sees it with the root and the files that are its own.

use std::cell::RefCell;
use std::fs::DirBuilder;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use sandtree_backends::View;
use sandtree_error::{Context, Error, Result};
use sandtree_files::Tree;
use sandtree_images::{Image, Kind};

use crate::images::Images;
use crate::project::OPERATOR;
use crate::user::User;
use crate::{Name, Project, Sandbox};

/// Below the state folder. No real project's folder has such a name.
const STATE: &str = "projects/none";

/// In that: the workspace where no image gives one, and the folders by which another process finds this project again.
const EMPTY: &str = "empty";
const ANCHORS: &str = "at";

const USUAL_ROOT: &str = "/workspace";

/// Every backend mounts something there.
const OWN_PLACES: &[&str] = &["/tmp", "/var/tmp", "/etc/hosts", "/dev", "/proc", "/run"];

#[derive(Clone)]
pub(crate) struct Nowhere {
    /// The folder of the image that was asked for.
    workspace: Option<PathBuf>,
    /// Where the command was given.
    here: PathBuf,
    /// The workspace's files, once they are known.
    source: Option<PathBuf>,
    /// Each with the process that opened it.
    seen: RefCell<Vec<(u32, &'static Project)>>,
}

/// Fails unless `typed` is an absolute path, other than the root, with no dots.
fn workspace_at(typed: &Path) -> Result<PathBuf> {
    if typed.is_absolute() && typed.parent().is_some() && !typed.components().any(|part| part == Component::ParentDir) {
        let Some(own) = OWN_PLACES.iter().find(|own| Path::new(own).starts_with(typed)) else {
            return Ok(typed.components().collect());
        };
        let message = format!("--workspace {} would hold {own}, which is the sandbox's own", typed.display());
        return Err(Error::new("workspace_invalid", message, "name the folder of the project, such as /app"));
    }
    let message = format!("--workspace {} is not the absolute path of a folder below /", typed.display());
    Err(Error::new("usage", message, "write it as the image has it, such as /app"))
}

impl Project {
    /// For a command that was given in `folder`. `workspace` is for the sandboxes that it creates.
    pub fn nowhere(folder: &Path, workspace: Option<&Path>) -> Result<Self> {
        let (user, workspace) = (User::from_environment()?, workspace.map(workspace_at).transpose()?);
        let here = folder.canonicalize().doing(|| format!("enter {}", folder.display()))?;
        let (state, root) = (user.host.state.join(STATE), workspace.clone().unwrap_or_else(|| USUAL_ROOT.into()));
        let nowhere = Nowhere { workspace, here, source: None, seen: RefCell::default() };
        let make = || {
            let mut private = DirBuilder::new();
            private.recursive(true).mode(0o700).create(nowhere.anchor(&state))?;
            private.mode(0o755).create(state.join(EMPTY)).and_then(|()| Tree::open(&state.join(EMPTY)))
        };
        let tree = Rc::new(make().doing(|| format!("make the state folder {}", state.display()))?);
        Ok(Self { nowhere: Some(nowhere), ..Self::of_operator(root.clone(), root, tree, state, user) })
    }

    /// With an empty workspace at `root`, unless the user's own home is there.
    pub fn empty_at(folder: &Path, root: &Path) -> Result<Self> {
        let mut project = Self::nowhere(folder, None)?;
        if !project.user.host.home.starts_with(root) {
            let source = project.source();
            project.nowhere.iter_mut().for_each(|nowhere| nowhere.source.clone_from(&source));
            (project.root, project.here) = (root.into(), root.into());
        }
        Ok(project)
    }

    /// sandtree's whole state folder.
    pub fn state_folder(&self) -> Result<&Path> {
        self.make_state().map(|()| &*self.user.host.state)
    }

    /// Whether there is a sandbox of this name that has no project.
    pub fn is_nowhere(name: &Name) -> bool {
        User::from_environment()
            .is_ok_and(|user| user.host.state.join(STATE).join("sandboxes").join(name.as_str()).exists())
    }

    /// `None` unless `folder` is what [`Self::anchor`] gives where there is no project.
    pub(crate) fn from_anchor(folder: &Path, user: &User) -> Option<Result<Self>> {
        let workspace = Path::new("/").join(folder.strip_prefix(user.host.state.join(STATE).join(ANCHORS)).ok()?);
        Some(Self::nowhere(folder, workspace.parent().map(|_| &*workspace)))
    }

    /// A folder in which [`Self::find`] finds this project.
    pub fn anchor(&self) -> PathBuf {
        self.nowhere.as_ref().map_or_else(|| self.root.clone(), |nowhere| nowhere.anchor(&self.state))
    }

    pub fn has_folder(&self) -> bool {
        self.nowhere.is_none()
    }

    /// Where a relative path of the host starts.
    pub fn here_on_host(&self) -> &Path {
        self.nowhere.as_ref().map_or(&self.here, |nowhere| &nowhere.here)
    }

    /// Where the host has the files that a new workspace starts with, if not at the root's own path.
    pub(crate) fn source(&self) -> Option<PathBuf> {
        self.nowhere.as_ref().map(|nowhere| nowhere.source.clone().unwrap_or_else(|| self.state.join(EMPTY)))
    }

    /// The project as a sandbox with this view has it.
    pub(crate) fn as_seen_by(&self, view: &View) -> Result<&Self> {
        self.as_seen(&view.project, view.source.as_deref())
    }

    /// What this gives lasts as long as the process does.
    pub(crate) fn as_seen(&self, root: &Path, source: Option<&Path>) -> Result<&Self> {
        let (Some(nowhere), Some(source)) = (&self.nowhere, source) else { return Ok(self) };
        let here = if self.here.starts_with(root) { &self.here } else { root };
        let fits = |other: &Self| {
            (&*other.root, &*other.here, &other.asker) == (root, here, &self.asker)
                && other.nowhere.as_ref().is_some_and(|it| it.source.as_deref() == Some(source))
        };
        let known =
            nowhere.seen.borrow().iter().find(|(pid, seen)| *pid == std::process::id() && fits(seen)).map(|it| it.1);
        if let Some(known) = Some(self).filter(|own| fits(own)).or(known) {
            return Ok(known);
        }
        let tree = Rc::new(Tree::open(source).doing(|| "open the image's workspace")?);
        let seen = Box::leak(Box::new(Self {
            is_delegated: self.is_delegated,
            asker: self.asker.clone(),
            starts_afresh: self.starts_afresh.clone(),
            opened: self.opened.clone(),
            member: self.member.clone(),
            nowhere: Some(Nowhere { source: Some(source.into()), seen: RefCell::default(), ..nowhere.clone() }),
            ..Self::of_operator(root.into(), here.into(), tree, self.state.clone(), self.user.clone())
        }));
        nowhere.seen.borrow_mut().push((std::process::id(), seen));
        Ok(seen)
    }

    /// For a new root: the folder that was asked for, or `None` for the usual one.
    fn wish(&self) -> Option<Option<&Path>> {
        self.nowhere.as_ref().filter(|nowhere| nowhere.source.is_none()).map(|nowhere| nowhere.workspace.as_deref())
    }

    pub fn workspace_wished(&self) -> Option<&Path> {
        self.wish().flatten()
    }

    /// All that it holds, with those of the projects that [`Self::as_seen`] has given.
    pub(crate) fn descriptors(&self) -> Vec<RawFd> {
        let seen = self.nowhere.iter().flat_map(|nowhere| nowhere.seen.borrow().clone());
        seen.map(|(_, project)| project).chain([self]).map(|project| project.descriptor().as_raw_fd()).collect()
    }

    pub(crate) fn require_no_folder_of_image(&self) -> Result<()> {
        let refusal =
            || Error::new("usage", "--workspace names a folder of an image, and there is none", "add --image");
        self.wish().flatten().map_or(Ok(()), |_| Err(refusal()))
    }

    /// For an engine's image, which is costly to look into. It is taken to have the usual folder if it starts there.
    pub(crate) fn wants_folder_of_image(&self, workdir: Option<&Path>) -> bool {
        self.wish().is_some_and(|named| named.is_some() || workdir.is_some_and(|folder| folder.starts_with(USUAL_ROOT)))
    }

    /// The image's files at the root of a new workspace, which would otherwise cover them.
    pub(crate) fn folder_of_image(&self, images: &Images, image: &Image) -> Result<Option<PathBuf>> {
        let Some(named) = self.wish() else { return Ok(None) };
        let (real, root) = (images.0.real_path(image, &self.root)?, self.root.display());
        match images.0.kind(image, &self.root)? {
            _ if real != self.root => {
                let message = format!("in the image, {root} leads through a link");
                Err(Error::new("workspace_invalid", message, format!("write --workspace {}", real.display())))
            }
            Some(Kind::Folder) => images.0.flatten(image, &self.root).map(Some),
            None if named.is_none() => Ok(None),
            _ => Err(Error::new(
                "workspace_invalid",
                format!("the image has no folder {root}"),
                "name one with --workspace",
            )),
        }
    }
}

impl Nowhere {
    fn anchor(&self, state: &Path) -> PathBuf {
        let below = self.workspace.iter().flat_map(|workspace| workspace.iter().skip(1));
        state.join(ANCHORS).iter().chain(below).collect()
    }
}

impl Sandbox<'_> {
    pub fn has_somewhere_to_merge(&self) -> bool {
        self.project.has_folder() || self.merges_into().is_some()
    }

    pub(crate) fn require_somewhere_to_merge(&self) -> Result<()> {
        if self.is_task() && self.project.asker != OPERATOR {
            let message = format!("\"{}\" is a task of a batch, and merges into the project", self.name);
            return Err(Error::new("not_delegated", message, "only the user can merge it"));
        }
        if self.has_somewhere_to_merge() {
            return Ok(());
        }
        let hint = format!(
            "`sandtree diff {0}` gives its changes as a patch, and `sandtree cp {0}:PATH .` its files",
            self.name
        );
        Err(Error::new("no_project", format!("\"{}\" has no project to merge into", self.name), hint))
    }
}
