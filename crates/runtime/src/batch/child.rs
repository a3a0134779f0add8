//! The processes that a conductor forks, each with a channel to it: workers and landlords.

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal, WaitOptions};
use sandtree_error::{Context, Result};
use sandtree_protocol::Channel;
use sandtree_sys::process::{Namespaces, fork};
use sandtree_sys::signals::unblock_all;

/// It is in a group of its own, so that no signal from the terminal reaches it.
pub(super) struct Child {
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    pub channel: Channel,
}

impl Child {
    pub fn start(keep: &[RawFd], work: impl FnOnce(UnixStream) -> bool) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().doing(|| "start a process")?;
        let keep = [keep, &[theirs.as_raw_fd()]].concat();
        let live = || i32::from(!(rustix::process::setsid().is_ok() && unblock_all().is_ok() && work(theirs)));
        let pid = fork(Namespaces::empty(), &keep, live).doing(|| "start a process")?;
        Ok(Self { pid: Some(pid), channel: Channel::new(ours) })
    }

    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both);
    }

    pub fn kill(&self) {
        if let Some(pid) = self.pid {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }

    pub fn reap(&mut self) {
        if let Some(pid) = self.pid.take() {
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
        }
    }

    pub fn dismiss(mut self) {
        self.hang_up();
        self.reap();
    }
}
