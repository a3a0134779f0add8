//! Pauses a live sandbox's commands from outside, without the supervisor's help. Calls that start later run as usual.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use sandtree_sys::stat::Stat;
use sandtree_sys::tracing::Held;

/// How long a thread may stay in the kernel. It stops as it leaves, so it makes no further system call.
const PATIENCE: Duration = Duration::from_millis(250);

/// The commands go on when this is dropped.
#[derive(Default)]
pub struct Pause {
    processes: BTreeSet<i32>,
    held: Vec<Held>,
    /// Those that could not be traced, as when a debugger has them, and that we stopped with a signal.
    signalled: Vec<Pid>,
}

fn numbers(text: &str) -> impl Iterator<Item = Pid> {
    text.split_whitespace().filter_map(|number| Pid::from_raw(number.parse().ok().filter(|&pid| pid > 0)?))
}

fn numbered(folder: &str) -> Vec<Pid> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| numbers(entry.file_name().to_str()?).next())
        .collect()
}

pub fn children(process: Pid) -> Vec<Pid> {
    let list = |thread: Pid| fs::read_to_string(format!("/proc/{process}/task/{thread}/children"));
    // Not every kernel has that list.
    if list(process).is_err() {
        return numbered("/proc")
            .into_iter()
            .filter(|&other| Stat::of(other).is_ok_and(|stat| stat.parent() == Some(process)))
            .collect();
    }
    let lists = numbered(&format!("/proc/{process}/task")).into_iter().flat_map(list);
    lists.flat_map(|list| numbers(&list).collect::<Vec<_>>()).collect()
}

impl Pause {
    /// Pid 1's own children are the shepherds, which write no file and must go on serving.
    pub fn new(init: Pid) -> Self {
        Self::with_orphans(init, &Vec::new)
    }

    /// For where no shepherd can adopt the processes that `orphans` lists.
    pub(crate) fn with_orphans(init: Pid, orphans: &dyn Fn() -> Vec<Pid>) -> Self {
        let (mut pause, mut seen) = (Self::default(), BTreeSet::new());
        loop {
            let count = seen.len();
            let mut pending: Vec<Pid> = children(init).into_iter().flat_map(children).chain(orphans()).collect();
            while let Some(process) = pending.pop() {
                pause.processes.insert(process.as_raw_pid());
                let threads = numbered(&format!("/proc/{process}/task"));
                threads
                    .into_iter()
                    .filter(|thread| seen.insert(thread.as_raw_pid()))
                    .for_each(|thread| pause.hold(process, thread));
                pending.extend(children(process));
            }
            // What was still running during this round may have started something since.
            if seen.len() == count {
                return pause;
            }
            let deadline = Instant::now() + PATIENCE;
            while !pause.held.iter_mut().all(Held::is_still) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
    }

    fn hold(&mut self, process: Pid, thread: Pid) {
        match Held::new(thread) {
            Ok(held) => self.held.push(held),
            Err(_) if Stat::of(thread).ok().is_none_or(|stat| stat.is_stopped() || stat.has_ended()) => {}
            Err(_) => self.signalled.extend(kill_process(process, Signal::STOP).ok().map(|()| process)),
        }
    }

    pub fn has_git(&self) -> bool {
        self.processes
            .iter()
            .any(|process| fs::read(format!("/proc/{process}/comm")).is_ok_and(|name| name.starts_with(b"git")))
    }

    /// The names of the files that a command can write through a mapping.
    pub fn mapped_names(&self) -> BTreeSet<OsString> {
        mapped_by(self.processes.iter().copied())
    }
}

/// The same for all processes below `top`, which go on meanwhile.
pub(crate) fn mapped_names_below(top: Pid) -> BTreeSet<OsString> {
    let mut pending = children(top);
    mapped_by(
        std::iter::from_fn(|| pending.pop().inspect(|&process| pending.extend(children(process)))).map(Pid::as_raw_pid),
    )
}

fn mapped_by(processes: impl Iterator<Item = i32>) -> BTreeSet<OsString> {
    let mut names = BTreeSet::new();
    for maps in processes.flat_map(|process| fs::read(format!("/proc/{process}/maps"))) {
        let is_shared =
            |line: &&[u8]| line.split(|&byte| byte == b' ').nth(1).is_some_and(|rights| rights.ends_with(b"s"));
        let shared = maps.split(|&byte| byte == b'\n').filter(is_shared);
        names.extend(
            shared
                .filter_map(|line| line.rsplit(|&byte| byte == b'/').next())
                .map(|name| OsStr::from_bytes(name).into()),
        );
    }
    names
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.signalled.iter().rev().for_each(|&process| _ = kill_process(process, Signal::CONT));
    }
}
