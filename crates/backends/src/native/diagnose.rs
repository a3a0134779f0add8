//! Says why a step of a start failed, and the narrowest thing to change. A failed start and `doctor` both ask here.
//!
//! [`advise`] is pure. It never suggests a setting that opens the whole machine where one for sandtree alone will do.

use std::fmt::Display;
use std::io;
use std::path::Path;

use rustix::io::Errno;
use sandtree_error::{Error, Result};

use super::facts::{Enclosure, Facts};
use super::plan::{Mount, Source};

/// The first version that allows a link or rename between two folders, and the kernel that brought it.
const OLDEST_LANDLOCK: i32 = 2;
const OLDEST_KERNEL: (u32, u32) = (5, 19);
const NEWER_KERNEL: &str = "use Linux 5.19 or later; on Ubuntu 22.04 that is the package linux-generic-hwe-22.04";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Making the namespaces, and mapping the ids.
    Clone,
    /// The first uses of the capabilities that they give: a mount, and a network namespace.
    SetUp,
    Proc,
    Landlock,
    Seccomp,
}

/// For namespaces that could not be made or, in pid 1, could not be used.
pub(super) fn namespaces(cause: &io::Error) -> Error {
    failed(if rustix::process::getpid().is_init() { Step::SetUp } else { Step::Clone }, cause, &Facts::gather())
}

/// For an overlay of `folder` that could not be made.
pub fn overlay(folder: &Path, cause: &io::Error) -> Error {
    let message = format!("cannot mount a copy-on-write view of {}: {cause}", folder.display());
    let hint = match Errno::from_io_error(cause) {
        _ if is_too_old(&Facts::gather()) => NEWER_KERNEL,
        Some(Errno::NODEV) => {
            "the kernel has no overlayfs; load it: sudo modprobe overlay; --copying always needs none"
        }
        Some(Errno::INVAL | Errno::PERM | Errno::ROFS | Errno::OPNOTSUPP) => {
            "it takes overlayfs, and a state folder on ext4, XFS or Btrfs; SANDTREE_HOME moves that folder, and --copying always needs neither"
        }
        _ => return Error { message, ..Error::io("", cause) },
    };
    Error::new("overlay_unavailable", message, hint)
}

pub(super) fn mount(mount: &Mount, cause: &io::Error) -> Error {
    match (&mount.source, Errno::from_io_error(cause)) {
        (Source::Overlay(_), _) => overlay(&mount.target, cause),
        (Source::Proc, Some(Errno::PERM | Errno::ACCESS)) => failed(Step::Proc, cause, &Facts::gather()),
        (_, Some(Errno::NOSYS)) => failed(Step::SetUp, cause, &Facts::gather()),
        _ => Error::io(&format!("mount {} in the sandbox", mount.target.display()), cause),
    }
}

/// The kernel's Landlock ABI, where that will do.
pub(super) fn landlock_version() -> Result<i32> {
    let version =
        sandtree_sys::landlock::abi_version().map_err(|cause| failed(Step::Landlock, &cause, &Facts::gather()))?;
    if version < OLDEST_LANDLOCK {
        return Err(explained(
            Step::Landlock,
            &format_args!("the kernel has only version {version}"),
            None,
            &Facts::gather(),
        ));
    }
    Ok(version)
}

pub(super) fn failed(step: Step, cause: &io::Error, facts: &Facts) -> Error {
    match Errno::from_io_error(cause) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TOOMANYREFS) => {
            Error::io("start the sandbox", cause)
        }
        errno => explained(step, cause, errno, facts),
    }
}

fn explained(step: Step, cause: &dyn Display, errno: Option<Errno>, facts: &Facts) -> Error {
    let (code, action) = match step {
        Step::Clone | Step::SetUp => ("namespaces_unavailable", "set up the sandbox's namespaces"),
        Step::Proc => ("proc_masked", "mount /proc"),
        Step::Landlock => ("landlock_unavailable", "enforce Landlock"),
        Step::Seccomp => ("seccomp_unavailable", "install the seccomp filter"),
    };
    Error::new(code, format!("cannot {action}: {cause}"), advise(step, errno, facts))
}

/// For a kernel that no setting can make do.
pub(super) fn old_kernel(facts: &Facts) -> Option<Error> {
    is_too_old(facts).then(|| Error::new("kernel_too_old", format!("Linux {} is too old", facts.kernel), NEWER_KERNEL))
}

/// Some distributions carry a newer Landlock in an older kernel, and those work.
fn is_too_old(facts: &Facts) -> bool {
    let mut numbers = facts.kernel.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
    let version = numbers.next().flatten().zip(numbers.next().flatten());
    facts.landlock < OLDEST_LANDLOCK && version.is_some_and(|version| version < OLDEST_KERNEL)
}

fn advise(step: Step, errno: Option<Errno>, facts: &Facts) -> String {
    match step {
        _ if is_too_old(facts) => NEWER_KERNEL.into(),
        Step::Clone | Step::SetUp => for_namespaces(step, errno, facts),
        Step::Proc => for_enclosure(facts).unwrap_or_else(|| {
            "parts of this /proc are covered, so the kernel gives no new one; in a systemd unit, turn off \
             ProtectKernelTunables, ProtectKernelLogs and ProtectHostname; in Docker, add --security-opt systempaths=unconfined"
                .into()
        }),
        Step::Landlock if errno == Some(Errno::OPNOTSUPP) => {
            "Landlock is switched off; add landlock to the list in /sys/kernel/security/lsm, give that as lsm= on the \
             kernel's command line, and restart"
                .into()
        }
        Step::Landlock if errno == Some(Errno::TOOBIG) => "Landlock nests only 16 deep; start from further out".into(),
        Step::Landlock if facts.has_seccomp_filter => {
            "allow the three landlock_* calls in the seccomp filter that sandtree runs under; if it does, the kernel \
             lacks CONFIG_SECURITY_LANDLOCK"
                .into()
        }
        Step::Landlock => "use Linux 5.19 or later, built with CONFIG_SECURITY_LANDLOCK".into(),
        Step::Seccomp if facts.has_seccomp_filter => "allow the call seccomp in the filter that sandtree runs under".into(),
        Step::Seccomp => "use a kernel that is built with CONFIG_SECCOMP_FILTER".into(),
    }
}

fn for_namespaces(step: Step, errno: Option<Errno>, facts: &Facts) -> String {
    let is_limited = errno == Some(Errno::NOSPC);
    let is_forbidden = matches!(errno, Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS));
    if facts.enclosure == Enclosure::Sandtree && (is_forbidden || facts.forbidden_namespaces.contains(&"user")) {
        return "this is inside a sandtree sandbox; create that outer one with --nested".into();
    }
    if is_limited {
        return for_limit(step, facts);
    }
    if errno == Some(Errno::INVAL) && step == Step::Clone {
        return "use a kernel that is built with CONFIG_USER_NS and the other kinds of namespace".into();
    }
    if facts.is_unprivileged_clone_off && !facts.is_root {
        return format!("only root may make user namespaces; {}", set("kernel.unprivileged_userns_clone=1"));
    }
    if let Some(advice) = for_enclosure(facts) {
        advice
    } else if apparmor_restricts(facts) {
        for_apparmor(facts)
    } else if facts.has_seccomp_filter {
        "a seccomp filter forbids namespaces or mounts here; start sandtree outside the sandbox that set it or, in a \
         systemd unit, turn off RestrictNamespaces and add @mount to SystemCallFilter"
            .into()
    } else {
        "user namespaces are forbidden here, as in a chroot or by a security module; start sandtree outside the \
         chroot, or look for the denial in `sudo dmesg`"
            .into()
    }
}

fn set(setting: &str) -> String {
    format!("run `sudo sysctl {setting}` on the host, and keep that in /etc/sysctl.d")
}

fn for_limit(step: Step, facts: &Facts) -> String {
    // Pid 1 reads the limits of its own user namespace, which tell nothing. It makes only one kind.
    let kinds = if step == Step::SetUp { &["net"][..] } else { &facts.forbidden_namespaces };
    if kinds.is_empty() {
        return "a limit on namespaces is reached; stop some sandboxes, or raise user.max_user_namespaces or another \
                user.max_*_namespaces with sysctl"
            .into();
    }
    let settings: Vec<_> = kinds.iter().map(|kind| format!("user.max_{kind}_namespaces=16384")).collect();
    format!("a limit allows no more namespaces; {}", set(&settings.join(" ")))
}

/// Ubuntu lets such a process make the namespace, and then denies it every capability there.
fn apparmor_restricts(facts: &Facts) -> bool {
    // Root is exempt by CAP_SYS_ADMIN, which a container's root lacks.
    let is_exempt = facts.is_root && facts.enclosure == Enclosure::Host;
    facts.apparmor_restricts_namespaces && !is_exempt && !facts.label.starts_with("sandtree ")
}

/// All that a container needs, so that it is not started again for each flag. `None` where none is the cause.
fn for_enclosure(facts: &Facts) -> Option<String> {
    let (engine, unmask) = match facts.enclosure {
        Enclosure::Host => return None,
        Enclosure::Sandtree => {
            let advice = "the outer sandtree sandbox guards /proc, as it does for root; let an ordinary user create it, with --nested";
            return Some(advice.into());
        }
        Enclosure::Docker => ("Docker", "systempaths=unconfined"),
        Enclosure::Podman => ("Podman", "'unmask=/proc/*'"),
        Enclosure::OtherContainer => {
            return Some(
                "this container must allow user namespaces and an unmasked /proc; in Kubernetes that is hostUsers: \
                 false, procMount: Unmasked, and seccomp and AppArmor profiles of type Unconfined"
                    .into(),
            );
        }
    };
    let needs_profile = apparmor_restricts(facts);
    let options = [
        // Podman's own filter allows namespaces and mounts.
        (facts.has_seccomp_filter && facts.enclosure == Enclosure::Docker, "seccomp=unconfined"),
        (facts.is_proc_masked, unmask),
        (needs_profile, "apparmor=sandtree"),
        (facts.label.ends_with("(enforce)") && !needs_profile, "apparmor=unconfined"),
        (facts.label.contains(":container_t:"), "label=disable"),
    ];
    let flags: String = options
        .iter()
        .filter(|(is_needed, _)| *is_needed)
        .map(|(_, option)| format!(" --security-opt {option}"))
        .collect();
    let first = if needs_profile { "load packaging/apparmor/sandtree on the host, and " } else { "" };
    (!flags.is_empty()).then(|| format!("this is a {engine} container; {first}start it with{flags}"))
}

/// A profile goes by path, so one on a path that the user can write would serve every program of theirs.
fn for_apparmor(facts: &Facts) -> String {
    let Some(place) = facts.safe_places.iter().find(|place| **place == facts.binary).or(facts.safe_places.first())
    else {
        return "AppArmor restricts user namespaces; install sandtree in a folder that only root can write, and attach \
                the profile packaging/apparmor/sandtree to that path"
            .into();
    };
    let (binary, path) = (facts.binary.display().to_string().replace('\'', r"'\''"), place.display());
    let opening = match *place == facts.binary {
        true => "allow them for sandtree alone:".into(),
        false => format!(
            "install sandtree where only root can write, allow them for that copy alone, and use it from now on:\n  \
             sudo install -m 755 '{binary}' {path}"
        ),
    };
    format!(
        "AppArmor restricts user namespaces; {opening}\n  \
         echo 'abi <abi/4.0>, profile sandtree {path} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/sandtree\n  \
         sudo apparmor_parser -r /etc/apparmor.d/sandtree"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Facts {
        Facts {
            kernel: "6.8.0-45-generic".into(),
            landlock: 4,
            binary: "/home/a/.cargo/bin/sandtree".into(),
            safe_places: vec!["/usr/local/bin/sandtree".into(), "/usr/bin/sandtree".into()],
            ..Facts::default()
        }
    }

    fn ubuntu() -> Facts {
        Facts { apparmor_restricts_namespaces: true, label: "unprivileged_userns (enforce)".into(), ..host() }
    }

    fn container(enclosure: Enclosure) -> Facts {
        Facts { enclosure, is_root: true, has_seccomp_filter: true, is_proc_masked: true, ..host() }
    }

    fn denied(facts: &Facts) -> String {
        advise(Step::Clone, Some(Errno::PERM), facts)
    }

    #[test]
    fn ubuntus_restriction_is_named_whichever_step_it_stops() {
        for (step, errno) in [(Step::Clone, Errno::ACCESS), (Step::SetUp, Errno::ACCESS), (Step::SetUp, Errno::PERM)] {
            let advice = advise(step, Some(errno), &ubuntu());
            assert!(advice.contains("apparmor_parser") && !advice.contains("sysctl"), "{advice}");
        }
    }

    #[test]
    fn a_profile_is_attached_only_where_root_alone_can_write() {
        let advice = denied(&ubuntu());
        assert!(advice.contains("install -m 755 '/home/a/.cargo/bin/sandtree' /usr/local/bin/sandtree\n"));
        assert!(advice.contains("profile sandtree /usr/local/bin/sandtree flags"));

        let advice = denied(&Facts { binary: "/usr/bin/sandtree".into(), ..ubuntu() });
        assert!(advice.contains("profile sandtree /usr/bin/sandtree flags") && !advice.contains("install"));

        let open_to_all = Facts { binary: "/usr/local/bin/sandtree".into(), ..ubuntu() };
        let advice = denied(&Facts { safe_places: vec!["/usr/bin/sandtree".into()], ..open_to_all.clone() });
        assert!(advice.contains("install") && advice.contains("profile sandtree /usr/bin/sandtree flags"));
        assert!(!denied(&Facts { safe_places: vec![], ..open_to_all }).contains("/usr"));
    }

    #[test]
    fn an_odd_path_is_quoted_for_the_shell() {
        assert!(denied(&Facts { binary: "/a b/it's".into(), ..ubuntu() }).contains(r" '/a b/it'\''s' "));
    }

    #[test]
    fn apparmor_is_not_blamed_for_root_or_under_the_profile() {
        assert!(!denied(&Facts { is_root: true, ..ubuntu() }).contains("AppArmor"));
        assert!(!denied(&Facts { label: "sandtree (unconfined)".into(), ..ubuntu() }).contains("AppArmor"));
    }

    #[test]
    fn a_container_is_given_all_the_flags_that_it_needs_and_no_other() {
        let flags = |facts: Facts| denied(&facts).split(" --security-opt ").skip(1).collect::<Vec<_>>().join(" ");
        let (docker, podman) = (|| container(Enclosure::Docker), || container(Enclosure::Podman));
        assert_eq!(flags(docker()), "seccomp=unconfined systempaths=unconfined");
        assert_eq!(flags(Facts { has_seccomp_filter: false, ..docker() }), "systempaths=unconfined");
        let confined = Facts { label: "docker-default (enforce)".into(), ..docker() };
        assert_eq!(flags(confined.clone()), "seccomp=unconfined systempaths=unconfined apparmor=unconfined");
        let on_ubuntu = Facts { apparmor_restricts_namespaces: true, ..confined };
        assert_eq!(flags(on_ubuntu), "seccomp=unconfined systempaths=unconfined apparmor=sandtree");
        assert_eq!(flags(podman()), "'unmask=/proc/*'");
        let on_fedora = Facts { label: "system_u:system_r:container_t:s0:c1,c2".into(), ..podman() };
        assert_eq!(flags(on_fedora), "'unmask=/proc/*' label=disable");
        assert_eq!(advise(Step::Proc, Some(Errno::PERM), &docker()), denied(&docker()));
    }

    #[test]
    fn inside_sandtree_the_fix_is_nesting_and_not_its_limit() {
        let inside = Facts { forbidden_namespaces: vec!["user"], ..container(Enclosure::Sandtree) };
        for errno in [Errno::PERM, Errno::NOSPC] {
            assert!(advise(Step::Clone, Some(errno), &inside).ends_with("that outer one with --nested"));
        }
        assert!(advise(Step::Clone, Some(Errno::ROFS), &container(Enclosure::Sandtree)).contains("ordinary user"));
    }

    #[test]
    fn only_the_setting_that_is_in_the_way_is_named() {
        let facts = Facts { forbidden_namespaces: vec!["pid"], ..ubuntu() };
        assert!(
            advise(Step::Clone, Some(Errno::NOSPC), &facts).contains("`sudo sysctl user.max_pid_namespaces=16384`")
        );
        assert!(advise(Step::Clone, Some(Errno::NOSPC), &host()).contains("stop some sandboxes"));
        assert!(denied(&Facts { is_unprivileged_clone_off: true, ..host() }).contains("unprivileged_userns_clone=1"));
        assert!(denied(&Facts { has_seccomp_filter: true, ..host() }).contains("RestrictNamespaces"));
    }

    #[test]
    fn an_old_kernel_is_the_cause_unless_it_carries_a_newer_landlock() {
        let with = |kernel: &str, landlock| Facts { kernel: kernel.into(), landlock, ..host() };
        assert_eq!(advise(Step::SetUp, Some(Errno::NOSYS), &with("5.4.0-42", 0)), NEWER_KERNEL);
        assert!(old_kernel(&with("5.15.0-91-generic", 1)).is_some());
        for facts in [with("5.14.0-503.el9", 5), with("5.19", 0), with("6.1.0-31", 2), with("odd", 0)] {
            assert_eq!(old_kernel(&facts), None);
        }
        assert!(advise(Step::Landlock, Some(Errno::OPNOTSUPP), &with("6.1.0", 0)).contains("lsm="));
    }
}
