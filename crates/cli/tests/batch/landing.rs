//! `--then branch` and `--then merge`.

use serde_json::json;

use crate::scene::{Gate, WAIT, batch, finish, project, results, sandboxes, start, statuses};

#[test]
fn each_task_becomes_a_branch_with_its_own_work_and_the_project_stays_as_it_is() {
    let fixture = project();
    fixture.host("echo mine >dirty; echo mine >staged; git add staged").ok();
    let tasks = json!({ "setup": "touch stray", "tasks": [
        { "name": "edits", "command": "rm f; mkdir f out; touch f/in 'a b' out/x .envrc; ln -s f link" },
        { "name": "commits", "command": "echo 6 >>f; git commit -qm own f; touch rest" },
        { "name": "later", "command": "touch later", "after": "commits" },
        { "name": "idle", "command": "true" },
        { "name": "fails", "command": "touch half; false" },
    ]});
    let (before, ended) = (
        fixture.host("git status --short; git rev-parse HEAD").ok().stdout(),
        batch(&fixture, &tasks, "--then=branch"),
    );
    let lines = results(&ended.exits(1));
    let branches = json!(["edits", "later", "idle", "fails"].map(|name| &lines[name]["branch"]));
    assert_eq!(branches, json!(["sandtree/edits", "sandtree/later", null, null]));
    let show = |name| {
        fixture
            .host(&format!(
                "git log --format=%s sandtree/{name}; git diff --name-only --no-renames HEAD sandtree/{name}"
            ))
            .ok()
    };
    show("edits").prints("edits\nfirst\n.envrc\na b\nf\nf/in\nlink\n");
    show("commits").prints("commits\nown\nfirst\nf\nrest\n");
    show("later").prints("later\ncommits\nown\nfirst\nf\nlater\nrest\n");
    fixture.host("git status --short; git rev-parse HEAD; git fsck --no-progress --no-dangling").ok().prints(&before);
    assert_eq!(sandboxes(&fixture), "b fails");
}

#[test]
fn tasks_merge_in_turn_behind_a_check_that_has_the_set_up_and_all_that_has_landed() {
    let (fixture, mut gate) = (project(), Gate::new());
    let task = |name: &str, script: &str| json!({ "name": name, "command": format!("{WAIT}\n{script}") });
    let tasks = json!({
        "setup": "mkdir out; touch out/tool",
        "check": "test -e out/tool -a -e mine -a ! -e .gitignore -a ! -e new.pem && ! test -e a -a -e clash",
        "tasks": [
            task("a", "touch a; sed -i s/1/one/ f"),
            task("clash", "touch clash"),
            task("same-line", "sed -i s/1/uno/ f"),
            task("z", "sed -i s/5/five/ f; touch .envrc"),
        ],
    });
    fixture.host("echo out/ >.git/info/exclude").ok();
    let running = start(&fixture, &tasks, &format!("--then=merge --hide=*.pem {}", gate.flags()));
    gate.gather(4);
    fixture.host("touch mine new.pem; rm .gitignore").ok();
    gate.release("a");
    fixture.sandtree(&["batch", "attach", "a"]).ok();
    gate.release_all();
    let ended = finish(running).exits(1);
    assert_eq!(statuses(&ended), "a:passed clash:check_failed same-line:conflict z:passed");
    let lines = results(&ended);
    assert_eq!(json!(["a", "clash", "z"].map(|name| &lines[name]["merged"])), json!([true, false, true]));
    fixture.host("cat f; ls -A").ok().prints("one\n2\n3\n4\nfive\n.git\na\nf\nmine\nnew.pem\n");
    assert_eq!(sandboxes(&fixture), "b clash same-line z");
}

#[test]
fn commits_of_a_chain_move_the_branch_in_order_and_never_past_work_that_is_not_merged() {
    let fixture = project();
    let commit = "touch $SANDTREE_NAME; git add .; git commit -qm $SANDTREE_NAME";
    let chain =
        |a: &str, z: &str| json!([{ "name": a, "command": commit }, { "name": z, "command": commit, "after": a }]);
    batch(&fixture, &chain("one", "two"), "--then=merge").ok();
    fixture.host("git log --format=%s; git status --short").ok().prints("two\none\nfirst\n");
    assert_eq!(sandboxes(&fixture), "");

    fixture.sandtree(&["batch", "rm", "b"]).ok();
    batch(&fixture, &chain("three", "four"), "").ok();
    fixture.sandtree(&["merge", "four"]).ok().says("builds on commits");
    fixture.host("git log -1 --format=%s; git status --short").ok().prints("two\n?? four\n");
}

#[test]
fn a_commit_that_takes_in_what_is_not_the_tasks_moves_no_branch_and_ignored_output_is_not_dropped_in_silence() {
    let fixture = project();
    fixture.write("private", "mine\n");
    let tasks = json!({ "setup": "touch generated", "tasks": [
        { "name": "all", "command": "touch own; git add -A; git commit -qm all" },
        { "name": "both", "command": "touch plain; mkdir out; touch out/x" },
        { "name": "built", "command": "mkdir out; touch out/x" },
    ]});
    let lines = results(&batch(&fixture, &tasks, "--then=merge").ok());
    let told = json!([lines["all"]["branch"], lines["both"]["detail"], lines["built"]["sandbox"]]);
    assert_eq!(told, json!(["sandtree/all", "1 ignored file dropped", "built"]));
    fixture.host("git log --format=%s; git status --short").ok().prints("first\n?? own\n?? plain\n?? private\n");
}
