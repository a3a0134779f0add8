//! Forks of a workspace that is a whole copy, and copies for the children of any workspace.
//!
//! Such a parent gives its children a layer that holds all of its workspace, and each child copies that. So below a
//! copy, every workspace is one.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandtree_backends::site::place_of_objects;
use sandtree_backends::{Workspace, Zone};
use sandtree_error::{Context, Result};
use sandtree_files::{Progress, RelPath, Tree, optional, remove_at};
use sandtree_git::Repository;
use sandtree_layers::copying::{copy_below, take_stock};
use sandtree_layers::{Bar, Bars, Below, Stack};
use sandtree_policy::BackendKind;

use crate::Sandbox;
use crate::resolve::{KEPT_OBJECTS, alternates};
use crate::sandbox::store_name;

/// In a layer that has all of the workspace and of git's folders.
const WHOLE: &str = "whole";

impl Sandbox<'_> {
    pub(crate) fn is_copy(&self) -> bool {
        self.record.view.workspace == Workspace::Copy
    }

    /// Whether it is on a site, and has layers there.
    pub(crate) fn is_layered_away(&self) -> bool {
        self.record.view.site.is_some() && !self.is_copy()
    }

    pub(crate) fn backend_kind(&self) -> BackendKind {
        self.record.view.site.as_ref().map_or(BackendKind::Native, |site| site.backend.kind)
    }

    /// The workspace's `zone`, or a git folder's, in `layers`.
    pub(crate) fn project_stack(&self, zone: &Zone, mut layers: Vec<PathBuf>) -> Result<Stack> {
        let whole = layers.iter().position(|layer| self.is_copy() && layer.join(WHOLE).exists());
        layers.truncate(whole.map_or(usize::MAX, |at| at + 1));
        self.stack(zone, layers).map(if whole.is_some() { Stack::whole } else { Stack::new })
    }

    /// Whether git's objects are then only beside its top layer, wherever that is.
    fn is_mirrored_unmounted(&self) -> bool {
        let view = &self.record.view;
        view.site.as_ref().is_some_and(|site| site.backend.kind.is_remote() && site.mounts_nothing(view))
    }

    /// For a copy of its top layer that has just been made.
    pub(crate) fn mark_whole(&self, layer: &Path) -> io::Result<()> {
        if self.backend_kind() == BackendKind::Local || self.is_mirrored_unmounted() {
            self.lend_objects(layer, &|repository| alternates(&self.record.objects, repository))?;
        }
        fs::write(layer.join(WHOLE), "")
    }

    /// Has git in `layer` look for the project's objects in `places`.
    fn lend_objects(&self, layer: &Path, places: &dyn Fn(&Repository) -> [PathBuf; 2]) -> io::Result<()> {
        for repository in &self.record.repositories {
            let (zone, folder) = self.record.view.locate_git(&repository.common_dir);
            let (tree, file) = (Tree::open(&zone.in_layer(layer))?, folder.join("objects/info/alternates"));
            if tree.status(&file)?.is_some() {
                let lines = places(repository).map(|place| [place.as_os_str().as_encoded_bytes(), b"\n"].concat());
                tree.at(&file, remove_at).and_then(|()| tree.create_file(&file, 0o644))?.write_all(&lines.concat())?;
            }
        }
        Ok(())
    }

    /// Fits a new copy to its backend, and notes what it holds, from which its changes are told.
    pub(crate) fn finish_copy(&self) -> Result<()> {
        let action = || "copy the project";
        let on_host = |repository: &Repository| {
            [repository.common_dir.join("objects"), self.project.kept_objects().join(store_name(repository))]
        };
        let beside_top = |repository: &Repository| {
            let (zone, folder) = self.record.view.locate_git(&repository.common_dir);
            let depth = folder.under(&zone.in_layer(Path::new("top"))).join("objects").components().count();
            alternates(&self.record.objects, repository)
                .map(|inside| match inside.parent() {
                    Some(kept) if kept.ends_with(KEPT_OBJECTS) => {
                        Path::new(&place_of_objects(kept)).join(store_name(repository))
                    }
                    _ => place_of_objects(&inside).into(),
                })
                .map(|place| Path::new(&"../".repeat(depth)).join(place))
        };
        match self.backend_kind() {
            _ if self.is_mirrored_unmounted() => self.lend_objects(&self.top(), &beside_top).doing(action)?,
            BackendKind::Local => self.lend_objects(&self.top(), &on_host).doing(action)?,
            BackendKind::Worktree => self.attach_worktree()?,
            _ => {}
        }
        fs::create_dir_all(self.folder.join("pin")).doing(action)?;
        let mut zones = self.record.view.project_zones();
        zones
            .try_for_each(|(zone, _)| take_stock(&zone.in_layer(&self.top()), &self.manifest_file(&zone)))
            .doing(action)?;
        self.track_copy()
    }

    /// Gives a new child whose workspace is a copy all that its layers show.
    pub(crate) fn copy_inherited(&self, progress: &dyn Progress) -> Result<()> {
        if !self.is_copy() {
            return Ok(());
        }
        let (view, layers) = (&self.record.view, self.inherited_layers()?);
        copy_below(&self.below(layers.clone())?, &Zone::Workspace.in_layer(&self.top()), progress)?;
        let copy = |zone: Zone, folder: &Path, layers: Stack| {
            let to = zone.in_layer(&self.top());
            let base = fs::create_dir_all(&to).and_then(|()| Tree::open(&self.project.mount_point()));
            let hidden =
                view.hidden.iter().chain(&view.hidden_in_layers).filter_map(|path| RelPath::below(folder, path));
            let bars = Bars(hidden.map(|path| (path, Bar::Hidden)).collect());
            copy_below(&Below { layers, base: Rc::new(base.doing(|| "copy the parent's files")?), bars }, &to, progress)
        };
        for (zone, folder) in view.project_zones().skip(1) {
            let layers = self.project_stack(&zone, layers.iter().cloned().chain([self.pin()]).collect())?;
            copy(zone, folder, layers)?;
        }
        // With an overlay, home and the temporary folders stay in the layers.
        if view.site.is_some() {
            copy(Zone::Private, Path::new("/"), Stack::new(self.stack(&Zone::Private, layers)?))?;
        }
        self.finish_copy()
    }

    /// Whether its tree's root was given a frozen copy of the project.
    pub(crate) fn is_on_frozen(&self) -> bool {
        let has_link = || optional(self.pin().join(sandtree_backends::FROZEN).metadata()).is_ok_and(|it| it.is_some());
        self.record.view.workspace == Workspace::Frozen || (self.is_copy() && has_link())
    }
}
