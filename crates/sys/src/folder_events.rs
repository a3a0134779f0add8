//! Learns that an entry of some folder was added, removed or renamed, through fanotify.
//!
//! inotify would do as well, but its limits are shared with the user's editors, which many sandboxes would starve.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub struct FolderEvents(OwnedFd);

/// `report` says how events name their subject.
pub(crate) fn group(report: libc::c_uint) -> io::Result<OwnedFd> {
    let flags = libc::FAN_CLASS_NOTIF | libc::FAN_CLOEXEC | libc::FAN_NONBLOCK | report;
    // SAFETY: the call takes only integers.
    let fd = crate::check(unsafe { libc::fanotify_init(flags, 0) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(crate) fn mark(group: &OwnedFd, folder: BorrowedFd, events: u64) -> io::Result<()> {
    let (group, folder) = (group.as_raw_fd(), folder.as_raw_fd());
    // SAFETY: the path is a terminated string.
    crate::check(unsafe { libc::fanotify_mark(group, libc::FAN_MARK_ADD, events, folder, c".".as_ptr()) }).map(drop)
}

impl FolderEvents {
    pub fn new() -> io::Result<Self> {
        group(libc::FAN_REPORT_DIR_FID).map(Self)
    }

    pub fn watch(&self, folder: BorrowedFd) -> io::Result<()> {
        mark(&self.0, folder, libc::FAN_CREATE | libc::FAN_DELETE | libc::FAN_MOVE | libc::FAN_ONDIR)
    }

    /// Whether anything has happened since this was last asked.
    pub fn take_any(&self) -> bool {
        let mut buffer = [0u8; 4096];
        // The queue holds fewer events than this many reads take, and a busy folder must not keep us here.
        (0..1024).take_while(|_| rustix::io::read(&self.0, &mut buffer).is_ok()).count() > 0
    }
}
