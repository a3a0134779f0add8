//! What a sandbox confines, how it lives and how calls behave in it: the real binary on the real kernel.

#![allow(clippy::unwrap_used, reason = "a helper that fails fails its test")]

mod calls;
mod copying;
mod files;
mod host;
mod layout;
mod lifecycle;
mod machine;
mod network;
mod privileges;
mod runs;
mod shell_state;
mod terminal;
mod toolchains;
mod usage;
