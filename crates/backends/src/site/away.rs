//! The keeper's hold on a sandbox that runs on a site.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Tree, fd_path};
use sandtree_policy::BackendKind;
use sandtree_protocol::Channel;
use sandtree_sys::memory::Title;
use sandtree_sys::process::{Namespaces, fork};
use serde::de::DeserializeOwned;

use super::brief::{Answer, Order};
use super::layered::Mounted;
use super::{Outing, courier};
use crate::Zone;

/// Dropping this kills every process in the sandbox, and waits until its files are back.
pub struct Away {
    courier: Pid,
    /// `None` once it has ended.
    orders: Option<Channel>,
    workspace: Tree,
    /// Whether all that confines it is a pod or a service, whose network has been closed from outside if it is to be.
    pub is_fenced_outside: bool,
}

/// Returns once the supervisor is starting. The courier holds the sandbox's `lock` too, so that nothing takes the files
/// of a sandbox whose keeper was killed while its commands can still write.
///
/// The wait for a pod ends when `client` hangs up.
pub fn launch(
    mut outing: Outing,
    title: &Title,
    lock: BorrowedFd,
    client: Option<BorrowedFd>,
) -> Result<(Away, Channel)> {
    let action = || "connect to the sandbox";
    let mounted = outing.underlay.as_ref().map(|underlay| Mounted::new(&outing, underlay)).transpose()?;
    mounted.iter().for_each(|mounted| outing.top = fd_path(mounted.root.as_fd()));
    let workspace = Tree::open(&Zone::Workspace.in_layer(&outing.top)).doing(|| "open the workspace")?;
    let ((stream, far_stream), (orders, far_orders)) =
        (UnixStream::pair().doing(action)?, UnixStream::pair().doing(action)?);
    // A compartment has no doorman, and nobody at this end of that lane.
    let unused = || UnixStream::pair().map(|(lane, _)| OwnedFd::from(lane));
    let doorman = outing.additions.network.take().map_or_else(unused, Ok).doing(action)?;
    let keep = [far_stream.as_raw_fd(), far_orders.as_raw_fd(), doorman.as_raw_fd(), lock.as_raw_fd()];
    let keep = Vec::from_iter(keep.into_iter().chain(mounted.iter().map(|it| it.root.as_fd().as_raw_fd())));
    let serve = || {
        title.set("sandtree courier");
        let supply = mounted.as_ref().map(|mounted| &mounted.supply);
        courier::serve(&outing, supply, Channel::new(far_orders), [far_stream.into(), doorman]);
        0
    };
    let courier = fork(Namespaces::empty(), &keep, serve).doing(|| "start a process")?;
    let mut away = Away { courier, orders: Some(Channel::new(orders)), workspace, is_fenced_outside: false };
    client
        .filter(|_| outing.site.backend.kind == BackendKind::Kubernetes)
        .into_iter()
        .for_each(|it| away.give_up_with(it));
    away.is_fenced_outside = away.hear()?;
    Ok((away, Channel::new(stream)))
}

impl Away {
    /// The courier's.
    pub fn pid(&self) -> Pid {
        self.courier
    }

    pub fn workspace(&self) -> BorrowedFd<'_> {
        self.workspace.as_fd()
    }

    /// Returns when the courier has spoken, or has been killed because `client` has gone. A pod needs no farewell.
    fn give_up_with(&self, client: BorrowedFd) {
        let Some(orders) = &self.orders else { return };
        let mut awaited = [PollFd::new(orders, PollFlags::IN), PollFd::new(&client, PollFlags::RDHUP)];
        if rustix::io::retry_on_intr(|| poll(&mut awaited, None)).is_ok() && awaited[0].revents().is_empty() {
            let _ = rustix::process::kill_process(self.courier, Signal::KILL);
        }
    }

    fn hear<T: DeserializeOwned>(&mut self) -> Result<T> {
        let answer = self.orders.as_mut().and_then(|orders| orders.wait().ok()?);
        answer.unwrap_or_else(|| {
            let hint = "its files are kept, and the next call starts it again";
            Err(Error::new("backend_lost", "the process that carries the sandbox's backend has ended", hint))
        })
    }

    fn ask(&mut self, order: &Order) -> Result<Answer> {
        self.orders.iter_mut().for_each(|orders| orders.send(order));
        self.hear()
    }

    /// Whether it has no process but the supervisor, and would be quick to start again.
    pub fn is_idle(&mut self) -> bool {
        matches!(self.ask(&Order::Count), Ok(Answer::Idle))
    }

    /// When this returns, the commands stand still and the workspace here has all that they wrote.
    pub fn pause(&mut self) -> Result<()> {
        self.ask(&Order::Pause).map(drop)
    }

    /// They go on, with what has been written to the workspace meanwhile.
    pub fn resume(&mut self) -> Result<()> {
        self.ask(&Order::Resume).map(drop)
    }

    /// Fails where the sandbox was lost before this, and says why.
    pub fn end(&mut self) -> Result<()> {
        if self.orders.is_none() {
            return Ok(());
        }
        let outcome = self.ask(&Order::End).map(drop);
        self.orders = None;
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.courier), WaitOptions::empty()));
        outcome
    }
}

impl Drop for Away {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
