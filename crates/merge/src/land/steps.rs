//! The changes to the project's tree, one system call each, and the way back from any point among them.
//!
//! No file is ever overwritten or deleted here. It is moved to the staging folder, and only then known to be the
//! version that the plan saw: an edit that slips in at any moment is either in the project or in that folder.

use std::collections::BTreeSet;
use std::io;

use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::Errno;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, RelPath, Tree, optional};
use sandtree_layers::Entry;

use super::record::{Record, Written};
use super::stage::{Slots, inherit_owner};
use super::volumes::Volumes;

/// The mode of a new folder until it is given its own.
const UNFINISHED: u32 = 0o700;

enum Step<'a> {
    /// Each side is a file, a link or absent.
    Swap {
        before: &'a Entry,
        after: &'a Entry,
        slots: Slots,
    },
    /// With `is_needed`, something else takes its place.
    RemoveFolder {
        mode: u32,
        is_needed: bool,
    },
    MakeFolder,
    SetMode {
        from: Option<u32>,
        to: u32,
    },
}

/// Removals from the inside out, then additions from the outside in, and modes last since they can shut a folder.
fn steps(record: &Record) -> Vec<(&RelPath, Step<'_>)> {
    let (mut removals, mut additions, mut modes) = (Vec::new(), Vec::new(), Vec::new());
    for (number, Written { path, before, after, .. }) in record.written.iter().enumerate() {
        let (after, slots) = (&after.entry, record.slots(number));
        match (before, after) {
            (Entry::Folder { mode: from }, Entry::Folder { mode: to }) => {
                modes.push((path, Step::SetMode { from: Some(*from), to: *to }))
            }
            (Entry::Folder { mode }, _) => {
                removals.push((path, Step::RemoveFolder { mode: *mode, is_needed: after.is_leaf() }));
                additions
                    .extend(after.is_leaf().then_some((path, Step::Swap { before: &Entry::Absent, after, slots })));
            }
            (_, Entry::Folder { mode }) => {
                removals.extend(
                    (*before != Entry::Absent).then_some((path, Step::Swap { before, after: &Entry::Absent, slots })),
                );
                additions.push((path, Step::MakeFolder));
                modes.push((path, Step::SetMode { from: None, to: *mode }));
            }
            (_, Entry::Absent) => removals.push((path, Step::Swap { before, after, slots })),
            _ => additions.push((path, Step::Swap { before, after, slots })),
        }
    }
    removals.into_iter().rev().chain(additions).chain(modes.into_iter().rev()).collect()
}

pub(super) fn apply(tree: &Tree, record: &Record, volumes: Option<&Volumes>, progress: &dyn Progress) -> Result<()> {
    for (path, step) in steps(record) {
        progress.advance("merging files");
        match take(tree, path, &step) {
            Ok(true) => {}
            Err(cause) if !is_a_race(&cause) => return Err(cause).doing(|| format!("write {path}")),
            _ => {
                let message = format!("{path} changed in the project during the merge");
                return Err(Error::new("changed_meanwhile", message, "nothing was merged; merge again"));
            }
        }
    }
    sync(tree, record, volumes)
}

fn is_a_race(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::EXIST | Errno::NOENT | Errno::NOTDIR | Errno::NOTEMPTY | Errno::LOOP)
    )
}

/// Gives `false` where the project is not as the plan saw it.
fn take(tree: &Tree, path: &RelPath, step: &Step) -> io::Result<bool> {
    match step {
        Step::Swap { before, after, slots } => {
            if Entry::read(tree, path)? != **before {
                return Ok(false);
            }
            swap(tree, path, (before, after), slots)?;
            return Ok(**before == Entry::Absent || Entry::read(tree, &slots.old)? == **before);
        }
        // A file that has appeared in it stays, with its folder.
        Step::RemoveFolder { is_needed, .. } => remove_folder(tree, path)
            .or_else(|error| if is_a_race(&error) && !is_needed { Ok(()) } else { Err(error) })?,
        Step::MakeFolder => {
            tree.create_folder(path, UNFINISHED)?;
            inherit_owner(tree, path);
        }
        Step::SetMode { from, to } => return set_mode(tree, path, *from, *to),
    }
    Ok(true)
}

fn swap(tree: &Tree, path: &RelPath, (before, after): (&Entry, &Entry), slots: &Slots) -> io::Result<()> {
    if *before != Entry::Absent && after.is_leaf() {
        // With an exchange, no reader ever finds the path missing. NFS and some others have none.
        match rename(tree, &slots.new, path, RenameFlags::EXCHANGE) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {}
            exchanged => return exchanged.and_then(|()| move_to_free_name(tree, &slots.new, &slots.old)),
        }
    }
    if *before != Entry::Absent {
        move_to_free_name(tree, path, &slots.old)?;
    }
    if after.is_leaf() { move_to_free_name(tree, &slots.new, path) } else { Ok(()) }
}

fn rename(tree: &Tree, from: &RelPath, to: &RelPath, flags: RenameFlags) -> io::Result<()> {
    tree.at(from, |from, name| {
        tree.at(to, |to, new_name| Ok(rustix::fs::renameat_with(from, name, to, new_name, flags)?))
    })
}

fn move_to_free_name(tree: &Tree, from: &RelPath, to: &RelPath) -> io::Result<()> {
    match rename(tree, from, to, RenameFlags::NOREPLACE) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INVAL) => Err(error),
        Err(_) if tree.status(to)?.is_some() => Err(Errno::EXIST.into()),
        Err(_) => rename(tree, from, to, RenameFlags::empty()),
        Ok(()) => Ok(()),
    }
}

fn remove_folder(tree: &Tree, path: &RelPath) -> io::Result<()> {
    tree.at(path, |folder, name| Ok(rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?))
}

/// The folder keeps its setgid and sticky bits. Gives `false` where it is no folder with the mode `from`.
fn set_mode(tree: &Tree, path: &RelPath, from: Option<u32>, to: u32) -> io::Result<bool> {
    let status =
        tree.status(path)?.filter(|status| status.is_folder() && from.is_none_or(|from| status.mode & 0o777 == from));
    status.map_or(Ok(false), |status| tree.set_mode(path, status.mode & 0o7000 | to).map(|()| true))
}

fn sync(tree: &Tree, record: &Record, volumes: Option<&Volumes>) -> Result<()> {
    volumes.map_or(Ok(()), Volumes::sync).doing(|| "sync the merged files")?;
    let mut folders: BTreeSet<RelPath> = record.staging_folders();
    // A folder that only gets another mode may be the top of another mount.
    let is_due = |it: &&Written| volumes.is_none() || (it.before.is_folder() && it.after.entry.is_folder());
    for written in record.written.iter().filter(is_due) {
        folders.insert(written.path.parent());
        folders.extend(written.after.entry.is_folder().then(|| written.path.clone()));
    }
    folders
        .iter()
        .try_for_each(|folder| optional(tree.sync_folder(folder)).map(drop).doing(|| format!("sync {folder}")))
}

/// Takes back whichever steps were made. Gives the paths that were edited since, which are left as they are.
pub(super) fn take_back(tree: &Tree, record: &Record) -> Result<Vec<RelPath>> {
    let mut edited = Vec::new();
    for (path, step) in steps(record).into_iter().rev() {
        let undone = match &step {
            Step::Swap { after, slots, .. } => swap_back(tree, path, after, slots),
            Step::RemoveFolder { mode, .. } => restore_folder(tree, path, *mode),
            Step::MakeFolder => remove_folder(tree, path).map(|()| true),
            Step::SetMode { from: Some(from), to } => set_mode(tree, path, Some(*to), *from).map(|_| true),
            Step::SetMode { from: None, .. } => Ok(true),
        };
        match undone {
            Ok(true) => {}
            Err(cause) if !is_a_race(&cause) => return Err(cause).doing(|| format!("restore {path}")),
            _ if matches!(step, Step::Swap { .. }) => edited.push(path.clone()),
            _ => {}
        }
    }
    sync(tree, record, None)?;
    Ok(edited)
}

fn restore_folder(tree: &Tree, path: &RelPath, mode: u32) -> io::Result<bool> {
    match tree.create_folder(path, UNFINISHED) {
        Ok(()) => inherit_owner(tree, path),
        // It was never removed, or a recovery that was cut short has made it.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    set_mode(tree, path, Some(UNFINISHED), mode)
}

/// Gives `false` where `path` holds a newer edit.
fn swap_back(tree: &Tree, path: &RelPath, after: &Entry, slots: &Slots) -> io::Result<bool> {
    if after.is_leaf() {
        let mut waiting = Entry::read(tree, &slots.new)?;
        if waiting != *after && waiting != Entry::Absent {
            // The exchange was made, and what it displaced has not been given its name yet.
            move_to_free_name(tree, &slots.new, &slots.old)?;
            waiting = Entry::Absent;
        }
        if waiting == Entry::Absent {
            if Entry::read(tree, path)? != *after {
                return Ok(false);
            }
            move_to_free_name(tree, path, &slots.new)?;
            if Entry::read(tree, &slots.new)? != *after {
                return move_to_free_name(tree, &slots.new, path).map(|()| false);
            }
        }
    }
    if tree.status(&slots.old)?.is_some() {
        move_to_free_name(tree, &slots.old, path)?;
    }
    Ok(true)
}
