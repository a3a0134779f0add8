//! The network and secrets, through the real binary and real clients. Each test dials only its own servers.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod abuse;
mod clients;
mod fidelity;
mod hosts;
mod import;
mod live;
mod ports;
mod requests;
mod scene;
mod secrets;
mod servers;
mod ssh;
mod sshd;
mod verify;
