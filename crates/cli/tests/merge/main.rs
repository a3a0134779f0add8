//! `diff`, `merge` and `undo`, through the real binary on the real kernel.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod cautions;
mod check;
mod conflicts;
mod crashes;
mod diff;
mod files;
mod git;
mod hostile;
mod layouts;
mod moved;
mod parking;
mod project;
mod properties;
mod protected;
mod races;
mod tracing;
mod undo;
