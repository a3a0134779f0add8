//! Starts pid 1: a copy of the keeper that confines itself and then becomes the supervisor.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::fs::Mode;
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal, WaitOptions};
use sandtree_error::{Context, Result};
use sandtree_protocol::{Channel, Confinement, Event, SETUP, descriptors};
use sandtree_supervisor::{observe, observe_with_routes};
use sandtree_sys::memory::Title;
use sandtree_sys::network::PendingNetwork;
use sandtree_sys::process::{Namespaces, fork, unshare};
use sandtree_sys::seccomp::Listener;

use super::compartments::{self, Usher};
use super::root::{Builder, Rooted};
use super::seccomp::Renames;
use super::{Plan, confine, diagnose, identity};

const NAMESPACES: Namespaces = Namespaces::NEWUSER
    .union(Namespaces::NEWNS)
    .union(Namespaces::NEWPID)
    .union(Namespaces::NEWIPC)
    .union(Namespaces::NEWUTS)
    .union(Namespaces::NEWCGROUP);

/// A sandbox's pid 1. Dropping this kills every process in the sandbox, and waits until they are gone.
pub struct Launched {
    pid: Pid,
    /// Only set-up code ever holds the other end.
    setup: UnixStream,
    /// `None` until pid 1 has sent it.
    rooted: Option<Rooted>,
    /// Only for a sandbox with a display.
    pub usher: Option<Usher>,
}

/// Returns while the sandbox is still being set up. If that fails, the channel says so under [`SETUP`].
///
/// `title` proves that the user's variables have been wiped from the memory that the supervisor inherits.
/// `admit` moves pid 1 into the sandbox's cgroups, before it has done anything.
/// With `display`, which is the sandbox's lock, it can have compartments.
pub fn launch(
    plan: Plan,
    (title, display): (&Title, Option<BorrowedFd>),
    await_pin: &dyn Fn(),
    admit: Option<impl Fn(Pid) -> Result<()>>,
) -> Result<(Launched, Channel)> {
    let (stream, inner_stream) = UnixStream::pair().doing(|| "connect to the sandbox")?;
    Ok((launch_for(inner_stream.into(), plan, (title, display), await_pin, admit)?, Channel::new(stream)))
}

/// The same for a keeper at the other end of `inner_stream`.
pub(crate) fn launch_for(
    inner_stream: OwnedFd,
    mut plan: Plan,
    (title, display): (&Title, Option<BorrowedFd>),
    await_pin: &dyn Fn(),
    admit: Option<impl Fn(Pid) -> Result<()>>,
) -> Result<Launched> {
    // Modes in the layers and the root are all given exactly.
    rustix::process::umask(Mode::empty());
    let disowned = match plan.is_root {
        true => identity::disown_system_folders(&mut plan).doing(|| "hide what only root may read")?,
        false => HashMap::new(),
    };
    let (setup, inner_setup) = UnixStream::pair().doing(|| "connect to the sandbox")?;
    let announce = plan.announce.take();
    let usher = display.map(|lock| Usher::start(&mut plan, title, lock));
    let (usher, lending) = usher.transpose().doing(|| "start a process")?.unzip();
    let keep = disowned.values().chain(&announce).chain(&lending).map(AsRawFd::as_raw_fd);
    let keep: Vec<_> = keep.chain([inner_stream.as_raw_fd(), inner_setup.as_raw_fd()]).collect();
    let is_moved = admit.is_some();
    let start = || {
        title.set("sandtree supervisor");
        supervise(
            Channel::new(inner_stream),
            &plan,
            set_up(&plan, disowned, inner_setup, [announce, lending], is_moved),
        )
    };
    let pid = fork(NAMESPACES, &keep, start).map_err(|cause| diagnose::namespaces(&cause))?;
    let mut launched = Launched { pid, setup, rooted: None, usher };
    match plan.image.as_ref().and_then(|image| Some((image.subordinate?, &image.account))) {
        Some((subordinate, account)) => subordinate.map(pid, account)?,
        None => identity::map_ids(pid, plan.image.as_ref().map(|image| &image.account))
            .map_err(|cause| diagnose::namespaces(&cause))?,
    }
    admit.map_or(Ok(()), |admit| launched.usher.iter().map(Usher::pid).chain([pid]).try_for_each(admit))?;
    // Where one of these fails, pid 1 has ended and has said why.
    let _ = launched.setup.write_all(b"i");
    sandtree_sys::cores::step_aside();
    plan.prepare().doing(|| "make the sandbox's layers")?;
    await_pin();
    let _ = launched.setup.write_all(b"l");
    Ok(launched)
}

/// Reports how the set-up went, and then serves. Gives the exit status.
pub(super) fn supervise(mut keeper: Channel, plan: &Plan, confined: Result<Option<Listener>>) -> i32 {
    let report = |_: &_| {
        let observed = if plan.reports_routes { observe_with_routes() } else { observe() };
        Event::Confined(Confinement { seal: plan.seal, observed })
    };
    keeper.send(&(SETUP, confined.as_ref().map_or_else(|error| Event::Failed(error.clone()), report)));
    // The keeper checks it while the supervisor gets ready.
    keeper.flush();
    i32::from(!confined.is_ok_and(|renames| sandtree_supervisor::serve(keeper, renames).is_ok()))
}

fn set_up(
    plan: &Plan,
    disowned: HashMap<PathBuf, OwnedFd>,
    mut keeper: UnixStream,
    [announce, usher]: [Option<OwnedFd>; 2],
    is_moved: bool,
) -> Result<Option<Listener>> {
    // The keeper says when our ids are mapped, and then when the layers are ready.
    keeper.read_exact(&mut [0]).doing(|| "hear from the keeper")?;
    if is_moved {
        // The namespace from the clone is rooted at the keeper's cgroups, from where the limits could be reached.
        unshare(Namespaces::NEWCGROUP).map_err(|cause| diagnose::namespaces(&cause))?;
    }
    let nesting = confine::settle_nesting(plan, usher.is_some());
    let builder = Builder::lay_out(plan, disowned)?;
    keeper.read_exact(&mut [0]).doing(|| "hear from the keeper")?;
    // Only now has the other core nothing more urgent to do.
    let network = (!plan.has_hosts_network).then(|| PendingNetwork::begin(announce.as_ref().map(AsFd::as_fd)));
    let network = network.transpose().map_err(|cause| diagnose::namespaces(&cause))?;
    let mut rooted = builder.enter(usher.is_some())?;
    hand_over(keeper, &rooted).doing(|| "hand the workspace to the keeper")?;
    let browsers = rooted.browsers.take();
    let cut_off = rooted.restrict_paths(plan)?.cut_off(plan, network)?;
    usher.map_or(Ok(()), |usher| compartments::lend_namespaces(usher, browsers)).doing(|| "prepare the display")?;
    // Seccomp comes last: the filter forbids calls that the earlier steps need.
    cut_off.drop_capabilities(plan)?.filter_syscalls(plan, nesting, Renames::Notify)
}

/// Overlays beyond what one message carries are not refreshed.
fn hand_over(keeper: UnixStream, Rooted { project, workspace, grants, .. }: &Rooted) -> io::Result<()> {
    let all = Vec::from_iter(project.iter().chain(workspace).chain(grants).take(descriptors::MOST).map(AsFd::as_fd));
    descriptors::send(keeper, &[workspace.len().min(descriptors::MOST) as u8], &all).map(drop)
}

impl Launched {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    fn receive(&self) -> Option<Rooted> {
        let mut count = [0];
        let mut all = descriptors::receive(&self.setup, &mut count, RecvFlags::DONTWAIT).ok()?.1.into_iter();
        Some(Rooted {
            project: all.next(),
            workspace: all.by_ref().take(count[0].into()).collect(),
            grants: all.collect(),
            browsers: None,
        })
    }

    fn rooted(&mut self) -> Option<&Rooted> {
        self.rooted = self.rooted.take().or_else(|| self.receive());
        self.rooted.as_ref()
    }

    /// The workspace as it is mounted inside, once the sandbox is set up.
    pub fn workspace(&mut self) -> Option<BorrowedFd<'_>> {
        self.rooted()?.project.as_ref().map(AsFd::as_fd)
    }

    /// Drops cached folder entries, so that the host's files show as they are now. That costs the warm cache, so the
    /// workspace's go only if `project_has_changed`.
    pub fn refresh(&mut self, project_has_changed: impl FnOnce() -> bool) {
        let Some(Rooted { workspace, grants, .. }) = self.rooted() else { return };
        let workspace = if !workspace.is_empty() && project_has_changed() { &workspace[..] } else { &[] };
        // A view that follows late breaks no promise.
        workspace.iter().chain(grants).for_each(|context| _ = rustix::mount::fsconfig_reconfigure(context));
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}
