//! What a sandbox confines, how it lives and how calls behave in it: the real binary on the real kernel.

#![allow(clippy::unwrap_used, reason = "a helper that fails fails its test")]

mod calls;
mod copies;
mod copying;
mod doctor;
mod files;
mod grants;
mod host;
mod layout;
mod lifecycle;
mod limits;
mod machine;
mod nesting;
mod network;
mod policy;
mod privileges;
mod runs;
mod shell_state;
mod terminal;
mod through;
mod toolchains;
mod usage;
