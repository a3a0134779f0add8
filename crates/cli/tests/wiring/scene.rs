//! A project with a policy, and a way to ask the hook about it.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use sandtree_testkit::{Fixture, fixture};
use serde_json::{Value, json};

pub const AGENTS: [&str; 5] = ["claude", "codex", "gemini", "goose", "opencode"];

pub const POLICY: &str = r#"
hide = [".env", "vault", "*.pem"]
read_only = ["migrations"]
protect = ["deploy/*.sh"]
deny_command = ["git push", "npm publish"]
"#;

pub fn project(policy: &str) -> Fixture {
    let files = [
        ("sandtree.toml", policy),
        (".gitignore", ".env\ntarget\nnode_modules\n"),
        (".env", "KEY=hunter2\n"),
        (".mcp.json", "{}\n"),
        ("vault/key", "hunter2\n"),
        ("certs/tls.pem", "hunter2\n"),
        ("migrations/1.sql", "select 1;\n"),
        ("deploy/run.sh", "true\n"),
        ("src/main.rs", "fn main() {}\n"),
        ("src/lib.rs", "\n"),
        ("target/out", "\n"),
        ("node_modules/a/.idea/x", "\n"),
    ];
    let fixture = fixture!().with_files(&files).committed();
    fixture.write(fixture.home.join("notes/a"), "mine\n");
    fixture.write(fixture.home.join(".ssh/id_ed25519"), "hunter2\n");
    fixture.host("ln -s .env alias && ln -s ~/notes out").ok();
    fixture
}

pub fn hook(fixture: &Fixture, agent: &str) -> Command {
    let mut command = fixture.command(&fixture.binary);
    command.args(["hook", agent]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn feed(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    // It may answer before it has read all.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// As the agent itself sends it.
pub fn request(agent: &str, cwd: &Path, tool: &str, input: &Value) -> Vec<u8> {
    let mut request = match agent {
        "goose" => json!({ "event": "PreToolUse", "working_dir": cwd }),
        "gemini" => json!({ "hook_event_name": "BeforeTool", "cwd": cwd }),
        "opencode" => json!({ "hook_event_name": "tool.execute.before", "cwd": cwd }),
        _ => json!({ "hook_event_name": "PreToolUse", "cwd": cwd }),
    };
    (request["tool_name"], request["tool_input"]) = (tool.into(), input.clone());
    request.to_string().into()
}

/// The code of the denial, or "pass".
#[track_caller]
pub fn verdict(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => "pass".into(),
        Some(2) if said.contains("error[") && said.contains("\nhint: ") => {
            said.split(['[', ']']).nth(1).unwrap().into()
        }
        _ => panic!("{output:?}"),
    }
}

pub fn ask(fixture: &Fixture, agent: &str, tool: &str, input: &Value) -> String {
    verdict(&feed(&mut hook(fixture, agent), &request(agent, &fixture.project, tool, input)))
}

/// Each of `scripts` gets that verdict.
#[track_caller]
pub fn expect(fixture: &Fixture, wanted: &str, scripts: &[&str]) {
    let wrong = |script: &&str| {
        let input = request("claude", &fixture.project, "Bash", &json!({ "command": script }));
        let output = feed(&mut hook(fixture, "claude"), &input);
        (verdict(&output) != wanted).then(|| format!("{script}\n    {}", String::from_utf8_lossy(&output.stderr)))
    };
    let wrong = Vec::from_iter(scripts.iter().filter_map(wrong));
    assert!(wrong.is_empty(), "not {wanted}:\n{}", wrong.join("\n"));
}

/// Each of `scripts` is denied with `bad` in place of its `@@`, and passes with `good` there.
#[track_caller]
pub fn contrast(fixture: &Fixture, code: &str, [bad, good]: [&str; 2], scripts: &[&str]) {
    for (wanted, word) in [(code, bad), ("pass", good)] {
        let scripts = Vec::from_iter(scripts.iter().map(|script| script.replace("@@", word)));
        expect(fixture, wanted, &Vec::from_iter(scripts.iter().map(String::as_str)));
    }
}
