//! The private copy of an agent's settings. A script stands in for the agent.

use sandtree_testkit::snapshot;
use serde_json::json;

use crate::scene::{CANARY, KEY, SEARCH, assert_not_stored, in_home, project, stand_in};

#[test]
fn settings_come_in_without_keys_or_other_projects_and_no_change_goes_back() {
    let fixture = project();
    let settings = json!({
        "model": "opus", "apiKeyHelper": format!("echo {CANARY}"), "env": { "GH_TOKEN": CANARY, "TABS": "2" },
        "permissions": { "deny": ["Bash(rm *)"], "allow": [format!("Bash(login {CANARY})")] },
    });
    let state = json!({
        "theme": "light", "hasSeenNotice": true, "unknown": CANARY, "projects": { "/other": { "history": [CANARY] } },
        "mcpServers": { "db": { "args": [CANARY] } },
    });
    in_home(&fixture, ".claude/settings.json", &settings.to_string());
    in_home(&fixture, ".claude.json", &state.to_string());
    for file in ["projects/other/1.jsonl", "history.jsonl", "backups/.claude.json.backup"] {
        in_home(&fixture, &format!(".claude/{file}"), CANARY);
    }
    in_home(&fixture, ".claude/CLAUDE.md", "be brief\n");
    in_home(&fixture, "dots/skills/a/SKILL.md", "a skill\n");
    fixture.host("ln -s ~/dots/skills ~/.claude/skills").ok();
    let change = "for file in CLAUDE.md skills/a/SKILL.md settings.json; do echo more >>~/.claude/$file; done";
    let shell = stand_in(&fixture, "claude", &format!("eval \"$SCRIPT\"; {change}"));
    let home = snapshot(&fixture.home, &[]);
    let run = |script: &str| {
        in_home(&fixture, "../script", script);
        fixture
            .host(&format!("{shell} ANTHROPIC_API_KEY={KEY} st run --env \"SCRIPT=$(cat ../script)\" -- claude"))
            .ok()
    };
    let told = run(&format!("cd ~/.claude; cat CLAUDE.md skills/a/SKILL.md; {SEARCH}"));
    told.prints("be brief\na skill\nsearched\n").says("sandtree: no changes");
    let settings = run("cat ~/.claude/settings.json").json();
    assert_eq!(settings["model"], "opus");
    assert_eq!(
        [&settings["env"], &settings["permissions"]],
        [&json!({ "TABS": "2" }), &json!({ "deny": ["Bash(rm *)"] })]
    );
    let state = run("cat ~/.claude.json").json();
    assert_eq!([&state["theme"], &state["hasSeenNotice"]], [&json!("light"), &json!(true)]);
    assert_eq!(Vec::from_iter(state["mcpServers"].as_object().unwrap().keys()), ["sandtree"]);
    run("touch ~/notes").says("it wrote to its private home");
    assert_not_stored(&fixture);
    assert_eq!(snapshot(&fixture.home, &[]), home);
}

#[test]
fn settings_are_found_where_a_variable_or_a_link_has_moved_them() {
    let fixture = project();
    let shell = stand_in(
        &fixture,
        "codex",
        "grep '\"model\"' ~/.codex/config.toml; cat ~/.codex/skills/a; echo \"[$CODEX_HOME]\"",
    );
    in_home(&fixture, "../moved/config.toml", "# mine\nmodel = 'm'\n[mcp_servers.db]\ncommand = 'db'");
    in_home(&fixture, "../moved/skills/a", "skill\n");
    let wanted = "\"model\" = \"m\"\nskill\n[]\n";
    fixture.host(&format!("{shell} CODEX_HOME=$(realpath ../moved) st run -- codex")).ok().prints(wanted);
    fixture.host(&format!("{shell} ln -s $(realpath ../moved) ~/.codex; st run -- codex")).ok().prints(wanted);
    fixture.host(&format!("{shell} st run --copying always -- codex")).ok().prints(wanted);
}

#[test]
fn settings_that_cannot_be_used_are_named_and_not_quoted() {
    let fixture = project();
    let shell = stand_in(&fixture, "claude", "ls -A ~/.claude");
    let run = |before: &str, flags: &str| {
        let outcome = fixture.host(&format!("{shell} {before} st run {flags} -- claude"));
        assert!(!outcome.stderr().contains(CANARY), "{outcome}");
        outcome
    };
    run(&format!("ANTHROPIC_BASE_URL=https://me:{CANARY}@gate.test"), "").refuses("agent_settings_invalid");
    in_home(&fixture, ".claude/CLAUDE.md", &"long\n".repeat(300_000));
    run("", "").refuses("agent_settings_invalid").says("CLAUDE.md is the largest");
    assert!(!run("", "--hide ~/.claude/CLAUDE.md").ok().stdout().contains("CLAUDE.md"));
    run("", "--hide ~/.claude").says("is hidden, and so are the agent's settings there");
    in_home(&fixture, ".claude/settings.json", &format!("{{\n\"env\": \"{CANARY}"));
    run("", "").refuses("agent_settings_invalid").says("settings.json, at line 2");
    fixture.host("rm ~/.claude/settings.json; mkfifo ~/.claude/settings.json").ok();
    run("", "").exits(125).says("not a regular file");
}

#[test]
fn the_scripts_that_settings_name_come_too_with_no_key_in_them() {
    let fixture = project();
    let shell =
        stand_in(&fixture, "claude", &format!("~/.claude/line; cat ~/.claude/more.md; ls ~/.claude/*.log; {SEARCH}"));
    let command = "\"$HOME/.claude/line\" <~/.claude/.credentials.json >>~/.claude/all.log";
    let settings = json!({ "statusLine": { "command": command }, "env": { "AWS_BEARER_TOKEN_BEDROCK": CANARY } });
    in_home(&fixture, ".claude/settings.json", &settings.to_string());
    in_home(&fixture, ".claude/line", &format!("#!/bin/sh\necho ran {KEY}"));
    in_home(&fixture, ".claude/more.md", "more\n");
    in_home(&fixture, ".claude/all.log", "old\n");
    in_home(&fixture, ".claude/.credentials.json", &json!({ "other": CANARY }).to_string());
    let told = fixture.host(&format!("{shell} st run -- claude")).ok().prints("ran left-out\nmore\nsearched\n");
    told.says("  left out       AWS_BEARER_TOKEN_BEDROCK\n");
}

#[test]
fn a_word_for_a_local_servers_key_is_no_secret() {
    let fixture = project();
    let shell =
        stand_in(&fixture, "claude", "echo $ANTHROPIC_AUTH_TOKEN | cut -c-8; grep -s _TOKEN ~/.claude/settings.json");
    let run = |before: &str| {
        fixture.host(&format!("{shell} ANTHROPIC_BASE_URL=http://localhost:1 {before} st run -- claude"))
    };
    run("ANTHROPIC_AUTH_TOKEN=ollama").prints("ollama\n");
    run("ANTHROPIC_AUTH_TOKEN=sk-1234").prints("sandtree\n");
    in_home(&fixture, ".claude/settings.json", r#"{"env": {"ANTHROPIC_AUTH_TOKEN": "test"}}"#);
    assert!(run("").ok().stdout().contains(": \"test\""));
}
