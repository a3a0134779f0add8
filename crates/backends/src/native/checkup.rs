//! The kernel's part of `doctor`: which trials are made, and what each result means for a sandbox.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use sandtree_error::Error;
use serde::Serialize;

use super::diagnose::{self};
use super::facts::Facts;
use super::trials::{self, Tried};
use super::{probe, spine};

const WILL_COPY: &str = "sandboxes will use a copy of the project";
const SOUND_PLACE: &str = "a folder on a local ext4, XFS or Btrfs; in a container, that takes a volume";

/// What sandtree uses of each later Landlock: its version, the kernel that brought it, and what it fences.
const LATER_LANDLOCK: &[(i32, &str, &str)] = &[
    (3, "6.2", "truncation"),
    (5, "6.10", "ioctl on devices"),
    (6, "6.12", "signals and abstract sockets"),
    (9, "7.1", "unix sockets in read-only folders"),
];

/// The file systems that users have under a state folder or project, by `statfs` type.
const FILE_SYSTEMS: &[(u32, &str)] = &[
    (0xef53, "ext4"),
    (0x5846_5342, "XFS"),
    (0x9123_683e, "Btrfs"),
    (0x2fc1_2fc1, "ZFS"),
    (0x0102_1994, "tmpfs"),
    (0x8584_58f6, "ramfs"),
    (0x794c_7630, "overlayfs"),
    (0x6969, "NFS"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x0102_1997, "9p"),
    (0x6573_5546, "FUSE"),
    (0xf15f, "eCryptfs"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// Sandboxes start, and lack something.
    Warning,
    Failed,
    Skipped,
}

/// One line of `doctor`. Its JSON is a public interface.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub status: Health,
    pub found: String,
    /// That of the error which a start would give.
    pub code: Option<String>,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(name: &'static str, found: impl Into<String>) -> Self {
        Self { name, status: Health::Ok, found: found.into(), code: None, fix: None }
    }

    pub fn warning(name: &'static str, found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Health::Warning, fix: Some(fix.into()), ..Self::ok(name, found) }
    }

    pub fn failed(name: &'static str, error: Error) -> Self {
        Self { name, status: Health::Failed, found: error.message, code: Some(error.code), fix: Some(error.hint) }
    }

    pub fn skipped(name: &'static str, because: &str) -> Self {
        Self { status: Health::Skipped, ..Self::ok(name, because) }
    }
}

/// Tries what a start asks of the kernel. `scratch` is an empty folder below `state`, where one could be made.
pub fn check_kernel(state: &Path, scratch: Option<&Path>, project: Option<&Path>) -> Vec<Finding> {
    let facts = Facts::gather();
    let judge = |name, found: &str, tried: Tried| match tried {
        Ok(()) => Finding::ok(name, found),
        Err((step, cause)) => Finding::failed(name, diagnose::failed(step, &cause, &facts)),
    };
    // A mount in a child's own namespace changes nothing, so any folder can be its point.
    let point = scratch.unwrap_or(Path::new("/dev"));
    let kernel = diagnose::old_kernel(&facts)
        .map_or_else(|| Finding::ok("kernel", format!("Linux {}", facts.kernel)), |old| Finding::failed("kernel", old));
    let user = judge("user_namespace", "can be made, and can mount", trials::user_namespace(point));
    let can_mount = user.status == Health::Ok;
    let mut findings = vec![kernel, user];
    if can_mount {
        findings.extend([
            judge("other_namespaces", "pid, network, IPC, UTS and cgroup", trials::other_namespaces()),
            judge("proc", "a new /proc can be mounted", trials::proc(point)),
            scratch.map_or_else(
                || Finding::skipped("state_overlay", "needs the state folder"),
                |scratch| state_overlay(state, scratch),
            ),
            project.map_or_else(
                || Finding::skipped("project_overlay", "this folder is not in a project"),
                |project| project_overlay(project, point),
            ),
        ]);
    } else {
        let names = ["other_namespaces", "proc", "state_overlay", "project_overlay"];
        findings.extend(names.map(|name| Finding::skipped(name, "needs a user namespace")));
    }
    let seccomp = judge("seccomp", "a filter can be installed", trials::seccomp_filter());
    let listener =
        if seccomp.status == Health::Ok { listener() } else { Finding::skipped("seccomp_listener", "needs seccomp") };
    findings.extend([landlock(&facts), seccomp, listener]);
    findings
}

/// As in "/srv/home (NFS)".
fn with_file_system(folder: &Path) -> String {
    let kind = rustix::fs::statfs(folder).map_or(0, |volume| volume.f_type as u32);
    let name = FILE_SYSTEMS.iter().find(|(magic, _)| *magic == kind).map(|(_, name)| format!(" ({name})"));
    format!("{}{}", folder.display(), name.unwrap_or_default())
}

/// A start takes some file systems at their word. Where it is wrong to, it does not copy unless it is told to.
fn unforeseen(name: &'static str, folder: &Path, cause: &io::Error) -> Finding {
    let error = diagnose::overlay(folder, cause);
    Finding { status: Health::Warning, ..Finding::failed(name, error) }
}

fn state_overlay(state: &Path, scratch: &Path) -> Finding {
    let (name, place) = ("state_overlay", with_file_system(state));
    if let Err(cause) = probe::as_upper(state, scratch) {
        let found = format!("{place} cannot hold an overlay: {cause}; {WILL_COPY}");
        return Finding::warning(name, found, format!("to start without copying, set SANDTREE_HOME to {SOUND_PLACE}"));
    }
    match trials::upper_layer(&scratch.join("overlay")) {
        Ok(()) => Finding::ok(name, format!("{place} can hold an overlay")),
        Err((_, cause)) => unforeseen(name, state, &cause),
    }
}

fn project_overlay(project: &Path, point: &Path) -> Finding {
    let (name, place) = ("project_overlay", with_file_system(project));
    if probe::remote_kind(project).is_some() || probe::as_lower(project, point).is_err() {
        let found = format!("{place} cannot lie under an overlay; {WILL_COPY}");
        return Finding::warning(name, found, format!("to start without copying, move the project to {SOUND_PLACE}"));
    }
    if spine::host_mounts().is_ok_and(|mounts| !spine::below(&mounts, project).is_empty()) {
        return Finding::skipped(name, "the project has mounts in it, so a start mounts it in parts");
    }
    match trials::lower_layer(project, point) {
        Ok(()) => Finding::ok(name, format!("{place} can lie under an overlay")),
        Err((_, cause)) => unforeseen(name, project, &cause),
    }
}

fn landlock(facts: &Facts) -> Finding {
    let tried = diagnose::landlock_version().and_then(|version| {
        trials::landlock(version).map(|()| version).map_err(|(step, cause)| diagnose::failed(step, &cause, facts))
    });
    tried.map_or_else(|error| Finding::failed("landlock", error), working_landlock)
}

fn working_landlock(version: i32) -> Finding {
    let later: Vec<_> = LATER_LANDLOCK.iter().filter(|(since, ..)| *since > version).collect();
    let Some((_, newest, _)) = later.last() else { return Finding::ok("landlock", format!("ABI {version}")) };
    let lacks: Vec<_> = later.iter().map(|(_, kernel, fence)| format!("{fence} (Linux {kernel})")).collect();
    Finding::warning(
        "landlock",
        format!("ABI {version}, which has no rules for: {}", lacks.join(", ")),
        format!(
            "Linux {newest} has them all; until then mounts and namespaces do that work alone, and a host's socket in \
             a folder that a sandbox may read still connects"
        ),
    )
}

fn listener() -> Finding {
    match trials::seccomp_listener() {
        Ok(()) => Finding::ok("seccomp_listener", "folders of the project can be renamed inside"),
        Err((_, cause)) if Errno::from_io_error(&cause) == Some(Errno::BUSY) => Finding::warning(
            "seccomp_listener",
            "an outer sandbox or container has the only one, so renaming a folder of the project can fail with EXDEV",
            "give --copying always, where that matters",
        ),
        Err((step, cause)) => Finding::failed("seccomp_listener", diagnose::failed(step, &cause, &Facts::gather())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_landlock_is_reported_with_just_what_it_lacks() {
        assert!(working_landlock(2).found.starts_with("ABI 2, which has no rules for: truncation (Linux 6.2), ioctl"));
        let sixth = working_landlock(6);
        assert_eq!(sixth.found, "ABI 6, which has no rules for: unix sockets in read-only folders (Linux 7.1)");
        assert_eq!((sixth.status, working_landlock(9).status), (Health::Warning, Health::Ok));
    }
}
