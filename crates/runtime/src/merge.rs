//! `merge` into the project or a parent sandbox, and `undo --project`.

use std::fs;
use std::path::PathBuf;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, durable};
use sandtree_merge::land::{self, Cause, History, Subject};
use sandtree_merge::{Admission, Outcome, Plan, Protection, Resolution};
use serde::Serialize;

use crate::parent::Parent;
use crate::{Check, Project, Report, Review, Sandbox, Selection};

#[derive(Clone, Debug, Default)]
pub struct MergeOptions {
    pub selection: Selection,
    pub resolution: Option<Resolution>,
    pub accept_suspect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Merged,
    /// It merged, apart from protected paths or work that cannot come back.
    HeldBack,
    /// It merged, and left conflict markers or conflicts that cannot have them.
    Marked,
    /// Nothing was written, in each of these three.
    Conflict,
    CheckFailed,
    ChangedDuringCheck,
}

#[derive(Serialize)]
pub struct Merged {
    pub result: Verdict,
    #[serde(flatten)]
    pub report: Report,
    pub notes: Vec<String>,
}

pub struct Undone {
    pub merged: Merged,
    /// Where the files that the undo displaced are, where the sandbox that they came from is gone.
    pub only_copy: Option<PathBuf>,
}

fn verdict(plan: &Plan, report: &Report) -> Verdict {
    if plan.is_blocked() {
        Verdict::Conflict
    } else if plan.resolution == Some(Resolution::Markers) && !report.conflicts.is_empty() {
        Verdict::Marked
    } else if !report.held_back.is_empty() || report.leaves_work_behind {
        Verdict::HeldBack
    } else {
        Verdict::Merged
    }
}

impl Review {
    /// Whether landing it would change the project or the sandbox's bases.
    fn has_effect(&self) -> bool {
        self.plan.items.values().any(|item| matches!(item.outcome, Outcome::Merge(_)))
            || self.landings.iter().any(|landing| landing.has_effect())
    }
}

impl Sandbox<'_> {
    pub fn merge(&self, options: &MergeOptions, check: Option<Check>, progress: &dyn Progress) -> Result<Merged> {
        self.require_own_workspace()?;
        self.require_sound(options.accept_suspect, "merge")?;
        if land::journal(&self.folder).exists() {
            self.lock_family().and_then(|_lock| self.recover_merge())?;
        }
        let refuse = |result, review: Review| Ok(Merged { result, report: review.report, notes: Vec::new() });
        let mut checked = None;
        if let Some(check) = check {
            let first = self.review(&options.selection, options.resolution, progress)?;
            if first.plan.is_blocked() {
                return refuse(Verdict::Conflict, first);
            }
            match self.check(&first, check, progress)? {
                Some(passed) => checked = Some(passed),
                None => return refuse(Verdict::CheckFailed, first),
            }
        }
        let (_lock, recovery) = self.lock_parent()?;
        let parent = self.parent()?;
        let _pause = parent.pause();
        let is_project_as_checked =
            checked.as_ref().map_or(Ok(true), |checked| checked.holds_for_parent(self, &parent, progress))?;
        let review = self.review_for(&parent, &options.selection, options.resolution, progress)?;
        match verdict(&review.plan, &review.report) {
            _ if !is_project_as_checked || checked.is_some_and(|checked| !checked.holds_for(&review)) => {
                refuse(Verdict::ChangedDuringCheck, review)
            }
            Verdict::Conflict => refuse(Verdict::Conflict, review),
            result => {
                let mut notes = recovery.unwrap_or_default().notes;
                if review.has_effect() {
                    notes.extend(self.land(&parent, &review, progress)?);
                }
                Ok(Merged { result, report: review.report, notes })
            }
        }
    }

    fn land(&self, parent: &Parent, review: &Review, progress: &dyn Progress) -> Result<Vec<String>> {
        let subject = Subject { name: self.name.to_string(), merges: self.merges() };
        let folder = subject.merges.under(&self.project.state);
        if !folder.exists() {
            fs::create_dir(folder)
                .and_then(|()| durable::sync_folder(&self.folder))
                .doing(|| format!("write to the state of \"{}\"", self.name))?;
        }
        parent.marked(|| parent.destination().land(&review.plan, &review.landings, Cause::Merge(subject), progress))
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
        let report = Report::new(&past.cause.subject().name, &plan, &past.changes);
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
        let has_sandbox = past.cause.subject().merges.under(&self.state).exists();
        merged.notes.extend(self.destination().land(&plan, &landings, past.cause, progress)?);
        Ok(Undone { merged, only_copy: history.last_displaced()?.filter(|_| !has_sandbox) })
    }
}
