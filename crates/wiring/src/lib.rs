//! Puts sandtree into the config of an agent that runs on the host, takes it out again, and checks that it is active.
//!
//! The config is the user's. Every edit keeps the rest of a file as it is, and is read back before it is written. What
//! was done is recorded in the state folder, which the hook keeps the agent from.

mod agent;
mod check;
mod document;
mod drift;
mod edit;
mod entries;
mod plan;
mod record;
mod replace;
mod switches;
mod trust;

use std::path::Path;

pub use agent::{Agent, Places};
pub use check::{Finding, Subject, Verdict};
pub use entries::{DEADLINE, Terms};
pub use plan::{Plan, Step, Wiring};

/// The contents of one of an agent's files without what `wire` has put there, or `None` where all of it is ours.
///
/// `path_in_home` is the file's usual place, as in `.claude/settings.json`. Any other file, and one that cannot be
/// understood, comes back as it is. A setting that `wire` has replaced is dropped, since only its record has the old one.
pub fn without_wiring(agent: &str, path_in_home: &Path, bytes: &[u8]) -> Option<Vec<u8>> {
    let Some(agent) = Agent::named(agent) else { return Some(bytes.into()) };
    let parts = entries::parts(agent, &Places::usual(Path::new("")), &Terms::default());
    // OpenCode reads both `opencode.json` and `opencode.jsonc`.
    let is_it = |file: &Path| file == path_in_home || file.with_extension("jsonc") == path_in_home;
    let Some(part) = parts.iter().find(|part| is_it(&part.file)) else { return Some(bytes.into()) };
    if part.file.iter().any(|name| name == entries::NAME) {
        return None;
    }
    edit::strip(agent, part, bytes, edit::Settings::Drop).unwrap_or_else(|_| Some(bytes.into()))
}

/// For the targets in `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::document::Document;
}
