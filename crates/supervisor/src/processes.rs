//! Finds the processes below another, from `/proc`.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// Signals every descendant of `top`, apart from those in `spared` and theirs. Gives whether there were any.
pub fn signal_descendants(top: Pid, spared: &[Pid], signal: Signal) -> bool {
    let mut children = children_by_parent();
    let mut pending = children.remove(&top).unwrap_or_default();
    pending.retain(|pid| !spared.contains(pid));
    let found = !pending.is_empty();
    while let Some(pid) = pending.pop() {
        // It may have ended since the scan.
        let _ = kill_process(pid, signal);
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}

/// The child of pid 1 that `process` is below.
pub fn top_ancestor(process: Pid) -> Option<Pid> {
    let parent =
        |pid: &Pid| parent_in(&fs::read(format!("/proc/{pid}/stat")).ok()?).filter(|&parent| parent != Pid::INIT);
    std::iter::successors(Some(process), parent).last()
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        if let Some(parent) = fs::read(entry.path().join("stat")).ok().and_then(|stat| parent_in(&stat)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&pid| pid > 0)?)
}

/// The process chooses its own name, so fields are counted from the last parenthesis.
fn parent_in(stat: &[u8]) -> Option<Pid> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    parse_pid(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_parent() {
        assert_eq!(parent_in(b"7 (x) S 99 \xff) S 3 7 7"), Pid::from_raw(3));
    }
}
