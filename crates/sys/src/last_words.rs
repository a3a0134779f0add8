//! Turns a crash, a signal or a delay into an exit status, for a process whose status is a verdict.
//!
//! These are sandtree's only signal handlers. They write fixed words and exit.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

const LATE: &[u8] = b"sandtree: error[hook_late]: the hook did not reach a verdict in time\n\
                      hint: try a smaller command, or a narrower folder\n";
const FAILED: &[u8] = b"sandtree: error[hook_failed]: the hook crashed, or was ended\n\
                        hint: try a simpler command; `sandtree wire --check` tries the hook\n";

const SIGNALS: [libc::c_int; 12] = [
    libc::SIGALRM,
    libc::SIGABRT,
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGTERM,
    libc::SIGINT,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGXCPU,
];

static STATUS: AtomicI32 = AtomicI32::new(0);

extern "C" fn leave(signal: libc::c_int) {
    let words = if signal == libc::SIGALRM { LATE } else { FAILED };
    // SAFETY: `write` may be called in a handler, and reads only `words`.
    unsafe { libc::write(libc::STDERR_FILENO, words.as_ptr().cast(), words.len()) };
    crate::process::exit_now(STATUS.load(Ordering::Relaxed));
}

/// The status for any end but the process's own.
pub fn set_status(status: u8) {
    STATUS.store(status.into(), Ordering::Relaxed);
}

/// From now on the process ends with `status` on a panic, a stack overflow or a fatal signal, and after `deadline`.
pub fn arm(status: u8, deadline: Duration) -> io::Result<()> {
    set_status(status);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        leave(libc::SIGABRT);
    }));
    // SAFETY: `sigaction` is integers and an optional function pointer, for which all zeroes is a valid value.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = leave as extern "C" fn(libc::c_int) as usize;
    // The standard library has given this thread a second stack, for its own report of an overflow.
    action.sa_flags = libc::SA_ONSTACK;
    for signal in SIGNALS {
        // SAFETY: the handler makes only calls that are safe in one, and does not return.
        crate::check(unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) })?;
    }
    crate::signals::unblock_all()?;
    // A time of zero would stop the timer.
    let deadline = deadline.max(Duration::from_micros(1));
    let it_value = libc::timeval {
        tv_sec: deadline.as_secs().min(i32::MAX as u64) as _,
        tv_usec: deadline.subsec_micros().into(),
    };
    let timer = libc::itimerval { it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 }, it_value };
    // SAFETY: the kernel reads one `itimerval`, and writes nothing through a null pointer.
    crate::check(unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) }).map(drop)
}
