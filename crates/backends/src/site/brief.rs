//! What the courier orders of the steward. Each order is answered with a `Result<Answer>`.

use std::time::{Duration, Instant};

use sandtree_error::Result;
use sandtree_files::{ByteString, HostPath, RelPath};
use sandtree_policy::Seal;
use sandtree_protocol::{Channel, VERSION};
use serde::{Deserialize, Serialize};

use super::layered::Consignment;
use crate::additions::Addition;

/// The steward's argument.
pub const ARGUMENT: &str = "--steward";

/// How the steward's first line starts. Whatever comes before it, such as a login's banner, is passed over.
pub const GREETING: &str = "sandtree-steward ";

/// The rest of that line.
pub fn version() -> String {
    format!("{}/{VERSION}", env!("CARGO_PKG_VERSION"))
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Comes first. After it, the mirror is served.
    Brief(Box<Brief>),
    /// The parcel that it lacked has been pushed.
    Shelve {
        size: u64,
        is_whole: bool,
    },
    /// Starts the supervisor.
    Begin,
    Pause,
    Resume,
    /// Kills every process of the sandbox. The mirror is still served.
    End,
    /// After the end: makes a parcel of its upper folder.
    Keep {
        key: String,
        size: u64,
    },
    /// Asks whether the sandbox has processes.
    Count,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The parcel with this number is to be pushed.
    Lacks(usize),
    /// It has every parcel, and will lay an overlay on them.
    Stocked {
        has_top: bool,
    },
    Idle,
}

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub seal: Seal,
    pub setting: Setting,
    /// For a sandbox that has layers, in a pod that can mount.
    pub consignment: Option<Consignment>,
}

#[derive(Serialize, Deserialize)]
pub enum Setting {
    /// An engine has mounted all, and cut the network off. A compartment shares the sandbox's network, and so its doorman.
    Container {
        has_doorman: bool,
    },
    /// Nothing is mounted. Each folder is given as the keeper has it, and as it is there.
    Unmounted {
        folders: Vec<(HostPath, HostPath)>,
        scratch: HostPath,
    },
    Far(Far),
}

/// How a sandbox whose files are mirrored is kept from what is around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Housing {
    /// As a native one is, on that machine's system.
    Machine,
    /// Not at all.
    Bare,
    /// As a native one is, on the image of the container that it shares.
    Lodger,
    /// Only by the container or the service, and with no mounts.
    Unmounted,
    /// Only by its pod, which has mounted its folders.
    Alone,
}

/// As much of a view as another machine needs. Relative paths are from the folder that is mirrored there.
#[derive(Serialize, Deserialize)]
pub struct Far {
    pub id: String,
    pub housing: Housing,
    /// Whether its commands get the variables that are set there, for each that they lack.
    pub takes_variables: bool,
    pub project: HostPath,
    pub home: HostPath,
    pub git_folders: Vec<HostPath>,
    /// Each with its place inside.
    pub objects: Vec<(HostPath, HostPath)>,
    pub home_files: Vec<(RelPath, ByteString)>,
    pub hidden: Vec<HostPath>,
    pub read_only: Vec<HostPath>,
    pub additions: Vec<(HostPath, Addition)>,
}

/// `None` where the peer has gone, or has not answered in time.
pub fn ask(peer: &mut Channel, order: &Order, patience: Duration) -> Option<Result<Answer>> {
    peer.send(order);
    hear(peer, patience)
}

pub fn hear(peer: &mut Channel, patience: Duration) -> Option<Result<Answer>> {
    peer.wait_until(Instant::now() + patience).ok()?
}
