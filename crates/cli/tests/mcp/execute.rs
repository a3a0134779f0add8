//! `execute` and `background_call`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::client::Client;
use crate::{Sleeper, events, fields, project};

#[test]
fn a_result_has_the_output_the_status_and_the_changed_files() {
    let fixture = project();
    let (before, mut client) = (fixture.tree(), Client::start(&fixture, &["--name", "main"]));
    let script = "echo out; echo err >&2; echo 6 >>a; rm d/b; mkdir build e; touch build/x e/new; git add a; exit 7";
    let answer = client.ok("execute", json!({ "command": script }));
    let text = "out\n[stderr]\nerr\n[exit code 7]\nfiles:\n  changed a\n  deleted d/b\n  created e/new\n[1 ignored file changed]";
    assert_eq!(answer.text(), text);
    assert_eq!(json!([answer["stdout"], answer["stderr"], answer["exit_code"]]), json!(["out\n", "err\n", 7]));
    assert_eq!(fields(&answer["changed"], &["change", "path"]), ["changed a", "deleted d/b", "created e/new"]);
    assert_eq!(client.ok("execute", json!({ "command": "true" }))["changed"], json!([]));
    assert_eq!(client.ok("execute", json!({ "command": "no-such-program" }))["exit_code"], 127);
    assert_eq!(client.ok("execute", json!({ "command": "kill -9 $$" }))["exit_code"], 137);
    assert_eq!(fields(&events(&fixture, "main", "call").into(), &["tool", "by"])[0], "execute client");
    assert_eq!(fixture.tree(), before);
}

#[test]
fn cat_returns_at_once_and_gets_only_the_input_that_it_is_given() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    assert_eq!(client.run("", "cat"), "");
    assert_eq!(
        client.ok("execute", json!({ "command": "wc -c", "stdin": "x".repeat(1 << 20) }))["stdout"],
        "1048576\n"
    );
    assert_eq!(client.ok("execute", json!({ "command": "true", "stdin": "x".repeat(1 << 20) }))["exit_code"], 0);
}

#[test]
fn the_folder_and_variables_carry_and_what_is_given_for_one_call_does_not() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    client.run("", "cd d; export KEPT=1");
    let once = client.ok("execute", json!({ "command": "ls; echo $KEPT$ONCE", "cwd": ".", "env": { "ONCE": 2 } }));
    assert_eq!(once["stdout"], "a\nd\n12\n");
    let next = client.ok("execute", json!({ "command": "ls; echo $KEPT$ONCE" })).says("[it started in d]");
    assert_eq!(next["stdout"], "b\n1\n");
    client.run("", "rm -r ../d");
    client.ok("read_file", json!({ "path": "a" }));
    client.refused("execute", json!({ "command": "true" }), "cwd_missing");
    assert_eq!(client.run("", "ls"), "a\n");
}

fn peak_kilobytes(pid: rustix::process::Pid) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    peak.unwrap_or(0)
}

#[test]
fn two_hundred_megabytes_give_head_tail_and_total_in_bounded_memory() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    let answer =
        client.ok("execute", json!({ "command": "echo first; yes | head -c 200000000; echo last; echo e >&2" }));
    let stdout = answer.string("stdout");
    assert!(stdout.starts_with("first\ny\n") && stdout.ends_with("y\nlast\n") && stdout.len() < 25_000);
    assert_eq!(
        json!([answer["truncated"], answer["stdout_bytes"], answer["stderr"]]),
        json!([true, 200_000_011, "e\n"])
    );
    answer.says("of 200000011 bytes left out");
    // The server, its workers, and the keeper.
    let peaks = Vec::from_iter(fixture.keepers().into_iter().map(peak_kilobytes));
    assert!(peaks.len() >= 4 && peaks.iter().all(|&peak| peak < 80_000), "{peaks:?}");
}

#[test]
fn all_256_byte_values_are_valid_and_flagged_json() {
    let (fixture, bytes) = (project(), Vec::from_iter(0..=255));
    fixture.write("bytes", &bytes);
    let mut client = Client::start(&fixture, &[]);
    let answer = client.ok("execute", json!({ "command": "cat bytes" })).says("stdout is not text");
    assert_eq!(json!([answer["binary"], answer["stdout_bytes"]]), json!([true, 256]));
    assert_eq!(BASE64_STANDARD.decode(answer.string("stdout_base64")).unwrap(), bytes);
    assert!(client.ok("execute", json!({ "command": "echo é" }))["binary"].is_null());
}

#[test]
fn a_timeout_gives_the_output_so_far_and_spares_an_earlier_server() {
    let (fixture, server, doomed) = (project(), Sleeper::new(), Sleeper::new());
    let mut client = Client::start(&fixture, &[]);
    client.ok("execute", json!({ "command": format!("{server} & echo ok") })).says("still running");
    let command = format!("echo a; setsid {doomed} & {doomed}");
    let answer = client.refused("execute", json!({ "command": command, "timeout": "2" }), "timed_out");
    assert_eq!(json!([answer["stdout"], answer["exit_code"]]), json!(["a\n", 124]));
    assert_eq!((server.count(), doomed.count()), (1, 0));
}

#[test]
fn a_cancelled_command_is_killed_while_other_calls_go_on() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut client = Client::start(&fixture, &[]);
    let first = client.begin("execute", json!({ "command": format!("echo kept >k; setsid {sleeper} & {sleeper}") }));
    sleeper.wait_for(2);
    let arguments = json!({ "command": "touch next" });
    let queued = client
        .send("tools/call", json!({ "name": "execute", "arguments": arguments, "_meta": { "progressToken": 1 } }));
    client.hear_of("waiting for an earlier call");
    assert_eq!(client.ok("read_file", json!({ "path": "k" })).text(), "kept\n");
    client.cancel(first);
    assert_eq!(client.finish(queued)["exit_code"], 0);
    assert_eq!((sleeper.count(), &*client.run("", "ls")), (0, "a\nd\nk\nnext\n"));
}

#[test]
fn calls_that_are_sent_together_keep_their_order_and_hold_up_no_other_agent() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut client = Client::start(&fixture, &[]);
    let (one, two) = (client.fork("", "one"), client.fork("", "two"));
    let first = client.begin("execute", json!({ "command": sleeper.0, "handle": one }));
    let lines = Vec::from_iter((0..140).map(|line| format!("{line}\n")));
    for line in &lines {
        client.begin("write_file", json!({ "path": "log", "content": line, "append": true, "handle": one }));
    }
    let forked = client.begin("fork", json!({ "handle": one }));
    sleeper.wait_for(1);
    client.run(&two, "true");
    client.cancel(first);
    let below = client.finish(forked).string("handle");
    assert_eq!(client.run(&below, "cat log"), lines.concat());
}

#[test]
fn progress_rises_and_has_the_last_line_of_output() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let arguments = json!({ "command": "echo one; step=two; for next in half go; do echo $step; step=three; until [ -e $next ]; do sleep 0.05; done; done" });
    let id = client
        .send("tools/call", json!({ "name": "execute", "arguments": arguments, "_meta": { "progressToken": "p" } }));
    client.hear_of("two");
    let mut other = Client::start(&fixture, &["--name", "main"]);
    other.ok("execute", json!({ "command": "touch half", "background": true }));
    client.hear_of("three");
    other.ok("execute", json!({ "command": "touch go", "background": true }));
    assert_eq!(client.finish(id)["exit_code"], 0);
    let told = Vec::from_iter(client.notifications.iter().map(|note| &note["params"]));
    assert!(told.iter().all(|told| told["progressToken"] == "p"));
    assert!(told.is_sorted_by(|one, next| one["progress"].as_f64() < next["progress"].as_f64()), "{told:?}");
}

#[test]
fn a_background_command_is_read_waited_for_and_killed() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let start = |client: &mut Client, command| {
        client.ok("execute", json!({ "command": command, "background": "true" }))["call"].clone()
    };
    let quick = start(&mut client, "echo done; touch made; exit 3".to_owned());
    let ended = client.ok("background_call", json!({ "call": quick, "action": "wait" })).says("done\n[exit code 3]");
    assert_eq!((&ended["running"], fields(&ended["changed"], &["path"])), (&json!(false), vec!["made".into()]));
    let slow = start(&mut client, format!("echo up; {sleeper}"));
    sleeper.wait_for(1);
    let waited = client.ok("background_call", json!({ "call": slow, "action": "wait", "timeout": 0.3 }));
    assert_eq!(waited["running"], true);
    client.ok("background_call", json!({ "call": slow, "action": "kill" })).says("up\n[killed by signal 9]");
    assert_eq!(sleeper.count(), 0);
    let left = client.ok("execute", json!({ "command": format!("{sleeper} &") }))["call"].clone();
    assert!(!client.ok("background_call", json!({ "call": left, "action": "kill" })).has("still running"));
    assert_eq!(sleeper.count(), 0);
    let operators = fixture.sandtree(&["exec", "main", "--background", "-c", "echo private"]).ok().stdout();
    client.refused("background_call", json!({ "call": operators }), "call_not_found");
}

#[test]
fn what_was_denied_is_told() {
    if !sandtree_testkit::has_programs(&["curl"]) {
        return;
    }
    let fixture = project();
    let mut client = Client::start(&fixture, &["--allow-host", "allowed.test", "--read-only", "d"]);
    let answer = client.ok("execute", json!({ "command": "curl -s http://other.test/" })).says("other.test");
    assert!(answer["denied"][0]["message"].as_str().unwrap().contains("other.test"), "{answer:?}");
    client
        .refused("write_file", json!({ "path": "d/b", "content": "" }), "read_only")
        .says("the policy makes it read-only");
}
