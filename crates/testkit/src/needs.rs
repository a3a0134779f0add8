//! What a test needs beyond Rust and git. Without it the test is left out and says so, unless `scripts/test` runs it.

use std::io::Write;
use std::path::PathBuf;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// Says that the calling test does not run, or fails it where `SANDTREE_TEST_ALL` is set.
#[track_caller]
pub fn leave_out(because: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("SANDTREE_TEST_ALL").is_none(), "{test} cannot run: {because}");
    // Past the test runner's capture, which would hide it.
    let _ = writeln!(std::io::stderr(), "left out: {test}: {because}");
}

/// Whether all of `programs` are on `PATH`. If not, the test is left out and must return.
#[track_caller]
pub fn has_programs(programs: &[&str]) -> bool {
    let missing: Vec<&str> = programs.iter().copied().filter(|name| find_program(name).is_none()).collect();
    if !missing.is_empty() {
        leave_out(&format!("it needs {}", missing.join(", ")));
    }
    missing.is_empty()
}
