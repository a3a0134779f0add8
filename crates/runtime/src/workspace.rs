//! Chooses how a sandbox gets the project, and makes the copy where that takes one.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_backends::native::{overlay_unavailable, probe};
use sandtree_backends::{FROZEN, Overlays, View, Workspace, Zone};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, RelPath, Tree, durable, optional};
use sandtree_layers::copying::{Take, copy_into};
use sandtree_layers::frozen::{self, Freezer};
use sandtree_layers::{Form, Layer, Manifest, Stack, is_foreign};
use sandtree_policy::{BackendKind, Copying, Policy};

use crate::{Project, Sandbox};

/// In the project's state: the last path that was found to have another owner or group.
const FOREIGN: &str = "foreign.json";

impl Project {
    /// Gives why it chose a copy, where it did and the policy did not ask to be frozen.
    pub(crate) fn choose_workspace(&self, policy: &Policy, view: &mut View) -> Result<Option<String>> {
        let (state, scratch) = (&self.user.host.state, self.mount_point());
        let is_in_place = policy.in_place(&self.root).is_some();
        if !self.has_folder() && (is_in_place || policy.write_through().any(|path| path.starts_with(&self.root))) {
            return Err(Error::new("no_project", "there is no project to write through to", "drop one of the two"));
        }
        if let Some(site) = &view.site {
            let may_layer = site.backend.kind == BackendKind::Kubernetes && policy.copying() != Copying::Always;
            let is_layered = may_layer && probe::has_overlays(state, &scratch);
            view.workspace = if is_layered { Workspace::Frozen } else { Workspace::Copy };
            view.overlays = Overlays::None;
            return Ok(None);
        }
        if view.image.is_some() {
            probe::as_upper(state, &scratch).map_err(|cause| overlay_unavailable(Path::new("/"), &cause))?;
            if policy.copying() == Copying::Always && !is_in_place {
                view.workspace = Workspace::Copy;
                return Ok(None);
            }
        }
        let reason = match (policy.copying(), probe::as_upper(state, &scratch)) {
            (Copying::Always, _) if view.image.is_none() => Some("the policy says so".to_owned()),
            (Copying::Never, Err(cause)) => return Err(overlay_unavailable(&self.root, &cause)),
            (_, Err(_)) => Some(format!("the file system of {} cannot hold an overlay", state.display())),
            (_, Ok(())) => None,
        };
        if reason.is_some() {
            let folders = view.toolchains.iter().map(|toolchain| &*toolchain.folder);
            view.overlays = probe::in_memory(folders, &scratch).map_or(Overlays::None, |()| Overlays::InMemory);
            view.workspace = if is_in_place { Workspace::InPlace } else { Workspace::Copy };
            return Ok(reason);
        }
        // An image's files never change, and are the user's own.
        if !self.has_folder() {
            return Ok(None);
        }
        let may_copy = policy.copying() == Copying::Auto && !is_in_place && !policy.is_frozen();
        let reason = may_copy.then(|| self.why_no_overlay(&scratch)).flatten();
        view.workspace = match is_in_place {
            true => Workspace::InPlace,
            false if policy.is_frozen() || reason.is_some() => Workspace::Frozen,
            false => Workspace::Overlay,
        };
        Ok(reason)
    }

    /// Looking through the whole project would take too long, so other owners are known only from earlier sandboxes.
    fn why_no_overlay(&self, scratch: &Path) -> Option<String> {
        let known: Option<RelPath> = durable::load(&self.state.join(FOREIGN)).ok().flatten();
        let is_still = |path: &RelPath| self.tree.status(path).ok().flatten().is_some_and(|status| is_foreign(&status));
        if let Some(path) = [RelPath::root()].into_iter().chain(known).find(is_still) {
            return Some(format!("{} has another owner or group than yours", path.under(&self.root).display()));
        }
        let remote = probe::remote_kind(&self.root).map(|kind| format!("the project is on {kind}"));
        remote.or_else(|| probe::as_lower(&self.root, scratch).err().map(|_| "no overlay can be laid over it".into()))
    }

    pub(crate) fn note_foreign(&self, path: &RelPath) {
        // Without the note, the next sandbox finds out again.
        let _ = durable::save_unsynced(&self.state.join(FOREIGN), path);
    }

    pub(crate) fn release_frozen(&self) -> Result<()> {
        let folder = self.state.join(FROZEN);
        if folder.exists() { Freezer::open(folder)?.thin_out(|| self.frozen_links()) } else { Ok(()) }
    }

    /// Where each sandbox would have its link to a frozen copy.
    fn frozen_links(&self) -> std::io::Result<Vec<PathBuf>> {
        let sandboxes = std::fs::read_dir(self.sandboxes_folder())?;
        sandboxes.map(|sandbox| Ok(sandbox?.path().join("pin").join(FROZEN))).collect()
    }
}

impl Sandbox<'_> {
    /// For a copy. Each has its own, a child too.
    pub(crate) fn manifest_file(&self, zone: &Zone) -> PathBuf {
        zone.in_layer(&self.folder.join("pin")).with_added_extension("manifest")
    }

    /// `zone` in each of `layers` that has it.
    pub(crate) fn stack(&self, zone: &Zone, layers: impl IntoIterator<Item = PathBuf>) -> Result<Vec<Tree>> {
        let trees = layers.into_iter().filter_map(|layer| optional(Tree::open(&zone.in_layer(&layer))).transpose());
        trees.collect::<std::io::Result<_>>().doing(|| format!("open the files of \"{}\"", self.name))
    }

    /// What the sandbox itself has written in `zone`, unless it has no layer for that.
    pub(crate) fn layer(&self, zone: &Zone) -> Result<Option<Layer>> {
        // The top comes first: if it is sealed meanwhile, it is then there twice and not missing.
        let mut trees = self.stack(zone, [self.top()])?;
        trees.extend(self.stack(zone, self.own_layers()?)?);
        if trees.is_empty() {
            return Ok(None);
        }
        let form = match (self.record.view.workspace, zone) {
            (Workspace::Copy, Zone::Workspace | Zone::Other(_)) => {
                Form::Copy(Manifest::load(&self.manifest_file(zone))?)
            }
            _ => Form::Upper,
        };
        Ok(Some(Layer { stack: Stack::new(trees), form }))
    }

    /// The same for the workspace, with all that is needed to tell what was deleted.
    pub(crate) fn workspace_layer(&self) -> Result<Option<Layer>> {
        let mut layer = self.layer(&Zone::Workspace)?;
        if let Some(layer) =
            layer.as_mut().filter(|_| self.record.view.workspace == Workspace::Frozen && self.record.family.is_none())
        {
            layer.form = Form::OverCopy(frozen::manifest(&self.pin().join(FROZEN))?);
        }
        Ok(layer)
    }

    /// Makes the copy that the view needs, if any. Git is pinned by now.
    pub(crate) fn copy_project(&self, progress: &dyn Progress) -> Result<()> {
        let (project, view) = (self.project, &self.record.view);
        let git_folders = self.record.repositories.iter().map(|repository| &repository.common_dir);
        let pinned: Vec<RelPath> = git_folders.filter_map(|folder| RelPath::below(&project.root, folder)).collect();
        match view.workspace {
            Workspace::Overlay | Workspace::InPlace => Ok(()),
            Workspace::Frozen => {
                let freezer = Freezer::open(project.state.join(FROZEN))?;
                freezer.freeze(&project.tree, &pinned, &self.pin().join(FROZEN), progress)?;
                freezer.thin_out(|| self.project.frozen_links())
            }
            Workspace::Copy => {
                self.copy_zone(&Zone::Workspace, &project.root, Some(&pinned), progress)?;
                let mut outside = view.project_zones().skip(1);
                outside.try_for_each(|(zone, folder)| self.copy_zone(&zone, folder, None, progress))?;
                self.finish_copy()
            }
        }
    }

    /// Copies the pin of `zone`, and with `pinned` the rest of the project too.
    fn copy_zone(&self, zone: &Zone, folder: &Path, pinned: Option<&[RelPath]>, progress: &dyn Progress) -> Result<()> {
        let (view, copy, action) = (&self.record.view, zone.in_layer(&self.top()), || "copy the project");
        let hidden = view.hidden_below(folder);
        let written: Vec<RelPath> = view.write_through.iter().filter_map(|path| RelPath::below(folder, path)).collect();
        let take = |path: &RelPath| match path {
            _ if hidden.contains(path) => Take::Nothing,
            _ if written.contains(path) => Take::Placeholder,
            _ => Take::All,
        };
        [&self.pin(), &copy].into_iter().try_for_each(fs::create_dir_all).doing(action)?;
        if let Some(pin) = optional(Tree::open(&zone.in_layer(&self.pin()))).doing(action)? {
            copy_into(&pin, &copy, &take, progress)?;
        }
        if let Some(pinned) = pinned {
            copy_into(
                &self.project.tree,
                &copy,
                &|path| if pinned.contains(path) { Take::Nothing } else { take(path) },
                progress,
            )?;
        }
        Ok(())
    }

    /// What to tell the user of the choice.
    pub(crate) fn workspace_note(&self) -> Option<String> {
        let view = &self.record.view;
        let toolchains = match view.overlays {
            Overlays::Stored => "",
            Overlays::InMemory => "; changes to toolchains and caches are kept in memory, until the sandbox stops",
            Overlays::None => "; toolchains and caches are read-only",
        };
        let what = if view.workspace == Workspace::InPlace {
            "there is no overlay"
        } else {
            "the workspace is a copy of the project"
        };
        let is_as_asked = self.record.policy.copying() == Copying::Always && view.overlays == Overlays::InMemory;
        self.record
            .copy_reason
            .as_ref()
            .filter(|_| !is_as_asked)
            .map(|reason| format!("{what}, because {reason}{toolchains}"))
            .or_else(|| self.worktree_note())
    }

    pub fn is_in_place(&self) -> bool {
        self.record.view.workspace == Workspace::InPlace
    }

    /// For `diff` and `merge`.
    pub fn require_own_workspace(&self) -> Result<()> {
        if !self.is_in_place() {
            return Ok(());
        }
        let message = format!("\"{}\" writes to the project itself, so there is nothing to review or merge", self.name);
        Err(Error::new("in_place", message, "`git status` and `git diff` show what has changed"))
    }
}
