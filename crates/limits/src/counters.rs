//! Tells from the kernel's counters that a limit has bitten a sandbox, and whose limit that was.
//!
//! The kernel counts a kill or a refused fork where the process is, and says less about the cgroup that caused it. Where
//! more than one fits, all are given.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::hierarchy::Version;
use crate::{Cgroups, Controller};

/// For each controller: how often it has bitten the sandbox itself (`None`), and how often each bound was reached.
#[derive(Clone, Debug, Default)]
pub struct Counters(BTreeMap<(Controller, Option<usize>), u64>);

impl Counters {
    /// These, unless none were taken.
    pub fn or<'a>(&'a self, other: &'a Self) -> &'a Self {
        if self.0.is_empty() { other } else { self }
    }
}

impl Cgroups {
    pub fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        for controller in Controller::ALL {
            let limiting = self.limiting(controller);
            let Some(branch) = self.branch(controller).filter(|_| !limiting.is_empty()) else { continue };
            let version = branch.place.means.version();
            // Some are counted where the controller is, and some where the process is.
            let own = [branch.folder(), branch.leaf()].iter().map(|it| count(it, bitten(controller, version))).sum();
            counters.0.insert((controller, None), own);
            for (at, folder) in limiting {
                counters.0.insert((controller, Some(at)), count(&folder, reached(controller, version)));
            }
        }
        counters
    }

    /// The bounds whose limit of `controller` has bitten between two readings, outermost first.
    pub fn hit(&self, controller: Controller, before: &Counters, now: &Counters) -> Vec<usize> {
        let has_risen = |at| now.0.get(&(controller, at)) > before.0.get(&(controller, at));
        let limiting = self.limiting(controller);
        let is_hit = |at: usize, folder: &Path| match controller {
            // Reaching it often only frees caches, or kills in another sandbox.
            Controller::Memory => has_risen(None) && has_risen(Some(at)),
            Controller::Cpus => has_risen(Some(at)),
            Controller::Pids => has_risen(Some(at)) || (has_risen(None) && has_been_full(folder)),
        };
        let hit: Vec<usize> = limiting.iter().filter(|(at, folder)| is_hit(*at, folder)).map(|(at, _)| *at).collect();
        // A limit that is not sandtree's is told as the nearest one.
        let nearest = limiting.last().filter(|_| hit.is_empty() && has_risen(None));
        nearest.map_or(hit, |(at, _)| vec![*at])
    }
}

/// Files, each with the key of a line in it, or with none for its only number.
type Sources = &'static [(&'static str, &'static str)];

/// What rises in a sandbox's own cgroup, whichever limit above it was the cause.
fn bitten(controller: Controller, version: Version) -> Sources {
    match (controller, version) {
        (Controller::Memory, Version::V1) => &[("memory.oom_control", "oom_kill ")],
        (Controller::Memory, Version::V2) => &[("memory.events", "oom_kill ")],
        (Controller::Cpus, _) => &[("cpu.stat", "nr_throttled ")],
        (Controller::Pids, _) => &[("pids.events", "max ")],
    }
}

/// What rises in the cgroup whose own limit was reached.
fn reached(controller: Controller, version: Version) -> Sources {
    match (controller, version) {
        (Controller::Memory, Version::V1) => &[("memory.failcnt", ""), ("memory.memsw.failcnt", "")],
        (Controller::Memory, Version::V2) => &[("memory.events.local", "oom ")],
        (Controller::Cpus, _) => &[("cpu.stat", "nr_throttled ")],
        // A kernel that has this file counts a refused fork only here, and not where the process is.
        (Controller::Pids, _) => &[("pids.events.local", "max ")],
    }
}

fn count(folder: &Path, sources: Sources) -> u64 {
    sources.iter().filter_map(|(file, key)| number(&folder.join(file), key)).sum()
}

fn number(file: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

/// A kernel that keeps no peak leaves it open.
fn has_been_full(folder: &Path) -> bool {
    number(&folder.join("pids.peak"), "").is_none_or(|peak| Some(peak) >= number(&folder.join("pids.max"), ""))
}
