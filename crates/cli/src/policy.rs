//! `policy` and `trust`.

use std::path::Path;

use sandtree_error::{Context, Result};
use sandtree_files::{HostPath, Progress, escape};
use sandtree_policy::folders::{SYSTEM, TEMPORARY};
use sandtree_policy::{Rule, Stated};
use sandtree_runtime::{Creation, Project, Record, Workspace};
use serde_json::{Value, json};

use crate::arguments::{PolicyCommand, Trust};
use crate::network;
use crate::output::{self, say};

pub fn policy(project: &Project, command: &PolicyCommand, progress: &dyn Progress) -> Result<u8> {
    match command {
        PolicyCommand::Schema => schema(),
        PolicyCommand::Allow(allow) => network::allow(project, allow),
        PolicyCommand::Deny(deny) => network::deny(project, deny),
        PolicyCommand::Learn(learn) => network::learn(project, learn, progress),
        PolicyCommand::Import(import) => crate::import::import(project, import),
        PolicyCommand::Verify(verify) => crate::verify::verify(project, verify),
        PolicyCommand::Show(show) => {
            let record = match &show.name {
                Some(name) => project.sandbox(name)?.record().clone(),
                None => {
                    let creation = Creation { policy: project.policy(&show.policy.wishes())?, ..Creation::default() };
                    project.require_limits(&creation.policy)?;
                    project.resolve(&"new".parse()?, &creation)?
                }
            };
            if show.format.json { output::json(&describe(&record)) } else { output::print(&table(&record)) }.map(|()| 0)
        }
    }
}

/// What holds with no rule of the user's: each kind, with its members.
fn defaults(record: &Record) -> [(&'static str, Vec<String>); 5] {
    let view = &record.view;
    let shown = |paths: &mut dyn Iterator<Item = &Path>| {
        paths.filter(|path| !view.is_hidden(path)).map(|path| HostPath::from(path).to_string()).collect()
    };
    let own = || [&*view.home].into_iter().chain(TEMPORARY.iter().map(Path::new)).filter(|_| !view.is_cooperative);
    let is_apart = record.policy.image().is_some() || view.has_own_system();
    let system = SYSTEM.iter().map(Path::new).filter(|folder| !view.is_cooperative && !is_apart && folder.exists());
    let is_named = |path: &&HostPath| record.policy.hidden().any(|named| named == *path);
    [
        ("private", shown(&mut own())),
        ("toolchains", shown(&mut view.toolchains.iter().map(|toolchain| &*toolchain.folder))),
        ("readable", shown(&mut system.chain(view.programs.iter().map(|folder| &**folder)))),
        ("hidden", view.hidden.iter().filter(|path| !is_named(path)).map(HostPath::to_string).collect()),
        ("variables", record.variables.keys().map(ToString::to_string).collect()),
    ]
}

pub fn describe(record: &Record) -> Value {
    let (policy, view) = (&record.policy, &record.view);
    let rules = |rules: &[Stated]| rules.iter().map(rule_json).collect::<Vec<_>>();
    let mut value = json!({
        "profile": policy.profile(),
        "workspace": view.workspace,
        "copy_reason": record.copy_reason,
        "network": if view.is_cooperative { "host" } else if policy.has_network() { "rules" } else { "none" },
        "version": policy.seal().version,
        "hash": policy.seal().hash,
        "rules": rules(policy.rules()),
        "overruled": rules(policy.overruled()),
        "ceiling": rules(policy.ceiling()),
        "guarded": record.guarded.iter().map(|(path, _)| path).collect::<Vec<_>>(),
    });
    defaults(record).into_iter().for_each(|(kind, members)| value[kind] = members.into());
    value
}

fn rule_lines(title: &str, rules: &[Stated]) -> String {
    let words = |stated: &Stated| match &stated.rule {
        Rule::Hide(path) | Rule::ReadOnly(path) if path.symlink_metadata().is_err() => {
            format!("{} (not there now)", stated.rule)
        }
        Rule::Env(name, None) if std::env::var_os(name.as_os_str()).is_none() => {
            format!("{} (not set now)", stated.rule)
        }
        Rule::Listed(key) => format!("{key}: no more than is listed"),
        Rule::PassedOver(what) => what.clone(),
        rule => rule.to_string(),
    };
    let width = rules.iter().map(|stated| words(stated).chars().count()).max().unwrap_or(0).min(60);
    let lines: String =
        rules.iter().map(|stated| format!("  {:width$}  from {}\n", words(stated), stated.origin)).collect();
    if rules.is_empty() { lines } else { format!("\n{title}\n{lines}") }
}

fn table(record: &Record) -> String {
    let (policy, view) = (&record.policy, &record.view);
    let workspace = match view.workspace {
        Workspace::Overlay => "copy-on-write",
        Workspace::Frozen => "copy-on-write, over a frozen copy",
        Workspace::Copy => "a copy",
        Workspace::InPlace => "the project itself, with no diff or undo",
    };
    let because = record.copy_reason.as_ref().map(|reason| format!(", because {reason}")).unwrap_or_default();
    let outside = if view.is_cooperative && view.has_own_system() {
        "that system's files, writable, and its machine's network"
    } else if view.is_cooperative {
        "the host's files, writable, and its network"
    } else if policy.has_network() {
        "no other file or host"
    } else {
        "no other file, and no network"
    };
    let mut lines = vec![
        ("profile", Rule::Profile(policy.profile()).value()),
        ("workspace", format!("{}: {workspace}{because}", view.project)),
    ];
    let remote = view.site.as_ref().filter(|site| site.backend.kind.is_remote());
    let system = remote.map(|site| format!("that of {}", site.backend.name));
    lines.extend(policy.image().map(|image| format!("the image {image}")).or(system).map(|words| ("system", words)));
    lines.extend(defaults(record).map(|(kind, members)| (kind, members.join(" "))));
    lines.push(("guarded", record.guarded.iter().map(|(path, _)| path.to_string()).collect::<Vec<_>>().join(" ")));
    lines.push(("beyond that", format!("the rules below, and {outside}")));
    let head: String = lines
        .iter()
        .filter(|(_, words)| !words.is_empty())
        .map(|(kind, words)| format!("  {kind:11}  {words}\n"))
        .collect();
    let bounds: Vec<Stated> =
        policy.ceiling().iter().filter(|bound| !policy.rules().contains(bound)).cloned().collect();
    let (passed, rules): (Vec<_>, Vec<_>) =
        policy.rules().iter().cloned().partition(|stated| matches!(stated.rule, Rule::PassedOver(_)));
    let text = [
        format!("From the profile and this machine:\n{head}"),
        rule_lines("Rules:", &rules),
        rule_lines("Not as in the tool that the file is for:", &passed),
        rule_lines("Set aside by a denial, a later source, or a lack of trust:", policy.overruled()),
        rule_lines("The most that the administrator allows:", &bounds),
    ];
    escape::text(text.concat().as_bytes())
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
            Rule::Env(name, Some(value)) => format!("  env = {name}={value}\n"),
            rule => format!("  {rule}\n"),
        };
        let what = if grants.is_empty() { " nothing beyond the default" } else { ":" };
        output::print(&format!("{} grants{what}\n{}", pin.file, grants.iter().map(line).collect::<String>()))?;
    }
    project.trust(&pin)?;
    say("sandtree: trusted until the file changes; `sandtree trust --revoke` takes that back");
    Ok(0)
}
