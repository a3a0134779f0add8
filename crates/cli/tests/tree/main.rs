//! Trees of sandboxes: `fork`, merges into a parent, the log, `undo` and `gc`, through the real binary on the real kernel.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod artifacts;
mod background;
mod commits;
mod delegate;
mod delegate_socket;
mod forks;
mod kills;
mod lifetimes;
mod limits;
mod log;
mod merges;
mod model;
mod narrowing;
mod routes;
mod undo;

use sandtree_testkit::{Fixture, Outcome, fixture, stepwise};
use serde_json::Value;

/// A repository with two files of five lines, and its sandbox `main`.
fn with_main() -> Fixture {
    let fixture = fixture!().with_files(&[("a", "1\n2\n3\n4\n5\n"), ("d/b", "1\n2\n3\n4\n5\n")]).committed();
    fixture.sandtree(&["create", "main"]).ok();
    fixture
}

/// The event for the end of a call.
fn call(fixture: &Fixture, name: &str, number: u64) -> Value {
    fixture.events(name).into_iter().find(|event| event["event"] == "call" && event["call"] == number).unwrap()
}

/// An event's changes outside git's folder, as in "created a".
fn changes(event: &Value) -> Vec<String> {
    let line = |file: &Value| format!("{} {}", file["change"].as_str().unwrap(), file["path"].as_str().unwrap());
    event["files"].as_array().unwrap().iter().map(line).filter(|line| !line.contains(" .git/")).collect()
}

trait Script {
    /// Runs a script on the host, where `st` is sandtree. Each of its commands must succeed.
    fn script(&self, script: &str) -> Outcome;
}

impl Script for Fixture {
    #[track_caller]
    fn script(&self, script: &str) -> Outcome {
        self.host(&stepwise(script)).ok()
    }
}
