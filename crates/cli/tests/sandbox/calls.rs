//! One call: its status, its streams, its signals and its timeout.

use std::io::Write;

use rustix::process::Signal;
use sandtree_testkit::{eventually, fixture};

use crate::host::{Started, sleepers, with_sandbox};

#[test]
fn the_exit_status_is_the_commands() {
    let fixture = with_sandbox(fixture!().with_files(&[("plain", "")]));
    for start in [&["run", "--"][..], &["exec", "a", "--"]] {
        let call = |words: &[&str]| fixture.sandtree(&[start, words].concat());
        call(&["sh", "-c", "exit 7"]).exits(7);
        call(&["sh", "-c", "kill -9 $$"]).exits(137);
        call(&["no-such-program"]).exits(127).says("error[command_not_found]").says("hint: ");
        call(&["./plain"]).exits(126).says("error[cannot_execute]");
    }
    fixture.sandtree(&["run", "--cwd", "absent", "--", "echo", "ran"]).refuses("cwd_missing").prints("");
}

#[test]
fn arguments_reach_the_program_with_no_shell() {
    let fixture = with_sandbox(fixture!());
    let outcome = fixture.sandtree(&["exec", "a", "--", "printf", "[%s]", "$HOME", "", "a b", "*", "--help"]);
    outcome.ok().prints("[$HOME][][a b][*][--help]");
}

#[test]
fn all_bytes_pass_through_each_stream_unchanged() {
    let (fixture, bytes) = (with_sandbox(fixture!()), Vec::from_iter(0..=u8::MAX));
    fixture.write("../bytes", &bytes);
    let output = fixture.host("$SANDTREE exec a -c 'tee /tmp/copy; cat /tmp/copy >&2' <../bytes").ok().output;
    assert_eq!((output.stdout, output.stderr), (bytes.clone(), bytes));
}

#[test]
fn the_streams_can_be_opened_by_name() {
    let script = "echo in | $SANDTREE run --rm -- sh -c 'cat /dev/stdin >/dev/stdout; echo err >/dev/stderr'";
    fixture!().host(script).ok().prints("in\n").says("err\n");
}

#[test]
fn large_input_and_output_flow_at_once() {
    let fixture = fixture!();
    fixture
        .host("seq 3000000 | $SANDTREE run --rm -- cat | cksum")
        .prints(&fixture.host("seq 3000000 | cksum").stdout());
}

#[test]
fn a_closed_pipe_ends_the_command_as_on_the_host() {
    let fixture = fixture!();
    let outcome = fixture.host("{ $SANDTREE run --rm -- yes; echo status $? >&2; } | head -n 1").prints("y\n");
    assert_eq!(outcome.stderr(), "status 141\n");
    fixture.host("yes | $SANDTREE run --rm -- head -n 1").ok().prints("y\n");
}

#[test]
fn closed_standard_streams_do_no_harm() {
    let fixture = fixture!();
    fixture.host("$SANDTREE run --name a -- sh -c 'cat; echo out; echo done >file' <&- >&- 2>&-").ok();
    fixture.run("a", "cat file").ok().prints("done\n");
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    fixture!().host("$SANDTREE run --rm -- echo lost >/dev/full").exits(125).says("No space left");
}

#[test]
fn a_call_returns_while_the_callers_input_stays_open() {
    let fixture = with_sandbox(fixture!());
    assert_eq!(Started::sandtree(&fixture, &["exec", "a", "-c", "echo hi"]).end(), (Some(0), "hi\n".into()));
}

#[test]
fn a_background_loop_lives_on_and_its_output_is_in_no_later_call() {
    let fixture = with_sandbox(fixture!());
    let first = fixture.exec("a", "(while :; do echo x; echo >>/tmp/beats; sleep .01; done) & echo ok").ok();
    assert_eq!(first.stdout().replace("x\n", ""), "ok\n");
    fixture
        .exec("a", ": >/tmp/beats; until [ $(wc -l </tmp/beats) -gt 2 ]; do sleep .01; done; echo next")
        .prints("next\n");
}

#[test]
fn a_timeout_kills_the_calls_whole_tree_and_nothing_else() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "sleep 901 &").ok();
    let mut beside =
        Started::sandtree(&fixture, &["run", "--name", "a", "sh", "-c", "echo up; head -n 1"]).prints("up\n");
    let script = "echo a; trap '' TERM; setsid sleep 902 & (sleep 903 &); sleep 904";
    fixture
        .sandtree(&["exec", "a", "--timeout", "2s", "-c", script])
        .exits(124)
        .prints("a\n")
        .says("timed out after 2s");
    assert_eq!(sleepers(&fixture), ["901"]);
    beside.input.as_mut().unwrap().write_all(b"alive\n").unwrap();
    assert_eq!(beside.end(), (Some(0), "alive\n".into()));
}

#[test]
fn a_timeout_holds_against_a_command_that_stops_or_kills_its_parent() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "sleep 901 &").ok();
    for (signal, timeout, status) in [("STOP", "2s", 124), ("KILL", "1m", 137)] {
        let script = format!("setsid sleep 902 & kill -{signal} $PPID; sleep 903");
        fixture.sandtree(&["exec", "a", "--timeout", timeout, "-c", &script]).exits(status);
        assert_eq!(sleepers(&fixture), ["901"]);
    }
}

#[test]
fn signals_reach_the_command() {
    let fixture = fixture!();
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let script = format!("trap 'echo caught; exit 9' {name}; echo up; while :; do sleep .01; done");
        let call = Started::sandtree(&fixture, &["run", "--", "sh", "-c", &script]).prints("up\n");
        call.signal(signal);
        assert_eq!(call.end(), (Some(9), "caught\n".into()));
    }
}

#[test]
fn killing_a_client_ends_its_call_and_no_other() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "sleep 901 &").ok();
    let call = Started::sandtree(&fixture, &["exec", "a", "-c", "setsid sleep 902 & sleep 903"]);
    eventually("all three run", || sleepers(&fixture).len() == 3);
    call.signal(Signal::KILL);
    eventually("only the earlier call's is left", || sleepers(&fixture) == ["901"]);
}

#[test]
fn a_call_has_the_callers_umask_and_no_blocked_or_ignored_signal() {
    let script = "umask 027; $SANDTREE run --rm -- grep -E '^(Umask|SigBlk|SigIgn)' /proc/self/status";
    fixture!().host(script).ok().prints("Umask:\t0027\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

#[test]
fn a_call_that_stops_its_parent_still_ends() {
    let fixture = with_sandbox(fixture!());
    let call = Started::sandtree(&fixture, &["exec", "a", "-c", "kill -STOP $PPID; echo done"]);
    assert_eq!(call.end(), (Some(0), "done\n".into()));
}
