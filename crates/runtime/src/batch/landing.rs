//! Takes the work of a task that has passed to the project: as a branch, or by a merge. Either can be done again.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

use sandtree_batch::{Ending, Status, Work};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, Progress, Quiet};
use sandtree_layers::{Change, Entry};
use sandtree_protocol::{Call, Program, Status as Exit};

use super::Then;
use super::attempt::Attempt;
use crate::tools::running::cancelled;
use crate::{Check, Connection, MergeOptions, Merged, Report, Sandbox, Selection, Verdict, counted};

/// Locked by the task whose turn it is. A merge that landed while another's check ran would make that check void.
const TURN: &str = "turn";

/// How often the check runs where the project keeps changing under it.
const MOST_CHECKS: usize = 3;

/// Commits the paths on its input, and nothing else that is changed or staged. It runs no hook.
///
/// Where its mark is still there, an earlier attempt was killed while git held these locks.
const COMMIT: &str = r#"set -e
paths=$(mktemp); trap 'rm -f "$paths" "$paths.index"' EXIT; cat >"$paths"
git() { command git -c core.hooksPath=/dev/null "$@"; }
for who in AUTHOR COMMITTER; do
    git var GIT_${who}_IDENT >/dev/null 2>&1 || export GIT_${who}_NAME=sandtree GIT_${who}_EMAIL=sandtree@localhost
done
mark=$(git rev-parse --git-path sandtree-committing)
[ ! -e "$mark" ] || for held in HEAD index $(git symbolic-ref -q HEAD); do rm -f "$(git rev-parse --git-path "$held").lock"; done
stage() { git update-index --add --remove --replace -z --stdin <"$paths"; }
head=$(git rev-parse -q --verify HEAD) || head=
tree=$(export GIT_INDEX_FILE="$paths.index"; git read-tree ${head:---empty} && stage && git write-tree)
[ "$tree" != "$(git rev-parse -q --verify "$head^{tree}")" ] || exit 0
commit=$(git commit-tree --no-gpg-sign ${head:+-p $head} -m "$1" "$tree")
: >"$mark"
git update-ref HEAD "$commit"
stage
rm "$mark""#;

fn what_is_left(report: &Report, is_kept: bool) -> Option<String> {
    match is_kept {
        true => {
            (report.has_unmerged_work || report.ignored > 0).then(|| format!("its sandbox has {}", report.headline()))
        }
        false => (report.ignored > 0).then(|| format!("{} dropped", counted(report.ignored, "ignored file"))),
    }
}

impl Attempt<'_> {
    /// Gives whether the sandbox still holds work that is nowhere else.
    pub(super) fn land(&self, sandbox: &Sandbox, ending: &mut Ending) -> Result<bool> {
        if self.batch.spec.then == Then::Branch { self.branch(sandbox, ending) } else { self.merge(sandbox, ending) }
    }

    fn wait_for_turn(&self) -> Result<Lock> {
        let file = self.batch.folder.join(TURN);
        loop {
            match File::create(&file).and_then(|_| Lock::attempt(&file)).doing(|| "wait for another merge")? {
                Some(lock) => return Ok(lock),
                None => self.require_wanted().map(|()| std::thread::sleep(Duration::from_millis(5)))?,
            }
        }
    }

    /// An abort may have been asked for while nobody conducted.
    fn require_not_aborted(&self) -> Result<()> {
        if self.batch.is_aborted(self.task) { Err(cancelled()) } else { Ok(()) }
    }

    fn merge_in_turn(&self, sandbox: &Sandbox) -> Result<Merged> {
        let (_turn, mut options) = (self.wait_for_turn()?, MergeOptions::default());
        self.require_not_aborted()?;
        // Nobody reviews this, and `git add -A` takes in what the set-up made and what the user has not committed.
        let branches = sandbox.review(&options.selection, None, &Quiet)?.report.branches;
        let has_more = branches.iter().any(|branch| !branch.unshown.is_empty());
        options.selection.parking = has_more.then_some("its commits hold more than its own changes");
        let mut attend = |connection: &mut Connection| {
            self.log.say("the check of the merged result");
            self.attend(connection, &[]).map(|(status, _)| status)
        };
        for _ in 0..MOST_CHECKS {
            let call = self.batch.spec.merge_check.as_deref().map(|it| self.call(Program::Script(it.into())));
            let merged = sandbox.merge(&options, call.map(|call| Check { call, attend: &mut attend }), self)?;
            if merged.result != Verdict::ChangedDuringCheck {
                return Ok(merged);
            }
        }
        let hint = "merge it by hand, with `sandtree merge --check`";
        Err(Error::new("changed_meanwhile", "the project kept changing during the check", hint))
    }

    fn merge(&self, sandbox: &Sandbox, ending: &mut Ending) -> Result<bool> {
        let review = || sandbox.review(&Selection::default(), None, &Quiet).map(|review| review.report);
        let mut report = review()?;
        // An attempt that was cut short may have merged it.
        if report.landed().is_some() || !report.conflicts.is_empty() {
            let Merged { result, report: merged, notes } = self.merge_in_turn(sandbox)?;
            notes.iter().for_each(|note| self.log.say(note));
            let paths = Vec::from_iter(merged.conflicts.iter().take(3).map(|it| it.path.to_string())).join(", ");
            match result {
                Verdict::Conflict => {
                    ending.fail(Status::Conflict, format!("the project differs from its start in {paths}"))
                }
                Verdict::CheckFailed => ending.fail(Status::CheckFailed, "the check failed on the merged result"),
                _ => {
                    ending.branch =
                        merged.branches.iter().find(|it| it.reason.is_some()).map(|it| it.lands_on.to_string())
                }
            }
            report = review()?;
        }
        if ending.status != Status::Passed {
            return Ok(true);
        }
        ending.merged = sandbox.merges().under(&sandbox.project.state).exists();
        let is_kept = report.has_unmerged_work || !report.moved_to_ignored.is_empty() || !ending.merged;
        ending.detail = what_is_left(&report, is_kept);
        Ok(is_kept)
    }

    /// The paths that it has changed, or that the tasks have which it is after.
    fn paths(&self, sandbox: &Sandbox) -> Result<Vec<u8>> {
        let start =
            sandbox.parent_name().filter(|name| **name != self.batch.name).map(|name| sandbox.project.sandbox(name));
        let is_file = |entry: &Entry| matches!(entry, Entry::File { .. } | Entry::Symlink { .. });
        let counts = |it: &Change| is_file(&it.new.entry) || it.base.as_ref().is_some_and(|base| is_file(&base.entry));
        let mut paths = BTreeSet::new();
        for sandbox in start.transpose()?.iter().chain([sandbox]) {
            let changes = sandbox.review(&Selection::default(), None, &Quiet)?.changes.changes;
            paths.extend(changes.into_iter().filter(counts).map(|change| change.path));
        }
        Ok(paths.iter().flat_map(|path| [path.as_bytes(), b"\0"].concat()).collect())
    }

    fn branch(&self, sandbox: &Sandbox, ending: &mut Ending) -> Result<bool> {
        if !sandbox.merges().under(&sandbox.project.state).exists() {
            self.require_not_aborted()?;
        }
        let about = match &self.batch.spec.tasks[self.task].work {
            Work::Script(text) | Work::Goal(text) => text.clone(),
            Work::Argv(words) => words.join(" "),
        };
        let words = ["sh", "-c", COMMIT, "sh", &format!("{}\n\n{about:.4000}", sandbox.name)].map(Into::into);
        let call = Call { timeout: Some(crate::commits::PACKING.0), ..self.call(Program::Argv(words.into())) };
        let paths = self.paths(sandbox)?;
        if self.attend(&mut sandbox.call(&call)?, &paths)?.0 != Exit::Exited(0) {
            let hint = "its log has git's words; a branch needs git in the sandbox, and no change in a submodule";
            return Err(Error::new("git_failed", "git inside could not commit its work", hint));
        }
        let (_lock, parent) = (sandbox.lock_parent()?, sandbox.parent()?);
        let selection = Selection { parking: Some("the batch makes a branch for each task"), ..Selection::default() };
        let mut review = sandbox.review_for(&parent, &selection, None, self)?;
        review.require_whole()?;
        review.plan.items.clear();
        if review.has_effect() {
            sandbox.land(sandbox.as_subject()?, (&parent, &parent.write()?), &review, self)?;
        }
        let parked = review.landings.iter().find_map(|landing| landing.parked_head()).map(ToString::to_string);
        ending.branch = parked.or_else(|| sandbox.worktree_branch());
        sandbox.report_artifacts(&mut review.report)?;
        let is_kept =
            ending.branch.is_none() || review.report.leaves_work_behind || review.report.unsaved_artifacts > 0;
        ending.detail = what_is_left(&review.report, is_kept);
        Ok(is_kept)
    }
}
