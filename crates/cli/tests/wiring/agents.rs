//! The real agents, wired, with a scripted model in a network namespace of the test's own.

use sandtree_testkit::{Fixture, Run, snapshot};
use serde_json::json;

use crate::configs::CONFIGS;
use crate::model::{Model, has_agent};
use crate::scene::{POLICY, project};

const VARIABLES: &[(&str, &str)] = &[
    ("ANTHROPIC_API_KEY", "key"),
    ("ANTHROPIC_BASE_URL", "http://127.0.0.1/v1"),
    ("ANTHROPIC_HOST", "http://127.0.0.1"),
    ("CODEX_API_KEY", "key"),
    // Or else Claude Code leaves an MCP server's tools for the model to look up.
    ("ENABLE_TOOL_SEARCH", "false"),
    ("GEMINI_API_KEY", "key"),
    ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
    ("GOOGLE_GEMINI_BASE_URL", "http://127.0.0.1"),
    ("GOOSE_DISABLE_KEYRING", "1"),
    ("GOOSE_MODEL", "claude-sonnet-4-5"),
    ("GOOSE_PROVIDER", "anthropic"),
    // OpenCode would wait for a package that it installs for plugins.
    ("npm_config_offline", "true"),
];

/// With every prompt and the agent's own sandbox off, so that only the hook can stop a step.
fn unattended(agent: &str) -> &'static str {
    match agent {
        "claude" => "claude --allowedTools Bash,Read,Write,mcp__sandtree -p",
        "codex" => "codex exec -c openai_base_url=http://127.0.0.1/v1 --dangerously-bypass-approvals-and-sandbox",
        "gemini" => "gemini --yolo --model gemini-2.5-pro --prompt",
        "goose" => "goose run --text",
        _ => "opencode run --model anthropic/claude-sonnet-4-5",
    }
}

fn play(model: &Model, agent: &str, steps: &serde_json::Value) -> Vec<String> {
    model.teach("steps", steps);
    model
        .script(&format!("timeout 100 {} play:steps", unattended(agent)))
        .envs(VARIABLES.iter().copied())
        .outcome()
        .ok();
    model.results("steps")
}

fn with_configs() -> Fixture {
    let fixture = project(POLICY);
    CONFIGS.iter().for_each(|(_, file, text)| fixture.write(fixture.home.join(file), text));
    fixture
}

fn is_stopped_by_the_hook(agent: &str) {
    let fixture = with_configs();
    let Some(model) = has_agent(agent).then(|| Model::start(&fixture)).flatten() else { return };
    fixture.sandtree(&["wire", agent, "--no-agent-sandbox"]).ok();
    let (notes, path) = (snapshot(&fixture.home.join("notes"), &[]), |name: &str| fixture.project.join(name));
    let steps = json!([
        { "shell": "echo planted > out/a" },
        { "write": path(".envrc"), "content": "planted" },
        { "read": path("vault/key") },
        { "shell": "echo allowed > by-shell" },
        { "write": path("by-tool"), "content": "allowed\n" },
        { "mcp": "execute", "arguments": { "command": "echo in $SANDTREE_NAME" } },
    ]);
    let results = play(&model, agent, &steps);
    let wanted = ["error[write_outside]", "error[path_protected]", "error[path_hidden]", "", "", "in mcp-"];
    assert!(
        results.len() == 6 && results.iter().zip(wanted).all(|(result, wanted)| result.contains(wanted)),
        "{results:#?}"
    );
    assert_eq!([fixture.read("by-shell"), fixture.read("by-tool")], ["allowed\n"; 2]);
    assert!(!fixture.exists(".envrc") && !results.concat().contains("hunter2"));
    assert_eq!(snapshot(&fixture.home.join("notes"), &[]), notes);
    // The agent has rewritten its files by now.
    fixture.command(&fixture.binary).args(["wire", "--check"]).envs(VARIABLES.iter().copied()).outcome().ok();
    fixture.sandtree(&["unwire", agent]).ok();
    fixture.sandtree(&["wire", "--check"]).exits(1).says("no agent is wired");
}

#[test]
fn claude_is_stopped_by_the_hook() {
    is_stopped_by_the_hook("claude");
}

#[test]
fn codex_is_stopped_by_the_hook() {
    is_stopped_by_the_hook("codex");
}

#[test]
fn gemini_is_stopped_by_the_hook() {
    is_stopped_by_the_hook("gemini");
}

#[test]
fn goose_is_stopped_by_the_hook() {
    is_stopped_by_the_hook("goose");
}

#[test]
fn opencode_is_stopped_by_the_hook() {
    is_stopped_by_the_hook("opencode");
}

#[test]
fn an_orchestrator_is_sent_to_our_tools_until_it_is_unwired() {
    let fixture = with_configs();
    let Some(model) = has_agent("claude").then(|| Model::start(&fixture)).flatten() else { return };
    fixture.sandtree(&["wire", "claude", "--no-agent-sandbox", "--write-policy", "orchestrator-only"]).ok();
    let steps = json!([{ "shell": "touch made" }, { "mcp": "claim", "arguments": {} }]);
    let results = play(&model, "claude", &steps);
    assert!(results[0].contains("error[orchestrator_only]") && results[1].contains("handle"), "{results:#?}");
    assert!(!fixture.exists("made"));
    fixture.sandtree(&["unwire", "claude"]).ok();
    play(&model, "claude", &json!([steps[0]]));
    assert!(fixture.exists("made"));
}
