//! Forks, merges, artifacts, tools and batches.

use sandtree_testkit::{Sleeper, eventually};
use serde_json::json;

use crate::scene::{Gateway, each, each_in, project, sandboxes};

#[test]
fn forks_are_reviewed_and_merged_within_a_job() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let job = gateway.client(&["ann"]).job(json!({}));
    let root = job.root();
    let [one, two] = ["one", "two"].map(|name| root.fork(json!({ "names": [name], "labels": { "n": name } })));
    assert_eq!(each_in(&job.get("/sandboxes?label=n=two").ok(), "name"), format!("{}.two", job.name()));
    root.post("/fork", json!({ "names": ["one"] })).refuses(409, "sandbox_exists");
    one.sh("sed -i s/1/one/ a");
    two.sh("sed -i s/1/two/ a");
    assert!(one.get("/patch?path=a").has(200).body.contains("-1\n+one\n"));
    let hash = one.get("/diff").ok()["hash"].clone();
    two.post("/merge", json!({ "expect": hash })).refuses(409, "diff_changed");
    let failed = one.post("/merge", json!({ "check": "echo no good; false" })).refuses(409, "check_failed");
    assert!(failed["report"]["check_output"].as_str().unwrap().contains("no good"));
    assert_eq!(one.post("/merge", json!({ "expect": hash, "check": "grep one a", "rm": true })).ok()["removed"], true);
    assert_eq!(each_in(&two.post("/merge", json!({})).refuses(409, "conflict")["report"]["conflicts"], "path"), "a");
    two.delete("").refuses(409, "unmerged_work");
    two.post("/merge", json!({ "on_conflict": "theirs" })).ok();
    assert_eq!(root.sh("head -1 a"), "two\n");
    root.post("/undo", json!({})).ok();
    assert_eq!(root.sh("head -1 a"), "one\n");
    two.delete("?force=true").ok();
    assert_eq!(root.post("/stop", json!({})).ok()["was_live"], true);
    assert!(root.get("/export").has(200).body.starts_with("PK"));
    root.post("/merge", json!({})).refuses(403, "merge_not_allowed");
    assert_eq!(root.post("/tools/merge", json!({})).ok()["data"]["error"]["code"], "merge_not_allowed");
    assert_eq!((fixture.read("a"), sandboxes(&fixture)), ("1\n2\n3\n4\n5\n".into(), job.name().into()));
}

#[test]
fn a_principal_merges_into_a_project_only_where_allowed_and_never_what_is_protected() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &["--allow-merge"]);
    let root = gateway.client(&["ann"]).job(json!({})).root();
    root.sh("echo new >a; echo run >.envrc");
    root.post("/merge", json!({ "allow_protected": true })).refuses(403, "merge_not_allowed");
    assert_eq!(root.post("/merge", json!({})).ok()["result"], "held_back");
    assert_eq!((fixture.read("a"), fixture.exists(".envrc")), ("new\n".into(), false));
}

#[test]
fn the_operator_has_the_projects_own_sandboxes() {
    let fixture = project();
    fixture.run("typed", "echo typed >a").ok();
    let gateway = Gateway::start(&fixture, &[]);
    let operator = gateway.client(&["op", "--operator"]);
    let own = operator.at("/projects/project");
    own.post("/sandboxes", json!({ "name": "made", "labels": { "k": "v" } })).has(201);
    assert_eq!(each_in(&own.get("/sandboxes").ok(), "name"), "typed made");
    assert_eq!(each_in(&own.get("/sandboxes?label=k").ok(), "name"), "made");
    let made = own.at("/sandboxes/made");
    assert_eq!(made.post("/tools/grep", json!({ "pattern": "^b" })).ok()["is_error"], false);
    assert_eq!(made.post("/policy/allow", json!({ "hosts": ["a.test"] })).ok()["version"], 2);
    assert_eq!(made.post("/policy/deny", json!({ "hosts": ["a.test"] })).ok()["version"], 3);
    assert_eq!(made.post("/publish", json!({ "port": 80 })).ok()["port"], 80);
    assert_eq!(made.post("/policy/verify", json!({})).ok()["sandbox"], "made");
    own.post("/sandboxes/typed/merge", json!({ "rm": true })).ok();
    assert_eq!(fixture.read("a"), "typed\n");
    own.post("/undo", json!({})).ok();
    assert_eq!(fixture.read("a"), "1\n2\n3\n4\n5\n");
    assert_eq!(own.post("/gc", json!({})).ok()["discarded"], json!([]));
    assert_eq!(operator.get("/images").ok()["images"], json!([]));
    operator.post("/projects/none/sandboxes", json!({ "name": "bare" })).has(201);
    assert_eq!(each_in(&operator.get("/projects/none/sandboxes").ok(), "name"), "bare");
}

#[test]
fn artifacts_are_never_served_as_pages() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let root = gateway.client(&["ann"]).job(json!({})).root();
    let svg = "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9'><rect width='4' height='4'/></svg>";
    root.send("PUT", "/file?path=/tmp/chart.svg", svg).ok();
    assert_eq!(
        each_in(&root.post("/artifacts", json!({ "paths": ["/tmp/chart.svg"] })).ok()["stored"], "name"),
        "collected/chart.svg"
    );
    let answer = root.get("/artifact?name=collected/chart.svg").has(200);
    let policy = "content-security-policy: default-src 'none'; frame-ancestors 'none'; sandbox";
    for header in ["content-disposition: attachment", "x-content-type-options: nosniff", policy] {
        assert!(answer.headers.contains(&header.into()), "{answer:?}");
    }
    assert!(
        root.get("/artifact?name=collected/chart.svg&picture=true").headers.contains(&"content-type: image/png".into())
    );
    root.get("/artifact?name=../../record.json").refuses(404, "artifact_not_found");
}

#[test]
fn a_batch_is_started_watched_and_aborted() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let gateway = Gateway::start(&fixture, &["--env=WORD=given"]);
    let batches = gateway.client(&["op", "--operator"]).at("/projects/project/batches");
    batches.post("", json!({ "tasks": [{ "command": "true", "after": ["gone"] }] })).refuses(422, "tasks_invalid");
    batches.post("", json!({ "tasks": [{ "command": "true", "image": "busybox" }] })).refuses(400, "usage");
    let tasks = json!([{ "name": "quick", "command": "echo $WORD | tee new" }, { "name": "slow", "command": sleeper.to_string() }]);
    batches.post("", json!({ "name": "b", "tasks": tasks, "check": "grep given new" })).has(201);
    eventually("one has passed", || each(&batches.get("/b").lines(), "status") == "passed running");
    assert!(batches.get("/b/tasks/quick/output").has(200).body.contains("given"));
    assert_eq!(each(&batches.post("/b/abort", json!({})).lines(), "status"), "aborted");
    eventually("it is over", || batches.get("").ok()["batches"][0]["running"] == false);
    batches.delete("/b").refuses(409, "unmerged_work");
    batches.delete("/b?force=true").ok();
    assert_eq!((sleeper.count(), sandboxes(&fixture)), (0, String::new()));
}
