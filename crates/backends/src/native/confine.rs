//! Takes from pid 1 all that the commands must not have. They inherit the result, and can never undo it.
//!
//! Each step takes the proof of the one before, so none can be left out or moved.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use landlock::{ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr};
use landlock::{RulesetCreatedAttr, RulesetStatus, Scope};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Signal};
use rustix::thread::{self, CapabilitiesSecureBits as Bits, CapabilitySet, CapabilitySets};
use sandtree_error::{Context, Error, Result};
use sandtree_sys::network::PendingNetwork;
use sandtree_sys::seccomp::{self, Listener};

use super::diagnose::{self, Step};
use super::facts::Facts;
use super::plan::{Plan, Source};
use super::root::Rooted;
use super::seccomp::{Nesting, Owners, Renames, program};
use crate::ImageRoot;

pub(super) struct Unprivileged(());
pub(super) struct Restricted(());
pub(super) struct CutOff(());

/// Unless the sandbox may nest, sets its limit on user namespaces to none. It takes the host's `/proc`, which is
/// writable even for root, and only a capability that we are about to drop could raise the limit again.
///
/// The limit would also bind a display's browser, which needs one for its own sandbox. The filter then denies alone.
pub(super) fn settle_nesting(plan: &Plan, has_display: bool) -> Nesting {
    let forbid = || File::options().write(true).open("/proc/sys/user/max_user_namespaces")?.write_all(b"0");
    match (plan.is_nested, has_display) {
        (true, _) => Nesting::Allow,
        (false, true) => Nesting::Deny,
        (false, false) => forbid().map_or(Nesting::Deny, |()| Nesting::Notify),
    }
}

impl Rooted {
    /// A second fence behind the read-only mounts. All that this kernel's Landlock offers is required.
    ///
    /// It comes while we still have capabilities, since an earlier command may have shut a folder on the way to a rule.
    pub(super) fn restrict_paths(self, plan: &Plan) -> Result<Restricted> {
        let unavailable = |cause: &dyn std::fmt::Display| {
            let hint = "use Linux 5.19 or later, with landlock in the kernel's lsm= list";
            Error::new("landlock_unavailable", format!("cannot enforce Landlock: {cause}"), hint)
        };
        let version = diagnose::landlock_version()?;
        // There would be no rule left: scopes came later.
        if plan.is_nested && Scope::from_all(ABI::from(version)).is_empty() {
            return Ok(Restricted(()));
        }
        match enforce(ABI::from(version), plan).map_err(|cause| unavailable(&cause))? {
            RulesetStatus::FullyEnforced => Ok(Restricted(())),
            _ => Err(unavailable(&"the kernel took only some of the rules")),
        }
    }
}

fn enforce(abi: ABI, plan: &Plan) -> Result<RulesetStatus, Box<dyn std::error::Error>> {
    let (all, read) = (AccessFs::from_all(abi), AccessFs::from_read(abi));
    let use_files = all & (AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev);
    let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let writable = plan
        .mounts
        .iter()
        .filter(|mount| mount.is_writable())
        .map(|mount| (mount.target.as_path(), if mount.is_folder() { write } else { use_files }));
    let connect = all & AccessFs::ResolveUnix;
    let sockets = plan.mounts.iter().filter(|mount| matches!(mount.source, Source::Socket(_)) && !connect.is_empty());
    let sockets = sockets.map(|mount| (mount.target.as_path(), connect));
    let top = if plan.image.is_some() { write } else { read };
    let fixed = [("/", top), ("/dev", use_files), ("/proc", use_files)].map(|(path, access)| (Path::new(path), access));

    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let scopes = Scope::from_all(abi) & if plan.has_hosts_network { Scope::Signal.into() } else { BitFlags::all() };
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    // Any rule for files would forbid all later mounts.
    if plan.is_nested {
        return Ok(ruleset.create()?.restrict_self()?.ruleset);
    }
    let mut ruleset = ruleset.handle_access(all)?.create()?;
    for (path, access) in fixed.into_iter().chain(writable).chain(sockets) {
        ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(path)?, access))?;
    }
    Ok(ruleset.restrict_self()?.ruleset)
}

/// Those that root has on an image.
fn kept(plan: &Plan) -> CapabilitySet {
    plan.image.as_ref().map_or(CapabilitySet::empty(), ImageRoot::capabilities)
}

/// Takes from `exec` every way to give capabilities but the `kept` ones. This process keeps those that it has.
fn bar_new_capabilities(kept: CapabilitySet) -> io::Result<()> {
    // Without these, uid 0 would be given capabilities by every `exec`.
    let no_root = if kept.is_empty() { Bits::NO_ROOT | Bits::NO_ROOT_LOCKED } else { Bits::empty() };
    thread::set_capabilities_secure_bits(no_root | Bits::NO_CAP_AMBIENT_RAISE | Bits::NO_CAP_AMBIENT_RAISE_LOCKED)?;
    for number in (0..u64::BITS).filter(|number| kept.bits() >> number & 1 == 0) {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(())
}

impl Restricted {
    /// Leaves the host's network, as late as can be: its helper may still be at work.
    pub(super) fn cut_off(self, plan: &Plan, network: Option<PendingNetwork>) -> Result<CutOff> {
        bar_new_capabilities(kept(plan)).doing(|| "drop the sandbox's capabilities")?;
        network.map(PendingNetwork::enter).transpose().map_err(|cause| diagnose::namespaces(&cause))?;
        Ok(CutOff(()))
    }
}

impl CutOff {
    pub(super) fn drop_capabilities(self, plan: &Plan) -> Result<Unprivileged> {
        let drop_all = || {
            if let Some(image) = plan.image.as_ref().filter(|image| image.subordinate.is_some()) {
                thread::set_thread_groups(&Vec::from_iter(image.account.groups.iter().map(|&gid| Gid::from_raw(gid))))?;
            }
            let inheritable = CapabilitySet::empty();
            let effective = plan.image.as_ref().map_or(inheritable, ImageRoot::effective);
            thread::set_capabilities(None, CapabilitySets { effective, permitted: kept(plan), inheritable })?;
            thread::set_no_new_privs(true)?;
            // The commands have our uid, and must not read or steer this process.
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        };
        drop_all().doing(|| "drop the sandbox's capabilities")?;
        Ok(Unprivileged(()))
    }
}

impl Unprivileged {
    /// Gives the listener for renames. Below another such listener there can be none, and folders of the project then
    /// cannot be renamed; nothing is less confined for that.
    pub(super) fn filter_syscalls(self, plan: &Plan, nesting: Nesting, renames: Renames) -> Result<Option<Listener>> {
        let is_lone_root = plan.image.as_ref().is_some_and(|it| it.account.uid == 0 && it.subordinate.is_none());
        let owners = if is_lone_root { Owners::Pretend } else { Owners::Real };
        let listening = (renames == Renames::Notify).then(|| Listener::install(&program(renames, nesting, owners)));
        let is_busy = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::BUSY);
        let install = || match listening.filter(|listener| !listener.as_ref().is_err_and(is_busy)) {
            Some(listener) => listener.map(Some),
            None => seccomp::install(&program(Renames::Allow, nesting, owners)).map(|()| None),
        };
        install().map_err(|cause| diagnose::failed(Step::Seccomp, &cause, &Facts::gather()))
    }
}

/// For a supervisor that a container engine has started: gives up what that has left it, and adds our filter.
pub fn confine_in_container() -> Result<()> {
    let confine = || {
        let none = CapabilitySet::empty();
        thread::set_no_new_privs(true)?;
        thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        seccomp::install(&program(Renames::Allow, Nesting::Deny, Owners::Real))
    };
    confine().doing(|| "confine the sandbox in its container")
}
