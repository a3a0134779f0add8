//! Other people's clients, each pointed at the fixture's own gateway, and the console in Chromium.

use std::process::Command;

use sandtree_testkit::images::{Entry, TestImage};
use sandtree_testkit::{Fixture, Run, find_program, has_programs};
use serde_json::json;

use crate::scene::{Gateway, project, sandboxes, token};

const NODE_MODULES: &str = "/usr/local/lib/sandtree-test-agents/node_modules";

fn python(fixture: &Fixture, script: &str) -> Command {
    let mut command = fixture.command("python-with-mcp");
    fixture.write("../script.py", script);
    command.arg(fixture.root.join("script.py")).current_dir(&fixture.temp);
    command
}

fn with_e2b(make: impl FnOnce(&Fixture) -> Command) {
    if !has_programs(&["python-with-mcp", "node", "busybox"]) {
        return;
    }
    let (fixture, busybox) = (project(), std::fs::read(find_program("busybox").unwrap()).unwrap());
    let mut entries = vec![Entry::file("bin/busybox", busybox).mode(0o755), Entry::file("from-image", "yes\n")];
    entries.extend(["sh", "cat"].map(|name| Entry::symlink(&format!("bin/{name}"), "busybox")));
    entries.push(Entry::file("bin/bash", "#!/bin/sh\nexec sh \"$@\"\n").mode(0o755));
    TestImage::of(&entries).write_oci_archive(&fixture.root.join("image.tar"));
    let gateway = Gateway::start(&fixture, &["--template=small=../image.tar"]);
    let keys = [("E2B_API_KEY", "ann"), ("OTHER_KEY", "bob")].map(|(name, who)| (name, token(&fixture, &[who])));
    let urls = ["E2B_API_URL", "E2B_SANDBOX_URL"].map(|name| (name, &gateway.url));
    make(&fixture).envs(keys).envs(urls).env("E2B_DOMAIN", "localhost").outcome().ok().prints("done\n");
    assert_eq!(fixture.sandtree(&["ls", "--no-project", "--json"]).ok().json(), json!([]));
    assert_eq!(sandboxes(&fixture), "");
}

#[test]
fn e2bs_python_sdk_works_unchanged() {
    with_e2b(|fixture| python(fixture, include_str!("with_e2b.py")));
}

#[test]
fn e2bs_javascript_sdk_works_unchanged() {
    with_e2b(|fixture| {
        let mut node = fixture.command("node");
        node.args(["-e", include_str!("with_e2b.js")]).env("NODE_PATH", NODE_MODULES);
        node
    });
}

#[test]
fn the_official_mcp_client_drives_a_job_over_http() {
    if !has_programs(&["python-with-mcp"]) {
        return;
    }
    let fixture = project();
    let (gateway, key) = (Gateway::start(&fixture, &[]), token(&fixture, &["ann"]));
    for (mode, revision) in [("legacy", "2025-11-25\n"), ("auto", "2026-07-28\n")] {
        let job = gateway.with(&[&format!("X-API-Key: {key}")]).job(json!({}));
        let url = format!("{}{}/mcp", gateway.url, job.base);
        python(&fixture, include_str!("with_mcp.py")).args([&url, &key, mode]).outcome().ok().prints(revision);
        assert_eq!(job.root().sh("head -1 a"), "one\n");
    }
}

#[test]
fn schemathesis_finds_no_server_error_and_no_answer_against_the_document() {
    if !has_programs(&["python-with-mcp"]) {
        return;
    }
    let fixture = project();
    let gateway = Gateway::start(&fixture, &["--allow-merge"]);
    let key = token(&fixture, &["op", "--operator", "--max-jobs=100000"]);
    let examples = std::env::var("SANDTREE_TEST_EXAMPLES").unwrap_or("8".into());
    let outcome =
        python(&fixture, include_str!("with_schemathesis.py")).args([&gateway.url, &key, &examples]).outcome().ok();
    eprintln!("{}", outcome.stdout());
}

#[test]
fn the_console_reviews_merges_and_discards_and_takes_all_for_text() {
    if !has_programs(&["python-with-mcp", "chromium", "curl", "busybox"]) {
        return;
    }
    let fixture = project();
    let gateway = Gateway::of(&fixture, &["ui", "--no-open"]);
    let mut console = python(&fixture, include_str!("console.py"));
    console.arg(&gateway.url).arg(&fixture.binary).arg(find_program("chromium").unwrap()).current_dir(&fixture.project);
    console
        .envs(std::env::var_os("SANDTREE_TEST_PICTURES").map(|folder| ("PICTURES", folder)))
        .outcome()
        .ok()
        .prints("done\n");
}

#[test]
fn ui_gives_a_browser_its_token_in_a_private_file() {
    let fixture = project();
    fixture.write("../browser", "#!/bin/sh\n{ stat -c %a \"$1\"; cat \"$1\"; } >../draft && mv ../draft ../opened\n");
    let script = "chmod +x ../browser; BROWSER=../browser $SANDTREE ui --json >../said & until test -e ../opened; do sleep 0.05; done; kill $!";
    fixture.host(script).ok();
    let said: serde_json::Value = serde_json::from_str(&fixture.read("../said")).unwrap();
    let opened = fixture.read("../opened");
    assert!(opened.starts_with("600\n") && opened.contains(said["url"].as_str().unwrap()), "{opened}");
}
