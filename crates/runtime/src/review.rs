//! Works out what a merge would do. `diff`, `merge`, `ls`, `discard` and the summary of `run` all go by this one answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use sandtree_backends::Zone;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, RelPath, Tree};
use sandtree_git::{Config, ObjectFormat, Oid};
use sandtree_layers::{Bars, Bases, ChangeSet, Form, GitActivity, Ignored, Ledger, Packs};
use sandtree_merge::commits::Landing;
use sandtree_merge::land::LEDGER;
use sandtree_merge::{Admission, Outcome, Plan, Protection, Resolution};

use crate::connection::{Opened, repeatable};
use crate::parent::Parent;
use crate::reviewed::hash;
use crate::{Report, Sandbox};

/// Which of a sandbox's changes are asked for.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// As the user typed them. Empty for all.
    pub paths: Vec<PathBuf>,
    pub ignored: Ignored,
    pub protection: Protection,
    /// Why no branch is to move, if none is.
    pub parking: Option<&'static str>,
}

pub struct Review {
    pub plan: Plan,
    pub report: Report,
    pub(crate) changes: ChangeSet,
    pub(crate) landings: Vec<Landing>,
    /// Keeps a parent sandbox mounted, since the plan reads its files.
    #[expect(dead_code, reason = "it is only held")]
    parent: Option<Opened>,
}

impl Sandbox<'_> {
    pub fn review(
        &self,
        selection: &Selection,
        resolution: Option<Resolution>,
        progress: &dyn Progress,
    ) -> Result<Review> {
        let mut review = self.review_changes(selection, resolution, progress)?;
        self.report_artifacts(&mut review.report).map(|()| review)
    }

    fn review_changes(
        &self,
        selection: &Selection,
        resolution: Option<Resolution>,
        progress: &dyn Progress,
    ) -> Result<Review> {
        // A child that has written nothing is not worth starting its parent for.
        let is_blank = self.parent_name().is_some()
            && selection.paths.is_empty()
            && !self.merges().under(&self.project.state).exists()
            && !self.wrote_to_workspace()?;
        if self.is_in_place() || is_blank {
            let (plan, changes) = (Plan { items: Default::default(), resolution }, ChangeSet::default());
            let report = Report { hash: Some(hash(&plan, &[])), ..Report::new(self.name.as_str(), &plan, &changes) };
            return Ok(Review { report, plan, changes, landings: Vec::new(), parent: None });
        }
        repeatable(|| {
            let parent = self.parent()?;
            let review = self.review_for(&parent, selection, resolution, progress)?;
            Ok(Review { parent: parent.sandbox.map(|(_, opened)| opened), ..review })
        })
    }

    pub(crate) fn review_for(
        &self,
        parent: &Parent,
        selection: &Selection,
        resolution: Option<Resolution>,
        progress: &dyn Progress,
    ) -> Result<Review> {
        self.review_as(parent, self.merges(), selection, resolution, progress)
    }

    /// `merges` is the folder that says what has been merged there before, from the project's state folder.
    pub(crate) fn review_as(
        &self,
        parent: &Parent,
        merges: RelPath,
        selection: &Selection,
        resolution: Option<Resolution>,
        progress: &dyn Progress,
    ) -> Result<Review> {
        let tree = parent.tree();
        self.require_own_project()?;
        let bars = self.bars()?;
        let project = self.project;
        let merges = merges.under(&project.state);
        let ledger = Ledger::load(&merges.join(LEDGER))?;
        let changes = self.changes(tree, (&ledger, merges), &bars, selection.ignored, progress)?;
        self.require_readable(&changes, tree)?;
        let selected = selection.paths.iter().map(|path| self.select(path, tree, &changes)).collect::<Result<_>>()?;
        let mut admission = Admission::new(selected, selection.protection);
        admission.limit_to(self.record.family.as_ref().map_or(&[], |family| &family.scope));
        admission.study_policy(&self.record.policy);
        admission.study_project(&project.root, &self.record.repositories, &project.user.git)?;
        let listing = sandtree_layers::capture(&self.capture(), &self.origin(), progress)?;
        admission.study_links(&project.root, &listing.protected_links()?);
        admission.study_changes(&changes, tree);
        let plan = Plan::new(&changes, (tree, parent.name()), &admission, resolution, progress)?;
        let mut report = Report::new(self.name.as_str(), &plan, &changes);
        for (path, _) in plan
            .items
            .iter()
            .filter(|(path, item)| matches!(item.outcome, Outcome::NotSelected) && !admission.is_in_scope(path))
        {
            report.not_selected -= 1;
            report.leave_work(path.clone(), "outside the sandbox's scope".into());
        }
        let landings = self.plan_commits(
            parent,
            &crate::commits::Admitted {
                plan: &plan,
                admission: &admission,
                bars: &bars,
                ignored: selection.ignored,
                parking: selection.parking,
            },
            &ledger,
            &mut report,
        )?;
        report.add_landings(&landings, |arrival| arrival.unshown(&plan, tree, &ledger));
        report.may_restore = self.may_restore(&changes, &plan)?;
        self.report_other_git_folders(&changes, &mut report)?;
        if parent.sandbox.is_some() {
            report.speak_of_parent();
        }
        report.hash = Some(hash(&plan, &landings));
        Ok(Review { plan, report, changes, landings, parent: None })
    }

    /// How `git apply` in the project expects a binary patch to name its files.
    pub fn object_format(&self) -> Result<ObjectFormat> {
        let Some(repository) = self.record.repositories.first() else { return Ok(ObjectFormat::SHA1) };
        Ok(ObjectFormat::of(&Config::in_effect(&self.project.user.git, repository)?))
    }

    fn changes(
        &self,
        parent: &Tree,
        (ledger, merges): (&Ledger, PathBuf),
        bars: &Bars,
        ignored: Ignored,
        progress: &dyn Progress,
    ) -> Result<ChangeSet> {
        let Some(layer) = self.workspace_layer()? else { return Ok(ChangeSet::default()) };
        let scratches = RefCell::new(HashMap::new());
        let read_blob = |number: usize, blob: Oid| {
            let mut scratches = scratches.borrow_mut();
            let scratch =
                scratches.entry(number).or_insert_with(|| self.project.scratch(&self.record.repositories[number]));
            let read = scratch.as_ref().map_err(Error::clone).and_then(|scratch| scratch.blob(blob));
            // A base that cannot be read just now is not an unknown one, which would be a conflict.
            read.map(Some).or_else(|error| match error.code.as_str() {
                "read_only" | "permission_denied" => Err(error),
                _ => error.shortage().map_or(Ok(None), Err),
            })
        };
        let (origin, capture) = (self.origin(), self.capture());
        let mut bases = Bases::new(&origin, (ledger, Packs::new(merges)), &capture, &read_blob, progress)?;
        if self.record.family.is_some() {
            let forked = (!self.is_on_frozen()).then_some(self.record.created);
            bases = bases.of_child(self.project_stack(&Zone::Workspace, self.inherited_layers()?)?, forked);
        }
        ChangeSet::read(layer, parent, bases, bars, ignored)
    }

    /// The path may exist only in the sandbox, so it is resolved by its names alone.
    fn select(&self, typed: &Path, parent: &Tree, changes: &ChangeSet) -> Result<RelPath> {
        let mut absolute = PathBuf::new();
        for component in self.project.here.join(typed).components() {
            if component == Component::ParentDir { _ = absolute.pop() } else { absolute.push(component) }
        }
        let is_known = |path: &RelPath| {
            changes.changes.iter().any(|change| change.path.is_within(path))
                || parent.status(path).is_ok_and(|found| found.is_some())
        };
        RelPath::below(&self.project.root, &absolute).filter(is_known).ok_or_else(|| {
            let message =
                format!("{} is neither in the project nor among the changes of \"{}\"", typed.display(), self.name);
            Error::new(
                "path_unknown",
                message,
                format!("`sandtree diff {} --name-status` lists them; an ignored file needs --ignored", self.name),
            )
        })
    }

    /// What the sandbox did in `git_dir`, one of the git folders that were pinned for it.
    pub(crate) fn activity_in(&self, git_dir: &Path) -> Result<GitActivity> {
        let (zone, place) = self.record.view.locate_git(git_dir);
        let activity = self.layer(&zone)?.map(|layer| layer.git_activity(&place)).transpose();
        Ok(activity.doing(|| "read the sandbox's git folder")?.unwrap_or_default())
    }

    /// The same for all of them together.
    pub(crate) fn git_activity(&self) -> Result<GitActivity> {
        let mut folders = self.record.repositories.iter().map(|repository| &repository.common_dir);
        folders.try_fold(GitActivity::default(), |all, folder| Ok(all | self.activity_in(folder)?))
    }

    /// Repositories that were made inside, or that are in the project without being its submodules, are not followed.
    fn report_other_git_folders(&self, changes: &ChangeSet, report: &mut Report) -> Result<()> {
        let Some(layer) = self.layer(&Zone::Workspace)? else { return Ok(()) };
        let is_pinned = |folder: &RelPath| {
            self.record.repositories.iter().any(|known| *known.common_dir == folder.under(&self.project.root))
        };
        for folder in changes.git_folders.iter().filter(|folder| !is_pinned(folder)) {
            let activity = layer.git_activity(folder).doing(|| format!("read {folder} in the sandbox"))?;
            if folder.name() != ".git" && (activity.anything || !matches!(layer.form, Form::Copy(_))) {
                report.leave_work(
                    folder.clone(),
                    "some file systems read this name as .git, so it stays in the sandbox".into(),
                );
            } else if activity.refs {
                let reason = format!(
                    "a repository that is not the project's or a submodule; its commits, hooks and config stay in the \
                     sandbox. To get the commits, run `git bundle create /tmp/all.bundle --all` there, then \
                     `sandtree cp {0}:/tmp/all.bundle .`; `sandtree discard --force {0}` drops them",
                    self.name
                );
                report.leave_work(folder.clone(), reason);
            } else if activity.settings {
                report.leave(folder.clone(), crate::commits::SETTINGS_STAY);
            }
        }
        Ok(())
    }
}
