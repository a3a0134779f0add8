//! The compartments of a display: more supervisors, with the sandbox's network and mounts and with processes of their own.
//!
//! Their pid namespaces are siblings of the sandbox's, so none of its processes can name one of theirs, whatever its user.
//! The *usher* starts them. It is forked with pid 1, so that they inherit nothing that the keeper learns later.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::mount::MountFlags;
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal, WaitOptions, getegid, geteuid};
use rustix::thread::move_into_link_name_space as enter;
use sandtree_error::{Context, Result};
use sandtree_files::{fd_path, optional};
use sandtree_protocol::display::{self, Compartment, KEYMAPS, PRIVATE, SOCKETS};
use sandtree_protocol::{Channel, descriptors};
use sandtree_sys::memory::Title;
use sandtree_sys::mount::{Reach, restrict};
use sandtree_sys::process::{Namespaces, fork, unshare};
use sandtree_sys::seccomp::Listener;
use serde::{Deserialize, Serialize};

use super::plan::{Plan, Source};
use super::root::{READ_ONLY, Rooted, clone_mount, mount_proc, mount_terminals, move_onto};
use super::routes::open_real;
use super::seccomp::{Nesting, Renames};

const OWN: Namespaces =
    Namespaces::NEWPID.union(Namespaces::NEWIPC).union(Namespaces::NEWUTS).union(Namespaces::NEWCGROUP);

const IN_MEMORY: [&str; 3] = [PRIVATE, SOCKETS, KEYMAPS];

/// Chromium does without its own sandbox where it finds itself root.
const NOT_ROOT: u32 = 1000;

#[derive(Serialize, Deserialize)]
enum Order {
    /// It comes with the keeper's stream, and is answered with the pid.
    Open(Compartment),
    Close(Compartment),
}

/// Dropping this kills every process in the compartments, and waits until they are gone.
pub struct Usher {
    pid: Pid,
    orders: Channel,
}

/// The sandbox's. `browsers` is the mount namespace that the browser's starts as.
struct Spaces {
    user: OwnedFd,
    network: OwnedFd,
    mounts: OwnedFd,
    browsers: OwnedFd,
}

pub(super) fn own_namespace(kind: &str) -> io::Result<OwnedFd> {
    File::open(format!("/proc/self/ns/{kind}")).map(Into::into)
}

/// For pid 1, once it has all its namespaces. With no `browsers`, the browser has the sandbox's own system.
pub(super) fn lend_namespaces(usher: OwnedFd, browsers: Option<OwnedFd>) -> io::Result<()> {
    let own = [own_namespace("user")?, own_namespace("net")?, own_namespace("mnt")?];
    let all = Vec::from_iter(own.iter().chain([browsers.as_ref().unwrap_or(&own[2])]).map(AsFd::as_fd));
    descriptors::send(usher, &[0], &all).map(drop)
}

impl Usher {
    /// Also gives the socket for [`lend_namespaces`]. The usher holds the sandbox's `lock` until its compartments have gone.
    pub(super) fn start(plan: &mut Plan, title: &Title, lock: BorrowedFd) -> io::Result<(Self, OwnedFd)> {
        let ((ours, orders), (lending, lent)) = (UnixStream::pair()?, UnixStream::pair()?);
        let keep = [orders.as_raw_fd(), lent.as_raw_fd(), lock.as_raw_fd()];
        let pid = fork(Namespaces::empty(), &keep, || {
            title.set("sandtree usher");
            i32::from(serve(plan, title, Channel::new(orders), &lent).is_err())
        })?;
        Ok((Self { pid, orders: Channel::new(ours) }, lending.into()))
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    fn ask(&mut self, order: &Order, passed: &[BorrowedFd]) -> Result<i32> {
        self.orders.hand_over(order, passed);
        self.orders.wait().ok().flatten().unwrap_or_else(|| Err(display::lost()))
    }

    /// Gives its pid 1, whose first message is as the sandbox's.
    pub fn open(&mut self, compartment: Compartment) -> Result<(Pid, Channel)> {
        let (ours, theirs) = UnixStream::pair().doing(|| "connect to the display")?;
        let init = self.ask(&Order::Open(compartment), &[theirs.as_fd()])?;
        Ok((Pid::from_raw(init).ok_or_else(display::lost)?, Channel::new(ours)))
    }

    pub fn close(&mut self, compartment: Compartment) {
        let _ = self.ask(&Order::Close(compartment), &[]);
    }
}

impl Drop for Usher {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.orders, rustix::net::Shutdown::Both);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// Dropping this ends the compartment.
struct Init(Pid);

impl Drop for Init {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.0), WaitOptions::empty()));
    }
}

fn serve(plan: &mut Plan, title: &Title, mut keeper: Channel, lent: &UnixStream) -> io::Result<()> {
    sandtree_sys::signals::block_all()?;
    let (_, lent) = descriptors::receive(lent, &mut [0], RecvFlags::empty())?;
    let [user, network, mounts, browsers] = lent.try_into().map_err(|_| io::ErrorKind::UnexpectedEof)?;
    let (spaces, mut inits) = (Spaces { user, network, mounts, browsers }, [None, None]);
    [&spaces.user, &spaces.network].into_iter().try_for_each(|space| enter(space.as_fd(), None))?;
    sandtree_sys::memory::shed_startup();
    while let (Some(order), mut passed) = keeper.take_over()? {
        let (Order::Open(compartment) | Order::Close(compartment)) = order;
        let place: &mut Option<Init> = &mut inits[compartment as usize];
        *place = None;
        let start = |stream: OwnedFd| -> Result<i32> {
            let mounts = if compartment == Compartment::Browser { &spaces.browsers } else { &spaces.mounts };
            let init = fork(OWN, &[stream.as_raw_fd(), mounts.as_raw_fd()], || {
                title.set("sandtree display");
                let confined = set_up(plan, compartment, mounts.as_fd());
                super::launch::supervise(Channel::new(stream), plan, confined)
            });
            Ok(place.insert(Init(init.doing(|| "start the display")?)).0.as_raw_pid())
        };
        keeper.send(&passed.pop().map_or(Ok(0), start));
    }
    Ok(())
}

fn set_up(plan: &mut Plan, compartment: Compartment, mounts: BorrowedFd) -> Result<Option<Listener>> {
    let is_browser = compartment == Compartment::Browser;
    mount_own(plan, mounts, is_browser).doing(|| "mount the display's own folders")?;
    let mut nesting = if plan.is_nested { Nesting::Allow } else { Nesting::Deny };
    if is_browser {
        plan.mounts.retain(|mount| IN_MEMORY.iter().any(|folder| mount.target == Path::new(folder)));
        (plan.image, plan.is_nested) = (None, false);
        // Root's `/proc` is read-only, so no id could be mapped.
        nesting = if plan.is_root { Nesting::Deny } else { Nesting::Allow };
        if geteuid().is_root() && !plan.is_root {
            leave_root().doing(|| "give the browser a user of its own")?;
        }
    }
    let renames = if is_browser { Renames::Allow } else { Renames::Notify };
    let restricted = Rooted::default().restrict_paths(plan)?.cut_off(plan, None)?;
    restricted.drop_capabilities(plan)?.filter_syscalls(plan, nesting, renames)
}

/// The sandbox is running, so no link is followed.
fn mount_own(plan: &Plan, mounts: BorrowedFd, is_read_only: bool) -> io::Result<()> {
    enter(mounts, None).map_err(io::Error::from).and_then(|()| unshare(Namespaces::NEWNS))?;
    let open = |path: &str| open_real(Path::new(path));
    if is_read_only {
        restrict(open("/")?.as_fd(), READ_ONLY, Reach::Subtree, None)?;
    }
    let is_cover = |mount: &&super::plan::Mount| matches!(mount.source, Source::Cover(_));
    let mut covers = Vec::new();
    for mount in plan.mounts.iter().filter(is_cover).filter(|mount| mount.target.starts_with("/proc")) {
        if let Some(cover) = optional(open_real(&mount.target))? {
            covers.push((clone_mount(cover.as_fd(), Path::new(""))?, &mount.target));
        }
    }
    // No descriptor has a path until this is done: the sandbox's `/proc` does not list this process.
    rustix::process::fchdir(open("/proc")?)?;
    mount_proc(plan, Path::new(".")).and_then(|()| std::env::set_current_dir("/"))?;
    for (cover, target) in covers {
        optional(open_real(target))?.map_or(Ok(()), |place| move_onto(cover, place))?;
    }
    mount_terminals(open("/dev/pts")?.as_fd())?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    for folder in IN_MEMORY {
        rustix::mount::mount("display", fd_path(open(folder)?.as_fd()), "tmpfs", flags, c"mode=1777")?;
    }
    rustix::process::umask(0o022.into());
    Ok(())
}

fn leave_root() -> io::Result<()> {
    let gid = getegid().as_raw();
    unshare(Namespaces::NEWUSER)?;
    let maps = [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{NOT_ROOT} 0 1")),
        ("gid_map", format!("{NOT_ROOT} {gid} 1")),
    ];
    maps.iter().try_for_each(|(file, text)| fs::write(format!("/proc/self/{file}"), text))
}
