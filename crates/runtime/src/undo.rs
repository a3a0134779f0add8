//! `undo`: takes back the last merge into the project, or the last call or merge that changed a sandbox.
//!
//! Each is a merge of the reverse, so it is all or nothing and keeps later edits.

use std::path::PathBuf;

use sandtree_error::{Error, Result};
use sandtree_files::{Progress, RelPath, Tree};
use sandtree_layers::ChangeSet;
use sandtree_log::{Author, Lost, Sources, Step, What, is_in_git_folder};
use sandtree_merge::land::{Cause, History};
use sandtree_merge::{Admission, PROJECT, Plan, Protection, Resolution};
use serde::Serialize;

use crate::merge::verdict;
use crate::parent::Parent;
use crate::{Merged, Project, Report, Sandbox, Verdict, counted};

#[derive(Clone, Copy, Debug, Default)]
pub struct UndoOptions {
    pub resolution: Option<Resolution>,
    /// Whether to go on without the files that cannot be restored.
    pub is_partial: bool,
}

/// What an undo in a sandbox took back, or would have.
#[derive(Serialize)]
pub struct TakenBack {
    #[serde(flatten)]
    pub merged: Merged,
    pub call: Option<u64>,
    /// The child whose merge it was.
    pub child: Option<String>,
    /// How many paths in git's folders it restored.
    pub git_files: usize,
    pub not_restored: Vec<Lost>,
}

/// `hint` says what `--partial` does.
pub(crate) fn require_all(lost: &[Lost], is_partial: bool, hint: &str) -> Result<()> {
    if lost.is_empty() || is_partial {
        return Ok(());
    }
    let list: String = lost.iter().map(|Lost { path, reason }| format!("\n  {path}: {reason}")).collect();
    let message = format!("{} cannot be restored, so nothing was done:{list}", counted(lost.len(), "file"));
    Err(Error::new("not_restorable", message, hint))
}

impl Sandbox<'_> {
    pub fn undo(&self, options: UndoOptions, progress: &dyn Progress) -> Result<TakenBack> {
        let name = &self.name;
        if self.is_in_place() {
            let message = format!("\"{name}\" writes to the project itself, so its changes are not recorded");
            return Err(Error::new("in_place", message, "`git status` and `git diff` show what has changed"));
        }
        // Its ledger may change, which merges of it do under its parent's lock.
        let _locks = (self.lock_parent()?, self.lock_family()?);
        progress.require_wanted()?;
        self.recover_merge()?;
        let own = self.as_parent()?;
        let writing = own.write()?;
        self.log().verify()?;
        let mut step = Step::last(&self.log())?.ok_or_else(|| {
            let message = format!("no merge and no finished call that changed \"{name}\" is left to undo");
            Error::new("nothing_to_undo", message, format!("`sandtree log {name}` shows what has happened"))
        })?;
        let (mut changes, not_restored, cause) = self.reverse(&mut step, &own, progress)?;
        require_all(&not_restored, options.is_partial, "--partial takes back the rest, and leaves these as they are")?;
        require_no_git_lock(&changes, own.tree())?;
        let mut notes = self.notes_on(&step);
        let plan = plan_within(&mut changes, &own, options.resolution, &mut notes, progress)?;
        let mut report = Report::new(name.as_str(), &plan, &changes);
        let (result, git_files) = (verdict(&plan, &report), report.speak_of_undo());
        let (call, child) = match step.author {
            Author::Call(call) => (Some(call), None),
            Author::Merge { child, .. } => (None, Some(child)),
            Author::Unknown => (None, None),
        };
        if result != Verdict::Conflict {
            let is_child_gone = !cause.subject().merges.under(&self.project.state).exists();
            let what = What::Undo { events: step.events, call, child: child.clone() };
            notes.extend(writing.land(&what, || own.destination().land(&plan, &[], cause, progress))?);
            notes.extend(History::new(&self.folder).last_displaced()?.filter(|_| is_child_gone).map(only_copy));
        }
        Ok(TakenBack { merged: Merged { result, report, notes }, call, child, git_files, not_restored })
    }

    fn notes_on(&self, step: &Step) -> Vec<String> {
        let others = step.candidates.iter().map(u64::to_string).collect::<Vec<_>>().join(" or ");
        let notes = [
            (!others.is_empty(), &*format!("a process of call {others} could have made some of these changes")),
            (step.is_part, "the call made earlier changes too, before another call or a merge; those stay for now"),
            (step.passes_over, "later changes stay, since a call that is still running could have made them"),
            (
                !self.record.view.git_folders.is_empty(),
                "git's folder is outside the project, so commits and the index stay",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }

    /// A merge's own record has what its child is to forget, and for a while every file that it displaced.
    fn reverse(&self, step: &mut Step, own: &Parent, progress: &dyn Progress) -> Result<(ChangeSet, Vec<Lost>, Cause)> {
        let past = match &step.author {
            Author::Merge { kept_as, .. } => History::new(&self.folder).merge(*kept_as)?,
            _ => None,
        };
        if past.as_ref().is_some_and(|past| past.is_whole) {
            step.rewind.keep_to_git();
        }
        let (kept, below) = (self.kept(), self.below(self.sealed_layers()?)?);
        let sources = Sources { kept: &kept, below: &below, workspace: Some(own.tree()), progress };
        let (mut set, mut lost) = step.rewind.changes(own.tree(), &step.edited, &sources)?;
        lost.append(&mut step.spared);
        let Some(past) = past else {
            let followed = step.rewind.followed().into_iter().filter(|path| !is_in_git_folder(path)).collect();
            return Ok((set, lost, Cause::Rewind { subject: self.as_subject()?, followed }));
        };
        set.changes.extend(past.changes.changes);
        set.changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((set, lost, past.cause))
    }
}

fn only_copy(folder: PathBuf) -> String {
    format!("the sandbox is gone, so the files that were taken out are kept in {}", folder.display())
}

/// A git that holds a lock goes on from what it has read, and would bring the undone changes back.
fn require_no_git_lock(changes: &ChangeSet, workspace: &Tree) -> Result<()> {
    let paths = changes.changes.iter().map(|change| &change.path).filter(|path| is_in_git_folder(path));
    let lock_of = |path: &RelPath| path.parent().join([path.name().as_encoded_bytes(), b".lock"].concat());
    match paths.map(lock_of).find(|lock| workspace.status(lock).is_ok_and(|found| found.is_some())) {
        None => Ok(()),
        Some(lock) => {
            let hint = "undo when that git command has ended; if none is running, remove the file in the sandbox";
            Err(Error::new("git_busy", format!("git holds {lock}"), hint))
        }
    }
}

/// git's files go back together or not at all, and never get markers.
fn plan_within(
    changes: &mut ChangeSet,
    own: &Parent,
    resolution: Option<Resolution>,
    notes: &mut Vec<String>,
    progress: &dyn Progress,
) -> Result<Plan> {
    let admission = Admission::within_one_sandbox();
    let plan = |changes: &ChangeSet| Plan::new(changes, (own.tree(), own.name()), &admission, resolution, progress);
    let whole = plan(changes)?;
    let has_git_moved = whole.items.iter().any(|(path, item)| item.conflict.is_some() && is_in_git_folder(path));
    if !(has_git_moved && matches!(resolution, Some(Resolution::Markers | Resolution::Ours))) {
        return Ok(whole);
    }
    notes.push("git's commits and index have been changed since, and stay as they are".into());
    changes.changes.retain(|change| !is_in_git_folder(&change.path));
    plan(changes)
}

impl Project {
    /// Takes back the last merge that has not been, as a merge of its reverse. Edits made since are kept.
    pub fn undo(&self, resolution: Option<Resolution>, progress: &dyn Progress) -> Result<Merged> {
        let nothing = || {
            Error::new(
                "nothing_to_undo",
                format!("no merge into {} is left to undo", self.root.display()),
                "the last 20 merges and undos are kept",
            )
        };
        let _lock = self.state.exists().then(|| self.lock()).ok_or_else(nothing)??;
        let history = History::new(&self.state);
        let past = history.last_merge()?.ok_or_else(nothing)?;
        let admission = Admission::new(Vec::new(), Protection::Allow);
        let plan = Plan::new(&past.changes, (&self.tree, PROJECT), &admission, resolution, progress)?;
        let report = Report::new(&past.subject.name, &plan, &past.changes);
        let mut merged = Merged { result: verdict(&plan, &report), report, notes: Vec::new() };
        if merged.result == Verdict::Conflict {
            return Ok(merged);
        }
        merged.notes.extend(past.altered.iter().map(|path| {
            format!("{path} is not as it was before the merge: a program had it open, or its kept copy is damaged")
        }));
        let mut landings = Vec::new();
        for moved in &past.moved {
            let mut landing = self.landing(&moved.repository, self.scratch(&moved.repository)?)?;
            let worktree = &moved.repository.worktree;
            let place = if worktree.is_root() { String::new() } else { format!(" in {worktree}") };
            for update in &moved.updates {
                let (name, tip) = (&update.name, update.new.map(|tip| tip.short()).unwrap_or_default());
                merged.notes.push(match (landing.take_back(update, moved.had_checked_out(name))?, update.old) {
                    (Some(reason), _) => format!("{name}{place} stays where it is: {reason}"),
                    (None, Some(old)) => format!("{name}{place} is back at {}, from {tip}", old.short()),
                    (None, None) => format!("{name}{place} is removed; it was at {tip}"),
                });
            }
            landings.push(landing);
        }
        let has_sandbox = past.subject.merges.under(&self.state).exists();
        merged.notes.extend(self.destination().land(&plan, &landings, past.cause, progress)?);
        merged.notes.extend(history.last_displaced()?.filter(|_| !has_sandbox).map(only_copy));
        Ok(merged)
    }
}
