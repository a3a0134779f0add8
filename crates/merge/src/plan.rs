//! What a merge would do to each path. Making a plan reads the parent and writes nothing.
//!
//! Paths are first decided one by one, and then made to fit together: a file needs its folders, and a folder goes
//! only when all that it holds goes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{Progress, RelPath, Tree};
use sandtree_layers::{Change, ChangeSet, Entry, Version};
use sandtree_policy::protected::Caution;

use crate::Admission;
use crate::decide::{Decision, Ours, decide};

/// What conflict markers call a parent that is no sandbox.
pub const PROJECT: &str = "project";

/// How to settle a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Markers,
    /// The parent's.
    Ours,
    Theirs,
}

#[derive(Clone)]
pub enum Outcome {
    /// The path is merged, and ends as this. The parent may have it already.
    Merge(Version),
    /// Nothing is written to it. The version is the file with markers, where it can have them.
    Unsettled(Option<Version>),
    HeldBack(&'static str),
    GitMetadata,
    NotSelected,
    /// The folder was removed in the sandbox, and holds files that stay.
    FolderStays,
    /// The folder is new, and nothing in it is merged.
    Hollow,
}

pub struct Item {
    pub parent: Version,
    pub sandbox: Version,
    pub outcome: Outcome,
    /// Why the two sides disagree. Also set where a resolution has settled that.
    pub conflict: Option<&'static str>,
    /// Why the path deserves a look.
    pub notable: Option<&'static str>,
}

impl Item {
    /// What is written to the parent, if anything.
    pub fn write(&self) -> Option<&Version> {
        match &self.outcome {
            Outcome::Merge(version) if version.entry != self.parent.entry => Some(version),
            _ => None,
        }
    }

    /// Whether dropping the sandbox would lose something at this path.
    pub fn is_work(&self) -> bool {
        match self.outcome {
            Outcome::Merge(_) => self.write().is_some() || self.conflict.is_some(),
            Outcome::Unsettled(_) | Outcome::HeldBack(_) | Outcome::GitMetadata | Outcome::NotSelected => true,
            Outcome::FolderStays | Outcome::Hollow => false,
        }
    }

    fn result(&self) -> &Entry {
        &self.write().unwrap_or(&self.parent).entry
    }
}

pub struct Plan {
    pub items: BTreeMap<RelPath, Item>,
    pub resolution: Option<Resolution>,
}

struct Planner<'a> {
    plan: Plan,
    parent: &'a Rc<Tree>,
    parent_name: &'a str,
    changes: &'a ChangeSet,
    admission: &'a Admission,
    /// What the paths that were not selected would come to, since a selected path may need one as its folder.
    unselected: BTreeMap<RelPath, Outcome>,
}

impl Plan {
    pub fn new(
        changes: &ChangeSet,
        (parent, parent_name): (&Rc<Tree>, &str),
        admission: &Admission,
        resolution: Option<Resolution>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let plan = Self { items: BTreeMap::new(), resolution };
        let mut planner = Planner { plan, parent, parent_name, changes, admission, unselected: BTreeMap::new() };
        for change in &changes.changes {
            progress.advance("planning the merge");
            planner.add(change)?;
        }
        planner.keep_folders_in_use()?;
        planner.drop_hollow_folders();
        planner.provide_folders()?;
        Ok(planner.plan)
    }

    /// Each path with its versions before and after. A conflict shows with its markers, where it can have them.
    pub fn shown(&self) -> impl Iterator<Item = (&RelPath, &Version, &Version)> {
        let versions = self.items.iter().filter_map(|(path, item)| match &item.outcome {
            Outcome::Unsettled(marked) => Some((path, &item.parent, marked.as_ref()?)),
            _ => Some((path, &item.parent, item.write()?)),
        });
        versions.filter(|(_, old, new)| old.entry.is_leaf() || new.entry.is_leaf())
    }

    pub fn writes(&self) -> impl DoubleEndedIterator<Item = (&RelPath, &Item, &Version)> {
        self.items.iter().filter_map(|(path, item)| Some((path, item, item.write()?)))
    }

    /// Whether a conflict forbids writing anything. Markers leave what they cannot mark as it is, and go on.
    pub fn is_blocked(&self) -> bool {
        self.resolution != Some(Resolution::Markers)
            && self.items.values().any(|item| matches!(item.outcome, Outcome::Unsettled(_)))
    }
}

impl Planner<'_> {
    fn current(&self, path: &RelPath) -> Result<(Version, i64)> {
        let status = self.parent.status(path).doing(|| format!("look at {path} in the project"))?;
        Ok((Version::in_tree(self.parent, path, status.as_ref())?, status.map_or(0, |status| status.changed)))
    }

    fn add(&mut self, change: &Change) -> Result<()> {
        let Change { path, new, .. } = change;
        let (parent, changed) = self.current(path)?;
        let resolution = self.plan.resolution;
        let ours = Ours { version: &parent, changed, name: self.parent_name };
        let (mut outcome, mut conflict) = match decide(change, &ours, resolution.unwrap_or(Resolution::Markers))? {
            Decision::Clean(version) => (Outcome::Merge(version), None),
            Decision::Conflict { reason, settled: Some(version) } if resolution.is_some() => {
                (Outcome::Merge(version), Some(reason))
            }
            Decision::Conflict { reason, settled } => (Outcome::Unsettled(settled), Some(reason)),
        };
        let is_link = [&parent.entry, &new.entry].iter().any(|entry| matches!(entry, Entry::Symlink { .. }));
        let caution = self.admission.caution(path, is_link);
        if parent.entry != new.entry {
            let withheld = match caution {
                _ if self.admission.is_git_metadata(path) => Some(Outcome::GitMetadata),
                Some(Caution::Protected(reason)) => Some(Outcome::HeldBack(reason)),
                _ => None,
            };
            if let Some(withheld) = withheld {
                (outcome, conflict) = (withheld, None);
            }
            if !self.admission.is_selected(path) {
                let would_be = std::mem::replace(&mut outcome, Outcome::NotSelected);
                self.unselected.extend(conflict.take().is_none().then(|| (path.clone(), would_be)));
            }
        }
        let notable = caution.map(|(Caution::Notable(reason) | Caution::Protected(reason))| reason);
        self.plan.items.insert(path.clone(), Item { parent, sandbox: new.clone(), outcome, conflict, notable });
        Ok(())
    }

    fn keep_folders_in_use(&mut self) -> Result<()> {
        let removes_folder =
            |(_, item, version): &(_, &Item, &Version)| item.parent.entry.is_folder() && !version.entry.is_folder();
        let removals: Vec<RelPath> = self.plan.writes().filter(removes_folder).map(|(path, ..)| path.clone()).collect();
        for folder in removals.iter().rev() {
            let entries = self.parent.list(folder).doing(|| format!("read {folder} in the project"))?;
            let goes = |path: RelPath| self.plan.items.get(&path).is_some_and(|item| *item.result() == Entry::Absent);
            if entries.iter().all(|(name, _)| goes(folder.join(name.as_bytes()))) {
                continue;
            }
            match self.plan.items.get_mut(folder) {
                Some(item) if item.sandbox.entry == Entry::Absent => item.outcome = Outcome::FolderStays,
                _ => self.set_conflict(folder, "a file in the sandbox, but a folder in the project whose files stay"),
            }
        }
        Ok(())
    }

    /// For a conflict that only the parent's side can win.
    fn set_conflict(&mut self, path: &RelPath, reason: &'static str) {
        let is_ours = self.plan.resolution == Some(Resolution::Ours);
        if let Some(item) = self.plan.items.get_mut(path) {
            item.conflict = Some(reason);
            item.outcome = if is_ours { Outcome::Merge(item.parent.clone()) } else { Outcome::Unsettled(None) };
        }
    }

    fn drop_hollow_folders(&mut self) {
        let mut needed = BTreeSet::new();
        for (path, item) in self.plan.items.iter_mut().rev() {
            let is_new_folder =
                item.parent.entry == Entry::Absent && item.write().is_some_and(|version| version.entry.is_folder());
            if is_new_folder && self.changes.filled_folders.contains(path) && !needed.contains(path) {
                item.outcome = Outcome::Hollow;
            } else if *item.result() != Entry::Absent {
                needed.insert(path.parent());
            }
        }
    }

    fn provide_folders(&mut self) -> Result<()> {
        let is_new = |(_, item, version): &(_, &Item, &Version)| {
            item.parent.entry == Entry::Absent && version.entry != Entry::Absent
        };
        let additions: Vec<RelPath> = self.plan.writes().filter(is_new).map(|(path, ..)| path.clone()).collect();
        let mut ready = BTreeSet::new();
        for path in additions {
            for folder in path.ancestors() {
                if ready.contains(&folder) || self.provide(&folder)? {
                    ready.insert(folder);
                    continue;
                }
                match self.plan.items.get(&folder).map(|item| item.outcome.clone()) {
                    Some(withheld @ (Outcome::HeldBack(_) | Outcome::GitMetadata)) => {
                        self.plan.items.entry(path.clone()).and_modify(|item| item.outcome = withheld);
                    }
                    _ => self.set_conflict(&path, "its folder is not a folder in the project any more"),
                }
                break;
            }
        }
        Ok(())
    }

    /// Sees to it that `folder` is one after the merge, where that is allowed.
    fn provide(&mut self, folder: &RelPath) -> Result<bool> {
        if !self.plan.items.contains_key(folder) {
            // The sandbox has not changed it, so the base was a folder.
            let (parent, _) = self.current(folder)?;
            let new = Entry::Folder { mode: self.changes.folder_modes.get(folder).copied().unwrap_or(0o755) };
            let base = Some(Version::from(if parent.entry == Entry::Absent { Entry::Absent } else { new.clone() }));
            match parent.entry {
                Entry::Folder { .. } => return Ok(true),
                _ => self.add(&Change {
                    path: folder.clone(),
                    base,
                    new: new.into(),
                    born: None,
                    follows_project: false,
                })?,
            }
        }
        let would_be = self.unselected.remove(folder);
        Ok(self.plan.items.get_mut(folder).is_some_and(|item| {
            if let Some(outcome) = would_be.filter(|_| !item.parent.entry.is_folder()) {
                item.outcome = outcome;
            }
            if matches!(item.outcome, Outcome::Hollow) {
                item.outcome = Outcome::Merge(item.sandbox.clone());
            }
            item.result().is_folder()
        }))
    }
}
