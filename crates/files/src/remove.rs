//! Removes a tree that a sandbox may have shaped: of any depth and with any modes, following no link.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;

use crate::tree::{names_in, open_folder, open_for_listing};
use crate::{Progress, Quiet, Status, Tree, optional, random_hex, set_mode};

/// Folders deeper than this are moved to the top and removed from there, which bounds stack and descriptors.
const DEPTH: usize = 32;

/// Removes `path` and all below it. That it is already gone is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_tree_showing(path, &Quiet)
}

pub fn remove_tree_showing(path: &Path, progress: &dyn Progress) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(Errno::INVAL.into());
    };
    optional(Tree::open(parent).and_then(|parent| remove(parent.as_fd(), name, None, 0, progress))).map(drop)
}

/// As [`remove_tree`], for `name` in `folder`.
pub fn remove_at(folder: BorrowedFd, name: &OsStr) -> io::Result<()> {
    optional(remove(folder, name, None, 0, &Quiet)).map(drop)
}

fn remove(
    parent: BorrowedFd,
    name: &OsStr,
    top: Option<BorrowedFd>,
    depth: usize,
    progress: &dyn Progress,
) -> io::Result<()> {
    progress.advance("removing files");
    match unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        result => return Ok(result?),
    }
    let remove_if_empty = || unlinkat(parent, name, AtFlags::REMOVEDIR);
    match remove_if_empty() {
        Err(Errno::NOTEMPTY | Errno::EXIST) => {}
        result => return Ok(result?),
    }
    let folder = open_folder(parent, name)?;
    if Status::of(&folder)?.mode & 0o700 != 0o700 {
        set_mode(folder.as_fd(), 0o700)?;
    }
    if let Some(top) = top.filter(|_| depth > DEPTH) {
        return Ok(rustix::fs::renameat(parent, name, top, random_hex(32))?);
    }
    loop {
        let names = names_in(&open_for_listing(folder.as_fd())?)?;
        for child in &names {
            optional(remove(folder.as_fd(), child, top.or(Some(folder.as_fd())), depth + 1, progress))?;
        }
        match remove_if_empty() {
            Err(Errno::NOTEMPTY | Errno::EXIST) if !names.is_empty() => {}
            result => return Ok(result?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_deep_trees_and_spares_what_links_point_to() {
        let folder = tempfile::tempdir().unwrap();
        let (doomed, kept) = (folder.path().join("doomed"), folder.path().join("kept"));
        std::fs::create_dir_all(doomed.join(vec!["d"; 1500].join("/"))).unwrap();
        std::fs::create_dir_all(kept.join("inner")).unwrap();
        std::os::unix::fs::symlink(&kept, doomed.join("link")).unwrap();
        remove_tree(&doomed).unwrap();
        assert!(!doomed.exists() && kept.join("inner").exists());
        remove_tree(&doomed).unwrap();
    }
}
