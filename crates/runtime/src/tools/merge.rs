//! `merge` and `undo`. No tool merges a protected path.

use std::borrow::Cow;
use std::fs::File;
use std::time::Duration;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, Progress, Quiet};
use sandtree_merge::Resolution;
use sandtree_protocol::{Call, Leftovers, Program};

use super::arguments::{Arguments, usage};
use super::caller::Caller;
use super::diff::{IGNORED, PATHS, selection, tell_report};
use super::execute::{self, USUAL_OUTPUT, USUAL_TIMEOUT};
use super::running::Running;
use super::schema::{FORKED, HANDLE, Kind, Parameter, optional};
use super::tree::{busy, require_droppable};
use super::{Effect, Reply, Tool, paths};
use crate::{Check, Connection, MergeOptions, Merged, Sandbox, UndoOptions, Verdict};

/// In the parent's folder.
const TURN: &str = "merge-turn";

const ON_CONFLICT: Parameter = optional(
    "on_conflict",
    Kind::Choice(&[&["fail"], &["markers"], &["ours"], &["theirs"]]),
    "fail writes nothing, and is the default; markers writes both versions; ours keeps what is there; theirs takes the other",
);

pub(super) const MERGE: Tool = Tool {
    name: "merge",
    title: "Merge a fork",
    about: "Bring a fork's files, commits and artifacts into its parent, three-way and all or nothing. Call it with \
            the parent's handle, never the fork's. Review with diff first, and pass its hash.",
    effect: Effect::Changes,
    parameters: &[
        Parameter { about: "The name of the descendant to merge", ..FORKED },
        optional("hash", Kind::Text, "From diff: merge only if the changes are still those").or(&[
            "expect",
            "diff_hash",
            "expected_hash",
        ]),
        optional("check", Kind::Script, "Merge only if this command passes on the merged result"),
        optional("timeout", Kind::Time, "Seconds that the check may take. Default 600"),
        PATHS,
        IGNORED,
        ON_CONFLICT,
        optional("discard", Kind::Flag, "Drop the fork afterwards, unless it still has unmerged work")
            .or(&["rm", "remove"]),
        HANDLE,
    ],
    run: merge,
};

pub(super) const UNDO: Tool = Tool {
    name: "undo",
    title: "Undo the last change",
    about: "Take back the last call or merge that changed the project's files in the sandbox. Repeat it to go further back.",
    effect: Effect::Changes,
    parameters: &[
        ON_CONFLICT,
        optional("partial", Kind::Flag, "Go on where some files cannot be restored"),
        HANDLE,
        FORKED,
    ],
    run: undo,
};

fn resolution(arguments: &Arguments) -> Option<Resolution> {
    match arguments.text("on_conflict")? {
        "markers" => Some(Resolution::Markers),
        "ours" => Some(Resolution::Ours),
        "theirs" => Some(Resolution::Theirs),
        _ => None,
    }
}

fn not_its_to_merge(caller: &Caller, sandbox: &Sandbox) -> Error {
    let name = &sandbox.name;
    if name == caller.standing.root_name() {
        let hint = format!(
            "name a fork as sandbox; for this one, the user runs `sandtree diff {name}` and `sandtree merge {name}`"
        );
        Error::new("merge_not_allowed", format!("only the operator merges \"{name}\" itself"), hint)
    } else {
        let hint = "that takes its parent's handle; tell the orchestrator that the work is ready";
        Error::new("merge_not_allowed", format!("\"{name}\" cannot merge itself"), hint)
    }
}

fn tell(merged: &Merged, done: &str, reply: &mut Reply) {
    let nothing = |code, why: &str, hint| Error::new(code, format!("{why}, so nothing was written"), hint);
    reply.set("result", merged.result);
    match merged.result {
        Verdict::Merged | Verdict::HeldBack | Verdict::Marked => reply.say(done),
        Verdict::Conflict => reply.fail(nothing("conflict", "both sides changed the same", "set on_conflict")),
        Verdict::CheckFailed => {
            return reply.fail(nothing("check_failed", "the check failed", "fix it in the fork, and merge again"));
        }
        Verdict::ChangedDuringCheck => {
            return reply.fail(nothing("changed_during_check", "a side changed while the check ran", "merge again"));
        }
    }
    tell_report(&merged.report, 0, reply);
    merged.notes.iter().for_each(|note| reply.note(note));
    if merged.result == Verdict::Marked {
        reply.note("settle the conflicts by hand; where a file cannot have markers, it stays as it is");
    }
}

/// A merge that landed while another's check ran would make that check void.
fn wait_for_turn(caller: &Caller, sandbox: &Sandbox) -> Result<Option<Lock>> {
    let Some(parent) = sandbox.parent_name() else { return Ok(None) };
    let file = sandbox.project.sandbox(parent)?.folder.join(TURN);
    loop {
        match File::create(&file).and_then(|_| Lock::attempt(&file)).doing(|| "wait for another merge")? {
            Some(lock) => return Ok(Some(lock)),
            None => caller.advance("waiting for another merge"),
        }
        caller.pause(Duration::from_millis(5))?;
    }
}

fn merge(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (claim, sandbox) = caller.claimed(arguments)?;
    if !caller.has_parent_of(&sandbox) {
        return Err(not_its_to_merge(caller, &sandbox));
    }
    let drops = arguments.is_on("discard");
    if drops && caller.is_own(&sandbox) {
        return Err(usage("the main sandbox cannot be dropped", "leave discard out"));
    }
    let hash = arguments.text("hash").map(|hash| hash.trim().to_owned().try_into());
    let expected = hash.transpose().map_err(|_| usage("hash must have 64 hexadecimal digits", "copy it from diff"))?;
    let (selection, resolution) = (selection(&sandbox, arguments), resolution(arguments));
    let mut checked = Reply::default();
    let mut attend = |connection: &mut Connection| {
        let mut running = Running::new(connection, Cow::Borrowed(&[][..]), USUAL_OUTPUT);
        let status = running.finish_unless(caller.client, Some(&|| sandbox.is_doomed()));
        execute::tell(&running, &mut checked);
        status
    };
    let check = arguments.text("check").map(|script| {
        let (cwd, timeout) =
            (Some(sandbox.project.root.clone().into()), arguments.time("timeout").or(Some(USUAL_TIMEOUT)));
        Check {
            call: Call { cwd, timeout, ..Call::new(Program::Script(script.into()), Leftovers::End) },
            attend: &mut attend,
        }
    });
    let _turn = wait_for_turn(caller, &sandbox)?;
    let mut merged =
        sandbox.merge(&MergeOptions { selection, resolution, accept_suspect: false, expected }, check, caller)?;
    let mut is_dropped = false;
    match drops.then(|| require_droppable(&sandbox).and_then(|()| caller.authority.claim_subtree(&claim))) {
        Some(Ok(())) => is_dropped = sandbox.drop_merged(&mut merged, &Quiet),
        Some(Err(error)) => merged.notes.push(format!("the sandbox is kept: {}", error.message)),
        None => merged.notes.extend(busy(&sandbox).filter(|_| !caller.is_own(&sandbox))),
    }
    let into = sandbox.parent_name().map_or("the project".into(), |parent| format!("\"{parent}\""));
    let done = match merged.report.landed() {
        Some(landed) => format!("merged \"{}\" into {into}: {landed}", sandbox.name),
        None => format!("nothing was merged from \"{}\"", sandbox.name),
    };
    let mut reply = Reply::default();
    if merged.result == Verdict::CheckFailed {
        reply.blocks = checked.blocks;
        reply.set("check", checked.data);
    }
    tell(&merged, &(done + if is_dropped { "; it has been dropped" } else { "" }), &mut reply);
    reply.set("sandbox", &sandbox.name);
    reply.set("removed", is_dropped);
    Ok(reply)
}

fn undo(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (_claim, sandbox) = caller.claimed(arguments)?;
    let options = UndoOptions { resolution: resolution(arguments), is_partial: arguments.is_on("partial") };
    let (taken, mut reply) = (sandbox.undo(options, caller)?, Reply::default());
    let what = match (taken.call, &taken.child) {
        (Some(call), _) => format!("call {call}"),
        (_, Some(child)) => format!("the merge of \"{child}\""),
        _ => "changes outside any call".into(),
    };
    tell(&taken.merged, &format!("undid {what} in \"{}\"", sandbox.name), &mut reply);
    taken.call.inspect(|call| reply.set("call", call));
    taken.child.inspect(|child| reply.set("child", child));
    (taken.git_files > 0).then(|| reply.note("it also took back changes to git's commits or index"));
    let lost = taken.not_restored.iter().map(|lost| format!("{}: {}", paths::shown(lost.path.as_path()), lost.reason));
    reply.list("not_restored", "not restored", lost.map(|line| (line.clone(), line.into())));
    Ok(reply)
}
