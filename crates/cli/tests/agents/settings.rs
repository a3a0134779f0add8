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
