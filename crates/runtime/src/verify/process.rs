//! The layers that every process in a sandbox carries: by a new process's word, and by the kernel's for pid 1.

use rustix::process::Pid;
use sandtree_error::{Context, Result};
use sandtree_protocol::Observed;
use sandtree_protocol::probe::{Finding, Probe};

use super::{Fence, inconclusive};
use crate::Sandbox;
use crate::demands::{Demands, Fences};

const CAPABILITY_SETS: [&str; 5] = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"];
const SECCOMP_FILTER: u64 = 2;

pub(super) fn observe(sandbox: &Sandbox) -> Result<Observed> {
    match sandbox.probe(&[Probe::Observe])?[..] {
        [Finding::Observed(observed)] => Ok(observed),
        _ => Err(inconclusive("it does not say how it is confined")),
    }
}

pub(super) fn fences(observed: &Observed, demands: &Demands, init: Pid) -> Result<[Fence; 3]> {
    let status =
        std::fs::read(format!("/proc/{}/status", init.as_raw_pid())).doing(|| "look at the sandbox's pid 1")?;
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        u64::from_str_radix(value.trim(), 16).ok()
    };
    let (most, intact) = match demands.fences {
        Fences::Image(most) => (most, "no capability but over its own files and processes, and no_new_privs is set"),
        _ => (0, "no capability, and no_new_privs is set"),
    };
    let is_within = |set: &&str| field(set).is_some_and(|bits| bits & !most == 0);
    let has_none = demands.has_fit_capabilities(observed) && CAPABILITY_SETS.iter().all(is_within);
    let privileges = [
        (!has_none, "it has capabilities, or could gain them"),
        (!observed.has_no_new_privs || field("NoNewPrivs") != Some(1), "no_new_privs is not set"),
    ];
    let seccomp = [
        (field("Seccomp") != Some(SECCOMP_FILTER), "pid 1 has no filter"),
        (!observed.seccomp_denies, "a call that it lists was not denied"),
    ];
    let landlock = [(!observed.landlock_denies, "it did not deny a device node in /dev/shm")];
    Ok([
        Fence::new("privileges", true, &privileges, intact),
        Fence::new("seccomp", true, &seccomp, "a call that it lists was denied"),
        Fence::new("landlock", demands.landlock, &landlock, "it denied a device node in /dev/shm"),
    ])
}
