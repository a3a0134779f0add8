//! Pins a repository: makes the git folder that a sandbox sees, from an allow-list of the host's.
//!
//! Git replaces its index and refs by renaming and never rewrites them, so a hard link holds a version at no cost
//! whatever its size. The pin is a read-only layer, which is what keeps the sandbox from writing through those links.
//! It has no objects of its own: it borrows them through git's alternates.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Status, copy_tree, link_or_copy, optional, remove_tree};

use crate::repository::read_pointer;
use crate::{Config, Repository, User};

/// How often a pin is taken again because git was at work meanwhile.
const ATTEMPTS: u32 = 50;

/// Folders of large files, which a sandbox gets copy-on-write.
pub const SHARED: &[&str] = &["lfs", "annex"];

enum Take {
    Link,
    Copy,
    Config,
    /// Copies those of a folder's entries whose names pass.
    Some(fn(&[u8]) -> bool),
}

/// How to pin an entry of a git folder. `None` leaves it out: locks, logs, and whatever is not known.
fn take(name: &[u8]) -> Option<Take> {
    Some(match name {
        b"HEAD" | b"index" | b"refs" | b"packed-refs" | b"reftable" | b"shallow" => Take::Link,
        b"commondir" | b"gitdir" | b"rebase-merge" | b"rebase-apply" | b"sequencer" => Take::Copy,
        b"MERGE_HEAD" | b"MERGE_MSG" | b"MERGE_MODE" | b"CHERRY_PICK_HEAD" | b"REVERT_HEAD" | b"REBASE_HEAD" => {
            Take::Copy
        }
        b"config" | b"config.worktree" => Take::Config,
        b"hooks" => Take::Some(|name| !name.ends_with(b".sample")),
        b"info" => Take::Some(|name| name != b"refs"),
        _ if name.starts_with(b"sharedindex.") => Take::Link,
        _ => return None,
    })
}

/// Pins `repository`. `place` says where in the pin a host's folder goes, and `alternates` where objects are inside.
pub fn pin(
    repository: &Repository,
    project: &Path,
    user: &User,
    place: &dyn Fn(&Path) -> PathBuf,
    alternates: &[PathBuf],
) -> Result<()> {
    let action = || format!("pin the repository in {}", repository.git_dir);
    // Other worktrees in the project must stay repositories inside, or `git add` would take their files for new ones.
    let is_needed = |folder: &PathBuf| {
        **folder == *repository.git_dir
            || **folder == *repository.common_dir
            || read_pointer(&folder.join("gitdir"), b"").is_some_and(|pointer| pointer.starts_with(project))
    };
    let mut folders: Vec<PathBuf> = repository.worktree_git_dirs().into_iter().filter(is_needed).collect();
    folders.sort();
    for attempt in 0..ATTEMPTS {
        let before = signature(repository).doing(action)?;
        for folder in &folders {
            pin_folder(folder, &place(folder), repository, user)?;
        }
        // A lock that outlasts half the attempts belongs to an open editor, or to a git that crashed.
        let is_committing = attempt < ATTEMPTS / 2 && repository.git_dir.join("index.lock").exists();
        if !is_committing && before == signature(repository).doing(action)? {
            return write_alternates(&place(&repository.common_dir), alternates).doing(action);
        }
        folders.iter().try_for_each(|folder| remove_tree(&place(folder))).doing(action)?;
        std::thread::sleep(Duration::from_millis(2));
    }
    let message = format!("git keeps changing the repository in {}", repository.git_dir);
    Err(Error::new("git_busy", message, "try again when that git command has ended"))
}

/// For a pin over a copy of the worktree, whose files have other inodes and ctimes than the index knows. Git would
/// otherwise read every one of them again.
pub fn allow_for_copy(pinned: &Path) -> io::Result<()> {
    let mut config = fs::File::options().append(true).create(true).open(pinned.join("config"))?;
    io::Write::write_all(&mut config, b"[core]\n\tcheckstat = minimal\n\ttrustctime = false\n")
}

/// Changes whenever HEAD, the current branch, the index or the packed refs do: each takes a lock in one of these.
fn signature(repository: &Repository) -> io::Result<Vec<Option<i64>>> {
    let folders =
        [repository.git_dir.to_path_buf(), repository.common_dir.to_path_buf(), repository.common_dir.join("reftable")];
    folders.iter().map(|folder| Ok(Status::at(rustix::fs::CWD, folder)?.map(|status| status.changed))).collect()
}

fn pin_folder(folder: &Path, pinned: &Path, repository: &Repository, user: &User) -> Result<()> {
    let action = || format!("pin {}", folder.display());
    fs::create_dir_all(pinned).doing(action)?;
    let mut names = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>).doing(action)?;
    // Git packs a ref before it deletes the loose one, so the loose ones must be taken first.
    names.sort_by_key(|entry| entry.file_name() != "refs");
    for entry in names {
        let (from, to) = (entry.path(), pinned.join(entry.file_name()));
        match take(entry.file_name().as_bytes()) {
            Some(Take::Link) if entry.file_name() == "refs" => {
                fs::create_dir(&to).and_then(|()| link_children(&from, &to))
            }
            Some(Take::Link) => link_tree(&entry, &to),
            Some(Take::Copy) => copy_tree(&from, &to),
            Some(Take::Config) => fs::write(&to, Config::scrubbed(&from, user, &repository.git_dir)?),
            Some(Take::Some(is_wanted)) => copy_some(&from, &to, is_wanted),
            None => Ok(()),
        }
        .doing(action)?;
    }
    // The list of stashes is kept in a reflog.
    let stashes = Path::new("logs/refs/stash");
    if folder.join(stashes).exists() {
        fs::create_dir_all(pinned.join("logs/refs"))
            .and_then(|()| copy_tree(&folder.join(stashes), &pinned.join(stashes)))
            .doing(action)?;
    }
    Ok(())
}

fn link_tree(entry: &fs::DirEntry, to: &Path) -> io::Result<()> {
    if entry.file_name().as_bytes().ends_with(b".lock") {
        Ok(())
    } else if entry.file_type()?.is_dir() {
        link_children(&entry.path(), to)
    } else {
        // Folders are made only where they hold something.
        link_or_copy(&entry.path(), to).or_else(|_| {
            fs::create_dir_all(to.parent().unwrap_or(to))?;
            optional(link_or_copy(&entry.path(), to)).map(drop)
        })
    }
}

fn link_children(from: &Path, to: &Path) -> io::Result<()> {
    optional(fs::read_dir(from))?.into_iter().flatten().try_for_each(|entry| {
        let entry = entry?;
        link_tree(&entry, &to.join(entry.file_name()))
    })
}

fn copy_some(from: &Path, to: &Path, is_wanted: fn(&[u8]) -> bool) -> io::Result<()> {
    if from.is_symlink() {
        return copy_tree(from, to);
    }
    fs::create_dir(to)?;
    for entry in optional(fs::read_dir(from))?.into_iter().flatten() {
        let name = entry?.file_name();
        if is_wanted(name.as_bytes()) {
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}

fn write_alternates(pinned: &Path, alternates: &[PathBuf]) -> io::Result<()> {
    let folder = pinned.join("objects/info");
    fs::create_dir_all(&folder)?;
    let lines: Vec<u8> = alternates.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\n"].concat()).collect();
    fs::write(folder.join("alternates"), lines)
}
