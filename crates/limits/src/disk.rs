//! Watches what a live sandbox has written against a threshold.
//!
//! A glance at the file system's free space is one system call. Only when that has moved is the sandbox measured, by
//! another process and for a bounded share of the time.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::aside::Aside;
use crate::usage::{self, Usage};

/// The time between two glances.
const GLANCE: Duration = Duration::from_millis(50);

/// How often a measurement that is under way is asked for its result.
const COLLECT: Duration = Duration::from_millis(2);

/// The rest after a measurement, as a multiple of the processor time that it took. The shorter is for when the file system has
/// lost enough room for the threshold to have been passed. The longer finds writes that others' deletions mask.
const SHORT_REST: u32 = 3;
const LONG_REST: u32 = 50;

/// A measurement that takes less is made at the end of every call.
const CHEAP: Duration = Duration::from_millis(50);

/// What a sandbox that is over its limit may still write, since removing files can itself take room.
const SLACK: u64 = 1 << 20;

struct Measurement {
    process: Aside<Usage>,
    free: u64,
}

pub struct DiskWatch {
    top: PathBuf,
    init: Pid,
    baseline: u64,
    limit: u64,
    /// The limit, unless the sandbox started above it.
    threshold: u64,
    written: u64,
    /// The file system's free bytes as the last measurement began, when that ended, and what it took.
    free: u64,
    measured: Instant,
    cost: Duration,
    under_way: Option<Measurement>,
    due: Instant,
}

impl DiskWatch {
    /// Measures `top`, of which `baseline` bytes do not count. Without one, all that is there now is the baseline.
    pub fn new(top: PathBuf, init: Pid, limit: u64, baseline: Option<u64>) -> io::Result<Self> {
        let free = free_bytes(&top);
        let Usage { bytes: size, effort: cost } = usage::start(&top, None)?.wait()?;
        let baseline = baseline.unwrap_or(size);
        let written = size.saturating_sub(baseline);
        let threshold = if written > limit { written + SLACK } else { limit };
        let (measured, due) = (Instant::now(), Instant::now() + GLANCE);
        Ok(Self { top, init, baseline, limit, threshold, written, free, measured, cost, under_way: None, due })
    }

    pub fn baseline(&self) -> u64 {
        self.baseline
    }

    /// In bytes, as last measured.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Whether the sandbox must be stopped. One that started above its limit may run for as long as it does not grow.
    pub fn is_passed(&self) -> bool {
        self.written > self.threshold
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// Does what is due, and never waits.
    pub fn attend(&mut self) {
        if Instant::now() < self.due {
            return;
        }
        if self.under_way.is_none() {
            let free = free_bytes(&self.top);
            let rest = if self.may_be_passed(free) { SHORT_REST } else { LONG_REST };
            if free != self.free && self.measured.elapsed() >= self.cost * rest {
                self.begin(free);
            }
        } else if self.under_way.as_ref().is_some_and(|measurement| measurement.process.is_done()) {
            self.collect();
        }
        self.due = Instant::now() + if self.under_way.is_some() { COLLECT } else { GLANCE };
    }

    /// For the end of a call: waits for a fresh measurement, unless that is slow and can hardly change the verdict.
    pub fn catch_up(&mut self) {
        let free = free_bytes(&self.top);
        if self.cost < CHEAP || self.may_be_passed(free) || self.written > self.limit {
            self.begin(free);
            self.collect();
        }
    }

    fn may_be_passed(&self, free: u64) -> bool {
        self.written.saturating_add(self.free.saturating_sub(free)) > self.threshold
    }

    /// One that cannot be made is tried again at the next glance.
    fn begin(&mut self, free: u64) {
        self.under_way = usage::start(&self.top, Some(self.init)).ok().map(|process| Measurement { process, free });
    }

    fn collect(&mut self) {
        let Some(Measurement { process, free }) = self.under_way.take() else { return };
        let Ok(Usage { bytes, effort }) = process.wait() else { return };
        self.written = bytes.saturating_sub(self.baseline);
        (self.free, self.measured, self.cost) = (free, Instant::now(), effort);
        let allowed = if self.written > self.limit { self.written + SLACK } else { self.limit };
        self.threshold = self.threshold.min(allowed);
    }
}

fn free_bytes(folder: &std::path::Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(0, |fs| fs.f_bfree.saturating_mul(fs.f_frsize))
}
