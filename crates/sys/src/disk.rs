//! Lets the disk work on many files at once, ahead of the `fsync` that waits for each.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Starts writing `file` out, and returns at once. It promises nothing about durability.
pub fn start_writing(file: &File) -> io::Result<()> {
    // SAFETY: the call takes only integers.
    crate::check(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) }).map(drop)
}
