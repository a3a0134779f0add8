//! `create`, `fork`, `stop`, `discard`, `gc` and `cp`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandtree_error::{Error, Result};
use sandtree_files::Progress;
use sandtree_runtime::{Creation, Force, ForkOptions, Freed, Name, Project, counted};
use serde_json::json;

use crate::arguments::{Copy, Create, Discard, Fork, Format, Handle, Stop};
use crate::output::{self, report, say};
use crate::summary;

pub fn create(project: &Project, create: &Create, progress: &dyn Progress) -> Result<u8> {
    let name = &create.name;
    let creation =
        Creation { policy: project.policy(&create.policy.wishes())?, command: None, tags: create.tagging.tags() };
    let sandbox = project.create(name, &creation, progress)?;
    crate::agents::grants(sandbox.record(), &sandtree_protocol::Program::Shell);
    summary::notes(sandbox.notes());
    crate::network::notes(&sandbox.record().policy);
    crate::network::exposed(&sandbox.exposure().search(usize::MAX));
    summary::foreign_path(&sandbox, progress);
    report(
        &create.format,
        json!({ "sandbox": name }),
        format_args!("sandtree: created \"{name}\"\nnext: sandtree exec {name} -- COMMAND"),
    )
}

pub fn fork(project: &Project, fork: &Fork, progress: &dyn Progress) -> Result<u8> {
    let Fork { parent, children, .. } = fork;
    let options = ForkOptions {
        is_task: false,
        wishes: fork.policy.wishes(),
        scope: fork.scope.clone(),
        accept_suspect: fork.accept_suspect,
        at: fork.at,
        is_partial: fork.partial,
        has_fresh_display: fork.fresh_display,
        tags: fork.tagging.tags(),
    };
    let made = project.sandbox(parent)?.fork(children, &options, progress)?;
    let mut notes: Vec<String> = made.iter().flat_map(|child| child.notes().to_vec()).collect();
    let mut told = std::collections::BTreeSet::new();
    notes.retain(|note| told.insert(note.clone()));
    summary::notes(&notes);
    made.iter().take(1).flat_map(|child| child.record().policy.published()).for_each(crate::network::published);
    let names = children.iter().map(Name::as_str).collect::<Vec<_>>();
    let words =
        format!("sandtree: forked \"{parent}\": {}\nnext: sandtree exec {} -- COMMAND", names.join(", "), names[0]);
    report(&fork.format, json!({ "parent": parent, "children": children }), words)
}

pub fn handle(project: &Project, asked: &Handle) -> Result<u8> {
    let handle = project.sandbox(&asked.name)?.reissue_handle()?;
    match asked.format.json {
        true => output::json(&json!({ "sandbox": asked.name, "handle": handle }))?,
        false => output::print(&format!("{handle}\n"))?,
    }
    Ok(0)
}

pub fn collect_garbage(project: &Project, format: &Format, progress: &dyn Progress) -> Result<u8> {
    let (discarded, Freed { layers, blobs, logs, pods, hosted, unswept }) =
        (project.discard_expired(progress)?, project.collect_garbage(progress)?);
    let dropped: String =
        discarded.iter().map(|name| format!("sandtree: dropped \"{name}\", which had expired\n")).collect();
    let elsewhere = [(pods, "pod"), (hosted, "hosted machine")].into_iter().filter(|(count, _)| *count > 0);
    let removed: String =
        elsewhere.map(|(count, what)| format!("sandtree: removed {}\n", counted(count, what))).collect();
    unswept.iter().for_each(|error| say(format_args!("warning: {}\nhint: {}", error.message, error.hint)));
    let words = format!(
        "{dropped}{removed}sandtree: freed {}, {} and {}",
        counted(layers, "layer"),
        counted(blobs, "blob"),
        counted(logs, "old log")
    );
    report(
        format,
        json!({ "discarded": discarded, "layers": layers, "blobs": blobs, "logs": logs, "pods": pods, "hosted": hosted, "unswept": unswept }),
        words,
    )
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
    let mut dropped = Vec::new();
    for name in names {
        let (sandbox, descendants) = (project.sandbox(&name), project.descendants(&name)?);
        project.discard(&name, if discard.force { Force::Yes } else { Force::No }, progress)?;
        sandbox.iter().for_each(|sandbox| _ = summary::written_through(sandbox));
        for name in descendants.into_iter().rev().chain([name]) {
            if !discard.format.json {
                say(format_args!("sandtree: dropped \"{name}\""));
            }
            dropped.push(name);
        }
    }
    discard.format.json.then(|| output::json(&json!({ "discarded": dropped }))).transpose().map(|_| 0)
}

/// `NAME:PATH`. A path of the host with such a colon is written `./NAME:PATH`.
pub fn in_sandbox(argument: &OsStr) -> Option<(Name, &Path)> {
    let colon = argument.as_bytes().iter().position(|&byte| byte == b':')?;
    let (name, path) = argument.as_bytes().split_at(colon);
    Some((str::from_utf8(name).ok()?.parse().ok()?, Path::new(OsStr::from_bytes(&path[1..]))))
}

pub fn copy(project: &Project, copy: &Copy, progress: &dyn Progress) -> Result<u8> {
    let on_host = |path: &OsStr| project.here_on_host().join(path);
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
