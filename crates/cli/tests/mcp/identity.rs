//! Handles, and who may write and merge.

use serde_json::{Value, json};

use crate::client::Client;
use crate::{events, fields, project, sandboxes};

const GUARDED: &[&str] = &["--name", "main", "--write-policy", "orchestrator-only"];

/// A call of each tool that can name a sandbox, and whether it only reads.
fn each_tool() -> [(&'static str, Value, bool); 14] {
    [
        ("read_file", json!({ "path": "a" }), true),
        ("ls", json!({}), true),
        ("glob", json!({ "pattern": "*" }), true),
        ("grep", json!({ "pattern": "1" }), true),
        ("diff", json!({}), true),
        ("artifacts", json!({}), true),
        ("execute", json!({ "command": "touch x", "background": true }), false),
        ("background_call", json!({ "call": 5, "action": "wait" }), false),
        ("write_file", json!({ "path": "w", "content": "w" }), false),
        ("edit_file", json!({ "path": "a", "old_string": "1", "new_string": "one" }), false),
        ("undo", json!({}), false),
        ("fork", json!({}), false),
        ("merge", json!({}), false),
        ("discard", json!({ "force": true }), false),
    ]
}

fn with(mut arguments: Value, handle: &str, sandbox: &str) -> Value {
    (arguments["handle"], arguments["sandbox"]) = (handle.into(), sandbox.into());
    arguments
}

#[test]
fn a_handle_reaches_its_descendants_and_neither_its_parent_nor_a_sibling() {
    let fixture = project();
    fixture.sandtree(&["create", "stranger"]).ok();
    let mut client = Client::start(&fixture, GUARDED);
    let root = client.ok("claim", json!({})).string("handle");
    let (one, two) = (client.fork(&root, "one"), client.fork(&root, "two"));
    client.fork(&one, "below");
    let before = sandboxes(&fixture);
    for (tool, arguments, _) in each_tool() {
        let absent = client.refused(tool, with(arguments.clone(), &one, "absent"), "sandbox_not_found").text();
        for other in ["main", "two", "stranger", &two, &root] {
            let answer = client.refused(tool, with(arguments.clone(), &one, other), "sandbox_not_found");
            assert_eq!(answer.text(), absent.replace("absent", other.split('~').next().unwrap()));
        }
        client.refused(tool, with(arguments, &root, "stranger"), "sandbox_not_found");
    }
    client.refused("merge", json!({ "handle": one }), "merge_not_allowed");
    client.refused("discard", json!({ "handle": one, "sandbox": "one" }), "not_delegated");
    assert_eq!(sandboxes(&fixture), before);
    assert!(["main", "two", "stranger"].iter().all(|name| events(&fixture, name, "start").is_empty()));
    for (tool, arguments, _) in each_tool() {
        client.ok(tool, with(arguments, &one, "below"));
    }
    assert_eq!(client.run(&one, "ls"), "a\nd\nw\nx\n");
    assert_eq!(client.run(&root, "ls") + &client.run(&two, "ls"), "a\nd\na\nd\n");
}

#[test]
fn a_subagents_own_diff_does_not_show_its_parents_later_edits() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    let child = client.fork("", "child");
    client.run(&child, "sed -i s/3/mine/ a");
    client.run("", "sed -i s/3/PARENTS/ a; touch parents-file");
    let own = client.ok("diff", json!({ "handle": child })).says("-3\n+mine\n");
    assert!(!own.has("PARENTS") && !own.has("conflict") && !own.has("hash"), "{own:?}");
    let [present, absent] =
        ["parents-file", "absent"].map(|path| client.ok("diff", json!({ "handle": child, "paths": path })).0);
    assert_eq!(present, absent);
    client.ok("diff", json!({ "sandbox": "child" })).says("PARENTS").says("conflicts:");
}

#[test]
fn without_a_handle_only_the_root_is_read_and_its_handle_is_given_once() {
    let fixture = project();
    let mut client = Client::start(&fixture, GUARDED);
    let root = client.ok("claim", json!({})).string("handle");
    client.refused("claim", json!({}), "handle_taken");
    let child = client.fork(&root, "child");
    for (tool, arguments, only_reads) in each_tool() {
        client.refused(tool, with(arguments.clone(), "", "child"), "handle_needed");
        client.refused(tool, with(arguments.clone(), "", &child), "handle_needed");
        match only_reads {
            true => assert!(!client.ok(tool, arguments).has("child")),
            false => drop(client.refused(tool, with(arguments, "", "main"), "handle_needed")),
        }
    }
    client.refused("delegate_task", json!({ "command": "touch x", "sandbox": false }), "handle_needed");
    assert_eq!(client.ok("diff", json!({ "handle": root }))["changes"], json!([]));
    client.close();
    let mut again = Client::start(&fixture, GUARDED);
    again.refused("claim", json!({}), "handle_taken").says("sandtree handle main");
    again.run(&root, "true");
    let reissued = fixture.sandtree(&["handle", "main"]).ok().stdout();
    again.refused("execute", json!({ "command": "true", "handle": root }), "handle_invalid");
    again.run(&reissued, "true");
    assert_eq!(fields(&events(&fixture, "main", "handle").into(), &["by"]), ["client", "operator"]);
}

#[test]
fn a_root_that_has_been_forked_gives_no_handle() {
    let fixture = project();
    fixture.host("$SANDTREE create main && $SANDTREE fork main child").ok();
    Client::start(&fixture, GUARDED).refused("claim", json!({}), "handle_taken").says("forked");
}

#[test]
fn a_wrong_handle_is_refused_and_none_is_stored_or_repeated() {
    let fixture = project();
    let (mut client, mut other) = (Client::start(&fixture, &["--name", "main"]), Client::start(&fixture, &[]));
    let (foreign, dropped) = (other.fork("", "foreign"), client.fork("", "child"));
    client.ok("discard", json!({ "sandbox": dropped }));
    let child = client.fork("", "child");
    let secret = child.strip_prefix("child~").unwrap();
    assert_eq!(secret.len(), 32);
    for wrong in [
        &foreign,
        &dropped,
        "child",
        "child~",
        "main",
        "null",
        &format!("main~{secret}"),
        &child[..child.len() - 1],
        "../x~1",
    ] {
        let answer =
            client.refused("write_file", json!({ "path": "x", "content": "", "handle": wrong }), "handle_invalid");
        assert!(!answer.has(&secret[..20]));
    }
    assert!(!client.run(&child, "env; cat /proc/*/cmdline /proc/*/environ; true").contains(secret));
    client.close();
    fixture
        .host(&format!("grep -rsq 'handle:child' $SANDTREE_HOME && [ -z \"$(grep -rsl {secret} $SANDTREE_HOME)\" ]"))
        .ok();
}

#[test]
fn only_the_operator_merges_into_the_project_unless_that_is_allowed() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--name", "main"]);
    client.run("", "echo new >n; echo x >.envrc");
    client.refused("merge", json!({}), "merge_not_allowed");
    client.refused("merge", json!({ "sandbox": "main" }), "merge_not_allowed");
    assert!(!fixture.exists("n"));
    let mut allowed = Client::start(&fixture, &[GUARDED, &["--allow-merge"]].concat());
    let root = allowed.ok("claim", json!({})).string("handle");
    let child = allowed.fork(&root, "child");
    allowed.refused("merge", json!({}), "handle_needed");
    allowed.refused("merge", json!({ "handle": child }), "merge_not_allowed");
    allowed.refused("merge", json!({ "handle": root, "allow_protected": true }), "usage");
    let hash = allowed.ok("diff", json!({ "handle": root }))["hash"].clone();
    let merged = allowed.ok("merge", json!({ "handle": root, "hash": hash })).says("into the project");
    assert_eq!(
        (&merged["result"], fields(&merged["held_back"], &["path"])),
        (&json!("held_back"), vec![".envrc".into()])
    );
    assert!(fixture.exists("n") && !fixture.exists(".envrc"));
}

#[test]
fn each_merge_and_refusal_is_logged_with_who_asked() {
    let fixture = project();
    let mut client = Client::start(&fixture, GUARDED);
    let root = client.ok("claim", json!({})).string("handle");
    let child = client.fork(&root, "child");
    client.run(&child, "touch n");
    client.refused("write_file", json!({ "path": "a", "content": "" }), "handle_needed");
    client.refused("read_file", json!({ "path": "a", "handle": child, "sandbox": root }), "sandbox_not_found");
    client.refused("merge", json!({ "handle": child }), "merge_not_allowed");
    client.refused("merge", json!({ "handle": root, "sandbox": "child", "check": "false" }), "check_failed");
    client.ok("merge", json!({ "handle": root, "sandbox": "child" }));
    fixture.sandtree(&["merge", "main"]).ok();
    let expected = [
        "write_file client null handle_needed",
        "read_file handle:child main sandbox_not_found",
        "merge handle:child null merge_not_allowed",
        "merge handle:main child check_failed",
    ];
    assert_eq!(fields(&events(&fixture, "main", "refused").into(), &["tool", "by", "sandbox", "code"]), expected);
    assert_eq!(fields(&events(&fixture, "main", "merge").into(), &["child", "by"]), ["child handle:main"]);
    assert_eq!(fields(&events(&fixture, "main", "merged").into(), &["into", "by"]), ["null operator"]);
    let story = fixture.sandtree(&["log", "main"]).ok().stdout();
    assert!(
        story.contains("refused merge by handle:child") && story.contains("merge of \"child\" by handle:main"),
        "{story}"
    );
    fixture.sandtree(&["log", "main", "--verify"]).ok();
}
