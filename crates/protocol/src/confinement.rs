//! What a process in a sandbox observes of its own confinement.

use sandtree_policy::Seal;
use serde::{Deserialize, Serialize};

/// Pid 1's report, once it is confined and before it has started anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// Of the policy that its plan was made from.
    pub seal: Seal,
    pub observed: Observed,
}

/// Whatever could not be observed is `false` or `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed {
    /// It has no capability, and would get none from an `exec`.
    pub has_no_capabilities: bool,
    /// Those that it has in any set, as bits. With `no_new_privs` it can gain no others.
    pub capabilities: u64,
    pub has_no_new_privs: bool,
    /// Its root is a read-only folder in memory, as the one that is built for a sandbox is.
    pub has_own_root: bool,
    /// Its root is an overlay, as that of a sandbox on an image is.
    pub has_image_root: bool,
    pub seccomp_denies: bool,
    pub landlock_denies: bool,
    /// The kernel's number for its network namespace.
    pub network: Option<u64>,
    /// Nothing but a loopback has a route. This is looked at only on another backend than the native one.
    pub has_only_loopback: bool,
}
