//! Adds our entries to a file's contents, and takes them out. Nothing here touches the disk.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::{Cause, Document, Keys, at};
use crate::entries::{Contents, Entry, Kind, Part, command_in, find_hook, is_needless};
use crate::{Agent, trust};

/// An entry that was made, with what it takes to undo it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(flatten)]
    pub entry: Entry,
    /// The value that it replaced.
    pub earlier: Option<Value>,
    /// How many of its keys led somewhere before. The tables below those are ours, while they hold nothing else.
    existed: usize,
}

/// What becomes of the agent's own settings that have our values, where no record says who chose them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Settings {
    Keep,
    Drop,
}

fn below(keys: Keys, more: &[&dyn ToString]) -> Vec<String> {
    keys.iter().cloned().chain(more.iter().map(|key| key.to_string())).collect()
}

pub(crate) fn add(agent: Agent, part: &Part, bytes: Option<&[u8]>) -> Result<(Vec<u8>, Vec<Change>), Cause> {
    let entries = match &part.contents {
        Contents::Plugin(_) if bytes.is_some() => return Err("it is a plugin that sandtree did not write".into()),
        Contents::Plugin(text) => return Ok((text.clone().into(), Vec::new())),
        Contents::Entries(entries) => entries,
    };
    let open = || Document::new(&part.file, bytes.unwrap_or_default());
    let (before, mut document, mut changes) = (open()?, open()?, Vec::new());
    let mut pending: Vec<Entry> = entries.iter().rev().cloned().collect();
    while let Some(entry) = pending.pop() {
        let (keys, value) = (&entry.keys[..], &entry.value);
        let earlier = document.get(keys).cloned();
        match entry.kind {
            _ if is_needless(&entry, before.value()) => continue,
            Kind::Default if earlier.is_some() => continue,
            Kind::Own | Kind::Setting if earlier.as_ref() == Some(value) => continue,
            Kind::Member if earlier.iter().filter_map(Value::as_array).any(|list| list.contains(value)) => continue,
            Kind::Own | Kind::Setting | Kind::Default => document.set(keys, value)?,
            Kind::Member | Kind::Hook => document.push(keys, value)?,
        }
        if entry.kind == Kind::Hook && agent == Agent::Codex {
            let groups = at(document.value(), keys);
            pending.extend(find_hook(agent, groups).map(|position| trust::entry(&part.file, groups, position)));
        }
        let existed = (1..=keys.len()).take_while(|&count| before.get(&keys[..count]).is_some()).count();
        let earlier = earlier.filter(|_| matches!(entry.kind, Kind::Own | Kind::Setting));
        changes.push(Change { entry, earlier, existed });
    }
    Ok((document.bytes(), changes))
}

fn remove_hooks(agent: Agent, document: &mut Document, keys: Keys) -> Result<(), Cause> {
    loop {
        let groups = at(document.value(), keys).clone();
        let Some((group, place)) = find_hook(agent, &groups) else { return Ok(()) };
        if agent == Agent::Codex {
            trust::withdraw(document, &groups, (group, place))?;
        }
        let is_alone = groups[group]["hooks"][1].is_null();
        document.remove(&if is_alone { below(keys, &[&group]) } else { below(keys, &[&group, &"hooks", &place]) })?;
    }
}

/// A setting that has been changed since stays as it is now.
fn undo(agent: Agent, document: &mut Document, Change { entry, earlier, .. }: &Change) -> Result<(), Cause> {
    let (keys, now) = (&entry.keys[..], document.get(&entry.keys));
    match (entry.kind, earlier) {
        (Kind::Hook, _) => remove_hooks(agent, document, keys),
        (Kind::Member, _) => match now.and_then(|list| list.as_array()?.iter().position(|one| *one == entry.value)) {
            Some(index) => document.remove(&below(keys, &[&index])),
            None => Ok(()),
        },
        (Kind::Setting | Kind::Default, _) if now != Some(&entry.value) => Ok(()),
        (_, Some(earlier)) if now.is_some() => document.set(keys, earlier),
        _ => document.remove(keys),
    }
}

/// Gives `None` where nothing is left of a file that `was_made` for the changes.
pub(crate) fn remove(
    agent: Agent,
    file: &Path,
    bytes: &[u8],
    changes: &[Change],
    was_made: bool,
) -> Result<Option<Vec<u8>>, Cause> {
    if file.extension().is_some_and(|extension| extension == "js") {
        return Ok(command_in(&String::from_utf8_lossy(bytes)).is_none().then(|| bytes.into()));
    }
    let mut document = Document::new(file, bytes)?;
    changes.iter().try_for_each(|change| undo(agent, &mut document, change))?;
    let is_empty = |value: &Value| {
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|table| table.is_empty())
    };
    for Change { entry, existed, .. } in changes {
        for count in (existed + 1..=entry.keys.len()).rev() {
            if document.get(&entry.keys[..count]).is_some_and(is_empty) {
                document.remove(&entry.keys[..count])?;
            }
        }
    }
    Ok((!was_made || !document.is_blank()).then(|| document.bytes()))
}

/// Takes out what can be told for ours with no record.
pub(crate) fn strip(agent: Agent, part: &Part, bytes: &[u8], settings: Settings) -> Result<Option<Vec<u8>>, Cause> {
    let Contents::Entries(entries) = &part.contents else { return remove(agent, &part.file, bytes, &[], true) };
    let config = Document::new(&part.file, bytes)?;
    let is_wired = entries.iter().any(|entry| find_hook(agent, at(config.value(), &entry.keys)).is_some());
    let is_ours = |entry: &&Entry| match entry.kind {
        Kind::Own => config.get(&entry.keys).is_some(),
        Kind::Hook => is_wired,
        Kind::Setting | Kind::Default | Kind::Member => is_wired && settings == Settings::Drop,
    };
    let change = |entry: &Entry| {
        // Which value we chose depends on the terms, so any counts.
        let value = config.get(&entry.keys).unwrap_or(&entry.value).clone();
        Change { entry: Entry { value, ..entry.clone() }, earlier: None, existed: 0 }
    };
    let mut changes: Vec<Change> = entries.iter().filter(is_ours).map(change).collect();
    if agent == Agent::Codex && is_wired {
        let entry = Entry { kind: Kind::Member, keys: vec!["hooks".into(), "state".into()], value: Value::Null };
        changes.push(Change { entry, earlier: None, existed: 0 });
    }
    remove(agent, &part.file, bytes, &changes, !changes.is_empty())
}
