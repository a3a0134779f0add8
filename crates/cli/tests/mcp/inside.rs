//! The server in a sandbox that delegates.

use sandtree_testkit::Fixture;
use serde_json::json;

use crate::client::Client;
use crate::{Sleeper, events, fields, project, sandboxes};

/// `agent` delegates, and has a parent and a sibling.
fn with_agent() -> Fixture {
    let fixture = project();
    fixture.host("$SANDTREE create top --delegate && $SANDTREE fork top agent sibling").ok();
    fixture
}

fn serve(fixture: &Fixture, flags: &[&str]) -> Client {
    Client::of(fixture, &[&["exec", "agent", "--", "sandtree", "mcp"], flags].concat())
}

#[test]
fn it_serves_the_sandbox_itself_and_nothing_above_it() {
    let fixture = with_agent();
    let mut client = serve(&fixture, &[]);
    client.ok("write_file", json!({ "path": "own", "content": "" }));
    let child = client.fork("", "child");
    client.run(&child, "ls own && echo 6 >>a");
    client.ok("merge", json!({ "sandbox": "child" }));
    assert_eq!(client.run("", "tail -1 a; echo $SANDTREE_NAME"), "6\nagent\n");
    assert_eq!(client.ok("delegate_task", json!({ "command": "ls own" }))["passed"], 1);
    fixture.exec("top", "sed -i s/5/PARENTS/ a").ok();
    assert!(!client.ok("diff", json!({})).says("+6").has("PARENTS"));
    client.refused("merge", json!({}), "merge_not_allowed");
    for other in ["top", "sibling"] {
        client.refused("read_file", json!({ "path": "a", "sandbox": other }), "sandbox_not_found");
        let handle = fixture.sandtree(&["handle", other]).ok().stdout();
        client.refused("read_file", json!({ "path": "a", "handle": handle }), "handle_invalid");
    }
    assert_eq!(fields(&events(&fixture, "agent", "merge").into(), &["by"]), ["inside:agent"]);
}

#[test]
fn its_flags_give_it_nothing_more() {
    let fixture = with_agent();
    let home = fixture.home.to_str().unwrap();
    let refusals = [
        (&["--read", home][..], "not_delegated"),
        (&["--allow-host", "a.test"], "policy_wider"),
        (&["--name", "top"], "sandbox_exists"),
        (&["--name", "agent", "--allow-merge"], "not_delegated"),
    ];
    for (flags, code) in refusals {
        serve(&fixture, flags).refused("ls", json!({}), code);
    }
    fixture.exec("agent", "sandtree mcp --allow-merge").refuses("not_delegated");
    fixture.exec("agent", "sandtree handle sibling").refuses("sandbox_not_found");
    fixture.exec("agent", "sandtree handle agent").refuses("not_delegated");
    let mut client = serve(&fixture, &["--name", "served", "--hide", "d", "--allow-merge"]);
    assert_eq!(client.run("", "touch n; ls"), "a\nn\n");
    client.ok("merge", json!({})).says("into \"agent\"");
    client.close();
    fixture.exec("agent", "ls n && sandtree handle served").ok();
    assert!(sandboxes(&fixture).contains(&"served stopped".into()));
}

#[test]
fn only_what_it_has_started_ends_with_it() {
    let (fixture, earlier, own) = (with_agent(), Sleeper::new(), Sleeper::new());
    fixture
        .exec("agent", &format!("{earlier} & sandtree fork agent old; sandtree exec old --background -- {earlier}"))
        .ok();
    let mut client = serve(&fixture, &[]);
    let child = client.fork("", "child");
    ["", &child].into_iter().for_each(|handle| drop(client.run(handle, &format!("{own} &"))));
    client.ok("execute", json!({ "command": own.0, "background": true }));
    own.wait_for(3);
    client.close();
    assert_eq!((earlier.count(), own.count()), (2, 0));
}

#[test]
fn each_session_gives_its_own_handle_and_leaves_the_sandboxs_alone() {
    let fixture = with_agent();
    let outer = fixture.sandtree(&["handle", "agent"]).ok().stdout();
    let mut last = String::from("agent~0");
    for _ in 0..2 {
        let mut client = serve(&fixture, &["--write-policy", "orchestrator-only"]);
        client.refused("execute", json!({ "command": "true" }), "handle_needed");
        client.refused("execute", json!({ "command": "true", "handle": last }), "handle_invalid");
        last = client.ok("claim", json!({})).string("handle");
        client.refused("claim", json!({}), "handle_taken");
        client.fork(&last, "");
        client.run(&outer, "true");
    }
}
