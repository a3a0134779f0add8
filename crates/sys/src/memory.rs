//! Memory that is not the heap: mapped files, another process's strings, and this process's arguments.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use rustix::process::Pid;

/// A read-only view of one of sandtree's own state files, which are replaced whole and never rewritten in place.
pub struct Mapped(memmap2::Mmap);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the file is in the 0700 state folder, where no writer changes a file that has its final name.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }
}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Reads a terminated path from the memory of `process`.
pub fn read_path(process: Pid, address: u64) -> io::Result<Vec<u8>> {
    // A read that crosses into an unmapped page fails whole, so none crosses a multiple of this.
    const CHUNK: usize = 256;
    let mut path = Vec::new();
    while path.len() < libc::PATH_MAX as usize {
        let at = (address as usize).wrapping_add(path.len());
        let mut buffer = [0u8; CHUNK];
        let length = CHUNK - at % CHUNK;
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: at as *mut libc::c_void, iov_len: length };
        // SAFETY: `local` covers part of `buffer`; the kernel resolves `remote` in the other process.
        let read = unsafe { libc::process_vm_readv(process.as_raw_pid(), &local, 1, &remote, 1, 0) };
        crate::check(read as i64)?;
        match buffer[..length].iter().position(|&byte| byte == 0) {
            Some(end) => return Ok([&path, &buffer[..end]].concat()),
            None => path.extend_from_slice(&buffer[..length]),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
}

/// Lets go of what only the start needed: free heap, and the mapped pages of this program's code. Those that are used
/// again come back from the page cache.
pub fn shed_startup() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    #[cfg(target_env = "gnu")]
    // SAFETY: the call only returns free memory to the kernel.
    unsafe {
        libc::malloc_trim(0)
    };
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let length = (end.addr() - start.addr()) & !0xffff;
    // SAFETY: the linker puts only read-only sections of the file there, which are read again unchanged.
    unsafe { libc::madvise(start.cast_mut().cast(), length, libc::MADV_DONTNEED) };
}

/// The place where the kernel put this process's arguments, once they and the environment have been wiped.
#[derive(Clone)]
pub struct Title(Range<usize>);

impl Title {
    /// Zeroes the arguments and the environment, so that no process forked from here holds the user's variables.
    pub fn wipe() -> io::Result<Self> {
        crate::process::require_one_thread()?;
        let stat = crate::stat::Stat::of("self")?;
        let bounds: Vec<usize> = (48..=51).filter_map(|number| stat.field(number)).collect();
        let [arguments @ (1..), arguments_end, environment @ (1..), environment_end] = bounds[..] else {
            return Err(io::Error::other("/proc/self/stat does not say where the arguments are"));
        };
        for area in [arguments..arguments_end, environment..environment_end] {
            // SAFETY: the kernel reports these as ranges of this process's writable stack. Rust copies from them and
            // keeps no reference into them, there is no other thread, and zeroes are valid empty C strings.
            unsafe { std::ptr::write_bytes(area.start as *mut u8, 0, area.len()) };
        }
        Ok(Self(arguments..arguments_end))
    }

    /// Sets what `ps` shows, cut to the room that the arguments took.
    pub fn set(&self, title: &str) {
        let mut padded = title.as_bytes().to_vec();
        padded.resize(self.0.len().saturating_sub(1), 0);
        // SAFETY: `wipe` established that the range is ours to write, and its last byte stays zero.
        unsafe { std::ptr::copy_nonoverlapping(padded.as_ptr(), self.0.start as *mut u8, padded.len()) };
    }
}
