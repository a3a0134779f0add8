//! cargo. The toolchain is that of the environment: `CARGO` or `PATH`, `RUSTUP_HOME` and `CARGO_HOME`.
//!
//! `SANDTREE_TEST_PACKAGE` names the one crate of it to build, in place of all.

use std::env;
use std::process::Command;

use sandtree_testkit::{Fixture, Run, fixture, rust_variables, users_folder};
use serde_json::json;

use crate::registry::Registry;
use crate::{assert_works, is_wanted};

/// A host's script with the Rust toolchain at hand, and the fixture's own cargo home.
fn with_rust(fixture: &Fixture, script: &str) -> Command {
    let mut command = fixture.command("sh");
    command.args(["-ec", script]).env("SANDTREE", &fixture.binary).envs(rust_variables());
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

/// A repository with sandtree's source.
fn with_own_source() -> Fixture {
    let fixture = fixture!().with_files(&[(".gitignore", "target\n")]);
    let parts = ["Cargo.toml", "Cargo.lock", "crates"].map(|name| sandtree_testkit::source().join(name));
    fixture.command("cp").arg("-R").args(parts).arg(".").outcome().ok();
    fixture.committed()
}

#[test]
fn sandtree_builds_and_passes_its_own_unit_tests() {
    if !is_wanted(&["cc"]) {
        return;
    }
    let fixture = with_own_source();
    let crates = env::var("SANDTREE_TEST_PACKAGE").map_or("--workspace".into(), |name| format!("--package {name}"));
    let cargo = format!("cargo test --offline --locked --config profile.dev.debug=false {crates} --lib");
    let mut build = with_rust(&fixture, &format!("$SANDTREE run --name a --env CARGO_INCREMENTAL=0 -- {cargo}"));
    build.env("CARGO_HOME", users_folder("CARGO_HOME", ".cargo"));
    let outcome = assert_works(&fixture, || build.outcome(), "");
    assert!(outcome.stdout().contains("... ok"), "{outcome}");
}

/// Has eight forks of `$1` work at once, and merges them. The first and the eighth change the same line.
const EIGHT_FORKS: &str = r##"set -e
work='cargo add -q --offline -p sandtree-error --dev fastrand
    mkdir -p crates/error/tests
    echo "#[test] fn draws() { assert!(fastrand::u8(..$1) < $1) }" >crates/error/tests/c$1.rs
    if [ $(($1 % 7)) = 1 ]; then sed -i "1s/$/ $1/" crates/error/src/lib.rs; fi
    cargo test -q --offline -p sandtree-error --test c$1 | grep -q "1 passed"
    git add -A; git commit -qm c$1'
$st fork $1 $(seq -f $1%g 8)
for n in $(seq 8); do $st exec $1$n -- sh -ec "$work" sh $n </dev/null & pids="$pids $!"; done
for pid in $pids; do wait $pid; done
for n in $(seq 7); do $st merge $1$n --rm; done
$st merge ${1}8 || echo "status $?"
"##;

#[test]
fn eight_forks_of_a_real_repository_work_at_once_driven_from_outside_and_from_inside() {
    if !is_wanted(&["cc"]) {
        return;
    }
    let fixture = with_own_source();
    let host = |script: &str| {
        with_rust(&fixture, script)
            .env("CARGO_HOME", users_folder("CARGO_HOME", ".cargo"))
            .env("EIGHT", EIGHT_FORKS)
            .outcome()
            .ok()
    };
    host(
        "$SANDTREE run --name main --delegate -- cargo test -q --offline -p sandtree-error --no-run; $SANDTREE fork main out in",
    );
    let look = "head -1 crates/error/src/lib.rs | tail -c 3; ls crates/error/tests | wc -l; git log --all --format=%s | grep -c ^c
        cargo test -q --offline --locked -p sandtree-error --test c7 | grep -c '1 passed'";
    for (name, start) in [("out", "st=$SANDTREE"), ("in", "$SANDTREE exec in --env st=sandtree --")] {
        host(&format!("{start} sh -c \"$EIGHT\" sh {name}"))
            .prints("status 1\n")
            .says("lib.rs: both changed the same lines");
        fixture.exec(name, look).ok().prints(" 1\n7\n7\n1\n");
    }
}
