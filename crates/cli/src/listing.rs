//! `ls`: the tree of sandboxes, and where siblings are on course for a conflict.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use sandtree_error::Result;
use sandtree_files::{Progress, escape};
use sandtree_runtime::{Name, Project, State, Summary, first_few};
use serde_json::json;

use crate::arguments::List;
use crate::output::{self, report, say};
use crate::summary;

pub fn list(project: &Project, list: &List, progress: &dyn Progress) -> Result<u8> {
    let sandboxes = project.list(progress)?;
    summary::notes(sandboxes.is_empty().then(|| project.moved_hint()).flatten().as_slice());
    show(sandboxes, list, ("project", "sandbox"))
}

/// `wanted` is `KEY` or `KEY=VALUE`.
pub fn has_label(labels: &BTreeMap<String, String>, wanted: &str) -> bool {
    match wanted.split_once('=') {
        Some((key, value)) => labels.get(key).is_some_and(|own| own == value),
        None => labels.contains_key(wanted),
    }
}

/// The last two words say who has no what, where the list is empty.
pub fn show(mut sandboxes: Vec<Summary>, List { label, format }: &List, (owner, kind): (&str, &str)) -> Result<u8> {
    sandboxes.retain(|sandbox| label.iter().all(|wanted| has_label(&sandbox.labels, wanted)));
    if format.json || sandboxes.is_empty() {
        return report(
            format,
            json!(sandboxes),
            format_args!("sandtree: this {owner} has no {}{kind}", if label.is_empty() { "" } else { "such " }),
        );
    }
    let header = ["NAME", "STATE", "CHANGES", "AGE", "COMMAND"].map(String::from);
    let rows: Vec<[String; 5]> =
        [header]
            .into_iter()
            .chain((0..sandboxes.len()).map(|at| {
                row(&sandboxes[at], &if label.is_empty() { branches(&sandboxes[at..]) } else { String::new() })
            }))
            .collect();
    output::print(&output::table(&rows))?;
    let mut shared = BTreeMap::<Vec<&str>, Vec<String>>::new();
    for (sandbox, overlap) in
        sandboxes.iter().flat_map(|sandbox| sandbox.overlaps.iter().map(move |overlap| (sandbox, overlap)))
    {
        if overlap.with.iter().all(|other| sandbox.name < *other) {
            let names = [&sandbox.name].into_iter().chain(&overlap.with).map(Name::as_str).collect();
            shared.entry(names).or_default().push(overlap.path.to_string());
        }
    }
    for (names, paths) in shared {
        say(format_args!("warning: {} have each changed {}", names.join(", "), first_few(paths, 3)));
    }
    sandboxes.iter().filter_map(|sandbox| sandbox.error.as_ref()).for_each(say);
    Ok(0)
}

/// The lines of the tree before the first of `rest`.
fn branches(rest: &[Summary]) -> String {
    let goes_on = |depth: usize| rest[1..].iter().map(|later| later.depth).find(|&later| later <= depth) == Some(depth);
    let piece = |depth: usize| match (depth == rest[0].depth, goes_on(depth)) {
        (true, true) => "├─ ",
        (true, false) => "└─ ",
        (false, true) => "│  ",
        (false, false) => "   ",
    };
    (1..=rest[0].depth).map(piece).collect()
}

fn row(sandbox: &Summary, branches: &str) -> [String; 5] {
    let state = match sandbox.state {
        State::Live => "live",
        State::Stopped if sandbox.expired => "expired",
        State::Stopped => "stopped",
        State::Damaged => "damaged",
    };
    let seconds =
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |now| now.as_secs().saturating_sub(sandbox.created));
    let (unit, length) =
        [("d", 86_400), ("h", 3_600), ("m", 60)].into_iter().find(|(_, length)| seconds >= *length).unwrap_or(("s", 1));
    [
        format!("{branches}{}", sandbox.name),
        format!("{state}{}", if sandbox.suspect { ", suspect" } else { "" }),
        sandbox.headline.clone(),
        if sandbox.state == State::Damaged { "?".into() } else { format!("{}{unit}", seconds / length) },
        escape::text(sandbox.command.as_deref().unwrap_or_default().replace(['\n', '\t'], " ").as_bytes()),
    ]
}
