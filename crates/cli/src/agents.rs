//! `agents`, and what `run` and `create` say of a preset.

use std::collections::BTreeSet;

use sandtree_error::Result;
use sandtree_policy::network::SecretSource;
use sandtree_policy::{Rule, Source, quoted};
use sandtree_protocol::Program;
use sandtree_runtime::{Agent, Project, Record};
use serde_json::json;

use crate::arguments::Agents;
use crate::output::{self, report, say};

pub fn agents(project: &Project, Agents { name, forget, format }: &Agents) -> Result<u8> {
    if let Some(agent) = forget {
        let forgotten = project.forget_conversations(agent)?;
        let done = if forgotten { "deleted this project's" } else { "this project has no" };
        let words = format_args!("sandtree: {done} conversations with {agent}");
        return report(format, json!({ "agent": agent, "forgotten": forgotten }), words);
    }
    match name {
        Some(name) => output::print(&project.preset_text(name)?),
        None if format.json => output::json(&json!({ "agents": project.agents() })),
        None => output::print_escaped(&String::from_iter(project.agents().iter().map(described))),
    }
    .map(|()| 0)
}

fn described(Agent { name, file, rules, conversations, error, .. }: &Agent) -> String {
    let grants = Vec::from_iter(
        rules.iter().filter(|rule| !["env ", "endpoint "].iter().any(|key| rule.starts_with(key))).cloned(),
    );
    let lacks_key = error.is_none() && !grants.iter().any(|rule| rule.starts_with("secret "));
    let lines = (file.iter().map(|file| format!("with {file}")))
        .chain(grants)
        .chain(lacks_key.then(|| "no key or login was found".into()))
        .chain(conversations.iter().map(|folder| format!("conversations in {folder}")))
        .chain(error.iter().map(|error| error.message.clone()));
    format!("{name}\n{}", String::from_iter(lines.map(|line| format!("  {line}\n"))))
}

/// Tells what the presets of a sandbox grant, for a call of `program`.
pub fn grants(record: &Record, program: &Program) {
    let command = if let Program::Argv(words) = program { &words[..] } else { &[] };
    for agent in &record.agents {
        let is_own =
            |source, name: &std::path::Path| source == Source::Preset && name.as_os_str() == agent.name.as_str();
        let stated = record.policy.rules().iter();
        let own = stated.filter(|it| it.origin.file.as_ref().is_some_and(|(name, _)| is_own(it.origin.source, name)));
        let (mut hosts, mut keys, mut more) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for rule in own.map(|stated| &stated.rule) {
            match rule {
                Rule::AllowHost(target) => hosts.insert(target.to_string()),
                Rule::Secret(secret) => keys.insert(match &secret.source {
                    SecretSource::Login(login) => format!("the one in {}", login.file),
                    _ => secret.name.clone(),
                }),
                Rule::Env(_, Some(_)) | Rule::Endpoint(_) | Rule::Delegate(_) => false,
                rule => more.insert(rule.to_string()),
            };
        }
        let list = |words: BTreeSet<String>| Vec::from_iter(words).join(", ");
        let flags = Vec::from_iter(agent.flags_for(command).filter(|_| agent.starts(command)).map(quoted));
        let is_kept = record.family.is_none() && !agent.conversations.is_empty();
        let asks =
            if agent.is_unattended { "with no prompts" } else { "with your permissions, since writes reach the host" };
        let lines = [
            ("hosts", list(hosts)),
            ("keys", if keys.is_empty() { String::new() } else { list(keys) + "; inside is a placeholder" }),
            ("settings", format!("a private copy of yours, {asks}")),
            ("left out", list(agent.left_out.iter().cloned().collect())),
            ("also shown", list(agent.also_shown.iter().map(|path| format!("~/{path}")).collect())),
            ("flags", flags.join(" ")),
            ("conversations", if is_kept { "kept for this project".into() } else { String::new() }),
            (
                "forks",
                if record.policy.delegates() { "through the MCP server \"sandtree\"".into() } else { String::new() },
            ),
            ("also", list(more)),
        ];
        let lines =
            lines.iter().filter(|(_, words)| !words.is_empty()).map(|(kind, words)| format!("\n  {kind:13}  {words}"));
        say(format_args!("sandtree: the preset {} grants{}", agent.name, String::from_iter(lines)));
    }
}
