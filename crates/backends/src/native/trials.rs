//! Each operation that a start needs, done for real in a child that then ends. Nothing here explains a failure.

use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};
use rustix::process::WaitOptions;
use sandtree_files::Tree;
use sandtree_layers::overlay::mount_options;
use sandtree_sys::network::PendingNetwork;
use sandtree_sys::process::{Namespaces, fork};
use sandtree_sys::seccomp::{self, Instruction, Listener};

use super::diagnose::Step;
use super::identity;
use super::skeleton::Skeleton;

const MOUNTING: Namespaces = Namespaces::NEWUSER.union(Namespaces::NEWNS);
const ALLOW_ALL: [Instruction; 1] =
    [Instruction { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }];

/// The step that failed, and why.
pub(super) type Tried = Result<(), (Step, io::Error)>;

/// Does `work`, which is `step`, in a child in new `namespaces`. Its exit status carries the errno.
fn in_child(namespaces: Namespaces, step: Step, work: impl FnOnce() -> io::Result<()>) -> Tried {
    let start = || {
        let (mut ours, mut theirs) = UnixStream::pair()?;
        let child = fork(namespaces, &[theirs.as_raw_fd()], || {
            let done = theirs.read_exact(&mut [0]).and_then(|()| work());
            done.map_or_else(|cause| cause.raw_os_error().unwrap_or(libc::EIO), |()| 0)
        })?;
        let mapped = if namespaces.is_empty() { Ok(()) } else { identity::map_ids(child, None) };
        let released = mapped.and_then(|()| ours.write_all(b"i"));
        drop(ours);
        let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?;
        released.map(|()| ended.and_then(|(_, status)| status.exit_status()))
    };
    match start().map_err(|cause| (Step::Clone, cause))? {
        Some(0) => Ok(()),
        Some(errno) => Err((step, io::Error::from_raw_os_error(errno))),
        None => Err((step, io::Error::other("a signal killed the process that tried"))),
    }
}

/// With a mount on `point`, since AppArmor allows the namespace and denies what it is for.
pub(super) fn user_namespace(point: &Path) -> Tried {
    in_child(MOUNTING, Step::SetUp, || Skeleton::mount(point).map(drop))
}

pub(super) fn other_namespaces() -> Tried {
    let others = Namespaces::NEWPID | Namespaces::NEWIPC | Namespaces::NEWUTS | Namespaces::NEWCGROUP;
    in_child(MOUNTING | others, Step::SetUp, || PendingNetwork::begin(None)?.enter())
}

pub(super) fn proc(point: &Path) -> Tried {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    in_child(MOUNTING | Namespaces::NEWPID, Step::Proc, || Ok(mount("proc", point, "proc", flags, c"")?))
}

/// Mounts an overlay on `folder`, with its upper layer in there too.
fn mount_overlay(lower: &Path, folder: &Path) -> io::Result<()> {
    let make = |name| fs::create_dir(folder.join(name)).and_then(|()| Tree::open(&folder.join(name)));
    let (lower, upper, work) = (Tree::open(lower)?, make("upper")?, make("work")?);
    let options = mount_options(&[lower.as_fd()], Some((upper.as_fd(), work.as_fd())))?;
    Ok(mount("overlay", folder, "overlay", MountFlags::NOSUID | MountFlags::NODEV, &*options)?)
}

/// Whether the file system of the new `folder` can hold an upper layer.
pub(super) fn upper_layer(folder: &Path) -> Tried {
    in_child(MOUNTING, Step::SetUp, || {
        fs::create_dir_all(folder.join("lower/replaced"))?;
        mount_overlay(&folder.join("lower"), folder)?;
        // Without extended attributes the mount succeeds, and only this fails.
        let replace = fs::remove_dir(folder.join("replaced")).and_then(|()| fs::create_dir(folder.join("replaced")));
        replace.map_err(|cause| if cause.raw_os_error() == Some(libc::EIO) { Errno::OPNOTSUPP.into() } else { cause })
    })
}

/// Whether `lower` can be a lower layer. The upper one is in memory, mounted on `point`.
pub(super) fn lower_layer(lower: &Path, point: &Path) -> Tried {
    in_child(MOUNTING, Step::SetUp, || {
        Skeleton::mount(point)?;
        mount_overlay(lower, point)?;
        fs::read_dir(point)?.next().transpose().map(drop)
    })
}

pub(super) fn landlock(version: i32) -> Tried {
    in_child(Namespaces::empty(), Step::Landlock, || {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let enforced = ruleset.handle_access(AccessFs::from_all(ABI::from(version))).and_then(Ruleset::create);
        let enforced = enforced.and_then(landlock::RulesetCreated::restrict_self);
        enforced.map(drop).map_err(|cause| io::Error::from_raw_os_error(*landlock::Errno::from(cause)))
    })
}

pub(super) fn seccomp_filter() -> Tried {
    in_child(Namespaces::empty(), Step::Seccomp, || {
        rustix::thread::set_no_new_privs(true)?;
        seccomp::install(&ALLOW_ALL)
    })
}

pub(super) fn seccomp_listener() -> Tried {
    in_child(Namespaces::empty(), Step::Seccomp, || {
        rustix::thread::set_no_new_privs(true)?;
        Listener::install(&ALLOW_ALL).map(drop)
    })
}
