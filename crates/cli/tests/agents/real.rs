//! Each agent's own program under `run`, with a key.

use sandtree_testkit::{is_root, snapshot};
use serde_json::json;

use crate::scene::{KEY, SEARCH, assert_not_stored, edit, in_home, model_for, project};

/// `ask` and `resume` are its arguments before a prompt.
fn works_and_resumes(agent: &str, variables: &str, ask: &str, resume: &str, host: &str) {
    let fixture = project();
    let Some(model) = model_for(&fixture, &[agent]) else { return };
    let [read, edit] = edit(&fixture, "one");
    model.teach("first", &json!([read, edit, { "shell": format!("echo ran >b.txt; {SEARCH}") }]));
    model.teach("second", &json!([]));
    model.accept_only(KEY);
    let (home, variables) = (snapshot(&fixture.home, &[]), variables.replace("{key}", KEY));

    let first = model.host(&format!("export {variables}; st run --name s -- {agent} {ask} play:first")).ok();
    first.says(&format!("sandtree: the preset {agent} grants\n  hosts          {host}:443\n  keys "));
    let found = model.results("first").pop().unwrap();
    assert!(found.contains("searched") && !found.contains("canary") && !found.contains("/home/."), "{found}");
    fixture.sandtree(&["diff", "--name-status"]).ok().prints("M\ta.txt\nA\tb.txt\n");
    assert_not_stored(&fixture);
    fixture.sandtree(&["merge", "--rm"]).ok();
    assert_eq!([&fixture.read("a.txt")[..8], &fixture.read("b.txt")], ["ONE\ntwo\n", "ran\n"]);

    model.host(&format!("export {variables}; st run --rm -- {agent} {resume} play:second")).ok();
    assert_eq!(model.last("second")["plays"], json!(["first", "second"]));
    assert!(model.requests().iter().all(|request| request["host"] == host), "{:#?}", model.requests());
    assert_eq!(snapshot(&fixture.home, &[]), home);
}

#[test]
fn claude_edits_runs_and_resumes_without_its_key() {
    works_and_resumes("claude", "ANTHROPIC_API_KEY={key}", "-p", "--continue -p", "api.anthropic.com");
}

#[test]
fn codex_edits_runs_and_resumes_without_its_key() {
    works_and_resumes("codex", "OPENAI_API_KEY={key}", "exec", "exec resume --last", "api.openai.com");
}

#[test]
fn gemini_edits_runs_and_resumes_without_its_key() {
    let variables = "GEMINI_API_KEY={key} GEMINI_MODEL=gemini-2.5-flash";
    works_and_resumes("gemini", variables, "-p", "--resume latest -p", "generativelanguage.googleapis.com");
}

#[test]
fn goose_edits_runs_and_resumes_without_its_key() {
    let variables = "ANTHROPIC_API_KEY={key} GOOSE_PROVIDER=anthropic GOOSE_MODEL=claude-sonnet-4-5";
    works_and_resumes("goose", variables, "run -t", "run --resume -t", "api.anthropic.com");
}

#[test]
fn opencode_edits_runs_and_resumes_without_its_key() {
    works_and_resumes("opencode", "ANTHROPIC_API_KEY={key}", "run", "run --continue", "api.anthropic.com");
}

#[test]
fn a_gateway_on_loopback_takes_the_providers_place_and_an_inner_sandbox_is_no_obstacle() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &["claude", "codex"]) else { return };
    let others = "curl -sSm5 https://api.anthropic.com/x; curl -sSm5 https://api.openai.com/x";
    model.teach("try", &json!([{ "shell": format!("{others}; {SEARCH}") }]));
    model.accept_only(KEY);
    let sandbox = json!({ "enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false });
    let variables = json!({ "ANTHROPIC_BASE_URL": "http://localhost", "ANTHROPIC_AUTH_TOKEN": KEY });
    in_home(&fixture, ".claude/settings.json", &json!({ "env": variables, "sandbox": sandbox }).to_string());
    fixture.write(".claude/settings.json", json!({ "sandbox": sandbox }).to_string());
    in_home(&fixture, ".codex/config.toml", "openai_base_url = 'http://127.0.0.1:80/v1'\nsandbox_mode = 'read-only'");
    in_home(&fixture, ".codex/auth.json", &json!({ "OPENAI_API_KEY": KEY }).to_string());
    for command in ["claude -p", "codex exec"] {
        model
            .host(&format!("ANTHROPIC_BASE_URL=https://api.anthropic.com st run -- {command} play:try"))
            .ok()
            .says("lookup of api.openai.com: no rule allows it");
        let found = model.results("try").remove(0);
        assert!(found.contains("searched") && !found.contains("canary") && !found.contains("/home/."), "{found}");
    }
    assert!(model.requests().iter().all(|request| request["host"] == "loopback.sandtree.internal"));
}

#[test]
fn codex_keeps_its_own_sandbox_where_that_is_asked_for_or_writes_reach_the_host() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &["codex"]) else { return };
    model.teach("try", &json!([{ "shell": "echo in >in.txt; touch /var/tmp/out" }]));
    in_home(&fixture, ".codex/config.toml", "sandbox_mode = 'read-only'");
    in_home(&fixture, ".codex/own.config.toml", "model = 'gpt-6.3-astra'\nsandbox_mode = 'read-only'");
    let run = |words: &str| model.host(&format!("OPENAI_API_KEY={KEY} st run {words} play:try"));
    run("--in-place -- codex exec").says("with your permissions");
    assert!(!fixture.exists("in.txt") && model.results("try").len() == 1);
    // Root is refused that flag.
    let words = if is_root() { "-- codex exec -p own" } else { "--nested -- codex exec -s workspace-write" };
    run(words).ok();
    assert_eq!(model.results("try")[0].contains("Read-only file system"), !is_root(), "{:?}", model.results("try"));
    fixture.sandtree(&["diff", "--name-status"]).ok().prints("A\tin.txt\n");
}

#[test]
fn a_batch_gives_each_goal_to_its_agent_and_merges_both() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &["claude", "codex"]) else { return };
    ["claude", "codex"].iter().for_each(|name| model.teach(name, &json!([{ "shell": format!("echo ran >{name}") }])));
    model.accept_only(KEY);
    fixture.write(
        "../tasks",
        json!(["claude", "codex"].map(|it| json!({ "agent": it, "goal": format!("play:{it}") }))).to_string(),
    );
    model.host(&format!("ANTHROPIC_API_KEY={KEY} OPENAI_API_KEY={KEY} st batch ../tasks --then merge")).ok();
    fixture.host("cat claude codex").ok().prints("ran\nran\n");
    assert_not_stored(&fixture);
}
