//! The store of OCI images: it needs neither root nor a daemon, and never touches the terminal.
//!
//! Whatever has a name in the store is whole, verified and on disk. Any number of processes may use one store at once.
//! Images and registries are not trusted; the store's own folder is.

mod archive;
mod cache;
mod credentials;
mod digest;
mod engine;
mod flatten;
mod folder;
mod layer;
mod lock;
mod manifest;
mod names;
mod progress;
mod pull;
mod readable;
mod reference;
mod registry;
mod scratch;
mod source;
mod stack;
mod store;
mod stream;
mod unpack;

pub use cache::{Listed, Removed};
pub use progress::{Progress, Watcher};
pub use scratch::remove_tree;
pub use source::Source;
pub use stack::Kind;
pub use store::{Image, Store};

/// For the targets in `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::digest::Digest;
    pub use crate::manifest::{Blob, Origin, Plan};
    pub use crate::unpack::Unpacker;
}
