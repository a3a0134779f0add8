//! One live sandbox's cgroups: a [`Branch`] in each hierarchy that has a controller which it needs.

use std::path::{Path, PathBuf};

use rustix::process::Pid;
use sandtree_error::{Context, Result};
use sandtree_files::random_hex;
use sandtree_policy::Limits;

use crate::branch::Branch;
use crate::hierarchy::Own;
use crate::roster::{PATIENCE, Roster, Seat};
use crate::{Controller, Means};

const NOTING: &str = "note the sandbox's cgroups";

/// The limits that one sandbox sets on itself and its descendants together: those that are narrower than its parent's.
#[derive(Clone, Debug)]
pub struct Bound {
    /// The sandbox's, which no other has had.
    pub id: String,
    pub limits: Limits,
}

/// Dropping this removes the cgroups that no other sandbox needs, so the processes must have ended by then.
pub struct Cgroups {
    bounds: Vec<Bound>,
    branches: Vec<Branch>,
    seat: Option<Seat>,
}

impl Cgroups {
    /// For a sandbox under `bounds`, outermost first. `None` where no limit needs a cgroup.
    ///
    /// It shares each bound with the others that name the folder `roster`; without one it is alone. This process may be
    /// moved into a systemd scope, outside the limits.
    pub fn create(bounds: &[Bound], roster: Option<&Path>) -> Result<Option<Self>> {
        if !Controller::ALL.into_iter().any(|controller| controller.is_in(bounds)) {
            return Ok(None);
        }
        let roster = roster.map(Roster::lock).transpose().doing(|| NOTING)?;
        let others = roster.as_ref().map(Roster::branches).transpose().doing(|| NOTING)?.unwrap_or_default();
        // All are looked up first, since entering a scope moves this process.
        let mut owns = Vec::new();
        for controller in Controller::ALL {
            match Own::find(controller) {
                Ok(own) => owns.push((controller, own)),
                Err(error) if controller.is_in(bounds) => return Err(error),
                Err(_) => {}
            }
        }
        let (name, mut branches) = (random_hex(16), Vec::new());
        for (controller, own) in &owns {
            let together: Vec<_> = owns.iter().filter(|(_, other)| other == own).map(|(it, _)| *it).collect();
            if together.first() == Some(controller) {
                branches.extend(Branch::plan(own, together, bounds, &name, &others)?);
            }
        }
        let seat = roster.as_ref().map(|roster| roster.enter(&name, &branches)).transpose().doing(|| NOTING)?;
        let mut cgroups = Self { bounds: bounds.to_vec(), branches, seat };
        let limited = owns.iter().try_for_each(|(controller, own)| {
            cgroups.branch(*controller).map_or(Ok(()), |branch| branch.limit(*controller, own, bounds))
        });
        if let (Err(_), Some(roster)) = (&limited, &roster) {
            cgroups.branches.clear();
            cgroups.seat.take().into_iter().for_each(|seat| roster.withdraw(seat));
        }
        limited.map(|()| Some(cgroups))
    }

    pub(crate) fn branch(&self, controller: Controller) -> Option<&Branch> {
        self.branches.iter().find(|branch| branch.controllers.contains(&controller))
    }

    /// The cgroups that hold a limit of `controller`, outermost first, each with which bound it is for.
    pub(crate) fn limiting(&self, controller: Controller) -> Vec<(usize, PathBuf)> {
        let shared = self.branch(controller).into_iter().flat_map(Branch::shared);
        shared.filter(|(at, _)| controller.amount(&self.bounds[*at].limits).is_some()).collect()
    }

    pub(crate) fn means(&self, controller: Controller) -> Option<Means> {
        self.branch(controller).map(|branch| branch.place.means)
    }

    /// Where the processes are, if `controller` limits them.
    pub(crate) fn leaf(&self, controller: Controller) -> Option<PathBuf> {
        self.branch(controller).filter(|_| controller.is_in(&self.bounds)).map(Branch::leaf)
    }

    /// Puts `process`, and all that it starts from now on, under the limits.
    pub fn admit(&self, process: Pid) -> Result<()> {
        self.branches.iter().try_for_each(|branch| {
            let wanted = branch.controllers.iter().find(|controller| controller.is_in(&self.bounds));
            wanted.map_or(Ok(()), |controller| branch.admit(*controller, process))
        })
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        match self.seat.take() {
            Some(seat) => seat.leave(&self.branches),
            None => self.branches.iter().for_each(|branch| _ = branch.remove(PATIENCE)),
        }
    }
}
