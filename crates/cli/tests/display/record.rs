//! The tools over MCP and from inside, what the log has of them, and its export.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_testkit::{Run, eventually, fixture, has_programs};
use serde_json::{Value, json};

use crate::client::Client;
use crate::scene::{Display, has, site};

fn offers_display(client: &mut Client) -> bool {
    let listed = client.ask("tools/list", json!({}))["result"]["tools"].clone();
    let count =
        listed.as_array().unwrap().iter().filter(|it| it["name"] == "browser" || it["name"] == "computer").count();
    assert_ne!(count, 1);
    count == 2
}

#[test]
fn the_tools_are_offered_only_with_a_display() {
    let fixture = fixture!().committed();
    for (name, flag, is_offered) in [("plain", "--display=false", false), ("seeing", "--display", true)] {
        fixture.sandtree(&["create", name, "--delegate", flag]).ok();
        assert_eq!(offers_display(&mut Client::start(&fixture, &["--name", name])), is_offered);
        assert_eq!(offers_display(&mut Client::of(&fixture, &["exec", name, "--", "sandtree", "mcp"])), is_offered);
    }
}

#[test]
fn screenshots_go_to_the_model_the_log_and_inspect() {
    let Some(fixture) = site().filter(|_| has_programs(&["python-with-mcp"])) else { return };
    let mut client = Client::start(&fixture, &["--name=box", "--delegate", "--launch=xterm -e 'cat >typed'"]);
    let (display, action) = (Display { fixture: &fixture, name: "box" }, |action| json!({ "action": action }));
    client
        .ok("browser", json!({ "action": "goto", "url": "./index.html", "ref": "", "full_page": false }))
        .says("Gift");
    let shot = client.ok("browser", action("screenshot"));
    let image = shot.0["content"].as_array().unwrap().iter().find(|block| block["type"] == "image").unwrap();
    let png = BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap();
    client.refused("browser", json!({ "action": "back", "url": "a" }), "usage");
    client.refused("fork", json!({ "name": "kid" }), "display_used");
    let kid = client.ok("fork", json!({ "name": "kid", "fresh_display": true })).string("handle");

    // Nothing but the command has processes that could have made this change.
    client.run("", "echo x >made");
    let made = display.events().into_iter().rfind(|event| event["files"][0]["path"] == "made").unwrap();
    assert_eq!((&made["files"][0]["ambiguous"], &made["left_running"]), (&Value::Null, &json!([])));
    let taken = display.events().into_iter().find(|event| event["screenshot"].is_string()).unwrap();
    assert_eq!((&taken["kind"], &taken["tool"]), (&json!("display"), &json!("browser")));
    assert_eq!(taken["screenshot"], sandtree_files::Digest::of(&png).to_string());

    client.ok("computer", json!({ "action": "type", "text": "listed\n", "handle": kid })).says("screen: programs");
    eventually("the listed program has it", || client.run(&kid, "cat typed").contains("listed"));
    client.ok("merge", json!({ "sandbox": "kid" }));
    has(&display.exec("sandtree browser box screenshot -o /tmp/a.png && head -c 4 /tmp/a.png").ok().stdout(), "PNG");
    fixture.sandtree(&["exec", "kid", "--", "sandtree", "browser", "box", "snapshot"]).exits(125);
    client.ok("discard", json!({ "sandbox": "kid", "force": true }));
    client.close();

    let exported = fixture.sandtree(&["export", "box", "--eval", "-o", "../box.eval", "--json"]).ok().json();
    assert_eq!((&exported["sandboxes"], &exported["screenshots"]), (&json!(2), &json!(3)));
    let read = fixture.command("python-with-mcp").args(["-c", include_str!("read_eval.py"), "../box.eval"]).outcome();
    let read = read.ok().json();
    assert_eq!(read["spans"], json!([["box", null], ["kid", "box"]]));
    assert_eq!(
        read["images"],
        json!([["box", "browser", [1024, 768]], ["kid", "computer", [1024, 768]], ["box", "browser", [1024, 768]]])
    );
    assert_eq!(read["first"], image["data"]);
    assert_eq!(read["calls"], exported["calls"]);
}

#[test]
fn a_sandbox_with_no_event_exports_and_a_broken_log_does_not() {
    let fixture = fixture!().committed();
    fixture.sandtree(&["create", "box"]).ok();
    fixture.sandtree(&["export", "box", "--eval"]).ok().says("wrote box.eval: 1 sandbox, 0 calls");
    let before = std::fs::read(fixture.project.join("box.eval")).unwrap();
    fixture.run("box", "true").ok();
    fixture.host("sed -i s/true/TRUE/ $SANDTREE_HOME/projects/*/logs/box.*").ok();
    fixture.sandtree(&["export", "box", "--eval"]).refuses("log_broken");
    assert_eq!(std::fs::read(fixture.project.join("box.eval")).unwrap(), before);
    fixture.host("ls").prints("box.eval\n");
}
