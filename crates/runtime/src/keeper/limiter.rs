//! The keeper's side of the limits: sets them up, watches them, and says which of them a call has hit.
//!
//! All that it says comes from the kernel's counters and its own measurements. Without limits it makes no system call.

use std::time::Instant;

use rustix::process::{Pid, Signal};
use sandtree_error::{Error, Result};
use sandtree_limits::{Budget, Cgroups, Controller, Counters, DiskWatch, Victims};
use sandtree_protocol::{Event, Status};

use crate::Sandbox;
use crate::limits::{Holder, Landing, watch_disk};

const KILLED: Event = Event::Ended(Status::Signalled(Signal::KILL.as_raw() as u8));

/// It must outlive the sandbox's processes, since dropping it removes their cgroups.
pub struct Limiter {
    /// Outermost first.
    holders: Vec<Holder>,
    cgroups: Option<Cgroups>,
    /// A shared cgroup has a past, which is not this sandbox's.
    at_start: Counters,
    victims: Option<Victims>,
    disk: Option<DiskWatch>,
    landing: Landing,
}

impl Limiter {
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let holders = sandbox.holders()?;
        let bounds: Vec<_> = holders.iter().map(|holder| holder.bound.clone()).collect();
        let cgroups = Cgroups::create(&bounds, Some(&sandbox.project.roster()))?;
        let at_start = cgroups.as_ref().map(Cgroups::counters).unwrap_or_default();
        Ok(Self { holders, cgroups, at_start, victims: None, disk: None, landing: Landing::new(sandbox) })
    }

    pub fn cgroups(&self) -> Option<&Cgroups> {
        self.cgroups.as_ref()
    }

    /// For when the layers have been made, and no command has run yet.
    pub fn watch(&mut self, sandbox: &Sandbox, init: Pid) -> Result<()> {
        self.victims = self.cgroups.as_ref().and_then(|cgroups| Victims::new(cgroups, init));
        self.disk = watch_disk(sandbox, &self.holders)?;
        Ok(())
    }

    /// For when a call starts. Gives what [`Self::judge`] needs at its end.
    pub fn begin_call(&mut self) -> Counters {
        self.victims.iter_mut().for_each(Victims::expect);
        self.counters()
    }

    fn counters(&self) -> Counters {
        self.cgroups.as_ref().map(Cgroups::counters).unwrap_or_default()
    }

    pub fn due(&self) -> Option<Instant> {
        self.victims.as_ref().and_then(Victims::due).into_iter().chain(self.disk.as_ref().map(DiskWatch::due)).min()
    }

    pub fn attend(&mut self) {
        self.victims.iter_mut().for_each(Victims::attend);
        self.disk.iter_mut().for_each(DiskWatch::attend);
    }

    /// For when a call ends, which may be before the watch has seen what it wrote.
    pub fn catch_up(&mut self, call: std::time::Duration) {
        self.disk.iter_mut().for_each(|disk| disk.catch_up(call));
    }

    /// Whether the whole sandbox must be stopped. A merge into it ends first: that needs git inside, and takes room
    /// twice only until the child is dropped.
    pub fn is_disk_passed(&self) -> bool {
        self.disk.iter().flat_map(DiskWatch::budgets).any(Budget::is_passed) && !self.landing.is_under_way()
    }

    /// The last events of a call that would otherwise end with `last`: each limit that it hit, and then its result.
    pub fn judge(&self, before: &Counters, last: Event) -> Vec<Event> {
        let (before, now) = (before.or(&self.at_start), self.counters());
        let [memory, cpus, pids] = Controller::ALL.map(|controller| self.hit(controller, before, &now));
        let cpus = cpus.filter(|_| last != Event::Ended(Status::Exited(0)));
        let is_killed = (memory.is_some() || self.is_disk_passed()) && last != Event::Ended(Status::TimedOut);
        let hits = [memory, pids, cpus, self.disk_hit()].into_iter().flatten().map(Event::Limited);
        hits.chain([if is_killed { KILLED } else { last }]).collect()
    }

    /// Why a sandbox that has had no call yet is gone, where a limit is the reason.
    pub fn starved(&self) -> Option<Error> {
        let now = self.counters();
        [Controller::Memory, Controller::Pids].into_iter().find_map(|it| self.hit(it, &self.at_start, &now))
    }

    fn hit(&self, controller: Controller, before: &Counters, now: &Counters) -> Option<Error> {
        let key = controller.key();
        let name = |at: usize| {
            let holder = &self.holders[at];
            let limits = holder.bound.limits;
            let amount = match controller {
                Controller::Memory => limits.memory?.to_string(),
                Controller::Cpus => limits.cpus?.to_string(),
                Controller::Pids => limits.pids?.to_string(),
            };
            Some(format!("the {key} limit of {amount}{}", whose(holder)))
        };
        let hit = self.cgroups.as_ref()?.hit(controller, before, now);
        let limit = hit.into_iter().rev().filter_map(name).reduce(|one, other| format!("{one} or {other}"))?;
        let raise =
            format!("a sandbox keeps its limits, and shares them with its forks; create one with a higher --{key}");
        Some(match controller {
            Controller::Memory => Error::new(
                "limit_memory",
                format!("{limit} was reached, and a process was killed"),
                raise + "; files in /dev/shm count as memory",
            ),
            Controller::Cpus => Error::new("limit_cpus", format!("{limit} slowed the command down"), raise),
            Controller::Pids => Error::new(
                "limit_pids",
                format!("{limit} was reached, and a process or thread could not start"),
                raise + "; `sandtree stop` ends what earlier calls left running",
            ),
        })
    }

    fn disk_hit(&self) -> Option<Error> {
        let limits = self.holders.iter().filter_map(|holder| Some((holder, holder.bound.limits.disk?)));
        let over = limits.zip(self.disk.as_ref()?.budgets()).filter(|(_, budget)| budget.is_over());
        // Of equals this gives the last, which is the nearest.
        let ((holder, limit), budget) = over.max_by_key(|(_, budget)| budget.is_passed())?;
        let (limit, written) = (format!("disk limit of {limit}{}", whose(holder)), budget.written().div_ceil(1 << 20));
        let message = match (budget.is_passed(), &holder.ancestor) {
            (true, _) => format!("the {limit} was passed, with {written}M, so the sandbox's processes were ended"),
            (false, None) => format!("the sandbox is still over its {limit}, with {written}M"),
            (false, Some(_)) => format!("the {limit} is still passed, with {written}M"),
        };
        let hint = "its files are kept; `rm` in a sandbox frees what it wrote since its last fork, and \
            `sandtree discard` frees a fork";
        Some(Error::new("limit_disk", message, hint))
    }
}

fn whose(holder: &Holder) -> String {
    holder.ancestor.as_ref().map(|name| format!(" on \"{name}\" and its descendants")).unwrap_or_default()
}
