//! Merging: decide, show, then land.
//!
//! [`Plan`] decides each path three-way and writes nothing. [`commits`] does the same for refs. [`patch`] shows a plan,
//! and [`land`] carries it out, all or nothing. Undo is a plan like any other, made from [`land::History`].

mod admission;
pub mod commits;
mod decide;
pub mod land;
pub mod patch;
mod plan;
mod staged;
mod text;
mod unshown;

pub use admission::{Admission, Protection};
pub use plan::{Item, Outcome, PROJECT, Plan, Resolution};

/// For the targets in `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::text::{merge, only_adds_to};
}
