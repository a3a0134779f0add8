//! What `run` leaves behind: processes, litter, its sandbox and a summary.

use std::fs;

use rustix::process::Signal;
use sandtree_testkit::{Fixture, Outcome, eventually, fixture, snapshot};

use crate::host::{Started, listed, sleepers, with_sandbox};

fn run(fixture: &Fixture, script: &str) -> Outcome {
    fixture.sandtree(&["run", "--", "sh", "-c", script])
}

#[test]
fn a_run_leaves_no_litter_at_any_time() {
    let fixture = fixture!().with_files(&[("file", ""), ("../home/.cargo/tool", "")]).committed();
    let host = || snapshot(&fixture.root, &["state"]);
    let before = host();
    let mut call = Started::sandtree(&fixture, &["run", "--", "sh", "-c", "echo up; cat"]).prints("up\n");
    assert_eq!(host(), before);
    let sandboxes = fixture.sandbox_folder("");
    call.input = None;
    assert_eq!(call.end().0, Some(0));
    eventually("the keeper has ended", || fixture.keepers().is_empty());
    assert_eq!(host(), before);
    assert_eq!(fs::read_dir(sandboxes).unwrap().count(), 0);
}

#[test]
fn killing_run_leaves_no_process_and_keeps_its_work() {
    let fixture = fixture!();
    let call = Started::sandtree(&fixture, &["run", "--", "sh", "-c", "touch work; setsid sleep 901 & sleep 902"]);
    eventually("both run", || sleepers(&fixture).len() == 2);
    call.signal(Signal::KILL);
    eventually("no process is left", || sleepers(&fixture).is_empty() && fixture.keepers().is_empty());
    assert_eq!(fixture.sandtree(&["ls", "--json"]).ok().json()[0]["has_unmerged_work"], true);
}

#[test]
fn killing_run_rm_still_drops_its_sandbox() {
    let fixture = fixture!();
    let call = Started::sandtree(&fixture, &["run", "--rm", "--", "sh", "-c", "touch work; echo up; sleep 901"]);
    call.prints("up\n").signal(Signal::KILL);
    eventually("it is dropped", || listed(&fixture).is_empty());
}

#[test]
fn leftovers_get_term_and_then_kill() {
    let fixture = fixture!();
    let script = "mkfifo /tmp/a /tmp/b
        (trap 'echo term >polite; exit' TERM; echo >/tmp/a; while :; do sleep .01; done) &
        (trap '' TERM; echo >/tmp/b; exec setsid sleep 902) &
        read x </tmp/a; read x </tmp/b; exit 5";
    fixture.run("a", script).exits(5);
    assert_eq!(sleepers(&fixture), [""; 0]);
    fixture.run("a", "cat polite").ok().prints("term\n");
}

#[test]
fn a_run_in_a_live_sandbox_ends_only_its_own_leftovers() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "sleep 901 &").ok();
    fixture.run("a", "sleep 902 &").ok();
    eventually("only the earlier call's is left", || sleepers(&fixture) == ["901"]);
}

#[test]
fn a_run_that_changed_nothing_is_dropped() {
    let fixture = fixture!().with_files(&[("file", "text\n")]).committed();
    fixture.host("touch -d 2001-01-01 file").ok();
    for script in ["true", "false", "git status", "touch new; rm new", "echo text >file", "touch /tmp/x"] {
        assert_eq!(run(&fixture, script).stderr(), "sandtree: no changes\n", "{script}");
        assert_eq!(listed(&fixture), [""; 0], "{script}");
    }
}

#[test]
fn a_run_that_changed_anything_is_kept() {
    let fixture = fixture!().with_files(&[("file", "text\n"), (".gitignore", "ignored\n")]).committed();
    let changes = ["touch new; false", "rm file", "chmod +x file", "mkdir d", "touch ignored", "touch ~/note"];
    for script in changes.into_iter().chain(["git commit -q --allow-empty -m work", "git branch other"]) {
        run(&fixture, script).says("next: ");
        assert_eq!(listed(&fixture).len(), 1, "{script}");
        fixture.sandtree(&["discard", "--force"]).ok();
    }
}

#[test]
fn a_named_run_is_kept_and_rm_drops_whatever_it_holds() {
    let fixture = fixture!();
    fixture.run("a", "true").ok();
    fixture.inside("touch work").ok();
    assert_eq!(listed(&fixture), ["a:stopped"]);
    fixture.sandtree(&["run", "--name", "a", "--rm", "--", "touch", "work"]).ok();
    assert_eq!(listed(&fixture), [""; 0]);
}

#[test]
fn the_summary_says_what_changed_and_what_to_type_next() {
    let fixture = fixture!().with_files(&[("edited", "old\n"), ("removed", "old\n")]).committed();
    let outcome = fixture.run("a", "echo new | tee added edited; rm removed").ok().prints("new\n");
    let expected = "sandtree: \"a\" has 3 changes\n  A added\n  M edited\n  D removed\n\
        next: sandtree diff a\n      sandtree merge a\n      sandtree discard --force a\n";
    assert_eq!(outcome.stderr(), expected);
    fixture.run("b", "touch $(seq 25)").ok().says("... and 15 more");
}
