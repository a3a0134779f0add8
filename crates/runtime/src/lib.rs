//! Sandboxes and every operation on them. Front ends only translate; nothing here touches a terminal.
//!
//! A keeper is forked from the calling process, which therefore must have one thread.

mod check;
mod commits;
mod connection;
mod copy;
mod create;
mod denials;
mod discard;
mod doctor;
mod fork;
mod hidden;
mod identity;
mod keeper;
mod life;
mod limits;
mod merge;
mod name;
mod parent;
mod pause;
mod policy;
mod project;
mod report;
mod resolve;
mod restored;
mod review;
mod run;
mod sandbox;
mod sealed;
mod starts;
mod through;
mod tree;
mod user;
mod workspace;

pub use check::Check;
pub use connection::Connection;
pub use create::Creation;
pub use discard::Force;
pub use doctor::Checkup;
pub use fork::ForkOptions;
pub use life::Tags;
pub use merge::{MergeOptions, Merged, Undone, Verdict};
pub use name::Name;
pub use policy::{Trusted, Wishes};
pub use project::Project;
pub use report::{Report, State, Summary, counted};
pub use review::{Review, Selection};
pub use run::{Aftermath, Run, RunOptions};
pub use sandbox::{Record, Sandbox};
pub use sandtree_backends::Workspace;
pub use sandtree_backends::native::Health;
pub use sandtree_layers::Ignored;

pub mod reported {
    //! The parts of a [`Report`](crate::Report).
    pub use crate::report::{Change, ChangeStatus, Commit, Commits, Conflict, Move, Overlap, PathKind, Reasoned};
}
