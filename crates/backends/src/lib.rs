//! Backends: ways to start the supervisor somewhere and get a byte stream to it.
//!
//! A [`View`] says what a sandbox sees, whichever backend shows it. [`native`] does so with the kernel alone, and
//! each of the others on a [`site`].

mod additions;
mod grants;
pub mod ids;
mod image;
pub mod native;
pub mod pause;
mod routes;
pub mod site;
mod survey;
mod view;

pub use additions::Additions;
pub use image::ImageRoot;
pub use routes::{Routes, Sharing};
pub use survey::Host;
pub use view::{FROZEN, Overlays, Toolchain, View, Workspace, Zone};
