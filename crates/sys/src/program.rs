//! Starts a program in a process group of its own, without copying the caller's memory.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::Pid;

const STACK_BYTES: usize = 64 * 1024;

struct Start {
    path: *const c_char,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    terminal: Option<c_int>,
    errno: AtomicI32,
}

/// Runs `path` with the caller's descriptors 0 to 2 and no signal blocked.
///
/// `terminal` is the one of those descriptors whose foreground the program takes; the caller then blocks SIGTTOU.
pub fn spawn(path: &CStr, arguments: &[CString], environment: &[CString], terminal: Option<c_int>) -> io::Result<Pid> {
    let pointers = |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).chain([std::ptr::null()]).collect();
    let start = Start {
        path: path.as_ptr(),
        arguments: pointers(arguments),
        environment: pointers(environment),
        terminal,
        errno: AtomicI32::new(0),
    };
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this thread until the child has called `execve` or ended, so `start` and the
    // aligned `stack` outlive its use of them. `enter` makes only system calls.
    let pid = unsafe { libc::clone(enter, top.cast(), flags, (&raw const start).cast_mut().cast()) };
    let pid = Pid::from_raw(crate::check(pid)?).ok_or_else(|| io::Error::other("clone returned no process"))?;
    match start.errno.load(Ordering::Relaxed) {
        0 => Ok(pid),
        errno => {
            rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty())?;
            Err(io::Error::from_raw_os_error(errno))
        }
    }
}

extern "C" fn enter(start: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a pointer to a `Start` that it keeps alive while it is suspended.
    let start = unsafe { &*start.cast::<Start>() };
    // Neither call can fail for a fresh child of a session leader, short of the terminal having gone.
    let _ = rustix::process::setpgid(None, None);
    if let Some(terminal) = start.terminal {
        // SAFETY: `tcsetpgrp` takes only integers.
        unsafe { libc::tcsetpgrp(terminal, rustix::process::getpid().as_raw_pid()) };
    }
    let _ = crate::signals::unblock_all();
    // SAFETY: the path is a terminated string, and both arrays hold such strings and end in null.
    unsafe { libc::execve(start.path, start.arguments.as_ptr(), start.environment.as_ptr()) };
    start.errno.store(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO), Ordering::Relaxed);
    127
}
