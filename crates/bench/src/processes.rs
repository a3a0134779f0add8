//! The processes of the benchmark's sandboxes, as `/proc` shows them. Nothing here sends a signal.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Result;

const QUIET: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(PartialEq)]
pub struct Process {
    pid: u32,
    parent: u32,
    is_asleep: bool,
    /// Processor time so far, in user space and in the kernel.
    ticks: [u64; 2],
}

impl Process {
    /// `None` once it has ended.
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The name before these fields may hold spaces and brackets.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let state = *fields.first().filter(|&&state| state != "Z")?;
        let ticks = [fields.get(11)?.parse().ok()?, fields.get(12)?.parse().ok()?];
        Some(Self { pid, parent: fields.get(1)?.parse().ok()?, is_asleep: state == "S", ticks })
    }

    /// In hundredths of a second.
    pub fn ticks(&self) -> u64 {
        self.ticks.iter().sum()
    }

    /// Its PSS without the pages of files, which the kernel can take back.
    pub fn anonymous(&self) -> std::io::Result<u64> {
        size_of_process(self.pid, "Pss_Anon:")
    }

    pub fn pss(&self) -> std::io::Result<u64> {
        pss_of(self.pid)
    }
}

/// The proportional set size in bytes. Only root may ask that of a process that is not dumpable.
pub fn pss_of(pid: u32) -> std::io::Result<u64> {
    size_of_process(pid, "Pss:")
}

fn size_of_process(pid: u32, field: &str) -> std::io::Result<u64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let size = rollup.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")?.trim().parse().ok());
    size.map(|kib: u64| kib * 1024).ok_or_else(|| std::io::Error::other("smaps_rollup has no Pss"))
}

fn all_pids() -> Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// Only for a pid namespace of the benchmark's own.
pub fn with_argument(last: &str) -> Result<Vec<u32>> {
    let end = format!("\0{last}\0");
    Ok(all_pids()?
        .filter(|pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(end.as_bytes())))
        .collect())
}

/// The keepers, whose current folder is in `state`, and all their descendants.
pub fn of_sandboxes(state: &Path) -> Result<Vec<Process>> {
    of_sandboxes_and(state, None)
}

/// The same with `other`, and its descendants.
pub fn of_sandboxes_and(state: &Path, other: Option<u32>) -> Result<Vec<Process>> {
    let is_keeper =
        |process: &Process| fs::read_link(format!("/proc/{}/cwd", process.pid)).is_ok_and(|cwd| cwd.starts_with(state));
    let (mut found, mut others): (Vec<_>, Vec<_>) =
        all_pids()?.filter_map(Process::read).partition(|it| Some(it.pid) == other || is_keeper(it));
    while let Some(child) = others.iter().position(|other| found.iter().any(|parent| parent.pid == other.parent)) {
        found.push(others.remove(child));
    }
    Ok(found)
}

/// Returns when each of those has ended, or has slept for a while.
pub fn wait_until_idle(state: &Path) -> Result<()> {
    let start = Instant::now();
    let mut before = of_sandboxes(state)?;
    while start.elapsed() < PATIENCE {
        sleep(QUIET);
        let now = of_sandboxes(state)?;
        if now == before && now.iter().all(|process| process.is_asleep) {
            return Ok(());
        }
        before = now;
    }
    Err(format!("sandtree was still busy in the background after {PATIENCE:?}").into())
}
