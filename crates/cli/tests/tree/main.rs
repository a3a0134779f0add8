//! Trees of sandboxes: `fork`, merges into a parent, and `gc`, through the real binary on the real kernel.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod commits;
mod forks;
mod kills;
mod lifetimes;
mod merges;
mod model;
mod narrowing;

use sandtree_testkit::{Fixture, Outcome, fixture};

/// A repository with two files of five lines, and its sandbox `main`.
fn with_main() -> Fixture {
    let fixture = fixture!().with_files(&[("a", "1\n2\n3\n4\n5\n"), ("d/b", "1\n2\n3\n4\n5\n")]).committed();
    fixture.sandtree(&["create", "main"]).ok();
    fixture
}

trait Script {
    /// Runs a script on the host, where `st` is sandtree. Each of its commands must succeed.
    fn script(&self, script: &str) -> Outcome;
}

impl Script for Fixture {
    #[track_caller]
    fn script(&self, script: &str) -> Outcome {
        self.host(&format!("set -e; st() {{ \"$SANDTREE\" \"$@\"; }}\n{script}")).ok()
    }
}
