//! One round of an event loop: which descriptors to wait for, and what each of them means.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

pub struct Waiting<'fd, T> {
    descriptors: Vec<PollFd<'fd>>,
    tokens: Vec<T>,
}

impl<T> Default for Waiting<'_, T> {
    fn default() -> Self {
        Self { descriptors: Vec::new(), tokens: Vec::new() }
    }
}

impl<'fd, T> Waiting<'fd, T> {
    pub fn add(&mut self, fd: BorrowedFd<'fd>, interest: PollFlags, token: T) {
        self.descriptors.push(PollFd::from_borrowed_fd(fd, interest));
        self.tokens.push(token);
    }

    /// The tokens of the descriptors that are ready, in the order in which they were added.
    pub fn until(mut self, deadline: Option<Instant>) -> io::Result<Vec<T>> {
        let left = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut self.descriptors, left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = self.descriptors.iter().map(|descriptor| !descriptor.revents().is_empty());
        Ok(self.tokens.into_iter().zip(ready).filter_map(|(token, is_ready)| is_ready.then_some(token)).collect())
    }
}
