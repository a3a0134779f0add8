//! What a policy demands of every process in its sandbox, and how a report from inside falls short of that.
//!
//! The demands come from the policy alone. The plan comes from the view, so a view that does not fit its policy shows.

use std::os::fd::AsFd;

use rustix::net::{AddressFamily, SocketType};
use sandtree_backends::ImageRoot;
use sandtree_error::{Context, Error, Result};
use sandtree_policy::{BackendKind, Policy, Profile, Seal};
use sandtree_protocol::{Confinement, Observed};

use crate::Name;

/// What stands between a sandbox and its machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fences {
    /// A root that was built for it, on this machine or another.
    Built,
    /// An image's root, whose user keeps at most these capabilities.
    Image(u64),
    Container,
    None,
}

#[derive(Clone, Copy)]
pub(crate) struct Demands {
    pub seal: Seal,
    pub fences: Fences,
    /// Its rules for files, which a sandbox that nests cannot have.
    pub landlock: bool,
    /// The network namespace that the sandbox must not be in.
    pub hosts_network: Option<u64>,
    /// Whether its namespace is out of our sight, so that its routes must tell.
    pub is_away: bool,
}

impl Demands {
    /// For a process on the host.
    pub fn of(policy: &Policy) -> Result<Self> {
        let ours = || {
            let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
            sandtree_sys::witness::network_of(socket.as_fd())
        };
        let hosts_network = (policy.profile() != Profile::Cooperative).then(ours).transpose();
        let hosts_network = hosts_network.doing(|| "identify the host's network namespace")?;
        let kind = policy.backend()?.kind;
        let fences = match kind {
            BackendKind::Native if policy.image().is_some() => Fences::Image(ImageRoot::MOST.bits()),
            BackendKind::Native => Fences::Built,
            _ if policy.profile() == Profile::Cooperative => Fences::None,
            _ if kind.is_remote() => Fences::Built,
            _ => Fences::Container,
        };
        let landlock = !policy.is_nested() && !matches!(fences, Fences::Container | Fences::None);
        Ok(Self { seal: policy.seal(), fences, landlock, hosts_network, is_away: kind != BackendKind::Native })
    }

    /// For a sandbox in a restricted pod or at a service, whose root and network are not of our making.
    pub fn within_a_fence(self) -> Self {
        let fences = if self.fences == Fences::None { Fences::None } else { Fences::Container };
        Self { fences, landlock: false, hosts_network: None, ..self }
    }

    pub fn is_network_apart(&self, observed: &Observed) -> bool {
        self.hosts_network.is_none_or(|hosts| match self.is_away {
            true => observed.has_only_loopback,
            false => observed.network.is_some_and(|own| own != hosts),
        })
    }

    pub fn has_fit_capabilities(&self, observed: &Observed) -> bool {
        match self.fences {
            Fences::Built => observed.has_no_capabilities,
            Fences::Image(most) => observed.capabilities & !most == 0,
            Fences::Container => observed.capabilities == 0,
            Fences::None => true,
        }
    }

    pub fn require_met(&self, name: &Name, Confinement { seal, observed }: &Confinement) -> Result<()> {
        let other_policy = format!("it has {}, and {} is stored", describe(seal), describe(&self.seal));
        let demands = [
            (*seal == self.seal, &*other_policy),
            (
                observed.has_own_root || self.fences != Fences::Built,
                "its root is not the read-only one that was built for it",
            ),
            (observed.has_image_root || !matches!(self.fences, Fences::Image(_)), "its root is not its image"),
            (self.has_fit_capabilities(observed), "it has capabilities, or could gain them"),
            (observed.has_no_new_privs || self.fences == Fences::None, "no_new_privs is not set"),
            (observed.seccomp_denies || self.fences == Fences::None, "the seccomp filter does not deny"),
            (observed.landlock_denies || !self.landlock, "Landlock does not deny"),
            (self.is_network_apart(observed), "it has no network namespace of its own"),
        ];
        let unmet: Vec<&str> = demands.iter().filter(|(is_met, _)| !is_met).map(|(_, words)| *words).collect();
        if unmet.is_empty() { Ok(()) } else { Err(not_in_force(name, &unmet.join("; "))) }
    }
}

pub(crate) fn describe(seal: &Seal) -> String {
    format!("version {} with hash {}", seal.version, seal.hash.short())
}

pub(crate) fn not_in_force(name: &Name, why: &str) -> Error {
    Error::new(
        "policy_not_in_force",
        format!("the policy of \"{name}\" is not in force inside, so nothing was run: {why}"),
        "look for a tracer or an outer sandbox that fakes system calls, and for edits in the state folder",
    )
}

#[cfg(test)]
mod tests {
    use sandtree_files::Digest;

    use super::*;

    /// What is said of a faultless report after `spoil`.
    fn complaint(spoil: impl FnOnce(&mut Confinement)) -> Option<String> {
        let demands = Demands { hosts_network: Some(1), ..Demands::of(&Policy::default()).unwrap() };
        let observed = Observed {
            has_no_capabilities: true,
            has_no_new_privs: true,
            has_own_root: true,
            seccomp_denies: true,
            landlock_denies: true,
            network: Some(2),
            ..Observed::default()
        };
        let mut report = Confinement { seal: Policy::default().seal(), observed };
        spoil(&mut report);
        let error = demands.require_met(&"box".parse().unwrap(), &report).err()?;
        assert_eq!(error.code, "policy_not_in_force");
        error.message.split_once("nothing was run: ").map(|(_, why)| why.into())
    }

    #[test]
    fn another_hash_or_version_is_refused_and_both_are_named() {
        assert_eq!(complaint(|_| ()), None);
        let (stored, other) = (Policy::default().seal().hash.short(), Digest::of(b"other"));
        assert_eq!(
            complaint(|report| report.seal.hash = other).unwrap(),
            format!("it has version 1 with hash {}, and version 1 with hash {stored} is stored", other.short())
        );
        assert_eq!(
            complaint(|report| report.seal.version = 2).unwrap(),
            format!("it has version 2 with hash {stored}, and version 1 with hash {stored} is stored")
        );
    }

    #[test]
    fn what_is_missing_or_unknown_is_refused() {
        assert_eq!(complaint(|report| report.observed.has_no_new_privs = false).unwrap(), "no_new_privs is not set");
        for network in [Some(1), None] {
            assert!(complaint(|report| report.observed.network = network).unwrap().contains("network namespace"));
        }
    }
}
