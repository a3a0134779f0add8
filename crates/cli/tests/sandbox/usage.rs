//! Help, and input that is refused: each refusal has a code and a hint, and runs nothing.

use sandtree_testkit::{Run, fixture};

use crate::host::{listed, with_sandbox};

/// After a deliberate change, run this with `SANDTREE_TEST_UPDATE` set.
#[test]
fn help_is_as_recorded() {
    let script =
        "for c in '' run create exec shell fork gc cp artifacts mcp handle diff merge undo ls stop discard policy 'policy show' trust doctor; do
        echo \"\\$ sandtree $c${c:+ }--help\"; $SANDTREE $c --help || exit; done";
    let help = fixture!().host(script).ok();
    if std::env::var_os("SANDTREE_TEST_UPDATE").is_some() {
        return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sandbox/help.txt"), help.stdout()).unwrap();
    }
    help.prints(include_str!("help.txt"));
}

#[test]
fn bad_arguments_are_usage_errors_and_run_nothing() {
    let fixture = with_sandbox(fixture!());
    let lines = [
        "frobnicate",
        "run",
        "run --nonsense -- echo ran",
        "run --name ../x -- echo ran",
        "run --name '' -- echo ran",
        "run --timeout soon -- echo ran",
        "run --timeout 0 -- echo ran",
        "run --profile open -- echo ran",
        "run --env UNSET -- echo ran",
        "run --env =x -- echo ran",
        "exec a",
        "exec a echo ran",
        "exec a -c 'echo ran' -- echo ran",
        "create a/b",
        "undo",
    ];
    for line in lines {
        fixture.host(&format!("$SANDTREE {line}")).exits(2).says("error[usage]: ").says("\nhint: ").prints("");
    }
    assert_eq!(listed(&fixture), ["a:stopped"]);
}

#[test]
fn a_sandbox_that_does_not_exist_is_an_error_for_every_command() {
    let fixture = fixture!();
    for line in ["exec a -- true", "shell a", "diff a", "merge a", "stop a", "discard a", "discard -f a", "cp a:x ."] {
        fixture.host(&format!("$SANDTREE {line}")).refuses("sandbox_not_found").prints("");
    }
    assert_eq!(fixture.sandtree(&["stop", "a", "--json"]).json()["error"]["code"], "sandbox_not_found");
    assert!(!fixture.state.exists());
}

#[test]
fn discard_drops_nothing_when_one_name_is_wrong() {
    let fixture = with_sandbox(fixture!());
    fixture.sandtree(&["discard", "a", "b"]).refuses("sandbox_not_found");
    assert_eq!(listed(&fixture), ["a:stopped"]);
    fixture.sandtree(&["discard", "a", "a"]).ok();
}

#[test]
fn home_and_what_holds_it_are_refused_as_projects() {
    let fixture = fixture!();
    for folder in ["../home", "..", "/"] {
        fixture.sandtree(&["-C", folder, "run", "--", "echo", "ran"]).refuses("project_refused").prints("");
    }
    fixture.sandtree(&["-C", "absent", "run", "--", "echo", "ran"]).exits(125).says("absent").says("hint: ").prints("");
}

#[test]
fn an_unusable_home_or_state_folder_is_refused() {
    let fixture = fixture!().with_files(&[("../file", "")]);
    let run = |name, value| fixture.command(&fixture.binary).args(["run", "echo", "ran"]).env(name, value).outcome();
    run("HOME", "").refuses("home_unset").prints("");
    run("SANDTREE_HOME", "state").refuses("project_refused").prints("");
    run("SANDTREE_HOME", "../file").exits(125).says("hint: ").prints("");
    run("SANDTREE_HOME", "../relative").ok().prints("ran\n");
    fixture.host("stat -c %a ../relative").prints("700\n");
}
