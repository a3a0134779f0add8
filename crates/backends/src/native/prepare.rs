//! The folders on the host that a plan's overlays need. The keeper makes them while pid 1 sets itself up.

use std::io;
use std::path::{Path, PathBuf};

use sandtree_files::{RelPath, Status, Tree};

use super::plan::{Overlay, Plan, Source};
use super::spine::Split;
use crate::Zone;

impl Plan {
    /// Those that need a work folder.
    fn overlays(&self) -> impl Iterator<Item = &Overlay> {
        let mounted = self.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Overlay(overlay) if !overlay.is_in_memory => Some(overlay),
            _ => None,
        });
        self.is_layered.then_some(&self.shared).into_iter().chain(mounted).chain(&self.tools)
    }

    pub(super) fn work_folder(&self, number: usize) -> PathBuf {
        self.places.work.with_added_extension(number.to_string())
    }

    fn sealed_mode(&self, folder: &RelPath) -> Option<u32> {
        let found = self.places.sealed.iter().find_map(|layer| Tree::open(layer).ok()?.status(folder).ok()?);
        found.filter(Status::is_folder).map(|status| status.mode)
    }

    pub(super) fn prepare(&self) -> io::Result<()> {
        std::fs::create_dir_all(&self.places.top)?;
        let top = Tree::open(&self.places.top)?;
        for (number, overlay) in self.overlays().enumerate() {
            std::fs::create_dir(self.work_folder(number))?;
            // An upper folder gives its mode to the folder inside, so it starts with that of the layers below.
            // A frozen copy may still be in the making, so its project is asked.
            let is_frozen = !self.follows_project && overlay.upper == Zone::Workspace.place();
            let lowest = if is_frozen { Some(&self.source) } else { overlay.lowers.last() };
            // An image's layers say nothing of its root.
            let lowest = lowest.filter(|_| number > 0 || self.image.is_none());
            let hosts = lowest.into_iter().flat_map(|lowest| lowest.ancestors()).map(Some);
            let places = [overlay.upper.clone()].into_iter().chain(overlay.upper.ancestors().rev());
            let folders: Vec<_> = places.zip(hosts.chain(std::iter::repeat(None))).collect();
            for (place, host) in folders.iter().rev() {
                let sealed = (*place == overlay.upper && !overlay.skips_sealed).then(|| self.sealed_mode(place));
                let of_host = || host.and_then(|host: &Path| rustix::fs::stat(host).ok()).map(|stat| stat.st_mode);
                let mode = sealed.flatten().or_else(of_host).unwrap_or(0o755);
                top.create_folders(place, mode & 0o777)?;
            }
        }
        for mount in &self.mounts {
            if let Source::Route(folder) = &mount.source {
                std::fs::create_dir_all(folder)?;
            }
        }
        self.splits.iter().try_for_each(Split::make_copy)
    }
}
