//! The queue of calls, and the calls that stay out of it.

use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sandtree_testkit::{Fixture, eventually};

use crate::{Script, call, changes, with_main};

/// Starts a call that holds the queue until its input is closed.
fn hold_queue(fixture: &Fixture) -> Child {
    let mut command = fixture.command(&fixture.binary);
    let holder = command.args(["exec", "main", "--", "cat"]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn();
    eventually("it has started", || !fixture.events("main").is_empty());
    holder.unwrap()
}

/// Starts a call, and returns once it has said that it waits.
fn queue(fixture: &Fixture, script: &str) -> Child {
    let said = std::fs::File::create(fixture.project.join("../said")).unwrap();
    let mut command = fixture.command(&fixture.binary);
    let waiter = command.args(["exec", "main", "-c", script]).stdout(Stdio::piped()).stderr(said).spawn().unwrap();
    eventually("it waits", || fixture.read("../said").contains("waiting for call 1"));
    waiter
}

#[test]
fn calls_that_come_at_once_run_one_at_a_time_and_each_has_its_own_files() {
    let fixture = with_main();
    let script = "mkdir /tmp/alone && cat >f$n && sleep 0.05 && rmdir /tmp/alone";
    fixture.script(&format!(
        "for n in $(seq 8); do echo $n | st exec main -c \"{script}\" & pids=\"$pids $!\"; done; for p in $pids; do wait $p; done"
    ));
    for logged in (1..=8).map(|number| call(&fixture, "main", number)) {
        let file = logged["files"][0]["path"].as_str().unwrap();
        assert!(logged["command"][0].as_str().unwrap().contains(file), "{logged}");
        assert_eq!((changes(&logged).len(), logged["files"][0].get("ambiguous")), (1, None));
    }
    fixture.exec("main", "cat f?").prints("1\n2\n3\n4\n5\n6\n7\n8\n");
}

#[test]
fn only_a_plain_exec_waits_for_the_queue() {
    let fixture = with_main();
    let (mut holder, waiter) = (hold_queue(&fixture), queue(&fixture, "cat c"));
    fixture.script("st run --name main -- true; st wait main $(st exec main --background -- true)
        st fork main child; st exec child -c 'echo merged >c'; st merge child; st diff main; st undo main; st merge child");
    drop(holder.stdin.take());
    assert!(holder.wait().unwrap().success());
    assert_eq!(waiter.wait_with_output().unwrap().stdout, b"merged\n");
}

#[test]
fn a_call_that_is_interrupted_or_stopped_while_it_waits_never_runs() {
    let fixture = with_main();
    let (mut holder, mut interrupted) = (hold_queue(&fixture), queue(&fixture, "touch ran"));
    kill_process(Pid::from_child(&interrupted), Signal::TERM).unwrap();
    assert_eq!(interrupted.wait().unwrap().code(), Some(143));
    let mut stopped = queue(&fixture, "touch ran");
    fixture.sandtree(&["stop", "main"]).ok();
    assert_eq!((stopped.wait().unwrap().code(), holder.wait().unwrap().success()), (Some(125), false));
    assert!(fixture.read("../said").contains("it did not run"));
    fixture.exec("main", "ls").prints("a\nd\n");
}

#[test]
fn a_background_call_is_read_waited_for_and_killed_by_its_number() {
    let fixture = with_main();
    fixture
        .script("st exec main --background -c 'mkfifo /tmp/go; echo out; echo err >&2; cat; cat /tmp/go; cd /; exit 7'")
        .prints("1\n");
    eventually("it has written", || fixture.sandtree(&["read", "1"]).stderr() == "err\n");
    fixture.sandtree(&["wait", "1", "--timeout", "50ms"]).exits(124).says("still running");
    fixture.script("st exec main -c 'echo more >/tmp/go'; st read main 1 --follow").prints("out\nmore\n");
    fixture.sandtree(&["wait", "main", "1"]).exits(7);
    fixture.script("st stop main; st read 1; st exec main -- ls").prints("out\nmore\na\nd\n");
    fixture
        .script("st exec main --background -c 'setsid sleep 600 & sleep 600'; st exec main --background -- sleep 601");
    fixture.sandtree(&["kill", "4"]).ok().says("killed call 4");
    fixture.sandtree(&["wait", "4"]).exits(137);
    fixture.exec("main", "cat /proc/*/cmdline | tr '\\0' ' ' | grep -o 'sleep 60[0-9]'").prints("sleep 601\n");
    assert_eq!(fixture.sandtree(&["kill", "4", "--json"]).ok().json()["was_running"], false);
}

#[test]
fn a_background_call_fails_and_times_out_as_any_other() {
    let fixture = with_main();
    fixture.sandtree(&["exec", "main", "--background", "--", "absent"]).exits(127).prints("");
    fixture
        .host("$SANDTREE wait $($SANDTREE exec --background --timeout 100ms -- sleep 600)")
        .exits(124)
        .says("timed out");
    fixture.exec("main", "true").ok();
    fixture.sandtree(&["read", "3"]).refuses("output_not_stored");
    ["read", "wait", "kill"].iter().for_each(|verb| _ = fixture.sandtree(&[verb, "4"]).refuses("call_not_found"));
}

#[test]
fn only_the_end_of_a_flood_is_stored() {
    let fixture = with_main();
    fixture.script("st wait $(st exec main --background -c 'yes | head -c 30000000; echo end')");
    let read = fixture.sandtree(&["read", "1"]).ok().says("earlier output is left out").stdout();
    assert!(read.ends_with("y\nend\n") && (8_000_000..17_000_000).contains(&read.len()), "{}", read.len());
}
