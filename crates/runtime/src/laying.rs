//! Writes versions of paths into a layer that no sandbox has mounted, in path order.

use std::io;

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Tree, remove_at};
use sandtree_layers::{Entry, Version, overlay};

/// `mode_of` gives the mode that a folder on the way has in the layers below.
pub fn put_in_layer(
    layer: &Tree,
    path: &RelPath,
    version: &Version,
    mode_of: &dyn Fn(&RelPath) -> io::Result<Option<u32>>,
) -> Result<()> {
    let make_way = || {
        for folder in path.ancestors() {
            match layer.status(&folder)? {
                Some(status) if status.is_folder() => {}
                // The folder itself goes, with all in it.
                Some(_) => return Ok(false),
                None => make_folder(layer, &folder, mode_of(&folder)?.unwrap_or(0o755))?,
            }
        }
        if matches!(version.entry, Entry::Absent | Entry::Special) {
            overlay::write_whiteout(layer, path)?;
        }
        io::Result::Ok(true)
    };
    if make_way().doing(|| format!("write {path}"))? { create(layer, path, version) } else { Ok(()) }
}

pub fn put_in_copy(copy: &Tree, path: &RelPath, version: &Version) -> Result<()> {
    let action = || format!("write {path}");
    match (copy.status(path).doing(action)?, &version.entry) {
        (Some(old), Entry::Folder { mode }) if old.is_folder() => return copy.set_mode(path, *mode).doing(action),
        (Some(_), _) => copy.at(path, remove_at).doing(action)?,
        (None, _) => {}
    }
    create(copy, path, version)
}

fn create(tree: &Tree, path: &RelPath, version: &Version) -> Result<()> {
    let action = || format!("write {path}");
    match &version.entry {
        Entry::File { mode, .. } => version.write_to(path, &tree.create_file(path, *mode).doing(action)?),
        Entry::Folder { mode } => make_folder(tree, path, *mode).doing(action),
        Entry::Symlink { target } => tree.create_link(path, target).doing(action),
        Entry::Absent | Entry::Special => Ok(()),
    }
}

fn make_folder(layer: &Tree, path: &RelPath, mode: u32) -> io::Result<()> {
    layer.create_folder(path, 0o700).and_then(|()| layer.set_mode(path, mode))
}
