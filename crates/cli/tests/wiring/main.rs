//! `wire`, `unwire` and `hook`, with the real binary and the real agents.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod agents;
mod check;
mod configs;
mod crashes;
mod failures;
#[path = "../agents/model.rs"]
mod model;
mod paths;
mod scene;
mod shell;
mod tools;
#[allow(dead_code, reason = "the rest is for merges")]
#[path = "../merge/tracing.rs"]
mod tracing;
