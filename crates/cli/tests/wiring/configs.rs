//! `wire` and `unwire` on the user's files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sandtree_testkit::{Fixture, Run, fixture, is_root, snapshot};
use sandtree_wiring::without_wiring;
use serde_json::{Value, json};

use crate::scene::AGENTS;

/// Each agent's files as a user may keep them.
pub const CONFIGS: &[(&str, &str, &str)] = &[
    (
        "claude",
        ".claude/settings.json",
        "{\n\t\"sandbox\" : {\"enabled\":false},\n\t\"hooks\": {\"PreToolUse\": [{\"hooks\": [{\"type\": \"command\", \"command\": \"true\"}]}]}\n}",
    ),
    ("claude", ".claude.json", "{\"numStartups\":1.50,\"mcpServers\":{},\"z\":\"\\u00e9\"}"),
    (
        "codex",
        ".codex/config.toml",
        "# mine\nsandbox_mode   = 'danger-full-access'  # mine too\n\n[tui] # mine\nanimations = false\n\n# mine, at the end\n",
    ),
    (
        "gemini",
        ".gemini/settings.json",
        "// mine\r\n{\r\n  \"security\": { /* mine */ \"auth\": {\"selectedType\": \"gemini-api-key\"} } // mine\r\n}\r\n",
    ),
    (
        "goose",
        ".config/goose/config.yaml",
        "# mine\nextensions:\n    todo:  # mine\n        enabled: false\n        type: platform\n        name: todo\n\n# mine\nGOOSE_MODE: auto",
    ),
    ("opencode", ".config/opencode/opencode.jsonc", "{\n    // mine\n    \"autoupdate\": false, /* mine */\n}\n"),
];

pub fn with_configs() -> Fixture {
    let fixture = fixture!();
    CONFIGS.iter().for_each(|(_, file, text)| fixture.write(fixture.home.join(file), text));
    fixture
}

fn json_in(fixture: &Fixture, file: &str) -> Value {
    serde_json::from_str(&fixture.read(fixture.home.join(file))).unwrap()
}

#[test]
fn unwire_gives_back_every_byte_and_wire_keeps_every_comment() {
    let fixture = with_configs();
    let home = || snapshot(&fixture.home, &[]);
    let before = home();
    for agent in AGENTS {
        assert!(fixture.sandtree(&["wire", agent, "--dry-run"]).ok().stdout().contains(".sandtree = {"));
        assert_eq!(home(), before);
        fixture.sandtree(&["wire", agent, "--write-policy", "orchestrator-only"]).ok();
        fixture.sandtree(&["wire", agent]).ok().says("this ends orchestrator-only");
        for (_, file, text) in CONFIGS.iter().filter(|(owner, ..)| *owner == agent) {
            let now = fixture.read(fixture.home.join(file));
            assert!(now.contains("sandtree") && !now.contains("orchestrator-only"), "{now}");
            assert_eq!(now.matches("mine").count(), text.matches("mine").count(), "{now}");
            assert!(!text.contains('\r') || now.matches('\n').count() == now.matches("\r\n").count(), "{now:?}");
        }
        let wired = home();
        let again = fixture.sandtree(&["wire", agent, "--json"]).ok().json();
        assert!(again["files"] == json!([]) && !again["notes"].to_string().contains("orchestrator"), "{again}");
        fixture.sandtree(&["unwire", agent, "--dry-run"]).ok();
        assert_eq!(home(), wired);
        fixture.sandtree(&["unwire", agent]).ok();
        assert_eq!(home(), before, "{agent}");
        fixture.sandtree(&["unwire", agent]).ok().says("was not wired");
    }
}

#[test]
fn unwire_removes_the_files_and_folders_that_wire_made() {
    let fixture = fixture!();
    let before = snapshot(&fixture.home, &[]);
    for agent in AGENTS {
        fixture.host(&format!("cd; \"$SANDTREE\" wire {agent}")).ok();
        assert_ne!(snapshot(&fixture.home, &[]), before);
        fixture.sandtree(&["unwire", agent]).ok();
        assert_eq!(snapshot(&fixture.home, &[]), before, "{agent}");
    }
}

#[test]
fn edits_since_wire_survive_unwire() {
    let fixture = with_configs();
    let edit = |text: &str| text.replace("mine", "ours").replace("\"true\"", "\"date\"").replace("1.50", "2");
    for (agent, file, text) in CONFIGS {
        let path = fixture.home.join(file);
        fixture.sandtree(&["wire", agent]).ok();
        fixture.write(&path, edit(&fixture.read(&path)));
        fixture.sandtree(&["unwire", agent]).ok();
        let packed = |text: &str| text.replace(char::is_whitespace, "").replace('\'', "\"");
        assert_eq!(packed(&fixture.read(&path)), packed(&edit(text)));
    }
    // A setting that the user has changed since is theirs, and so is what they have put beside ours.
    fixture.sandtree(&["wire", "claude"]).ok();
    let mut settings = json_in(&fixture, ".claude/settings.json");
    settings["sandbox"]["failIfUnavailable"] = false.into();
    settings["hooks"]["PreToolUse"][1]["hooks"].as_array_mut().unwrap().push(json!({ "command": "new" }));
    fixture.write(fixture.home.join(".claude/settings.json"), settings.to_string());
    fixture.sandtree(&["unwire", "claude"]).ok();
    let settings = json_in(&fixture, ".claude/settings.json");
    assert_eq!(settings["sandbox"], json!({ "enabled": false, "failIfUnavailable": false }));
    assert_eq!(settings["hooks"]["PreToolUse"][1], json!({ "hooks": [{ "command": "new" }] }));
}

#[test]
fn codex_goes_on_trusting_a_hook_that_came_after_ours() {
    let fixture = fixture!();
    let file = fixture.home.join(".codex/config.toml");
    let theirs = |place: u8| {
        let state = format!("[hooks.state.\"{}:pre_tool_use:{place}:0\"]\ntrusted_hash = \"theirs\"\n", file.display());
        ["[[hooks.PreToolUse]]\nhooks = [{ command = \"true\" }]\n".into(), state]
    };
    fixture.sandtree(&["wire", "codex"]).ok().says("marked as trusted");
    fixture.write(&file, fixture.read(&file) + &theirs(1).concat());
    fixture.sandtree(&["unwire", "codex"]).ok();
    let left = theirs(0).iter().fold(fixture.read(&file), |text, table| {
        assert!(text.contains(table), "{text}");
        text.replace(table, "")
    });
    assert_eq!(left.trim(), "");
}

#[test]
fn a_link_stays_a_link_and_a_mode_stays() {
    let fixture = fixture!();
    fixture
        .host("cd; mkdir dots .codex; echo '# mine' > dots/c; chmod 640 dots/c; ln -s ../dots/c .codex/config.toml")
        .ok();
    let before = snapshot(&fixture.home, &[]);
    fixture.sandtree(&["wire", "codex"]).ok();
    let target = fixture.home.join("dots/c");
    assert!(fixture.home.join(".codex/config.toml").is_symlink() && fixture.read(&target).contains("hook codex"));
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    fixture.sandtree(&["unwire", "codex"]).ok();
    assert_eq!(snapshot(&fixture.home, &[]), before);
}

#[test]
fn the_variables_that_move_a_config_are_followed() {
    let (fixture, variables) =
        (fixture!(), ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "GOOSE_PATH_ROOT", "XDG_CONFIG_HOME"]);
    let before = snapshot(&fixture.home, &[]);
    let files =
        [".claude.json", "config.toml", ".gemini/settings.json", "config/config.yaml", "opencode/opencode.json"];
    for ((agent, variable), file) in AGENTS.into_iter().zip(variables).zip(files) {
        let moved = fixture.root.join(agent);
        fixture.command(&fixture.binary).args(["wire", agent]).env(variable, &moved).outcome().ok();
        assert!(fixture.read(moved.join(file)).contains("sandtree"));
    }
    assert_eq!(snapshot(&fixture.home, &[]), before);
}

#[test]
fn the_agents_sandbox_gets_the_users_own_rules_and_is_never_loosened() {
    let fixture = fixture!().with_files(&[("sandtree.toml", "hide = '~/of-the-project'")]);
    let rules =
        "write_through = '~/out'\nhide = ['~/diary', '.env']\nallow_host = ['*.example.com', 'db.example.org:5432']";
    fixture.write(fixture.home.join(".config/sandtree/config.toml"), rules);
    fixture.write(fixture.home.join(".codex/config.toml"), "sandbox_mode = 'read-only'\n");
    fixture.host("\"$SANDTREE\" wire claude && \"$SANDTREE\" wire codex").ok();
    let wanted = json!({
        "enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false, "autoAllowBashIfSandboxed": false,
        "filesystem": { "allowWrite": [fixture.home.join("out")], "denyRead": [fixture.home.join("diary")] },
        "network": { "allowedDomains": ["*.example.com"] },
    });
    assert_eq!(json_in(&fixture, ".claude/settings.json")["sandbox"], wanted);
    assert!(fixture.read(fixture.home.join(".codex/config.toml")).starts_with("sandbox_mode = 'read-only'\n"));
    fixture.sandtree(&["wire", "claude", "--no-agent-sandbox"]).ok();
    assert_eq!(json_in(&fixture, ".claude/settings.json").get("sandbox"), None);
}

#[test]
fn a_config_that_cannot_be_edited_leaves_all_as_it_was() {
    for (agent, file, text) in [
        ("claude", ".claude.json", "{\"a\": }"),
        ("claude", ".claude.json", "{\"mcpServers\": {}, \"mcpServers\": {}}"),
        ("claude", ".claude/settings.json", "{\"hooks\": []}"),
        ("codex", ".codex/config.toml", "a = \n"),
        ("goose", ".config/goose/config.yaml", "a: &a {}\nextensions: *a\n"),
        ("opencode", ".config/opencode/plugins/sandtree.js", "// mine\n"),
    ] {
        let fixture = fixture!();
        fixture.write(fixture.home.join(file), text);
        let before = snapshot(&fixture.home, &[]);
        fixture.sandtree(&["wire", agent]).refuses("config_invalid").says(file);
        assert_eq!(snapshot(&fixture.home, &[]), before);
    }
}

#[test]
fn unusual_layouts_are_wired_and_cleaned() {
    let yaml = [
        "",
        "# a\n",
        "{}",
        "extensions:\n",
        "extensions: {} # a\nb: 1\n",
        "---\né: ü\nextensions: {a: {b: 1}}\n",
        "extensions:\n  a:\n    b: |\n      c\n\n    d:\n    - e\nf:\n",
    ];
    let toml = [
        "hooks = {}\nmcp_servers = { a = { command = 'b' } }",
        "mcp_servers.a.command = 'b'\n[hooks]\nPreToolUse = []\n",
        "\u{feff}[a]\r\n",
    ];
    let json = ["", "// a", "\u{feff}{}", "{\"hooks\":null}"];
    let kinds = [
        ("goose", ".config/goose/config.yaml", &yaml[..]),
        ("codex", ".codex/config.toml", &toml),
        ("gemini", ".gemini/settings.json", &json),
    ];
    let fixture = fixture!();
    for (agent, file, text) in
        kinds.iter().flat_map(|(agent, file, texts)| texts.iter().map(move |text| (agent, file, text)))
    {
        let path = fixture.home.join(file);
        fixture.write(&path, text);
        fixture.sandtree(&["wire", agent]).ok();
        let wired = fixture.read(&path);
        fixture.write(&path, wired.clone() + if text.contains('\r') { "\r\n" } else { "\n" });
        fixture.sandtree(&["unwire", agent]).ok();
        assert!(wired.contains("sandtree") && !fixture.read(&path).contains("sandtree"), "{text}");
    }
}

#[test]
fn the_wiring_can_be_taken_out_with_no_record() {
    let fixture = with_configs();
    AGENTS.iter().for_each(|agent| drop(fixture.sandtree(&["wire", agent]).ok()));
    let stripped =
        |agent, file: &str| without_wiring(agent, Path::new(file), &fs::read(fixture.home.join(file)).unwrap());
    for (agent, file, text) in CONFIGS {
        let left = String::from_utf8(stripped(agent, file).unwrap()).unwrap();
        assert!(!["sandtree", "andbox", "state"].iter().any(|ours| left.contains(ours)), "{left}");
        assert!(left.contains(if text.contains("mine") { "mine" } else { "{" }), "{left}");
        assert_eq!(without_wiring(agent, Path::new(file), text.as_bytes()).unwrap(), text.as_bytes());
    }
    assert_eq!(stripped("opencode", ".config/opencode/plugins/sandtree.js"), None);
    assert_eq!(stripped("goose", ".agents/plugins/sandtree/hooks/hooks.json"), None);
    fs::remove_dir_all(&fixture.state).unwrap();
    AGENTS.iter().for_each(|agent| drop(fixture.sandtree(&["unwire", agent]).ok().says("no record")));
    fixture.host("grep -r sandtree ~").exits(1);
}

#[test]
fn a_dry_run_fails_on_a_read_only_config_as_the_real_one_does() {
    let fixture = with_configs();
    // Root would write whatever the mode.
    let plain = if is_root() { "setpriv --bounding-set -dac_override --inh-caps -dac_override" } else { "" };
    let wire = |flag: &str| fixture.host(&format!("{plain} \"$SANDTREE\" wire codex {flag}"));
    for path in ["~/.codex/config.toml", "~/.codex"] {
        fixture.host(&format!("chmod a-w {path}")).ok();
        let outcomes = ["--dry-run", ""].map(wire);
        fixture.host(&format!("chmod u+w {path}")).ok();
        for outcome in outcomes {
            outcome.refuses("permission_denied");
        }
        wire("--dry-run").ok();
    }
}
