//! The process between a supervisor and one command.
//!
//! It leads the command's session and adopts its orphans, so all that the command starts stays below it, whatever
//! groups and sessions those processes make. It ends when the last of them has.
//!
//! It shares its caller's memory, which makes it a tenth of the cost of a fork. So nothing that it runs may allocate,
//! lock or set `errno`: it makes only raw system calls.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitId, WaitIdOptions, WaitOptions};

use crate::raw::raw_call;

const STACK_BYTES: usize = 32 * 1024;

/// The shell for a script with no `#!` line.
const SHELL: &std::ffi::CStr = c"/bin/sh";

pub struct Command {
    pub path: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    pub cwd: CString,
    pub umask: u32,
    /// Whether standard output is a pty, whose foreground the command is to have.
    pub has_terminal: bool,
    /// Whom it runs as, where that is not the caller.
    pub user: Option<User>,
}

#[derive(Clone)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl User {
    /// For this process alone: the C library would go through threads that are not its own.
    fn assume(&self) -> Result<(), Errno> {
        let (uid, gid) = (self.uid as usize, self.gid as usize);
        // SAFETY: the kernel reads as many groups as the vector has, and it lives across the call.
        unsafe { raw_call(libc::SYS_setgroups, [self.groups.len(), self.groups.as_ptr().expose_provenance(), 0, 0]) }?;
        [(libc::SYS_setresgid, gid), (libc::SYS_setresuid, uid)].into_iter().try_for_each(|(call, id)| {
            // SAFETY: neither call takes a pointer.
            unsafe { raw_call(call, [id, id, id, 0]) }
        })
    }
}

/// What a shepherd writes to its pipe. Where one holds an errno, the command has not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// The command's pid, which is also its process group.
    Started(i32),
    CannotStart(i32),
    CannotEnter(i32),
    CannotExecute(i32),
    Suspended,
    /// Just before `Ended`: the most that any one process has had in memory, in KiB.
    Peak(i32),
    /// With its wait status.
    Ended {
        status: i32,
        left_processes: bool,
    },
}

impl Report {
    pub const SIZE: usize = 8;

    fn encode(self) -> [u8; Self::SIZE] {
        let (kind, value) = match self {
            Self::Started(pid) => (0, pid),
            Self::CannotStart(errno) => (1, errno),
            Self::CannotEnter(errno) => (2, errno),
            Self::CannotExecute(errno) => (3, errno),
            Self::Suspended => (4, 0),
            Self::Peak(size) => (7, size),
            Self::Ended { status, left_processes } => (5 + u64::from(left_processes), status),
        };
        (kind << 32 | u64::from(value as u32)).to_ne_bytes()
    }

    pub fn decode(bytes: [u8; Self::SIZE]) -> Self {
        let word = u64::from_ne_bytes(bytes);
        match (word >> 32, word as i32) {
            (0, pid) => Self::Started(pid),
            (1, errno) => Self::CannotStart(errno),
            (2, errno) => Self::CannotEnter(errno),
            (3, errno) => Self::CannotExecute(errno),
            (4, _) => Self::Suspended,
            (7, size) => Self::Peak(size),
            (kind, status) => Self::Ended { status, left_processes: kind != 5 },
        }
    }
}

/// All that the shepherd and the starting command use. The caller changes none of it.
struct Shared {
    command: Command,
    arguments: Vec<*const c_char>,
    shell_arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    streams: [RawFd; 3],
    reports: RawFd,
    /// The top of the stack on which the command starts.
    command_stack: *mut c_void,
    exec_errno: AtomicI32,
}

/// The caller reaps it. Dropped before that, its memory is leaked.
pub struct Shepherd {
    pid: Pid,
    memory: ManuallyDrop<(Box<Shared>, Vec<MaybeUninit<u128>>)>,
}

impl Shepherd {
    /// `streams` become descriptors 0 to 2, and must be none of those. The caller has every signal blocked.
    pub fn start(command: Command, streams: [BorrowedFd; 3], reports: BorrowedFd) -> io::Result<Self> {
        let pointers = |strings: &[CString]| {
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>()
        };
        let mut stacks = Vec::<MaybeUninit<u128>>::with_capacity(2 * STACK_BYTES / size_of::<u128>());
        let [command_stack, own_stack] =
            [1, 2].map(|number| stacks.as_mut_ptr().wrapping_byte_add(number * STACK_BYTES).cast());
        let arguments = pointers(&command.arguments);
        let shared = Box::new(Shared {
            shell_arguments: [&[SHELL.as_ptr(), command.path.as_ptr()], &arguments[command.arguments.len().min(1)..]]
                .concat(),
            arguments,
            environment: pointers(&command.environment),
            command,
            streams: streams.map(|stream| stream.as_raw_fd()),
            reports: reports.as_raw_fd(),
            command_stack,
            exec_errno: AtomicI32::new(0),
        });
        let argument = (&raw const *shared).cast_mut().cast();
        // SAFETY: the stack is aligned, and it and `shared` are freed only once the shepherd has been reaped. The
        // shepherd has its own descriptors, and keeps to the rule at the top of this module.
        let pid = unsafe { libc::clone(lead, own_stack, libc::CLONE_VM | libc::SIGCHLD, argument) };
        Ok(Self {
            pid: Pid::from_raw(crate::check(pid)?).ok_or(Errno::CHILD)?,
            memory: ManuallyDrop::new((shared, stacks)),
        })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }
}

impl Drop for Shepherd {
    fn drop(&mut self) {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        // A shepherd that was killed before it could report may have left a command that is still on its stack.
        let has_started = self.memory.0.exec_errno.load(Ordering::Acquire) != STARTING;
        if has_started && matches!(process::waitid(WaitId::Pid(self.pid), peek), Err(Errno::CHILD)) {
            // SAFETY: the shepherd has been reaped and the command has left this memory, so nothing uses it again.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
    }
}

/// In `exec_errno`, while the command is on its way to `execve`.
const STARTING: i32 = -1;

extern "C" fn lead(shared: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Shared` that outlives this process.
    let shared = unsafe { &*shared.cast::<Shared>() };
    // SAFETY: this process has its own copy of the descriptor, and never closes it.
    let pipe = unsafe { BorrowedFd::borrow_raw(shared.reports) };
    let report = |report: Report| _ = rustix::io::write(pipe, &report.encode());
    match begin(shared) {
        Ok(command) => tend(command, shared.command.has_terminal, report),
        Err(failure) => report(failure),
    }
    0
}

fn begin(shared: &Shared) -> Result<Pid, Report> {
    let Shared { command, .. } = shared;
    take_session(shared).map_err(|errno| Report::CannotStart(errno.raw_os_error()))?;
    process::umask(Mode::from_raw_mode(command.umask));
    process::chdir(command.cwd.as_c_str()).map_err(|errno| Report::CannotEnter(errno.raw_os_error()))?;
    shared.exec_errno.store(STARTING, Ordering::Release);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this process until the child has called `execve` or ended. This wrapper sets
    // `errno` only when no process can be made, and then at worst changes a message of the caller's.
    let pid = unsafe { libc::clone(enter, shared.command_stack, flags, std::ptr::from_ref(shared).cast_mut().cast()) };
    match (shared.exec_errno.swap(0, Ordering::AcqRel), Pid::from_raw(pid.max(0))) {
        (_, None) => Err(Report::CannotStart(libc::EAGAIN)),
        (STARTING, Some(pid)) => Ok(pid),
        (errno, pid) => Err(process::waitpid(pid, WaitOptions::empty())
            .map_or(Report::CannotStart(errno), |_| Report::CannotExecute(errno))),
    }
}

fn take_session(shared: &Shared) -> Result<(), Errno> {
    // SAFETY: this process has its own copies of these descriptors until it closes them below.
    let [stdin, stdout, stderr] = shared.streams.map(|stream| unsafe { BorrowedFd::borrow_raw(stream) });
    // SAFETY: it takes no argument. gVisor answers 0, which rustix would take for a process id.
    unsafe { raw_call(libc::SYS_setsid, [0; 4]) }?;
    crate::process::adopt_orphans()?;
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    if shared.command.has_terminal {
        process::ioctl_tiocsctty(stdout)?;
    }
    let kept = shared.reports as usize;
    [(3, kept - 1), (kept + 1, i32::MAX as usize)].into_iter().filter(|(first, last)| first <= last).try_for_each(
        |(first, last)| {
            // SAFETY: this closes only this process's copies, whose owners never run here.
            unsafe { raw_call(libc::SYS_close_range, [first, last, 0, 0]) }
        },
    )
}

extern "C" fn enter(shared: *mut c_void) -> c_int {
    // SAFETY: `begin` passes a `Shared` that is not freed while `exec_errno` says that we are starting.
    let shared = unsafe { &*shared.cast::<Shared>() };
    // Neither can fail for a fresh child of a session leader, short of the terminal having gone.
    let _ = process::setpgid(None, None);
    if shared.command.has_terminal {
        let _ = rustix::termios::tcsetpgrp(rustix::stdio::stdout(), process::getpid());
    }
    let no_signal = 0u64;
    // SAFETY: the kernel reads one signal set of the stated size.
    let _ = unsafe {
        raw_call(
            libc::SYS_rt_sigprocmask,
            [libc::SIG_SETMASK as usize, (&raw const no_signal).expose_provenance(), 0, 8],
        )
    };
    let execute = |path: *const c_char, arguments: &[*const c_char]| {
        let words = [
            path.expose_provenance(),
            arguments.as_ptr().expose_provenance(),
            shared.environment.as_ptr().expose_provenance(),
            0,
        ];
        // SAFETY: the path is a terminated string, and both arrays hold such strings and end in null.
        unsafe { raw_call(libc::SYS_execve, words) }
    };
    let assumed = shared.command.user.as_ref().map_or(Ok(()), User::assume);
    let failure = match assumed.and_then(|()| execute(shared.command.path.as_ptr(), &shared.arguments)) {
        Err(Errno::NOEXEC) => execute(SHELL.as_ptr(), &shared.shell_arguments),
        failure => failure,
    };
    shared.exec_errno.store(failure.err().unwrap_or(Errno::IO).raw_os_error(), Ordering::Release);
    127
}

fn tend(command: Pid, has_terminal: bool, report: impl Fn(Report)) {
    report(Report::Started(command.as_raw_pid()));
    loop {
        match process::wait(WaitOptions::UNTRACED) {
            Ok(Some((pid, status))) if pid == command && !status.stopped() => {
                let left_processes = has_children();
                peak_of_children().into_iter().for_each(|size| report(Report::Peak(size)));
                report(Report::Ended { status: status.as_raw(), left_processes });
            }
            Ok(Some((pid, _))) if pid == command && has_terminal => report(Report::Suspended),
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

fn peak_of_children() -> Option<i32> {
    // SAFETY: `rusage` is plain integers, for which all zeroes is a valid value.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    let words = [libc::RUSAGE_CHILDREN as usize, (&raw mut usage).expose_provenance(), 0, 0];
    // SAFETY: the kernel writes one `rusage`, which lives across the call.
    unsafe { raw_call(libc::SYS_getrusage, words) }.ok()?;
    usage.ru_maxrss.try_into().ok()
}

fn has_children() -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            result => return result.is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_survive_the_pipe() {
        let ended = |left_processes| Report::Ended { status: -7, left_processes };
        for report in
            [Report::Started(9), Report::CannotEnter(2), Report::Suspended, Report::Peak(5), ended(true), ended(false)]
        {
            assert_eq!(Report::decode(report.encode()), report);
        }
    }
}
