//! Runs the examples. One that needs more than this machine only has its command lines parsed; the suite for its subject
//! runs the like.

use std::net::TcpListener;
use std::process::Stdio;

use sandtree_testkit::images::{Entry, TestImage};
use sandtree_testkit::{Fixture, Run, fixture, has_programs, leave_out};

use crate::pages::{self, Page};

/// A block with one of these needs an engine, a browser, an ssh server, subordinate ids or a dataset, or never ends.
const NEEDS_MORE: &[&str] =
    &["--backend", "--display", "sandtree ui", "--ssh-agent", "--user", "tasks.jsonl", "E2B_", "&& sandtree serve"];

/// One local image stands for these.
const IMAGES: &[&str] = &["debian:12", "python:3.13", "my-task:1"];

/// A block with one of these is about the source or the machine, and has no use of sandtree to check.
const NOT_OF_SANDTREE: &[&str] = &["cargo install", "cargo run", "cargo build", "scripts/", "sudo ", "pip install ./"];

/// They stand for the reader's own programs, and each leaves a change.
#[rustfmt::skip]
const STAND_INS: &[&str] = &[
    "npm", "cargo", "make", "edit", "orchestrate", "bench", "claude", "codex", "goose", "my-agent", "curl", "python", "apt-get",
];
const STAND_IN: &str = r#"#!/bin/sh
case $0 in *claude | *codex) own=-$SANDTREE_NAME ;; esac
echo "$0 $*" >>work$own; echo profile >/tmp/profile.bin; echo done
"#;

/// The only client on the host talks to the example's own server, which may still be starting.
const FOR_REAL: &str = r#"
export ANTHROPIC_API_KEY=made-up-1 OPENAI_API_KEY=made-up-2 API_KEY=made-up-3
curl() { command -p curl --fail --retry 60 --retry-delay 1 --retry-connrefused "$@"; }
trap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT
"#;

/// Stops at `--help`, which is reached only if all before it is understood.
const ONLY_PARSING: &str = r#"
sandtree() {
    local words=() word
    for word; do [[ $word != -- && $word != '[--json]' ]] || break; words+=("$word"); done
    "$SANDTREE" "${words[@]}" --help >/dev/null || echo "sandtree $*" >>"$TMPDIR/refused"
}
pip() { :; }; python() { :; }; curl() { :; }; jq() { :; }
SANDTREE_NAME=main
"#;

fn project() -> Fixture {
    let fixture = fixture!().with_files(&[
        ("work", ""),
        ("tasks.toml", "[[task]]\ncommand = 'edit'\n"),
        (".claude/settings.json", r#"{"sandbox": {"enabled": true}}"#),
        ("policy.yaml", "version: 1\n"),
        ("../stand-in", STAND_IN),
        (
            "../gh",
            r#"#!/bin/sh
            echo '{"title": "a", "body": "b", "url": "c"}'"#,
        ),
    ]);
    for name in STAND_INS {
        fixture.host(&format!("install -D ../stand-in ~/bin/{name}; install ../stand-in {name}")).ok();
    }
    fixture.host("install ../gh ~/bin; ln -s $SANDTREE ~/bin/sandtree").ok();
    fixture.committed()
}

fn write_image(fixture: &Fixture) {
    let shell = Entry::file("bin/sh", std::fs::read("/bin/busybox").unwrap()).mode(0o755);
    let programs = STAND_INS.iter().map(|name| Entry::file(&format!("bin/{name}"), STAND_IN).mode(0o755));
    let entries = Vec::from_iter(programs.chain([shell, Entry::folder("app")]));
    TestImage::of(&entries).write_oci_archive(&fixture.root.join("image.tar"));
}

/// Whether this machine has what `block` needs.
fn can_run(fixture: &Fixture, block: &str) -> bool {
    let has_limits = || {
        let tried = fixture.host("$SANDTREE run --memory 1G --cpus 1 --pids 99 -- true");
        (tried.code() != 0).then(|| leave_out(&tried.stderr())).is_none()
    };
    !NEEDS_MORE.iter().any(|words| block.contains(words))
        && (!block.contains("--memory") || has_limits())
        && (!block.contains("image") || has_programs(&["busybox"]))
        && (!block.contains("jq -r") || has_programs(&["curl", "jq"]))
}

fn as_run_here(fixture: &Fixture, block: &str) -> String {
    block.contains("image").then(|| write_image(fixture));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let block = IMAGES.iter().fold(block.to_owned(), |block, name| block.replace(name, "../image.tar"));
    let block = block.replace("8080", &port).replace("[--json]", "--json");
    // Some take up a sandbox from the text around them.
    if block.starts_with("# inside") {
        format!("sandtree run --delegate -- sh -e <<'END'\n{block}\nEND")
    } else if block.contains(" api ") && !block.contains("fork ") {
        format!("sandtree create api\n{block}")
    } else {
        block
    }
}

/// Gives whether it really ran.
fn run(page: &Page, block: &str) -> bool {
    let fixture = project();
    let is_real = can_run(&fixture, block);
    let script =
        if is_real { [FOR_REAL, &as_run_here(&fixture, block)].concat() } else { [ONLY_PARSING, block].concat() };
    let script = format!("PATH=~/bin:$PATH\n{script}\n{}", if is_real { "" } else { "wait" });
    let outcome = fixture.command("bash").args(["-ec", &script]).env("SANDTREE", &fixture.binary).outcome();
    assert!(outcome.code() == 0 && !fixture.temp.join("refused").exists(), "in {}: {outcome}", page.name);
    is_real
}

#[test]
fn each_shell_example_works() {
    let mut are_real = Vec::new();
    for page in pages::all() {
        let blocks = page.blocks("sh").into_iter().filter(|block| !NOT_OF_SANDTREE.iter().any(|it| block.contains(it)));
        are_real.extend(blocks.map(|block| run(&page, block)));
    }
    let real = are_real.iter().filter(|&&it| it).count();
    println!("{real} of {} ran", are_real.len());
    assert!(are_real.len() > 30 && real > 12, "only {real} of {} examples ran", are_real.len());
}

#[test]
fn an_example_with_a_flag_that_does_not_exist_is_found_out() {
    let fixture = fixture!();
    let script = format!("{ONLY_PARSING}\nsandtree run --image a --no-such-flag -- true");
    fixture
        .command("bash")
        .args(["-c", &script])
        .env("SANDTREE", &fixture.binary)
        .stderr(Stdio::null())
        .status()
        .unwrap();
    assert!(fixture.temp.join("refused").exists());
}

#[test]
fn each_file_in_the_manual_is_accepted() {
    for page in pages::all() {
        for block in page.blocks("toml") {
            let fixture =
                fixture!().with_files(&[("../example.toml", block), ("../home/datasets/a", ""), ("migrations/a", "")]);
            match &*page.name {
                "docs/agents.md" => {
                    fixture.write(fixture.home.join(".config/sandtree/agents/mine.toml"), block);
                    fixture.sandtree(&["policy", "show", "--agent=mine"]).ok();
                }
                // It is read whole before its first step, which here finds no npm.
                "docs/batches.md" => {
                    drop(fixture.host("PATH=/none $SANDTREE batch ../example.toml").says("has 2 tasks"))
                }
                _ => drop(fixture.sandtree(&["policy", "show", "--policy=../example.toml"]).ok()),
            }
        }
        for block in page.blocks("json") {
            assert!(serde_json::from_str::<serde_json::Value>(block).is_ok(), "in {}: {block}", page.name);
        }
    }
}
