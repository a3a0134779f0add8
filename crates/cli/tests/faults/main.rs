//! Shortages, damaged state, and what a hostile sandbox can write or send, through the real binary on the real kernel.
//!
//! A long sweep takes a sample of its cases. With `SANDTREE_TEST_SWEEP` set it takes them all.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod damage;
mod descriptors;
mod full_disk;
#[path = "../sandbox/host.rs"]
#[allow(dead_code, reason = "only its mounts are used here")]
mod host;
mod liar;
mod lies;
mod links;
mod mounts;
mod sizes;
mod stores;
#[path = "../merge/tracing.rs"]
#[allow(dead_code, reason = "nothing is killed here")]
mod tracing;

use sandtree_testkit::{Fixture, Outcome, eventually, fixture};

fn is_full_sweep() -> bool {
    std::env::var_os("SANDTREE_TEST_SWEEP").is_some()
}

/// At most `count` of `cases`, evenly spread from the first on.
fn sample<T>(cases: Vec<T>, count: usize) -> impl Iterator<Item = T> {
    assert!(!cases.is_empty());
    let stride = if is_full_sweep() { 1 } else { cases.len().div_ceil(count) };
    cases.into_iter().step_by(stride)
}

/// A repository whose sandbox `box` has a commit, and an edit of a file that the host has edited too.
fn with_work() -> Fixture {
    let fixture = fixture!().with_files(&[("a", "1\n2\n3\n4\n5\n")]).committed();
    fixture.run("box", "echo new >new; git add new; git commit -qm inside; sed -i s/1/box/ a").ok();
    fixture.script("sed -i s/5/host/ a").ok();
    fixture.settle();
    fixture
}

/// What [`Steps::state`] gives for that, before its merge and after it.
const UNMERGED: &str = "1 2 3 4 host M a first\n";
const MERGED: &str = "box 2 3 4 host new M a inside first\n";

trait Steps {
    /// Runs a script on the host, where `st` is sandtree, up to the first command that fails. None can hang.
    fn script(&self, script: &str) -> Outcome;
    /// The project's contents, status and commits on one line.
    fn state(&self) -> String;
    /// Waits until no keeper is left.
    fn settle(&self);
}

impl Steps for Fixture {
    fn script(&self, script: &str) -> Outcome {
        self.host(&format!("set -e; st() {{ timeout -s KILL 60 \"$SANDTREE\" \"$@\"; }}\n{script}"))
    }

    fn state(&self) -> String {
        self.script("{ cat *; git status --short; git log --all --format=%s; } | xargs").ok().stdout()
    }

    fn settle(&self) {
        eventually("the keepers have ended", || self.keepers().is_empty());
    }
}

/// Gives whether it succeeded. If not, sandtree must have refused with one of `codes` and a hint.
#[track_caller]
fn succeeds_or_refuses(outcome: &Outcome, codes: &[&str]) -> bool {
    let said = outcome.stderr();
    let is_clear = codes.iter().any(|code| said.contains(&format!("error[{code}]: "))) && said.contains("\nhint: ");
    assert!(outcome.code() == 0 || (matches!(outcome.code(), 1 | 125) && is_clear), "{outcome}");
    assert!(!said.contains("panicked"), "{outcome}");
    outcome.code() == 0
}
