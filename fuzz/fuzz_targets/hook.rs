//! The verdict on a command, in a small project with a policy.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use sandtree_fuzz::{anchors, places, scratch};
use sandtree_hook::{Request, Surroundings, Writers};
use sandtree_policy::{Policy, Source, Trust};
use sandtree_wiring::{Agent, Places};
use serde_json::{Value, json};

const POLICY: &[u8] = br#"
hide = [".env", "*.pem"]
read_only = ["fixed"]
deny_command = ["forbidden", "git push"]
"#;

static HOST: LazyLock<(PathBuf, PathBuf, Policy)> = LazyLock::new(|| {
    let (home, project) = (scratch().join("home"), scratch().join("home/project"));
    for file in [".env", "a.txt", "src/key.pem", "src/main.rs", "fixed/b.txt"].map(|name| project.join(name)) {
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, "text")).unwrap();
    }
    let rules = sandtree_policy::parse(Path::new("policy"), POLICY, Source::User, &anchors(&home, &project)).unwrap();
    let policy = Policy::combine(rules, Trust::Given, &places(&home, &project)).unwrap();
    (home, project, policy)
});

fn passes(tool: &str, input: &Value) -> bool {
    let (home, project, policy) = &*HOST;
    let surroundings = Surroundings {
        policy,
        project,
        start: project,
        home,
        state: &home.join("state"),
        config: &[],
        git: &sandtree_git::User { home: home.clone(), folder: home.join("git"), global: None },
        places: &Places::from_environment(home),
    };
    let request = json!({ "tool_name": tool, "tool_input": input, "cwd": project }).to_string();
    let request = Request::read(Agent::Claude, request.as_bytes());
    request.and_then(|request| request.judge(&surroundings, Writers::Open)).is_ok()
}

fuzz_target!(|text: &str| {
    if let Ok(request @ Value::Object(_)) = serde_json::from_str(text) {
        passes(request["tool_name"].as_str().unwrap_or_default(), &request["tool_input"]);
    } else if passes("Bash", &json!({ "command": text })) {
        // No script that passes can shield the command after it.
        let command = format!("sh -c {}; forbidden", sandtree_policy::quoted(text));
        assert!(!passes("Bash", &json!({ "command": command })));
    }
});
