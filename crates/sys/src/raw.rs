//! For processes that share their parent's memory, and with it the C library's `errno`.

use rustix::io::Errno;

/// A system call that leaves `errno` alone.
///
/// # Safety
///
/// The arguments must be valid for that call.
pub(crate) unsafe fn raw_call(number: libc::c_long, [a, b, c, d]: [usize; 4]) -> Result<(), Errno> {
    let result: isize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is the kernel's calling convention, and the caller answers for the arguments.
    unsafe {
        std::arch::asm!("syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this is the kernel's calling convention, and the caller answers for the arguments.
    unsafe {
        std::arch::asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            options(nostack));
    }
    if result < 0 { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(()) }
}
