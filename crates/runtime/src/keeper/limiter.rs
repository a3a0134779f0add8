//! The keeper's side of the limits: sets them up, watches them, and says which of them a call has hit.
//!
//! All that it says comes from the kernel's counters and its own measurements. Without limits it makes no system call.

use std::path::Path;
use std::time::Instant;

use rustix::process::{Pid, Signal};
use sandtree_error::{Context, Error, Result};
use sandtree_files::durable;
use sandtree_limits::{Cgroups, Controller, Counters, DiskWatch, Victims};
use sandtree_policy::{Limits, Size};
use sandtree_protocol::{Event, Status};

use crate::Sandbox;
use crate::limits::{note_cgroups, remove_cgroups};

/// The size of the top layer before the first command, which does not count.
const BASELINE: &str = "./disk-baseline.json";

const KILLED: Event = Event::Ended(Status::Signalled(Signal::KILL.as_raw() as u8));

/// It must outlive the sandbox's processes, since dropping it removes their cgroups.
pub struct Limiter {
    limits: Limits,
    cgroups: Option<Cgroups>,
    victims: Option<Victims>,
    disk: Option<DiskWatch>,
}

impl Limiter {
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let limits = sandbox.record.policy.limits();
        let cgroups = Cgroups::create(&limits, |cgroups| note_cgroups(&sandbox.folder, cgroups))?;
        Ok(Self { limits, cgroups, victims: None, disk: None })
    }

    pub fn cgroups(&self) -> Option<&Cgroups> {
        self.cgroups.as_ref()
    }

    /// For when the layers have been made, and no command has run yet.
    pub fn watch(&mut self, sandbox: &Sandbox, init: Pid) -> Result<()> {
        self.victims = self.cgroups.as_ref().and_then(|cgroups| Victims::new(cgroups, init));
        let Some(limit) = self.limits.disk else { return Ok(()) };
        let baseline = durable::load(Path::new(BASELINE))?;
        let disk = DiskWatch::new(sandbox.top(), init, limit.0, baseline).doing(|| "measure the sandbox's files")?;
        if baseline.is_none() {
            durable::save(Path::new(BASELINE), &disk.baseline())?;
        }
        self.disk = Some(disk);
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
    pub fn catch_up(&mut self) {
        self.disk.iter_mut().for_each(DiskWatch::catch_up);
    }

    /// Whether the whole sandbox must be stopped.
    pub fn is_disk_passed(&self) -> bool {
        self.disk.as_ref().is_some_and(DiskWatch::is_passed)
    }

    /// The last events of a call that would otherwise end with `last`: each limit that it hit, and then its result.
    pub fn judge(&self, before: &Counters, last: Event) -> Vec<Event> {
        let now = self.counters();
        let has_hit = |controller| now.has_risen(controller, before);
        let has_failed = !matches!(last, Event::Ended(Status::Exited(0)));
        let Limits { memory, cpus, pids, .. } = self.limits;
        let memory = memory.filter(|_| has_hit(Controller::Memory)).map(out_of_memory);
        let pids = pids.filter(|_| has_hit(Controller::Pids)).map(|limit| {
            let message = format!("the pids limit of {limit} was reached, and a process or thread could not start");
            Error::new("limit_pids", message, raise("pids") + "; `sandtree stop` ends what earlier calls left running")
        });
        let cpus = cpus.filter(|_| has_failed && has_hit(Controller::Cpus)).map(|limit| {
            Error::new("limit_cpus", format!("the cpus limit of {limit} slowed the command down"), raise("cpus"))
        });
        let is_killed = (memory.is_some() || self.is_disk_passed()) && last != Event::Ended(Status::TimedOut);
        let hits = [memory, pids, cpus, self.disk_hit()].into_iter().flatten().map(Event::Limited);
        hits.chain([if is_killed { KILLED } else { last }]).collect()
    }

    /// Why a sandbox that has had no call yet is gone, where its memory limit is the reason.
    pub fn starved(&self) -> Option<Error> {
        let has_hit = self.counters().has_risen(Controller::Memory, &Counters::default());
        self.limits.memory.filter(|_| has_hit).map(out_of_memory)
    }

    fn disk_hit(&self) -> Option<Error> {
        let (disk, limit) =
            self.disk.as_ref().zip(self.limits.disk).filter(|(disk, limit)| disk.written() > limit.0)?;
        let written = disk.written().div_ceil(1 << 20);
        let message = match disk.is_passed() {
            true => {
                format!("the disk limit of {limit} was passed, with {written}M, so the sandbox's processes were ended")
            }
            false => format!("the sandbox is still over its disk limit of {limit}, with {written}M"),
        };
        Some(Error::new("limit_disk", message, "its files are kept; remove some with `rm` in the sandbox"))
    }
}

fn raise(flag: &str) -> String {
    format!("a sandbox keeps its limits; create one with a higher --{flag}")
}

fn out_of_memory(limit: Size) -> Error {
    let message = format!("the memory limit of {limit} was reached, and a process was killed");
    Error::new("limit_memory", message, raise("memory") + "; files in /dev/shm count as memory")
}

impl Drop for Limiter {
    fn drop(&mut self) {
        if self.cgroups.take().is_some() {
            remove_cgroups(Path::new("."));
        }
    }
}
