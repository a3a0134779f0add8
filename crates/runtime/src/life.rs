//! What ends a sandbox's processes besides `stop`: its time to live, a time without calls, and the end of its owner.
//!
//! None of them touches a file. A child gets its ancestors' deadline and owners, so each covers a whole subtree.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use sandtree_error::{Error, Result};
use sandtree_policy::Policy;
use serde::{Deserialize, Serialize};

use crate::{Sandbox, starts};

/// What the user says of a new sandbox beside its policy.
#[derive(Clone, Debug, Default)]
pub struct Tags {
    /// They find sandboxes, and authorise nothing.
    pub labels: BTreeMap<String, String>,
    pub owner: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Life {
    pub expires: Option<SystemTime>,
    /// Each pid, with what tells its process from any later one of that number.
    owners: Vec<(i32, String)>,
}

impl Life {
    /// That of a new sandbox, whose parent has this one.
    pub(crate) fn within(&self, policy: &Policy, tags: &Tags) -> Result<Self> {
        let own = policy.ttl().and_then(|ttl| SystemTime::now().checked_add(ttl.into()));
        let mut life = Self { expires: own.into_iter().chain(self.expires).min(), owners: self.owners.clone() };
        if let Some(pid) = tags.owner {
            let identity = identity(pid).ok_or_else(|| {
                Error::new(
                    "owner_missing",
                    format!("there is no process {pid} to own the sandbox"),
                    "give the pid of one that is running",
                )
            })?;
            life.owners.push((pid, identity));
        }
        Ok(life)
    }

    pub(crate) fn has_owner(&self) -> bool {
        !self.owners.is_empty()
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| at <= SystemTime::now())
    }
}

fn identity(pid: i32) -> Option<String> {
    Some(starts::this_boot().ok()? + &starts::started(Pid::from_raw(pid.max(0))?)?)
}

/// A keeper's watch on one [`Life`]. What had ended before the start does not stop it: a merge may need the sandbox.
pub(crate) struct Clock {
    expires: Option<Instant>,
    idle: Option<Duration>,
    busy_at: Instant,
    /// Each is readable once its process has ended.
    pub owners: Vec<OwnedFd>,
}

impl Clock {
    pub fn new(sandbox: &Sandbox) -> Self {
        let life = &sandbox.record.life;
        let left = life.expires.and_then(|at| at.duration_since(SystemTime::now()).ok());
        // Opened first, so that the check is of the process that the descriptor holds.
        let watch = |(pid, was): &(i32, String)| {
            pidfd_open(Pid::from_raw((*pid).max(0))?, PidfdFlags::empty())
                .ok()
                .filter(|_| identity(*pid).as_ref() == Some(was))
        };
        Self {
            expires: left.and_then(|left| Instant::now().checked_add(left)),
            idle: sandbox.record.policy.idle().map(Into::into),
            busy_at: Instant::now(),
            owners: life.owners.iter().filter_map(watch).collect(),
        }
    }

    /// When it is next worth asking [`Self::is_up`].
    pub fn due(&self, is_busy: bool) -> Option<Instant> {
        let idle = self.idle.filter(|_| !is_busy).and_then(|idle| self.busy_at.checked_add(idle));
        idle.into_iter().chain(self.expires).min()
    }

    /// Whether the sandbox is to stop. `was_busy` says that it had a client at some moment since the last time.
    pub fn is_up(&mut self, was_busy: bool) -> bool {
        if was_busy {
            self.busy_at = Instant::now();
        }
        self.due(was_busy).is_some_and(|at| at <= Instant::now())
    }
}

impl Sandbox<'_> {
    pub(crate) fn expired(&self) -> Error {
        let name = &self.name;
        let hint =
            format!("its files are kept: `sandtree diff {name}` shows them, and `sandtree merge {name}` takes them");
        Error::new("sandbox_expired", format!("the time to live of \"{name}\" is over"), hint)
    }
}
