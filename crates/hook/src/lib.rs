//! Judges one use of a tool, by an agent on the host, against the project's policy.
//!
//! This is advice. It sees a tool's arguments and a command's words, never what a program then does; only a sandbox
//! enforces. It runs nothing and writes nothing. A denial is an [`Error`](sandtree_error::Error), like a failure.

mod bounds;
mod budget;
mod commands;
mod denial;
mod paths;
mod programs;
mod protocol;
mod script;
mod sweep;
mod tools;

pub use bounds::Surroundings;
pub use denial::is_denial;
pub use protocol::{BLOCK, Request, answer, start_folder};
pub use tools::Writers;
