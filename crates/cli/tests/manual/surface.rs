//! `docs/stable.md` lists all that programs can rely on, and nothing that it lists ever goes.
//!
//! With `SANDTREE_TEST_UPDATE` set, what is new is added to it. Python's names are checked in `python/tests`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use sandtree_testkit::http::Connection;
use sandtree_testkit::{Fixture, fixture, source};
use serde_json::{Value, json};

use crate::client::Client;
use crate::pages::page;

const PAGE: &str = "docs/stable.md";

/// Each line of a list is a name, a colon, and its members.
type List = BTreeMap<String, BTreeSet<String>>;

#[track_caller]
fn require_listed(kind: &str, found: &List) {
    let (page, empty) = (page(PAGE), BTreeSet::new());
    let listed = page.blocks(kind)[0];
    for (name, members) in listed.lines().map(|line| line.split_once(':').unwrap()) {
        let has = |member| found.get(name).unwrap_or(&empty).contains(member);
        assert!(found.contains_key(name) && members.split_whitespace().all(has), "a release has had {name}:{members}");
    }
    let line = |(name, members): (&String, &BTreeSet<String>)| {
        members.iter().fold(format!("{name}:"), |all, it| all + " " + it) + "\n"
    };
    let now: String = found.iter().map(line).collect();
    if std::env::var_os("SANDTREE_TEST_UPDATE").is_some() {
        let text = page.text.replace(&format!("```{kind}\n{listed}"), &format!("```{kind}\n{now}"));
        return std::fs::write(source().join(PAGE), text).unwrap();
    }
    assert_eq!(listed, now, "{PAGE} lacks something new");
}

fn keys(object: &Value) -> BTreeSet<String> {
    object.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect()
}

fn add_commands(fixture: &Fixture, words: &str, all: &mut List) {
    let help = fixture.host(&format!("$SANDTREE {words} -h")).ok().stdout();
    let options = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    let flags = options.flat_map(|line| line.split("  ").next().unwrap().split([' ', ',', '[', '=']));
    all.insert(words.into(), flags.filter(|word| word.starts_with('-') && word.len() > 1).map(Into::into).collect());
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|it| it.split_whitespace().next());
    commands
        .filter(|name| *name != "help")
        .for_each(|name| add_commands(fixture, format!("{words} {name}").trim(), all));
}

/// Those that all have stand once, and so do those of a policy.
fn commands(fixture: &Fixture) -> List {
    let mut all = List::new();
    add_commands(fixture, "", &mut all);
    let common = all.remove("").unwrap();
    let policy = &(&all["create"] & &all["policy show"]) - &common;
    let policy = BTreeSet::from_iter(policy.into_iter().filter(|flag| flag != "--json"));
    for flags in all.values_mut() {
        let has_policy = flags.is_superset(&policy);
        flags.retain(|flag| !(common.contains(flag) || (has_policy && policy.contains(flag))));
        flags.extend(has_policy.then(|| "POLICY".into()));
    }
    all.extend([("ANY".into(), common), ("POLICY".into(), policy)]);
    all
}

fn routes(fixture: &Fixture) -> List {
    let mut gateway =
        fixture.command(&fixture.binary).args(["serve", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(gateway.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mut connection =
        Connection::open(serde_json::from_str::<Value>(&said).unwrap()["urls"][0].as_str().unwrap()).unwrap();
    let document = connection.send("GET /v1/openapi.json", &[], b"").and_then(|()| connection.answer());
    gateway.kill().and_then(|()| gateway.wait()).unwrap();
    let mut all = List::new();
    for (path, methods) in document.unwrap().ok()["paths"].as_object().unwrap() {
        let methods = keys(methods).into_iter().map(|method| method.to_uppercase());
        let places = ["/v1/jobs/{job}/sandboxes/{sandbox}", "/v1/projects/{project}/sandboxes/{sandbox}"];
        let below = places.iter().find_map(|place| path.strip_prefix(place)).map(|rest| format!("SANDBOX{rest}"));
        all.entry(below.unwrap_or(path.clone())).or_default().extend(methods);
    }
    all
}

#[test]
fn the_page_lists_each_command_flag_key_tool_and_route() {
    let fixture = fixture!();
    require_listed("commands", &commands(&fixture));
    let schema = fixture.sandtree(&["policy", "schema"]).ok().json()["properties"].take();
    let tables = [
        ("backends", "/backends/additionalProperties"),
        ("endpoint", "/endpoint/anyOf/1"),
        ("secret", "/secret/anyOf/1"),
    ];
    let tables = tables.map(|(name, place)| (name.into(), keys(&schema.pointer(place).unwrap()["properties"])));
    require_listed("keys", &tables.into_iter().chain([("POLICY".into(), keys(&schema))]).collect());
    let mut client = Client::start(&fixture, &["--display"]);
    let tools = client.ask("tools/list", json!({}))["result"]["tools"].take();
    let tool = |it: &Value| (it["name"].as_str().unwrap().into(), keys(&it["inputSchema"]["properties"]));
    require_listed("tools", &tools.as_array().unwrap().iter().map(tool).collect());
    client.close();
    require_listed("routes", &routes(&fixture));
}
