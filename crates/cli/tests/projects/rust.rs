//! cargo. The toolchain is that of the environment: `CARGO` or `PATH`, `RUSTUP_HOME` and `CARGO_HOME`.
//!
//! `SANDTREE_TEST_SOURCE` names sandtree's source, where the user cannot read the one that the tests were built from.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandtree_testkit::{Fixture, Run, find_program, fixture, fixture_path};
use serde_json::json;

use crate::registry::Registry;
use crate::{assert_works, is_wanted};

/// The folder that `variable` names, or else its usual one in the user's real home.
fn users(variable: &str, usual: &str) -> PathBuf {
    env::var_os(variable).map_or_else(|| Path::new(&env::var_os("HOME").unwrap()).join(usual), Into::into)
}

/// A host's script with the Rust toolchain at hand, and the fixture's own cargo home.
fn with_rust(fixture: &Fixture, script: &str) -> Command {
    let cargo = env::var_os("CARGO").map(PathBuf::from).or_else(|| find_program("cargo")).unwrap();
    let path = env::join_paths(cargo.parent().map(Path::to_owned).into_iter().chain(fixture_path())).unwrap();
    let mut command = fixture.command("sh");
    command.args(["-ec", script]).env("SANDTREE", &fixture.binary).env("PATH", path);
    command.env("RUSTUP_HOME", users("RUSTUP_HOME", ".rustup"));
    command.envs(env::var_os("RUSTUP_TOOLCHAIN").map(|toolchain| ("RUSTUP_TOOLCHAIN", toolchain)));
    command
}

fn manifest(name: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n")
}

#[test]
fn cargo_builds_offline_from_a_warm_cache() {
    if !is_wanted(&["cc", "tar", "sha256sum"]) {
        return;
    }
    let fixture = fixture!().with_files(&[
        ("Cargo.toml", &(manifest("app") + "[dependencies]\nanswer = { version = '1', registry = 'own' }\n")),
        ("src/main.rs", "fn main() { println!(\"{}\", answer::VALUE) }"),
        (".gitignore", "target\n"),
        ("../answer-1.0.0/Cargo.toml", &manifest("answer")),
        ("../answer-1.0.0/src/lib.rs", "pub const VALUE: u8 = 42;"),
    ]);
    let registry = Registry::start(&fixture);
    let (folder, url) = (&registry.folder, registry.url());
    let hash = fixture.host("cd ..; tar cz answer-1.0.0 | tee registry/answer.crate | sha256sum").ok().stdout();
    let entry = json!({ "name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hash[..64] });
    fixture.write(folder.join("an/sw/answer"), entry.to_string());
    fixture.write(folder.join("config.json"), json!({ "dl": format!("{url}/{{crate}}.crate") }).to_string());
    fixture
        .write("../home/.cargo/config.toml", format!("[registries.own]\nindex = 'sparse+{url}/'\ntoken = 'unused'\n"));
    // Without the unpacked source, cargo has to write to its cache.
    with_rust(&fixture, "cargo fetch; rm -r ~/.cargo/registry/src").outcome().ok();
    let fixture = fixture.committed();
    let script = "$SANDTREE run --name a -- sh -c 'cargo build --offline && target/debug/app'";
    assert_works(&fixture, || with_rust(&fixture, script).outcome(), "").prints("42\n");
}

#[test]
fn sandtree_builds_and_passes_its_own_unit_tests() {
    if !is_wanted(&["cc"]) {
        return;
    }
    let fixture = fixture!().with_files(&[(".gitignore", "target\n")]);
    let source =
        env::var_os("SANDTREE_TEST_SOURCE").unwrap_or_else(|| concat!(env!("CARGO_MANIFEST_DIR"), "/../..").into());
    let parts = ["Cargo.toml", "Cargo.lock", "crates"].map(|name| Path::new(&source).join(name));
    fixture.command("cp").arg("-R").args(parts).arg(".").outcome().ok();
    let fixture = fixture.committed();
    let mut build = with_rust(&fixture, "$SANDTREE run --name a -- cargo test --offline --locked --workspace --lib");
    build.env("CARGO_HOME", users("CARGO_HOME", ".cargo"));
    let outcome = assert_works(&fixture, || build.outcome(), "");
    assert!(outcome.stdout().contains("... ok"), "{outcome}");
}
