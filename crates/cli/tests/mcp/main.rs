//! `sandtree mcp`: the real server, over its pipes.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod artifacts;
mod client;
mod execute;
mod files;
mod identity;
mod inside;
mod official;
mod review;
mod search;
mod session;
mod tasks;

use sandtree_testkit::{Fixture, Sleeper, fixture};
use serde_json::Value;

/// A repository with two files of five lines.
fn project() -> Fixture {
    fixture!()
        .with_files(&[("a", "1\n2\n3\n4\n5\n"), ("d/b", "1\n2\n3\n4\n5\n"), (".gitignore", "build\n")])
        .committed()
}

/// The events of this kind that `log --json` prints.
fn events(fixture: &Fixture, name: &str, kind: &str) -> Vec<Value> {
    fixture.events(name).into_iter().filter(|event| event["event"] == kind).collect()
}

/// Each sandbox as in "main live".
fn sandboxes(fixture: &Fixture) -> Vec<String> {
    fields(&fixture.sandtree(&["ls", "--json"]).ok().json(), &["name", "state"])
}

/// These fields of each of a list's objects, with spaces between them.
fn fields(list: &Value, keys: &[&str]) -> Vec<String> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let line = |item: &Value| Vec::from_iter(keys.iter().map(|key| word(&item[key]))).join(" ");
    list.as_array().unwrap_or_else(|| panic!("{list} is no list")).iter().map(line).collect()
}
