//! What a test needs beyond Rust and git. Without it the test is left out and says so, unless `scripts/test` runs it.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// The `PATH` of a fixture's commands. It leaves out the user's version managers, which need the user's home.
pub fn fixture_path() -> Vec<PathBuf> {
    let git = find_program("git").and_then(|git| git.parent().map(Path::to_owned));
    git.into_iter().chain(["/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from)).collect()
}

/// The folder that `variable` names, or else its usual one in the user's real home.
pub fn users_folder(variable: &str, usual: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| Path::new(&std::env::var_os("HOME").unwrap()).join(usual), Into::into)
}

/// sandtree's source. `SANDTREE_TEST_SOURCE` names it where the user cannot read the one that the tests were built from.
pub fn source() -> PathBuf {
    std::env::var_os("SANDTREE_TEST_SOURCE")
        .unwrap_or_else(|| concat!(env!("CARGO_MANIFEST_DIR"), "/../..").into())
        .into()
}

/// The variables that give a fixture's command the environment's Rust toolchain. Its cargo home stays its own.
pub fn rust_variables() -> Vec<(&'static str, OsString)> {
    let cargo = std::env::var_os("CARGO").map(PathBuf::from).or_else(|| find_program("cargo")).unwrap();
    let path = std::env::join_paths(cargo.parent().map(Path::to_owned).into_iter().chain(fixture_path())).unwrap();
    let mut variables = vec![("PATH", path), ("RUSTUP_HOME", users_folder("RUSTUP_HOME", ".rustup").into())];
    variables.extend(std::env::var_os("RUSTUP_TOOLCHAIN").map(|toolchain| ("RUSTUP_TOOLCHAIN", toolchain)));
    variables
}

/// Says that the calling test does not run, or fails it where `SANDTREE_TEST_ALL` is set.
#[track_caller]
pub fn leave_out(because: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("SANDTREE_TEST_ALL").is_none(), "{test} cannot run: {because}");
    // Past the test runner's capture, which would hide it.
    let _ = writeln!(std::io::stderr(), "left out: {test}: {because}");
}

/// Whether all of `programs` are on a fixture's `PATH`. If not, the test is left out and must return.
#[track_caller]
pub fn has_programs(programs: &[&str]) -> bool {
    let is_missing = |name: &&str| !fixture_path().iter().any(|folder| folder.join(name).is_file());
    let missing: Vec<&str> = programs.iter().copied().filter(is_missing).collect();
    if !missing.is_empty() {
        leave_out(&format!("it needs {}", missing.join(", ")));
    }
    missing.is_empty()
}
