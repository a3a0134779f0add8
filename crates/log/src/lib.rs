//! A sandbox's event log, what each call changed, and the way back.
//!
//! [`Log`] is the chain of [`Event`]s. A [`Tracker`] tells what has changed in the workspace since it last looked, and
//! puts the contents into [`Kept`]. [`Step`] and [`Rewind`] read the events backwards.

mod artifact;
mod blobs;
mod chain;
mod contents;
mod crossing;
mod event;
mod finder;
mod hints;
mod kept;
pub mod requests;
mod rewind;
mod shared;
mod step;
mod tracker;

pub use artifact::{Artifact, Description, Refusal};
pub use chain::{Head, Log, Reader, Writer};
pub use contents::{MAX_HASHED, MAX_KEPT};
pub use crossing::{Crossing, Verdict, Way};
pub use event::{
    CallKind, Change, Command, Ended, Ending, Event, FileChange, Leftover, Started, State, What, is_in_git_folder,
};
pub use finder::Sources;
pub use kept::Kept;
pub use rewind::{Lost, Rewind};
use sandtree_layers::Below;
pub use shared::{SharedChange, SharedKind, SharedListing, SharedWriter, SharedWrites};
pub use step::{Author, Step};
pub use tracker::{Tracked, Tracker};
