//! Watches what has been written under each disk limit that binds a live sandbox.
//!
//! A glance at the file system's free space is one system call. Only when that has moved is the subtree measured, by
//! another process and for a bounded share of the time. Each keeper does so for itself, so none depends on another.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sandtree_error::{Context, Result};

use crate::aside::Aside;
use crate::usage::{self, Member, Usage};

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

/// Up to this, one is also made where it takes less than the call did. Others' deletions can mask what that wrote.
const BEARABLE: Duration = Duration::from_millis(500);

/// What a sandbox that is over its limit may still write, since removing files can itself take room.
const SLACK: u64 = 1 << 20;

const MEASURING: &str = "measure the sandbox's files";

struct Measurement {
    process: Aside<Result<Usage>>,
    free: u64,
}

/// One disk limit, and what the subtree under it has written. All in bytes.
pub struct Budget {
    limit: u64,
    /// The limit, unless the sandbox started above it.
    threshold: u64,
    written: u64,
}

impl Budget {
    /// As last measured.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn is_over(&self) -> bool {
        self.written > self.limit
    }

    /// Whether the sandbox must be stopped. One that started above the limit may run for as long as nothing grows.
    pub fn is_passed(&self) -> bool {
        self.written > self.threshold
    }

    fn learn(&mut self, written: u64) {
        self.written = written;
        self.threshold = self.threshold.min(if self.is_over() { written + SLACK } else { self.limit });
    }
}

pub struct DiskWatch {
    /// Any on the file system.
    folder: PathBuf,
    members: Box<dyn Fn() -> Result<Vec<Member>>>,
    budgets: Vec<Budget>,
    /// The file system's free bytes as the last measurement began, when that ended, and what it took.
    free: u64,
    measured: Instant,
    cost: Duration,
    under_way: Option<Measurement>,
    due: Instant,
}

impl DiskWatch {
    /// What `folder` takes now, in bytes.
    pub fn baseline(folder: &Path) -> Result<u64> {
        let alone = || Ok(vec![Member { folders: vec![folder.to_owned()], baseline: 0, inits: Vec::new(), depth: 1 }]);
        Ok(usage::start(1, &alone).and_then(Aside::wait).doing(|| MEASURING)??.bytes.iter().sum())
    }

    /// `limits` has the outermost first. `members` is asked anew for each measurement, in another process.
    pub fn new(folder: PathBuf, limits: &[u64], members: impl Fn() -> Result<Vec<Member>> + 'static) -> Result<Self> {
        let free = free_bytes(&folder);
        let Usage { bytes, effort: cost } =
            usage::start(limits.len(), &members).and_then(Aside::wait).doing(|| MEASURING)??;
        let mut budgets: Vec<_> =
            limits.iter().map(|&limit| Budget { limit, threshold: u64::MAX, written: 0 }).collect();
        budgets.iter_mut().zip(bytes).for_each(|(budget, written)| budget.learn(written));
        let (measured, due) = (Instant::now(), Instant::now() + GLANCE);
        Ok(Self { folder, members: Box::new(members), budgets, free, measured, cost, under_way: None, due })
    }

    /// In the order of the limits.
    pub fn budgets(&self) -> &[Budget] {
        &self.budgets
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
            let free = free_bytes(&self.folder);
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
    pub fn catch_up(&mut self, call: Duration) {
        let free = free_bytes(&self.folder);
        if self.cost < call.clamp(CHEAP, BEARABLE)
            || self.may_be_passed(free)
            || self.budgets.iter().any(Budget::is_over)
        {
            self.begin(free);
            self.collect();
        }
    }

    fn may_be_passed(&self, free: u64) -> bool {
        let lost = self.free.saturating_sub(free);
        self.budgets.iter().any(|budget| budget.written.saturating_add(lost) > budget.threshold)
    }

    /// One that cannot be made is tried again at the next glance.
    fn begin(&mut self, free: u64) {
        let process = usage::start(self.budgets.len(), &self.members).ok();
        self.under_way = process.map(|process| Measurement { process, free });
    }

    fn collect(&mut self) {
        let Some(Measurement { process, free }) = self.under_way.take() else { return };
        let Ok(Ok(Usage { bytes, effort })) = process.wait() else { return };
        self.budgets.iter_mut().zip(bytes).for_each(|(budget, written)| budget.learn(written));
        (self.free, self.measured, self.cost) = (free, Instant::now(), effort);
    }
}

fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(0, |fs| fs.f_bfree.saturating_mul(fs.f_frsize))
}
