//! Sandboxes and every operation on them. Front ends only translate; nothing here touches a terminal.
//!
//! A keeper is forked from the calling process, which therefore must have one thread.

mod agents;
pub mod artifacts;
mod background;
mod check;
mod collect;
mod commits;
mod connection;
mod conversations;
mod copies;
mod copy;
mod create;
pub mod delegation;
mod demands;
mod denials;
mod discard;
mod doctor;
mod earlier;
mod exposure;
mod fork;
mod hidden;
mod identity;
mod images;
mod import;
mod keeper;
mod laying;
mod learn;
mod life;
mod limits;
mod logs;
mod merge;
mod mixing;
mod name;
mod network;
mod nowhere;
mod output;
mod owners;
mod parent;
mod policy;
mod project;
mod recording;
mod report;
mod resolve;
mod restored;
mod review;
mod reviewed;
mod run;
mod sandbox;
mod sealed;
mod shared;
mod starts;
mod system;
mod through;
pub mod tools;
mod tree;
mod undo;
mod user;
mod verify;
mod wired;
mod workspace;
mod worktree;

pub use agents::Agent;
pub use background::Watched;
pub use check::Check;
pub use connection::Connection;
pub use create::Creation;
pub use discard::{Force, Freed};
pub use doctor::Checkup;
pub use fork::ForkOptions;
pub use images::Images;
pub use keeper::afresh::keep_if_asked;
pub use life::Tags;
pub use logs::Logged;
pub use merge::{MergeOptions, Merged, Verdict};
pub use name::Name;
pub use network::Amendment;
pub use policy::{Trusted, Wishes};
pub use project::Project;
pub use report::{Report, State, Summary, counted};
pub use review::{Review, Selection};
pub use run::{Aftermath, Run, RunOptions};
pub use sandbox::{Record, Sandbox};
pub use sandtree_backends::Workspace;
pub use sandtree_backends::native::Health;
pub use sandtree_backends::site::serve_if_asked as steward_if_asked;
pub use sandtree_layers::Ignored;
pub use undo::{TakenBack, UndoOptions};
pub use verify::{Enforcement, Fence, Verification};
pub use wired::Whereabouts;

pub mod reported {
    //! The parts of a [`Report`](crate::Report).
    pub use crate::report::{Change, ChangeStatus, Commit, Commits, Conflict, Move, Overlap, PathKind, Reasoned};
}
