//! Forking without `exec`, which is how the keeper and the supervisor start in well under a millisecond.
//!
//! Forking is refused in a process that has threads, so a child may allocate and lock like any program.

use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
pub use rustix::thread::UnshareFlags as Namespaces;

const PANICKED: i32 = 101;

pub(crate) fn require_one_thread() -> io::Result<()> {
    // A thread that has been joined is still listed for a moment.
    for _ in 0..1000 {
        // The folder has two links of its own and one for each thread.
        if rustix::fs::stat("/proc/self/task")?.st_nlink == 3 {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Err(io::Error::other("a process with several threads cannot fork safely"))
}

/// Runs `child` in a copy of this process, in new `namespaces`, and ends that process with what it returns.
///
/// The copy holds descriptors 0 to 2 and those in `keep`. `child` must use and drop no other that it captured.
pub fn fork(namespaces: Namespaces, keep: &[RawFd], child: impl FnOnce() -> i32) -> io::Result<Pid> {
    require_one_thread()?;
    let sharing = Namespaces::FILES | Namespaces::FS | Namespaces::SYSVSEM;
    let flags = libc::c_ulong::from((namespaces & Namespaces::all().difference(sharing)).bits());
    // SAFETY: without CLONE_VM and a stack this is `fork`, and there is no other thread whose locks could be copied.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD as libc::c_ulong, 0, 0, 0, 0) };
    if let Some(pid) = Pid::from_raw(crate::check(pid)? as i32) {
        return Ok(pid);
    }
    let status = match close_all_but(keep) {
        Ok(()) => catch_unwind(AssertUnwindSafe(child)).unwrap_or(PANICKED),
        Err(_) => PANICKED,
    };
    exit_now(status)
}

/// Moves this process into new `namespaces`.
pub fn unshare(namespaces: Namespaces) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can invalidate what Rust owns, and that flag is taken out.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces.difference(Namespaces::FILES)) }?)
}

/// Has the orphans among this process's descendants become its children. Gives `false` under an older gVisor, where
/// they go to pid 1 all the same. It makes one raw system call.
pub fn adopt_orphans() -> Result<bool, rustix::io::Errno> {
    match rustix::process::set_child_subreaper(Some(Pid::INIT)) {
        Err(rustix::io::Errno::INVAL) => Ok(false),
        set => set.map(|()| true),
    }
}

/// Lets this process open as many files as it may. With fewer, it only does less at once.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Lets this process run only when a core has nothing else to do.
pub fn yield_to_all() -> io::Result<()> {
    // SAFETY: `sched_param` is plain integers, for which all zeroes is a valid value.
    let parameters: libc::sched_param = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel reads one `sched_param`, which lives across the call.
    crate::check(unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_IDLE, &parameters) }).map(drop)
}

/// Ends this process without flushing buffers or running destructors, which belong to the process it was copied from.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}

fn close_all_but(keep: &[RawFd]) -> io::Result<()> {
    let mut keep: Vec<u32> = keep.iter().map(|&fd| fd as u32).filter(|&fd| fd > 2).collect();
    keep.sort_unstable();
    let mut first = 3;
    // gVisor takes no higher bound, and no descriptor is higher.
    for kept in keep.into_iter().chain([i32::MAX as u32]) {
        if first < kept {
            // SAFETY: the owners of these descriptors are in frames that the forked process never returns to.
            crate::check(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = kept.saturating_add(1);
    }
    Ok(())
}
