//! The browser's root on an image. The sandbox can write to its own, and so could put a program in the browser's place.
//!
//! It is the image as it came, with the sandbox's home, temporary folders and mounts in it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::mount::MountFlags;
use sandtree_files::Tree;
use sandtree_layers::overlay;
use sandtree_policy::folders::TEMPORARY;
use sandtree_sys::process::{Namespaces, unshare};

use super::{Builder, LAYER, PLAIN, inside, pivot_here, with_own_points};
use crate::native::compartments::own_namespace;

/// A folder of the skeleton.
const PRISTINE: &str = "pristine";

impl Builder<'_> {
    /// Before anything covers `root`. That is the top layer, so its mount points take the place of the image's links.
    pub(super) fn mount_pristine(&mut self, root: &Path) -> io::Result<()> {
        let (mut lowers, point) = (vec![self.skeleton.handle(root)?], inside(PRISTINE, Path::new("/")));
        for layer in &self.plan.shared.lowers {
            lowers.push(Tree::open(layer)?.into());
        }
        self.skeleton.folder(&point, 0o755)?;
        let options = overlay::mount_options(&Vec::from_iter(lowers.iter().map(AsFd::as_fd)), None)?;
        self.mount_new("overlay", PLAIN | MountFlags::RDONLY, &options, &point)
    }

    /// Once the sandbox's root is whole. Gives a mount namespace with the pristine one as its root.
    pub(super) fn set_pristine_apart(&self) -> io::Result<OwnedFd> {
        let private = TEMPORARY.iter().map(Path::new).chain([&*self.plan.home]);
        let mut shown = Vec::from_iter(private.chain(with_own_points(&self.plan.mounts).map(|mount| &*mount.target)));
        shown.sort();
        shown.dedup_by(|inner, outer| inner.starts_with(outer));
        shown.iter().try_for_each(|path| self.attach(&inside(LAYER, path), &inside(PRISTINE, path)))?;
        let own = own_namespace("mnt")?;
        rustix::process::fchdir(self.skeleton.handle(&inside(PRISTINE, Path::new("/")))?)?;
        let apart = unshare(Namespaces::NEWNS).and_then(|()| own_namespace("mnt"))?;
        pivot_here()?;
        rustix::thread::move_into_link_name_space(own.as_fd(), None)?;
        Ok(apart)
    }
}
