//! `diff`, and how a report is told.
//!
//! Whoever may merge a sandbox sees what that would do. A sandbox itself sees only what it has changed since its base,
//! since the other would show its parent's later edits.

use std::path::PathBuf;

use sandtree_error::Result;
use sandtree_files::{RelPath, escape};
use sandtree_layers::{Entry, Ignored, Version};
use sandtree_merge::patch::{self, Audience};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::artifacts::tell_refused;
use super::caller::Caller;
use super::reply::PAGE;
use super::schema::{FORKED, HANDLE, Kind, Parameter, optional};
use super::tree::busy;
use super::{Effect, Reply, Tool, paths};
use crate::reported::{ChangeStatus, PathKind, Reasoned};
use crate::{Report, Review, Sandbox, Selection, counted};

/// How much of a patch's line is given.
const MAX_LINE: usize = 2000;

pub(super) const PATHS: Parameter =
    optional("paths", Kind::List, "Only these files and folders").or(&["path", "files"]);
pub(super) const IGNORED: Parameter =
    optional("ignored", Kind::Flag, "Also the files that git ignores").or(&["include_ignored"]);

pub(super) const DIFF: Tool = Tool {
    name: "diff",
    title: "Show changes",
    about: "Show what merging a fork would do, as a patch, with its conflicts and the hash that pins a merge to it. \
            With no sandbox, show your own changes and list your descendants.",
    effect: Effect::Reads,
    parameters: &[
        Parameter { about: "The name of the descendant to review", ..FORKED },
        PATHS,
        IGNORED,
        optional("stat", Kind::Flag, "Only list the files").or(&["name_status", "name_only"]),
        optional("offset", Kind::Count, "How many lines of the patch to skip, or with stat how many files"),
        HANDLE,
    ],
    run: diff,
};

type Sides<'a> = (&'a RelPath, &'a Version, &'a Version);

fn shown(path: &RelPath) -> String {
    paths::shown(path.as_path())
}

pub(super) fn selection(sandbox: &Sandbox, arguments: &Arguments) -> Selection {
    let ignored = if arguments.is_on("ignored") { Ignored::Included } else { Ignored::LeftOut };
    let paths = arguments.list("paths").iter().map(|path| sandbox.path_of(path)).collect();
    Selection { paths, ignored, ..Selection::default() }
}

fn change(path: String, status: ChangeStatus) -> (String, Value) {
    let data = json!({ "path": path, "status": status });
    (format!("{} {path}", data["status"].as_str().unwrap_or_default()), data)
}

fn reasons<'a>(reply: &mut Reply, key: &str, title: &str, all: impl Iterator<Item = (&'a RelPath, &'a str)>) {
    let entry =
        |(path, reason)| (format!("{}: {reason}", shown(path)), json!({ "path": shown(path), "reason": reason }));
    reply.list(key, title, all.map(entry));
}

fn reasoned(all: &[Reasoned]) -> impl Iterator<Item = (&RelPath, &str)> {
    all.iter().map(|one| (&one.path, &*one.reason))
}

/// `skip` is how many of its changes are left out.
pub(super) fn tell_report(report: &Report, skip: usize, reply: &mut Reply) {
    let slash = |kind| if kind == PathKind::Folder { "/" } else { "" };
    reply.set("changes", [(); 0]);
    reply.list(
        "changes",
        "changes",
        report.listed_changes().skip(skip).map(|it| change(shown(&it.path) + slash(it.kind), it.status)),
    );
    reasons(reply, "conflicts", "conflicts", report.conflicts.iter().map(|it| (&it.path, &*it.reason)));
    reasons(reply, "notable", "worth a look", report.listed_changes().filter_map(|it| Some((&it.path, it.notable?))));
    reasons(reply, "held_back", "protected, so only the operator can merge them", reasoned(&report.held_back));
    reasons(reply, "left_behind", "not merged", reasoned(&report.left_behind));
    let restored = report.may_restore.iter().map(|path| (path, "may bring back an edit that was taken back since"));
    let moved =
        report.moved_to_ignored.iter().map(|it| (&it.path, "moved to an ignored path, so only its deletion merges"));
    let kept = report.kept_folders.iter().map(|path| (path, "the folder stays, with files that are not removed"));
    let unshown = report.branches.iter().flat_map(|branch| reasoned(&branch.unshown));
    reasons(reply, "cautions", "cautions", unshown.chain(restored).chain(moved).chain(kept));
    let commits = report.branches.iter().flat_map(|branch| {
        branch.commits.iter().map(|commit| {
            let (branch, subject) = (branch.lands_on.to_string(), format!("{:.200}", escape::text(&commit.subject)));
            (
                format!("{:.10} on {branch}: {subject}", commit.id),
                json!({ "id": commit.id, "branch": branch, "subject": subject }),
            )
        })
    });
    reply.list("commits", "commits", commits);
    for branch in &report.branches {
        branch.reason.iter().for_each(|why| reply.note(format_args!("{} stays where it is: {why}", branch.branch)));
    }
    tell_refused(&report.refused_artifacts, "refused_artifacts", reply);
    let counts = [
        (report.ignored, "ignored file", "left out"),
        (report.not_selected, "change", "outside the named paths left out"),
        (report.unsaved_artifacts, "artifact", "still with it"),
    ];
    for (count, noun, rest) in counts.into_iter().filter(|(count, ..)| *count > 0) {
        reply.note(format_args!("{} {rest}", counted(count, noun)));
    }
}

/// One page of it. A line that is cut short says so, since a reviewer must know what they have not seen.
fn tell_patch<'a>(sandbox: &Sandbox, all: impl Iterator<Item = Sides<'a>>, skip: u64, reply: &mut Reply) -> Result<()> {
    let (format, mut text, mut count, mut next) = (sandbox.object_format()?, String::new(), 0, None);
    for (path, old, new) in all {
        let mut sink = |_, line: &[u8]| {
            if count >= skip && text.len() >= PAGE {
                next.get_or_insert(count);
            } else if count >= skip {
                text += &escape::text(&line[..line.len().min(MAX_LINE)]);
                text.extend((line.len() > MAX_LINE).then(|| format!(" [{} more bytes]", line.len() - MAX_LINE)));
                text.push('\n');
            }
            count += 1;
        };
        patch::write(path, (old, new), Audience::Person, format, &mut sink)?;
        if next.is_some() {
            break;
        }
    }
    reply.say(&text);
    reply.set("patch", text);
    if let Some(next) = next {
        reply.say(format_args!("[the patch goes on; see the rest with offset {next}]"));
        reply.flag("truncated", true);
        reply.set("next_offset", next);
    }
    Ok(())
}

impl Sandbox<'_> {
    pub(super) fn is_in_scope(&self, path: &RelPath) -> bool {
        let scope = self.record.family.as_ref().map_or(&[][..], |family| &family.scope);
        scope.is_empty() || scope.iter().any(|pattern| pattern.allows(path))
    }
}

/// Of what the parent has now, only its ignore rules count.
fn own_changes<'a>(sandbox: &Sandbox, review: &'a Review, absent: &'a Version, paths: &[PathBuf]) -> Vec<Sides<'a>> {
    let is_named = |path: &RelPath| paths.iter().any(|top| path.under(&sandbox.project.root).starts_with(top));
    let all = review.changes.changes.iter().map(|it| (&it.path, it.base.as_ref().unwrap_or(absent), &it.new));
    let all = all.filter(|(path, ..)| !sandtree_log::is_in_git_folder(path) && (paths.is_empty() || is_named(path)));
    all.filter(|(_, old, new)| old.entry != new.entry && (old.entry.is_leaf() || new.entry.is_leaf())).collect()
}

fn diff(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (_claim, sandbox) = caller.claimed(arguments)?;
    if sandbox.parent_name().is_none() && caller.standing.inside.is_none() {
        sandbox.project.recover()?;
    }
    let (mut selection, may_merge) = (selection(&sandbox, arguments), caller.has_parent_of(&sandbox));
    let paths = if may_merge { Vec::new() } else { std::mem::take(&mut selection.paths) };
    let (review, absent) = (sandbox.review(&selection, None, caller)?, Version::from(Entry::Absent));
    let mut reply = Reply::default();
    reply.set("sandbox", &sandbox.name);
    let offset = arguments.count("offset").unwrap_or_default();
    let skip = if arguments.is_on("stat") { offset as usize } else { 0 };
    let sides = if may_merge {
        reply.say(format_args!("\"{}\" has {}", sandbox.name, review.report.headline()));
        review.report.hash.inspect(|hash| reply.say(format_args!("hash: {hash}")));
        reply.set("hash", review.report.hash);
        tell_report(&review.report, skip, &mut reply);
        busy(&sandbox).filter(|_| !caller.is_own(&sandbox)).inspect(|words| reply.note(words));
        review.plan.shown().collect()
    } else {
        let sides = own_changes(&sandbox, &review, &absent, &paths);
        reply.say(format_args!("\"{}\" has {} that no merge has taken", sandbox.name, counted(sides.len(), "change")));
        let status = |(path, old, new): &Sides| match (old.entry.is_leaf(), new.entry.is_leaf()) {
            (false, _) => change(shown(path), ChangeStatus::Added),
            (_, false) => change(shown(path), ChangeStatus::Deleted),
            _ => change(shown(path), ChangeStatus::Modified),
        };
        reply.set("changes", [(); 0]);
        reply.list("changes", "changes", sides.iter().skip(skip).map(status));
        let outside = sides.iter().filter(|(path, ..)| !sandbox.is_in_scope(path));
        reasons(
            &mut reply,
            "left_behind",
            "no merge will take",
            outside.map(|it| (it.0, "outside the sandbox's scope")),
        );
        sides
    };
    if !caller.is_onlooker {
        let names = sandbox.project.descendants(&sandbox.name)?;
        reply.list("descendants", "descendants", names.iter().map(|name| (name.to_string(), json!(name))));
    }
    if !arguments.is_on("stat") {
        tell_patch(&sandbox, sides.into_iter(), offset, &mut reply)?;
    }
    Ok(reply)
}
