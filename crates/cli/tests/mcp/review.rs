//! `fork`, `diff`, `merge`, `undo` and `discard`.

use serde_json::json;

use crate::client::Client;
use crate::{Sleeper, fields, project, sandboxes};

#[test]
fn a_merge_is_pinned_to_the_diff_that_was_reviewed() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let (one, two) = (client.fork("", "one"), client.fork("", "two"));
    client.run(&one, "echo 6 >>a");
    client.run(&two, "echo 6 >>d/b");
    let [first, second] =
        ["one", "two"].map(|name| client.ok("diff", json!({ "sandbox": name })).says("+6\n").string("hash"));
    client.run(&one, "echo unseen >>a");
    let refusal = client.refused("merge", json!({ "sandbox": "one", "hash": first }), "diff_changed");
    client.refused("merge", json!({ "sandbox": "one", "hash": &first[..12] }), "usage");
    assert_eq!(client.run("", "tail -1 a"), "5\n");
    let now = client.ok("diff", json!({ "sandbox": "one" })).says("+unseen").string("hash");
    assert!(!refusal.has(&now));
    assert_eq!(client.ok("merge", json!({ "sandbox": "one", "hash": now, "discard": true }))["removed"], true);
    fixture.sandtree(&["merge", "two", "--expect", &first]).refuses("diff_changed");
    assert_eq!(fixture.sandtree(&["diff", "two", "--json"]).ok().json()["hash"], second);
    fixture.sandtree(&["merge", "two", "--expect", &second]).ok();
    assert_eq!(client.run("", "tail -qn1 a d/b"), "unseen\n6\n");
    client.ok("undo", json!({})).says("the merge of \"two\"");
    assert_eq!(client.run("", "tail -qn1 a d/b"), "unseen\n5\n");
}

#[test]
fn a_subagent_works_freely_and_only_its_scope_merges() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    let forked = json!({ "name": "child", "scope": "d", "env": { "WHO": "me" }, "policy": { "hide": ".gitignore" } });
    let child = client.ok("fork", forked).string("handle");
    assert_eq!(client.run(&child, "echo $WHO | tee d/b; ls -A"), "me\n.git\na\nd\n");
    client.ok("write_file", json!({ "path": "a", "content": "", "handle": child })).says("outside the sandbox's scope");
    let merged = client.ok("merge", json!({ "sandbox": "child", "discard": true })).says("the sandbox is kept");
    assert_eq!(fields(&merged["left_behind"], &["path"]), ["a"]);
    assert_eq!(client.run("", "cat d/b; wc -l <a"), "me\n5\n");
    client.refused("discard", json!({ "sandbox": "child" }), "unmerged_work").says("force");
    client.ok("discard", json!({ "sandbox": "child", "force": "yes" }));
    assert_eq!(sandboxes(&fixture).len(), 1);
}

#[test]
fn a_fork_gets_nothing_that_its_parent_lacks() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--allow-host", "a.test"]);
    let refusals = [
        (json!({ "allow_host": "b.test" }), "policy_wider"),
        (json!({ "nested": true }), "policy_wider"),
        (json!({ "read": [fixture.home] }), "usage"),
        (json!({ "write_through": "d" }), "usage"),
        (json!({ "env": "HOME" }), "not_delegated"),
        (json!({ "hidde": "a" }), "usage"),
        (json!({ "read_only": true }), "usage"),
        (json!({ "hide": "a, d" }), "usage"),
        (json!({ "hide": "../x" }), "not_delegated"),
        (json!({ "memory": "lots" }), "usage"),
    ];
    for (policy, code) in refusals {
        client.refused("fork", json!({ "policy": policy }), code);
    }
    assert_eq!(sandboxes(&fixture).len(), 1);
    let loose = client.ok("fork", json!({ "policy": { "hide": "[\"a\", \"tpyo\"]", "readOnly": "." } }));
    assert_eq!(loose["notes"].as_array().unwrap().last().unwrap(), "the policy names tpyo, which does not exist");
    assert_eq!(client.run(&loose.string("handle"), "touch n 2>/dev/null; ls"), "d\n");
    client.fork("", "same");
    client.ok("fork", json!({ "name": "offline", "policy": { "allow_host": [] } }));
    let has_host = |name| fixture.sandtree(&["policy", "show", name]).ok().stdout().contains("a.test");
    assert!(has_host("same") && !has_host("offline"));
}

#[test]
fn a_conflict_or_a_failed_check_writes_nothing() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut client = Client::start(&fixture, &[]);
    let child = client.fork("", "child");
    client.run(&child, "sed -i s/3/theirs/ a; touch n; git add n; git commit -qm 'Add n'");
    client.run("", "sed -i s/3/ours/ a");
    client.ok("diff", json!({ "sandbox": "child", "stat": true })).says("Add n");
    assert_eq!(client.refused("merge", json!({ "sandbox": "child" }), "conflict")["conflicts"][0]["path"], "a");
    let checked = |check: &str| json!({ "sandbox": "child", "on_conflict": "theirs", "check": check });
    let failed = client.refused("merge", checked("grep theirs a; false"), "check_failed").says("theirs\n[exit code 1]");
    assert_eq!(failed["check"]["stdout"], "theirs\n");
    let id = client.begin("merge", checked(&sleeper.0));
    sleeper.wait_for(1);
    client.cancel(id);
    sleeper.wait_for(0);
    assert_eq!(client.run("", "ls; sed -n 3p a"), "a\nd\nours\n");
    client.ok("merge", checked("test -e n"));
    assert_eq!(client.run("", "ls; sed -n 3p a"), "a\nd\nn\ntheirs\n");
}

#[test]
fn a_fork_that_is_at_work_is_not_dropped_unforced() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut client = Client::start(&fixture, &[]);
    let child = client.fork("", "child");
    client.begin("execute", json!({ "command": sleeper.0, "handle": child }));
    sleeper.wait_for(1);
    client.ok("diff", json!({ "sandbox": "child" })).says("still running call 1");
    client.ok("merge", json!({ "sandbox": "child", "discard": true })).says("the sandbox is kept");
    client.refused("discard", json!({ "sandbox": "child" }), "sandbox_busy");
    assert_eq!(sleeper.count(), 1);
    client.ok("discard", json!({ "sandbox": "child", "force": true }));
    assert_eq!(sleeper.count(), 0);
}

#[test]
fn checked_merges_that_are_sent_together_all_land() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    let tasks = ["x", "y", "z"].map(|name| json!({ "name": name, "command": format!("touch {name}") }));
    client.ok("delegate_task", json!({ "tasks": tasks }));
    let merges = ["x", "y", "z"].map(|name| client.begin("merge", json!({ "sandbox": name, "check": "sleep 0.2" })));
    assert_eq!(merges.map(|id| client.finish(id).string("result")), ["merged"; 3]);
}

#[test]
fn what_is_cancelled_while_it_waits_for_a_check_does_not_happen_and_no_check_keeps_a_fork_alive() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let (mid, watched) = (
        client.fork("", "mid"),
        |tool, arguments| json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": tool } }),
    );
    client.run(&mid, "touch kept");
    let tasks = ["x", "y"].map(|name| json!({ "name": name, "command": format!("touch {name}") }));
    client.ok("delegate_task", json!({ "tasks": tasks, "handle": mid }));
    let check = json!({ "sandbox": "x", "check": sleeper.0, "handle": mid });
    let checking = client.begin("merge", check.clone());
    sleeper.wait_for(1);
    let waiting = [
        ("merge", json!({ "sandbox": "y" }), "waiting for another merge"),
        ("fork", json!({ "name": "ghost", "handle": mid }), "Fork the sandbox"),
        ("undo", json!({ "handle": mid }), "Undo the last change"),
    ];
    for (tool, arguments, words) in waiting {
        let id = client.send("tools/call", watched(tool, arguments));
        client.hear_of(words);
        client.cancel(id);
    }
    client.ok("ls", json!({}));
    client.cancel(checking);
    client.close();
    assert_eq!((sandboxes(&fixture).len(), &*fixture.run("mid", "ls").stdout()), (4, "a\nd\nkept\n"));
    let mut client = Client::start(&fixture, &["--name", "main"]);
    client.begin("merge", check);
    sleeper.wait_for(1);
    client.ok("discard", json!({ "sandbox": "mid", "force": true }));
    sleeper.wait_for(0);
}

#[test]
fn a_long_patch_comes_in_pages_with_no_escape() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    let child = client.fork("", "child");
    client.run(&child, "seq 20000 >long; printf '\\033[2J\\n' >z");
    let (mut patch, mut next) = (String::new(), json!(0));
    while !next.is_null() {
        let page = client.ok("diff", json!({ "sandbox": "child", "offset": next }));
        assert!(page.text().len() < 43_000);
        (patch, next) = (patch + &page.string("patch"), page["next_offset"].clone());
    }
    let whole = fixture.sandtree(&["diff", "child", "--", "long"]).ok().stdout();
    let hunks = |patch: &str| patch.split_once("@@").unwrap().1.to_owned();
    assert!(hunks(&patch).starts_with(&hunks(&whole)) && patch.ends_with("+^[[2J\n"));
}
