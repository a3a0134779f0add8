//! Installs a seccomp filter, and answers the calls that it hands to a listener.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub use libc::sock_filter as Instruction;
use rustix::process::Pid;

/// A rename whose unused sixth argument has this value is the listener's own, and is not handed back to it.
pub const LISTENER_MARK: u32 = 0x5a4d_7ee5;

const SYNC_WAKE_UP: libc::c_ulong = 1;

fn load(program: &[Instruction], flags: libc::c_ulong) -> io::Result<i64> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads `program` and the `len` instructions that it points to.
    crate::check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

/// Filters this process and all that it starts. Needs `no_new_privs`.
pub fn install(program: &[Instruction]) -> io::Result<()> {
    load(program, 0).map(drop)
}

/// The receiving end of a filter's notifications.
pub struct Listener(OwnedFd);

/// A system call that waits for the listener.
pub struct Notification {
    pub id: u64,
    pub thread: Option<Pid>,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Listener {
    /// As [`install`], for a filter that notifies. Gives EBUSY where an outer filter already has a listener.
    pub fn install(program: &[Instruction]) -> io::Result<Self> {
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // Since Linux 5.19 a call that the listener has taken can be shielded from ordinary signals.
        let fd = load(program, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|error| {
            if error.raw_os_error() == Some(libc::EINVAL) { load(program, listen) } else { Err(error) }
        })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(fd as i32) };
        // SAFETY: this request takes its flags by value. Before Linux 6.6 it fails, which only costs speed.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self(fd))
    }

    /// Takes the next call. Only call this when the listener is readable.
    pub fn receive(&self) -> io::Result<Notification> {
        // SAFETY: `seccomp_notif` is plain integers, and the kernel requires it zeroed.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`, whose size is part of the request number.
        crate::check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw) })?;
        let thread = Pid::from_raw(raw.pid as i32);
        Ok(Notification { id: raw.id, thread, number: raw.data.nr.into(), arguments: raw.data.args })
    }

    /// Lets the kernel carry out the call as it was made.
    pub fn resume(&self, id: u64) -> io::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.respond(libc::seccomp_notif_resp { id, val: 0, error: 0, flags })
    }

    /// Ends the call with `errno`.
    pub fn fail(&self, id: u64, errno: rustix::io::Errno) -> io::Result<()> {
        self.respond(libc::seccomp_notif_resp { id, val: 0, error: -errno.raw_os_error(), flags: 0 })
    }

    fn respond(&self, response: libc::seccomp_notif_resp) -> io::Result<()> {
        // SAFETY: the request reads one `seccomp_notif_resp`.
        crate::check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) }).map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// `renameat2` with [`LISTENER_MARK`], for the process that would otherwise wait for its own answer.
pub fn rename_unwatched(from: (BorrowedFd, &CStr), to: (BorrowedFd, &CStr), flags: u32) -> io::Result<()> {
    let (from_folder, to_folder) = (from.0.as_raw_fd(), to.0.as_raw_fd());
    let mark = libc::c_long::from(LISTENER_MARK);
    // SAFETY: both names are terminated strings that live across the call.
    crate::check(unsafe {
        libc::syscall(libc::SYS_renameat2, from_folder, from.1.as_ptr(), to_folder, to.1.as_ptr(), flags, mark)
    })
    .map(drop)
}
