//! The part of a plan that makes an image the root.
//!
//! One overlay is then the whole root, with home and the temporary folders. The skeleton is its lowest layer, so it has
//! the mount points that the image lacks, and an image's own folders keep their modes and owners.

use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, Gid, Uid};
use sandtree_files::{Kind, RelPath, Tree, remove_at};

use super::Plan;
use super::mounts::{Overlay, Reader};
use super::shown::Shown;
use crate::{ImageRoot, View, Zone};

impl Plan {
    pub(super) fn add_image(&mut self, image: &ImageRoot, view: &View) -> io::Result<()> {
        let lowers = image.layers.iter().map(|layer| layer.to_path_buf()).collect();
        self.shared = Overlay { lowers, upper: Zone::Root(image.id.clone()).place(), ..Overlay::default() };
        self.folders.extend(image.folders.iter().map(|folder| folder.to_path_buf()));
        self.home_files.extend(image.files.iter().map(|(file, bytes)| (file.to_path_buf(), bytes.to_vec())));
        self.add_read_only(Shown::new(Path::new("/sys/devices/system/cpu"), Reader::User, view))
    }
}

/// The upper folder is the account's, and gives `/` its owner.
pub(super) fn give_to_root(root: &Tree) -> io::Result<()> {
    Ok(rustix::fs::chownat(root, ".", Some(Uid::ROOT), Some(Gid::ROOT), AtFlags::empty())?)
}

/// The image, or an earlier command, may have something else in the place of a mount point. No link is followed, and
/// no folder that holds anything is removed.
pub(crate) fn make_way(root: &Tree, path: &RelPath, wanted: Kind) -> io::Result<()> {
    if root.status(path)?.is_some_and(|status| status.kind == wanted) {
        return Ok(());
    }
    for (step, wanted) in path.ancestors().map(|folder| (folder, Kind::Folder)).chain([(path.clone(), wanted)]) {
        match root.status(&step)?.map(|status| status.kind) {
            Some(kind) if kind == wanted => continue,
            Some(Kind::Folder) => root.at(&step, |at, name| Ok(rustix::fs::unlinkat(at, name, AtFlags::REMOVEDIR)?))?,
            Some(_) => root.at(&step, remove_at)?,
            None => {}
        }
        match wanted {
            Kind::Folder => root.create_folder(&step, 0o755)?,
            _ => drop(root.create_file(&step, 0o644)?),
        }
    }
    Ok(())
}
