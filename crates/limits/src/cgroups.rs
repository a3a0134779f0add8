//! One live sandbox's cgroups: one for each hierarchy that has a controller which it needs.
//!
//! ```text
//! sandtree-ID/      the limits; a child sandbox's cgroup can go here too
//!   inside/         every process, and the root of the sandbox's cgroup namespace
//! ```
//!
//! A sandbox that mounts cgroups sees only `inside`, so it can neither raise its limits nor leave them.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use sandtree_error::{Error, Result};
use sandtree_files::{optional, random_hex};
use sandtree_policy::Limits;

use crate::controller::write;
use crate::hierarchy::{Own, Version};
use crate::place::Place;
use crate::{Controller, Means};

const PREFIX: &str = "sandtree-";
const LEAF: &str = "inside";

/// How long processes that have been killed may take to leave a cgroup.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(2);

struct Limit {
    controller: Controller,
    amount: u64,
    version: Version,
    means: Means,
    folder: PathBuf,
}

/// Dropping this removes the cgroups, so their processes must have ended by then.
pub struct Cgroups(Vec<Limit>);

/// How often each limit has bitten: processes killed, periods throttled, forks refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters([u64; 3]);

impl Counters {
    pub fn has_risen(&self, controller: Controller, since: &Self) -> bool {
        self.0[controller as usize] > since.0[controller as usize]
    }
}

impl Cgroups {
    /// `None` where no limit needs a cgroup. This process may be moved into a systemd scope, outside the limits.
    ///
    /// `note` is given the folders before they are made, so that they can be [`remove`]d after a crash.
    pub fn create(limits: &Limits, note: impl FnOnce(&[PathBuf]) -> Result<()>) -> Result<Option<Self>> {
        let planned = plan(limits)?;
        if planned.is_empty() {
            return Ok(None);
        }
        let cgroups = Self(planned);
        note(&cgroups.folders())?;
        for Limit { controller, amount, version, folder, .. } in &cgroups.0 {
            fs::create_dir_all(folder.join(LEAF)).map_err(|cause| refused(*controller, "make", folder, &cause))?;
            controller.set(*version, folder, *amount)?;
        }
        Ok(Some(cgroups))
    }

    fn hierarchies(&self) -> impl Iterator<Item = &Limit> {
        let is_first = |&(at, limit): &(usize, &Limit)| self.0[..at].iter().all(|other| other.folder != limit.folder);
        self.0.iter().enumerate().filter(is_first).map(|(_, limit)| limit)
    }

    fn folders(&self) -> Vec<PathBuf> {
        self.hierarchies().map(|limit| limit.folder.clone()).collect()
    }

    fn of(&self, controller: Controller) -> Option<&Limit> {
        self.0.iter().find(|limit| limit.controller == controller)
    }

    pub(crate) fn means(&self, controller: Controller) -> Option<Means> {
        self.of(controller).map(|limit| limit.means)
    }

    pub(crate) fn leaf(&self, controller: Controller) -> Option<PathBuf> {
        self.of(controller).map(|limit| limit.folder.join(LEAF))
    }

    /// Puts `process`, and all that it starts from now on, under the limits.
    pub fn admit(&self, process: Pid) -> Result<()> {
        self.hierarchies().try_for_each(|Limit { controller, folder, .. }| {
            write(&folder.join(LEAF).join("cgroup.procs"), &process.to_string())
                .map_err(|cause| refused(*controller, "move a process into", folder, &cause))
        })
    }

    pub fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        for Limit { controller, version, folder, .. } in &self.0 {
            let (file, key) = controller.counter(*version);
            let count = |folder: &Path| {
                let text = fs::read_to_string(folder.join(file)).ok()?;
                text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok())
            };
            // Some are counted where the limit is, and some where the process is.
            counters.0[*controller as usize] = count(folder).into_iter().chain(count(&folder.join(LEAF))).sum();
        }
        counters
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.hierarchies().for_each(|limit| _ = remove(&limit.folder));
    }
}

fn plan(limits: &Limits) -> Result<Vec<Limit>> {
    let wanted: Vec<_> = Controller::ALL.into_iter().filter(|it| it.amount(limits).is_some()).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let name = format!("{PREFIX}{}", random_hex(16));
    // All are looked up first, since entering a scope moves this process.
    let owns = Controller::ALL.map(|controller| (controller, Own::find(controller)));
    let mut places: Vec<(Own, Place)> = Vec::new();
    for (controller, own) in owns.iter().filter(|(controller, _)| wanted.contains(controller)) {
        let own = own.clone()?;
        if places.iter().all(|(known, _)| *known != own) {
            let place = Place::find(*controller, &own, &name)?;
            places.push((own, place));
        }
    }
    let mut planned = Vec::new();
    for (controller, own) in owns {
        let Some((own, place)) = places.iter().find(|(known, _)| Ok(known) == own.as_ref()) else { continue };
        let asked = controller.amount(limits);
        // The limits of cgroups that the sandbox is not beneath go with it. And v1 refuses more processor time than
        // a cgroup above has.
        let is_bounded = asked.is_some() && (controller, own.version) == (Controller::Cpus, Version::V1);
        let outer = own.lineage().filter(|folder| is_bounded || !place.parent.starts_with(folder));
        let Some(amount) = outer.filter_map(|folder| controller.read(own.version, folder)).chain(asked).min() else {
            continue;
        };
        place.enable(controller)?;
        let folder = place.parent.join(&name);
        planned.push(Limit { controller, amount, version: own.version, means: place.means, folder });
    }
    Ok(planned)
}

fn refused(controller: Controller, action: &str, folder: &Path, cause: &io::Error) -> Error {
    let hint = "the cgroup above it and its cgroup.procs must be this user's, with room under cgroup.max.descendants";
    controller.unenforceable(format!("cannot {action} {}: {cause}", folder.display()), hint)
}

/// Removes a sandbox's cgroup, with those that the sandbox made in it. Gives whether nothing of a sandbox's is left.
pub fn remove(folder: &Path) -> bool {
    if !folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        return true;
    }
    let deadline = Instant::now() + REMOVAL_PATIENCE;
    loop {
        match remove_subtree(folder) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result.is_ok(),
        }
    }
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
