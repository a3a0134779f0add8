//! Several layers, read as the one that overlayfs would make of them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::rc::Rc;

use sandtree_files::{RelPath, Status, Tree, optional};

use crate::overlay;

#[derive(Default)]
pub struct Stack {
    /// Topmost first.
    trees: Vec<Rc<Tree>>,
    folders: RefCell<HashMap<RelPath, Merged>>,
    is_whole: bool,
}

/// What makes up one folder.
#[derive(Clone)]
struct Merged {
    trees: Vec<Rc<Tree>>,
    /// Whether nothing from below the stack shows in it.
    is_covering: bool,
}

pub enum Found {
    In(Rc<Tree>, Status),
    Deleted,
    /// The stack says nothing of it.
    Below,
}

/// A name, with the topmost layer that has it and what it is there. That may be a whiteout.
pub type Entries = BTreeMap<OsString, (Rc<Tree>, Status)>;

impl Stack {
    pub fn new(trees: impl IntoIterator<Item = Tree>) -> Self {
        Self { trees: trees.into_iter().map(Rc::new).collect(), ..Self::default() }
    }

    /// For layers of which the last is a whole copy, so that nothing from below shows.
    pub fn whole(trees: impl IntoIterator<Item = Tree>) -> Self {
        Self { is_whole: true, ..Self::new(trees) }
    }

    pub fn trees(&self) -> &[Rc<Tree>] {
        &self.trees
    }

    fn merged(&self, folder: &RelPath) -> io::Result<Merged> {
        if folder.is_root() {
            return Ok(Merged { trees: self.trees.clone(), is_covering: self.is_whole });
        }
        if let Some(known) = self.folders.borrow().get(folder) {
            return Ok(known.clone());
        }
        let above = self.merged(&folder.parent())?;
        let mut merged = Merged { trees: Vec::new(), is_covering: above.is_covering };
        for tree in above.trees {
            let Some(status) = tree.status(folder)? else { continue };
            let is_last = !status.is_folder() || optional(overlay::is_opaque(&tree, folder))? == Some(true);
            merged.trees.extend(status.is_folder().then_some(tree));
            if is_last {
                merged.is_covering = true;
                break;
            }
        }
        self.folders.borrow_mut().insert(folder.clone(), merged.clone());
        Ok(merged)
    }

    pub fn find(&self, path: &RelPath) -> io::Result<Found> {
        let folder = self.merged(&path.parent())?;
        for tree in folder.trees {
            if let Some(status) = tree.status(path)? {
                return Ok(if overlay::is_whiteout(&status) { Found::Deleted } else { Found::In(tree, status) });
            }
        }
        Ok(if folder.is_covering { Found::Deleted } else { Found::Below })
    }

    /// Also gives whether the folder covers what is below the stack. One that has gone meanwhile is empty.
    pub fn list(&self, folder: &RelPath) -> io::Result<(Entries, bool)> {
        let merged = self.merged(folder)?;
        let mut entries = Entries::new();
        for tree in merged.trees.iter().rev() {
            let own = optional(tree.list(folder))?.into_iter().flatten();
            entries.extend(own.map(|(name, status)| (name, (tree.clone(), status))));
        }
        Ok((entries, merged.is_covering))
    }
}
