//! What commands report. These types are the JSON of `--json`, so a field is never renamed or removed.
//!
//! A path or subject is a string, or an array of bytes where it is not UTF-8.

use sandtree_error::Error;
use sandtree_files::{ByteString, Digest, RelPath};
use sandtree_layers::{Bar, ChangeSet, Entry};
use sandtree_merge::commits::{Arrival, Landing};
use sandtree_merge::{Item, Outcome, Plan};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeStatus {
    Added,
    Modified,
    Deleted,
    TypeChanged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PathKind {
    File,
    Folder,
    Symlink,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub path: RelPath,
    pub status: ChangeStatus,
    /// What it becomes, or what it was where it is deleted.
    pub kind: PathKind,
    /// Why it deserves a look.
    pub notable: Option<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Conflict {
    pub path: RelPath,
    pub reason: String,
    /// Whether `--markers`, `--ours` or `--theirs` had an answer for it.
    pub resolved: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Reasoned {
    pub path: RelPath,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Move {
    pub path: RelPath,
    pub to: RelPath,
}

#[derive(Clone, Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: ByteString,
}

/// What becomes of one of the sandbox's branches.
#[derive(Clone, Debug, Serialize)]
pub struct Commits {
    /// The repository's worktree: empty for the project's own.
    pub repository: RelPath,
    pub branch: ByteString,
    /// The branch in the project that gets the commits.
    pub lands_on: ByteString,
    /// Why that is another.
    pub reason: Option<String>,
    /// Newest first.
    pub commits: Vec<Commit>,
    /// Where the commits hold something that the changes do not show. Empty where they are parked.
    pub unshown: Vec<Reasoned>,
    /// Whether the project has another branch checked out, and gets these commits' files there.
    #[serde(skip)]
    pub leaves_files_uncommitted: bool,
}

/// What a merge would do, or did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub sandbox: String,
    pub changes: Vec<Change>,
    pub conflicts: Vec<Conflict>,
    /// Protected paths.
    pub held_back: Vec<Reasoned>,
    /// What no flag brings back.
    pub left_behind: Vec<Reasoned>,
    /// Folders that the sandbox removed, and that hold files which stay.
    pub kept_folders: Vec<RelPath>,
    pub branches: Vec<Commits>,
    /// Files whose change may hold an edit that the project made, and has taken back since.
    pub may_restore: Vec<RelPath>,
    /// Files that merge as deletions, though the sandbox has their contents at an ignored path.
    pub moved_to_ignored: Vec<Move>,
    /// How many changed files the project's git rules ignore.
    pub ignored: usize,
    /// How many changes are outside the paths that were named.
    pub not_selected: usize,
    /// With the files in the artifact folder that wait for a harvest.
    pub unsaved_artifacts: usize,
    pub refused_artifacts: Vec<sandtree_log::Refusal>,
    /// Whether dropping the sandbox, as it was when this was worked out, would lose something.
    pub has_unmerged_work: bool,
    /// Of all that a merge would bring. `None` for an undo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<Digest>,
    /// Whether some of that is in `left_behind`.
    #[serde(skip)]
    pub leaves_work_behind: bool,
    /// How many files in `left_behind` the policy keeps there.
    #[serde(skip)]
    pub barred: usize,
    /// For each repository whose commits could not be read, why.
    #[serde(skip)]
    pub(crate) unread_commits: Vec<Error>,
}

fn kind(entry: &Entry) -> Option<PathKind> {
    match entry {
        Entry::File { .. } => Some(PathKind::File),
        Entry::Folder { .. } => Some(PathKind::Folder),
        Entry::Symlink { .. } => Some(PathKind::Symlink),
        Entry::Absent | Entry::Special => None,
    }
}

fn change(path: &RelPath, item: &Item) -> Option<Change> {
    let (status, kind) = match (kind(&item.parent.entry), kind(&item.write()?.entry)) {
        (None, new) => (ChangeStatus::Added, new?),
        (Some(old), None) => (ChangeStatus::Deleted, old),
        (Some(old), Some(new)) => (if old == new { ChangeStatus::Modified } else { ChangeStatus::TypeChanged }, new),
    };
    Some(Change { path: path.clone(), status, kind, notable: item.notable })
}

/// "1 file", "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "a, b and 3 more".
pub fn first_few(all: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut all = all.into_iter().fuse();
    let named = Vec::from_iter(all.by_ref().take(most).map(|one| one.to_string())).join(", ");
    match all.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn in_words(counts: impl IntoIterator<Item = (usize, &'static str)>) -> Option<String> {
    let words: Vec<String> =
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)).collect();
    (!words.is_empty()).then(|| words.join(", "))
}

impl Report {
    pub(crate) fn new(sandbox: &str, plan: &Plan, changes: &ChangeSet) -> Self {
        let mut report = Self { sandbox: sandbox.into(), ignored: changes.ignored, ..Self::default() };
        for (path, item) in &plan.items {
            report.has_unmerged_work |= item.is_work();
            report.changes.extend(change(path, item));
            let resolved = matches!(item.outcome, Outcome::Merge(_));
            report.conflicts.extend(item.conflict.map(|reason| Conflict {
                path: path.clone(),
                reason: reason.into(),
                resolved,
            }));
            match item.outcome {
                Outcome::HeldBack(reason) => {
                    report.held_back.push(Reasoned { path: path.clone(), reason: reason.into() })
                }
                Outcome::GitMetadata => report.leave_work(path.clone(), "git's metadata stays in the sandbox".into()),
                Outcome::NotSelected => report.not_selected += 1,
                Outcome::FolderStays => report.kept_folders.push(path.clone()),
                Outcome::Merge(_) | Outcome::Unsettled(_) | Outcome::Hollow => {}
            }
        }
        let is_deleted = |path: &RelPath| plan.items.get(path).is_some_and(|item| item.write().is_some());
        let moves = changes.moved_to_ignored.iter().filter(|(path, _)| is_deleted(path));
        report.moved_to_ignored = moves.cloned().map(|(path, to)| Move { path, to }).collect();
        for (path, bar) in &changes.barred {
            let reason =
                if *bar == Bar::Hidden { "the policy hides this path" } else { "the policy makes this path read-only" };
            report.leave(path.clone(), reason);
            report.barred += 1;
        }
        for path in &changes.undone {
            report.leave(path.clone(), "the sandbox took back a change that reached the project after its creation");
        }
        changes
            .special
            .iter()
            .for_each(|path| report.leave(path.clone(), "sockets, FIFOs and devices stay in the sandbox"));
        changes
            .too_deep
            .iter()
            .for_each(|path| report.leave_work(path.clone(), "folders nested this deeply stay in the sandbox".into()));
        report
    }

    /// For a merge into a sandbox. The reasons are worded for one into the project.
    pub(crate) fn speak_of_parent(&mut self) {
        let of_branches = self.branches.iter_mut().filter_map(|branch| branch.reason.as_mut());
        for reason in self.conflicts.iter_mut().map(|conflict| &mut conflict.reason).chain(of_branches) {
            *reason = reason.replace("the project", "the parent");
        }
    }

    /// For an undo within a sandbox, where nothing needs a second look. Gives how many files of git's it takes out.
    pub(crate) fn speak_of_undo(&mut self) -> usize {
        self.conflicts.iter_mut().for_each(|conflict| conflict.reason = "it has been changed since".into());
        self.changes.iter_mut().for_each(|change| change.notable = None);
        let in_git = self.changes.extract_if(.., |change| sandtree_log::is_in_git_folder(&change.path));
        in_git.filter(|change| change.kind != PathKind::Folder).count()
    }

    pub(crate) fn leave(&mut self, path: RelPath, reason: &str) {
        self.left_behind.push(Reasoned { path, reason: reason.into() });
    }

    pub(crate) fn leave_work(&mut self, path: RelPath, reason: String) {
        (self.has_unmerged_work, self.leaves_work_behind) = (true, true);
        self.left_behind.push(Reasoned { path, reason });
    }

    pub(crate) fn add_landings(
        &mut self,
        landings: &[Landing],
        unshown: impl Fn(&Arrival) -> Vec<(RelPath, &'static str)>,
    ) {
        for (landing, arrival) in
            landings.iter().flat_map(|landing| landing.arrivals.iter().map(move |arrival| (landing, arrival)))
        {
            self.has_unmerged_work = true;
            self.branches.push(Commits {
                repository: landing.repository.worktree.clone(),
                branch: arrival.name.short().into(),
                lands_on: arrival.parked.as_ref().map_or(&arrival.name, |(branch, _)| branch).short().into(),
                reason: arrival.parked.as_ref().map(|(_, reason)| reason.clone()),
                commits: arrival
                    .commits
                    .iter()
                    .map(|(id, subject)| Commit { id: id.to_string(), subject: subject.clone() })
                    .collect(),
                leaves_files_uncommitted: arrival.leaves_files_uncommitted,
                unshown: unshown(arrival)
                    .into_iter()
                    .map(|(path, reason)| Reasoned { path, reason: reason.into() })
                    .collect(),
            });
        }
    }

    /// The changes worth listing: a folder that comes or goes with its files says nothing new.
    pub fn listed_changes(&self) -> impl Iterator<Item = &Change> {
        let has_changes_below = |folder: &RelPath| {
            let start = [folder.as_bytes(), b"/"].concat();
            let next = self.changes.get(self.changes.partition_point(|change| change.path.as_bytes() < &start[..]));
            next.is_some_and(|change| change.path.is_within(folder))
        };
        self.changes.iter().filter(move |change| {
            change.kind != PathKind::Folder
                || !matches!(change.status, ChangeStatus::Added | ChangeStatus::Deleted)
                || !has_changes_below(&change.path)
        })
    }

    /// A commit that is on several branches counts once.
    pub fn commit_count(&self) -> usize {
        self.branches
            .iter()
            .flat_map(|branch| &branch.commits)
            .map(|commit| &commit.id)
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    }

    fn counts_that_land(&self) -> [(usize, &'static str); 4] {
        [
            (self.listed_changes().count(), "change"),
            (self.commit_count(), "commit"),
            (self.branches.iter().filter(|branch| branch.commits.is_empty()).count(), "branch update"),
            (self.conflicts.len(), "conflict"),
        ]
    }

    /// What a merge brings, in a few words, unless that is nothing.
    pub fn landed(&self) -> Option<String> {
        in_words(self.counts_that_land())
    }

    /// The same, with what it leaves out.
    pub fn headline(&self) -> String {
        let left_out = [
            (self.held_back.len(), "protected path"),
            (if self.leaves_work_behind { self.left_behind.len() } else { 0 }, "unmergeable path"),
            (self.ignored, "ignored file"),
            (self.unsaved_artifacts, "unsaved artifact"),
            (self.refused_artifacts.len(), "refused artifact"),
        ];
        in_words(self.counts_that_land().into_iter().chain(left_out)).unwrap_or_else(|| "no changes".into())
    }
}
