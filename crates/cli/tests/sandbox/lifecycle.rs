//! A sandbox from its creation to its end: starting, stopping, crashing, listing and discarding.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use sandtree_testkit::{Fixture, eventually, fixture};

use crate::host::{Started, listed, sleepers, with_sandbox};

/// Twenty calls, each of which waits until it sees all the others in the memory-backed folder of one start.
fn race(fixture: &Fixture, start: &[&str]) {
    let script = "mktemp /dev/shm/racer.XXXXXX >/dev/null; readlink /proc/self/ns/pid";
    // Runs would each let the sandbox stop, so they wait for one another. Execs take turns.
    let all = if start[0] == "run" { "until [ $(ls /dev/shm | grep -c racer) = 20 ]; do sleep .1; done" } else { "" };
    let script = format!("{script}; {all}");
    let arguments = [start, &["--", "sh", "-c", &script]].concat();
    let calls: Vec<Started> = (0..20).map(|_| Started::sandtree(fixture, &arguments)).collect();
    let results: BTreeSet<_> = calls.into_iter().map(Started::end).collect();
    assert!(results.len() == 1 && results.iter().all(|(status, _)| *status == Some(0)), "{results:?}");
}

#[test]
fn a_sandbox_starts_exactly_once_when_twenty_calls_race() {
    race(&with_sandbox(fixture!().committed()), &["exec", "a"]);
}

#[test]
fn twenty_runs_of_one_name_share_one_sandbox() {
    let fixture = fixture!().committed();
    race(&fixture, &["run", "--name", "a"]);
    assert_eq!(listed(&fixture), ["a:stopped"]);
}

#[test]
fn calls_that_race_with_starts_and_ends_each_run_once() {
    let fixture = fixture!().committed();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| drop(fixture.run("a", "echo >>/tmp/count").ok())));
        }
    });
    fixture.run("a", "wc -l </tmp/count").prints("40\n");
}

#[test]
fn create_starts_nothing_and_refuses_a_name_that_is_taken() {
    let fixture = with_sandbox(fixture!());
    assert_eq!(listed(&fixture), ["a:stopped"]);
    fixture.exec("a", "echo kept >file").ok();
    fixture.sandtree(&["create", "a"]).refuses("sandbox_exists");
    fixture.exec("a", "cat file").prints("kept\n");
    assert_eq!(listed(&fixture), ["a:live"]);
}

#[test]
fn stop_ends_every_process_and_keeps_the_files() {
    let fixture = with_sandbox(fixture!());
    let script = "(trap 'echo term >polite; exit' TERM; sleep 901 & wait) & (trap '' TERM; setsid sleep 902) &";
    fixture.exec("a", script).ok();
    eventually("both run", || sleepers(&fixture).len() == 2);
    assert_eq!(fixture.sandtree(&["stop", "a", "--json"]).ok().json()["was_live"], true);
    assert_eq!(sleepers(&fixture), [""; 0]);
    assert_eq!(fixture.sandtree(&["stop", "a", "--json"]).ok().json()["was_live"], false);
    fixture.exec("a", "cat polite").ok().prints("term\n");
}

#[test]
fn stop_ends_a_running_call() {
    let fixture = with_sandbox(fixture!());
    let call = Started::sandtree(&fixture, &["exec", "a", "--", "sleep", "901"]);
    eventually("it runs", || sleepers(&fixture).len() == 1);
    fixture.sandtree(&["stop"]).ok();
    assert_eq!(call.end().0, Some(143));
}

#[test]
fn killing_the_keeper_ends_the_sandbox_and_loses_no_file() {
    let fixture = with_sandbox(fixture!().committed());
    let call = Started::sandtree(&fixture, &["exec", "a", "-c", "echo work >file; setsid sleep 901 & sleep 902"]);
    eventually("both run", || sleepers(&fixture).len() == 2);
    let is_keeper =
        |pid: &_| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|name| name.starts_with(b"sandtree keeper"));
    fixture
        .keepers()
        .into_iter()
        .filter(is_keeper)
        .for_each(|pid| _ = rustix::process::kill_process(pid, Signal::KILL));
    assert_eq!(call.end().0, Some(125));
    eventually("no process is left", || sleepers(&fixture).is_empty());
    fixture.exec("a", "cat file").ok().prints("work\n");
    fixture.sandtree(&["merge", "a"]).ok();
    assert_eq!(fixture.read("file"), "work\n");
}

#[test]
fn a_live_sandbox_sees_the_hosts_later_edits() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    let files = [("edited", "old\n"), ("d/replaced", "old\n"), ("removed", "old\n"), ("own", "old\n")];
    let fixture = with_sandbox(fixture!().with_files(&files).committed());
    let read = "cat edited d/replaced removed d/added own";
    fixture.exec("a", &format!("echo own >own; {read}")).prints("old\nold\nold\nown\n");
    fixture.host("echo 1 >edited; echo 2 >new; mv new d/replaced; rm removed; echo 3 >d/added; echo 4 >own").ok();
    eventually("the edits show", || fixture.exec("a", read).stdout() == "1\n2\n3\nown\n");
}

#[test]
fn a_sandbox_that_was_unsynced_at_a_reboot_merges_only_with_a_flag() {
    let fixture = with_sandbox(fixture!());
    let marks = || {
        let entries = fs::read_dir(fixture.sandbox_folder("a")).unwrap().flatten();
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("unsynced.")).collect::<Vec<_>>()
    };
    let is_suspect = || fixture.sandtree(&["ls", "--json"]).ok().json()[0]["suspect"] == true;
    eventually("its creation is on the disk", || marks().is_empty());
    fixture.exec("a", "echo work >file").ok();
    assert!(!is_suspect());
    fs::rename(marks()[0].path(), fixture.sandbox_folder("a").join("unsynced.another-boot.1.1")).unwrap();
    fixture.sandtree(&["stop"]).ok();
    fixture.run("a", "true").ok();
    assert!(is_suspect());
    fixture.sandtree(&["merge"]).refuses("sandbox_suspect");
    assert!(!fixture.exists("file"));
    fixture.sandtree(&["merge", "--accept-suspect"]).ok();
    assert_eq!(fixture.read("file"), "work\n");
}

#[test]
fn ls_shows_each_sandbox_of_this_project_only() {
    let fixture = with_sandbox(fixture!().with_files(&[("../other/file", "")]));
    fixture.exec("a", "true").ok();
    fixture.sandtree(&["run", "--name", "b", "--", "touch", "\x1b[2J"]).ok();
    let table = fixture.sandtree(&["ls"]).ok().stdout();
    let starts: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(starts, [["NAME", "STATE"], ["a", "live"], ["b", "stopped"]]);
    assert!(table.contains("touch") && !table.contains('\x1b'), "{table}");
    fixture.sandtree(&["-C", "../other", "ls", "--json"]).ok().prints("[]\n");
}

#[test]
fn a_damaged_sandbox_is_listed_and_dropped_only_by_force() {
    let fixture = fixture!();
    fixture.run("a", "touch file").ok();
    fs::write(fixture.sandbox_folder("a").join("record.json"), "{").unwrap();
    assert_eq!(listed(&fixture), ["a:damaged"]);
    fixture.sandtree(&["discard", "a"]).exits(125).says("hint: ");
    fixture.sandtree(&["discard", "--force", "a"]).ok();
    assert_eq!(listed(&fixture), [""; 0]);
}

#[test]
fn discard_refuses_unmerged_work_and_leaves_the_sandbox_running() {
    for work in ["touch file", "git commit -q --allow-empty -m work", "touch .envrc"] {
        let fixture = with_sandbox(fixture!().committed());
        fixture.exec("a", &format!("{work}; sleep 901 &")).ok();
        fixture.sandtree(&["discard", "a"]).refuses("unmerged_work");
        assert_eq!(listed(&fixture), ["a:live"]);
    }
}

#[test]
fn discard_refuses_work_that_is_written_as_the_sandbox_stops() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "(trap 'touch saved; exit' TERM; sleep 901 & wait) &").ok();
    eventually("it runs", || sleepers(&fixture).len() == 1);
    fixture.sandtree(&["discard", "a"]).refuses("unmerged_work");
}

#[test]
fn discard_leaves_the_project_unchanged_and_frees_the_name() {
    let fixture = with_sandbox(fixture!().with_files(&[("d/file", "old\n")]).committed());
    let (before, folder) = (fixture.tree(), fixture.sandbox_folder("a"));
    fixture.exec("a", "rm -r d; ln -s $PWD/d link; ln -s $PWD /tmp/link; export A=1; sleep 901 &").ok();
    fixture.sandtree(&["rm", "--force", "a"]).ok();
    assert!(sleepers(&fixture).is_empty() && !folder.exists());
    assert_eq!(fixture.tree(), before);
    fixture.run("a", "ls; echo $A").ok().prints("d\n\n");
}

#[test]
fn discard_removes_deep_and_unreadable_trees() {
    let fixture = fixture!();
    let script = "mkdir -p shut/in && touch shut/in/file && chmod 0 shut/in/file shut/in shut
        deep=$(printf 'd/%.0s' $(seq 500)); for i in 1 2 3 4 5 6; do mkdir -p $deep && cd -P $deep || exit; done";
    fixture.run("a", script).ok();
    let sandboxes = fixture.sandbox_folder("a").parent().unwrap().to_owned();
    fixture.host("ulimit -n 256; $SANDTREE discard --force a").ok();
    assert_eq!(fs::read_dir(sandboxes).unwrap().count(), 0);
}

#[test]
fn the_name_may_be_left_out_only_where_one_sandbox_fits() {
    let fixture = fixture!();
    let which = || fixture.sandtree(&["exec", "-c", "echo $SANDTREE_NAME"]);
    which().refuses("sandbox_not_found");
    fixture.sandtree(&["create", "a"]).ok();
    which().prints("a\n");
    fixture.sandtree(&["create", "b"]).ok();
    which().refuses("name_needed").says("a, b").prints("");
    fixture.run("b", "touch file").ok();
    fixture.sandtree(&["diff", "--name-status"]).ok().prints("A\tfile\n");
    fixture.sandtree(&["discard", "--force"]).refuses("name_needed");
    fixture.sandtree(&["stop"]).ok().says("stopped \"a\"");
}

#[test]
fn a_sandbox_that_has_shut_its_own_home_starts_again() {
    let fixture = fixture!().with_files(&[("../home/.cargo/tool", "tool\n")]);
    fixture.run("a", "chmod 0 ~").ok();
    fixture.run("a", "chmod 700 ~ && cat ~/.cargo/tool").ok().prints("tool\n");
}

/// With this many folders, the keeper has the kernel tell it of changes.
#[test]
fn a_live_sandbox_of_a_large_project_sees_the_hosts_later_edits() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    let fixture = fixture!();
    (0..100).for_each(|number| fixture.write(format!("d{number}/file"), "old\n"));
    fixture.sandtree(&["create", "a"]).ok();
    for edit in
        ["true", "sed -i s/old/one/ d7/file", "mv d7 d7.old; mkdir d7; echo two >d7/file", "sed -i s/two/3/ d7/file"]
    {
        fixture.host(edit).ok();
        eventually("the edit shows", || fixture.exec("a", "cat d7/file").ok().stdout() == fixture.read("d7/file"));
    }
    fixture.sandtree(&["stop"]).ok();
}
