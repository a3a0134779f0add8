//! The cgroups from a tree's top down to one live sandbox, in one hierarchy.
//!
//! ```text
//! sandtree-ID/        the limits of the sandbox ID, whether or not it is live
//!   sandtree-ID/      those of a descendant that has narrower ones, and so on
//!     live-NAME/      one live sandbox
//!       inside/       its processes, and the root of its cgroup namespace
//! ```
//!
//! A sandbox that mounts cgroups sees only `inside`, so it can neither raise a limit nor leave it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use sandtree_error::{Error, Result};
use sandtree_files::optional;
use serde::{Deserialize, Serialize};

use crate::controller::write;
use crate::hierarchy::{Own, Version};
use crate::place::Place;
use crate::{Bound, Controller};

const SHARED: &str = "sandtree-";
const LIVE: &str = "live-";
const LEAF: &str = "inside";

#[derive(Serialize, Deserialize)]
pub(crate) struct Branch {
    /// All that the hierarchy has, with or without a limit.
    pub controllers: Vec<Controller>,
    pub place: Place,
    /// Outermost first: which bound each shared cgroup is for, and its name.
    shared: Vec<(usize, String)>,
    live: String,
    /// Whether another live sandbox has made the top one.
    is_joined: bool,
}

impl Branch {
    /// For the hierarchy of `own`. `None` where no bound needs it. This process may be moved into a systemd scope.
    pub fn plan(
        own: &Own,
        controllers: Vec<Controller>,
        bounds: &[Bound],
        name: &str,
        others: &[Self],
    ) -> Result<Option<Self>> {
        let needed = |bound: &Bound| controllers.iter().copied().find(|it| it.amount(&bound.limits).is_some());
        let Some(controller) = bounds.iter().find_map(needed) else { return Ok(None) };
        let shared: Vec<_> = (bounds.iter().enumerate())
            .filter(|(_, bound)| needed(bound).is_some())
            .map(|(at, bound)| (at, format!("{SHARED}{}", bound.id)))
            .collect();
        let relative = others
            .iter()
            .find(|other| other.controllers.contains(&controller) && other.shared.first() == shared.first());
        let unit = format!("{SHARED}{name}");
        let place = match relative {
            Some(relative) => relative.place.join(controller, own, &relative.top(), &unit)?,
            None => Place::find(controller, own, &unit)?,
        };
        Ok(Some(Self { controllers, place, shared, live: format!("{LIVE}{name}"), is_joined: relative.is_some() }))
    }

    /// Outermost first, each with which bound it is for.
    pub fn shared(&self) -> impl Iterator<Item = (usize, PathBuf)> {
        self.shared.iter().scan(self.place.parent.to_path_buf(), |folder, (at, name)| {
            folder.push(name);
            Some((*at, folder.clone()))
        })
    }

    fn top(&self) -> PathBuf {
        self.shared().next().map(|(_, folder)| folder).unwrap_or_default()
    }

    /// The one that is this sandbox's alone.
    pub fn folder(&self) -> PathBuf {
        self.shared().last().map(|(_, folder)| folder).unwrap_or_default().join(&self.live)
    }

    pub fn leaf(&self) -> PathBuf {
        self.folder().join(LEAF)
    }

    /// Makes what is missing, and sets the limits of `controller`. `own` is where this process was at first.
    pub fn limit(&self, controller: Controller, own: &Own, bounds: &[Bound]) -> Result<()> {
        let version = own.version;
        let lowest =
            |folders: &mut dyn Iterator<Item = &Path>| folders.filter_map(|it| controller.read(version, it)).min();
        let mut amounts: Vec<_> =
            self.shared().filter_map(|(at, folder)| Some((folder, controller.amount(&bounds[at].limits)?))).collect();
        // The limits of cgroups that the sandbox is not beneath go with it. They bind the tree only where they would have
        // if it had been made beneath them.
        let heir = if self.is_joined { self.folder() } else { self.top() };
        let left = lowest(&mut own.lineage().filter(|folder| !heir.starts_with(folder)));
        if amounts.is_empty() && left.is_none() {
            return Ok(());
        }
        fs::create_dir_all(self.leaf()).map_err(|cause| refused(controller, "make", &self.folder(), &cause))?;
        self.place.enable(controller, &self.place.parent)?;
        self.shared().try_for_each(|(_, folder)| self.place.enable(controller, &folder))?;
        let is_tighter = |left: &u64| lowest(&mut heir.ancestors()).is_none_or(|held| *left < held);
        amounts.extend(left.filter(is_tighter).map(|left| (heir.clone(), left)));
        amounts.sort();
        for (folder, mut amount) in amounts {
            if (controller, version) == (Controller::Cpus, Version::V1) {
                // V1 refuses more processor time than a cgroup above has.
                amount = lowest(&mut folder.ancestors()).map_or(amount, |above| above.min(amount));
            }
            if controller.read(version, &folder).is_none_or(|held| held > amount) {
                controller.set(version, &folder, amount)?;
            }
        }
        Ok(())
    }

    /// `controller` is the one to name in a refusal.
    pub fn admit(&self, controller: Controller, process: Pid) -> Result<()> {
        write(&self.leaf().join("cgroup.procs"), &process.to_string())
            .map_err(|cause| refused(controller, "move a process into", &self.folder(), &cause))
    }

    /// Removes the sandbox's own cgroup, with those that it made inside. Gives whether it is gone.
    pub fn vacate(&self, patience: Duration) -> bool {
        let (folder, deadline) = (self.folder(), Instant::now() + patience);
        while let Err(error) = remove_subtree(&folder) {
            if error.kind() != io::ErrorKind::ResourceBusy || Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        true
    }

    /// The same, and then the shared ones that no other sandbox is in.
    pub fn remove(&self, patience: Duration) -> bool {
        // A damaged note must not lead to the cgroups of others.
        if self.shared.is_empty() || !self.live.starts_with(LIVE) {
            return true;
        }
        let is_gone = self.vacate(patience);
        // The kernel refuses those that still have a cgroup in them.
        self.folder().ancestors().skip(1).take(self.shared.len()).for_each(|shared| drop(fs::remove_dir(shared)));
        is_gone
    }
}

fn refused(controller: Controller, action: &str, folder: &Path, cause: &io::Error) -> Error {
    let hint = "the cgroup above it and its cgroup.procs must be this user's, with room under cgroup.max.descendants";
    controller.unenforceable(format!("cannot {action} {}: {cause}", folder.display()), hint)
}

fn remove_subtree(folder: &Path) -> io::Result<()> {
    if optional(fs::remove_dir(folder)).is_ok() {
        return Ok(());
    }
    // The sandbox may have shut it.
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o755));
    for entry in optional(fs::read_dir(folder))?.into_iter().flatten().flatten() {
        if entry.file_type()?.is_dir() {
            remove_subtree(&entry.path())?;
        }
    }
    optional(fs::remove_dir(folder)).map(drop)
}
