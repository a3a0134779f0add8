//! What `ls` reports: each sandbox in the order of its tree, and where siblings have changed the same file.
//!
//! These types are the JSON of `--json`, so a field is never renamed or removed.

use std::collections::BTreeMap;

use sandtree_error::{Error, Result};
use sandtree_files::{Progress, RelPath, Stamp};
use serde::Serialize;

use crate::report::PathKind;
use crate::{Name, Project, Report, Sandbox, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Live,
    Stopped,
    Damaged,
}

/// A file that siblings have changed too.
#[derive(Clone, Debug, Serialize)]
pub struct Overlap {
    pub path: RelPath,
    pub with: Vec<Name>,
}

/// One line of `ls`.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub name: Name,
    pub parent: Option<Name>,
    /// How many forks it is below its root.
    pub depth: usize,
    pub state: State,
    pub suspect: bool,
    /// In seconds since 1970.
    pub created: u64,
    pub command: Option<String>,
    /// Changed paths, with those in conflict and those held back.
    pub changes: usize,
    pub commits: usize,
    pub has_unmerged_work: bool,
    /// Why its changes could not be worked out.
    pub error: Option<Error>,
    pub overlaps: Vec<Overlap>,
    pub expired: bool,
    /// What a child may merge back. Empty for all.
    pub scope: Vec<sandtree_policy::Pattern>,
    pub labels: BTreeMap<String, String>,
    #[serde(skip)]
    pub headline: String,
    #[serde(skip)]
    moment: Option<Stamp>,
    /// The files that it has changed.
    #[serde(skip)]
    paths: Vec<RelPath>,
}

impl Summary {
    /// What cannot be read may hold work.
    fn unreadable(name: Name) -> Self {
        let (state, headline) = (State::Damaged, "unknown".into());
        Self {
            name,
            state,
            suspect: false,
            created: 0,
            command: None,
            changes: 0,
            commits: 0,
            has_unmerged_work: true,
            error: None,
            parent: None,
            depth: 0,
            overlaps: Vec::new(),
            expired: false,
            scope: Vec::new(),
            labels: Default::default(),
            moment: None,
            paths: Vec::new(),
            headline,
        }
    }

    fn count(&mut self, report: &Report) {
        let files = report.changes.iter().filter(|change| change.kind != PathKind::Folder).map(|change| &change.path);
        self.paths = files.chain(report.conflicts.iter().map(|conflict| &conflict.path)).cloned().collect();
        self.changes = report.listed_changes().count() + report.conflicts.len() + report.held_back.len();
        (self.commits, self.has_unmerged_work, self.headline) =
            (report.commit_count(), report.has_unmerged_work, report.headline());
    }
}

impl Project {
    /// Every sandbox after its parent, and siblings oldest first. One that cannot be read is listed with its error.
    pub fn list(&self, progress: &dyn Progress) -> Result<Vec<Summary>> {
        self.sweep(progress);
        let summaries: Vec<Summary> = self.names()?.iter().filter_map(|name| self.summary(name, progress)).collect();
        Ok(arrange(summaries))
    }

    /// `None` where it has gone meanwhile.
    pub(crate) fn summary(&self, name: &Name, progress: &dyn Progress) -> Option<Summary> {
        let mut summary = Summary::unreadable(name.clone());
        let read = Sandbox::load(self, name).transpose()?.and_then(|sandbox| {
            (summary.created, summary.command) =
                (sandbox.record.created.unix_seconds(), sandbox.record.command.clone());
            (summary.parent, summary.moment) = (sandbox.parent_name().cloned(), Some(sandbox.record.created));
            (summary.expired, summary.labels) = (sandbox.record.life.has_expired(), sandbox.record.labels.clone());
            summary.scope = sandbox.record.family.iter().flat_map(|family| family.scope.clone()).collect();
            summary.state = if self.is_live(name) { State::Live } else { State::Stopped };
            summary.suspect = sandbox.is_suspect()?;
            sandbox.review(&Selection::default(), None, progress)
        });
        match read {
            Ok(review) => summary.count(&review.report),
            Err(error) => summary.error = Some(error),
        }
        self.has(name).then_some(summary)
    }
}

pub(crate) fn arrange(mut all: Vec<Summary>) -> Vec<Summary> {
    let mut changers = BTreeMap::<(Option<Name>, RelPath), Vec<Name>>::new();
    for summary in &all {
        summary.paths.iter().for_each(|path| {
            changers.entry((summary.parent.clone(), path.clone())).or_default().push(summary.name.clone())
        });
    }
    for summary in &mut all {
        for path in &summary.paths {
            let mut with = changers[&(summary.parent.clone(), path.clone())].clone();
            with.retain(|other| *other != summary.name);
            summary.overlaps.extend((!with.is_empty()).then(|| Overlap { path: path.clone(), with }));
        }
    }
    let places: BTreeMap<Name, _> =
        all.iter().map(|summary| (summary.name.clone(), (summary.moment, summary.parent.clone()))).collect();
    // From the root down. The bound only guards against records that name each other.
    let lineage = |name: &Name| {
        let upwards = std::iter::successors(places.get_key_value(name), |(_, (_, parent))| {
            places.get_key_value(parent.as_ref()?)
        });
        let mut lineage: Vec<_> =
            upwards.take(places.len()).map(|(name, (moment, _))| (*moment, name.clone())).collect();
        lineage.reverse();
        lineage
    };
    all.iter_mut().for_each(|summary| summary.depth = lineage(&summary.name).len() - 1);
    all.sort_by_cached_key(|summary| lineage(&summary.name));
    all
}
