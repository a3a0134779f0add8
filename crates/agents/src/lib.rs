//! Presets for coding agents: data that says what each needs in a sandbox, and the working out of that for one user.
//!
//! A [`Preset`] gives rules for the policy, then an [`Outfit`] for the private home, and a [`Launch`] that is stored with
//! the sandbox. Of a file that holds a login, only the fields that the preset names are ever copied.

mod access;
mod document;
mod fitting;
mod host;
mod launch;
pub mod login;
mod outfit;
mod preset;
mod provider;
mod scrub;
mod shelf;
mod trouble;
mod url;
mod yaml;

pub use host::Host;
pub use launch::Launch;
pub use outfit::{Inside, Outfit};
pub use preset::Preset;
pub use shelf::Shelf;
pub use trouble::Trouble;
