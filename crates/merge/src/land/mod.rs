//! Lands a plan in the project, all or nothing.
//!
//! | step | on the disk | after a crash |
//! | --- | --- | --- |
//! | record | `journal/` says what is to change | it is dropped |
//! | stage | new files wait, synced, in a folder of the project; `journal/staged` | they are removed |
//! | apply | each target is swapped with its staged file, and checked | each swap is taken back |
//! | commit | `journal/committed` | the rest is done |
//! | finish | refs and index move; the journal becomes a [`History`] entry with all that was displaced | it is done again |
//!
//! The caller holds the project's lock throughout.

mod history;
mod inside;
mod record;
mod repository;
mod stage;
mod steps;
mod volumes;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use history::{History, Past};
pub use inside::Inside;
pub use record::{Cause, Moved, Subject};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, RelPath, Tree, durable, optional, remove_tree};
use sandtree_layers::Ledger;

use self::record::Record;
use self::volumes::Volumes;
use crate::Plan;
use crate::commits::Landing;

const RECORD: &str = "record.json";
const STAGED: &str = "staged";
const COMMITTED: &str = "committed";
const DISPLACED: &str = "displaced";

/// The file in a sandbox's folder of merges that says what it has merged. The packs that it names are beside it.
pub const LEDGER: &str = "ledger.json";

/// A file that the caller may put in a parent sandbox's folder. It gets the second name if, and only if, the merge is made.
pub const INTENDED: &str = "intended.json";
pub const LANDED: &str = "landed.json";

/// The project or a parent sandbox, and sandtree's folder for it.
pub struct Destination<'a> {
    pub tree: &'a Rc<Tree>,
    pub state: &'a Path,
    /// Where each [`Subject`]'s folder of merges is counted from.
    pub subjects: &'a Path,
    /// The parent sandbox, if it is one.
    pub inside: Option<&'a dyn Inside>,
}

/// What became of a merge that was cut short.
#[derive(Debug, Default)]
pub struct Recovery {
    /// Whether the project now has the new tree; otherwise it has the old one.
    pub is_finished: bool,
    /// What the user should know: files and refs that they had changed meanwhile.
    pub notes: Vec<String>,
    /// Why it is neither yet.
    pub failure: Option<Error>,
}

impl Destination<'_> {
    fn journal(&self) -> PathBuf {
        journal(self.state)
    }

    fn mark(&self, name: &str) -> Result<()> {
        let journal = self.journal();
        File::create(journal.join(name))
            .and_then(|_| durable::sync_folder(&journal))
            .doing(|| "write the merge's journal")
    }

    /// Gives notes for the user. On an error the project is as it was, unless the error says otherwise.
    pub fn land(
        &self,
        plan: &Plan,
        landings: &[Landing],
        cause: Cause,
        progress: &dyn Progress,
    ) -> Result<Vec<String>> {
        fs::create_dir(self.journal()).doing(|| "start the merge's journal")?;
        let committed = Record::write(self, plan, landings, cause).and_then(|record| {
            repository::deliver(self, landings)?;
            let volumes = Volumes::of(self.tree, &record);
            stage::fill(self.tree, &record, plan, volumes.as_ref(), progress)?;
            self.mark(STAGED)?;
            let locked = repository::lock(self, &record)?;
            steps::apply(self.tree, &record, volumes.as_ref(), progress)?;
            self.mark(COMMITTED)?;
            Ok((record, locked))
        });
        match committed {
            Ok((record, locked)) => {
                // A ref that did not move here is tried again by `finish`, which reports what is left.
                locked.into_iter().for_each(|refs| drop(refs.commit()));
                self.finish(&record).map_err(|error| Error {
                    hint: format!(
                        "the merge is made, and the next sandtree command completes its records; {}",
                        error.hint
                    ),
                    ..error
                })
            }
            Err(mut error) => {
                match self.recover() {
                    Ok(recovery) if recovery.is_finished => return Ok(recovery.notes),
                    Ok(recovery) => error.message = [vec![error.message], recovery.notes].concat().join("; "),
                    Err(second) => {
                        error.hint =
                            format!("the next sandtree command takes the merge back, once it can: {}", second.message)
                    }
                }
                Err(error)
            }
        }
    }

    /// Brings the project to the old tree or the new one, overwriting no edit that was made since.
    pub fn recover(&self) -> Result<Recovery> {
        let journal = self.journal();
        let mut recovery = Recovery::default();
        if let Some(record) = Record::load(&journal)? {
            if journal.join(COMMITTED).exists() {
                return Ok(Recovery { is_finished: true, notes: self.finish(&record)?, failure: None });
            }
            if journal.join(STAGED).exists() {
                recovery.notes = self.roll_back(&record)?;
                // Without this mark, a staged file that is missing no longer reads as one that was put in place.
                fs::remove_file(journal.join(STAGED))
                    .and_then(|()| durable::sync_folder(&journal))
                    .doing(|| "write the merge's journal")?;
            }
            self.inside.is_none().then(|| repository::unlock(&record)).transpose()?;
            stage::remove(self.tree, &record)?;
        }
        remove_tree(&journal).doing(|| "remove the merge's journal")?;
        Ok(recovery)
    }

    fn roll_back(&self, record: &Record) -> Result<Vec<String>> {
        let edited = steps::take_back(self.tree, record)?;
        let rescued = self.state.join("rescued").join(&record.id);
        let saved = stage::save_displaced(self.tree, record, &rescued)?;
        let note = |path: &RelPath| match saved.contains(path) {
            true => format!(
                "{path} was edited meanwhile and is left as it is; its earlier version is {}",
                path.under(&rescued).display()
            ),
            false => format!("{path} was edited meanwhile and is left as it is"),
        };
        Ok(edited.iter().chain(saved.iter().filter(|path| !edited.contains(path))).map(note).collect())
    }

    fn finish(&self, record: &Record) -> Result<Vec<String>> {
        let notes = repository::finish(self, record)?;
        if !matches!(record.cause, Cause::Rewind { .. }) {
            stage::save_displaced(self.tree, record, &self.journal().join(DISPLACED))?;
        }
        stage::remove(self.tree, record)?;
        self.amend_ledger(record)?;
        if self.inside.is_some() {
            optional(fs::rename(self.state.join(INTENDED), self.state.join(LANDED))).doing(|| "finish the merge")?;
        }
        History::new(self.state).add(&self.journal(), record, self.inside.is_some())?;
        Ok(notes)
    }

    fn amend_ledger(&self, record: &Record) -> Result<()> {
        let folder = record.cause.subject().merges.under(self.subjects);
        // The sandbox may have been discarded since.
        if !folder.is_dir() || (matches!(record.cause, Cause::Rewind { .. }) && record.amendment.paths.is_empty()) {
            return Ok(());
        }
        let pack = folder.join(&record.id);
        optional(fs::remove_file(&pack))
            .and_then(|_| sandtree_files::link_or_copy(&self.journal().join(&record.id), &pack))
            .doing(|| "keep the merged versions")?;
        let mut ledger = Ledger::load(&folder.join(LEDGER))?;
        ledger.amend(record.amendment.clone());
        ledger.save(&folder.join(LEDGER))
    }
}

/// Exists while a merge into the project whose state folder this is runs, or waits to be recovered.
pub fn journal(state: &Path) -> PathBuf {
    state.join("journal")
}
