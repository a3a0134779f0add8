//! Codex runs a hook only while its config has that hook's hash, under a key made of its file and its place there.

use std::path::Path;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::document::{Cause, Document, at};
use crate::entries::{Entry, Kind};

const STATES: [&str; 2] = ["hooks", "state"];
const EVENT: &str = "pre_tool_use";

/// Over the hook with Codex's defaults filled in, as compact JSON with sorted keys.
fn hash(group: &Value, place: usize) -> String {
    let mut hook = json!({ "async": false, "timeout": 600 });
    group["hooks"][place].as_object().into_iter().flatten().for_each(|(key, value)| hook[key] = value.clone());
    let mut identity = json!({ "event_name": EVENT, "hooks": [hook] });
    if let Some(matcher) = group.get("matcher") {
        identity["matcher"] = matcher.clone();
    }
    identity.sort_all_objects();
    let sum = digest(&SHA256, identity.to_string().as_bytes());
    format!("sha256:{}", String::from_iter(sum.as_ref().iter().map(|byte| format!("{byte:02x}"))))
}

fn keys(file: &str, (group, place): (usize, usize)) -> Vec<String> {
    STATES.map(String::from).into_iter().chain([format!("{file}:{EVENT}:{group}:{place}")]).collect()
}

/// What Codex itself writes when the user accepts the hook at `position` of `groups`.
pub(crate) fn entry(file: &Path, groups: &Value, position: (usize, usize)) -> Entry {
    let value = json!({ "trusted_hash": hash(&groups[position.0], position.1) });
    Entry { kind: Kind::Setting, keys: keys(&file.to_string_lossy(), position), value }
}

/// Drops the trust in the hook at `position`, which is about to go. That in the hooks which will move up moves with them.
pub(crate) fn withdraw(config: &mut Document, groups: &Value, position: (usize, usize)) -> Result<(), Cause> {
    let (ours, states) = (hash(&groups[position.0], position.1), at(config.value(), &STATES).clone());
    let parsed = states.as_object().into_iter().flatten().filter_map(|(key, state)| {
        let (file, numbers) = key.rsplit_once(&format!(":{EVENT}:"))?;
        let (group, place) = numbers.split_once(':')?;
        Some((file, (group.parse().ok()?, place.parse().ok()?), state))
    });
    let mut states: Vec<(&str, (usize, usize), &Value)> = parsed.collect();
    states.sort_by_key(|(_, position, _)| *position);
    let Some(&(file, ..)) = states.iter().find(|(_, at, state)| *at == position && state["trusted_hash"] == *ours)
    else {
        return Ok(());
    };
    let mut vacated = vec![position];
    let is_alone = groups[position.0]["hooks"][1].is_null();
    for &(_, (group, place), state) in states.iter().filter(|(other, at, _)| *other == file && *at > position) {
        let moved =
            if is_alone { (group.saturating_sub(1), place) } else { (group, place - usize::from(group == position.0)) };
        if moved != (group, place) {
            config.set(&keys(file, moved), state)?;
            vacated.retain(|position| *position != moved);
            vacated.push((group, place));
        }
    }
    vacated.into_iter().try_for_each(|position| config.remove(&keys(file, position)))
}
