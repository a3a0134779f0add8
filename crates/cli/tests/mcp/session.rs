//! When the sandbox starts and ends, and the protocol around the tools.

use serde_json::json;

use crate::client::Client;
use crate::{Sleeper, fields, project, sandboxes};

#[test]
fn the_sandbox_starts_on_first_use_and_is_kept_only_with_work() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    client.ask("tools/list", json!({}));
    assert!(!fixture.state.exists());
    let calls = [(); 6].map(|()| client.begin("read_file", json!({ "path": "a" })));
    calls.into_iter().for_each(|id| assert_eq!(client.finish(id)["total_lines"], 5));
    assert_eq!(sandboxes(&fixture).len(), 1);
    assert!(client.close().contains("no changes") && sandboxes(&fixture).is_empty());
    let mut client = Client::start(&fixture, &[]);
    client.run("", "touch n");
    assert!(client.close().contains("sandtree merge mcp-"));
    fixture.sandtree(&["merge"]).ok();
    assert!(fixture.exists("n"));
}

#[test]
fn with_no_project_it_ends_by_offering_a_copy_and_no_merge() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--no-project", "--name", "main"]);
    client.run("", "touch n");
    let said = client.close();
    assert!(said.contains("sandtree cp main:PATH") && !said.contains("sandtree merge"), "{said}");
}

#[test]
fn its_processes_end_with_the_client_however_that_goes() {
    for is_killed in [false, true] {
        let (fixture, sleeper) = (project(), Sleeper::new());
        let mut client = Client::start(&fixture, &["--name", "main"]);
        let child = client.fork("", "child");
        client.run("", &format!("touch work; setsid {sleeper} &"));
        client.ok("execute", json!({ "command": sleeper.0, "background": true, "handle": child }));
        client.begin("execute", json!({ "command": sleeper.0 }));
        sleeper.wait_for(3);
        if is_killed {
            client.server.kill().unwrap();
            sandtree_testkit::eventually("all has ended", || fixture.keepers().is_empty());
        } else {
            client.close();
        }
        assert_eq!((sleeper.count(), sandboxes(&fixture)), (0, vec!["main stopped".into(), "child stopped".into()]));
        Client::start(&fixture, &["--name", "main"]).run("", "ls work");
    }
}

#[test]
fn a_sandbox_that_two_servers_share_ends_with_the_last() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let [mut first, mut second] = [(); 2].map(|()| Client::start(&fixture, &["--name", "main"]));
    let ids = [first.begin("execute", json!({ "command": format!("{sleeper} &") })), second.begin("ls", json!({}))];
    assert_eq!([first.finish(ids[0]), second.finish(ids[1])].map(|answer| answer.0["isError"].clone()), [false, false]);
    first.close();
    sleeper.wait_for(1);
    second.close();
    assert_eq!(sleeper.count(), 0);
}

#[test]
fn the_operator_can_stop_or_drop_it_meanwhile() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--name", "main"]);
    client.run("", "touch n");
    fixture.sandtree(&["stop", "main"]).ok();
    client.run("", "ls n");
    fixture.sandtree(&["discard", "--force", "main"]).ok();
    client.refused("write_file", json!({ "path": "x", "content": "" }), "sandbox_gone");
    assert_eq!(client.run("", "ls"), "a\nd\n");
}

#[test]
fn a_bad_policy_is_told_before_anything_is_served() {
    let fixture = project();
    fixture.sandtree(&["mcp", "--policy", "absent.toml"]).refuses("policy_missing").prints("");
    fixture
        .sandtree(&["mcp", "--profile=cooperative", "--write-policy=orchestrator-only"])
        .refuses("policy_unenforceable");
    fixture.sandtree(&["create", "main", "--env", "A=1"]).ok();
    fixture.sandtree(&["mcp", "--name", "main", "--hide", "a"]).refuses("policy_fixed");
    fixture.sandtree(&["mcp", "--name", "main", "--env", "A=2"]).refuses("policy_fixed");
    fixture.sandtree(&["mcp", "--name", "main", "--env", "A=1"]).ok().prints("");
}

#[test]
fn started_in_a_folder_its_flags_start_there_and_its_paths_at_the_root() {
    let fixture = project();
    let mut client = Client::of(&fixture, &["-C", "d", "mcp", "--hide", "b"]);
    assert_eq!(client.run("", "ls . d"), ".:\na\nd\n\nd:\n");
    client.ok("read_file", json!({ "path": "a" }));
}

#[test]
fn the_tools_are_listed_with_annotations_and_bad_requests_end_nothing() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    let tools = client.ask("tools/list", json!({}))["result"]["tools"].take();
    let names = "execute background_call ls glob grep read_file write_file edit_file fork diff merge undo discard delegate_task artifacts";
    assert_eq!(fields(&tools, &["name"]).join(" "), names);
    let reading = tools.as_array().unwrap().iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true);
    assert_eq!(fields(&reading.cloned().collect(), &["name"]).join(" "), "ls glob grep read_file diff artifacts");
    assert_eq!(tools[7]["inputSchema"]["required"], json!(["path", "old_string", "new_string"]));
    for tool in ["read", "claim"] {
        assert_eq!(client.ask("tools/call", json!({ "name": tool }))["error"]["code"], -32602);
    }
    client.write("not json");
    let half = r#"{"name": "execute", "arguments": {"command": "echo \ud83d"}}"#;
    client.write(format!(r#"{{"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": {half}}}"#));
    assert_eq!(client.finish(99)["stdout"], "\u{fffd}\n");
    client.refused("read_file", json!({ "pth": "a" }), "usage").says("try path");
    assert_eq!(client.ask("tools/call", json!({ "name": "ls" }))["result"]["isError"], false);
}
