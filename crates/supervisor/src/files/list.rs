//! The entries of one folder, by name.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_protocol::files::{Answer, Found, Kind, Listed, Window};

use super::{failure, in_proc};

fn describe(path: &Path) -> Option<Listed> {
    let status = path.symlink_metadata().ok()?;
    let kind = match status.file_type() {
        kind if kind.is_file() => Kind::File { size: status.len() },
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => Kind::Symlink { target: path.read_link().ok()?.as_path().into() },
        _ => Kind::Special,
    };
    Some(Listed { name: path.file_name()?.to_owned().into(), kind })
}

/// `path` with its links followed.
pub fn real(path: &Path, verb: &str) -> Result<PathBuf> {
    let real = path.canonicalize().map_err(|cause| failure(verb, path, &cause))?;
    if real.starts_with("/proc") { Err(in_proc(path)) } else { Ok(real) }
}

pub fn list(path: &Path, window: Window) -> Result<Answer> {
    let real = real(path, "list")?;
    let entries = || fs::read_dir(&real)?.map(|entry| entry.map(|entry| entry.path())).collect::<Result<Vec<_>, _>>();
    let mut paths =
        if real.is_dir() { entries().map_err(|cause| failure("list", path, &cause))? } else { vec![path.into()] };
    paths.sort();
    let described: Vec<_> = paths.iter().skip(window.skip).take(window.take).map(|path| describe(path)).collect();
    let unreadable = described.iter().filter(|entry| entry.is_none()).count() as u64;
    Ok(Answer::Listed(Found {
        items: described.into_iter().flatten().collect(),
        total: paths.len() as u64,
        unreadable,
    }))
}
