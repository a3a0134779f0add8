//! The native backend: namespaces, overlayfs, Landlock and seccomp, with no helper program and no privilege.
//!
//! [`Plan`] decides what is mounted where. [`launch`] carries it out, and refuses to run anything unless every step
//! has succeeded.

mod additions;
mod checkup;
mod compartments;
mod confine;
mod diagnose;
mod facts;
mod identity;
mod image;
mod launch;
mod mask;
mod mounts;
mod plan;
mod prepare;
pub mod probe;
mod root;
mod routes;
mod seccomp;
mod shown;
mod skeleton;
mod spine;
mod toolchains;
mod trials;

pub use checkup::{Finding, Health, check_kernel};
pub use compartments::Usher;
pub(crate) use confine::confine_in_container;
pub use diagnose::overlay as overlay_unavailable;
pub(crate) use identity::OwnIds;
pub(crate) use image::make_way;
pub(crate) use launch::launch_for;
pub use launch::{Launched, launch};
pub use plan::{Places, Plan};
pub(crate) use root::mode_of_file;
pub use seccomp::denied_syscalls;
