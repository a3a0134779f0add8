//! `create`, `fork`, `ls`, `stop`, `discard`, `gc` and `cp`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use sandtree_error::{Error, Result};
use sandtree_files::{Progress, escape};
use sandtree_runtime::{Creation, Force, ForkOptions, Name, Project, State, Summary, counted};
use serde_json::json;

use crate::arguments::{Copy, Create, Discard, Fork, Format, Stop};
use crate::output::{self, say};
use crate::summary;

/// Reports in the form that was asked for.
fn report(format: &Format, json: serde_json::Value, words: impl std::fmt::Display) -> Result<u8> {
    if format.json {
        output::json(&json)?
    } else {
        say(words)
    }
    Ok(0)
}

pub fn create(project: &Project, create: &Create, progress: &dyn Progress) -> Result<u8> {
    let name = &create.name;
    let creation = Creation { policy: project.policy(&create.policy.wishes())?, command: None };
    let sandbox = project.create(name, &creation, progress)?;
    summary::notes(sandbox.notes());
    summary::foreign_path(&sandbox, progress);
    report(
        &create.format,
        json!({ "sandbox": name }),
        format_args!("sandtree: created \"{name}\"\nnext: sandtree exec {name} -- COMMAND"),
    )
}

pub fn fork(project: &Project, fork: &Fork, progress: &dyn Progress) -> Result<u8> {
    let Fork { parent, children, .. } = fork;
    let options =
        ForkOptions { wishes: fork.policy.wishes(), scope: fork.scope.clone(), accept_suspect: fork.accept_suspect };
    project.sandbox(parent)?.fork(children, &options, progress)?;
    let names = children.iter().map(Name::as_str).collect::<Vec<_>>();
    let words =
        format!("sandtree: forked \"{parent}\": {}\nnext: sandtree exec {} -- COMMAND", names.join(", "), names[0]);
    report(&fork.format, json!({ "parent": parent, "children": children }), words)
}

pub fn collect_garbage(project: &Project, format: &Format, progress: &dyn Progress) -> Result<u8> {
    let layers = project.collect_garbage(progress)?;
    report(format, json!({ "layers": layers }), format_args!("sandtree: freed {}", counted(layers, "layer")))
}

pub fn stop(project: &Project, stop: &Stop) -> Result<u8> {
    let name = stop.name.clone().map_or_else(|| project.pick_live(), Ok)?;
    let was_live = project.stop(&name)?;
    project.sandbox(&name).iter().for_each(|sandbox| _ = summary::written_through(sandbox));
    let words = if was_live {
        format!("sandtree: stopped \"{name}\"; its files are kept")
    } else {
        format!("sandtree: \"{name}\" was not live")
    };
    report(&stop.format, json!({ "sandbox": name, "was_live": was_live }), words)
}

pub fn discard(project: &Project, discard: &Discard, progress: &dyn Progress) -> Result<u8> {
    let existing = project.names()?;
    // A slip in one name casts doubt on the whole line.
    if let Some(unknown) = discard.names.iter().find(|name| !existing.contains(name)) {
        return Err(project.no_such(unknown));
    }
    let named = existing.iter().filter(|name| discard.names.contains(name)).cloned().collect();
    let mut names = if discard.names.is_empty() { vec![project.only(existing)?] } else { named };
    // Children go before their parents.
    let depth = |name: &Name| Some(project.sandbox(name).ok()?.record().family.as_ref()?.ancestors.len());
    names.sort_by_cached_key(|name| std::cmp::Reverse(depth(name)));
    for name in &names {
        let sandbox = project.sandbox(name);
        project.discard(name, if discard.force { Force::Yes } else { Force::No }, progress)?;
        sandbox.iter().for_each(|sandbox| _ = summary::written_through(sandbox));
        if !discard.format.json {
            say(format_args!("sandtree: dropped \"{name}\""));
        }
    }
    discard.format.json.then(|| output::json(&json!({ "discarded": names }))).transpose().map(|_| 0)
}

pub fn list(project: &Project, format: &Format, progress: &dyn Progress) -> Result<u8> {
    let sandboxes = project.list(progress)?;
    summary::notes(sandboxes.is_empty().then(|| project.moved_hint()).flatten().as_slice());
    if format.json || sandboxes.is_empty() {
        return report(format, json!(sandboxes), "sandtree: this project has no sandbox");
    }
    let header = ["NAME", "STATE", "CHANGES", "AGE", "COMMAND"].map(String::from);
    let rows: Vec<[String; 5]> = [header]
        .into_iter()
        .chain((0..sandboxes.len()).map(|at| row(&sandboxes[at], &branches(&sandboxes[at..]))))
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = [0, 1, 2, 3, 4].map(width);
    let line = |row: &[String; 5]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end().to_owned()
            + "\n"
    };
    output::print(&rows.iter().map(line).collect::<String>())?;
    let mut shared = std::collections::BTreeMap::<Vec<&str>, Vec<String>>::new();
    for (sandbox, overlap) in
        sandboxes.iter().flat_map(|sandbox| sandbox.overlaps.iter().map(move |overlap| (sandbox, overlap)))
    {
        if overlap.with.iter().all(|other| sandbox.name < *other) {
            let names = [&sandbox.name].into_iter().chain(&overlap.with).map(Name::as_str).collect();
            shared.entry(names).or_default().push(overlap.path.to_string());
        }
    }
    for (names, mut paths) in shared {
        let more = if paths.len() > 3 { format!(" and {} more", paths.split_off(3).len()) } else { String::new() };
        say(format_args!("warning: {} have each changed {}{more}", names.join(", "), paths.join(", ")));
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

/// `NAME:PATH`. A path of the host with such a colon is written `./NAME:PATH`.
fn in_sandbox(argument: &OsStr) -> Option<(Name, &Path)> {
    let colon = argument.as_bytes().iter().position(|&byte| byte == b':')?;
    let (name, path) = argument.as_bytes().split_at(colon);
    Some((str::from_utf8(name).ok()?.parse().ok()?, Path::new(OsStr::from_bytes(&path[1..]))))
}

pub fn copy(project: &Project, copy: &Copy, progress: &dyn Progress) -> Result<u8> {
    let on_host = |path: &OsStr| project.here().join(path);
    match (in_sandbox(&copy.source), in_sandbox(&copy.destination)) {
        (Some((name, source)), None) => {
            let left_out = project.sandbox(&name)?.copy_out(source, &on_host(&copy.destination), progress)?;
            left_out.iter().for_each(|path| {
                say(format_args!("note: {path} was left out, since git would run what its hooks and config say"))
            });
        }
        (None, Some((name, destination))) => {
            project.sandbox(&name)?.copy_in(&on_host(&copy.source), destination, progress)?
        }
        _ => {
            let hint = "as in: sandtree cp NAME:out.txt .   A host path with a colon starts with ./";
            return Err(Error::new("usage", "exactly one side of cp must be NAME:PATH", hint));
        }
    }
    Ok(0)
}
