//! Runs the examples. One that needs more than this machine only has its command lines parsed; the suite for its subject
//! runs the like.

use std::process::Stdio;

use sandtree_testkit::{Fixture, Run, fixture};

use crate::pages::{self, Page};

/// A block with one of these needs a registry, an engine, an agent, a browser, a server, a cgroup or root.
#[rustfmt::skip]
const NEEDS_MORE: &[&str] = &[
    "--image", "image pull", "--backend", "claude", "--display", "sandtree serve", "sandtree ui", "--secret", "--ssh-agent",
    "--memory", "tasks.jsonl", "# inside", "doctor",
];

/// A block with one of these is about the source or the machine, and has no use of sandtree to check.
const NOT_OF_SANDTREE: &[&str] = &["cargo install", "cargo run", "cargo build", "scripts/", "sudo ", "pip install ./"];

/// They stand for the reader's own programs, and each leaves a change.
const STAND_INS: &[&str] = &["npm", "cargo", "make", "edit", "orchestrate", "bench"];
const STAND_IN: &str = "#!/bin/sh\necho \"$0 $*\" >>work; echo profile >/tmp/profile.bin; echo done\n";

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
        ("../stand-in", STAND_IN),
    ]);
    for name in STAND_INS {
        fixture.host(&format!("install -D ../stand-in ~/bin/{name}; install ../stand-in {name}")).ok();
    }
    fixture.host("ln -s $SANDTREE ~/bin/sandtree").ok();
    fixture.committed()
}

fn run(page: &Page, block: &str) {
    let (fixture, is_real) = (project(), !NEEDS_MORE.iter().any(|words| block.contains(words)));
    // Some take up a sandbox from the text around them.
    let before = match is_real {
        true if block.contains(" api ") && !block.contains("fork ") => "sandtree create api",
        true => "",
        false => ONLY_PARSING,
    };
    let script = format!("PATH=~/bin:$PATH\n{before}\n{block}\nwait");
    let outcome = fixture.command("bash").args(["-ec", &script]).env("SANDTREE", &fixture.binary).outcome();
    assert!(outcome.code() == 0 && !fixture.temp.join("refused").exists(), "in {}: {outcome}", page.name);
}

#[test]
fn each_shell_example_works() {
    let mut count = 0;
    for page in pages::all() {
        let blocks = page.blocks("sh").into_iter().filter(|block| !NOT_OF_SANDTREE.iter().any(|it| block.contains(it)));
        count += blocks.map(|block| run(&page, block)).count();
    }
    assert!(count > 30, "only {count} examples were found");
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
