//! Reports in words, for a person: what changed, what deserves a look, and what to type next.

use std::fmt::Display;

use sandtree_files::{Progress, RelPath};
use sandtree_merge::land::Recovery;
use sandtree_policy::Copying;
use sandtree_runtime::reported::{Change, ChangeStatus, Commits, PathKind, Reasoned};
use sandtree_runtime::{Aftermath, Name, Report, Sandbox, counted};

use crate::output::say;

/// How many lines of one kind a summary has.
pub const SHOWN: usize = 10;

pub fn some(lines: impl Iterator<Item = impl Display>, limit: usize) {
    let mut lines = lines.fuse();
    lines.by_ref().take(limit).for_each(|line| say(format_args!("  {line}")));
    let rest = lines.count();
    if rest > 0 {
        say(format_args!("  ... and {rest} more"));
    }
}

pub fn letter(status: ChangeStatus) -> char {
    match status {
        ChangeStatus::Added => 'A',
        ChangeStatus::Modified => 'M',
        ChangeStatus::Deleted => 'D',
        ChangeStatus::TypeChanged => 'T',
    }
}

pub fn path_of(change: &Change) -> String {
    format!("{}{}", change.path, if change.kind == PathKind::Folder { "/" } else { "" })
}

pub fn changes(report: &Report) {
    some(report.listed_changes().map(|change| format!("{} {}", letter(change.status), path_of(change))), SHOWN);
}

fn branch(branch: &Commits) {
    let Commits { repository, lands_on, reason, commits, unshown, .. } = branch;
    let place = if repository.is_root() { String::new() } else { format!(" in {repository}") };
    let count = counted(commits.len(), "commit");
    match reason {
        Some(reason) => say(format_args!("{count} on {lands_on}{place}, not on {}: {reason}", branch.branch)),
        None if commits.is_empty() => {
            say(format_args!("branch {lands_on}{place} is set to a commit that the project already has"))
        }
        None => say(format_args!("{count} on {lands_on}{place}:")),
    }
    some(commits.iter().map(|commit| format!("{:.10} {}", commit.id, String::from_utf8_lossy(&commit.subject))), SHOWN);
    if branch.leaves_files_uncommitted {
        say(format_args!("note: {lands_on} is not checked out{place}, so its files merge as uncommitted changes"));
        say(format_args!("hint: to go on there after the merge, `git add` them and then `git switch {lands_on}`"));
    }
    let title = format!("caution: {lands_on}{place} gets changes that the diff does not show; `git log -p` has them:");
    section(&title, reasoned(unshown), usize::MAX);
}

fn reasoned(items: &[Reasoned]) -> impl Iterator<Item = (&RelPath, &str)> {
    items.iter().map(|item| (&item.path, item.reason.as_str()))
}

pub fn section<'a>(title: &str, paths: impl Iterator<Item = (&'a RelPath, &'a str)>, limit: usize) {
    let mut lines = paths.map(|(path, reason)| format!("{path}: {reason}")).peekable();
    if lines.peek().is_some() {
        say(title);
        some(lines, limit);
    }
}

/// All that a list of changes or a patch does not say. What could be overlooked at a cost is listed in full.
pub fn cautions(report: &Report) {
    report.branches.iter().for_each(branch);
    section(
        "caution: if you took back an edit of yours in one of these, the sandbox's version may bring it back:",
        report.may_restore.iter().map(|path| (path, "written in the project after the sandbox copied it")),
        usize::MAX,
    );
    if !report.moved_to_ignored.is_empty() {
        say("caution: moved to ignored paths, so without --ignored only the deletion merges:");
        some(report.moved_to_ignored.iter().map(|moved| format!("{} -> {}", moved.path, moved.to)), usize::MAX);
    }
    let notable = report.listed_changes().filter_map(|change| Some((&change.path, change.notable?)));
    section("worth a look:", notable, usize::MAX);
    section("conflicts:", report.conflicts.iter().map(|conflict| (&conflict.path, &*conflict.reason)), usize::MAX);
    section("protected, and held back without --allow-protected:", reasoned(&report.held_back), usize::MAX);
    section("not merged:", reasoned(&report.left_behind), SHOWN);
    section(
        "not removed:",
        report.kept_folders.iter().map(|folder| (folder, "the folder holds files that stay")),
        SHOWN,
    );
    crate::artifacts::refusals(&report.refused_artifacts, SHOWN);
    if report.not_selected > 0 {
        say(format_args!("{} outside the named paths left out", counted(report.not_selected, "change")));
    }
}

pub fn ignored(report: &Report) {
    if report.ignored > 0 {
        say(format_args!("{} left out; --ignored includes them", counted(report.ignored, "ignored file")));
    }
}

pub fn notes(notes: &[String]) {
    notes.iter().for_each(|note| say(format_args!("note: {note}")));
}

pub fn recovery(recovery: Recovery) {
    let outcome = match recovery.failure {
        Some(error) => format!("the next command tries again to recover\n{error}"),
        None if recovery.is_finished => "has been completed".into(),
        None => "has been taken back".into(),
    };
    say(format_args!("sandtree: a merge was cut short, and {outcome}"));
    notes(&recovery.notes);
}

pub fn foreign_path(sandbox: &Sandbox, progress: &dyn Progress) {
    if let Ok(Some(path)) = sandbox.foreign_path(progress) {
        let next = match sandbox.record().policy.copying() {
            Copying::Auto => "new sandboxes of this project get a copy, in which they can",
            _ => "chown or chgrp them, or use --frozen",
        };
        say(format_args!(
            "note: {path} has another owner or group than yours, and such files cannot be changed in this sandbox; {next}"
        ));
    }
}

/// Warns of the protected paths that have changed where `sandbox` writes to the host. Gives whether it does anywhere.
pub fn written_through(sandbox: &Sandbox) -> bool {
    let view = &sandbox.record().view;
    let writes_through = sandbox.is_in_place() || !view.write_through.is_empty();
    match writes_through.then(|| sandbox.changed_guarded()) {
        Some(Ok(changed)) if !changed.is_empty() => {
            say("warning: the host runs or trusts these, and they have changed since the sandbox was created:");
            some(changed.iter(), usize::MAX);
        }
        Some(Err(error)) => say(format_args!("warning: cannot tell whether protected paths have changed\n{error}")),
        _ => {}
    }
    writes_through || (view.is_cooperative && !view.site.as_ref().is_some_and(|site| site.pulls_for_itself()))
}

/// For a run that has left files in `/shared`.
pub fn shared(name: &Name, aftermath: &Aftermath) {
    match aftermath {
        Aftermath::Kept { .. } => say(format_args!(
            "note: /shared holds files, which no merge takes; `sandtree cp {name}:/shared FOLDER` saves them"
        )),
        Aftermath::Removed => say("note: the files in /shared were dropped with the sandbox"),
        Aftermath::Unchanged => {}
    }
}

pub fn after_run(name: &Name, aftermath: &Aftermath, wrote_through: bool, can_merge: bool) {
    let (report, changed_home) = match aftermath {
        Aftermath::Unchanged if wrote_through => {
            return say("sandtree: nothing to merge; what it wrote to the host is there already");
        }
        Aftermath::Unchanged => return say("sandtree: no changes"),
        Aftermath::Removed => return,
        Aftermath::Kept { report, changed_home } => (report, *changed_home),
    };
    let home =
        if changed_home && !report.has_unmerged_work { "; it wrote to its private home or its image" } else { "" };
    say(format_args!("sandtree: \"{name}\" has {}{home}", report.headline()));
    changes(report);
    cautions(report);
    let take = if can_merge { format!("merge {name}") } else { format!("cp {name}:PATH .") };
    let review = format!("sandtree diff {name}\n      sandtree {take}\n      sandtree discard --force {name}");
    let has_changes = report.landed().is_some() || !report.held_back.is_empty() || report.leaves_work_behind;
    say(match crate::artifacts::next_step(report) {
        Some(save) if has_changes => format!("next: {save}\n      {review}"),
        Some(save) => format!("next: {save}\n      sandtree discard {name}"),
        None if report.has_unmerged_work => format!("next: {review}"),
        None => format!("next: sandtree shell {name}\n      sandtree discard {name}"),
    });
}
