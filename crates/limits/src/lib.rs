//! Limits on a sandbox: memory, processor time and processes through cgroups, and disk as a watched threshold.
//!
//! A limit is either set and read back, or refused with the reason. Everything here runs outside the sandbox, in a
//! process that has one thread, and learns what happened from the kernel alone.

mod aside;
mod cgroups;
mod controller;
mod disk;
mod hierarchy;
mod place;
mod probe;
mod systemd;
mod usage;
mod victims;

pub use cgroups::{Cgroups, Counters, remove};
pub use controller::Controller;
pub use disk::DiskWatch;
pub use place::Means;
pub use probe::{probe, require};
pub use victims::Victims;
