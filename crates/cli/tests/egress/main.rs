//! The network and secrets, through the real binary and real clients. Each test dials only its own servers.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

#[allow(dead_code, reason = "the tests that use the rest of it are yet to come")]
mod servers;
