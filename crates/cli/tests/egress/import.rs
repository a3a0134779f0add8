//! Other tools' policies, through `--policy` and `policy import`. No host that they name is dialled.

use sandtree_testkit::{Fixture, Outcome, fixture};
use serde_json::Value;

const OPENSHELL: &str = "\
version: 1
filesystem_policy:
  include_workdir: true
  read_only: [/usr, /proc, /app, /var/log]
  read_write: [/sandbox, /tmp, /dev/null]
";

const ENDPOINTS: &str = "\
network_policies:
  api:
    endpoints:
      - { host: api.test, port: 443, protocol: rest, enforcement: enforce, access: read-only }
    binaries: [{ path: /usr/bin/curl }]
";

const SRT: &str = r#"{
  "network": { "allowedDomains": [], "deniedDomains": [] },
  "filesystem": {
    "denyRead": ["~", "secret", "**/*.pem"],
    "allowRead": [".", "~/open", "~/absent", "/usr"],
    "allowWrite": [".", "~/open"],
    "denyWrite": ["fixed"]
  }
}"#;

const CLAUDE: &str = r#"{
  "model": "any",
  "permissions": { "deny": ["Read(./secret)"] },
  "sandbox": { "enabled": true, "excludedCommands": ["docker"], "network": { "allowedDomains": ["api.test"] } }
}"#;

fn under(fixture: &Fixture, policy: &str, script: &str) -> Outcome {
    fixture.sandtree(&["run", "--rm", "--policy", policy, "--", "sh", "-c", script])
}

/// Each rule of `policy show` as it would be written.
fn shown(fixture: &Fixture, arguments: &[&str]) -> Vec<String> {
    let report = fixture.sandtree(&[&["policy", "show", "--json"], arguments].concat()).ok().json();
    let rules = report["rules"].as_array().unwrap().iter().filter(|rule| rule["key"] != "passed_over");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    rules.map(|rule| format!("{} = {}", text(&rule["key"]), text(&rule["value"]))).collect()
}

#[test]
fn srt_settings_hide_and_guard_files_and_never_write_to_the_host() {
    let fixture = fixture!().with_files(&[
        ("../srt.json", SRT),
        ("secret", "secret\n"),
        ("a/key.pem", "key\n"),
        ("fixed", "old\n"),
        ("../home/open/file", "open\n"),
        ("../home/.cargo/bin/tool", "tool\n"),
    ]);
    let script = "cat secret a/key.pem ~/.cargo/bin/tool ~/open/file; echo new > fixed; echo x > made; cat fixed made";
    fixture.inside(script).prints("secret\nkey\ntool\nnew\nx\n");
    under(&fixture, "../srt.json", &format!("{script}; echo changed > ~/open/file"))
        .prints("open\nold\nx\n")
        .says("srt.json, line 5: `filesystem.allowRead` \"~/absent\": not granted")
        .says("line 6: `filesystem.allowWrite` \"~/open\": the host's is not written");
    assert_eq!(fixture.read("../home/open/file"), "open\n");
}

#[test]
fn a_project_that_srt_may_not_write_is_read_only() {
    let fixture =
        fixture!().with_files(&[("../p", r#"{"filesystem": {"allowWrite": []}}"#), ("a", "old\n")]).committed();
    under(&fixture, "../p", "echo new > a; echo new > b; echo x > /tmp/t; cat a b /tmp/t").prints("old\nx\n");
}

#[test]
fn the_paths_of_an_openshell_image_are_reported_and_show_nothing_of_the_host() {
    let fixture = fixture!().with_files(&[("../p", OPENSHELL)]);
    under(&fixture, "../p", "echo x > made; cat made; ls /var/log")
        .prints("x\n")
        .says("line 4: `filesystem_policy.read_only` \"/app\", \"/var/log\": not granted");
    let report = fixture.sandtree(&["policy", "show", "--policy", "../p"]).ok().stdout();
    assert!(report.contains("Not as in the tool") && !report.contains("passed_over"), "{report}");
}

#[test]
fn what_import_prints_is_the_same_policy_however_the_file_was_saved() {
    let fixture = fixture!().with_files(&[("../home/open/file", "")]);
    for (text, format) in [(&*[OPENSHELL, ENDPOINTS].concat(), "openshell"), (SRT, "srt"), (CLAUDE, "claude_code")] {
        fixture.write("theirs", text);
        let clean = shown(&fixture, &["--policy", "theirs"]);
        let printed = fixture.sandtree(&["policy", "import", "theirs"]).ok().says("note: ").stdout();
        assert!(printed.starts_with("# Line ") && !printed.contains(fixture.project.to_str().unwrap()), "{printed}");
        fixture.write("ours", &printed);
        assert_eq!(shown(&fixture, &["--policy", "ours"]), clean);
        let report = fixture.sandtree(&["policy", "import", "theirs", "--json"]).ok().json();
        assert!(report["format"] == format && report["policy"] == printed && report["reported"][0]["line"].is_u64());
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
            fixture.write("theirs", bytes);
            assert_eq!(shown(&fixture, &["--policy", "theirs"]), clean);
        }
    }
}

#[test]
fn a_refused_field_runs_nothing_and_its_draft_serves_only_once_it_is_edited() {
    let middleware = "network_middlewares:\n  guard:\n    endpoints: { include: [api.test] }\nnetwork_policy: {}\n";
    let fixture = fixture!().with_files(&[("p", &[OPENSHELL, middleware].concat())]);
    under(&fixture, "p", "echo ran")
        .refuses("policy_unsupported")
        .says("/p, line 7: `network_middlewares.guard`")
        .says("/p, line 9: `network_policy`: an unknown field")
        .says("the nearest is `network_policies`")
        .prints("");
    let draft = fixture.sandtree(&["policy", "import", "p"]).exits(1).says("refused: ").stdout();
    fixture.write("draft", &draft);
    under(&fixture, "draft", "echo ran").refuses("policy_invalid").says("`refused`").prints("");
    fixture.write("draft", draft.split_once("\n\n").unwrap().1);
    assert_eq!(shown(&fixture, &["--policy", "draft"]), ["deny_host = api.test"]);
    let report = fixture.sandtree(&["policy", "import", "p", "--json"]).exits(1).json();
    assert_eq!(report["refused"][0]["field"], "network_middlewares.guard");
}

#[test]
fn only_a_file_that_the_user_names_may_be_another_tools() {
    let fixture = fixture!().with_files(&[("sandtree.toml", CLAUDE)]);
    fixture.inside("echo ran").refuses("policy_invalid").says("sandtree policy import").prints("");
    fixture.sandtree(&["policy", "import", "absent"]).refuses("policy_missing");
}

#[test]
fn reports_do_not_keep_a_sandbox_from_being_used_again() {
    let fixture = fixture!().with_files(&[("../p", OPENSHELL)]);
    fixture.sandtree(&["create", "a", "--policy", "../p"]).ok().says("note: ");
    fixture.write("../p", OPENSHELL.replace("/app", "/other"));
    fixture.sandtree(&["run", "--name", "a", "--policy", "../p", "--", "echo", "ran"]).ok().prints("ran\n");
}

#[test]
fn a_child_gets_the_hosts_and_the_reports_of_its_own_file_only() {
    if !sandtree_testkit::has_overlay() {
        return;
    }
    let fixture = fixture!().with_files(&[("../claude", CLAUDE), ("../closed", OPENSHELL)]);
    fixture.sandtree(&["create", "a", "--policy", "../claude"]).ok().says("`sandbox.excludedCommands`");
    assert!(!fixture.sandtree(&["fork", "a", "b"]).ok().stderr().contains("excludedCommands"));
    fixture.sandtree(&["fork", "a", "c", "--policy", "../closed"]).ok().says("\"/app\"");
    let has_host = |name| shown(&fixture, &[name]).contains(&"allow_host = api.test:*".into());
    assert!(has_host("b") && !has_host("c"));
    fixture.sandtree(&["fork", "c", "d", "--policy", "../claude"]).refuses("policy_wider");
}
