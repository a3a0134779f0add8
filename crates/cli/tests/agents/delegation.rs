//! Agents that hand goals to agents, through the MCP server that their preset gives them.

use serde_json::json;

use crate::scene::{KEY, edit, model_for, project};

/// `command` orchestrates, and the two others each change a line of one file.
fn two_changes_merge(command: &str, helpers: [&str; 2]) {
    let fixture = project();
    let Some(model) = model_for(&fixture, &[command.split(' ').next().unwrap(), helpers[0], helpers[1]]) else {
        return;
    };
    let look = json!({ "shell": "grep -c '[A-Z]' a.txt; grep -rsl -D skip 'play:lea[d]' ~ /tmp; echo looked" });
    for (name, line) in [("top", "one"), ("end", "seven")] {
        let [read, edit] = edit(&fixture, line);
        model.teach(name, &json!([read, edit, look]));
    }
    let task = |name: &str, agent| json!({ "name": name, "agent": agent, "goal": format!("--first, play:{name}") });
    let merge = |name| json!({ "mcp": "merge", "arguments": { "sandbox": name } });
    let tasks = json!({ "tasks": [task("top", helpers[0]), task("end", helpers[1])] });
    model.teach("lead", &json!([{ "mcp": "delegate_task", "arguments": tasks }, merge("top"), merge("end"), look]));
    model.accept_only(KEY);

    let keys = ["ANTHROPIC", "OPENAI", "GEMINI"].map(|provider| format!("{provider}_API_KEY={KEY}")).join(" ");
    let models = "GEMINI_MODEL=gemini-2.5-flash GOOSE_PROVIDER=anthropic GOOSE_MODEL=claude-sonnet-4-5";
    let run = format!("st run --name lead --agent {} --agent {} -- {command} play:lead", helpers[0], helpers[1]);
    model.host(&format!("export {keys} {models}; {run}")).ok();
    let told = model.results("lead");
    assert!(told[0].contains("played top") && told[0].contains("played end"), "{told:#?}");
    // Each saw only its own change, and only the orchestrator has its conversation.
    assert!(told[3].contains("/home/."), "{told:#?}");
    for found in ["top", "end"].map(|name| model.results(name).pop().unwrap().replace("\\n", "\n")) {
        assert!(found.contains("1\nlooked"), "{found}");
    }
    fixture.sandtree(&["merge", "lead"]).ok();
    assert_eq!(fixture.read("a.txt"), "ONE\ntwo\nthree\nfour\nfive\nsix\nSEVEN\n");
}

#[test]
fn claude_has_itself_and_goose_change_one_file() {
    two_changes_merge("claude -p", ["claude", "goose"]);
}

#[test]
fn codex_has_itself_and_claude_change_one_file() {
    two_changes_merge("codex exec", ["codex", "claude"]);
}

#[test]
fn goose_has_gemini_and_opencode_change_one_file() {
    two_changes_merge("goose run -t", ["gemini", "opencode"]);
}
