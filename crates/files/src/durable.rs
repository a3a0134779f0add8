//! State files as JSON. A file is replaced whole, so a reader finds the old contents or the new.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

use sandtree_error::{Context, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Replaces `path`, and returns once the new contents would survive a power cut.
pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = || {
        replace(path, value, File::sync_data)?;
        sync_folder(path.parent().unwrap_or(path))
    };
    write().doing(|| format!("write {}", path.display()))
}

/// Replaces `path` without waiting for the disk.
pub fn save_unsynced(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, |_| Ok(())).doing(|| format!("write {}", path.display()))
}

fn replace(path: &Path, value: &impl Serialize, settle: fn(&File) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    let write = || {
        let mut file = BufWriter::with_capacity(1 << 16, File::create(&draft)?);
        serde_json::to_writer(&mut file, value)?;
        settle(&file.into_inner()?)?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Reads `path`, or gives `None` where there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match crate::optional(fs::read(path)) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => return Err(damaged(path, "it is a folder")),
        read => read.doing(|| format!("read {}", path.display()))?,
    };
    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(|cause| damaged(path, cause))).transpose()
}

/// For a file that is no sandbox's. Gives an error of [`damaged`] the way out that fits, and passes any other.
pub fn if_damaged(error: Error, hint: impl FnOnce() -> String) -> Error {
    if error.code == "state_damaged" { Error { hint: hint(), ..error } } else { error }
}

pub fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(
        "state_damaged",
        format!("{} is damaged: {cause}", path.display()),
        "nothing was changed; what a sandbox wrote is in top/workspace and layers/*/workspace in its state folder, and \
         `sandtree cp` may still reach it. `discard --force` drops it, and all its forks",
    )
}
