//! Staging folders: where new files wait before a merge, and where displaced ones wait after it.
//!
//! A rename cannot cross a mount, so there is one at the top of each mount that the merge writes to.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{Gid, Uid};
use rustix::io::Errno;
use sandtree_error::{Context, Result};
use sandtree_files::{Kind, Progress, RelPath, Status, Tree, copy_contents, optional, remove_at};
use sandtree_layers::Entry;

use super::record::Record;
use super::volumes::Volumes;
use crate::Plan;

/// Files are synced in batches, so that the disk gets many writes at once.
const BATCH: usize = 128;

/// The two names that one written path has in its staging folder.
pub(super) struct Slots {
    pub new: RelPath,
    pub old: RelPath,
}

impl Record {
    fn staging_folder(&self, holder: &RelPath) -> RelPath {
        holder.join(format!(".sandtree-merge-{}", self.id))
    }

    pub(super) fn staging_folders(&self) -> BTreeSet<RelPath> {
        self.written.iter().map(|written| self.staging_folder(&written.stage)).collect()
    }

    pub(super) fn slots(&self, number: usize) -> Slots {
        let folder = self.staging_folder(&self.written[number].stage);
        Slots { new: folder.join(number.to_string()), old: folder.join(format!("{number}.old")) }
    }
}

/// The outermost folder that is on the same mount as the folder of `path`, or as the nearest one above it that exists.
pub(super) fn place_for(tree: &Tree, path: &RelPath) -> io::Result<RelPath> {
    let mut top = (RelPath::root(), Status::of(tree)?.volume);
    for folder in path.ancestors() {
        let Some(status) = tree.status(&folder)?.filter(Status::is_folder) else { break };
        if status.volume != top.1 {
            top = (folder, status.volume);
        }
    }
    Ok(top.0)
}

pub(super) fn fill(
    tree: &Tree,
    record: &Record,
    plan: &Plan,
    volumes: Option<&Volumes>,
    progress: &dyn Progress,
) -> Result<()> {
    let folders = record.staging_folders();
    folders
        .iter()
        .try_for_each(|folder| tree.create_folder(folder, 0o700).doing(|| format!("write in {}", folder.parent())))?;
    let (mut batch, mut last_model) = (Vec::new(), None);
    for (number, (path, item, version)) in plan.writes().enumerate() {
        progress.advance("staging files");
        let (slot, action) = (record.slots(number).new, || format!("write the new version of {path}"));
        match &version.entry {
            Entry::File { mode, .. } => {
                let file = tree.create_file(&slot, *mode).doing(action)?;
                version.write_to(path, &file)?;
                if volumes.is_none() {
                    // This starts the write without waiting for it.
                    let _ = sandtree_sys::disk::start_writing(&file);
                    batch.push(file);
                }
            }
            Entry::Symlink { target } => tree.create_link(&slot, target).doing(action)?,
            _ => continue,
        }
        let near = if item.parent.entry == Entry::Absent { path.parent() } else { path.clone() };
        let model = last_model.take_if(|(last, _)| *last == near).map_or_else(|| nearest(tree, &near), |(_, it)| it);
        take_owner(tree, &slot, model);
        last_model = Some((near, model));
        if batch.len() == BATCH {
            sync_all(&mut batch)?;
        }
    }
    sync_all(&mut batch)?;
    volumes.map_or(Ok(()), Volumes::sync).doing(|| "sync the staged files")?;
    folders
        .iter()
        .flat_map(|folder| [folder.clone(), folder.parent()])
        .try_for_each(|folder| tree.sync_folder(&folder))
        .doing(|| "sync the staged files")
}

fn sync_all(files: &mut Vec<File>) -> Result<()> {
    files.drain(..).try_for_each(|file| file.sync_all()).doing(|| "sync the staged files")
}

/// What is at `path`, or else the nearest folder above it.
fn nearest(tree: &Tree, path: &RelPath) -> Option<Status> {
    let mut nearest_first = [path.clone()].into_iter().chain(path.ancestors().rev()).chain([RelPath::root()]);
    nearest_first.find_map(|near| tree.status(&near).ok().flatten())
}

pub(super) fn inherit_owner(tree: &Tree, folder: &RelPath) {
    take_owner(tree, folder, nearest(tree, &folder.parent()));
}

/// Gives `made` the owner and group that a write to `model`, or in it, would have left, as far as the user may.
fn take_owner(tree: &Tree, made: &RelPath, model: Option<Status>) {
    let Some(model) = model else { return };
    let is_root = rustix::process::geteuid().is_root();
    if !is_root && model.is_folder() && model.mode & 0o2000 == 0 {
        return;
    }
    let (owner, group) = (is_root.then(|| Uid::from_raw(model.owner.0)), Some(Gid::from_raw(model.owner.1)));
    let _ = tree.at(made, |folder, name| {
        Ok(rustix::fs::chownat(folder, name, owner, group, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)?)
    });
}

/// Moves each displaced file to its own path below `to`. Gives those paths.
pub(super) fn save_displaced(tree: &Tree, record: &Record, to: &Path) -> Result<Vec<RelPath>> {
    let mut saved = Vec::new();
    for (number, written) in record.written.iter().enumerate() {
        let (slot, path) = (record.slots(number).old, &written.path);
        let save = || {
            let Some(status) = tree.status(&slot)? else { return Ok(false) };
            let store = Tree::open(to).or_else(|_| fs::create_dir_all(to).and_then(|()| Tree::open(to)))?;
            store.create_folders(&path.parent(), 0o700)?;
            match tree.at(&slot, |from, name| {
                store.at(path, |to, new_name| Ok(rustix::fs::renameat(from, name, to, new_name)?))
            }) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::XDEV) => {
                    copy_across((tree, &slot), (&store, path), &status)?
                }
                moved => moved?,
            }
            io::Result::Ok(true)
        };
        if save().doing(|| format!("keep the displaced version of {path}"))? {
            saved.push(path.clone());
        }
    }
    Ok(saved)
}

fn copy_across(from: (&Tree, &RelPath), (store, path): (&Tree, &RelPath), status: &Status) -> io::Result<()> {
    // An earlier try may have been cut short.
    store.at(path, remove_at)?;
    if status.kind == Kind::Symlink {
        store.create_link(path, &from.0.read_link(from.1)?)?;
    } else {
        let copy = store.create_file(path, status.mode & 0o777)?;
        copy_contents(&from.0.open_file(from.1)?, &copy)?;
        copy.sync_all()?;
    }
    store.sync_folder(&path.parent())
}

pub(super) fn remove(tree: &Tree, record: &Record) -> Result<()> {
    record
        .staging_folders()
        .iter()
        // On a read-only mount even what is not there cannot be removed.
        .filter(|folder| !matches!(tree.status(folder), Ok(None)))
        .try_for_each(|folder| optional(tree.at(folder, remove_at)).map(drop).doing(|| format!("remove {folder}")))
}
