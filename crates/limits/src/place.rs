//! Decides beneath which cgroup a tree's are made: our own, one that was delegated to us, or a new systemd scope.
//!
//! In cgroup v2, only the root may both hold processes and pass controllers down, so our own will seldom do.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use rustix::fs::{Access, StatVfsMountFlags};
use sandtree_error::{Error, Result};
use sandtree_files::HostPath;
use serde::{Deserialize, Serialize};

use crate::controller::write;
use crate::hierarchy::{Own, Version};
use crate::{Controller, systemd};

/// In a scope, the cgroup of the keepers, beside the limits.
const KEEPERS: &str = "keepers";

/// How a limit is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Means {
    CgroupV1,
    CgroupV2,
    SystemdScope,
}

impl fmt::Display for Means {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CgroupV1 => "cgroup v1",
            Self::CgroupV2 => "cgroup v2",
            Self::SystemdScope => "cgroup v2, in a systemd scope",
        })
    }
}

impl Means {
    pub(crate) fn version(self) -> Version {
        if self == Self::CgroupV1 { Version::V1 } else { Version::V2 }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    pub means: Means,
    pub parent: HostPath,
}

impl Place {
    /// For a tree with no live sandbox. For a scope, which is called `name`, this process is moved into it.
    pub fn find(controller: Controller, own: &Own, name: &str) -> Result<Self> {
        require_read_write(controller, own)?;
        if own.version == Version::V1 {
            let place = Self { means: Means::CgroupV1, parent: own.folder.clone().into() };
            return if is_writable(&own.folder) { Ok(place) } else { Err(undelegated(controller, own)) };
        }
        if !lists(&own.mount, "cgroup.controllers", controller) {
            let name = controller.kernel_name();
            let hint = format!("boot with cgroup_enable={name}; in a container, have that controller delegated to it");
            return Err(controller.unenforceable(format!("{} has no {name} controller", own.mount.display()), hint));
        }
        match delegated(own) {
            Some(parent) => Ok(Self { means: Means::CgroupV2, parent: parent.into() }),
            None => Ok(Self { means: Means::SystemdScope, parent: enter_scope(controller, name)?.into() }),
        }
    }

    /// For a tree that is here already, with the cgroup `top`. This process may be moved, to where it can put
    /// others beneath this place: into the tree's scope, or a new one called `name`.
    pub fn join(&self, controller: Controller, own: &Own, top: &Path, name: &str) -> Result<Self> {
        let refused = |why: &dyn fmt::Display| {
            let why = format!("the live sandboxes that share it are in {}, which {why}", self.parent);
            controller.unenforceable(why, "start it from where they were started, or `sandtree stop` their root first")
        };
        require_read_write(controller, own)?;
        if !top.starts_with(&own.mount) || !top.join("cgroup.procs").exists() {
            return Err(refused(&"cannot be seen from here"));
        }
        if own.version == Version::V2 && !may_move(own, &self.parent) {
            // From a login session, only systemd can take a process to the part of the hierarchy that is the user's.
            let entered = systemd::enter_scope(&format!("{name}.scope"));
            if entered.is_err() || !may_move(&Own::find(controller)?, &self.parent) {
                return Err(refused(&format_args!("this user cannot enter from {}", own.folder.display())));
            }
        }
        if self.means == Means::SystemdScope {
            // systemd ends a scope that has no process, as this one would if the others stopped before ours is in it.
            write(&self.parent.join(KEEPERS).join("cgroup.procs"), "0")
                .map_err(|cause| refused(&format_args!("cannot be entered: {cause}")))?;
        }
        Ok(self.clone())
    }

    /// Makes `controller` work in the cgroups directly beneath `parent`, which is this place or one of ours in it.
    pub fn enable(&self, controller: Controller, parent: &Path) -> Result<()> {
        let name = controller.kernel_name();
        if self.means == Means::CgroupV1 || lists(parent, "cgroup.subtree_control", controller) {
            return Ok(());
        }
        write(&parent.join("cgroup.subtree_control"), &format!("+{name}")).map_err(|cause| match self.means {
            Means::SystemdScope if !lists(parent, "cgroup.controllers", controller) => controller.unenforceable(
                format!("systemd does not delegate the {name} controller to this user"),
                "as root, run `systemctl edit user@.service`, add `[Service]` and `Delegate=cpu memory pids`, and log in again",
            ),
            _ => controller.unenforceable(
                format!("{} cannot pass the {name} controller down: {cause}", parent.display()),
                format!("have {name} delegated to that cgroup, and keep all its processes in cgroups beneath it"),
            ),
        })
    }
}

fn require_read_write(controller: Controller, own: &Own) -> Result<()> {
    if rustix::fs::statvfs(&own.folder).is_ok_and(|fs| fs.f_flag.contains(StatVfsMountFlags::RDONLY)) {
        let hint = "in a container, limit the container instead, or give it a cgroup of its own that it may write";
        return Err(controller.unenforceable(format!("{} is read-only", own.mount.display()), hint));
    }
    Ok(())
}

/// In v2, a move takes the right to write to the lowest cgroup that has both ends beneath it.
fn may_move(from: &Own, to: &Path) -> bool {
    from.lineage().find(|above| to.starts_with(above)).is_some_and(|above| is_writable(&above.join("cgroup.procs")))
}

fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, Access::WRITE_OK).is_ok()
}

fn lists(folder: &Path, file: &str, controller: Controller) -> bool {
    let names = fs::read_to_string(folder.join(file)).unwrap_or_default();
    names.split_whitespace().any(|name| name == controller.kernel_name())
}

/// The machine's root cgroup if we are in it, else the one above ours, unless that is systemd's to manage.
fn delegated(own: &Own) -> Option<&Path> {
    let is_root = !own.folder.join("cgroup.type").exists();
    let is_unit = own.folder.extension().is_some_and(|kind| kind == "scope" || kind == "service");
    let parent = own.lineage().nth(usize::from(!is_root)).filter(|_| !is_unit)?;
    (is_writable(parent) && is_writable(&parent.join("cgroup.procs"))).then_some(parent)
}

fn undelegated(controller: Controller, own: &Own) -> Error {
    let folder = own.folder.join("mine");
    let folder = folder.display();
    controller.unenforceable(
        format!("this machine has cgroup v1, where {} is not delegated to this user", own.folder.display()),
        format!(
            "give this shell a cgroup: sudo install -d -o $USER {folder} && echo $$ | sudo tee {folder}/cgroup.procs"
        ),
    )
}

/// Gives the scope's folder, with no process directly in it.
fn enter_scope(controller: Controller, name: &str) -> Result<PathBuf> {
    let unit = format!("{name}.scope");
    let refused = |cause: &dyn fmt::Display| {
        let hint = match Path::new("/run/systemd/system").exists() {
            true => {
                "start this user's systemd: log in with libpam-systemd installed, or run `sudo loginctl enable-linger $USER`"
            }
            false => "run sandtree in a child of a cgroup that this user owns, and that holds no process itself",
        };
        controller.unenforceable(format!("no cgroup is delegated to this user, and systemd gave none: {cause}"), hint)
    };
    systemd::enter_scope(&unit).map_err(|cause| refused(&cause))?;
    let scope = Own::find(controller)?.folder;
    if !scope.ends_with(&unit) {
        return Err(refused(&format_args!("it did not move this process into {unit}")));
    }
    let beside = scope.join(KEEPERS);
    fs::create_dir(&beside).and_then(|()| write(&beside.join("cgroup.procs"), "0")).map_err(|cause| refused(&cause))?;
    Ok(scope)
}
