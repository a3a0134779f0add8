//! Says why a sandbox could not start, and the narrowest thing to change.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use sandtree_error::Error;

use super::plan::{Mount, Source};

fn setting_is(name: &str, value: &str) -> bool {
    std::fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|text| text.trim() == value)
}

pub(super) fn namespaces(cause: &io::Error) -> Error {
    let hint = match Errno::from_io_error(cause) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
            return Error::io("start the sandbox", cause);
        }
        Some(Errno::NOSPC) => "the limit on namespaces is reached; raise user.max_user_namespaces with sysctl",
        _ if setting_is("kernel/unprivileged_userns_clone", "0") => {
            "set kernel.unprivileged_userns_clone=1 with sysctl"
        }
        _ if setting_is("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            "AppArmor restricts user namespaces; give sandtree's path a profile with the rule `userns,`"
        }
        _ => {
            "user namespaces are forbidden here, as in a default container or another sandbox; run sandtree on the host, or allow them"
        }
    };
    Error::new("namespaces_unavailable", format!("cannot set up the sandbox's namespaces: {cause}"), hint)
}

/// For an overlay of `folder` that could not be made.
pub fn overlay(folder: &Path, cause: &io::Error) -> Error {
    let message = format!("cannot mount a copy-on-write view of {}: {cause}", folder.display());
    match Errno::from_io_error(cause) {
        Some(Errno::INVAL | Errno::NODEV | Errno::PERM | Errno::ROFS | Errno::OPNOTSUPP) => Error::new(
            "overlay_unavailable",
            message,
            "it takes overlayfs, and a state folder on ext4, XFS, Btrfs or tmpfs; SANDTREE_HOME moves that folder",
        ),
        _ => Error { message, ..Error::io("", cause) },
    }
}

pub(super) fn mount(mount: &Mount, cause: &io::Error) -> Error {
    match mount.source {
        Source::Overlay(_) => overlay(&mount.target, cause),
        Source::Proc if Errno::from_io_error(cause) == Some(Errno::PERM) => Error::new(
            "proc_masked",
            format!("cannot mount /proc: {cause}"),
            "parts of this /proc are covered, as in a container; in Docker, add --security-opt systempaths=unconfined",
        ),
        _ => Error::io(&format!("mount {} in the sandbox", mount.target.display()), cause),
    }
}
