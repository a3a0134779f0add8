//! OpenShell's `filesystem_policy`. Its paths are inside an image, so none of them opens a path of the host: the
//! image's /var/log is not this machine's.

use std::path::{Component, Path, PathBuf};

use crate::Rule;
use crate::folders::{SYSTEM, TEMPORARY};
use crate::import::findings::Findings;
use crate::import::node::{Fault, Node};

/// Where OpenShell's images have what is the project here.
const WORKDIR: &str = "/sandbox";

/// Every sandbox has its own.
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/pts", "/dev/shm"];

fn paths<'a>(files: &'a Node, key: &'static str, project: &Path) -> Result<Vec<(&'a Node, PathBuf)>, Fault> {
    let read = |node: &'a Node| {
        let path = Path::new(node.text()?);
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            return Err(node.fault("takes absolute paths with no `..`"));
        }
        let moved = path.strip_prefix(WORKDIR).ok().filter(|_| !path.starts_with(project));
        Ok((node, moved.map_or(path.into(), |rest| project.join(rest)).components().collect()))
    };
    files.list(key)?.iter().map(read).collect()
}

pub(super) fn read(files: &Node, findings: &mut Findings) -> Result<(), Fault> {
    let project = findings.anchors.project;
    let (read_only, read_write) = (paths(files, "read_only", project)?, paths(files, "read_write", project)?);
    let is_below = |path: &Path, tops: &[&str]| tops.iter().any(|top| path.starts_with(top));
    let is_writable = files.is_on("include_workdir")? || read_write.iter().any(|(_, path)| path == project);
    findings.remark(files, "system folders, toolchains and a private home and /tmp are there too, listed or not");
    if !is_writable {
        findings.enforce(files, Rule::ReadOnly(project.into()));
        if !read_only.iter().any(|(_, path)| project.starts_with(path)) {
            let reason = "leaves out the working folder, and a sandbox always sees the project; set `include_workdir`";
            findings.refuse(&files.without_value(), reason);
        }
    }
    for (node, path) in &read_only {
        match path {
            _ if path.starts_with(project) && !(is_writable && path == project) => {
                findings.enforce(node, Rule::ReadOnly(path.as_path().into()));
            }
            _ if path == project || path.starts_with("/proc") || is_below(path, SYSTEM) || is_below(path, DEVICES) => {}
            _ if is_below(path, TEMPORARY) => findings.report(node, "the sandbox has its own, and can write there"),
            _ => findings.report(node, "not granted, since it names a path in an image; `read` shows the host's"),
        }
    }
    for (node, path) in &read_write {
        match path {
            _ if path.starts_with(project) && !is_writable => {
                findings.report(node, "not granted, since the project is read-only as a whole");
            }
            _ if path.starts_with(project) || is_below(path, TEMPORARY) || is_below(path, DEVICES) => {}
            _ => findings.report(node, "not granted; a sandbox writes to the project, its home and /tmp"),
        }
    }
    Ok(())
}
