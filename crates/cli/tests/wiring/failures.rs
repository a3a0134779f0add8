//! An agent runs the tool when its hook breaks, so the hook must never merely break.

use std::fs::{self, File};
use std::process::{Child, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sandtree_testkit::{Fixture, Run, eventually, fixture};
use serde_json::{Value, json};

use crate::scene::{AGENTS, ask, feed, hook, request, verdict};

/// With the verdict on a failure in each profile.
fn profiles(denial: &'static str) -> [(Fixture, &'static str); 2] {
    let cooperative = fixture!();
    cooperative.write(cooperative.home.join(".config/sandtree/config.toml"), "profile = 'cooperative'");
    [(fixture!(), denial), (cooperative, "pass")]
}

/// Its input stays open.
fn outcome_of(mut child: Child) -> Output {
    let _input = child.stdin.take();
    child.wait_with_output().unwrap()
}

#[test]
fn bad_input_is_denied_unless_the_profile_is_cooperative() {
    let deep = "[".repeat(100_000);
    let inputs = [
        &b""[..],
        b"{",
        b"\xff",
        b"null",
        b"[]",
        b"{}",
        deep.as_bytes(),
        br#"{"tool_name": "Bash"}"#,
        br#"{"tool_name": "Bash", "tool_input": {"command": 1}}"#,
        br#"{"tool_name": "Write", "tool_input": {"where": "a"}}"#,
        br#"{"tool_name": "apply_patch", "tool_input": {"command": "a"}}"#,
        br#"{"tool_name": "Bash", "tool_input": {"command": "ls"}, "cwd": "a", "working_dir": "a"}"#,
        br#"{"tool_name": "Bash", "tool_input": {"command": "ls"}, "hook_event_name": "Stop", "event": "Stop"}"#,
    ];
    for (fixture, wanted) in profiles("hook_input") {
        for (agent, input) in AGENTS.iter().cycle().zip(inputs) {
            let text = String::from_utf8_lossy(input);
            assert_eq!(verdict(&feed(&mut hook(&fixture, agent), input)), wanted, "{agent} {text:.80}");
        }
        let endless = hook(&fixture, "claude").stdin(File::open("/dev/zero").unwrap()).output().unwrap();
        assert_eq!(verdict(&endless), wanted);
    }
}

#[test]
fn a_delay_is_denied_unless_the_profile_is_cooperative() {
    for (fixture, wanted) in profiles("hook_late") {
        let waiting = hook(&fixture, "claude").args(["--deadline", "1s"]).spawn().unwrap();
        assert_eq!(verdict(&outcome_of(waiting)), wanted);
    }
    let fixture = fixture!();
    let endless = json!({ "command": format!("{}:{}", "for a in {1..99}; do ".repeat(9), "; done".repeat(9)) });
    let input = request("claude", &fixture.project, "Bash", &endless);
    assert_eq!(verdict(&feed(hook(&fixture, "claude").args(["--deadline", "20ms"]), &input)), "hook_late");
}

#[test]
fn a_script_of_exponential_work_is_denied_with_no_deadline_unless_the_profile_is_cooperative() {
    let doubling = json!({ "command": format!("echo a{}", " | { cat; cat; }".repeat(60)) });
    for (fixture, wanted) in profiles("command_unclear") {
        let input = request("claude", &fixture.project, "Bash", &doubling);
        let output = feed(hook(&fixture, "claude").args(["--deadline", "1h"]), &input);
        assert_eq!(verdict(&output), wanted);
        assert!(String::from_utf8_lossy(&output.stderr).contains("so many steps"), "{output:?}");
    }
}

#[test]
fn a_crash_is_denied_unless_the_profile_is_cooperative() {
    for (fixture, wanted) in profiles("hook_failed") {
        for signal in [Signal::ABORT, Signal::SEGV, Signal::TERM] {
            let child = hook(&fixture, "codex").args(["--deadline", "100s"]).spawn().unwrap();
            let place = || fs::read_to_string(format!("/proc/{}/wchan", child.id())).unwrap();
            eventually("the hook waits for its input", || place().contains("pipe"));
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(verdict(&outcome_of(child)), wanted, "{signal:?}");
        }
    }
}

#[test]
fn a_stack_overflow_is_denied() {
    let fixture = fixture!();
    let nested = json!({ "command": format!("{}a{}", "echo $(".repeat(30), ")".repeat(30)) });
    let within = |kilobytes: &str| {
        let mut shell = fixture.command("sh");
        shell.args(["-c", "ulimit -s $1 && exec \"$0\" hook claude"]).arg(&fixture.binary).arg(kilobytes);
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        feed(shell, &request("claude", &fixture.project, "Bash", &nested))
    };
    assert_eq!(verdict(&within("8192")), "pass");
    // How much it needs depends on the build. With less still, it could not even start.
    let smaller = (3..128).rev().map(|step| within(&(step * 8).to_string()));
    assert_eq!(smaller.map(|output| verdict(&output)).find(|verdict| verdict != "pass").unwrap(), "hook_failed");
}

#[test]
fn without_a_policy_only_the_tools_that_need_none_pass() {
    let (fixture, ls) = (fixture!(), json!({ "command": "ls" }));
    assert_eq!(ask(&fixture, "claude", "Bash", &ls), "pass");
    let in_home =
        feed(hook(&fixture, "codex").current_dir(&fixture.home), &request("codex", &fixture.home, "Bash", &ls));
    assert_eq!(verdict(&in_home), "project_refused");
    for (policy, code) in [("hide = [", "policy_invalid"), ("profile = 'cooperative'", "policy_untrusted")] {
        fixture.write("sandtree.toml", policy);
        assert_eq!(ask(&fixture, "claude", "Bash", &ls), code);
        assert_eq!(ask(&fixture, "claude", "TodoWrite", &json!({ "todos": [] })), "pass");
    }
    fixture.sandtree(&["hook", "nobody"]).exits(2).says("error[usage]");
    fixture.sandtree(&["hook", "claude", "--new-flag"]).exits(2).says("error[usage]");
}

#[test]
fn a_binary_that_has_gone_denies() {
    let fixture = fixture!();
    fixture
        .host("mkdir \"$HOME/it's here\"; cp \"$SANDTREE\" \"$HOME/it's here/st\"; \"$HOME/it's here/st\" wire claude")
        .ok();
    let settings: Value = serde_json::from_str(&fixture.read(fixture.home.join(".claude/settings.json"))).unwrap();
    let command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let run =
        || fixture.command("sh").args(["-c", &format!("echo '{{\"tool_name\": \"Agent\"}}' | {command}")]).outcome();
    run().ok();
    fs::remove_dir_all(fixture.home.join("it's here")).unwrap();
    run().exits(2).says("not found");
    assert!(fixture.sandtree(&["wire", "--check"]).exits(1).stdout().contains("the hook is broken"));
}
