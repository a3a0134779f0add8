//! What tasks start from: the batch's base, or a fork of that with the work of the tasks that they are after.

use std::borrow::Cow;
use std::fs;

use sandtree_batch::{Fault, ancestry};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, RelPath, remove_tree};
use sandtree_merge::land::Subject;
use sandtree_merge::{Protection, Resolution};
use sandtree_protocol::{Call, Leftovers, Program, Status};

use super::task_log::TaskLog;
use super::{BATCH_LABEL, Batch, Board, READY, TASK_LABEL};
use crate::tools::Client;
use crate::tools::running::Running;
use crate::{Creation, Force, ForkOptions, Ignored, Name, Project, Sandbox, Selection, Tags};

impl<'a> Batch<'a> {
    pub(super) fn tags(&self, task: Option<usize>) -> Tags {
        let own = [(BATCH_LABEL, &self.name)].into_iter().chain(task.map(|task| (TASK_LABEL, &self.names[task])));
        let theirs = self.spec.labels.iter().filter(|(key, _)| key != TASK_LABEL).cloned();
        Tags { labels: theirs.chain(own.map(|(key, name)| (key.into(), name.to_string()))).collect(), owner: None }
    }

    /// With no project: the one that gives new sandboxes the workspace of `task`, or of the base.
    pub(super) fn place_for(&self, task: Option<usize>) -> Result<Option<Project>> {
        let own = task.and_then(|task| self.spec.tasks[task].workspace.as_ref()).map(std::path::Path::new);
        let workspace = own.or(self.spec.workspace.as_deref());
        (!self.project.has_folder()).then(|| Project::nowhere(self.project.here_on_host(), workspace)).transpose()
    }

    pub(super) fn call(&self, program: Program) -> Call {
        let cwd = self.project.has_folder().then(|| self.project.root.clone().into());
        Call { cwd, umask: self.spec.umask, ..Call::new(program, Leftovers::End) }
    }

    /// Makes the base and runs the set-up, unless that has been done. One that was cut short starts afresh.
    pub(super) fn prepare(
        &self,
        client: &dyn Client,
        is_off: &dyn Fn() -> bool,
        progress: &dyn Progress,
    ) -> Result<()> {
        if self.is_ready() {
            return Ok(());
        }
        self.drop_bases(Force::No, progress)?;
        if (0..self.names.len()).any(|task| !self.is_apart(task)) {
            let creation =
                Creation { policy: self.spec.policy.clone(), command: self.spec.setup.clone(), tags: self.tags(None) };
            let place = self.place_for(None)?;
            let created = place.as_ref().unwrap_or(self.project).create(&self.name, &creation, progress);
            // A journal that cannot be read may hold results.
            let base = created.inspect_err(|_| drop(self.board().map(|_| remove_tree(&self.folder))))?;
            base.notes.iter().for_each(|note| progress.tell(note));
            base.require_forkable()?;
            self.spec.setup.iter().try_for_each(|script| self.set_up(&base, script, client, is_off))?;
        }
        fs::write(self.folder.join(READY), "").doing(|| "write the batch's state")
    }

    fn set_up(&self, base: &Sandbox, script: &str, client: &dyn Client, is_off: &dyn Fn() -> bool) -> Result<()> {
        let file = self.folder.join("setup.log");
        let log = TaskLog::open(&file)?;
        let tap = |bytes: &[u8]| log.write(bytes);
        let mut running =
            Running::new(base.call(&self.call(Program::Script(script.into())))?, Cow::Borrowed(&[]), 4096);
        running.tap = Some(&tap);
        let (status, said) = (running.finish_unless(client, Some(is_off)), running.last_line());
        running.denied.iter().for_each(|denial| log.say(denial));
        drop(running);
        self.project.stop(&self.name)?;
        match status? {
            Status::Exited(0) => Ok(()),
            status => Err(Error::new(
                "setup_failed",
                format!("the set-up exited with {}, so no task was started: {said}", status.exit_code()),
                format!("its output is in {}, and `sandtree shell {}` opens what it left", file.display(), self.name),
            )),
        }
    }

    fn name_of_start(&self, task: usize) -> Result<Name> {
        format!("{}.{}", self.name, task + 1).parse()
    }

    /// The sandbox to fork for `task`. The inner error says where the work that it is after does not combine.
    pub(super) fn start_of(
        &self,
        task: usize,
        board: &Board,
        progress: &dyn Progress,
    ) -> Result<Result<Sandbox<'a>, String>> {
        let (base, after) = (self.project.sandbox(&self.name)?, |task: usize| &*self.spec.tasks[task].after);
        let mut earlier = Vec::new();
        for other in ancestry(after(task).iter().copied(), after)
            .unwrap_or_default()
            .into_iter()
            .filter(|&it| !self.is_apart(it))
        {
            match self.sandbox_of(other) {
                Some(sandbox) => earlier.extend(sandbox.wrote_to_workspace()?.then_some(sandbox)),
                None if board.rows[other].ending().is_some_and(|ending| ending.changes == 0) => {}
                None => return Ok(Err(format!("the sandbox with the work of {} has been dropped", self.names[other]))),
            }
        }
        if earlier.is_empty() {
            return Ok(Ok(base));
        }
        let name = self.name_of_start(task)?;
        self.own(&name, None).map_or(Ok(()), |_| self.project.discard(&name, Force::Yes, progress))?;
        let start = base.fork(&[name], &ForkOptions::default(), progress)?.remove(0);
        for sandbox in earlier {
            if let Some(path) = sandbox.carry_into(&start, progress)? {
                return Ok(Err(format!("{} and another task that it is after conflict in {path}", sandbox.name)));
            }
        }
        self.project.stop(&start.name).map(|_| Ok(start))
    }

    /// Unforced, it leaves those that a sandbox lies on.
    pub(super) fn drop_bases(&self, force: Force, progress: &dyn Progress) -> Result<()> {
        let joined = (0..self.names.len()).filter(|&task| !self.spec.tasks[task].after.is_empty());
        for name in joined.map(|task| self.name_of_start(task)).chain([Ok(self.name.clone())]) {
            if let Some(base) = self.own(&name?, None)
                && (force == Force::Yes || self.project.descendants(&base.name)?.is_empty())
            {
                self.project.discard(&base.name, Force::Yes, progress)?;
            }
        }
        Ok(())
    }
}

impl Sandbox<'_> {
    /// Merges all its own work into `other`, whatever it has merged elsewhere. Gives a path that is in conflict, if any is.
    fn carry_into(&self, other: &Sandbox, progress: &dyn Progress) -> Result<Option<RelPath>> {
        let merges = other.merges().parent().join(format!("carried-{}", self.record.id));
        fs::create_dir(merges.under(&self.project.state))
            .doing(|| format!("write to the state of \"{}\"", other.name))?;
        let (_lock, parent) = (other.lock_family()?, other.as_parent()?);
        let writing = parent.write()?;
        // Built files often differ for no reason, so among those the later task wins.
        for (ignored, resolution) in [(Ignored::LeftOut, None), (Ignored::Included, Some(Resolution::Theirs))] {
            let selection = Selection { ignored, protection: Protection::Allow, ..Selection::default() };
            let review = self.review_as(&parent, merges.clone(), &selection, resolution, progress)?;
            // A later task would build on a history that lacks them.
            review.require_whole()?;
            let mut unread = review.report.unread_commits.iter();
            unread.find(|it| Fault::of(it) == Fault::Engine).cloned().map_or(Ok(()), Err)?;
            if review.plan.is_blocked() {
                return Ok(Some(review.report.conflicts.first().map(|it| it.path.clone()).unwrap_or_default()));
            }
            if review.has_effect() {
                let subject = Subject { name: self.name.to_string(), merges: merges.clone() };
                self.land(subject, (&parent, &writing), &review, progress)?;
            }
        }
        Ok(None)
    }
}
