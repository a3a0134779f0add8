//! Asks the kernel which Landlock it has, so that all of it can be made a hard requirement.

use std::io;

const CREATE_RULESET_VERSION: libc::c_uint = 1;

/// The kernel's Landlock ABI version, or an error where Landlock is missing or switched off.
pub fn abi_version() -> io::Result<i32> {
    // SAFETY: with the version flag the kernel requires a null pointer and size 0, and touches no memory.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, CREATE_RULESET_VERSION)
    };
    crate::check(version).map(|version| version as i32)
}
