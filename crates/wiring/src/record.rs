//! What `wire` has done to one agent's config, as it is kept in the state folder.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, HostPath, Lock, durable, optional};
use serde::{Deserialize, Serialize};

use crate::drift::Seen;
use crate::edit::Change;

pub(crate) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u32,
    pub binary: HostPath,
    pub files: Vec<Edited>,
    /// Those that were made for the files.
    pub folders: Vec<HostPath>,
    pub seen: Vec<Seen>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Edited {
    pub file: HostPath,
    /// What it held without our entries; `None` where it did not exist.
    pub original: Option<String>,
    pub written: Digest,
    pub changes: Vec<Change>,
}

/// One for each place that an agent's config can be moved to.
pub(crate) fn place(state: &Path, agent: &str, folder: &Path) -> PathBuf {
    state.join(format!("wiring/{agent}-{}.json", Digest::of(folder.as_os_str().as_encoded_bytes()).short()))
}

pub(crate) fn load(place: &Path) -> Result<Option<Record>> {
    let hint = || format!("remove {}; `unwire` then takes out what it can tell for sandtree's", place.display());
    match durable::load::<Record>(place) {
        Ok(Some(record)) if record.format > FORMAT => {
            Err(Error::new("state_newer", format!("{} is from a newer sandtree", place.display()), "use that one"))
        }
        loaded => loaded.map_err(|error| durable::if_damaged(error, hint)),
    }
}

/// Makes the folder for records, which hold the user's own config, and keeps any other `wire` out.
pub(crate) fn lock(place: &Path) -> Result<Lock> {
    let folder = place.parent().unwrap_or(place);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.and_then(|()| Lock::wait(folder)).doing(|| format!("make {}", folder.display()))
}

pub(crate) fn store(place: &Path, record: Option<&Record>) -> Result<()> {
    match record {
        Some(record) => durable::save(place, record),
        None => optional(fs::remove_file(place)).map(drop).doing(|| format!("remove {}", place.display())),
    }
}
