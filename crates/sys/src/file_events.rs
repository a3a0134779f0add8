//! Learns by name what changes in the upper folders of an overlay, through fanotify.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use crate::folder_events::{group, mark};

/// Before this, a write through an overlay is not reported on the upper file.
const OLDEST_KERNEL: (u32, u32) = (6, 8);

/// The kernel's default for the queue. A writer that outruns us must not keep us here.
const MAX_EVENTS: usize = 16_384;

const METADATA: usize = size_of::<libc::fanotify_event_metadata>();

/// A record's header and the id of the file system, which come before the handle.
const BEFORE_HANDLE: usize = 12;

/// The type and the bytes of a folder's handle.
#[derive(PartialEq, Eq, Hash)]
pub struct FolderId(Vec<u8>);

pub struct FileEvents(OwnedFd);

#[repr(C)]
struct Handle {
    length: u32,
    kind: i32,
    bytes: [u8; libc::MAX_HANDLE_SZ as usize],
}

fn kernel() -> Option<(u32, u32)> {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().ok()?.split(|character: char| !character.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Whether a watch on an upper folder hears of the writes through its overlay.
pub fn reach_upper_folders() -> bool {
    kernel() >= Some(OLDEST_KERNEL)
}

impl FileEvents {
    pub fn new() -> io::Result<Self> {
        if !reach_upper_folders() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        group(libc::FAN_REPORT_DFID_NAME).map(Self)
    }

    pub fn watch(&self, folder: BorrowedFd) -> io::Result<FolderId> {
        let entries = libc::FAN_CREATE | libc::FAN_DELETE | libc::FAN_MOVE | libc::FAN_ONDIR;
        let files = libc::FAN_MODIFY | libc::FAN_ATTRIB | libc::FAN_CLOSE_WRITE | libc::FAN_EVENT_ON_CHILD;
        mark(&self.0, folder, entries | files)?;
        let (mut handle, mut mount) = (Handle { length: libc::MAX_HANDLE_SZ as u32, kind: 0, bytes: [0; _] }, 0i32);
        let (folder, flags) = (folder.as_raw_fd(), libc::AT_EMPTY_PATH);
        // SAFETY: the path is a terminated string, and `handle` is a `file_handle` with the room that it states.
        crate::check(unsafe {
            libc::syscall(libc::SYS_name_to_handle_at, folder, c"".as_ptr(), &raw mut handle, &raw mut mount, flags)
        })?;
        Ok(FolderId([&handle.kind.to_ne_bytes(), &handle.bytes[..handle.length as usize]].concat()))
    }

    /// Each entry that has changed since this was last asked; a folder itself is `.`. `None` where some were lost.
    pub fn take(&self) -> Option<Vec<(FolderId, Vec<u8>)>> {
        let (mut buffer, mut entries) = ([0u8; 8192], Vec::new());
        while entries.len() <= 2 * MAX_EVENTS {
            let mut rest = match rustix::io::read(&self.0, &mut buffer) {
                Ok(count) => &buffer[..count],
                Err(Errno::AGAIN) => return entries.into_iter().collect(),
                Err(_) => return None,
            };
            while let Some(length) = rest.first_chunk() {
                let event;
                (event, rest) = rest.split_at_checked((u32::from_ne_bytes(*length) as usize).max(METADATA))?;
                entries.push(entry(event));
            }
        }
        None
    }
}

/// The event that says the queue was full has none.
fn entry(event: &[u8]) -> Option<(FolderId, Vec<u8>)> {
    let (length, rest) = event.get(METADATA + BEFORE_HANDLE..)?.split_first_chunk()?;
    let (handle, name) = rest.split_at_checked(size_of::<i32>() + u32::from_ne_bytes(*length) as usize)?;
    let name = name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
    Some((FolderId(handle.to_vec()), name.to_vec()))
}
