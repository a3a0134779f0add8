//! Spreads the steps of a start over the processor's cores.
//!
//! The scheduler leaves a new process on its parent's core for longer than a whole start takes, so steps that were
//! meant to overlap would take turns. Only speed depends on this, so a failure is passed over.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The cores that this process may use, and the same without the one that it is on.
fn allowed() -> Option<(CpuSet, CpuSet)> {
    let all = sched_getaffinity(None).ok().filter(|all| all.count() > 1)?;
    let mut others = all;
    others.unset(Some(sched_getcpu()).filter(|&core| core < CpuSet::MAX_CPU)?);
    Some((all, others))
}

/// Moves this process to another core, and leaves its own to the child that it has just made.
pub fn step_aside() {
    if let Some((all, others)) = allowed() {
        let _ = sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &all));
    }
}

/// Keeps `helper` off this core for good, so it must start no process.
pub(crate) fn send_aside(helper: Pid) {
    if let Some((_, others)) = allowed() {
        let _ = sched_setaffinity(Some(helper), &others);
    }
}
