//! Git's part of a landing in a parent sandbox. Its metadata is the sandbox's own, so git runs on it only in there.
//!
//! The parent's commands are paused, which does what git's locks do for the project.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_git::Repository;
use sandtree_git::refs::{self, LIST, Refs};

use super::Destination;
use super::record::{Moved, Record};

pub trait Inside {
    /// Runs git in the sandbox, with no hook, and gives its output. Status 1 is no failure.
    fn git(&self, repository: &Repository, arguments: &[&str], input: &mut dyn Read) -> Result<Vec<u8>>;
}

const UPDATE_INDEX: &[&str] = &["update-index", "--force-write-index", "-z", "--index-info"];

impl Destination<'_> {
    /// Git's locks, in a parent sandbox, that a merge which was cut short may have left.
    pub fn locks_at_risk(&self) -> Result<Vec<(Repository, Vec<PathBuf>)>> {
        let locks = |moved: Moved| {
            let Repository { git_dir, common_dir, .. } = &moved.repository;
            let refs = moved.updates.iter().map(|update| Path::new(OsStr::from_bytes(update.name.as_bytes())));
            let shared =
                refs.chain(["packed-refs", "reftable/tables.list"].map(Path::new)).map(|name| common_dir.join(name));
            let own = ["index", "HEAD", "reftable/tables.list"].map(|name| git_dir.join(name));
            let locks = shared.chain(own).map(|file| file.with_added_extension("lock")).collect();
            (moved.repository, locks)
        };
        Ok(Record::load(&self.journal())?.into_iter().flat_map(|record| record.moved).map(locks).collect())
    }
}

/// Makes sure that git will take the updates.
pub(super) fn rehearse(inside: &dyn Inside, record: &Record) -> Result<()> {
    let rehearsed = record.moved.iter().try_for_each(|moved| {
        let script = [refs::script(&moved.updates), b"prepare\nabort\n".into()].concat();
        inside.git(&moved.repository, &["update-ref", "--no-deref", "--stdin"], &mut &script[..])?;
        moved
            .index
            .as_ref()
            .map(|_| inside.git(&moved.repository, UPDATE_INDEX, &mut std::io::empty()))
            .transpose()
            .map(drop)
    });
    rehearsed.map_err(|error| {
        Error::new("git_busy", error.message, "nothing was merged; merge again when git has ended in the parent")
    })
}

/// Moves what has not moved yet. Gives notes on what the parent has changed meanwhile.
pub(super) fn finish(
    inside: &dyn Inside,
    destination: &Destination,
    record: &Record,
    reason: &str,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for moved in &record.moved {
        let tips = Refs::parse(&inside.git(&moved.repository, LIST, &mut std::io::empty())?, b"").tips;
        let is_due = |update: &&refs::Update| tips.get(&update.name) == update.old.as_ref();
        let due: Vec<_> = moved.updates.iter().filter(is_due).cloned().collect();
        for update in
            moved.updates.iter().filter(|update| !is_due(update) && tips.get(&update.name) != update.new.as_ref())
        {
            let tip = update.new.map(|tip| tip.to_string()).unwrap_or_default();
            notes.push(format!("{} has moved meanwhile and stays; the merged commits end at {tip}", update.name));
        }
        // The index goes first, so that a branch which has moved shows that both have.
        if let Some(index) =
            moved.index.as_ref().filter(|_| due.iter().any(|update| moved.had_checked_out(&update.name)))
        {
            let mut edits = std::fs::File::open(destination.journal().join(index.after.to_string()))
                .doing(|| "read the merge's journal")?;
            inside.git(&moved.repository, UPDATE_INDEX, &mut edits)?;
        }
        let script = [refs::script(&due), b"commit\n".into()].concat();
        inside.git(&moved.repository, &["update-ref", "--no-deref", "-m", reason, "--stdin"], &mut &script[..])?;
    }
    Ok(notes)
}
