//! `merge` and `undo`.

use sandtree_error::Result;
use sandtree_files::Progress;
use sandtree_merge::Resolution;
use sandtree_protocol::{Call, Leftovers, Program};
use sandtree_runtime::{
    Check, Connection, MergeOptions, Merged, Name, Project, Sandbox, UndoOptions, Verdict, counted,
};
use serde::Serialize;

use crate::arguments::{Merge, Undo};
use crate::output::{self, say};
use crate::relay::{Wiring, attend};
use crate::{calls, exit, summary};

#[derive(Serialize)]
struct WithRemoval<'a> {
    #[serde(flatten)]
    merged: &'a Merged,
    /// Whether the sandbox has been dropped.
    removed: bool,
}

pub fn merge(project: &Project, merge: Merge, progress: &dyn Progress) -> Result<u8> {
    let sandbox = project.pick(merge.chosen.name.as_ref(), progress)?;
    let name = sandbox.name();
    let options = MergeOptions {
        selection: merge.chosen.selection(),
        resolution: merge.settling.resolution(),
        accept_suspect: merge.accept_suspect,
        expected: merge.expect,
    };
    let mut show = |connection: &mut Connection| attend(connection, Wiring::Aside);
    let check = merge.check.map(|script| {
        let call = calls::call(Program::Script(script.into()), Leftovers::End);
        Check { call: Call { terminal: None, ..call }, attend: &mut show }
    });
    let mut merged = sandbox.merge(&options, check, progress)?;
    let removed = merge.rm && sandbox.drop_merged(&mut merged, progress);
    if merge.format.json {
        output::json(&WithRemoval { merged: &merged, removed })?;
    } else {
        let done = match (merged.report.landed(), removed) {
            (Some(landed), true) => format!("merged and dropped \"{name}\": {landed}"),
            (Some(landed), false) => format!("merged \"{name}\": {landed}"),
            (None, true) => format!("nothing was merged; dropped \"{name}\""),
            (None, false) => format!("nothing was merged from \"{name}\""),
        };
        tell(&merged, &done, "merge", options.resolution);
        let is_all_here = merged.report.not_selected == 0 && merged.report.moved_to_ignored.is_empty();
        if merged.result == Verdict::Merged && !merge.rm && is_all_here {
            let target = sandbox.merges_into().map_or("--project", Name::as_str);
            let undo =
                if merged.report.has_unmerged_work { format!("\n      sandtree undo {target}") } else { String::new() };
            let save = crate::artifacts::next_step(&merged.report).map(|step| step + "\n      ").unwrap_or_default();
            say(format_args!("next: {save}sandtree discard {name}{undo}"));
        } else if let Some(save) = crate::artifacts::next_step(&merged.report).filter(|_| !removed) {
            say(format_args!("next: {save}"));
        }
    }
    Ok(exit_status(merged.result))
}

pub fn undo(project: &Project, undo: &Undo, progress: &dyn Progress) -> Result<u8> {
    if let Some(name) = &undo.name {
        return undo_in(&project.sandbox(name)?, undo, progress);
    }
    let merged = &project.undo(undo.settling.resolution(), progress)?;
    if undo.format.json {
        output::json(merged)?;
    } else {
        let done = format!("undid the merge of \"{}\": {}", merged.report.sandbox, merged.report.headline());
        tell(merged, &done, "undo", undo.settling.resolution());
    }
    Ok(exit_status(merged.result))
}

fn undo_in(sandbox: &Sandbox, undo: &Undo, progress: &dyn Progress) -> Result<u8> {
    let resolution = undo.settling.resolution();
    let taken = sandbox.undo(UndoOptions { resolution, is_partial: undo.partial }, progress)?;
    if undo.format.json {
        return output::json(&taken).map(|()| exit_status(taken.merged.result));
    }
    let what = match (taken.call, &taken.child) {
        (Some(call), _) => format!("call {call}"),
        (_, Some(child)) => format!("the merge of \"{child}\""),
        _ => "changes outside any call".into(),
    };
    let in_git = (taken.git_files > 0).then(|| format!("{} of git's", counted(taken.git_files, "file")));
    let counts: Vec<String> = taken.merged.report.landed().into_iter().chain(in_git).collect();
    let counts = if counts.is_empty() { "no changes".into() } else { counts.join(", ") };
    tell(&taken.merged, &format!("undid {what} in \"{}\": {counts}", sandbox.name()), "undo", resolution);
    if taken.merged.result != Verdict::Conflict {
        summary::section(
            "not restored:",
            taken.not_restored.iter().map(|lost| (&lost.path, &*lost.reason)),
            summary::SHOWN,
        );
    }
    Ok(exit_status(taken.merged.result))
}

fn tell(Merged { result, report, notes }: &Merged, done: &str, verb: &str, resolution: Option<Resolution>) {
    match result {
        Verdict::CheckFailed => {
            return say(
                "error[check_failed]: the check failed, so nothing was merged\nhint: fix it in the sandbox, and merge again",
            );
        }
        Verdict::ChangedDuringCheck => {
            return say(
                "error[changed_during_check]: the project or the sandbox changed while the check ran, so nothing was merged\nhint: merge again",
            );
        }
        Verdict::Conflict => {
            say("error[conflict]: both sides changed these, so nothing was written");
            report
                .conflicts
                .iter()
                .filter(|conflict| !conflict.resolved)
                .for_each(|conflict| say(format_args!("  {}: {}", conflict.path, conflict.reason)));
            if resolution == Some(Resolution::Theirs) {
                return say(format_args!(
                    "hint: --theirs removes no file that stays; move those away, or {verb} with --ours"
                ));
            }
            return say(format_args!(
                "hint: {verb} with --markers to get both versions, --ours to keep what is there, or --theirs to take the other"
            ));
        }
        Verdict::Merged | Verdict::HeldBack | Verdict::Marked => say(format_args!("sandtree: {done}")),
    }
    summary::changes(report);
    summary::cautions(report);
    summary::ignored(report);
    summary::notes(notes);
    if *result == Verdict::Marked {
        say("note: settle the conflicts by hand; where a file cannot have markers, it stays as it is");
    }
}

fn exit_status(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Merged => 0,
        Verdict::HeldBack => exit::HELD_BACK,
        Verdict::Marked | Verdict::Conflict | Verdict::CheckFailed | Verdict::ChangedDuringCheck => exit::CONFLICT,
    }
}
