//! A fork's policy, limits, variables and scope, as a tool is given them.
//!
//! They come in levels: a call's, and then one task's. Denials add up, and for all else the last level counts.

use std::collections::BTreeMap;

use sandtree_error::Result;
use sandtree_files::{ByteString, RelPath};
use sandtree_policy::{Rule, Stated};
use sandtree_protocol::Variables;
use serde_json::{Map, Value};

use super::arguments::{Arguments, LIST, list, plain_name, scalar, unwrapped, usage};
use super::caller::Caller;
use super::schema::{Kind, Parameter, optional};
use crate::delegation::{Authority, KEYS};
use crate::{ForkOptions, Sandbox, Wishes};

const DENIALS: &[&str] = &["hide", "read_only", "protect", "deny_host"];

/// An empty list of these gives the child none, where leaving the key out gives it all of its parent's.
const GRANTS: &[&str] = &["allow_host", "secret", "ssh_agent", "host_port"];

pub(super) const POLICY: Parameter = optional(
    "policy",
    Kind::Map,
    "Rules narrower than the parent's, as in {\"hide\": [\".env\"], \"read_only\": [\"tests\"], \"allow_host\": []}",
);
pub(super) const LIMITS: Parameter =
    optional("limits", Kind::Map, "Any of memory, cpus, pids, disk and ttl, as in {\"memory\": \"512M\"}");
pub(super) const ENV: Parameter =
    optional("env", Kind::Map, "Variables to set, by name").or(&["environment", "variables"]);
pub(super) const SCOPE: Parameter =
    optional("scope", Kind::List, "The only paths or patterns that a merge will take from it");

pub(super) const FRESH_DISPLAY: Parameter =
    optional("fresh_display", Kind::Flag, "Needed once a browser or screen was used: a fork gets an empty one");

pub(super) fn variables(levels: &[&Arguments]) -> Result<Variables> {
    let variable = |(name, value): (&String, &Value)| {
        let is_name = !name.is_empty() && !name.contains(['=', '\0']);
        let value = scalar(value).filter(|value| is_name && !value.contains('\0'));
        let invalid = || usage(format!("env cannot set {name:.40}"), "give each variable's name with a string");
        Ok((name.as_str().into(), value.ok_or_else(invalid)?.as_str().into()))
    };
    levels.iter().flat_map(|level| level.entries("env")).filter(|(_, value)| !value.is_null()).map(variable).collect()
}

fn values(key: &str, value: &Value) -> Result<Vec<String>> {
    if !KEYS.contains(&key) {
        return Err(usage(format!("a fork cannot be given {key}"), format!("the keys are: {}", KEYS.join(", "))));
    }
    let is_list = DENIALS.contains(&key) || GRANTS.contains(&key);
    let is_switch = scalar(value).is_some_and(|word| ["true", "false"].contains(&&*word.trim().to_lowercase()));
    if is_list && is_switch {
        let hint = "for all files write [\".\"], and for none []";
        return Err(usage(format!("{key} takes a list, and not true or false"), hint));
    }
    let values = match unwrapped(value.clone()) {
        Value::Object(pairs) if key == "env" => {
            pairs.iter().map(|(name, value)| Some(format!("{name}={}", scalar(value)?))).collect()
        }
        all if is_list || all.is_array() => list(all),
        one => scalar(&one).map(|one| vec![one]),
    };
    values.ok_or_else(|| usage(format!("{key} must be {}", if is_list { LIST } else { "a value" }), POLICY.about))
}

/// A note for each path that is to be hidden or read-only, and that `parent` does not have. It may be misspelt.
pub(super) fn idle_rules(parent: &Sandbox, options: &ForkOptions) -> Result<Vec<String>> {
    let place = |stated: Stated| match stated.rule {
        Rule::Hide(path) | Rule::ReadOnly(path) => RelPath::below(&parent.project.root, &path),
        _ => None,
    };
    let mut paths = Vec::from_iter(parent.project.rules_of_flags(&options.wishes)?.into_iter().filter_map(place));
    if !paths.is_empty() {
        let opened = parent.open()?;
        paths.retain(|path| opened.tree.status(path).is_ok_and(|found| found.is_none()));
    }
    Ok(paths.iter().map(|path| format!("the policy names {path}, which does not exist")).collect())
}

/// Whether any level asks for what only a sandbox of its own can give.
pub(super) fn narrows(levels: &[&Arguments]) -> bool {
    let has_rules =
        |level: &Arguments| level.entries("policy").chain(level.entries("limits")).any(|it| !it.1.is_null());
    levels.iter().any(|level| has_rules(level) || !level.list("scope").is_empty())
}

/// Admits `policy`, which has the keys that a fork may be given.
pub fn narrowing(authority: &Authority, policy: &Map<String, Value>) -> Result<Wishes> {
    wishes(authority, policy.iter(), Variables::new())
}

fn wishes<'a>(
    authority: &Authority,
    entries: impl Iterator<Item = (&'a String, &'a Value)>,
    variables: Variables,
) -> Result<Wishes> {
    let mut rules = BTreeMap::<String, Vec<String>>::new();
    for (key, value) in entries {
        let key = plain_name(key);
        if !value.is_null() {
            let (values, had) = (values(&key, value)?, rules.remove(&key).filter(|_| DENIALS.contains(&&*key)));
            rules.insert(key, [had.unwrap_or_default(), values].concat());
        }
    }
    let emptied = GRANTS.iter().copied().filter(|key| rules.get(*key).is_some_and(Vec::is_empty)).collect();
    let is_known = |key: &str| DENIALS.contains(&key) || GRANTS.contains(&key) || key == "env";
    if let Some((key, _)) = rules.iter().find(|(key, values)| values.is_empty() && !is_known(key)) {
        return Err(usage(format!("{key} cannot be an empty list"), POLICY.about));
    }
    let flags = rules.iter().flat_map(|(key, values)| values.iter().map(|value| (key.clone(), value.as_str().into())));
    let variables = variables.into_iter();
    let variables = variables.map(|(name, value)| ("env".into(), ByteString([&name, &b"="[..], &value].concat())));
    Ok(Wishes { emptied, ..authority.wishes(flags.chain(variables).collect())? })
}

pub(super) fn options(caller: &Caller, levels: &[&Arguments]) -> Result<ForkOptions> {
    let entries = levels.iter().flat_map(|level| level.entries("policy").chain(level.entries("limits")));
    let wishes = wishes(caller.authority, entries, variables(levels)?)?;
    let scope = levels.iter().rev().map(|level| level.list("scope")).find(|scope| !scope.is_empty());
    let scope = scope.into_iter().flatten().map(Into::into).collect();
    let has_fresh_display = levels.iter().any(|level| level.is_on(FRESH_DISPLAY.name));
    Ok(ForkOptions { wishes, scope, has_fresh_display, ..ForkOptions::default() })
}
