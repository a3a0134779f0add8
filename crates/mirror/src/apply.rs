//! Makes staged changes in one folder, and records each in its ledger. A file is replaced in one step, and is never
//! written in place, so no hard link carries a change elsewhere.
//!
//! This needs nothing of the link. A file system that refuses a step can still stop it halfway.

use std::io;

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;
use sandtree_error::{Context, Result};

use crate::change::{Change, Edit, Kind, Node, Time};
use crate::dir::{Dir, Purpose, file_type, is_absent};
use crate::ledger::{Ledger, Stamp};
use crate::marks;
use crate::path::Subpath;
use crate::stage::Stage;
use crate::tree::{Cursor, Tree};

/// `changes` are in the order of their paths, each with its number on the stage.
pub fn apply(tree: &mut Tree, stage: &Stage, changes: &[(usize, &Change)]) -> Result<()> {
    let Tree { root, ledger, is_layer, .. } = tree;
    let action = |path: &Subpath| format!("write {path} in {}", root.shown);
    let open = |purpose| Cursor::new(root, purpose).doing(|| format!("open {}", root.shown));

    let mut cursor = open(Purpose::Write)?;
    for (_, Change { path, .. }) in changes.iter().rev().filter(|(_, change)| change.edit == Edit::Delete) {
        delete(&mut cursor, path).doing(|| action(path))?;
        ledger.record(path, Edit::Delete, None);
    }
    let mut stamps = Vec::new();
    for &(number, Change { path, edit, .. }) in changes {
        let (Edit::Put(node) | Edit::Cover(node)) = edit else { continue };
        if node.kind == Kind::Whiteout || matches!(edit, Edit::Cover(_)) {
            clear(&mut cursor, path, edit, *is_layer).doing(|| action(path))?;
            ledger.record(path, Edit::Delete, None);
        }
        let stamp = put(&mut cursor, ledger, (stage, number), path, node).doing(|| action(path))?;
        stamps.extend(stamp.map(|stamp| (path, stamp)));
    }
    drop(cursor);

    // Folders come last and from the inside out, since their modes may shut us out.
    let mut cursor = open(Purpose::Read)?;
    for (_, change) in changes.iter().rev() {
        let Some((folder, name)) = change.path.split() else { continue };
        let open = || cursor.enter(&folder)?.enter(name, Purpose::Read);
        finish_folder(open, ledger, change).doing(|| action(&change.path))?;
    }
    drop(cursor);
    if let Some((_, change)) = changes.first().filter(|(_, change)| change.path.is_root()) {
        finish_folder(|| root.open(Purpose::Read), ledger, change).doing(|| action(&change.path))?;
    }

    // This spares the next scan from reading it all again. To go unseen, a write would have had to come in the very
    // tick in which the file arrived, keep its size, and set its mtime back.
    let now = Time::now();
    for (path, stamp) in stamps.into_iter().filter(|(_, stamp)| stamp.settled_by(now) && stamp.is_backdated()) {
        if let Some(entry) = ledger.entries.get_mut(path) {
            entry.stamp = Some(stamp);
        }
    }
    tree.has_marks().then(|| marks::note(tree, changes));
    Ok(())
}

fn clear(cursor: &mut Cursor, path: &Subpath, edit: &Edit, is_layer: bool) -> io::Result<()> {
    let (folder, name) = path.split().ok_or(Errno::INVAL)?;
    match cursor.enter(&folder) {
        Err(error) if is_absent(error) && !is_layer => Ok(()),
        dir => marks::clear(dir?, name, edit, is_layer),
    }
}

fn delete(cursor: &mut Cursor, path: &Subpath) -> Result<(), Errno> {
    let (folder, name) = path.split().ok_or(Errno::INVAL)?;
    let deleted = cursor.enter(&folder).and_then(|dir| match fs::unlinkat(dir, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::unlinkat(dir, name, AtFlags::REMOVEDIR),
        other => other,
    });
    match deleted {
        // What is left in a folder is new on this side, and the next scan finds the folder with it.
        Err(error) if is_absent(error) || error == Errno::NOTEMPTY => Ok(()),
        other => other,
    }
}

fn put(
    cursor: &mut Cursor,
    ledger: &mut Ledger,
    (stage, number): (&Stage, usize),
    path: &Subpath,
    node: &Node,
) -> io::Result<Option<Stamp>> {
    let Some((folder, name)) = path.split().filter(|_| node.kind != Kind::Whiteout) else { return Ok(None) };
    // A folder that this side has removed comes back as it was agreed.
    let mode_of = |folder: &Subpath| match ledger.entries.get(folder) {
        _ if folder == path => node.safe_mode(),
        Some(entry) if entry.node.kind == Kind::Folder => entry.node.safe_mode(),
        _ => Mode::RWXU,
    };
    if node.kind == Kind::Folder {
        cursor.make(path, mode_of)?;
        return Ok(None);
    }
    let dir = cursor.make(&folder, mode_of)?;
    let staged = stage.deliver(number, node, dir, name)?;
    ledger.record(path, Edit::Put(Node::new(node.kind.clone(), &staged)), None);
    let identity = |stat: &fs::Stat| (stat.st_ino, stat.st_size, stat.st_mode, Time::modified(stat));
    Ok(dir.stat(name).ok().filter(|stat| identity(stat) == identity(&staged)).map(|stat| Stamp::of(&stat)))
}

fn finish_folder(open: impl FnOnce() -> Result<Dir, Errno>, ledger: &mut Ledger, change: &Change) -> Result<(), Errno> {
    let (mode, mtime) = match &change.edit {
        Edit::Put(node) | Edit::Cover(node) if node.kind == Kind::Folder => (Some(node.safe_mode()), node.mtime),
        Edit::Touch(mtime) => (None, *mtime),
        _ => return Ok(()),
    };
    let fd = match open().and_then(Dir::close) {
        Err(error) if is_absent(error) => {
            ledger.record(&change.path, change.edit.clone(), None);
            return Ok(());
        }
        other => other?,
    };
    match fs::futimens(&fd, &mtime.as_mtime()).and_then(|()| mode.map_or(Ok(()), |mode| fs::fchmod(&fd, mode))) {
        // Only its owner may set these.
        Ok(()) | Err(Errno::PERM) => {}
        Err(error) => return Err(error),
    }
    let node = Node::new(Kind::Folder, &fs::fstat(&fd)?);
    ledger.record(&change.path, if mode.is_some() { Edit::Put(node) } else { Edit::Touch(node.mtime) }, None);
    Ok(())
}

/// Removes what the ledger does not have.
pub fn prune(tree: &Tree) -> Result<()> {
    let pruned = tree.root.open(Purpose::Write).and_then(|dir| prune_folder(&tree.ledger, &dir, &Subpath::default()));
    pruned.doing(|| format!("clear {}", tree.root.shown))
}

fn prune_folder(ledger: &Ledger, dir: &Dir, folder: &Subpath) -> Result<(), Errno> {
    for name in dir.names()? {
        let Some(path) = folder.join(&name) else { continue };
        let mirrored =
            |stat| matches!(file_type(&stat), FileType::RegularFile | FileType::Symlink | FileType::Directory);
        match ledger.entries.get(&path) {
            Some(entry) if entry.node.kind == Kind::Folder => {
                prune_folder(ledger, &dir.enter(&name, Purpose::Write)?, &path)?;
            }
            None if dir.stat(&name).is_ok_and(mirrored) => dir.remove(&name)?,
            _ => {}
        }
    }
    Ok(())
}
