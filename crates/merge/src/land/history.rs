//! The latest merges into a project, each with all that it displaced, so that it can be taken back.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Tree, durable, optional, remove_tree};
use sandtree_layers::{Change, ChangeSet, Packs, Version};

use super::record::{Cause, Moved, Record, Subject};
use super::{DISPLACED, RECORD};

/// How many merges and undos are kept.
const KEPT: usize = 20;
const UNDONE: &str = "undone";
const THINNED: &str = "thinned";

pub struct History(PathBuf);

/// A merge that has not been taken back.
pub struct Past {
    /// The merge in reverse: what it wrote is the base, and what it displaced is the new version.
    pub changes: ChangeSet,
    /// Whether its files have been kept. If not, it has no changes.
    pub is_whole: bool,
    /// The displaced files that are not as the merge left them.
    pub altered: Vec<RelPath>,
    pub moved: Vec<Moved>,
    pub subject: Subject,
    /// For the landing that takes it back.
    pub cause: Cause,
}

fn thin(entry: &Path) -> std::io::Result<()> {
    File::create(entry.join(THINNED))?;
    let is_bulk = |found: &fs::DirEntry| ![RECORD, UNDONE, THINNED].iter().any(|name| found.file_name() == *name);
    fs::read_dir(entry)?.flatten().filter(is_bulk).try_for_each(|found| remove_tree(&found.path()))
}

impl History {
    pub fn new(state: &Path) -> Self {
        Self(state.join("history"))
    }

    /// Oldest first.
    fn numbers(&self) -> Result<Vec<u64>> {
        let entries =
            optional(fs::read_dir(&self.0)).doing(|| "read the project's merges")?.into_iter().flatten().flatten();
        let mut numbers: Vec<u64> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn entry(&self, number: u64) -> PathBuf {
        self.0.join(number.to_string())
    }

    /// The number that the next entry gets.
    pub fn next_number(&self) -> Result<u64> {
        Ok(self.numbers()?.last().map_or(1, |last| last + 1))
    }

    /// Where the newest entry keeps the files that it displaced.
    pub fn last_displaced(&self) -> Result<Option<PathBuf>> {
        Ok(self.numbers()?.last().map(|&number| self.entry(number).join(DISPLACED)).filter(|folder| folder.exists()))
    }

    /// Makes a finished journal the newest entry. A merge that changed nothing in the project leaves none.
    ///
    /// With `keeps_records`, an old entry loses only its files.
    pub(super) fn add(&self, journal: &Path, record: &Record, keeps_records: bool) -> Result<()> {
        let numbers = self.numbers()?;
        let add = || {
            match record.cause {
                Cause::Undo { number, .. } => {
                    optional(
                        File::create(self.entry(number).join(UNDONE))
                            .and_then(|_| durable::sync_folder(&self.entry(number))),
                    )?;
                }
                Cause::Merge(_) if !record.written.is_empty() || !record.moved.is_empty() => {}
                Cause::Merge(_) | Cause::Rewind { .. } => {
                    // Without its record, whatever a crash leaves of the journal is only litter.
                    fs::remove_file(journal.join(RECORD))?;
                    return remove_tree(journal);
                }
            }
            for index in record.moved.iter().filter_map(|moved| moved.index.as_ref()) {
                optional(fs::remove_file(journal.join(index.after.to_string())))?;
            }
            fs::create_dir_all(&self.0)?;
            fs::rename(journal, self.entry(numbers.last().map_or(1, |last| last + 1)))?;
            let old = numbers.iter().rev().skip(KEPT - 1).map(|&number| self.entry(number));
            old.take_while(|entry| !entry.join(THINNED).exists())
                .try_for_each(|entry| if keeps_records { thin(&entry) } else { remove_tree(&entry) })
        };
        add().doing(|| "record the merge for undo")
    }

    /// The newest merge that has not been taken back.
    pub fn last_merge(&self) -> Result<Option<Past>> {
        self.numbers()?.into_iter().rev().find_map(|number| self.merge(number).transpose()).transpose()
    }

    /// The entry with this number, where that is a merge that has not been taken back.
    pub fn merge(&self, number: u64) -> Result<Option<Past>> {
        if !self.entry(number).join(UNDONE).exists()
            && let Some(record) = Record::load(&self.entry(number))?
            && let Cause::Merge(subject) = record.cause.clone()
        {
            return self.reverse(number, subject, record).map(Some);
        }
        Ok(None)
    }

    /// The paths written by undoing merges of the sandbox with this folder of merges.
    pub fn undone_paths(&self, merges: &RelPath) -> Result<BTreeSet<RelPath>> {
        let mut paths = BTreeSet::new();
        for number in self.numbers()? {
            // A record that cannot be read costs at most a needless caution.
            if let Ok(Some(record)) = Record::load(&self.entry(number))
                && matches!(&record.cause, Cause::Undo { subject, .. } if subject.merges == *merges)
            {
                paths.extend(record.written.into_iter().map(|written| written.path));
            }
        }
        Ok(paths)
    }

    fn reverse(&self, number: u64, subject: Subject, record: Record) -> Result<Past> {
        let folder = self.entry(number);
        let displaced =
            optional(Tree::open(&folder.join(DISPLACED))).doing(|| "read the displaced files")?.map(Rc::new);
        let mut packs = Packs::new(folder.clone());
        let (mut changes, mut altered) = (ChangeSet::default(), Vec::new());
        let is_whole = !folder.join(THINNED).exists();
        for written in record.written.into_iter().filter(|_| is_whole) {
            let path = written.path;
            let kept = displaced.as_ref().and_then(|tree| Some((tree, tree.status(&path).ok()??)));
            let new = match kept {
                // As it is now, since a program that had it open may have gone on writing to it.
                Some((tree, status)) if written.before.is_leaf() => Version::in_tree(tree, &path, Some(&status))?,
                None if written.before.is_leaf() => {
                    return Err(durable::damaged(&folder, format!("the earlier {path} is missing")));
                }
                _ => written.before.clone().into(),
            };
            altered.extend((new.entry != written.before).then(|| path.clone()));
            changes.changes.push(Change {
                base: Some(packs.version(&written.after)?),
                path,
                new,
                born: None,
                follows_project: false,
            });
        }
        let cause = Cause::Undo { subject: subject.clone(), number, amendment: record.reverse };
        Ok(Past { changes, is_whole, altered, moved: record.moved, subject, cause })
    }
}
