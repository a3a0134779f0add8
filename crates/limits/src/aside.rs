//! Work in a process of its own, for what would block the caller or change its cgroup or namespaces.

use std::io::{self, PipeReader};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions};
use sandtree_sys::process::{Namespaces, fork};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Dropping this ends the process.
pub(crate) struct Aside<T> {
    process: Pid,
    answer: PipeReader,
    kind: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Aside<T> {
    /// `work` has none of the caller's descriptors.
    pub fn start(work: impl FnOnce() -> T) -> io::Result<Self> {
        let (answer, answering) = io::pipe()?;
        let reply = || i32::from(serde_json::to_writer(io::BufWriter::new(&answering), &work()).is_err());
        Ok(Self { process: fork(Namespaces::empty(), &[answering.as_raw_fd()], reply)?, answer, kind: PhantomData })
    }

    pub fn is_done(&self) -> bool {
        poll(&mut [PollFd::new(&self.answer, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub fn wait(self) -> io::Result<T> {
        Ok(serde_json::from_reader(io::BufReader::new(&self.answer))?)
    }
}

impl<T> Drop for Aside<T> {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.process, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.process), WaitOptions::empty()));
    }
}
