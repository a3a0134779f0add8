//! The folder and exported variables that last from call to call, and past a stop.
//!
//! A script's changes are applied as differences from what it started with, so calls that overlap keep each other's,
//! and what was given for one call alone does not stay.

use std::path::Path;

use sandtree_files::{HostPath, durable};
use sandtree_protocol::{Call, ShellState, Variables};

use crate::sandbox::Record;

const FILE: &str = "shell.json";

pub struct Carried {
    initial: ShellState,
    now: ShellState,
}

/// What a script of the sandbox in `folder` has left, if any has.
pub fn left_in(folder: &Path) -> Option<ShellState> {
    durable::load(&folder.join(FILE)).ok()?
}

impl Carried {
    /// The file is not synced, so one that a power cut has damaged counts as none.
    pub fn load(record: &Record) -> Self {
        let initial = ShellState { cwd: record.cwd.clone(), variables: record.variables.clone() };
        Self { now: left_in(Path::new(".")).unwrap_or_else(|| initial.clone()), initial }
    }

    /// Completes the folder and the variables of a client's call, and gives them. `given` are those of this start, which
    /// yield to the user's.
    pub fn complete(&self, call: &mut Call, given: &Variables) -> ShellState {
        let mut state = if call.carried { &self.now } else { &self.initial }.clone();
        state.variables.append(&mut call.variables);
        for (name, ours) in given {
            let value = state.variables.entry(name.clone()).or_insert_with(|| ours.clone());
            if **name == *super::furnish::JAVA_OPTIONS.as_bytes() && !value.starts_with(ours) {
                value.0 = [ours, &b" "[..], value].concat();
            }
        }
        if let Some(cwd) = &call.cwd {
            state.cwd = state.cwd.join(cwd).components().collect::<std::path::PathBuf>().into();
        }
        (call.cwd, call.variables) = (Some(state.cwd.clone()), state.variables.clone());
        state
    }

    pub fn learn(&mut self, before: &ShellState, after: ShellState) {
        let mut now = self.now.clone();
        if after.cwd != before.cwd && after.cwd.is_absolute() {
            now.cwd = after.cwd;
        }
        now.variables.retain(|name, _| after.variables.contains_key(name) || !before.variables.contains_key(name));
        now.variables
            .extend(after.variables.into_iter().filter(|(name, value)| before.variables.get(name) != Some(value)));
        self.replace(now);
    }

    pub fn set_cwd(&mut self, cwd: HostPath) {
        self.replace(ShellState { cwd, ..self.now.clone() });
    }

    fn replace(&mut self, now: ShellState) {
        if now != self.now {
            self.now = now;
            // It still holds for as long as the sandbox is live.
            let _ = durable::save_unsynced(Path::new(FILE), &self.now);
        }
    }
}
