//! Aborting, interrupting, killing, resuming and watching.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use sandtree_testkit::{eventually, has_programs};
use serde_json::json;

use crate::scene::{Gate, WAIT, batch, command, finish, many, project, results, sandboxes, start, status, statuses};

#[test]
fn aborting_one_task_touches_no_other_and_keeps_what_it_wrote() {
    let (fixture, mut gate) = (project(), Gate::new());
    let mut tasks = many(5, &format!("touch $SANDTREE_NAME; echo hello; {WAIT}"));
    tasks[4]["after"] = json!("t0");
    let running = start(&fixture, &tasks, &format!("--parallel=2 {}", gate.flags()));
    assert_eq!(gate.gather(2), "t0 t1");
    batch(&fixture, &tasks, "--resume").refuses("batch_running");
    fixture.sandtree(&["batch", "abort", "nobody"]).refuses("task_not_found");
    let attached =
        fixture.command(&fixture.binary).args(["batch", "attach", "t1"]).stdout(Stdio::piped()).spawn().unwrap();
    fixture.sandtree(&["batch", "abort", "t2", "t0"]).ok();
    assert_eq!(gate.gather(3), "t0 t1 t3");
    assert_eq!(status(&fixture), "t0:aborted t1:running t2:aborted t3:running t4:skipped");
    gate.release("t1");
    finish(attached).ok().prints("hello\n");
    assert_eq!(statuses(&fixture.sandtree(&["batch", "abort", "--all", "--json"]).ok()), "t3:aborted");
    assert_eq!(statuses(&finish(running).exits(1)), "t0:aborted t1:passed t2:aborted t3:aborted t4:skipped");
    fixture.sandtree(&["diff", "t0", "--name-status"]).ok().prints("A\tt0\n");
}

#[test]
fn after_a_signal_or_a_kill_resume_runs_what_had_not_ended_and_nothing_else() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (fixture, mut gate) = (project(), Gate::new());
        let tasks = many(4, &format!("echo ran >>$SANDTREE_NAME; {WAIT}"));
        let running = start(&fixture, &tasks, &format!("--parallel=2 {}", gate.flags()));
        gate.gather(2);
        gate.release("t0");
        assert_eq!(gate.gather(2), "t1 t2");
        kill_process(Pid::from_child(&running), signal).unwrap();
        finish(running).exits(if signal == Signal::KILL { -9 } else { 130 });
        eventually("no task runs", || fixture.keepers().is_empty());
        gate.release_all();
        fixture.sandtree(&["batch", "abort", "t2"]).ok();
        // As a kill in the middle of a write leaves it.
        fixture.host("printf '{\"task\":\"t1\",' | tee -a $SANDTREE_HOME/projects/*/batches/b/results.jsonl").ok();

        let mut resume = fixture.command(&fixture.binary);
        let resumed = resume.args(["batch", "--json", "--resume"]).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(gate.gather(2), "t1 t3");
        gate.release_all();
        let all = "t0:passed t1:passed t2:aborted t3:passed";
        assert_eq!([statuses(&finish(resumed).exits(1)), status(&fixture)], [all, all]);
        fixture.run("t1", "cat t1").ok().prints("ran\n");
    }
}

#[test]
fn killed_at_any_moment_every_task_still_ends_once_and_lands_once() {
    for then in ["merge", "branch"] {
        let (fixture, mut random) = (project(), fastrand::Rng::with_seed(9));
        let mut tasks = many(8, "echo $SANDTREE_NAME >>$SANDTREE_NAME; test $SANDTREE_NAME != t5");
        (tasks[3]["after"], tasks[6]["after"]) = (json!(["t0", "t1"]), json!("t5"));
        let (flags, mut kills) = (format!("--then={then} --parallel=3 --check=true"), 0);
        let ended = loop {
            let is_made = fixture.sandtree(&["batch", "status"]).code() == 0;
            let mut running = start(&fixture, &tasks, &format!("{flags} {}", if is_made { "--resume" } else { "" }));
            std::thread::sleep(Duration::from_millis(random.u64(20..100 + 25 * kills)));
            running.kill().unwrap();
            match finish(running) {
                killed if killed.code() == -9 => kills += 1,
                ended => break ended.exits(1),
            }
        };
        assert!(kills > 0);
        let all = "t0:passed t1:passed t2:passed t3:passed t4:passed t5:failed t6:skipped t7:passed";
        assert_eq!(statuses(&ended), all, "{ended}");
        let file = fixture.host("cat $SANDTREE_HOME/projects/*/batches/b/results.jsonl").ok();
        assert_eq!(results(&file), results(&ended));
        for (name, line) in results(&ended).iter().filter(|(_, line)| line["status"] == "passed") {
            assert!(line["merged"] == true || line["branch"] == format!("sandtree/{name}"), "{line}");
            let read = if then == "merge" { format!("cat {name}") } else { format!("git show sandtree/{name}:{name}") };
            fixture.host(&read).ok().prints(&format!("{name}\n"));
        }
        assert_eq!(sandboxes(&fixture), "b t5");
    }
}

#[test]
fn a_terminal_gets_a_live_table_and_no_escape_of_a_tasks() {
    let (fixture, mut gate) = (project(), Gate::new());
    if !has_programs(&["script"]) {
        return;
    }
    drop(command(&fixture, &many(3, &format!("printf 'working\\033[2J\\n'; {WAIT}")), ""));
    let (line, screen) =
        (format!("$SANDTREE batch ../tasks.json --name=b --parallel=2 {}", gate.flags()), fixture.temp.join("screen"));
    let mut terminal = fixture.command("script");
    terminal.args(["-qefc", &line]).arg(&screen).env("TERM", "xterm").env("SANDTREE", &fixture.binary);
    let running = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    gate.gather(2);
    eventually("the table is drawn", || {
        ["b: 1 queued, 2 running", "working"].iter().all(|it| fixture.read(&screen).contains(it))
    });
    gate.release_all();
    gate.gather(1);
    gate.release_all();
    let shown = finish(running).ok().stdout();
    assert!(shown.contains("3 passed") && !shown.contains("\x1b[2J"), "{shown}");
}

#[test]
fn resume_heeds_an_abort_of_a_merge_and_drops_no_fork_of_the_users() {
    let (fixture, mut gate) = (project(), Gate::new());
    let tasks = json!({ "check": WAIT, "tasks": [
        { "name": "lands", "command": "touch landed" }, { "name": "runs", "command": format!("touch half; {WAIT}") },
    ]});
    let running = start(&fixture, &tasks, &format!("--then=merge {}", gate.flags()));
    gate.gather(2);
    kill_process(Pid::from_child(&running), Signal::TERM).unwrap();
    finish(running).exits(130);
    assert_eq!(status(&fixture), "lands:interrupted runs:interrupted");
    fixture.sandtree(&["fork", "runs", "rescue"]).ok();
    batch(&fixture, &tasks, "--resume").refuses("unmerged_work").says("rescue");
    fixture.sandtree(&["batch", "abort", "--all"]).ok();
    assert_eq!(statuses(&batch(&fixture, &tasks, "--resume").exits(1)), "lands:aborted runs:aborted");
    assert_eq!((sandboxes(&fixture), fixture.exists("landed")), ("b lands rescue runs".into(), false));
}

#[test]
fn a_task_that_a_later_one_needs_can_be_merged_but_not_dropped() {
    let (fixture, mut gate) = (project(), Gate::new());
    let tasks = json!([
        { "name": "first", "command": "touch made" }, { "name": "slow", "command": WAIT },
        { "name": "last", "command": "test -e made", "after": ["first", "slow"] },
    ]);
    let running = start(&fixture, &tasks, &gate.flags());
    gate.gather(1);
    fixture.sandtree(&["batch", "attach", "first"]).ok();
    fixture.sandtree(&["merge", "first", "--rm"]).ok().says("later tasks");
    gate.release_all();
    finish(running).ok();
    fixture.sandtree(&["discard", "first"]).ok();
}
