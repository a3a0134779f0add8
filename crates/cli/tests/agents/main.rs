//! Presets, conversations and logins, with the agents' own programs and a scripted model.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod conversations;
mod delegation;
mod logins;
mod model;
mod presets;
mod real;
mod scene;
mod settings;
