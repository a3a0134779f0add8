//! The three limits that cgroups enforce, and the files that hold them in each version of cgroups.

use std::fmt::Display;
use std::path::Path;
use std::{fs, io};

use sandtree_error::Error;
use sandtree_policy::Limits;
use serde::{Deserialize, Serialize};

use crate::Bound;
use crate::hierarchy::Version;

/// The time over which processor time is shared out, in microseconds.
const PERIOD: u64 = 100_000;

/// The supervisor and one call's shepherd, which the user's count leaves out. Those of descendants are counted, or each
/// fork would add to the limit.
const OWN_PROCESSES: u64 = 2;

/// The kernel rounds a memory limit down to whole pages, and none is larger than this.
const PAGE: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Controller {
    Memory,
    Cpus,
    Pids,
}

impl Controller {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Cpus, Self::Pids];

    /// The policy's key.
    pub fn key(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpus => "cpus",
            Self::Pids => "pids",
        }
    }

    pub(crate) fn kernel_name(self) -> &'static str {
        if self == Self::Cpus { "cpu" } else { self.key() }
    }

    /// In bytes, thousandths of a core, or tasks.
    pub(crate) fn amount(self, limits: &Limits) -> Option<u64> {
        match self {
            Self::Memory => limits.memory.map(|size| size.0),
            Self::Cpus => limits.cpus.map(|cpus| cpus.0),
            Self::Pids => limits.pids.map(|count| count + OWN_PROCESSES),
        }
    }

    pub(crate) fn is_in(self, bounds: &[Bound]) -> bool {
        bounds.iter().any(|bound| self.amount(&bound.limits).is_some())
    }

    pub(crate) fn unenforceable(self, why: impl Display, hint: impl Into<String>) -> Error {
        Error::new("limit_unenforceable", format!("cannot enforce the {} limit: {why}", self.key()), hint)
    }

    /// The [`amount`](Self::amount) that the cgroup `folder` is limited to, if any.
    pub(crate) fn read(self, version: Version, folder: &Path) -> Option<u64> {
        let number = |file: &str, field| {
            fs::read_to_string(folder.join(file)).ok()?.split_whitespace().nth(field)?.parse::<u64>().ok()
        };
        match (self, version) {
            (Self::Memory, Version::V1) => number("memory.limit_in_bytes", 0),
            (Self::Memory, Version::V2) => number("memory.max", 0),
            (Self::Cpus, Version::V1) => {
                (number("cpu.cfs_quota_us", 0)? * 1000).checked_div(number("cpu.cfs_period_us", 0)?)
            }
            (Self::Cpus, Version::V2) => (number("cpu.max", 0)? * 1000).checked_div(number("cpu.max", 1)?),
            (Self::Pids, _) => number("pids.max", 0),
        }
    }

    /// Limits the cgroup `folder`, and reads the limit back.
    pub(crate) fn set(self, version: Version, folder: &Path, amount: u64) -> Result<(), Error> {
        let write = |file: &str, text: String| write(&folder.join(file), &text);
        let quota = || amount * (PERIOD / 1000);
        let written = match (self, version) {
            (Self::Memory, Version::V1) => write("memory.limit_in_bytes", amount.to_string()),
            (Self::Memory, Version::V2) => write("memory.max", amount.to_string()),
            (Self::Cpus, Version::V1) => write("cpu.cfs_period_us", PERIOD.to_string())
                .and_then(|()| write("cpu.cfs_quota_us", quota().to_string())),
            (Self::Cpus, Version::V2) => write("cpu.max", format!("{} {PERIOD}", quota())),
            (Self::Pids, _) => write("pids.max", amount.to_string()),
        };
        let hint = "the kernel must have this controller in full, and an outer limit must not be lower";
        written.map_err(|cause| self.unenforceable(format!("{} refuses it: {cause}", folder.display()), hint))?;
        let rounding = if self == Self::Memory { PAGE } else { 0 };
        if !self.read(version, folder).is_some_and(|found| found <= amount && amount - found <= rounding) {
            return Err(self.unenforceable(format!("{} did not keep it", folder.display()), hint));
        }
        if self == Self::Memory { bar_swap(version, folder, amount) } else { Ok(()) }
    }
}

/// Without this, what passes the memory limit would go to swap.
fn bar_swap(version: Version, folder: &Path, amount: u64) -> Result<(), Error> {
    let (file, most) = match version {
        Version::V1 => (folder.join("memory.memsw.limit_in_bytes"), amount),
        Version::V2 => (folder.join("memory.swap.max"), 0),
    };
    let is_kept =
        || fs::read_to_string(&file).is_ok_and(|text| text.trim().parse().is_ok_and(|kept: u64| kept <= most));
    let has_swap = || fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1);
    if (write(&file, &most.to_string()).is_ok() && is_kept()) || !has_swap() {
        return Ok(());
    }
    let why = "this machine has swap, and its kernel does not count swap by cgroup";
    Err(Controller::Memory.unenforceable(why, "boot with swapaccount=1, or turn swap off"))
}

/// Never creates the file, so a missing one is reported as such.
pub(crate) fn write(file: &Path, text: &str) -> io::Result<()> {
    io::Write::write_all(&mut fs::File::options().write(true).open(file)?, text.as_bytes())
}
