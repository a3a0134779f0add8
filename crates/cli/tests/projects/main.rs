//! Real package managers and builds in a sandbox, with no network and the caches of the user's home.
//!
//! These are slow, and run only where `SANDTREE_TEST_ALL` is set. Each test makes the packages that it installs.

#![allow(clippy::unwrap_used, reason = "a helper that fails fails its test")]

mod node;
mod python;
mod registry;
mod rust;

use sandtree_testkit::{Fixture, Outcome, has_programs, leave_out, snapshot};

/// Whether the test is to run. If not, it is left out and must return.
fn is_wanted(programs: &[&str]) -> bool {
    let is_asked_for = std::env::var_os("SANDTREE_TEST_ALL").is_some();
    if !is_asked_for {
        leave_out("it is slow; set SANDTREE_TEST_ALL to run it");
    }
    is_asked_for && has_programs(programs)
}

/// Does `work` in the sandbox `a`. It must succeed, change nothing on the host, and leave just `diff` to merge.
#[track_caller]
fn assert_works(fixture: &Fixture, work: impl FnOnce() -> Outcome, diff: &str) -> Outcome {
    let host = || snapshot(&fixture.root, &["state"]);
    let before = host();
    let outcome = work().ok();
    assert!(host() == before, "the host's files have changed");
    fixture.sandtree(&["diff", "a", "--name-status"]).ok().prints(diff);
    outcome
}
