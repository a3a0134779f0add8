//! Under any limit on open files, a command does all of its job, or says what it lacks and does none of it.

use rustix::process::{Resource, Rlimit, prlimit};
use sandtree_testkit::{Fixture, Outcome};

use crate::{MERGED, Steps, UNMERGED, succeeds_or_refuses, with_work};

/// Raises the limit by one until `command` succeeds, and gives that outcome. `check` follows each failure.
fn starved(fixture: &Fixture, command: &str, check: impl Fn()) -> Outcome {
    // With fewer, a program that is linked dynamically does not start. The user's other sandboxes can raise the need.
    for limit in (4..64).chain([1024]) {
        let outcome = fixture.script(&format!("ulimit -n {limit}; st {command}"));
        if succeeds_or_refuses(&outcome, &["too_many_files"]) {
            assert!(limit > 4, "{outcome}");
            return outcome;
        }
        check();
    }
    panic!("{command} never succeeded");
}

#[test]
fn a_command_that_lacks_descriptors_does_not_run_and_leaves_nothing() {
    let fixture = with_work();
    starved(&fixture, "run --rm -- echo ran", || fixture.settle()).prints("ran\n");
    // A keeper keeps the limit that it was started under.
    starved(&fixture, "exec box -- sh -c 'echo ran >>/tmp/count'", || _ = fixture.script("st stop box").ok());
    fixture.script("st stop box; st log box --verify >&2; st exec box -- cat /tmp/count").ok().prints("ran\n");
    assert_eq!(crate::host::listed(&fixture), ["box:live"]);
}

#[test]
fn live_sandboxes_share_no_limit_on_descriptors() {
    let fixture = with_work();
    let script = "ulimit -n 100; for n in $(seq 60); do st fork box s$n >&2 && st exec s$n -- true || exit; done";
    fixture.script(script).ok();
    assert_eq!(crate::host::listed(&fixture).iter().filter(|line| line.ends_with(":live")).count(), 60);
}

#[test]
fn a_fork_that_lacks_descriptors_makes_no_child() {
    for parent in ["true", "st exec box -c 'sleep 600 &'"] {
        let fixture = with_work();
        fixture.script(parent).ok();
        let folder = fixture.sandbox_folder("box");
        starved(&fixture, "fork box one two", || assert!(!folder.with_file_name("one").exists()));
        fixture.script("for name in box two; do st exec $name -- cat new; done").ok().prints("new\nnew\n");
    }
}

#[test]
fn a_client_that_lacks_descriptors_does_not_wait_for_a_live_sandbox() {
    let fixture = with_work();
    fixture.script("st fork box child; st run --name child -- touch made; st exec box -c 'sleep 600 &'").ok();
    starved(&fixture, "exec box -- ls", || ()).prints("a\nnew\n");
    starved(&fixture, "merge child", || _ = fixture.exec("box", "ls").ok().prints("a\nnew\n"));
    fixture.exec("box", "ls -A").ok().prints(".git\na\nmade\nnew\n");
    starved(&fixture, "policy deny box example.com", || ());
    starved(&fixture, "stop box", || ());
    assert_eq!(crate::host::listed(&fixture), ["box:stopped", "child:stopped"]);
}

#[test]
fn a_merge_that_lacks_descriptors_brings_neither_files_nor_commits() {
    let fixture = with_work();
    starved(&fixture, "diff box --name-status", || fixture.settle()).prints("M\ta\nA\tnew\n");
    starved(&fixture, "merge box", || {
        fixture.settle();
        assert_eq!(fixture.state(), UNMERGED);
    });
    assert_eq!(fixture.state(), MERGED);
}

#[test]
fn a_keeper_that_can_take_no_client_makes_way_for_another() {
    let fixture = sandtree_testkit::fixture!();
    fixture.script("st create box; st exec box -c 'echo kept >f; sleep 600 &'").ok();
    let keeper = fixture.titled("sandtree keeper");
    prlimit(Some(keeper), Resource::Nofile, Rlimit { current: Some(3), maximum: Some(3) }).unwrap();
    fixture.script("st exec box -- cat f; st log box --verify >&2").ok().prints("kept\n");
    assert_ne!(fixture.titled("sandtree keeper"), keeper);
}
