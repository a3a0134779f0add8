//! What each backend can enforce. The refusals and the table that `doctor` prints both come from here.

use sandtree_error::{Error, Result};
use sandtree_policy::BackendKind::{
    Apptainer, Command, Docker, Hosted, Kubernetes, Local, Native, Podman, Ssh, Worktree,
};
use sandtree_policy::{Backend, BackendKind, Policy, Profile};

pub struct Ability {
    pub name: &'static str,
    /// The policy's keys that ask for it.
    pub keys: &'static str,
    is_asked: fn(&Policy) -> bool,
    pub kinds: &'static [BackendKind],
}

const CONFINING: &[BackendKind] = &[Native, Docker, Podman, Apptainer, Ssh, Command, Kubernetes];
const MOUNTING: &[BackendKind] = &[Native, Docker, Podman, Apptainer];
const SOCKETS: &str = "sockets";
const DISPLAY: &str = "display";

const fn row(
    name: &'static str,
    keys: &'static str,
    kinds: &'static [BackendKind],
    is_asked: fn(&Policy) -> bool,
) -> Ability {
    Ability { name, keys, is_asked, kinds }
}

pub const ABILITIES: &[Ability] = &[
    row(
        "confinement",
        "profile confined or exclusive",
        &[Native, Docker, Podman, Apptainer, Ssh, Command, Kubernetes, Hosted],
        |it| it.profile() != Profile::Cooperative,
    ),
    row("host_network", "profile cooperative", &[Native, Ssh, Command, Worktree, Local, Kubernetes, Hosted], |it| {
        it.profile() == Profile::Cooperative
    }),
    row("images", "image", &[Native, Docker, Podman, Apptainer, Kubernetes, Hosted], |it| it.image().is_some()),
    row("users", "user", &[Native], |it| it.user().is_some()),
    row("runtimes", "runtime", &[Docker, Podman, Kubernetes], |it| it.stating("runtime").is_some()),
    row("egress", "allow_host, secret, host_port, publish", CONFINING, Policy::has_network),
    row("hiding", "hide, read_only", CONFINING, |it| {
        it.hidden().chain(it.read_only()).next().is_some() || it.hidden_patterns().next().is_some()
    }),
    row("host_folders", "read, skills, shared", MOUNTING, |it| {
        it.read().next().is_some() || it.skills().is_some() || it.shares()
    }),
    row(SOCKETS, "delegate, host_socket, ssh_agent", MOUNTING, |it| {
        it.delegates() || it.host_sockets().next().is_some() || it.ssh_hosts().next().is_some()
    }),
    row("writing_through", "write_through, in_place", &[Native], |it| {
        it.rules() != it.without_writing_through().rules()
    }),
    row("nesting", "nested", &[Native], Policy::is_nested),
    row("limits", "memory, cpus, pids", &[Native, Docker, Podman, Kubernetes, Hosted], |it| {
        let limits = it.limits();
        limits.memory.is_some() || limits.cpus.is_some() || limits.pids.is_some()
    }),
    row(DISPLAY, "display", &[Native, Docker, Podman], Policy::has_display),
    row("disk_limit", "disk", &[Native], |it| it.limits().disk.is_some()),
];

pub fn refusal(backend: &Backend, what: &str, hint: impl Into<String>) -> Error {
    Error::new("backend_cannot", format!("the backend \"{}\" cannot {what}", backend.name), hint)
}

/// Whether `policy` asks for one of the abilities with these `names`.
pub(super) fn asks(policy: &Policy, names: &[&str]) -> bool {
    ABILITIES.iter().any(|ability| names.contains(&ability.name) && (ability.is_asked)(policy))
}

/// Fails unless `backend` can enforce all of `policy`.
pub fn require(backend: &Backend, policy: &Policy) -> Result<()> {
    let asked = || ABILITIES.iter().filter(|ability| (ability.is_asked)(policy));
    if let Some(lacking) = asked().find(|ability| !ability.kinds.contains(&backend.kind)) {
        let others = Vec::from_iter(lacking.kinds.iter().map(|kind| kind.name())).join(", ");
        let way_out = match lacking.name {
            "confinement" => "add --profile cooperative",
            "images" => "add --image none",
            "sockets" if policy.delegates() => "add --delegate=false",
            _ => "do without that",
        };
        let what = format!("enforce {} ({})", lacking.name.replace('_', " "), lacking.keys);
        return Err(refusal(
            backend,
            &what,
            format!("{way_out}, or use one of {others}; `sandtree doctor` has the table"),
        ));
    }
    if backend.runtime.is_some() && asked().any(|ability| ability.name == SOCKETS) {
        let what = "enforce sockets (delegate, host_socket, ssh_agent) under another runtime than the engine's own";
        return Err(refusal(backend, what, "do without those, or without the runtime"));
    }
    if asks(policy, &[DISPLAY]) && backend.kind.is_engine() && (backend.runtime.is_some() || asks(policy, &["limits"]))
    {
        let what =
            "give a display together with a runtime or limits: it has containers of its own, which share neither";
        return Err(refusal(backend, what, "do without those, or use the backend native"));
    }
    if backend.kind.is_remote() && policy.limits().pids.is_some() {
        return Err(refusal(backend, "enforce a pids limit", "do without it; memory and cpus can be limited there"));
    }
    if backend.kind.needs_image() && policy.image().is_none() {
        return Err(refusal(backend, "run without an image", "name one with --image"));
    }
    Ok(())
}
