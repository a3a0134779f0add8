//! `mount_setattr`, which adds restrictions to a mount without having to repeat the ones it has.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    ThisMount,
    /// The mount and every mount below it.
    Subtree,
}

/// Sets `flags` on `mount` and cuts it off from mount propagation.
///
/// With `owners`, files show their owners as that user namespace maps them. The mount must still be detached for that.
pub fn restrict(mount: BorrowedFd, flags: MountAttrFlags, reach: Reach, owners: Option<BorrowedFd>) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: u64::from(flags.bits()) | owners.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: owners.map_or(0, |namespace| namespace.as_raw_fd() as u64),
    };
    let at = libc::AT_EMPTY_PATH | if reach == Reach::Subtree { libc::AT_RECURSIVE } else { 0 };
    let size = size_of::<libc::mount_attr>();
    // SAFETY: the path is a terminated string, and `size` bytes at `attributes` are readable across the call.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), at, &attributes, size) };
    crate::check(result).map(drop)
}
