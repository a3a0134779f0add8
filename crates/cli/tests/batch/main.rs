//! `batch` and `init`, through the real binary on the real kernel. The pool is tested with the backends.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod control;
mod init;
mod input;
mod landing;
mod running;
mod scene;
