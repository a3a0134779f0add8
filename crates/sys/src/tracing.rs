//! Holds a thread still with ptrace. Unlike with SIGSTOP, its parent sees nothing, and it goes on if we die.

use std::io;

use rustix::process::Pid;

pub struct Held {
    thread: Pid,
    /// Once it has stopped: the signal that it was about to get, or 0.
    signal: Option<i32>,
}

fn request(request: libc::c_uint, thread: Pid, data: i32) -> io::Result<()> {
    // SAFETY: the requests made here take no address, and take `data` by value.
    crate::check(unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw_pid(), 0usize, data as usize) })
        .map(drop)
}

impl Held {
    /// It stops at once, or when it next leaves the kernel.
    pub fn new(thread: Pid) -> io::Result<Self> {
        request(libc::PTRACE_SEIZE as _, thread, 0)?;
        let held = Self { thread, signal: None };
        request(libc::PTRACE_INTERRUPT as _, thread, 0).map(|()| held)
    }

    /// Whether it has stopped, or ended.
    pub fn is_still(&mut self) -> bool {
        if self.signal.is_none() {
            let mut status = 0;
            // SAFETY: the call writes one integer, which lives across it.
            let found = unsafe { libc::waitpid(self.thread.as_raw_pid(), &mut status, libc::WNOHANG | libc::__WALL) };
            let is_delivery = found > 0 && libc::WIFSTOPPED(status) && status >> 16 == 0;
            self.signal = (found != 0).then(|| if is_delivery { libc::WSTOPSIG(status) } else { 0 });
        }
        self.signal.is_some()
    }
}

impl Drop for Held {
    /// One that has never stopped cannot be let go, and stays held until this process ends.
    fn drop(&mut self) {
        self.is_still();
        let _ = request(libc::PTRACE_DETACH as _, self.thread, self.signal.unwrap_or(0));
    }
}
