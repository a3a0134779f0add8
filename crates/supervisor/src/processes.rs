//! Finds the processes below another, from `/proc`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;

use rustix::process::{Pid, Signal, kill_process};
use sandtree_files::ByteString;
use sandtree_protocol::MAX_LEFTOVERS;
use sandtree_sys::stat::Stat;

use crate::script::PREFIX;

/// Signals every descendant of `top`, apart from those in `spared` and theirs. Gives whether there were any.
pub fn signal_descendants(top: Pid, spared: &[Pid], signal: Signal) -> bool {
    let found = descendants(top, spared);
    // One may have ended since the scan.
    found.iter().for_each(|&pid| _ = kill_process(pid, signal));
    !found.is_empty()
}

/// Each before its children.
fn descendants(top: Pid, spared: &[Pid]) -> Vec<Pid> {
    let (mut children, mut found) = (children_by_parent(), Vec::new());
    let mut pending = children.remove(&top).unwrap_or_default();
    pending.retain(|pid| !spared.contains(pid));
    while let Some(pid) = pending.pop() {
        found.push(pid);
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}

/// The first processes below `top`, each with the start of its command.
pub fn describe_descendants(top: Pid) -> Vec<(i32, ByteString)> {
    let describe = |pid: Pid| {
        let mut words = Vec::new();
        File::open(format!("/proc/{pid}/cmdline")).ok()?.take(MAX_LEFTOVERS.1 as u64).read_to_end(&mut words).ok()?;
        let line: Vec<u8> = words.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
        // A subshell has the arguments of the script's shell, which start with our own wrapper.
        let is_subshell = line.windows(PREFIX.len()).any(|word| word == PREFIX.as_bytes());
        Some((
            pid.as_raw_pid(),
            if is_subshell { "a subshell of the script".into() } else { line.trim_ascii_end().into() },
        ))
    };
    let mut described: Vec<_> = descendants(top, &[]).into_iter().filter_map(describe).take(MAX_LEFTOVERS.0).collect();
    described.sort();
    described
}

/// The child of pid 1 that `process` is below.
pub fn top_ancestor(process: Pid) -> Option<Pid> {
    let parent = |pid: &Pid| Stat::of(pid).ok()?.parent().filter(|&parent| parent != Pid::INIT);
    std::iter::successors(Some(process), parent).last()
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let (mut children, is_init) = (HashMap::<Pid, Vec<Pid>>::new(), rustix::process::getpid() == Pid::INIT);
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        let Ok(stat) = Stat::of(pid) else { continue };
        // Where no shepherd can adopt it, an orphan is still known by the session that its shepherd leads.
        let leader = stat.session_leader().filter(|&leader| leader != pid && !is_init);
        if let Some(parent) = stat.parent().map(|parent| leader.filter(|_| parent == Pid::INIT).unwrap_or(parent)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&pid| pid > 0)?)
}
