//! Stacks the layers of each overlay of a root, and mounts it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::mount::MountFlags;
use sandtree_files::{Kind, RelPath, Status, Tree, fd_path};
use sandtree_layers::overlay;
use sandtree_policy::folders::SKILLS;

use super::{Builder, LAYER, PLAIN, SHARED, inside, with_own_points};
use crate::native::image;
use crate::native::plan::Overlay;
use crate::native::routes::open_real;
use crate::native::skeleton::Skeleton;

impl Builder<'_> {
    /// One overlay serves the private folders and, where home can be a lower layer, all the toolchains in it.
    pub(super) fn mount_shared(&mut self) -> io::Result<()> {
        let (shared, point) = (&self.plan.shared, Path::new(SHARED));
        let (layer, point) = match shared.lowers.is_empty() {
            true => (inside(LAYER, Path::new("/")), inside(SHARED, Path::new("/"))),
            false => (LAYER.into(), point.to_owned()),
        };
        self.skeleton.folder(&point, 0o755)?;
        self.mount_overlay(Some(&layer), shared, Path::new("/"), &point)
    }

    pub(super) fn mount_image(&mut self, root: &Path) -> io::Result<()> {
        let plan = self.plan;
        let mut lowers = self.sealed_layers(&plan.shared.upper, Path::new("/"))?;
        for layer in &plan.shared.lowers {
            lowers.push(Tree::open(layer)?.into());
        }
        lowers.push(self.skeleton.handle(root)?);
        self.mount_over(&lowers, &plan.shared, root)?;
        let root = Tree::from(self.skeleton.handle(root)?);
        if plan.image.as_ref().is_some_and(|image| image.subordinate.is_some() && image.account.uid != 0) {
            image::give_to_root(&root)?;
        }
        with_own_points(&plan.mounts).try_for_each(|mount| {
            let path = RelPath::below(Path::new("/"), &mount.target).ok_or(io::ErrorKind::InvalidInput)?;
            image::make_way(&root, &path, if mount.is_folder() { Kind::Folder } else { Kind::File })
        })
    }

    /// `path` is the mount's target inside.
    pub(super) fn mount_masked(&mut self, path: &Path, host: &Path, hidden: &[RelPath]) -> io::Result<()> {
        let lower = match self.disowned.remove(path) {
            Some(mount) => {
                let point = self.fresh_name();
                self.skeleton.folder(&point, 0o755)?;
                self.move_to(mount, &point)?;
                self.skeleton.handle(&point)?
            }
            None if path.starts_with(SKILLS) => open_real(host)?,
            None => Tree::open(host)?.into(),
        };
        let mode = Status::of(&lower)?.mode & 0o777;
        let mask = if hidden.is_empty() { format!("empty-{mode:o}").into() } else { self.fresh_name() };
        self.skeleton.folder(&mask, mode)?;
        self.skeleton.mask(&mask, host, hidden)?;
        let (mask, target) = (self.skeleton.handle(&mask)?, inside(LAYER, path));
        let options = overlay::mount_options(&[mask.as_fd(), lower.as_fd()], None)?;
        self.mount_new("overlay", PLAIN | MountFlags::RDONLY, &options, &target)
    }

    /// With a mask of its own, where it needs one.
    pub(super) fn mount_apart(&mut self, overlay: &Overlay, path: &Path, target: &Path) -> io::Result<()> {
        let mask = (!overlay.hidden.is_empty() || !overlay.replaced.is_empty()).then(|| self.fresh_name());
        mask.iter().try_for_each(|mask| write_mask(&mut self.skeleton, mask, overlay))?;
        self.mount_overlay(mask.as_deref(), overlay, path, target)
    }

    /// The folders at `place` in the sealed layers, below a mask where they have what must be hidden.
    fn sealed_layers(&mut self, place: &RelPath, path: &Path) -> io::Result<Vec<OwnedFd>> {
        let hidden: Vec<RelPath> =
            self.plan.hidden_in_layers.iter().filter_map(|hidden| RelPath::below(path, hidden)).collect();
        let (mut layers, mut masked) = (Vec::new(), Vec::new());
        let mask = self.fresh_name();
        for layer in &self.plan.places.sealed {
            let layer = Tree::open(layer)?;
            if !layer.status(place)?.is_some_and(|status| status.is_folder()) {
                continue;
            }
            let is_new = |path: &&RelPath| !masked.iter().any(|top| path.is_within(top));
            let is_here =
                |path: &&RelPath| layer.status(&place.join(path.as_bytes())).is_ok_and(|found| found.is_some());
            let here: Vec<RelPath> = hidden.iter().filter(is_new).filter(is_here).cloned().collect();
            let handle = layer.handle(place)?;
            self.skeleton.mask(&mask, &fd_path(handle.as_fd()), &here)?;
            masked.extend(here);
            layers.push(handle);
        }
        if !masked.is_empty() {
            layers.insert(0, self.skeleton.handle(&mask)?);
        }
        Ok(layers)
    }

    /// `own_layer` is a folder of the skeleton, which goes between the sealed layers and the overlay's own lower ones.
    /// `path` is where the overlay's root is inside.
    fn mount_overlay(
        &mut self,
        own_layer: Option<&Path>,
        overlay: &Overlay,
        path: &Path,
        target: &Path,
    ) -> io::Result<()> {
        let mut lowers = if overlay.skips_sealed { Vec::new() } else { self.sealed_layers(&overlay.upper, path)? };
        lowers.extend(own_layer.map(|layer| self.skeleton.handle(layer)).transpose()?);
        for lower in &overlay.lowers {
            lowers.push(Tree::open(lower)?.into());
        }
        self.mount_over(&lowers, overlay, target)
    }

    fn mount_over(&mut self, lowers: &[OwnedFd], overlay: &Overlay, target: &Path) -> io::Result<()> {
        let (upper, work) = if overlay.is_in_memory {
            let (upper, work) = (self.fresh_name(), self.fresh_name());
            [&upper, &work].into_iter().try_for_each(|folder| self.skeleton.folder(folder, 0o755))?;
            (self.skeleton.handle(&upper)?, self.skeleton.handle(&work)?)
        } else {
            self.overlays += 1;
            let work = Tree::open(&self.plan.work_folder(self.overlays - 1))?;
            (Tree::open(&self.plan.places.top)?.handle(&overlay.upper)?, work.into())
        };
        let lowers: Vec<_> = lowers.iter().map(AsFd::as_fd).collect();
        self.mount_new("overlay", PLAIN, &overlay::mount_options(&lowers, Some((upper.as_fd(), work.as_fd())))?, target)
    }
}

pub(super) fn write_mask(skeleton: &mut Skeleton, layer: &Path, overlay: &Overlay) -> io::Result<()> {
    skeleton.folder(layer, 0o755)?;
    overlay.lowers.last().map_or(Ok(()), |host| skeleton.mask(layer, host, &overlay.hidden))?;
    overlay.replaced.iter().try_for_each(|(path, bytes)| skeleton.file(&path.under(layer), 0o644, bytes))
}
