//! Calls that change nothing, and whose answers show how the calling process is confined.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const SO_NETNS_COOKIE: libc::c_int = 71;

/// Names the network namespace that `socket` was made in. The kernel gives no number twice in one boot.
pub fn network_of(socket: BorrowedFd) -> io::Result<u64> {
    let (mut cookie, mut size) = (0u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `cookie`, and both live across the call.
    crate::check(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_NETNS_COOKIE, (&raw mut cookie).cast(), &mut size)
    })?;
    Ok(cookie)
}

/// TIOCSTI on no descriptor. The kernel answers EBADF, so any other answer is a filter's.
pub fn type_into_nothing() -> io::Result<()> {
    // SAFETY: -1 is never a descriptor, so the call fails before its argument is read.
    crate::check(unsafe { libc::ioctl(-1, libc::TIOCSTI, std::ptr::null::<u8>()) }).map(drop)
}
