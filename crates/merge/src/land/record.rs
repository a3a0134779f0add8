//! What one merge changes. It is written before the first change, and is what recovery and undo work from.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, RelPath, durable, random_hex};
use sandtree_git::Repository;
use sandtree_git::refs::{RefName, Update};
use sandtree_layers::{Amendment, Entry, Ledger, Pack, Stored};
use serde::{Deserialize, Serialize};

use super::{Destination, LEDGER, RECORD, stage};
use crate::commits::Landing;
use crate::{Outcome, Plan};

const FORMAT: u32 = 1;

/// The sandbox whose work a merge brought.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    /// Its folder of merges, from the project's state folder. No later sandbox of that name has the same.
    pub merges: RelPath,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Merge(Subject),
    /// Takes back the history entry with this number, and makes this amendment to its sandbox's ledger.
    Undo {
        subject: Subject,
        number: u64,
        amendment: Amendment,
    },
    /// Takes back what a sandbox's event log has. That log is its history.
    Rewind {
        /// The sandbox itself.
        subject: Subject,
        /// Where it gets the project's version back. That becomes its base, so it is no change of its own.
        followed: BTreeSet<RelPath>,
    },
}

impl Cause {
    pub fn subject(&self) -> &Subject {
        let (Self::Merge(subject) | Self::Undo { subject, .. } | Self::Rewind { subject, .. }) = self;
        subject
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Written {
    pub path: RelPath,
    pub before: Entry,
    pub after: Stored,
    /// The folder that holds its staging folder.
    pub stage: RelPath,
}

/// What changes in one repository.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    pub repository: Repository,
    pub updates: Vec<Update>,
    pub(super) index: Option<IndexSwap>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct IndexSwap {
    /// The checked-out branch that it moves with.
    pub branch: Option<RefName>,
    pub before: Option<Digest>,
    /// Also the name of the journal's copy of it.
    pub after: Digest,
}

impl Moved {
    /// Whether the index moved along with `name`.
    pub fn had_checked_out(&self, name: &RefName) -> bool {
        self.index.as_ref().is_some_and(|index| index.branch.as_ref() == Some(name))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub format: u32,
    /// Names the merge's pack and its staging folders.
    pub id: String,
    pub cause: Cause,
    /// In path order.
    pub written: Vec<Written>,
    pub moved: Vec<Moved>,
    /// The change to the sandbox's ledger, and its reverse.
    pub amendment: Amendment,
    pub reverse: Amendment,
}

impl Record {
    pub fn write(destination: &Destination, plan: &Plan, landings: &[Landing], cause: Cause) -> Result<Self> {
        let (journal, id) = (destination.journal(), random_hex(16));
        let mut pack = Pack::create(&journal, id.clone())?;
        let mut amendment =
            Amendment { paths: Vec::new(), refs: landings.iter().flat_map(|landing| landing.landed.clone()).collect() };
        let mut written = Vec::<Written>::new();
        for (path, item) in &plan.items {
            let Outcome::Merge(result) = &item.outcome else { continue };
            let merged = pack.store(path, &item.sandbox)?;
            if item.write().is_some() {
                let after = if result.entry == item.sandbox.entry { merged.clone() } else { pack.store(path, result)? };
                let stage = match written.last().filter(|last| last.path.parent() == path.parent()) {
                    Some(sibling) => sibling.stage.clone(),
                    None => {
                        stage::place_for(destination.tree, path).doing(|| format!("look at {path} in the project"))?
                    }
                };
                written.push(Written { path: path.clone(), before: item.parent.entry.clone(), after, stage });
            }
            amendment.paths.push((path.clone(), Some(merged)));
        }
        pack.sync()?;
        if let Cause::Undo { amendment: reverse, .. } = &cause {
            amendment = reverse.clone();
        }
        if let Cause::Rewind { followed, .. } = &cause {
            amendment.paths.retain(|(path, _)| followed.contains(path));
        }
        let reverse =
            Ledger::load(&cause.subject().merges.under(destination.subjects).join(LEDGER))?.reverse_of(&amendment);
        let moving = landings.iter().filter(|landing| !landing.updates.is_empty());
        let moved = moving.map(|landing| describe(landing, &journal)).collect::<Result<_>>()?;
        let record = Self { format: FORMAT, id, cause, written, moved, amendment, reverse };
        durable::save(&journal.join(RECORD), &record)?;
        durable::sync_folder(destination.state).doing(|| "write the merge's journal")?;
        Ok(record)
    }

    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let way_out = || {
            format!(
                "that merge can be neither finished nor taken back; look over the files, and any .sandtree-merge-* \
                 folder among them, and then remove {}",
                folder.display()
            )
        };
        match durable::load::<Self>(&folder.join(RECORD)).map_err(|error| durable::if_damaged(error, way_out))? {
            Some(record) if record.format > FORMAT => Err(Error::new(
                "format_newer",
                format!("a newer sandtree wrote {}", folder.display()),
                "use that version, or a later one",
            )),
            record => Ok(record),
        }
    }
}

fn describe(landing: &Landing, journal: &Path) -> Result<Moved> {
    let keep = |index: &crate::staged::NewIndex| {
        // A parent sandbox makes its own index.
        let bytes = if landing.mirror.is_some() { &index.edits } else { &index.bytes };
        let after = Digest::of(bytes);
        let mut copy = fs::File::create(journal.join(after.to_string()))?;
        copy.write_all(bytes)?;
        copy.sync_data()?;
        std::io::Result::Ok(IndexSwap { branch: landing.project.current.clone(), before: index.replaces, after })
    };
    let index = landing.index.as_ref().map(keep).transpose().doing(|| "write the merge's journal")?;
    Ok(Moved { repository: landing.repository.clone(), updates: landing.updates.clone(), index })
}
