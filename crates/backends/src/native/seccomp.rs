//! The system calls that a sandbox may not make, each with its reason. The filter and its test come from this table.
//!
//! It is a short deny list: namespaces and the lack of capabilities are the boundary, and this closes the doors that
//! they leave open or that most kernel attacks come through.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, ENOSYS, EPERM, c_long};
use sandtree_sys::seccomp::{Instruction, LISTENER_MARK};

#[derive(Clone, Copy, PartialEq, Eq)]
enum When {
    Always,
    /// The low half of this argument has this value.
    Is(u32, u32),
    /// The low half of this argument has one of these bits.
    HasAny(u32, u32),
}

struct Rule {
    syscall: c_long,
    when: When,
    errno: i32,
    reason: &'static str,
}

const fn deny(syscall: c_long, reason: &'static str) -> Rule {
    Rule { syscall, when: When::Always, errno: EPERM, reason }
}

/// Programs take ENOSYS as a cue to fall back on an older call.
const fn absent(syscall: c_long, reason: &'static str) -> Rule {
    Rule { errno: ENOSYS, ..deny(syscall, reason) }
}

const fn deny_when(syscall: c_long, when: When, reason: &'static str) -> Rule {
    Rule { when, ..deny(syscall, reason) }
}

const NEW_USER: When = When::HasAny(0, libc::CLONE_NEWUSER as u32);

/// Lifted by `nested`.
const NESTING: &[Rule] = &[
    deny_when(libc::SYS_unshare, NEW_USER, "a new user namespace would give capabilities back"),
    deny_when(libc::SYS_clone, NEW_USER, "a new user namespace would give capabilities back"),
    deny(libc::SYS_setns, "no other namespace is the sandbox's to enter"),
];

const RULES: &[Rule] = &[
    absent(libc::SYS_clone3, "its flags are in memory, where a filter cannot see them"),
    deny(libc::SYS_keyctl, "keyrings can hold the host's credentials"),
    deny(libc::SYS_add_key, "keyrings can hold the host's credentials"),
    deny(libc::SYS_request_key, "it can run a helper on the host"),
    deny_when(
        libc::SYS_socket,
        When::Is(0, libc::AF_VSOCK as u32),
        "it reaches a hypervisor past the network namespace",
    ),
    deny_when(libc::SYS_ioctl, When::Is(1, libc::TIOCSTI as u32), "it types into a terminal"),
    deny_when(libc::SYS_ioctl, When::Is(1, libc::TIOCLINUX as u32), "it pastes into a console"),
    absent(libc::SYS_io_uring_setup, "its operations pass no filter"),
    deny(libc::SYS_bpf, "a common way into the kernel"),
    deny(libc::SYS_perf_event_open, "it can observe the host, and is a common way into the kernel"),
    deny(libc::SYS_userfaultfd, "it makes races in the kernel easy to win"),
    deny(libc::SYS_syslog, "the kernel's log is the host's"),
    deny(libc::SYS_open_by_handle_at, "a handle names a file without a path"),
];

const RENAMES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    RENAMEAT,
    libc::SYS_renameat2,
];

#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const RENAMEAT: c_long = 38;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Numbers from here on are the x32 calling convention's.
const X32: u32 = 0x4000_0000;

/// Each denied call as its number, arguments that it is denied with, its errno and the reason.
pub fn denied_syscalls() -> impl Iterator<Item = (c_long, [u32; 6], i32, &'static str)> {
    NESTING.iter().chain(RULES).map(|rule| {
        let mut arguments = [0; 6];
        if let When::Is(index, value) | When::HasAny(index, value) = rule.when {
            arguments[index as usize] = value;
        }
        (rule.syscall, arguments, rule.errno, rule.reason)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Renames {
    Notify,
    Allow,
}

/// What becomes of a call that makes a user namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nesting {
    Allow,
    Deny,
    /// The supervisor denies it, and can then tell the user why. A limit in the kernel holds whatever it answers.
    Notify,
}

/// What becomes of a call that gives a file to another owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owners {
    Real,
    /// It succeeds and does nothing. A root that is the only user could otherwise install few packages.
    Pretend,
}

const CHOWNS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
];

pub(super) fn program(renames: Renames, nesting: Nesting, owners: Owners) -> Vec<Instruction> {
    let instruction = |code: u32, k, jt, jf| Instruction { code: code as u16, jt, jf, k };
    let load = |offset: u32| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let jump = |test: u32, value: u32, if_so, if_not| instruction(BPF_JMP | test, value, if_so, if_not);
    let answer = |action: u32| instruction(BPF_RET, action, 0, 0);
    let fail = |errno: i32| answer(libc::SECCOMP_RET_ERRNO | errno as u32);
    // Offsets into `seccomp_data`, on a little-endian machine.
    let (number, architecture, argument) = (load(0), load(4), |index: u32| load(16 + 8 * index));
    let allow = answer(libc::SECCOMP_RET_ALLOW);

    // Other calling conventions number their calls differently, so they get none at all.
    let mut program = vec![
        architecture,
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        fail(ENOSYS),
        number,
        jump(BPF_JGE, X32, 0, 1),
        fail(ENOSYS),
    ];
    for rule in NESTING.iter().filter(|_| nesting != Nesting::Allow).chain(RULES) {
        let is_told = nesting == Nesting::Notify && rule.when == NEW_USER && renames == Renames::Notify;
        let refuse = if is_told { answer(libc::SECCOMP_RET_USER_NOTIF) } else { fail(rule.errno) };
        let body = match rule.when {
            When::Always => vec![refuse],
            When::Is(index, value) => vec![argument(index), jump(BPF_JEQ, value, 0, 1), refuse, number],
            When::HasAny(index, bits) => vec![argument(index), jump(BPF_JSET, bits, 0, 1), refuse, number],
        };
        program.push(jump(BPF_JEQ, rule.syscall as u32, 0, body.len() as u8));
        program.extend(body);
    }
    for &syscall in RENAMES.iter().filter(|_| renames == Renames::Notify) {
        let body = [argument(5), jump(BPF_JEQ, LISTENER_MARK, 1, 0), answer(libc::SECCOMP_RET_USER_NOTIF), allow];
        program.push(jump(BPF_JEQ, syscall as u32, 0, body.len() as u8));
        program.extend(body);
    }
    for &syscall in CHOWNS.iter().filter(|_| owners == Owners::Pretend) {
        program.extend([jump(BPF_JEQ, syscall as u32, 0, 1), fail(0)]);
    }
    program.push(allow);
    program
}
