//! `wire --check`.

use sandtree_testkit::{Fixture, fixture};
use serde_json::json;

use crate::scene::AGENTS;

fn wired(agent: &str) -> Fixture {
    let fixture = fixture!().with_files(&[("sandtree.toml", "hide = '.env'\n")]);
    let trusted = json!({ fixture.project.to_str().unwrap(): "TRUST_FOLDER" });
    fixture.write(fixture.home.join(".gemini/trustedFolders.json"), trusted.to_string());
    fixture.sandtree(&["wire", agent]).ok();
    fixture
}

/// Each subject that is not in order, with its verdict.
fn faults(fixture: &Fixture) -> Vec<String> {
    let outcome = fixture.sandtree(&["wire", "--check", "--json"]);
    let report = outcome.json();
    let findings = report["agents"][0]["findings"].as_array().unwrap().iter().filter(|found| found["verdict"] != "ok");
    let mut faults =
        Vec::from_iter(findings.map(|found| format!("{} {}", found["subject"], found["verdict"]).replace('"', "")));
    faults.dedup();
    assert_eq!(report["ok"], faults.is_empty());
    outcome.exits(i32::from(!faults.is_empty()));
    faults
}

#[test]
fn a_wired_agent_denies_the_probe_and_no_other_passes() {
    for agent in AGENTS {
        let fixture = wired(agent);
        assert!(fixture.sandtree(&["wire", "--check"]).ok().stdout().contains("was denied"));
        fixture.sandtree(&["unwire", agent]).ok();
        fixture.sandtree(&["wire", "--check"]).exits(1).says("no agent is wired");
        fixture.sandtree(&["wire", "--check", agent]).exits(1);
    }
}

#[test]
fn whatever_leaves_the_wiring_idle_is_a_failure() {
    for (agent, change, fault) in [
        ("claude", "sed -i 's/exit 2/exit 0/' ~/.claude/settings.json", "probe failed"),
        ("claude", "sed -i 's/\"hooks\": \\[/\"matcher\": \"Bash\", &/' ~/.claude/settings.json", "hook failed"),
        ("claude", "sed -i 's/\"timeout\": 30/\"timeout\": 1/' ~/.claude/settings.json", "hook failed"),
        ("claude", "echo '// Claude Code reads no comments' >> ~/.claude/settings.json", "hook failed"),
        ("claude", "mkdir .claude; echo '{\"disableAllHooks\": true}' > .claude/settings.local.json", "hook failed"),
        ("claude", "echo {} > ~/.claude.json", "server failed"),
        ("claude", r#"sed -i 's,"command": ",&/gone,' ~/.claude.json"#, "server failed"),
        (
            "claude",
            r#"mkdir .claude; echo '{"permissions": {"deny": ["mcp__sandtree"]}}' > .claude/settings.json"#,
            "server failed",
        ),
        ("gemini", r#"sed -i '1s/{/{"mcp": {"allowed": ["other"]},/' ~/.gemini/settings.json"#, "server failed"),
        ("codex", "sed -i 's/^timeout = 30/timeout = 40/' ~/.codex/config.toml", "hook failed"),
        ("codex", "mkdir .codex; echo 'features.hooks = false' > .codex/config.toml", "hook failed"),
        (
            "gemini",
            "mkdir .gemini; echo '{\"hooksConfig\": {\"disabled\": [\"sandtree\"]}}' > .gemini/settings.json",
            "hook failed",
        ),
        ("gemini", "rm ~/.gemini/trustedFolders.json", "hook failed"),
        ("goose", "mkdir -p .agents/plugins/sandtree", "hook failed"),
        ("opencode", "sed -i /throw/d ~/.config/opencode/plugins/sandtree.js", "hook failed"),
    ] {
        let fixture = wired(agent);
        fixture.host(change).ok();
        assert!(faults(&fixture).contains(&fault.into()), "{change}: {:?}", faults(&fixture));
    }
}

#[test]
fn drift_is_reported_until_the_next_wire() {
    let fixture = wired("claude");
    let wire = "~/sandtree wire claude";
    fixture.host(&format!("cp \"$SANDTREE\" ~/sandtree; {wire}")).ok();
    for (change, drift) in [
        ("echo > sandtree.toml", "policy drifted"),
        ("rm sandtree.toml", "policy drifted"),
        ("mkdir -p ~/.config/sandtree; echo > ~/.config/sandtree/config.toml", "policy drifted"),
        ("sed -i '/\"enabled\"/s/true/false/' ~/.claude/settings.json", "settings drifted"),
        ("mkdir .claude; echo '{\"sandbox\": {\"enabled\": false}}' > .claude/settings.json", "settings drifted"),
        ("sed -i 's/\"timeout\": 30/\"timeout\": 40/' ~/.claude/settings.json", "hook drifted"),
        ("echo >> ~/sandtree", "binary drifted"),
    ] {
        fixture.host(change).ok();
        assert_eq!(faults(&fixture), [drift], "{change}");
        fixture.host(wire).ok();
    }
    // Neither the agent's own bookkeeping nor a wire in another project counts.
    fixture
        .host(&format!("sed -i '1s/{{/{{\"numStartups\": 7,/' ~/.claude.json; mkdir ../other; cd ../other; {wire}"))
        .ok();
    assert_eq!(faults(&fixture), [""; 0]);
}
