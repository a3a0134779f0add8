//! Git on the host's side of the boundary.
//!
//! Creating a sandbox runs no git and nothing that a repository's config names: the metadata is read and pinned here.
//! Commits come back as a pack, which the host's git checks as it would a stranger's, and git is never pointed at
//! metadata that a sandbox wrote.

pub mod absent;
mod config;
mod ignore;
mod index;
pub mod objects;
mod oid;
pub mod pin;
pub mod plumbing;
pub mod refs;
mod repository;
mod staged;

pub use config::{Config, User};
pub use ignore::Ignores;
pub use index::Index;
pub use oid::{ObjectFormat, Oid};
pub use repository::{Repository, top_level};
pub use staged::staged_digest;
