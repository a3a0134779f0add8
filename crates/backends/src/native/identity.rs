//! Who the sandbox is. On the host's system, it has the user's own ids and no capability.
//!
//! That is not enough for root, who owns the system's secrets: a folder meant for [`Reader::Anyone`] is then shown
//! through a mount on which root owns nothing, or, where the file system cannot do that, with those files covered.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::mount::MountAttrFlags;
use rustix::process::{Pid, WaitOptions};
use sandtree_files::{HostPath, Kind, RelPath, Status, Tree, durable};
use sandtree_protocol::Account;
use sandtree_sys::mount::{Reach, restrict};
use sandtree_sys::process::{Namespaces, fork};

use super::plan::{Mount, Plan, Reader, Source};
use super::root::{READ_ONLY, clone_mount};

/// The parts of `/usr` that only packages write, which hold no secret and are too large to look through.
const PACKAGED: &[&str] = &["bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share", "src"];

/// Writes the id maps of the user namespace that `process` is in. On an image, the user is its `account`.
pub(super) fn map_ids(process: Pid, account: Option<&Account>) -> io::Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{process}/{file}"), text);
    write("setgroups", "deny")?;
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let inside = account.map_or((uid, gid), |account| (account.uid, account.gid));
    for (file, inside, own) in [("uid_map", inside.0, uid), ("gid_map", inside.1, gid)] {
        // Root can map every id, which lets the overlay copy up files of any owner.
        if !(uid == 0 && account.is_none() && all_ids(file).and_then(|map| write(file, &map)).is_ok()) {
            write(file, &format!("{inside} {own} 1"))?;
        }
    }
    Ok(())
}

/// The ids of a process from before it had a user namespace of its own.
#[derive(Clone, Copy)]
pub(crate) struct OwnIds(u32, u32);

impl OwnIds {
    pub fn now() -> Self {
        Self(rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
    }

    /// Gives them to this process in its new namespace.
    pub fn map(self) -> io::Result<()> {
        let Self(uid, gid) = self;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
    }
}

fn all_ids(file: &str) -> io::Result<String> {
    let identity = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [first, _, count] => format!("{first} {first} {count}\n"),
        _ => String::new(),
    };
    Ok(fs::read_to_string(format!("/proc/self/{file}"))?.lines().map(identity).collect())
}

/// Detached mounts by target, for root's sandbox. Only real privilege can make them, so it is done before the clone.
pub(super) fn disown_system_folders(plan: &mut Plan) -> io::Result<HashMap<PathBuf, OwnedFd>> {
    let mut disowned = HashMap::new();
    let mut covers = Vec::new();
    let nobody = namespace_without_root().ok();
    for Mount { target, source } in &plan.mounts {
        let Source::ReadOnly { host, reader: Reader::Anyone, .. } = source else { continue };
        match nobody.as_ref().map(|namespace| disown(host, namespace.as_fd())) {
            Some(Ok(mount)) => drop(disowned.insert(target.clone(), mount)),
            _ => find_secrets(host, plan, &mut covers)?,
        }
    }
    for (path, is_folder) in secrets_in_proc(&plan.places.kernel_notes)? {
        let kind = if is_folder { Kind::Folder } else { Kind::File };
        covers.push(Mount { target: path.to_path_buf(), source: Source::Cover(kind) });
    }
    plan.mounts.extend(covers);
    plan.sort();
    Ok(disowned)
}

fn disown(folder: &Path, namespace: BorrowedFd) -> io::Result<OwnedFd> {
    let mount = clone_mount(rustix::fs::CWD, folder)?;
    restrict(mount.as_fd(), READ_ONLY | MountAttrFlags::MOUNT_ATTR_NODEV, Reach::Subtree, Some(namespace))?;
    Ok(mount)
}

/// A user namespace that maps one id which owns nothing. An ended child holds it until it is reaped.
fn namespace_without_root() -> io::Result<File> {
    let holder = fork(Namespaces::NEWUSER, &[], || 0)?;
    let open = || {
        ["uid_map", "gid_map"]
            .iter()
            .try_for_each(|file| fs::write(format!("/proc/{holder}/{file}"), "65534 65534 1"))?;
        File::open(format!("/proc/{holder}/ns/user"))
    };
    let namespace = open();
    rustix::process::waitpid(Some(holder), WaitOptions::empty())?;
    namespace
}

fn find_secrets(top: &Path, plan: &Plan, covers: &mut Vec<Mount>) -> io::Result<()> {
    let Some(status) = Status::at(rustix::fs::CWD, top)? else { return Ok(()) };
    let mut pending = vec![(top.to_owned(), status)];
    while let Some((path, status)) = pending.pop() {
        let is_packaged = path.parent() == Some(Path::new("/usr")) && PACKAGED.iter().any(|name| path.ends_with(name));
        let is_covered = path != top && plan.mounts.iter().any(|mount| mount.target == path);
        if is_covered || status.kind == Kind::Symlink {
        } else if !is_public(&status) {
            covers.push(Mount { target: path, source: Source::Cover(status.kind) });
        } else if status.is_folder() && !is_packaged && !path.starts_with("/nix") && !path.starts_with("/gnu") {
            let entries = Tree::open(&path)?.list(&RelPath::root())?;
            pending.extend(entries.into_iter().map(|(name, status)| (path.join(name), status)));
        }
    }
    Ok(())
}

fn is_public(status: &Status) -> bool {
    let needed = if status.is_folder() { 0o005 } else { 0o004 };
    status.mode & needed == needed
}

/// What only root may read in `/proc`. Looking takes as long as a whole start, so the answer is kept in `notes` until the
/// machine restarts or the number of kernel modules changes.
fn secrets_in_proc(notes: &Path) -> io::Result<Vec<(HostPath, bool)>> {
    let modules = rustix::fs::stat("/sys/module").map_or(0, |stat| stat.st_nlink);
    let kernel = format!("{} {modules}", fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim());
    if let Ok(Some((noted, secrets))) = durable::load::<(String, _)>(notes)
        && noted == kernel
    {
        return Ok(secrets);
    }
    let mut secrets = Vec::new();
    let mut pending = vec![PathBuf::from("/proc")];
    let volume = Status::of(Tree::open(Path::new("/proc"))?)?.volume;
    while let Some(folder) = pending.pop() {
        for (name, status) in Tree::open(&folder)?.list(&RelPath::root())? {
            let path = folder.join(&name);
            // Processes and the network are the sandbox's own inside.
            let is_own = path == Path::new("/proc/sys/net")
                || (folder == Path::new("/proc") && name.as_bytes()[0].is_ascii_digit());
            if is_own || status.volume != volume {
            } else if path == Path::new("/proc/keys") || (!is_public(&status) && status.mode & 0o440 != 0) {
                secrets.push((path.into(), status.is_folder()));
            } else if status.is_folder() {
                pending.push(path);
            }
        }
    }
    // Without the note, the next start looks again.
    let _ = durable::save_unsynced(notes, &(kernel, &secrets));
    Ok(secrets)
}
