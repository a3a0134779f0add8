//! Which preset is used, what it adds to a policy, and the user's own. A script stands in for the agent.

use sandtree_testkit::{Fixture, Outcome};
use serde_json::json;

use crate::scene::{CANARY, KEY, SEARCH, in_home, model_for, project, stand_in};

const FLAGS: &str = "--dangerously-skip-permissions --settings={\"sandbox\":{\"enabled\":false}}";

fn preset(fixture: &Fixture, name: &str, text: &str) {
    in_home(fixture, &format!(".config/sandtree/agents/{name}.toml"), text);
}

fn rules(outcome: Outcome) -> Vec<String> {
    let line =
        |rule: &serde_json::Value| format!("{} = {}", rule["key"].as_str().unwrap(), rule["value"].as_str().unwrap());
    outcome.ok().json()["rules"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_preset_goes_by_the_commands_name_and_yields_to_the_user() {
    let fixture = project();
    let shell =
        stand_in(&fixture, "claude", "echo \"$*|$(echo $ANTHROPIC_API_KEY | cut -c-20)|${SANDTREE_SOCKET:+forks}\"");
    let run = |words: &str| fixture.host(&format!("{shell} ANTHROPIC_API_KEY={KEY} st run {words}"));
    let whole = format!("{FLAGS} go|sandtree-placeholder|forks\n");
    run("-- claude go").ok().prints(&whole).says("  keys           ANTHROPIC_API_KEY; inside is a placeholder\n");
    run("-- ~/.local/bin/claude go").ok().prints(&whole);
    run("--agent CLAUDE -- env claude go").ok().prints("go|sandtree-placeholder|forks\n");
    run("--delegate=false --env ANTHROPIC_API_KEY=own -- claude").ok().prints(&format!("{FLAGS}|own|\n"));
    run("-- claude --permission-mode plan --settings f")
        .ok()
        .prints("--permission-mode plan --settings f|sandtree-placeholder|forks\n");
    assert!(!run("--agent none -- claude go").ok().prints("go||\n").stderr().contains("preset"));
    run("--profile cooperative -- claude go").ok().prints("go|sk-0123456789-Qz91ca|\n");
    run("--profile cooperative --agent claude -- true").refuses("policy_conflict");
    run("--agent clod -- true").refuses("agent_unknown").says("there are claude, codex, gemini, goose, opencode");
    let in_place = run("--in-place -- claude").ok().says("with your permissions, since writes reach the host");
    assert!(!in_place.stdout().contains("skip-permissions"));
    run("--name bare -- true").ok();
    run("--name bare -- claude go").ok().prints("go||\n").says("created without --agent claude");
    run("--name bare --agent claude -- claude").refuses("policy_fixed");
    fixture.sandtree(&["fork", "bare", "child", "--agent", "claude"]).refuses("policy_wider");
}

#[test]
fn only_the_providers_that_have_a_key_are_opened_and_a_project_needs_trust_for_that() {
    let fixture = project();
    let show = |before: &str, flags: &str| fixture.host(&format!("{before} $SANDTREE policy show --json {flags}"));
    let opened = |outcome| {
        Vec::from_iter(
            rules(outcome).into_iter().filter(|rule| rule.starts_with("allow_host") || rule.starts_with("secret")),
        )
    };
    assert_eq!(opened(show("OPENAI_API_KEY=", "--agent goose")), [""; 0]);
    let wanted = ["allow_host = openrouter.ai:443", "secret = OPENROUTER_API_KEY@openrouter.ai:443"];
    let mut found = opened(show("OPENROUTER_API_KEY=a-long-key", "--agent goose"));
    found.dedup();
    assert_eq!(found, wanted);
    let own = opened(show("OPENAI_API_KEY=a-long-key", "--agent goose --secret OPENAI_API_KEY@own.test"));
    assert_eq!(own, ["allow_host = own.test:443", "secret = OPENAI_API_KEY@own.test"]);
    fixture.write("sandtree.toml", "agent = 'goose'");
    show("", "").refuses("policy_untrusted");
    fixture.sandtree(&["trust"]).ok();
    assert!(rules(show("", "")).contains(&"delegate = true".into()));
    assert_eq!(rules(show("", "--agent none")), ["agent = none"]);
}

#[test]
fn a_users_preset_brings_a_new_agent_that_can_be_given_goals() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &[]) else { return };
    let text = r#"
        task = ["--goal={goal}"]
        conversations = ["~/.mine/chats"]
        places."~/.mine" = "$MINE_HOME"
        flag = [{ add = "--yes", when = "unattended" }]
        settings = [{ file = "~/.mine/config.yaml", set.folder = "{project}" }]
        [[api]]
        hosts = ["api.model.test"]
        login = [{ name = "MINE", file = "~/.mine/login.json", token = "/now", keep = ["/user"] }]
        [policy]
        delegate = true
        hide = ["a.txt"]
    "#;
    preset(&fixture, "mine", text);
    in_home(&fixture, ".mine/login.json", &json!({ "now": KEY, "next": CANARY, "user": "me" }).to_string());
    in_home(&fixture, ".mine/config.yaml", "colour: true\n");
    let send = "curl -so /dev/null -H \"X-Api-Key: $MINE\" https://api.model.test/$SANDTREE_NAME";
    let script = format!("echo \"$*\"; ls; cat ~/.mine/*.* | tr -d ' \\n'; {send}; {SEARCH}");
    let shell = stand_in(&fixture, "mine", &script);
    let told =
        model.host(&format!("{shell} st run --name s -- mine go")).ok().says("  also           hide = ").stdout();
    let start =
        format!("--yes go\n{{\"colour\":true,\"folder\":\"{}\"}}{{\"now\":\"sandtree-", fixture.project.display());
    assert!(told.starts_with(&start) && told.ends_with("\",\"user\":\"me\"}searched\n"), "{told}");

    let delegate = |arguments: serde_json::Value| {
        let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
        let call = json!({ "name": "delegate_task", "arguments": arguments, "_meta": meta });
        in_home(
            &fixture,
            "../call",
            &format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call })),
        );
        let script = "mkfifo ../done; (cat ../call ../done) | st mcp --name s | (head -n1; : >../done); rm ../done";
        model.host(script).ok().json()["result"]["structuredContent"].take()
    };
    let result = delegate(json!({ "name": "kid", "goal": "it's $HOME; {goal}" }));
    assert!(
        result["results"][0]["stdout"].as_str().unwrap().starts_with("--yes --goal=it's $HOME; {goal}\n"),
        "{result}"
    );
    assert_eq!(
        Vec::from_iter(model.requests().iter().map(|it| format!("{} {}", it["url"], it["key"] == KEY))),
        ["\"/s\" true", "\"/kid\" true"]
    );
    let refusal = delegate(json!({ "tasks": [{ "goal": "a" }, { "goal": "b", "agent": "codex" }] }));
    assert_eq!([&refusal["error"]["code"], &model.requests().len().into()], [&json!("agent_unknown"), &json!(2)]);
    assert_eq!(
        delegate(json!({ "goal": "a", "policy": { "allow_host": [], "secret": [] } }))["error"]["code"],
        "usage"
    );
    let nested = "sandtree fork $SANDTREE_NAME deep; sandtree exec deep -- touch deep.txt; sandtree merge deep";
    assert_eq!(delegate(json!({ "command": nested }))["results"][0]["changed"][0]["path"], "deep.txt");
    let neither = delegate(json!({ "tasks": ["true", { "sandbox": false }] }));
    assert_eq!(neither["error"]["message"], "task 2: a task has either a command, or a goal for an agent");
    assert_eq!(delegate(json!({ "goal": "a", "command": "true" }))["error"]["code"], "usage");
}

#[test]
fn a_users_file_adds_to_one_of_ours_and_its_mistakes_are_named() {
    let fixture = project();
    let shell = stand_in(&fixture, "claude", "echo \"$* $IS_SANDBOX ${SANDTREE_SOCKET:-alone}\"");
    let run = |program: &str| fixture.host(&format!("{shell} st run -- {program}"));
    preset(
        &fixture,
        "claude",
        "\u{feff}flag = [{ add = '--verbose' }]\r\n[policy]\r\ndelegate = false\r\nenv = 'IS_SANDBOX=2'\r\n",
    );
    run("claude").ok().prints(&format!("{FLAGS} --verbose 2 alone\n"));
    let mistakes = [
        ("\ncopies = []", "line 2: unknown field `copies`"),
        ("copy = ['~/../x']", "is not a path below home"),
        ("copy = ['/etc']", "is not a path below home"),
        ("task = ['-p']", "has no {goal}"),
        ("[[api]]\nkeys = ['K']", "has no `hosts`"),
        ("[[api]]\nhosts = ['*']\nkeys = ['K']", "every host"),
        ("[policy]\nalow_host = 'a.test'", "line 2: unknown key `alow_host`"),
        ("[[settings]]\nfile = '~/a'\nwhen = 'often'", "line 3: unknown variant `often`"),
        ("extends = 'other'", "goes round in a circle"),
    ];
    preset(&fixture, "other", "extends = 'claude'");
    for (text, words) in mistakes {
        preset(&fixture, "claude", text);
        run("claude").exits(125).prints("").says(".toml").says(words);
    }
    run("true").ok();
    preset(&fixture, "wide", "program = 'true'\ncopy = ['~/.gitconfig']");
    fixture.sandtree(&["run", "--agent", "wide", "--", "true"]).ok().says("  also shown     ~/.gitconfig\n");
    preset(&fixture, "wide", "conversations = ['~/a']\nsettings = [{ file = '~/a/b.json', set.c = 1 }]");
    fixture.sandtree(&["run", "--agent", "wide", "--", "true"]).refuses("preset_invalid").says("would overlap");
    let listed = fixture.sandtree(&["agents", "--json"]).ok().json();
    assert_eq!([&listed["agents"][0]["error"]["code"], &listed["agents"][1]["name"]], ["preset_invalid", "codex"]);
}
