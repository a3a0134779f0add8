//! A sandbox in a pod whose files are layers, on both sides, so that a start or a fork copies nothing.
//!
//! ```text
//! here: top, sealed layers, pin, frozen project       in a shared pod: upper folder, and parcels from the stock
//!       └─ one overlay, for the mirror and merges          └─ one overlay, from which the sandbox's folders are bound
//! ```
//!
//! A layer travels as a *parcel*, once to each pod. When a sandbox stops, the pod keeps its upper folder under a new key,
//! which the top layer here then bears. So the next start, or the child for which it is sealed, finds that there too.
//! A pod that cannot mount gets a plain mirror of what the overlay here shows.

mod overlay;
mod parcels;
mod stock;

use std::path::PathBuf;

pub(super) use overlay::Mounted;
pub(super) use parcels::Supply;
use sandtree_files::HostPath;
use serde::{Deserialize, Serialize};
pub(super) use stock::Stock;

/// In a sandbox's far folder: a parcel that is arriving, and what the overlay writes to.
const INCOMING: &str = "incoming";
const UPPER: &str = "upper";

/// What lies below a sandbox's top layer.
pub struct Underlay {
    /// Topmost first.
    pub sealed: Vec<PathBuf>,
    pub pin: PathBuf,
    /// Those of its hidden paths that its whole tree hides. They never leave this machine.
    pub withheld: Vec<HostPath>,
    /// An empty folder to mount on.
    pub scratch: PathBuf,
    /// Whether it is known by now that it will never start again.
    pub is_dropped: fn() -> bool,
}

/// The keys of what one start needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Consignment {
    /// The layers, topmost first, and last git's objects if it `has_objects`.
    keys: Vec<String>,
    has_objects: bool,
    top: Option<String>,
}
