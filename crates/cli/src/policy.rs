//! `policy` and `trust`.

use sandtree_error::{Context, Result};
use sandtree_policy::Stated;
use sandtree_runtime::Project;
use serde_json::{Value, json};

use crate::arguments::{PolicyCommand, Trust};
use crate::output::{self, say};

pub fn policy(project: &Project, command: &PolicyCommand) -> Result<u8> {
    match command {
        PolicyCommand::Schema => schema(),
        PolicyCommand::Show(show) => project.policy(&show.policy.wishes()).map(|_| 0),
    }
}

pub fn schema() -> Result<u8> {
    output::print(&(serde_json::to_string_pretty(&sandtree_policy::schema()).doing(|| "write JSON")? + "\n"))
        .map(|()| 0)
}

fn rule_json(stated: &Stated) -> Value {
    let (file, line) = stated.origin.file.clone().unzip();
    json!({ "key": stated.rule.key(), "value": stated.rule.value(), "source": stated.origin.source, "file": file, "line": line })
}

pub fn trust(project: &Project, trust: &Trust) -> Result<u8> {
    if trust.revoke {
        let was_trusted = project.distrust()?;
        say(if was_trusted { "sandtree: sandtree.toml is no longer trusted" } else { "sandtree: nothing was trusted" });
        return trust.format.json.then(|| output::json(&json!({ "was_trusted": was_trusted }))).transpose().map(|_| 0);
    }
    let (grants, pin) = project.grants()?;
    if trust.format.json {
        output::json(
            &json!({ "file": pin.file, "hash": pin.hash, "grants": grants.iter().map(rule_json).collect::<Vec<_>>() }),
        )?;
    } else {
        // What a project's file sets a variable to is no secret, and is part of what the user accepts.
        let line = |grant: &Stated| match &grant.rule {
            sandtree_policy::Rule::Env(name, Some(value)) => format!("  env = {name}={value}\n"),
            rule => format!("  {rule}\n"),
        };
        let what = if grants.is_empty() { " nothing beyond the default" } else { ":" };
        output::print(&format!("{} grants{what}\n{}", pin.file, grants.iter().map(line).collect::<String>()))?;
    }
    project.trust(&pin)?;
    say("sandtree: trusted until the file changes; `sandtree trust --revoke` takes that back");
    Ok(0)
}
