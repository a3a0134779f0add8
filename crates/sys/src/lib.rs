//! The system calls that no safe crate offers. This is the only crate of sandtree that may use `unsafe`.
//!
//! It holds mechanism only: which namespaces, filters and mounts to use is decided by its callers.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("sandtree runs on Linux, on x86-64 and AArch64");

pub mod cores;
pub mod disk;
pub mod file_events;
pub mod folder_events;
pub mod landlock;
pub mod last_words;
pub mod memory;
pub mod mount;
pub mod network;
pub mod process;
mod raw;
pub mod seccomp;
pub mod shepherd;
pub mod signals;
pub mod stat;
pub mod tracing;
pub mod witness;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn check<T: Copy + Into<i64>>(returned: T) -> io::Result<T> {
    if returned.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}
