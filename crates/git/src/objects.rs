//! Keeps the objects that a pin needs alive, without writing to the repository.
//!
//! Object files never change, so a second name for each, in a folder of ours, outlives any `git gc` on the host.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use sandtree_files::{Progress, copy_file, optional, random_hex};

use crate::Repository;

/// Git follows alternates no deeper.
const ALTERNATE_DEPTH: usize = 5;

/// A store of kept objects may have no pack yet, and is then empty or has only folders of loose ones.
fn is_store(folder: &Path) -> bool {
    folder.join("pack").is_dir()
        || names(folder).is_ok_and(|names| names.iter().all(|name| name.as_os_str().len() == 2))
}

/// The repository's own object folder and then those that it borrows from, as its alternates name them.
pub fn folders(repository: &Repository) -> Vec<PathBuf> {
    let mut found = vec![repository.common_dir.join("objects")];
    let mut level = 0..1;
    for _ in 0..ALTERNATE_DEPTH {
        for number in level.clone() {
            let folder = found[number].clone();
            let list = fs::read(folder.join("info/alternates")).unwrap_or_default();
            let lines = list.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
            let named = lines.filter_map(|line| folder.join(OsStr::from_bytes(line)).canonicalize().ok());
            found.extend(named.filter(|other| is_store(other) && !found.contains(other)).collect::<Vec<_>>());
        }
        level = level.end..found.len();
    }
    found
}

/// Gives every object of `repository` a name in `store`. Gives `false` where `deadline` came first.
///
/// Several processes may do this at once, and one that is killed leaves nothing that git would read.
pub fn keep(
    repository: &Repository,
    store: &Path,
    deadline: Option<Instant>,
    progress: &dyn Progress,
) -> io::Result<bool> {
    for objects in folders(repository) {
        // Git packs an object before it deletes the loose one, so the packs are taken last.
        let is_loose = |name: &PathBuf| name.as_os_str().len() == 2;
        for group in names(&objects)?.into_iter().filter(is_loose).chain(["pack".into()]) {
            let kept = names(&store.join(&group))?;
            let mut missing = names(&objects.join(&group))?;
            missing.retain(|name| is_object_file(name) && kept.binary_search(name).is_err());
            // An index tells git that its pack is there.
            missing.sort_by_key(|name| name.extension() == Some(OsStr::new("idx")));
            if !missing.is_empty() {
                fs::create_dir_all(store.join(&group))?;
            }
            for name in missing {
                let (from, to) = (objects.join(&group).join(&name), store.join(&group).join(&name));
                if deadline.is_some_and(|at| at < Instant::now()) || !keep_file(&from, &to, deadline.is_some())? {
                    return Ok(false);
                }
                progress.advance("keeping git's objects");
            }
        }
    }
    Ok(true)
}

fn names(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(folder))?.into_iter().flatten();
    let mut names = entries.map(|entry| Ok(entry?.file_name().into())).collect::<io::Result<Vec<PathBuf>>>()?;
    names.sort_unstable();
    Ok(names)
}

fn is_object_file(name: &Path) -> bool {
    let bytes = name.as_os_str().as_bytes();
    match name.extension().map(OsStr::as_bytes) {
        Some(b"pack" | b"idx" | b"promisor") => !bytes.starts_with(b".") && !bytes.starts_with(b"tmp"),
        Some(_) => false,
        None => bytes.iter().all(u8::is_ascii_hexdigit),
    }
}

/// Gives `false` where it would take a long copy and the caller is in a hurry.
fn keep_file(from: &Path, to: &Path, is_hurried: bool) -> io::Result<bool> {
    const QUICK_COPY: u64 = 16 << 20;
    match fs::hard_link(from, to) {
        Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists) => {}
        _ => return Ok(true),
    }
    if is_hurried && from.metadata().is_ok_and(|metadata| metadata.len() > QUICK_COPY) {
        return Ok(false);
    }
    let draft = to.with_file_name(format!("tmp_obj_{}", random_hex(16)));
    let copied = copy_file(from, &draft).and_then(|()| fs::rename(&draft, to));
    optional(copied.inspect_err(|_| drop(fs::remove_file(&draft)))).map(|_| true)
}
