//! `merge` into the project or a parent sandbox.

use std::fs;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, Progress, durable};
use sandtree_log::What;
use sandtree_merge::land::{self, Cause, History, Subject};
use sandtree_merge::{Outcome, Plan, Resolution};
use serde::Serialize;

use crate::parent::{Parent, Writing};
use crate::{Check, Force, Report, Review, Sandbox, Selection};

#[derive(Clone, Debug, Default)]
pub struct MergeOptions {
    pub selection: Selection,
    pub resolution: Option<Resolution>,
    pub accept_suspect: bool,
    /// The hash of the changes that were reviewed.
    pub expected: Option<Digest>,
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

pub(crate) fn verdict(plan: &Plan, report: &Report) -> Verdict {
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
    /// Refuses one from which a lack of disk or descriptors has kept the commits.
    pub(crate) fn require_whole(&self) -> Result<()> {
        self.report.unread_commits.iter().find_map(Error::shortage).map_or(Ok(()), Err)
    }

    /// Whether landing it would change the project or the sandbox's bases.
    pub(crate) fn has_effect(&self) -> bool {
        self.plan.items.values().any(|item| matches!(item.outcome, Outcome::Merge(_)))
            || self.landings.iter().any(|landing| landing.has_effect())
    }
}

impl Sandbox<'_> {
    pub fn merge(&self, options: &MergeOptions, check: Option<Check>, progress: &dyn Progress) -> Result<Merged> {
        self.require_own_workspace()?;
        self.require_somewhere_to_merge()?;
        self.require_sound(options.accept_suspect, "merge")?;
        if land::journal(&self.folder).exists() {
            self.lock_family().and_then(|_lock| self.recover_merge())?;
        }
        let refuse = |result, review: Review| Ok(Merged { result, report: review.report, notes: Vec::new() });
        let mut checked = None;
        if let Some(check) = check {
            let first = self.review(&options.selection, options.resolution, progress)?;
            self.require_as_reviewed(&first, options)?;
            if first.plan.is_blocked() {
                return refuse(Verdict::Conflict, first);
            }
            match self.check(&first, check, progress)? {
                Some(passed) => checked = Some(passed),
                None => return refuse(Verdict::CheckFailed, first),
            }
        }
        let (_lock, recovery) = self.lock_parent()?;
        progress.require_wanted()?;
        let parent = self.parent()?;
        let writing = parent.write()?;
        let is_project_as_checked =
            checked.as_ref().map_or(Ok(true), |checked| checked.holds_for_parent(self, &parent, progress))?;
        let review = self.review_for(&parent, &options.selection, options.resolution, progress)?;
        self.require_as_reviewed(&review, options)?;
        match verdict(&review.plan, &review.report) {
            _ if !is_project_as_checked || checked.is_some_and(|checked| !checked.holds_for(&review)) => {
                refuse(Verdict::ChangedDuringCheck, review)
            }
            Verdict::Conflict => refuse(Verdict::Conflict, review),
            result => {
                let mut notes = recovery.unwrap_or_default().notes;
                if review.has_effect() {
                    notes.extend(self.land(self.as_subject()?, (&parent, &writing), &review, progress)?);
                }
                // The parent need not stay paused for this.
                drop(writing);
                let mut report = review.report;
                notes.extend(self.merge_artifacts(options.selection.paths.is_empty(), &mut report));
                Ok(Merged { result, report, notes })
            }
        }
    }

    /// The new hash is not told, so that nobody can merge what they have not looked at by repeating it.
    fn require_as_reviewed(&self, review: &Review, options: &MergeOptions) -> Result<()> {
        review.require_whole()?;
        if options.expected.is_none_or(|expected| Some(expected) == review.report.hash) {
            return Ok(());
        }
        let message =
            format!("the changes of \"{}\" are not those that were reviewed, so nothing was merged", self.name);
        Err(Error::new("diff_changed", message, "look at its diff again, with the same paths and options as the merge"))
    }

    /// Drops a sandbox that has just been merged, unless that would lose something. Gives whether it did.
    pub fn drop_merged(&self, merged: &mut Merged, progress: &dyn Progress) -> bool {
        let name = &self.name;
        let dropped = match (merged.result, merged.report.moved_to_ignored.first()) {
            (Verdict::Conflict | Verdict::CheckFailed | Verdict::ChangedDuringCheck, _) => return false,
            (_, Some(moved)) => Err(format!("only it has {}; `sandtree merge {name} --ignored` brings that", moved.to)),
            (_, None) => self.project.discard(name, Force::No, progress).map_err(|error| error.message),
        };
        dropped.map_err(|reason| merged.notes.push(format!("the sandbox is kept: {reason}"))).is_ok()
    }

    /// Makes its folder of merges.
    pub(crate) fn as_subject(&self) -> Result<Subject> {
        let folder = self.merges().under(&self.project.state);
        if !folder.exists() {
            fs::create_dir(folder)
                .and_then(|()| durable::sync_folder(&self.folder))
                .doing(|| format!("write to the state of \"{}\"", self.name))?;
        }
        Ok(Subject { name: self.name.to_string(), merges: self.merges() })
    }

    pub(crate) fn land(
        &self,
        subject: Subject,
        (parent, writing): (&Parent, &Writing),
        review: &Review,
        progress: &dyn Progress,
    ) -> Result<Vec<String>> {
        let destination = parent.destination();
        let (kept_as, by) = (History::new(destination.state).next_number()?, Some(self.project.asker.clone()));
        let what = What::Merge { child: subject.name.clone(), kept_as, by: by.clone() };
        let notes = writing
            .land(&what, || destination.land(&review.plan, &review.landings, Cause::Merge(subject), progress))?;
        self.note(What::Merged { into: parent.sandbox.as_ref().map(|(into, _)| into.name.to_string()), by });
        Ok(notes)
    }
}
