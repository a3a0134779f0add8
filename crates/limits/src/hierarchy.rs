//! Finds this process's own cgroup for a controller, on machines with cgroup v1, v2 or both.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use sandtree_error::Result;

use crate::Controller;

/// What `statfs` calls cgroup v1 and v2.
const MAGIC: [u64; 2] = [0x0027_e0eb, 0x6367_7270];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Own {
    pub version: Version,
    pub mount: PathBuf,
    pub folder: PathBuf,
}

impl Own {
    pub fn find(controller: Controller) -> Result<Self> {
        let read = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        let mut found = candidates(controller.kernel_name(), &read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
        // Another mount may cover the one that is listed.
        found.retain(|own| rustix::fs::statfs(&own.folder).is_ok_and(|fs| MAGIC.contains(&(fs.f_type as u64))));
        found.pop().ok_or_else(|| {
            let hint = "mount cgroups on /sys/fs/cgroup; inside a container or a sandbox, limit that one instead";
            controller.unenforceable("no mounted cgroup file system shows this process", hint)
        })
    }

    /// This cgroup and those above it, as far as the mount shows them.
    pub fn lineage(&self) -> impl Iterator<Item = &Path> {
        self.folder.ancestors().take_while(|folder| folder.starts_with(&self.mount))
    }
}

/// A controller that a v1 hierarchy has is missing from v2.
fn candidates(controller: &str, memberships: &str, mounts: &str) -> Vec<Own> {
    let names = |list: &str| list.split(',').any(|name| name == controller);
    let memberships = || memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let v1 = memberships().find(|(list, _)| names(list)).map(|(_, path)| (Version::V1, path));
    let v2 = memberships().find(|(list, _)| list.is_empty()).map(|(_, path)| (Version::V2, path));
    let Some((version, path)) = v1.or(v2) else { return Vec::new() };
    let through = |line: &str| {
        let (place, source) = line.split_once(" - ")?;
        let (mut place, mut source) = (place.split(' ').skip(3).map(unescape), source.split(' '));
        let fits = match version {
            Version::V1 => source.next()? == "cgroup" && names(source.nth(1)?),
            Version::V2 => source.next()? == "cgroup2",
        };
        let (below, mount) = (Path::new(path).strip_prefix(place.next()?).ok()?, place.next()?);
        let is_inside = below.components().all(|part| part != Component::ParentDir);
        (fits && is_inside).then(|| Own { version, folder: mount.join(below).components().collect(), mount })
    };
    mounts.lines().filter_map(through).collect()
}

/// `mountinfo` writes blanks and backslashes as three octal digits.
fn unescape(field: &str) -> PathBuf {
    let mut parts = field.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(digits, 8).into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
1 0 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset
2 0 0:2 /docker/a /cg/cpu,cpuacct rw shared:3 - cgroup cgroup rw,cpu,cpuacct
3 0 0:3 / /my\\040cg rw - cgroup2 cgroup2 rw,nsdelegate";

    fn folders(controller: &str, memberships: &str) -> Vec<PathBuf> {
        candidates(controller, memberships, MOUNTS).into_iter().map(|own| own.folder).collect()
    }

    #[test]
    fn each_controller_is_found_in_its_own_hierarchy() {
        let memberships = "3:cpuset:/x\n2:cpu,cpuacct:/docker/a/b\n0::/c:d";
        assert_eq!(folders("cpu", memberships), [Path::new("/cg/cpu,cpuacct/b")]);
        assert_eq!(folders("memory", memberships), [Path::new("/my cg/c:d")]);
    }

    #[test]
    fn a_cgroup_outside_the_mount_is_not_found() {
        assert!(folders("cpu", "2:cpu,cpuacct:/docker/ab").is_empty() && folders("pids", "0::/../a").is_empty());
    }
}
