//! Has the kernel say where a large top layer has changed, so that looking costs by the change and not by the layer.

use std::collections::{BTreeMap, HashMap};

use sandtree_files::{RelPath, Tree, optional};
use sandtree_sys::file_events::{FileEvents, FolderId};

pub(crate) struct Hints {
    events: FileEvents,
    folders: HashMap<FolderId, RelPath>,
    /// A folder could not be watched.
    pub is_deaf: bool,
}

impl Hints {
    pub fn new() -> Option<Self> {
        Some(Self { events: FileEvents::new().ok()?, folders: HashMap::new(), is_deaf: false })
    }

    /// Comes before the folder is read, so that no change falls between the two.
    pub fn watch(&mut self, top: &Tree, folder: &RelPath) {
        match optional(top.in_folder(folder, |handle| self.events.watch(handle))) {
            Ok(id) => self.folders.extend(id.map(|id| (id, folder.clone()))),
            Err(_) => self.is_deaf = true,
        }
    }

    /// Each path that may have changed, with whether all below it may have too. `None` where anything may have.
    pub fn take(&mut self) -> Option<BTreeMap<RelPath, bool>> {
        let mut paths = BTreeMap::new();
        for (folder, name) in self.events.take()? {
            let folder = self.folders.get(&folder)?;
            match &name[..] {
                b"." => drop(paths.entry(folder.clone()).or_insert(false)),
                name => drop(paths.insert(folder.join(name), true)),
            }
        }
        Some(paths)
    }
}
