//! Backends: ways to start the supervisor somewhere and get a byte stream to it.
//!
//! A [`View`] says what a sandbox sees, whichever backend shows it. [`native`] does so with the kernel alone.

mod grants;
pub mod native;
mod routes;
mod survey;
mod view;

pub use routes::{Routes, Sharing};
pub use survey::Host;
pub use view::{FROZEN, Overlays, Toolchain, View, Workspace, Zone};
