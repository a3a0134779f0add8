//! The event log: what it says of each call, and that it cannot be changed unnoticed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Signal, kill_process};
use sandtree_files::Digest;
use sandtree_testkit::{eventually, fixture, has_programs};
use serde_json::json;

use crate::{Script, call, changes, with_main};

#[test]
fn a_call_is_logged_with_its_status_and_its_files() {
    let fixture = with_main();
    let script = "echo new >n; echo changed >a; rm -r d; ln -s a link; exit 3";
    fixture.exec("main", script).exits(3);
    let logged = call(&fixture, "main", 1);
    assert_eq!(
        [&logged["command"], &logged["result"], &logged["status"]],
        [&json!([script]), &json!("exited"), &json!(3)]
    );
    assert!(logged["milliseconds"].is_u64() && logged["left_running"] == json!([]), "{logged}");
    assert_eq!(changes(&logged), ["changed a", "deleted d", "deleted d/b", "created link", "created n"]);
    let hashes = ["before", "after"].map(|side| logged["files"][0][side]["hash"].clone());
    assert_eq!(hashes, ["1\n2\n3\n4\n5\n", "changed\n"].map(|text| json!(Digest::of(text.as_bytes()))));
    assert_eq!(logged["files"][0].get("ambiguous"), None);
    let words = fixture.sandtree(&["log"]).ok().stdout();
    assert!(words.contains(&format!("call 1: {script}  (exit 3, ")) && words.contains("  D d/b\n"), "{words}");
}

#[test]
fn every_way_to_end_is_told_apart() {
    let fixture = with_main();
    fixture.host("$SANDTREE exec main -- absent; $SANDTREE exec main --timeout 100ms -- sleep 60; $SANDTREE exec main -c 'kill -9 $$'");
    fixture.script("st cp a main:copy; st exec main -- true");
    let results = [1, 2, 3, 4, 5].map(|number| call(&fixture, "main", number)["result"].clone());
    assert_eq!(results, ["failed", "timed_out", "signalled", "exited", "exited"]);
    assert_eq!(changes(&call(&fixture, "main", 4)), ["created copy"]);
}

#[test]
fn peak_memory_is_that_of_the_largest_process() {
    let fixture = with_main();
    fixture.script("st exec main -c 'dd if=/dev/zero of=/dev/null bs=100M count=1; true'; st exec main -- true");
    let [large, small] = [1, 2].map(|number| call(&fixture, "main", number)["peak_memory"].as_u64().unwrap() >> 20);
    assert!((100..150).contains(&large) && small < 50, "{large} and {small} MiB");
}

#[test]
fn what_changes_nothing_is_no_change() {
    let fixture = with_main();
    fixture.exec("main", "touch a d/b; : >>a; git status; echo x >gone; rm gone; mkfifo fifo").ok();
    assert_eq!(call(&fixture, "main", 1)["files"], json!([]));
    fixture.exec("main", "git rm -q --cached a").ok();
    assert_eq!(call(&fixture, "main", 2)["files"][0]["path"], ".git/index");
}

#[test]
fn changes_are_exact_in_a_large_layer_and_after_a_restart_or_a_fork() {
    let fixture = with_main();
    fixture.exec("main", "mkdir -p m/n; cd m/n; seq 200 | xargs touch; ln 9 linked; cd ../..").ok();
    let steps: [(&str, &[&str]); 7] = [
        ("echo x >>m/n/7", &["changed m/n/7"]),
        ("echo x >>m/n/linked", &["changed m/n/9", "changed m/n/linked"]),
        ("chmod 700 m/n; chmod +x m/n/8", &["changed m/n", "changed m/n/8"]),
        ("mkdir -p m/o/p; echo x >m/o/p/q", &["created m/o", "created m/o/p", "created m/o/p/q"]),
        ("mv m/o/p m/p", &["deleted m/o/p", "deleted m/o/p/q", "created m/p", "created m/p/q"]),
        ("echo y >m/p/q; echo x >>d/b", &["changed d/b", "changed m/p/q"]),
        ("rm -r d; mkdir d; touch d/new", &["deleted d/b", "created d/new"]),
    ];
    for (number, (script, expected)) in (2..).zip(steps) {
        fixture.exec("main", script).ok();
        assert_eq!(changes(&call(&fixture, "main", number)), expected, "{script}");
    }
    fixture
        .script("st stop main; st exec main -c 'echo z >m/n/1'; st fork main child; st exec main -c 'echo z >m/n/2'");
    assert_eq!([9, 10].map(|number| changes(&call(&fixture, "main", number))), [["changed m/n/1"], ["changed m/n/2"]]);
}

#[test]
fn sparse_files_are_hashed_only_up_to_a_budget() {
    let fixture = with_main();
    fixture.exec("main", "truncate -s 1T huge; seq -f s%g 1000 | xargs truncate -s 256M").ok();
    let files = call(&fixture, "main", 1)["files"].as_array().unwrap().clone();
    let hashed = files.iter().filter(|file| file["after"]["hash"].is_string()).count();
    assert_eq!((files.len(), hashed, &files[0]["after"]["size"]), (1001, 32, &json!(1u64 << 40)));
}

#[test]
fn a_write_through_a_mapping_is_found() {
    if !has_programs(&["python3"]) {
        return;
    }
    let fixture = with_main();
    fixture.exec("main", "seq 100 | xargs touch; echo abc >mapped").ok();
    fixture.exec("main", "python3 -c \"import mmap, os; mmap.mmap(os.open('mapped', os.O_RDWR), 0)[0] = 120\"").ok();
    assert_eq!(changes(&call(&fixture, "main", 2)), ["changed mapped"]);
}

#[test]
fn a_change_is_ambiguous_for_as_long_as_another_call_has_a_process() {
    let fixture = with_main();
    fixture.script(
        "st exec main -c 'sleep 600 & until grep -q ^sleep /proc/$!/cmdline; do :; done'
        st exec main -- touch shared; st kill main 1; st exec main -- touch own",
    );
    assert_eq!(call(&fixture, "main", 1)["left_running"][0]["command"], "sleep 600");
    let [shared, own] = [2, 3].map(|number| call(&fixture, "main", number)["files"][0].clone());
    assert_eq!([&shared["ambiguous"], &shared["candidates"]], [&json!(true), &json!([1, 2])]);
    assert_eq!((&own["path"], own.get("ambiguous")), (&json!("own"), None));
    fixture.script("st log main | grep -c 'ambiguous: call 1 or 2'").prints("1\n");
}

#[test]
fn what_a_leftover_process_writes_between_calls_is_its_own_calls() {
    let fixture = with_main();
    fixture.script("st exec main -c 'mkfifo /tmp/go; (read x </tmp/go; sleep 0.3; touch late; sleep 600) &'; st exec main -c 'echo >/tmp/go'");
    eventually("it has written", || fixture.sandtree(&["diff", "main", "--name-status"]).stdout().contains("late"));
    fixture.exec("main", "true").ok();
    let late = fixture.events("main").into_iter().find(|event| changes(event) == ["created late"]).unwrap();
    let is_exact = late["event"] == "changes" && late["calls"] == json!([1]);
    assert!(is_exact || late["files"][0]["candidates"] == json!([1, 2]), "{late}");
    assert_eq!(call(&fixture, "main", 3)["files"], json!([]));
}

#[test]
fn forks_and_merges_are_in_both_logs() {
    let fixture = with_main();
    fixture.script("st fork main child; st exec child -c 'echo c >c'; st merge child; st merge main");
    let kinds = |name| fixture.events(name).iter().map(|event| event["event"].clone()).collect::<Vec<_>>();
    assert_eq!([kinds("main"), kinds("child")], [["fork", "merge", "merged"], ["forked", "call", "merged"]]);
    assert_eq!(changes(&fixture.events("main")[1]), ["created c"]);
}

#[test]
fn a_call_whose_keeper_is_killed_is_ended_by_the_next_command_with_its_changes() {
    let fixture = with_main();
    for (number, next) in [(1, "st log main"), (2, "st exec main -- true"), (4, "st fork main child")] {
        fixture.script(&format!("st exec main --background -c 'touch f{number}; sleep 600'"));
        eventually("it has written", || fixture.script("st diff main").stdout().contains(&format!("f{number}")));
        fixture.keepers().into_iter().for_each(|keeper| _ = kill_process(keeper, Signal::KILL));
        eventually("the keeper is gone", || fixture.keepers().is_empty());
        fixture.script(next);
        let logged = call(&fixture, "main", number);
        assert_eq!((&logged["code"], changes(&logged)), (&json!("sandbox_lost"), vec![format!("created f{number}")]));
    }
    fixture.sandtree(&["log", "main", "--verify"]).ok();
}

#[test]
fn an_edit_or_a_truncation_is_found_and_a_torn_line_is_not_one() {
    let fixture = with_main();
    fixture.script(
        "st exec main -- touch x; st exec main -- true; st stop main; cd ../state/projects/*; cp -r logs heads $TMPDIR",
    );
    let after = |damage: &str| {
        fixture.script(&format!(
            "cd ../state/projects/*; cp -r $TMPDIR/logs $TMPDIR/heads .; log=$(echo logs/*); {damage}"
        ));
        fixture.sandtree(&["log", "main", "--verify"])
    };
    for damage in ["sed -i s/touch/touCh/ $log", "sed -i '$d' $log", "sed -i 1d $log", ": >$log", "rm $log"] {
        after(damage).exits(1).says("error[log_broken]");
        fixture.sandtree(&["log", "main"]).exits(1).says("error[log_broken]");
        fixture.sandtree(&["undo", "main"]).refuses("log_broken");
    }
    after("printf '{\"seq\":5,\"ti' >>$log").ok().says("4 events");
    fixture.script("st exec main -- true; st log main --verify").says("6 events");
}

#[test]
fn a_call_that_cannot_be_logged_does_not_run() {
    let fixture = with_main();
    fixture.script("cd ../state/projects/*; touch logs");
    fixture.exec("main", "touch ran").exits(125).says("event log");
    fixture.script("rm ../state/projects/*/logs; st exec main -- ls").prints("a\nd\n");
}

#[test]
fn a_log_outlives_its_sandbox_for_thirty_days() {
    let fixture = with_main();
    fixture.script("st exec main -- touch x; st discard --force main; st create stays; st exec stays -- true");
    fixture.script("touch -d '-29 days' ../state/projects/*/logs/* ../state/projects/*/heads/*; st gc");
    fixture.script("st log main --verify; st log main | tail -1 | cut -c 11-").prints("dropped\n");
    fixture
        .script("touch -d '-31 days' ../state/projects/*/logs/* ../state/projects/*/heads/*; st gc")
        .says("1 old log");
    fixture.sandtree(&["log", "main"]).refuses("sandbox_not_found");
    assert_eq!(fixture.events("stays").len(), 1);
}

#[test]
fn a_run_that_left_no_sandbox_has_left_a_log_and_a_check_has_not() {
    let fixture = fixture!();
    fixture.script("st run -- echo once >/dev/null; st log | grep -c 'call 1: echo once'").prints("1\n");
    fixture
        .script("st run --name s -- touch x; st merge s --check 'echo check'; st log s --json | grep -c check || true")
        .prints("0\n");
}

#[test]
fn following_shows_each_event_as_it_comes_and_ends_with_the_sandbox() {
    let fixture = with_main();
    fixture.exec("main", "true").ok();
    let mut command = fixture.command(&fixture.binary);
    let mut follower = command.args(["log", "main", "--follow", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(r#""event":"call""#));
    fixture.script("st exec main --background -- sleep 600");
    assert!(lines.next().unwrap().contains(r#""event":"start","call":2"#));
    fixture.script("st discard main");
    assert!(lines.next().unwrap().contains(r#""event":"call","call":2"#));
    assert!(lines.count() <= 1 && follower.wait().unwrap().success());
}

#[test]
fn a_command_cannot_forge_a_line_or_reach_the_terminal() {
    let fixture = with_main();
    fixture.exec("main", "touch \"$(printf 'x\\033[2J\\ny')\" # \x1b[2J\n# 00:00:00  call 9: forged").ok();
    let words = fixture.sandtree(&["log"]).ok().stdout();
    assert!(!words.contains('\x1b') && words.lines().count() == 3, "{words}");
}
