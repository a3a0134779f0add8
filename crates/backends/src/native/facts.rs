//! What can be read about this machine, to explain a step that has failed. No fact decides whether a step is tried.
//!
//! Facts are also gathered in a keeper, which has no environment, and in a sandbox's pid 1 as it sets itself up.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::spine;

/// The only folders whose `sandtree` may be given an AppArmor profile, best first.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
const NAMESPACE_KINDS: [&str; 7] = ["user", "mnt", "pid", "ipc", "uts", "cgroup", "net"];

/// What sandtree itself runs in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Enclosure {
    #[default]
    Host,
    Sandtree,
    Docker,
    Podman,
    OtherContainer,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    /// As `uname -r` prints it.
    pub kernel: String,
    /// 0 where there is none.
    pub landlock: i32,
    pub enclosure: Enclosure,
    pub is_root: bool,
    pub has_seccomp_filter: bool,
    pub is_proc_masked: bool,
    /// This process's AppArmor profile or SELinux context.
    pub label: String,
    pub apparmor_restricts_namespaces: bool,
    /// Debian's own switch.
    pub is_unprivileged_clone_off: bool,
    /// The kinds whose `user.max_KIND_namespaces` is 0.
    pub forbidden_namespaces: Vec<&'static str>,
    pub binary: PathBuf,
    /// Each place for the binary where only root could put or change one, best first.
    pub safe_places: Vec<PathBuf>,
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim_end_matches(['\n', '\0']).to_owned()
}

fn setting_is(name: &str, value: &str) -> bool {
    read(Path::new("/proc/sys").join(name)) == value
}

impl Facts {
    pub fn gather() -> Self {
        let is_mask = |point: &PathBuf| {
            point.starts_with("/proc") && point != Path::new("/proc") && !point.ends_with("binfmt_misc")
        };
        let labels = ["/proc/self/attr/apparmor/current", "/proc/self/attr/current"];
        let places = SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join("sandtree"));
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            landlock: sandtree_sys::landlock::abi_version().unwrap_or(0),
            enclosure: enclosure(),
            is_root: rustix::process::geteuid().is_root(),
            has_seccomp_filter: read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2"),
            is_proc_masked: spine::host_mounts().is_ok_and(|points| points.iter().any(is_mask)),
            label: labels.into_iter().map(read).find(|label| !label.is_empty()).unwrap_or_default(),
            apparmor_restricts_namespaces: setting_is("kernel/apparmor_restrict_unprivileged_userns", "1"),
            is_unprivileged_clone_off: setting_is("kernel/unprivileged_userns_clone", "0"),
            forbidden_namespaces: NAMESPACE_KINDS
                .into_iter()
                .filter(|kind| setting_is(&format!("user/max_{kind}_namespaces"), "0"))
                .collect(),
            binary: std::env::current_exe().unwrap_or_else(|_| "sandtree".into()),
            safe_places: places.filter(|place| only_root_can_change(place)).collect(),
        }
    }
}

fn enclosure() -> Enclosure {
    let exists = |path: &str| Path::new(path).exists();
    let is_first = fs::read_link("/proc/self").is_ok_and(|own| own == Path::new("1"));
    let is_supervised = !is_first && read("/proc/1/cmdline").starts_with("sandtree supervisor");
    if is_supervised || std::env::var_os("SANDTREE_NAME").is_some() {
        Enclosure::Sandtree
    } else if exists("/run/.containerenv") {
        Enclosure::Podman
    } else if exists("/.dockerenv") {
        Enclosure::Docker
    } else if exists("/run/systemd/container") || exists("/var/run/secrets/kubernetes.io") {
        Enclosure::OtherContainer
    } else {
        Enclosure::Host
    }
}

/// `path` itself need not exist.
fn only_root_can_change(path: &Path) -> bool {
    // In a sandbox's user namespace root has no id, so it is known as the owner of `/`.
    let root = fs::metadata("/").map_or(0, |top| top.uid());
    path.ancestors().all(|part| match part.symlink_metadata() {
        Ok(status) => status.uid() == root && status.mode() & 0o022 == 0,
        Err(_) => part == path,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_below_a_folder_that_others_can_write_is_not_safe() {
        assert!(only_root_can_change(Path::new("/absent")));
        assert!(!only_root_can_change(Path::new("/tmp/absent")));
        assert!(!only_root_can_change(Path::new("/absent/sandtree")));
    }
}
