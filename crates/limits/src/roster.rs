//! Where the cgroups of a project's live sandboxes are: one note for each, which its keeper holds locked.
//!
//! A note is written before its cgroups are made, and goes after them. So a sandbox that starts finds its tree's cgroups
//! from anywhere, and a note that is not locked names what a killed keeper has left. Cgroups end with the machine, so
//! nothing is synced. The folder's own lock is held to make or remove a cgroup that sandboxes share.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use sandtree_files::{Lock, optional};

use crate::branch::Branch;

/// How long processes that have been killed may take to leave a cgroup.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// Ends the name of a note that has been waited for once, so that one stuck process does not slow every command.
const STUCK: &str = "stuck";

/// The folder, locked.
pub(crate) struct Roster {
    folder: PathBuf,
    _lock: Lock,
}

/// A live sandbox's note.
pub(crate) struct Seat {
    folder: PathBuf,
    note: PathBuf,
    _lock: Lock,
}

impl Roster {
    /// Also removes what killed keepers have left, so that only live sandboxes decide where a tree is.
    pub fn lock(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let roster = Self { folder: folder.to_owned(), _lock: Lock::wait(folder)? };
        notes(folder)?.iter().filter(|note| is_abandoned(note)).for_each(|note| {
            clear(note, if note.extension().is_some_and(|end| end == STUCK) { Duration::ZERO } else { PATIENCE });
        });
        Ok(roster)
    }

    /// Those of all the live sandboxes.
    pub fn branches(&self) -> io::Result<Vec<Branch>> {
        let mut branches = Vec::new();
        for note in notes(&self.folder)?.iter().filter(|note| !is_abandoned(note) && !is_leaving(note)) {
            branches.extend(serde_json::from_slice::<Vec<Branch>>(&fs::read(note)?)?);
        }
        Ok(branches)
    }

    pub fn enter(&self, name: &str, branches: &[Branch]) -> io::Result<Seat> {
        let note = self.folder.join(name);
        fs::write(&note, serde_json::to_vec(branches)?)?;
        Ok(Seat { folder: self.folder.clone(), _lock: Lock::wait(&note)?, note })
    }

    /// For a start that has failed. Nobody may join cgroups whose limits were only partly set.
    pub fn withdraw(&self, seat: Seat) {
        clear(&seat.note, Duration::ZERO);
    }
}

impl Seat {
    /// What cannot be removed now stays noted.
    pub fn leave(self, branches: &[Branch]) {
        // Once its own cgroup has gone, another that leaves can remove the shared ones, so nobody may join by this note.
        let _ = fs::set_permissions(&self.note, Permissions::from_mode(0o400));
        // Not under the lock, which every start needs, as may a process that this is waiting for.
        branches.iter().for_each(|branch| _ = branch.vacate(PATIENCE));
        if let Ok(_lock) = Lock::wait(&self.folder) {
            clear(&self.note, Duration::ZERO);
        }
    }
}

/// Removes the cgroups of the killed keepers in the roster `folder`. It takes no lock unless there is one.
pub fn reconcile(folder: &Path) {
    if notes(folder).unwrap_or_default().iter().any(|note| is_abandoned(note)) {
        let _ = Roster::lock(folder);
    }
}

fn notes(folder: &Path) -> io::Result<Vec<PathBuf>> {
    optional(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

/// The lock that is tried is shared, or one who looks would be taken for a keeper by the next.
fn is_abandoned(note: &Path) -> bool {
    File::open(note).is_ok_and(|file| flock(file, FlockOperation::NonBlockingLockShared).is_ok())
}

fn is_leaving(note: &Path) -> bool {
    note.metadata().is_ok_and(|found| found.permissions().readonly())
}

fn clear(note: &Path, patience: Duration) {
    let Ok(bytes) = fs::read(note) else { return };
    // One that was cut short names nothing that has been made.
    let mut branches: Vec<Branch> = serde_json::from_slice(&bytes).unwrap_or_default();
    branches.retain(|branch| !branch.remove(patience));
    let _ = if branches.is_empty() { fs::remove_file(note) } else { fs::rename(note, note.with_extension(STUCK)) };
}
