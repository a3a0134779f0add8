//! `serve` and `ui`: the real server, on sockets of its own, with real clients.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod calls;
mod clients;
mod door;
mod jobs;
mod principals;
mod review;
mod scene;
