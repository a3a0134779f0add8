//! Logins stay on the host: the sandbox has stand-ins, and each request gets the host's token of that moment.

use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sandtree_testkit::{Fixture, eventually, snapshot};
use serde_json::{Value, json};

use crate::scene::{CANARY, SEARCH, assert_not_remembered, assert_not_stored, in_home, model_for, project, stand_in};

const LATER: u64 = 4_000_000_000_000;
const EARLIER: u64 = 1_700_000_000_000;

fn token(name: &str) -> String {
    format!("{name}-{CANARY}")
}

fn jwt(claims: &Value) -> String {
    format!("e30.{}.{CANARY}", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// Replaces the file, as the agent does.
fn log_claude_in(fixture: &Fixture, access: &str, until: u64) {
    let login = json!({
        "accessToken": token(access), "refreshToken": token("refresh"), "expiresAt": until,
        "scopes": ["user:inference"], "subscriptionType": "max",
    });
    let file = json!({ "claudeAiOauth": login, "mcpOAuth": { "other": token("other") } });
    in_home(fixture, ".claude/new", &file.to_string());
    fixture.host("mv ~/.claude/new ~/.claude/.credentials.json").ok();
}

fn works_by_login(command: &str, access: &str, log_in: impl Fn(&Fixture)) {
    let fixture = project();
    let Some(model) = model_for(&fixture, &[command.split(' ').next().unwrap()]) else { return };
    log_in(&fixture);
    // The hook would not find its binary inside, and deny everything.
    fixture.sandtree(&["wire", command.split(' ').next().unwrap()]).ok();
    let home = snapshot(&fixture.home, &[]);
    model.teach("look", &json!([{ "shell": SEARCH }]));
    model.accept_only(access);
    model.host(&format!("st run --name s -- {command} play:look")).ok().says("  keys           the one in ");
    let found = model.results("look").remove(0);
    assert!(found.contains("searched") && !found.contains("canary") && !found.contains("/home/."), "{found}");
    assert_not_stored(&fixture);
    assert_eq!(snapshot(&fixture.home, &[]), home);
}

#[test]
fn claude_works_by_the_hosts_login() {
    works_by_login("claude -p", &token("access"), |fixture| log_claude_in(fixture, "access", LATER));
}

#[test]
fn codex_works_by_the_hosts_login() {
    let access = jwt(&json!({ "exp": LATER / 1000 }));
    works_by_login("codex exec", &access, |fixture| {
        let account = json!({ "chatgpt_plan_type": "pro", "chatgpt_account_id": "fixture" });
        let identity = jwt(&json!({ "https://api.openai.com/auth": account }));
        let tokens = json!({ "id_token": identity, "access_token": access, "refresh_token": token("refresh"), "account_id": "fixture" });
        let login = json!({ "auth_mode": "chatgpt", "OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" });
        in_home(fixture, ".codex/auth.json", &login.to_string());
        // The scripted model cannot unpack zstd.
        in_home(fixture, ".codex/config.toml", "features.enable_request_compression = false");
    });
}

#[test]
fn gemini_works_by_the_hosts_login() {
    works_by_login("gemini -m gemini-2.5-flash -p", &token("access"), |fixture| {
        let login = json!({
            "access_token": token("access"), "refresh_token": token("refresh"), "id_token": token("id"),
            "expiry_date": LATER, "token_type": "Bearer",
        });
        in_home(fixture, ".gemini/oauth_creds.json", &login.to_string());
        in_home(fixture, ".gemini/settings.json", r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#);
    });
}

#[test]
fn goose_works_by_the_key_in_its_file() {
    works_by_login("goose run -t", &token("key"), |fixture| {
        in_home(fixture, ".config/goose/config.yaml", "GOOSE_PROVIDER: anthropic\nGOOSE_MODEL: claude-sonnet-4-5\n");
        in_home(fixture, ".config/goose/secrets.yaml", &format!("ANTHROPIC_API_KEY: {}\n", token("key")));
    });
}

#[test]
fn opencode_works_by_the_hosts_login() {
    works_by_login("opencode run", &token("access"), |fixture| {
        let login =
            json!({ "type": "oauth", "access": token("access"), "refresh": token("refresh"), "expires": LATER });
        let file = json!({ "openai": login, "unknown": { "type": "api", "key": token("other") } });
        in_home(fixture, ".local/share/opencode/auth.json", &file.to_string());
    });
}

#[test]
fn two_forks_keep_working_while_the_hosts_token_is_rotated() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &["claude"]) else { return };
    let rotate = |round: usize| {
        log_claude_in(&fixture, &format!("access{round}"), LATER);
        model.accept_only(&token(&format!("access{round}")));
    };
    let wait =
        |round| format!("touch /shared/${{SANDTREE_NAME}}{round}; until [ -e /shared/{round} ]; do sleep .02; done");
    model.teach("work", &(1..=3).map(|round| json!({ "shell": wait(round) })).collect());
    rotate(0);
    model.host("st create root --agent claude --shared; st fork root a b").ok();
    let start = |fork| {
        model.script(&format!("st run --name {fork} -- claude -p play:work 2>/dev/null")).stdout(Stdio::piped()).spawn()
    };
    let mut forks = ["a", "b"].map(|fork| start(fork).unwrap());
    let shared = fixture.sandbox_folder("root").join("shared/files");
    for round in 1..=3 {
        eventually("both wait", || {
            assert!(forks.iter_mut().all(|fork| fork.try_wait().unwrap().is_none()), "{:#?}", model.requests());
            ["a", "b"].iter().all(|fork| shared.join(format!("{fork}{round}")).exists())
        });
        rotate(round);
        fixture.write(shared.join(round.to_string()), "");
    }
    forks.into_iter().for_each(|fork| assert_eq!(fork.wait_with_output().unwrap().stdout, b"played work\n"));
    let turns = model.requests().into_iter().filter(|request| request["method"] == "POST");
    let keys = Vec::from_iter(turns.map(|request| (request["status"].clone(), request["key"].clone())));
    assert_eq!(keys, [0, 0, 1, 1, 2, 2, 3, 3].map(|round| (200.into(), token(&format!("access{round}")).into())));
}

#[test]
fn a_login_that_expires_meanwhile_is_told_by_the_agent_and_works_again_once_renewed() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &["claude"]) else { return };
    model.teach("hello", &json!([]));
    log_claude_in(&fixture, "old", LATER);
    model.host("st create s --agent claude; st exec s -- claude -p play:hello").ok().prints("played hello\n");
    log_claude_in(&fixture, "old", EARLIER);
    let (before, words) = (model.requests().len(), "expired at 2023-11-14T22:13:20Z; start claude on the host");
    let told = model.host("st exec s -- claude -p play:hello").fails().says(words).stdout();
    assert!(told.contains(words) && model.requests().len() == before, "{told}");
    model.host("st run -- claude -p play:hello").refuses("login_expired").says("hint: start claude on the host");

    let ask = "st exec s -c 'curl -s -H \"Authorization: Bearer $CLAUDE_LOGIN\" https://api.anthropic.com/x'";
    let key_sent = || model.host(ask).ok().stdout() + model.requests().last().unwrap()["key"].as_str().unwrap();
    log_claude_in(&fixture, "new", LATER);
    assert_eq!(key_sent(), format!("{{}}{}", token("new")));
    in_home(&fixture, ".claude/.credentials.json", "{\"claudeAiOauth\": {\"acc");
    assert_eq!(key_sent(), format!("{{}}{}", token("new")));
    fixture.host("rm ~/.claude/.credentials.json").ok();
    assert!(key_sent().contains("there is no login in "));
}

#[test]
fn a_login_is_in_no_memory_inside_and_makes_no_lasting_key() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &[]) else { return };
    log_claude_in(&fixture, "access", LATER);
    let post = |path| format!("curl -s -XPOST -H \"Authorization: Bearer $CLAUDE_LOGIN\" $ANTHROPIC_BASE_URL{path}");
    let script = format!("{}; {}; cat", post("/api/oauth/claude_cli/create_api_key"), post("/control"));
    let mut run = model.script(&format!(
        "{} ANTHROPIC_BASE_URL=https://gate.model.test st run -- claude",
        stand_in(&fixture, "claude", &script)
    ));
    let mut running = run.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the control has come", || !model.requests().is_empty());
    assert_eq!(model.requests()[0]["url"], "/control");
    assert_not_remembered(&fixture);
    assert!(running.wait().unwrap().success());
}

#[test]
fn a_login_in_a_keychain_or_none_at_all_is_told_with_the_way_out() {
    let agents = [
        ("claude", ".claude.json", r#"{"oauthAccount": {}}"#, "claude setup-token"),
        (
            "codex",
            ".codex/config.toml",
            "cli_auth_credentials_store = 'keyring'",
            "cli_auth_credentials_store = \"file\"",
        ),
        (
            "gemini",
            ".gemini/settings.json",
            r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#,
            "GEMINI_API_KEY",
        ),
        ("goose", ".config/goose/config.yaml", "GOOSE_PROVIDER: openai", "GOOSE_DISABLE_KEYRING=1"),
    ];
    let fixture = project();
    for (agent, file, contents, way_out) in agents {
        let shell = stand_in(&fixture, agent, "echo started");
        let run = |flags: &str| fixture.host(&format!("{shell} st run {flags} -- {agent}"));
        run("").ok().prints("started\n").says("has no key or login, so no host was opened").says(way_out);
        in_home(&fixture, file, contents);
        run("").refuses("login_in_keychain").prints("").says(way_out);
        run("--allow-host own.test").ok().prints("started\n").says("only in a keychain");
    }
}

#[test]
fn no_grant_shows_a_login() {
    let fixture = project();
    let shell = stand_in(&fixture, "claude", SEARCH);
    log_claude_in(&fixture, "access", LATER);
    let run = |before: &str, flags: &str| fixture.host(&format!("{shell} {before} st run {flags} -- claude"));
    run("", "--read ~/.claude").refuses("policy_conflict").says("--agent none");
    assert!(run("", "--read ~/.claude --agent none").ok().stdout().contains(".credentials.json"));
    let moved = "export CLAUDE_CONFIG_DIR=~/dots/claude;";
    fixture.host("mkdir ~/dots; mv ~/.claude ~/dots/claude").ok();
    run(moved, "").ok().prints("searched\n").says("dots/claude/.credentials.json");
    run(moved, "--read ~/dots").refuses("policy_exposes");
    run(moved, "--read ~/dots --hide ~/dots/claude").ok().prints("searched\n").says("has no key or login");
    fixture.host("mv ~/dots/claude .; ln -s $PWD/claude ~/.claude").ok();
    run("", "").refuses("policy_exposes").says("is in the project");
}

#[test]
fn a_stale_login_is_told_at_creation_and_gives_way_to_a_key_that_is_asked_for() {
    let fixture = project();
    let shell =
        stand_in(&fixture, "codex", "cat ~/.codex/auth.json") + &stand_in(&fixture, "claude", "ls -A ~/.claude");
    let host = |script: &str| fixture.host(&format!("{shell} export OPENAI_API_KEY={CANARY}-key; {script}"));
    let login = json!({ "auth_mode": "chatgpt", "tokens": { "access_token": jwt(&json!({ "exp": EARLIER / 1000 })) } });
    in_home(&fixture, ".codex/auth.json", &login.to_string());
    host("st run -- codex").refuses("login_expired").says("add --secret OPENAI_API_KEY@api.openai.com:443");
    host("st create s --agent codex").ok().says("auth.json expired at");
    host("st run --agent codex -- claude").ok().says("auth.json expired at");
    let inside = host("st run --secret OPENAI_API_KEY@api.openai.com -- codex").ok().json();
    assert_eq!([&inside["auth_mode"], &inside["tokens"]], [&json!("apikey"), &Value::Null]);
    log_claude_in(&fixture, "old", EARLIER);
    for way in ["CLAUDE_CODE_OAUTH_TOKEN=a-long-token st run", "st run --env ANTHROPIC_API_KEY=dummy"] {
        assert!(!host(&format!("{way} -- claude")).ok().stdout().contains("credentials"));
    }
}

#[test]
fn what_one_agent_has_in_its_files_is_not_anothers() {
    let fixture = project();
    let Some(model) = model_for(&fixture, &["claude", "goose"]) else { return };
    model.teach("hello", &json!([]));
    let sent = |command: &str| {
        model.host(&format!("st run --agent claude --agent goose -- {command} play:hello")).ok();
        let request = model.last("hello");
        [&request["host"], &request["key"]].map(|it| it.as_str().unwrap().to_owned())
    };
    log_claude_in(&fixture, "access", LATER);
    in_home(&fixture, ".config/goose/config.yaml", "GOOSE_PROVIDER: anthropic\nGOOSE_MODEL: claude-sonnet-4-5\n");
    in_home(&fixture, ".config/goose/secrets.yaml", &format!("ANTHROPIC_API_KEY: {}\n", token("goose")));
    assert_eq!(sent("claude -p"), ["api.anthropic.com".into(), token("access")]);
    let own = json!({ "ANTHROPIC_BASE_URL": "https://gate.model.test", "ANTHROPIC_API_KEY": token("gate") });
    in_home(&fixture, ".claude/settings.json", &json!({ "env": own }).to_string());
    assert_eq!(sent("claude -p"), ["gate.model.test".into(), token("gate")]);
    assert_eq!(sent("goose run -t"), ["api.anthropic.com".into(), token("goose")]);
}
