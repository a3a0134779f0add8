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

use sandtree_testkit::{Fixture, fixture};
use serde_json::Value;

/// A repository with two files of five lines.
fn project() -> Fixture {
    fixture!()
        .with_files(&[("a", "1\n2\n3\n4\n5\n"), ("d/b", "1\n2\n3\n4\n5\n"), (".gitignore", "build\n")])
        .committed()
}

/// The events of this kind that `log --json` prints.
fn events(fixture: &Fixture, name: &str, kind: &str) -> Vec<Value> {
    let log = fixture.sandtree(&["log", name, "--json"]).ok().stdout();
    log.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["event"] == kind)
        .collect()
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

/// A command that runs until it is killed, and that no other test's looks like.
struct Sleeper(String);

impl Sleeper {
    fn new() -> Self {
        Self(format!("sleep 9{:08}", fastrand::u32(..100_000_000)))
    }

    fn count(&self) -> usize {
        let words = self.0.replace(' ', "\0") + "\0";
        let is_it = |entry: &std::fs::DirEntry| {
            std::fs::read(entry.path().join("cmdline")).is_ok_and(|it| it == words.as_bytes())
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter(is_it).count()
    }

    #[track_caller]
    fn wait_for(&self, count: usize) {
        sandtree_testkit::eventually(&format!("{count} of `{self}` run"), || self.count() == count);
    }
}

impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
