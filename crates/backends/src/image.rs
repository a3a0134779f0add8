//! An image as the root of a native sandbox.

use rustix::thread::CapabilitySet;
use sandtree_files::{ByteString, HostPath};
use sandtree_protocol::Account;
use serde::{Deserialize, Serialize};

use crate::ids::Subordinate;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageRoot {
    /// The image's. A child on another image gets nothing of what was written to this one.
    pub id: String,
    /// Topmost first.
    pub layers: Vec<HostPath>,
    /// It is the host's user outside, whoever it is inside.
    pub account: Account,
    /// What the image's other users are outside. With none, it has no others, and the account owns every file.
    pub subordinate: Option<Subordinate>,
    /// Where the image lacks them.
    pub folders: Vec<HostPath>,
    pub files: Vec<(HostPath, ByteString)>,
}

/// What makes root the master of the sandbox's files and processes. They reach only ids that are the sandbox's own.
const OF_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE);

const TO_SWITCH: CapabilitySet = CapabilitySet::SETUID.union(CapabilitySet::SETGID);

impl ImageRoot {
    /// The most that a process has on any image.
    pub const MOST: CapabilitySet = OF_ROOT.union(TO_SWITCH);

    /// The most that any of its processes has.
    pub fn capabilities(&self) -> CapabilitySet {
        match (self.subordinate, self.account.uid) {
            (Some(_), _) => Self::MOST,
            (None, 0) => OF_ROOT,
            (None, _) => CapabilitySet::empty(),
        }
    }

    /// Those that the supervisor uses itself. Its file tools must have no more say over files than the account does.
    pub(crate) fn effective(&self) -> CapabilitySet {
        self.capabilities() & if self.account.uid == 0 { CapabilitySet::all() } else { TO_SWITCH | CapabilitySet::KILL }
    }
}
