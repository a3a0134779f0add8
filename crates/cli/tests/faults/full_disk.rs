//! The disk is full at one step. `merge/crashes.rs` does the same to a merge of files into the project.

use sandtree_testkit::{Fixture, fixture, has_programs};

use crate::host::listed;
use crate::tracing::{Call, MERGE, calls};
use crate::{MERGED, Steps, UNMERGED, sample, succeeds_or_refuses, with_work};

/// Fails `command` at a sample of its changes to files, each in a fixture of its own. `check` is told whether it says
/// that its work is done.
fn at_each_step(make: impl Fn() -> Fixture, command: &[&str], count: usize, check: impl Fn(&Fixture, bool)) {
    if !has_programs(&["strace"]) {
        return;
    }
    let model = make();
    let root = model.root.to_str().unwrap();
    let is_step = |call: &Call| call.is_a_change() && !call.line.contains("pipe:") && call.line.contains(root);
    let steps = Vec::from_iter(calls(&model, command).into_iter().filter(is_step));
    check(&model, true);
    let mut refusals = 0;
    for step in sample(steps, count) {
        println!("at {}", step.line);
        let fixture = make();
        let outcome = step.fail(&fixture, command);
        let is_done = succeeds_or_refuses(&outcome, &["disk_full"]) || outcome.stderr().contains("the merge is made");
        refusals += usize::from(!is_done);
        check(&fixture, is_done);
    }
    assert!(refusals > 0);
}

fn fork_at_each_step(script: &str, count: usize) {
    let make = || {
        let fixture = fixture!().with_files(&[("gone", "")]);
        fixture.script(&format!("st create box; {script} 'rm gone; mkdir d; echo box >d/f; sleep 600 &'")).ok();
        fixture
    };
    at_each_step(make, &["fork", "box", "one", "two"], count, |fixture, is_done| {
        assert_eq!(listed(fixture).len(), if is_done { 3 } else { 1 });
        if !is_done {
            fixture.script("st fork box one two").ok();
        }
        // A parent that was left paused would not answer.
        let script = "st exec box -c 'ls; cat d/f'; st exec two -c 'ls; cat d/f'; st log box --verify >&2";
        fixture.script(script).ok().prints("d\nbox\nd\nbox\n");
    });
}

#[test]
fn a_full_disk_at_any_step_of_forking_an_idle_parent_makes_all_children_or_none() {
    fork_at_each_step("st run --name box -- sh -c", 6);
}

#[test]
fn a_full_disk_at_any_step_of_forking_a_busy_parent_makes_all_children_or_none() {
    fork_at_each_step("st exec box -c", 6);
}

#[test]
fn a_full_disk_at_any_step_of_merging_a_commit_brings_files_and_commits_or_neither() {
    at_each_step(with_work, MERGE, 5, |fixture, is_done| {
        fixture.script("st gc").ok();
        assert_eq!(fixture.state(), if is_done { MERGED } else { UNMERGED });
        fixture.script("st merge box --rm").ok().says("dropped");
        assert_eq!(fixture.state(), MERGED);
    });
}

#[test]
fn a_full_disk_at_any_step_of_merging_into_a_parent_leaves_its_old_tree_or_the_new() {
    let make = || {
        let fixture = fixture!().with_files(&[("f", "old\n"), ("gone", "gone\n")]);
        let script = "st create box; st fork box child; st run --name child -- sh -c 'rm gone; echo new >f'";
        fixture.script(script).ok();
        fixture.settle();
        fixture.exec("box", "sleep 600 &").ok();
        fixture
    };
    at_each_step(make, &["merge", "child"], 4, |fixture, is_done| {
        fixture.exec("box", "cat $(ls -A)").ok().prints(if is_done { "new\n" } else { "old\ngone\n" });
        fixture.script("st merge child --rm; st log box --verify >&2; st exec box -c 'cat *'").ok().prints("new\n");
    });
}

/// Only the log is written with `pwrite`. strace counts for each process; with `--shared`, the recorder makes all.
#[test]
fn a_full_disk_at_any_write_to_the_log_runs_no_call_unlogged_and_loses_no_change() {
    if !has_programs(&["strace"]) {
        return;
    }
    let mut cases = Vec::new();
    for flag in ["--shared", ""] {
        cases.extend((1..=8).flat_map(|number| [(flag, format!("{number}+")), (flag, format!("{number}"))]));
    }
    let mut seen = std::collections::BTreeSet::new();
    for (flag, when) in sample(cases, 11) {
        println!("{flag} at write {when}");
        let fixture = fixture!();
        let outcome = fixture.script(&format!(
            "st create box {flag}; strace -fo ../trace --seccomp-bpf --trace=pwrite64 \
             --inject=pwrite64:error=ENOSPC:when={when} $SANDTREE run --name box -- touch made"
        ));
        let has_run = succeeds_or_refuses(&outcome, &["disk_full"]);
        fixture.exec("box", "ls").ok().prints(if has_run { "made\n" } else { "" });
        let log = fixture.script("st stop box; st log box --verify >&2; st log box").ok().stdout();
        assert_eq!(log.matches("A made").count(), usize::from(has_run), "{log}");
        assert!(!has_run || log.contains("call 1: touch made"), "{log}");
        seen.insert((has_run, outcome.stderr().contains("log_failed")));
    }
    assert!([(false, false), (true, true), (true, false)].iter().all(|kind| seen.contains(kind)), "{seen:?}");
}
