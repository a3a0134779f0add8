//! Finds out where an overlay can serve. A file system that is known to work is taken at its word, and any other is tried.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::MountFlags;
use rustix::process::WaitOptions;
use sandtree_files::{Tree, random_hex, remove_tree};
use sandtree_layers::overlay;
use sandtree_sys::process::{Namespaces, fork};

use super::skeleton::Skeleton;
use super::{OwnIds, spine};

/// ext4, XFS, Btrfs and F2FS.
const SOUND: &[u32] = &[0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];

/// Over these an overlay mounts, and then serves stale files or fails to copy up.
const REMOTE: &[(u32, &str)] = &[(0x6969, "NFS"), (0xff53_4d42, "SMB"), (0xfe53_4d42, "SMB")];

/// The exit status of a trial that could not be set up.
const UNTRIED: i32 = 255;

fn magic(folder: &Path) -> Option<u32> {
    rustix::fs::statfs(folder).ok().map(|found| found.f_type as u32)
}

pub fn remote_kind(folder: &Path) -> Option<&'static str> {
    magic(folder).and_then(|magic| REMOTE.iter().find(|(known, _)| *known == magic)).map(|(_, name)| *name)
}

fn is_sound(folder: &Path) -> bool {
    magic(folder).is_some_and(|magic| SOUND.contains(&magic))
}

/// Whether an overlay can write to `folder`. `scratch` is an empty folder to mount on.
pub fn as_upper(folder: &Path, scratch: &Path) -> io::Result<()> {
    if is_sound(folder) {
        return Ok(());
    }
    let place = folder.join(format!(".trial-{}", random_hex(16)));
    let try_it = || {
        ["upper", "work"].iter().try_for_each(|name| fs::create_dir_all(place.join(name)))?;
        // An overlay mounts without attributes too, and then fails whenever a folder is replaced.
        overlay::make_opaque(&place.join("upper"))?;
        trial(&scratch.join("lower"), &place, scratch)
    };
    let outcome = try_it();
    remove_tree(&place).and(outcome)
}

/// Whether an overlay can show `folder`.
pub fn as_lower(folder: &Path, scratch: &Path) -> io::Result<()> {
    if is_sound(folder) || has_mounts(folder) { Ok(()) } else { trial(folder, scratch, scratch) }
}

/// Whether there is an overlay that writes to memory, for the first of `folders` that can be tried.
pub fn in_memory<'a>(mut folders: impl Iterator<Item = &'a Path>, scratch: &Path) -> io::Result<()> {
    trial(folders.find(|folder| !has_mounts(folder)).unwrap_or(&scratch.join("lower")), scratch, scratch)
}

/// A folder with mounts below it is shown in parts, so that an overlay refuses it says nothing.
fn has_mounts(folder: &Path) -> bool {
    spine::host_mounts().is_ok_and(|mounts| !spine::below(&mounts, folder).is_empty())
}

/// Whether this process can have an overlay that writes to `folder`, with no sandbox to mount it.
pub fn has_overlays(folder: &Path, scratch: &Path) -> bool {
    as_upper(folder, scratch).is_ok() && attempt(&scratch.join("lower"), scratch, scratch).unwrap_or(false)
}

/// Where no namespace can be made this finds no fault, since the start then says why.
fn trial(lower: &Path, writes: &Path, scratch: &Path) -> io::Result<()> {
    attempt(lower, writes, scratch).map(drop)
}

/// Gives whether it got as far as the overlay.
fn attempt(lower: &Path, writes: &Path, scratch: &Path) -> io::Result<bool> {
    let ids = OwnIds::now();
    let set_up = || {
        ids.map()?;
        let mut skeleton = Skeleton::mount(scratch)?;
        ["lower", "upper", "work", "point"].iter().try_for_each(|name| skeleton.folder(Path::new(name), 0o755))
    };
    let mount = || {
        let (lower, upper, work) =
            (Tree::open(lower)?, Tree::open(&writes.join("upper"))?, Tree::open(&writes.join("work"))?);
        let options = overlay::mount_options(&[lower.as_fd()], Some((upper.as_fd(), work.as_fd())))?;
        rustix::mount::mount("overlay", scratch.join("point"), "overlay", MountFlags::empty(), &*options)?;
        // Where its work folder is of no use, an overlay mounts read-only.
        fs::create_dir(scratch.join("point").join(random_hex(16)))
    };
    let attempt =
        || set_up().map_or(UNTRIED, |()| mount().map_or_else(|error| error.raw_os_error().unwrap_or(UNTRIED), |()| 0));
    let Ok(child) = fork(Namespaces::NEWUSER | Namespaces::NEWNS, &[], attempt) else { return Ok(false) };
    let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(true),
        Some(UNTRIED) | None => Ok(false),
        Some(errno) => Err(Errno::from_raw_os_error(errno).into()),
    }
}
