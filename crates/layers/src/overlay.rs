//! How overlayfs stores a layer: whiteouts, opaque folders, and the options of a mount.
//!
//! A top layer is hostile input. Redirects and metadata-only copies are off in a rootless mount, so the only marks
//! that mean anything are the two read here, and the worst that a forged one says is "this path was deleted".

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, XattrFlags};
use sandtree_files::{Kind, RelPath, Status, Tree, fd_path, optional};

const OPAQUE: &str = "user.overlay.opaque";

/// The options for a mount of `lowers`, topmost first.
///
/// `volatile` keeps unmounting from syncing the whole disk; the keeper syncs once the caller has its answer.
/// Descriptors stand in for paths, which would need escaping and would show inside.
pub fn mount_options(lowers: &[BorrowedFd], upper: BorrowedFd, work: BorrowedFd) -> io::Result<CString> {
    let name = |fd: &BorrowedFd| fd_path(*fd).display().to_string();
    let lowers = lowers.iter().map(name).collect::<Vec<_>>().join(":");
    let (upper, work) = (name(&upper), name(&work));
    Ok(CString::new(format!(
        "lowerdir={lowers},upperdir={upper},workdir={work},userxattr,volatile,index=off,xino=off"
    ))?)
}

pub fn is_whiteout(status: &Status) -> bool {
    status.is_null_device
}

/// Makes `path` absent, whatever the layers below hold or come to hold.
pub fn write_whiteout(layer: &Tree, path: &RelPath) -> io::Result<()> {
    layer.at(path, |folder, name| Ok(rustix::fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?))
}

/// Whether `folder` hides all that the layers below have in it.
pub fn is_opaque(layer: &Tree, folder: &RelPath) -> io::Result<bool> {
    layer.in_folder(folder, |handle| {
        let opened = rustix::fs::openat(handle, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let mut value = [0u8; 1];
        Ok(rustix::fs::fgetxattr(opened, OPAQUE, &mut value[..]).is_ok() && value == *b"y")
    })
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

/// What a sandbox did in one git folder, going by which of its entries are in the top layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GitActivity {
    /// Refs or HEAD were written, so there may be commits.
    pub refs: bool,
    /// Hooks, config or the pointer to the folder itself.
    pub settings: bool,
    /// More than a refresh of the index.
    pub anything: bool,
}

impl std::ops::BitOr for GitActivity {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            refs: self.refs || other.refs,
            settings: self.settings || other.settings,
            anything: self.anything || other.anything,
        }
    }
}

pub fn git_activity(layer: &Tree, git_dir: &RelPath) -> io::Result<GitActivity> {
    match layer.status(git_dir)? {
        None => return Ok(GitActivity::default()),
        Some(status) if status.kind != Kind::Folder => {
            return Ok(GitActivity { refs: false, settings: true, anything: true });
        }
        Some(_) => {}
    }
    let mut activity = GitActivity::default();
    let is_index = |path: &RelPath| path.name() == "index" || path.name().as_bytes().starts_with(b"sharedindex.");
    for (name, status) in layer.list(git_dir)? {
        let path = git_dir.join(name.as_bytes());
        if !is_index(&path) && (!status.is_folder() || holds_files(layer, &path, &is_index)?) {
            let is_among = |names: &[&str]| names.iter().any(|known| OsStr::new(known) == name);
            activity.refs |= is_among(&["HEAD", "refs", "packed-refs", "reftable"]);
            activity.settings |= is_among(&["hooks", "config", "config.worktree"]);
            // `git gc` writes info/refs, which is a list for dumb servers and no setting.
            activity.settings |=
                name == "info" && (!status.is_folder() || holds_files(layer, &path, &|file| file.name() == "refs")?);
            activity.anything = true;
        }
    }
    Ok(activity)
}
