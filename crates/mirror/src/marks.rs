//! Whiteouts and opaque folders, as they arrive. A layer gets them as they are, and any other folder what they mean.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;
use sandtree_layers::overlay;

use crate::change::{Change, Edit, Kind, Node};
use crate::dir::{Dir, Purpose, file_type};
use crate::tree::{Cursor, Tree};

/// Takes away whatever has `name`, and in a layer leaves the mark for `edit`.
pub fn clear(dir: &Dir, name: &[u8], edit: &Edit, is_layer: bool) -> io::Result<()> {
    dir.remove(name)?;
    match edit {
        _ if !is_layer => Ok(()),
        Edit::Cover(_) => {
            rustix::fs::mkdirat(dir, name, rustix::fs::Mode::RWXU)?;
            overlay::mark_opaque(dir.enter(name, Purpose::Read)?)
        }
        _ => overlay::write_whiteout_in(dir.as_fd(), OsStr::from_bytes(name)),
    }
}

/// Notes the marks that `changes` have left, which depend on the layers below. One that is missed is only sent back.
pub fn note(tree: &mut Tree, changes: &[(usize, &Change)]) {
    let Ok(mut cursor) = Cursor::new(tree.upper.as_ref().unwrap_or(&tree.root), Purpose::Read) else { return };
    for (_, Change { path, edit, .. }) in changes {
        if matches!(edit, Edit::Touch(_) | Edit::Put(Node { kind: Kind::File(_) | Kind::Symlink(_), .. })) {
            continue;
        }
        let Some((folder, name)) = path.split() else { continue };
        let Ok(dir) = cursor.enter(&folder) else { continue };
        match dir.stat(name).map(|stat| file_type(&stat)) {
            Ok(FileType::CharacterDevice) => tree.ledger.record(path, Edit::Put(Node::WHITEOUT), None),
            Ok(FileType::Directory) => {
                let is_opaque = dir.enter(name, Purpose::Read).is_ok_and(overlay::is_marked_opaque);
                tree.ledger.entries.entry(path.clone()).and_modify(|entry| entry.is_opaque = is_opaque);
            }
            _ => {}
        }
    }
}
