//! What tasks start from, how they end, and what is left of them.

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::scene::{Gate, WAIT, batch, finish, many, project, results, sandboxes, start, status, statuses};

#[test]
fn each_task_has_its_own_fork_of_one_frozen_base_and_its_work_merges_into_the_project() {
    let (fixture, mut gate) = (project(), Gate::new());
    let setup = "mkdir out; echo once >>out/made; echo set-up >stray; export SET=up";
    let look = "cat f out/made >$SANDTREE_NAME; echo $SET >>$SANDTREE_NAME; ls t? >>$SANDTREE_NAME; rm out/made";
    let tasks = json!({ "setup": setup, "tasks": many(2, &format!("{WAIT}\n{look}")) });
    let running = start(&fixture, &tasks, &format!("--parallel=1 {}", gate.flags()));
    assert_eq!((gate.gather(1), status(&fixture)), ("t0".into(), "t0:running t1:queued".into()));
    fixture.write("f", "mine\n");
    gate.release("t0");
    gate.gather(1);
    gate.release("t1");
    let ended = results(&finish(running).ok());
    assert_eq!([&ended["t1"]["sandbox"], &ended["t1"]["changes"]], [&json!("t1"), &json!(1)]);
    assert_eq!((sandboxes(&fixture), fixture.exists("t0")), ("b t0 t1".into(), false));
    fixture.sandtree(&["batch", "rm", "b"]).refuses("unmerged_work");
    fixture.sandtree(&["merge", "t1", "--rm", "--check", "grep -q mine f && test -e out/made -a -e t1"]).ok();
    fixture.host("cat t1 f; ls").ok().prints("1\n2\n3\n4\n5\nonce\nup\nt1\nmine\nf\nt1\n");
    fixture.sandtree(&["batch", "rm", "--force", "b"]).ok();
    assert_eq!(sandboxes(&fixture), "");
    fixture.sandtree(&["batch", "status"]).refuses("batch_not_found");
}

#[test]
fn each_way_to_end_has_its_status_and_its_log_and_a_tasks_own_failure_is_not_retried() {
    let fixture = project();
    let tasks = json!([
        { "name": "a", "command": ["sh", "-c", "echo out $V; echo err >&2; pwd"], "env": { "V": "x y" }, "cwd": ".git" },
        { "name": "c", "command": "echo half >half; exit 3" },
        { "name": "d", "command": "sleep 100", "timeout": "200ms" },
        { "name": "e", "command": "touch made", "check": "test -e made && exit 4" },
        { "name": "f", "command": ["no-such-program"] },
        { "name": "g", "command": "true", "after": ["a", "c"] },
        { "name": "h", "command": "true", "after": "g" },
        { "name": "i", "command": "touch made", "check": "test -e made" },
    ]);
    let ended = batch(&fixture, &tasks, "").exits(1);
    let all = "a:passed c:failed d:timed_out e:check_failed f:failed g:skipped h:skipped i:passed";
    assert_eq!((statuses(&ended), status(&fixture)), (all.into(), all.into()));
    let lines = results(&ended);
    let summary = |name: &str| json!(["fault", "exit_code", "attempts", "sandbox"].map(|key| &lines[name][key]));
    assert_eq!(
        json!(["a", "c", "d", "f", "h"].map(summary)),
        json!([
            [null, 0, 1, null],
            ["task", 3, 1, "c"],
            ["task", 124, 1, null],
            ["task", null, 1, null],
            [null, null, 0, null]
        ])
    );
    assert_eq!(sandboxes(&fixture), "b c e i");
    let log = fixture.sandtree(&["batch", "attach", "a"]).ok().stdout();
    assert!(["out x y\n", "err\n", "/.git\n"].iter().all(|line| log.contains(line)), "{log}");
    assert_eq!(fixture.read(lines["a"]["log"].as_str().unwrap()), log);
    let listed = fixture.sandtree(&["batch", "ls", "--json"]).ok().json();
    assert_eq!(fixture.read(listed["batches"][0]["results"].as_str().unwrap()), ended.stdout());
}

#[test]
fn our_own_failure_is_retried_from_a_fresh_fork_and_a_tasks_only_on_request() {
    let (fixture, mut gate) = (project(), Gate::new());
    let tasks = many(1, &format!("test ! -e old || exit 9; touch old; {WAIT}\nexit 1"));
    let running = start(&fixture, &tasks, &format!("--retries=1 {}", gate.flags()));
    for _ in 0..2 {
        gate.gather(1);
        kill_process(fixture.titled("sandtree keeper"), Signal::KILL).unwrap();
        gate.release("t0");
    }
    let line = results(&finish(running).exits(125)).remove("t0").unwrap();
    let told = json!([line["status"], line["fault"], line["attempts"], line["error"]["code"], line["sandbox"]]);
    assert_eq!(told, json!(["error", "sandtree", 2, "sandbox_lost", "t0"]));

    fixture.sandtree(&["batch", "rm", "--force", "b"]).ok();
    let ended = batch(&fixture, &many(1, "test ! -e old || exit 9; touch old; exit 1"), "--retry-failures --retries=1");
    let line = results(&ended.exits(1)).remove("t0").unwrap();
    assert_eq!(json!([line["exit_code"], line["attempts"]]), json!([1, 2]));
}

#[test]
fn a_task_starts_with_the_work_of_those_that_it_is_after_and_has_only_its_own_to_merge() {
    let fixture = project();
    let tasks = json!([
        { "name": "last", "command": "cat f out/* >seen; test ! -e other", "after": ["left", "right"] },
        { "name": "first", "command": "sed -i s/1/one/ f; mkdir out; echo built >out/a" },
        { "name": "left", "command": "sed -i s/one/ONE/ f; echo left >out/b", "after": "first" },
        { "name": "right", "command": "sed -i s/5/five/ f; echo right >out/b", "after": "first" },
        { "name": "other", "command": "sed -i s/1/uno/ f; touch other" },
        { "name": "torn", "command": "true", "after": ["first", "other"] },
    ]);
    let ended = batch(&fixture, &tasks, "").exits(1);
    assert_eq!(statuses(&ended), "first:passed last:passed left:passed other:passed right:passed torn:conflict");
    fixture.sandtree(&["diff", "last", "--name-status"]).ok().prints("A\tseen\n");
    ["first", "left", "right", "last"].iter().for_each(|name| drop(fixture.sandtree(&["merge", name]).ok()));
    fixture.host("cat seen f").ok().prints("ONE\n2\n3\n4\nfive\nbuilt\nright\nONE\n2\n3\n4\nfive\n");
}

#[test]
fn a_set_up_that_fails_starts_no_task_and_runs_again_on_resume() {
    let fixture = project();
    let tasks = json!({ "setup": "cat needed", "tasks": many(1, "cp needed copy") });
    batch(&fixture, &tasks, "").refuses("setup_failed").says("needed");
    assert_eq!(status(&fixture), "t0:queued");
    fixture.write("needed", "");
    assert_eq!(statuses(&batch(&fixture, &tasks, "--resume").ok()), "t0:passed");
    batch(&fixture, &tasks, "").refuses("batch_exists");
}

#[test]
fn the_limit_on_descendants_does_not_bind_it_and_other_backends_say_that_they_have_no_pool() {
    let fixture = project();
    let ended = batch(&fixture, &many(20, "touch $SANDTREE_NAME"), "--max-descendants=1 --container-capacity=2");
    assert_eq!(results(&ended.ok().says("ignores container_capacity")).len(), 20);
    assert_eq!(sandboxes(&fixture).split(' ').count(), 21);
}

#[test]
fn a_limit_binds_each_task_by_itself() {
    let fixture = project();
    let write = "head -c 3000000 /dev/zero >big; sleep 2";
    let tasks = json!([{ "name": "own", "command": format!("{write}0"), "disk": "1M" }, { "command": write }, { "command": write }]);
    let ended = batch(&fixture, &tasks, "--disk=5M").exits(1);
    assert_eq!(statuses(&ended), "b-2:passed b-3:passed own:failed");
    assert!(results(&ended)["own"]["detail"].as_str().unwrap().contains("disk limit"), "{ended}");
}

#[test]
fn no_program_inside_starts_a_batch_or_merges_a_task_past_its_base() {
    let fixture = project();
    batch(&fixture, &many(1, "touch made"), "--delegate").ok();
    fixture.exec("b", "sandtree batch --prompt x").refuses("not_delegated");
    fixture.exec("b", "sandtree merge t0").refuses("not_delegated");
    assert!(!fixture.exists("made"));
}
