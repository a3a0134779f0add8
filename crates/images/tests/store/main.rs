//! The store through its public interface, on the real kernel and against a real registry.

#![allow(clippy::unwrap_used, reason = "a fixture that cannot be made fails its test")]

mod bench;
mod cache;
mod front;
mod logins;
mod pulling;
mod sources;
mod unpacking;
