//! Fixtures for the tests of the real binary on the real kernel.
//!
//! A test runs as whoever runs it; `scripts/test` runs all of them as an ordinary user and as root. Each has its own
//! project, home, state and temporary folder, and fails if it leaves a process or a mount behind.

#![allow(clippy::unwrap_used, reason = "a fixture that cannot be made fails its test")]

mod cgroups;
mod fixture;
pub mod http;
pub mod images;
mod needs;
mod outcome;
mod processes;
pub mod registry;
mod sleeper;
mod tree;

use std::time::{Duration, Instant};

pub use cgroups::Cgroup;
pub use fixture::{Fixture, stepwise};
pub use needs::{find_program, fixture_path, has_programs, is_root, leave_out, rust_variables, source, users_folder};
pub use outcome::{Outcome, Run};
pub use processes::Process;
pub use sleeper::Sleeper;
pub use tree::{Node, Snapshot, snapshot};

/// A [`Fixture`] for the binary that cargo built, or for the one that `SANDTREE_TEST_BINARY` names.
#[macro_export]
macro_rules! fixture {
    () => {
        $crate::fixture!("project")
    };
    ($folder:expr) => {
        $crate::Fixture::new(env!("CARGO_BIN_EXE_sandtree"), $folder)
    };
}

/// With `SANDTREE_TEST_WORKSPACE` set to `copy` or `frozen`, the rule that gives every fixture that kind of workspace.
fn workspace_rule() -> Option<&'static str> {
    std::env::var("SANDTREE_TEST_WORKSPACE").ok().map(|kind| match kind.as_str() {
        "copy" => "copying = \"always\"\n",
        "frozen" => "frozen = true\n",
        _ => panic!("SANDTREE_TEST_WORKSPACE is copy or frozen"),
    })
}

/// Whether workspaces follow the project, as a copy by design does not.
pub fn follows_project() -> bool {
    workspace_rule().is_none()
}

/// Whether the top layer is an overlay's.
pub fn has_overlay() -> bool {
    workspace_rule().is_none_or(|rule| rule.starts_with("frozen"))
}

/// Waits until `holds` does. The limit only keeps a broken test from hanging; it measures nothing.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
