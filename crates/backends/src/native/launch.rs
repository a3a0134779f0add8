//! Starts pid 1: a copy of the keeper that confines itself and then becomes the supervisor.

use std::collections::HashMap;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::fs::Mode;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
};
use rustix::process::{Pid, Signal, WaitOptions};
use sandtree_error::{Context, Result};
use sandtree_protocol::{Channel, Confinement, Event, SETUP};
use sandtree_supervisor::{observe, observe_with_routes};
use sandtree_sys::memory::Title;
use sandtree_sys::network::PendingNetwork;
use sandtree_sys::process::{Namespaces, fork, unshare};
use sandtree_sys::seccomp::Listener;

use super::root::{Builder, Rooted};
use super::{Plan, confine, diagnose, identity};

const NAMESPACES: Namespaces = Namespaces::NEWUSER
    .union(Namespaces::NEWNS)
    .union(Namespaces::NEWPID)
    .union(Namespaces::NEWIPC)
    .union(Namespaces::NEWUTS)
    .union(Namespaces::NEWCGROUP);

/// The most overlays that are refreshed, which is about what one message can carry.
const MAX_REFRESHED: usize = 250;

/// A sandbox's pid 1. Dropping this kills every process in the sandbox, and waits until they are gone.
pub struct Launched {
    pid: Pid,
    /// Only set-up code ever holds the other end.
    setup: UnixStream,
    /// `None` until pid 1 has sent it.
    rooted: Option<Rooted>,
}

/// Returns while the sandbox is still being set up. If that fails, the channel says so under [`SETUP`].
///
/// `title` proves that the user's variables have been wiped from the memory that the supervisor inherits.
/// `admit` moves pid 1 into the sandbox's cgroups, before it has done anything.
pub fn launch(
    plan: Plan,
    title: &Title,
    await_pin: &dyn Fn(),
    admit: Option<impl FnOnce(Pid) -> Result<()>>,
) -> Result<(Launched, Channel)> {
    let (stream, inner_stream) = UnixStream::pair().doing(|| "connect to the sandbox")?;
    Ok((launch_for(inner_stream.into(), plan, title, await_pin, admit)?, Channel::new(stream)))
}

/// The same for a keeper at the other end of `inner_stream`.
pub(crate) fn launch_for(
    inner_stream: OwnedFd,
    mut plan: Plan,
    title: &Title,
    await_pin: &dyn Fn(),
    admit: Option<impl FnOnce(Pid) -> Result<()>>,
) -> Result<Launched> {
    // Modes in the layers and the root are all given exactly.
    rustix::process::umask(Mode::empty());
    let disowned = match plan.is_root {
        true => identity::disown_system_folders(&mut plan).doing(|| "hide what only root may read")?,
        false => HashMap::new(),
    };
    let (setup, inner_setup) = UnixStream::pair().doing(|| "connect to the sandbox")?;
    let announce = plan.announce.take();
    let keep = disowned.values().chain(&announce).map(AsRawFd::as_raw_fd);
    let keep: Vec<_> = keep.chain([inner_stream.as_raw_fd(), inner_setup.as_raw_fd()]).collect();
    let is_moved = admit.is_some();
    let supervise = || {
        title.set("sandtree supervisor");
        let mut keeper = Channel::new(inner_stream);
        match set_up(&plan, disowned, inner_setup, announce, is_moved) {
            Ok(renames) => {
                let observed = if plan.reports_routes { observe_with_routes() } else { observe() };
                let report = Confinement { seal: plan.seal, observed };
                keeper.send(&(SETUP, Event::Confined(report)));
                // The keeper checks it while the supervisor gets ready.
                keeper.flush();
                i32::from(sandtree_supervisor::serve(keeper, renames).is_err())
            }
            Err(error) => {
                keeper.send(&(SETUP, Event::Failed(error)));
                keeper.flush();
                1
            }
        }
    };
    let pid = fork(NAMESPACES, &keep, supervise).map_err(|cause| diagnose::namespaces(&cause))?;
    let mut launched = Launched { pid, setup, rooted: None };
    match plan.image.as_ref().and_then(|image| Some((image.subordinate?, &image.account))) {
        Some((subordinate, account)) => subordinate.map(pid, account)?,
        None => identity::map_ids(pid, plan.image.as_ref().map(|image| &image.account))
            .map_err(|cause| diagnose::namespaces(&cause))?,
    }
    admit.map_or(Ok(()), |admit| admit(pid))?;
    // Where one of these fails, pid 1 has ended and has said why.
    let _ = launched.setup.write_all(b"i");
    sandtree_sys::cores::step_aside();
    plan.prepare().doing(|| "make the sandbox's layers")?;
    await_pin();
    let _ = launched.setup.write_all(b"l");
    Ok(launched)
}

fn set_up(
    plan: &Plan,
    disowned: HashMap<PathBuf, OwnedFd>,
    mut keeper: UnixStream,
    announce: Option<OwnedFd>,
    is_moved: bool,
) -> Result<Option<Listener>> {
    // The keeper says when our ids are mapped, and then when the layers are ready.
    keeper.read_exact(&mut [0]).doing(|| "hear from the keeper")?;
    if is_moved {
        // The namespace from the clone is rooted at the keeper's cgroups, from where the limits could be reached.
        unshare(Namespaces::NEWCGROUP).map_err(|cause| diagnose::namespaces(&cause))?;
    }
    let nesting = confine::settle_nesting(plan);
    let builder = Builder::lay_out(plan, disowned)?;
    keeper.read_exact(&mut [0]).doing(|| "hear from the keeper")?;
    // Only now has the other core nothing more urgent to do.
    let network = (!plan.has_hosts_network).then(|| PendingNetwork::begin(announce.as_ref().map(AsFd::as_fd)));
    let network = network.transpose().map_err(|cause| diagnose::namespaces(&cause))?;
    let rooted = builder.enter()?;
    hand_over(keeper, &rooted).doing(|| "hand the workspace to the keeper")?;
    // Seccomp comes last: the filter forbids calls that the earlier steps need.
    rooted.restrict_paths(plan)?.cut_off(plan, network)?.drop_capabilities(plan)?.filter_syscalls(plan, nesting)
}

fn hand_over(keeper: UnixStream, Rooted { project, workspace, grants }: &Rooted) -> io::Result<()> {
    let descriptors: Vec<_> =
        project.iter().chain(workspace).chain(grants).take(MAX_REFRESHED).map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_REFRESHED))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(
        keeper,
        &[IoSlice::new(&[workspace.len().min(MAX_REFRESHED) as u8])],
        &mut ancillary,
        net::SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

impl Launched {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    fn receive(&self) -> Option<Rooted> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_REFRESHED))];
        let (mut ancillary, mut count) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(&self.setup, &mut [IoSliceMut::new(&mut count)], &mut ancillary, flags).ok()?;
        let mut all = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                all.extend(descriptors);
            }
        }
        let mut all = all.into_iter();
        Some(Rooted {
            project: all.next(),
            workspace: all.by_ref().take(count[0].into()).collect(),
            grants: all.collect(),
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
