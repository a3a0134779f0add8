//! How overlayfs stores a layer: whiteouts, opaque folders, and the options of a mount.
//!
//! A top layer is hostile input. Redirects and metadata-only copies are off in a rootless mount, so the only marks
//! that mean anything are the two read here, and the worst that a forged one says is "this path was deleted".

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, XattrFlags};
use sandtree_files::{RelPath, Status, Tree, fd_path, optional};

const OPAQUE: &str = "user.overlay.opaque";

/// The options for a mount of `lowers`, topmost first, with an upper and a work folder unless it is read-only.
///
/// `volatile` keeps unmounting from syncing the whole disk; the keeper syncs once the caller has its answer.
/// Descriptors stand in for paths, which would need escaping and would show inside.
pub fn mount_options(lowers: &[BorrowedFd], writes: Option<(BorrowedFd, BorrowedFd)>) -> io::Result<CString> {
    let name = |fd: &BorrowedFd| fd_path(*fd).display().to_string();
    let lowers = lowers.iter().map(name).collect::<Vec<_>>().join(":");
    let writes = writes.map(|(upper, work)| format!(",upperdir={},workdir={},volatile", name(&upper), name(&work)));
    Ok(CString::new(format!("lowerdir={lowers}{},userxattr,index=off,xino=off", writes.unwrap_or_default()))?)
}

pub fn is_whiteout(status: &Status) -> bool {
    status.is_null_device
}

/// Makes `path` absent, whatever the layers below hold or come to hold.
pub fn write_whiteout(layer: &Tree, path: &RelPath) -> io::Result<()> {
    layer.at(path, write_whiteout_in)
}

pub fn write_whiteout_in(folder: BorrowedFd, name: &OsStr) -> io::Result<()> {
    Ok(rustix::fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?)
}

/// Whether `folder` hides all that the layers below have in it.
pub fn is_opaque(layer: &Tree, folder: &RelPath) -> io::Result<bool> {
    layer.in_folder(folder, |handle| {
        Ok(is_marked_opaque(rustix::fs::openat(handle, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?))
    })
}

/// The same for a folder that is open for reading.
pub fn is_marked_opaque(folder: impl AsFd) -> bool {
    let mut value = [0u8; 1];
    rustix::fs::fgetxattr(folder, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

pub fn mark_opaque(folder: impl AsFd) -> io::Result<()> {
    Ok(rustix::fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty())?)
}

/// `folder` is one that sandtree made, in a layer that no sandbox writes.
pub fn make_opaque(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::setxattr(folder, OPAQUE, b"y", XattrFlags::empty())?)
}

/// Whether the layers below still show through at `folder`.
pub fn shows_through(layer: &Tree, folder: &RelPath) -> io::Result<bool> {
    for path in folder.ancestors().chain([folder.clone()]) {
        match layer.status(&path)? {
            None => break,
            Some(status) if !status.is_folder() || is_opaque(layer, &path)? => return Ok(false),
            Some(_) => {}
        }
    }
    Ok(true)
}

/// Whether a whole top layer has no more than the folders that a start makes: its zones, and in `home` the toolchains'.
pub fn is_blank(top: &Tree) -> io::Result<bool> {
    let mut pending = vec![RelPath::root()];
    while let Some(folder) = pending.pop() {
        let may_hold_folders = folder.is_root() || folder.as_bytes() == b"home";
        for (name, status) in top.list(&folder)? {
            if !status.is_folder() || !may_hold_folders {
                return Ok(false);
            }
            pending.push(folder.join(name.as_bytes()));
        }
    }
    Ok(true)
}

/// Whether `layer` holds anything but folders at or below `folder`, apart from the paths that `skip` names.
pub fn holds_files(layer: &Tree, folder: &RelPath, skip: &dyn Fn(&RelPath) -> bool) -> io::Result<bool> {
    if folder.components().count() > crate::MAX_DEPTH {
        return Ok(true);
    }
    for (name, status) in optional(layer.list(folder))?.unwrap_or_default() {
        let path = folder.join(name.as_bytes());
        if !skip(&path) && (!status.is_folder() || holds_files(layer, &path, skip)?) {
            return Ok(true);
        }
    }
    Ok(false)
}
