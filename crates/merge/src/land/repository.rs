//! The part of a landing that is git's: objects first, then refs and index under git's own locks.
//!
//! The locks are taken before the first file changes and held until the merge has committed, so no git command sees
//! the new files with the old branch.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, copy_contents, durable, optional};
use sandtree_git::refs::{self, Prepared, RefName, Update};

use super::record::{IndexSwap, Moved, Record};
use super::{Destination, inside};
use crate::commits::Landing;

/// How long to wait for another git to let go of the index.
const PATIENCE: Duration = Duration::from_secs(2);

/// Objects that no ref names yet harm nothing, so they need no way back.
pub(super) fn deliver(destination: &Destination, landings: &[Landing]) -> Result<()> {
    landings.iter().filter(|landing| !landing.updates.is_empty()).try_for_each(|landing| {
        let blobs = landing.index.iter().flat_map(|index| index.blobs.clone());
        let wanted: Vec<_> = landing.updates.iter().filter_map(|update| update.new).chain(blobs).collect();
        let mut pack = landing.scratch.pack(&wanted, &landing.project.tips.values().copied().collect())?;
        match destination.inside {
            Some(inside) => inside.git(&landing.repository, &["index-pack", "--stdin"], &mut pack).map(drop),
            None => landing.scratch.deliver(&landing.repository, pack),
        }
    })
}

fn reason(record: &Record) -> String {
    let verb = if matches!(record.cause, super::Cause::Merge(_)) { "merge" } else { "undo the merge of" };
    format!("sandtree: {verb} {}", record.cause.subject().name)
}

pub(super) fn lock(destination: &Destination, record: &Record) -> Result<Vec<Prepared>> {
    if let Some(sandbox) = destination.inside {
        return inside::rehearse(sandbox, record).map(|()| Vec::new());
    }
    let lock_one = |moved: &Moved| {
        let changed = || {
            Error::new(
                "changed_meanwhile",
                "git changed the project during the merge",
                "nothing was merged; merge again",
            )
        };
        if let Some(index) = Index::of(moved, record)
            && !index.lock(&destination.journal())?
        {
            return Err(changed());
        }
        let prepared = Prepared::new(&moved.repository, &moved.updates, &reason(record))?;
        let current = refs::current(&moved.repository.git_dir)?;
        let is_as_planned =
            |update: &Update| (Some(&update.name) == current.as_ref()) == moved.had_checked_out(&update.name);
        if moved.updates.iter().all(is_as_planned) { Ok(prepared) } else { Err(changed()) }
    };
    record.moved.iter().map(lock_one).collect()
}

pub(super) fn unlock(record: &Record) -> Result<()> {
    record.moved.iter().filter_map(|moved| Index::of(moved, record)).try_for_each(|index| index.unlock())
}

/// Moves what has not moved yet. Gives notes on what the user has changed meanwhile.
pub(super) fn finish(destination: &Destination, record: &Record) -> Result<Vec<String>> {
    if let Some(sandbox) = destination.inside {
        return inside::finish(sandbox, destination, record, &reason(record));
    }
    let mut notes = Vec::new();
    for moved in &record.moved {
        let mut can_move_index = true;
        for (number, update) in moved.updates.iter().enumerate() {
            let now = refs::tip(&moved.repository.git_dir, &update.name)?;
            if now == update.old {
                let prepared = Prepared::new(&moved.repository, std::slice::from_ref(update), &reason(record));
                match prepared.and_then(Prepared::commit) {
                    // The git that a killed merge had told to move it may have been at work still.
                    Err(_) if refs::tip(&moved.repository.git_dir, &update.name)? == update.new => {}
                    result => result?,
                }
            } else if now != update.new {
                can_move_index &= !moved.had_checked_out(&update.name);
                let spare = RefName::of_branch(format!("sandtree-recovered/{}-{number}", record.id).as_bytes());
                if let Some(name) = spare.filter(|_| update.new.is_some())
                    && refs::tip(&moved.repository.git_dir, &name)?.is_none()
                {
                    notes.push(format!("{} has moved meanwhile, so the merged commits are on {name}", update.name));
                    Prepared::new(&moved.repository, &[Update { name, old: None, new: update.new }], &reason(record))?
                        .commit()?;
                }
            }
        }
        if let Some(index) = Index::of(moved, record) {
            if can_move_index && !index.install(&destination.journal())? {
                notes.push("git's index has changed meanwhile and is left as it is; `git reset` brings it in line with the branch".into());
            }
            index.unlock()?;
        }
    }
    Ok(notes)
}

/// Git's lock on the index is a file that holds the next index. Ours is known by its contents.
struct Index<'a> {
    git_dir: &'a Path,
    swap: &'a IndexSwap,
    draft: PathBuf,
}

impl<'a> Index<'a> {
    fn of(moved: &'a Moved, record: &Record) -> Option<Self> {
        let git_dir = &*moved.repository.git_dir;
        Some(Self {
            git_dir,
            swap: moved.index.as_ref()?,
            draft: git_dir.join(format!("index.sandtree-{}", record.id)),
        })
    }

    fn digest(&self, name: &str) -> Result<Option<Digest>> {
        let read = optional(File::open(self.git_dir.join(name)).and_then(Digest::of_reader));
        Ok(read.doing(|| format!("read git's {name}"))?.map(|(digest, _)| digest))
    }

    fn is_locked(&self) -> Result<bool> {
        Ok(self.digest("index.lock")? == Some(self.swap.after))
    }

    /// Gives `false` where the index is not the one that the new one was made from.
    fn lock(&self, journal: &Path) -> Result<bool> {
        let write = || {
            let draft = File::create(&self.draft)?;
            copy_contents(&File::open(journal.join(self.swap.after.to_string()))?, &draft)?;
            draft.sync_all()
        };
        write().doing(|| "write git's index")?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            match take_name(&self.draft, &self.git_dir.join("index.lock")) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(error).doing(|| "lock git's index");
                }
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
                Err(_) => {
                    let message = format!("git holds {}", self.git_dir.join("index.lock").display());
                    return Err(Error::new(
                        "git_busy",
                        message,
                        "try again when that git command has ended; if none is running, remove the file",
                    ));
                }
                Ok(()) => return Ok(self.digest("index")? == self.swap.before),
            }
        }
    }

    /// Gives `false` where the user has changed the index since, which they can only after removing our lock.
    fn install(&self, journal: &Path) -> Result<bool> {
        if !self.is_locked()? {
            match self.digest("index")? {
                now if now == Some(self.swap.after) => return Ok(true),
                now if now != self.swap.before || !self.lock(journal)? => return Ok(false),
                _ => {}
            }
        }
        fs::rename(self.git_dir.join("index.lock"), self.git_dir.join("index"))
            .and_then(|()| durable::sync_folder(self.git_dir))
            .doing(|| "write git's index")?;
        Ok(true)
    }

    fn unlock(&self) -> Result<()> {
        let lock = self.is_locked()?.then(|| self.git_dir.join("index.lock"));
        lock.iter()
            .chain([&self.draft])
            .try_for_each(|file| optional(fs::remove_file(file)).map(drop))
            .doing(|| "unlock git's index")
    }
}

/// A link works where a rename that replaces nothing does not, as on NFS.
fn take_name(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(rustix::fs::CWD, from, rustix::fs::CWD, to, rustix::fs::RenameFlags::NOREPLACE) {
        Err(rustix::io::Errno::INVAL) => fs::hard_link(from, to),
        result => Ok(result?),
    }
}
