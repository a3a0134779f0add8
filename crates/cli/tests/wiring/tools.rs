//! Each agent's protocol, and its own tools for files.

use serde_json::{Value, json};

use crate::scene::{AGENTS, POLICY, ask, feed, hook, project, request, verdict};

fn shell_of(agent: &str) -> &'static str {
    match agent {
        "gemini" => "run_shell_command",
        "goose" => "developer__shell",
        "opencode" => "bash",
        _ => "Bash",
    }
}

#[test]
fn each_agent_is_answered_in_its_own_terms_and_never_with_an_allow() {
    let fixture = project(POLICY);
    for agent in AGENTS {
        let run = |command: &str| {
            let input = request(agent, &fixture.project, shell_of(agent), &json!({ "command": command }));
            feed(&mut hook(&fixture, agent), &input)
        };
        let (denied, passed) = (run("git push"), run("git status"));
        let answer: Value = serde_json::from_slice(&denied.stdout).unwrap();
        let reason = String::from_utf8_lossy(&denied.stderr).trim_end().to_owned();
        let wanted = match agent {
            "claude" | "codex" => json!({ "hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason,
            }}),
            "goose" => json!({ "decision": "block", "reason": reason }),
            _ => json!({ "decision": "deny", "reason": reason }),
        };
        assert_eq!((verdict(&denied), answer), ("command_denied".into(), wanted));
        let quiet = if agent == "opencode" { "{\"decision\":\"pass\"}\n" } else { "" };
        assert_eq!(
            (verdict(&passed), &passed.stdout[..], &passed.stderr[..]),
            ("pass".into(), quiet.as_bytes(), &[][..])
        );
    }
}

#[test]
fn the_tools_for_files_are_judged_as_commands_are() {
    let fixture = project(POLICY);
    let patch = |header: &str| format!("*** Begin Patch\n*** Add File: a\n+a\n*** {header}: @@\n*** End Patch");
    let writes = [
        ("claude", "Write", json!({ "file_path": "@@" })),
        ("claude", "Edit", json!({ "file_path": "@@" })),
        ("claude", "NotebookEdit", json!({ "notebook_path": "@@" })),
        ("claude", "Monitor", json!({ "command": "touch @@" })),
        ("codex", "apply_patch", json!({ "command": patch("Update File") })),
        ("codex", "apply_patch", json!({ "command": patch("Move to") })),
        ("codex", "Bash", json!({ "command": format!("apply_patch <<'EOF'\n{}\nEOF", patch("Delete File")) })),
        ("codex", "shell", json!({ "command": ["bash", "-lc", "touch @@"] })),
        ("gemini", "replace", json!({ "file_path": "@@" })),
        ("gemini", "run_shell_command", json!({ "command": "touch ../@@", "dir_path": "src" })),
        ("goose", "developer__text_editor", json!({ "command": "write", "path": "@@" })),
        ("opencode", "edit", json!({ "filePath": "@@" })),
        ("opencode", "apply_patch", json!({ "patchText": patch("Add File") })),
    ];
    let reads = [
        ("claude", "Read", json!({ "file_path": "@@" })),
        ("claude", "Grep", json!({ "pattern": "a", "path": "@@" })),
        ("claude", "Glob", json!({ "pattern": "*", "path": "@@" })),
        ("claude", "mcp__files__read", json!({ "path": "@@" })),
        ("codex", "view_image", json!({ "path": "@@" })),
        ("gemini", "read_many_files", json!({ "include": ["src/*.rs", "@@"] })),
        ("goose", "developer__text_editor", json!({ "command": "view", "path": "@@" })),
        ("opencode", "read", json!({ "filePath": "@@" })),
    ];
    let written = [
        ("out/a", "write_outside"),
        (".mcp.json", "path_protected"),
        ("migrations/2", "path_read_only"),
        ("a", "pass"),
    ];
    let read =
        [("alias", "path_hidden"), ("~/.ssh", "path_hidden"), ("out/../vault", "path_hidden"), (".mcp.json", "pass")];
    for (tools, paths) in [(&writes[..], written), (&reads[..], read)] {
        for ((agent, tool, input), (path, wanted)) in tools.iter().flat_map(|tool| paths.map(|path| (tool, path))) {
            let input = serde_json::from_str(&input.to_string().replace("@@", path)).unwrap();
            assert_eq!(ask(&fixture, agent, tool, &input), wanted, "{agent} {tool} {input}");
        }
    }
    let grep = |input: Value| ask(&fixture, "claude", "Grep", &input);
    assert_eq!([grep(json!({})), grep(json!({ "glob": "*.{rs,pem}" }))], ["path_hidden"; 2]);
    assert_eq!(["*.rs,*.pem", "*.rs,*.md"].map(|glob| grep(json!({ "glob": glob }))), ["path_hidden", "pass"]);
    assert_eq!([grep(json!({ "glob": "**/*.{rs,md}" })), grep(json!({ "type": "rust" }))], ["pass"; 2]);
}

#[test]
fn an_agent_keeps_its_plans_and_memories() {
    let fixture = project(POLICY);
    let write = |path: &str| ask(&fixture, "claude", "Write", &json!({ "file_path": format!("~/.claude/{path}") }));
    assert_eq!(["plans/a.md", "projects/p/memory/a.md"].map(write), ["pass"; 2]);
    assert_eq!(["plans/../settings.json", "projects/p/a.jsonl", "commands/a.md"].map(write), ["wiring_protected"; 3]);
}

#[test]
fn the_model_cannot_choose_another_project() {
    let fixture = project(POLICY);
    fixture.host("git init -q ~/notes").ok();
    let (other, touch) = (fixture.home.join("notes"), json!({ "command": "touch b" }));
    // Claude Code runs its hooks wherever its shell has gone.
    let claude = |start| {
        let input = request("claude", &other, "Bash", &touch);
        verdict(&feed(hook(&fixture, "claude").current_dir(&other).env("CLAUDE_PROJECT_DIR", start), &input))
    };
    let codex =
        |start| verdict(&feed(hook(&fixture, "codex").current_dir(start), &request("codex", &other, "Bash", &touch)));
    assert_eq!([claude(&fixture.project), codex(&fixture.project)], ["write_outside"; 2]);
    assert_eq!([claude(&other), codex(&other)], ["pass"; 2]);
    let (src, init) = (fixture.project.join("src"), |command| json!({ "command": command }));
    let in_src = |command| {
        verdict(&feed(hook(&fixture, "codex").current_dir(&src), &request("codex", &src, "Bash", &init(command))))
    };
    assert_eq!(["git init", "git init inner"].map(in_src), ["wiring_protected", "pass"]);
}

#[test]
fn with_orchestrator_only_the_agents_own_tools_only_read() {
    let fixture = project(POLICY);
    let run = |agent: &str, tool: &str, input: Value| {
        let input = request(agent, &fixture.project, tool, &input);
        feed(hook(&fixture, agent).args(["--write-policy", "orchestrator-only"]), &input)
    };
    for agent in AGENTS {
        let denied = run(agent, shell_of(agent), json!({ "command": "ls" }));
        assert_eq!(verdict(&denied), "orchestrator_only");
        assert!(String::from_utf8_lossy(&denied.stderr).contains("execute, write_file and edit_file"));
    }
    assert_eq!(verdict(&run("claude", "Write", json!({ "file_path": "a" }))), "orchestrator_only");
    assert_eq!(verdict(&run("claude", "EnterWorktree", json!({}))), "orchestrator_only");
    assert_eq!(ask(&fixture, "claude", "EnterWorktree", &json!({})), "pass");
    assert_eq!(verdict(&run("claude", "Write", json!({ "file_path": "~/.claude/plans/a.md" }))), "pass");
    assert_eq!(verdict(&run("claude", "Read", json!({ "file_path": "src/lib.rs" }))), "pass");
    assert_eq!(verdict(&run("claude", "mcp__sandtree__write_file", json!({ "path": ".mcp.json" }))), "pass");
    assert_eq!(verdict(&run("gemini", "mcp_sandtree_execute", json!({ "command": "rm ~/a $UNSET" }))), "pass");
    let tasks = json!({ "tasks": [{ "command": "ls" }, { "command": "git push" }] });
    assert_eq!(verdict(&run("goose", "sandtree__delegate_task", tasks)), "command_denied");
}

#[test]
fn the_temporary_folder_of_claudes_sandbox_is_known_while_that_is_on() {
    let fixture = project(POLICY);
    let run = |agent: &str| {
        let input = request(agent, &fixture.project, "Bash", &json!({ "command": "echo > $TMPDIR/a" }));
        verdict(&feed(hook(&fixture, agent).env_remove("TMPDIR"), &input))
    };
    assert_eq!(run("claude"), "command_unclear");
    fixture.sandtree(&["wire", "claude"]).ok();
    assert_eq!(["claude", "codex"].map(run), ["pass", "command_unclear"]);
    fixture.write(".claude/settings.local.json", r#"{"sandbox": {"enabled": false}}"#);
    assert_eq!(run("claude"), "command_unclear");
}
