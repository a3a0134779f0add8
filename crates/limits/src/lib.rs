//! Limits on a subtree: memory, processor time and processes through cgroups, and disk as a watched threshold.
//!
//! A limit is either set and read back, or refused with the reason. Everything here runs outside the sandbox, in a
//! process that has one thread, and learns what happened from the kernel alone.

mod aside;
mod branch;
mod cgroups;
mod controller;
mod counters;
mod disk;
mod hierarchy;
mod place;
mod probe;
mod roster;
mod systemd;
mod usage;
mod victims;

pub use cgroups::{Bound, Cgroups};
pub use controller::Controller;
pub use counters::Counters;
pub use disk::{Budget, DiskWatch};
pub use place::Means;
pub use probe::{probe, require};
pub use roster::reconcile;
pub use usage::Member;
pub use victims::Victims;
