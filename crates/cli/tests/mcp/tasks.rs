//! `delegate_task`.

use serde_json::json;

use crate::client::Client;
use crate::{Sleeper, events, fields, project, sandboxes};

#[test]
fn tasks_run_side_by_side_and_their_results_keep_their_order() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--shared"]);
    client.run("", "echo parent >p; cd d");
    let tasks = json!([
        { "name": "slow", "command": "until [ -e /shared/go ]; do sleep 0.02; done; cat p; echo 6 >>a" },
        { "command": "touch /shared/go mine; echo $WHO$ALL; exit 4", "env": { "WHO": "two" } },
        "ls; echo $WHO",
    ]);
    let answer = client.ok("delegate_task", json!({ "tasks": tasks, "env": { "WHO": "any", "ALL": "!" } }));
    let results = &answer["results"];
    assert_eq!(fields(results, &["exit_code", "stdout"]), ["0 parent\n", "4 two!\n", "0 a\nd\np\nany\n"]);
    assert_eq!([0, 1].map(|at| results[at]["changed"][0]["path"].clone()), ["a", "mine"]);
    assert_eq!(client.run(results[1]["handle"].as_str().unwrap(), "ls ../mine"), "../mine\n");
    assert_eq!(client.run("", "ls ..; tail -1 ../a"), "a\nd\np\n5\n");
    client.ok("merge", json!({ "sandbox": results[0]["sandbox"] }));
    assert_eq!(client.run("", "tail -1 ../a"), "6\n");
    answer.says("2 of 3 tasks exited with 0\n\n== task 1\nsandbox: slow\nhandle: slow~");
}

#[test]
fn a_tasks_own_flag_beats_that_for_all() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let task =
        |name: &str, sandbox| json!({ "command": format!("touch {name}; cd d; export X=1"), "sandbox": sandbox });
    let tasks = json!([task("shared", json!(null)), task("own", json!("true"))]);
    let first = client.ok("delegate_task", json!({ "tasks": tasks, "sandbox": "false" }));
    assert!(first["results"][0]["shared"] == true && first["results"][0]["handle"].is_null());
    client.ok("delegate_task", json!({ "tasks": [task("isolated", json!(null)), task("shared-too", json!(false))] }));
    assert_eq!(client.run("", "ls; echo $X"), "a\nd\nshared\nshared-too\n\n");
    assert_eq!(sandboxes(&fixture).len(), 3);
}

#[test]
fn each_task_has_its_own_policy_and_denials_add_up() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    let probe = "ls; touch d/x 2>/dev/null && echo wrote; true";
    let tasks = json!([probe, { "command": probe, "policy": { "hide": ["d"] } }, { "command": probe, "policy": { "read-only": "d" } }]);
    let answer = client.ok("delegate_task", json!({ "tasks": tasks, "policy": { "hide": ["a"] }, "parallel": 1 }));
    assert_eq!(fields(&answer["results"], &["stdout"]), ["d\nwrote\n", "", "d\n"]);
    let tasks = json!([{ "command": "head -c 9000000 /dev/zero >big; sleep 60", "limits": { "disk": "1M" } }, "head -c 9000000 /dev/zero >big"]);
    let limited = client.ok("delegate_task", json!({ "tasks": tasks })).says("disk");
    assert!(limited["results"][0]["exit_code"] != 0 && limited["results"][1]["exit_code"] == 0, "{limited:?}");
}

#[test]
fn one_bad_task_keeps_all_from_starting() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--name", "main", "--max-descendants", "3"]);
    client.fork("", "taken");
    let bad = [
        (json!({ "command": "true", "policy": { "allow_host": "a.test" } }), "policy_wider"),
        (json!({ "command": "true", "limits": { "memory": "much" } }), "usage"),
        (json!({ "command": "true", "sandbox": false, "policy": { "hide": "a" } }), "usage"),
        (json!({ "command": "true", "sandbox": "perhaps" }), "usage"),
        (json!({ "command": "true", "scope": ["../.."] }), "usage"),
        (json!({ "command": "true", "env": { "A=B": "c" } }), "usage"),
        (json!({ "command": "true", "name": "taken" }), "sandbox_exists"),
        (json!({ "command": "true", "name": "first" }), "usage"),
        (json!({ "name": "no-command" }), "usage"),
    ];
    for (task, code) in bad {
        let tasks = json!([{ "command": "touch ran", "sandbox": false }, { "command": "true", "name": "first" }, task]);
        client.refused("delegate_task", json!({ "tasks": tasks }), code);
    }
    client.refused("delegate_task", json!({ "tasks": ["true", "true", "true"] }), "fork_too_many");
    client.refused("delegate_task", json!({ "tasks": [] }), "usage");
    assert_eq!((events(&fixture, "main", "start").len(), events(&fixture, "main", "fork").len()), (0, 1));
    assert_eq!(client.ok("delegate_task", json!({ "tasks": ["true", "true"] }))["passed"], 2);
}

#[test]
fn a_workspace_that_cannot_isolate_is_an_error() {
    let fixture = project();
    let cases = [
        ("--in-place", "fork_unavailable"),
        ("--copying=always", "fork_unavailable"),
        ("--profile=cooperative", "policy_unenforceable"),
    ];
    for (flag, code) in cases {
        let mut client = Client::start(&fixture, &[flag]);
        client.refused("delegate_task", json!({ "command": "touch ran" }), code);
        let shared = client.ok("delegate_task", json!({ "command": "ls", "sandbox": false }));
        assert_eq!(shared["results"][0]["stdout"], "a\nd\n");
    }
}

#[test]
fn a_tasks_processes_end_with_it() {
    let (fixture, left, server) = (project(), Sleeper::new(), Sleeper::new());
    let mut client = Client::start(&fixture, &["--name", "main", "--delegate"]);
    client.run("", &format!("{server} &"));
    let below = format!("sandtree fork three below; sandtree exec below --background -- {left}");
    let tasks = json!([
        { "name": "one", "command": format!("setsid {left} &") },
        { "name": "two", "command": format!("setsid {left} & {left}"), "timeout": 1 },
        { "name": "three", "command": below },
        { "command": format!("{left} &"), "sandbox": false },
    ]);
    let answer = client.ok("delegate_task", json!({ "tasks": tasks }));
    assert_eq!(fields(&answer["results"], &["exit_code"]), ["0", "124", "0", "0"]);
    assert_eq!((left.count(), server.count()), (0, 1));
}

#[test]
fn a_cancel_ends_the_tasks_starts_no_more_and_keeps_their_work() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let command = format!("touch work; echo '# so far' >$SANDTREE_ARTIFACTS/notes.md; setsid {sleeper} & {sleeper}");
    let tasks = ["one", "two", "never"].map(|name| json!({ "name": name, "command": command }));
    let id = client.begin("delegate_task", json!({ "tasks": tasks, "parallel": 2 }));
    sleeper.wait_for(4);
    client.cancel(id);
    sleeper.wait_for(0);
    sandtree_testkit::eventually("the last fork is taken back", || sandboxes(&fixture).len() == 3);
    assert_eq!(events(&fixture, "two", "artifact")[0]["name"], "notes.md");
    assert_eq!(client.ok("diff", json!({}))["descendants"], json!(["one", "two"]));
    client.ok("diff", json!({ "sandbox": "one" })).says("added work");
}
