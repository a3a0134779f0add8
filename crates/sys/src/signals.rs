//! Signals as readable events, so that nothing runs in signal context.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::Signal;

/// The kernel's signal set: bit `n - 1` stands for signal `n`.
type Mask = u64;

fn change_mask(how: libc::c_int, mask: Mask) -> io::Result<()> {
    let no_old_mask = std::ptr::null_mut::<Mask>();
    // SAFETY: the kernel reads one `Mask` of the stated size, and writes nothing through a null pointer.
    crate::check(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &mask, no_old_mask, size_of::<Mask>()) })
        .map(drop)
}

pub fn block_all() -> io::Result<()> {
    change_mask(libc::SIG_SETMASK, Mask::MAX)
}

pub fn unblock_all() -> io::Result<()> {
    change_mask(libc::SIG_SETMASK, 0)
}

/// Stops this process until it is continued, though SIGTSTP is blocked. Returns at once where no shell controls it.
pub fn stop_as_from_terminal() -> io::Result<()> {
    let mask = 1 << (libc::SIGTSTP - 1);
    rustix::process::kill_process(rustix::process::getpid(), Signal::TSTP)?;
    change_mask(libc::SIG_UNBLOCK, mask)?;
    change_mask(libc::SIG_BLOCK, mask)
}

/// Gives `signal` its default action. An ignored signal would stay ignored across `exec`.
pub fn restore_default(signal: libc::c_int) {
    // The kernel's `sigaction`, all zeroes. The C library would refuse the two signals that it keeps for itself.
    let (default, no_old_action) = ([0u64; 4], std::ptr::null_mut::<u64>());
    // SAFETY: the default action installs no code, and the kernel reads at most 32 bytes. Numbers that cannot be
    // changed give an error, and need no change.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, no_old_action, size_of::<Mask>()) };
}

/// Makes a write to a closed pipe an error, as it is when a Rust program starts.
pub fn ignore_closed_pipes() {
    // SAFETY: ignoring a signal installs no code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

/// Whether this process was told to ignore `signal`, as `nohup` does for SIGHUP.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: `sigaction` is integers and an optional function pointer, for which all zeroes is a valid value.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with a null new action the call only writes the current one into `action`.
    unsafe { libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// A descriptor that is readable while one of its signals is pending. Those are blocked for as long as it lives.
pub struct Signals {
    fd: OwnedFd,
    mask: Mask,
}

impl Signals {
    pub fn new(signals: &[Signal]) -> io::Result<Self> {
        let mask = signals.iter().fold(0, |mask: Mask, signal| mask | 1 << (signal.as_raw() - 1));
        change_mask(libc::SIG_BLOCK, mask)?;
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the kernel reads one `Mask` of the stated size.
        let fd = crate::check(unsafe { libc::syscall(libc::SYS_signalfd4, -1, &mask, size_of::<Mask>(), flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self { fd: unsafe { OwnedFd::from_raw_fd(fd as i32) }, mask })
    }

    /// Takes one pending signal.
    pub fn take(&self) -> Option<Signal> {
        let mut info = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.fd, &mut info).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes([info[0], info[1], info[2], info[3]]))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        while self.take().is_some() {}
        let _ = change_mask(libc::SIG_UNBLOCK, self.mask);
    }
}
