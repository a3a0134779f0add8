//! `undo`: takes back the last merge into the project, or the last call or merge that changed a sandbox.
//!
//! Each is a merge of the reverse, so it is all or nothing and keeps later edits.

use std::path::PathBuf;

use sandtree_error::{Error, Result};
use sandtree_files::Progress;
use sandtree_layers::ChangeSet;
use sandtree_log::{Author, Lost, Sources, Step, What};
use sandtree_merge::land::{Cause, History};
use sandtree_merge::{Admission, Plan, Protection, Resolution};
use serde::Serialize;

use crate::merge::verdict;
use crate::parent::Parent;
use crate::{Merged, Project, Report, Sandbox, Verdict, counted};

pub struct Undone {
    pub merged: Merged,
    /// Where the files that the undo displaced are, where the sandbox that they came from is gone.
    pub only_copy: Option<PathBuf>,
}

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
        let _family = self.lock_family()?;
        self.recover_merge()?;
        let own = self.as_parent()?;
        let writing = own.write()?;
        self.log().verify()?;
        let mut step = Step::last(&self.log())?.ok_or_else(|| {
            let message = format!("no merge and no finished call that changed \"{name}\" is left to undo");
            Error::new("nothing_to_undo", message, format!("`sandtree log {name}` shows what has happened"))
        })?;
        let mut notes = Vec::new();
        let (changes, not_restored, cause) = self.reverse(&mut step, &own, &mut notes, progress)?;
        require_all(&not_restored, options.is_partial, "--partial takes back the rest, and leaves these as they are")?;
        let plan = Plan::new(&changes, own.tree(), &Admission::within_one_sandbox(), options.resolution, progress)?;
        let mut report = Report::new(name.as_str(), &plan, &changes);
        let (result, git_files) = (verdict(&plan, &report), report.leave_out_git());
        report.conflicts.iter_mut().for_each(|conflict| conflict.reason = "it has been changed since".into());
        let (call, child) = match step.author {
            Author::Call(call) => (Some(call), None),
            Author::Merge { child, .. } => (None, Some(child)),
            Author::Unknown => (None, None),
        };
        if !step.candidates.is_empty() {
            let others = step.candidates.iter().map(u64::to_string).collect::<Vec<_>>().join(" or ");
            notes.push(format!("a process of call {others} could have made some of these changes"));
        }
        if result != Verdict::Conflict {
            let what = What::Undo { events: step.events, call, child: child.clone() };
            notes.extend(writing.land(&what, || own.destination().land(&plan, &[], cause, progress))?);
        }
        Ok(TakenBack { merged: Merged { result, report, notes }, call, child, git_files, not_restored })
    }

    /// A merge that is still kept whole has every file that it displaced, and what its child is to forget.
    fn reverse(
        &self,
        step: &mut Step,
        own: &Parent,
        notes: &mut Vec<String>,
        progress: &dyn Progress,
    ) -> Result<(ChangeSet, Vec<Lost>, Cause)> {
        let mut past = None;
        if let Author::Merge { child, kept_as } = &step.author {
            past = History::new(&self.folder).merge(*kept_as)?.filter(|past| past.subject.name == *child);
            match past {
                Some(_) => step.rewind.keep_to_git(),
                None => notes.push(format!("that merge is too old for \"{child}\" to bring the same changes again")),
            }
        }
        let (kept, below) = (self.kept(), self.below(self.sealed_layers()?)?);
        let sources = Sources { kept: &kept, below: &below, workspace: Some(own.tree()), progress };
        let (mut set, lost) = step.rewind.changes(own.tree(), &step.edited, &sources)?;
        let Some(past) = past else { return Ok((set, lost, Cause::Rewind)) };
        set.changes.extend(past.changes.changes);
        set.changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((set, lost, past.cause))
    }
}

impl Project {
    /// Takes back the last merge that has not been, as a merge of its reverse. Edits made since are kept.
    pub fn undo(&self, resolution: Option<Resolution>, progress: &dyn Progress) -> Result<Undone> {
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
        let plan =
            Plan::new(&past.changes, &self.tree, &Admission::new(Vec::new(), Protection::Allow), resolution, progress)?;
        let report = Report::new(&past.subject.name, &plan, &past.changes);
        let mut merged = Merged { result: verdict(&plan, &report), report, notes: Vec::new() };
        if merged.result == Verdict::Conflict {
            return Ok(Undone { merged, only_copy: None });
        }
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
        Ok(Undone { merged, only_copy: history.last_displaced()?.filter(|_| !has_sandbox) })
    }
}
