//! Tells when a live sandbox's view of the project has gone stale.
//!
//! Overlayfs caches folder entries, so a file that the user adds or replaces shows only after a refresh, and a refresh
//! costs the warm cache. Folders' ctimes tell when one is needed. Looking takes at most a twentieth of the time.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use sandtree_files::{RelPath, Stamp, Tree};
use sandtree_policy::protected::is_dot_git;

use crate::Listing;

const PAUSE_PER_LOOK: u32 = 20;

/// How many folders that appear later are watched, so that an install on the host cannot make looking slow.
const MAX_ADDED: usize = 2000;

pub struct Watch {
    project: PathBuf,
    listing: PathBuf,
    /// Each folder, with whether new folders in it are watched too. Empty until the listing exists.
    folders: BTreeMap<RelPath, bool>,
    added: usize,
    since: Option<Stamp>,
    next_look: Instant,
}

impl Watch {
    /// `since` is a moment before the workspace was mounted.
    pub fn new(project: PathBuf, listing: PathBuf, since: Stamp) -> Self {
        Self { project, listing, folders: BTreeMap::new(), added: 0, since: Some(since), next_look: Instant::now() }
    }

    /// Whether the project has changed since the last time that this said so. In doubt, it has.
    pub fn has_changed(&mut self) -> bool {
        if self.folders.is_empty() {
            self.folders.extend(Listing::open(&self.listing).ok().flatten().iter().flat_map(Listing::folders));
        }
        let start = Instant::now();
        if start < self.next_look {
            return false;
        }
        let (now, tree) = (Stamp::now().ok(), Tree::open(&self.project));
        let (Some(since), Ok(tree), false) = (self.since, tree, self.folders.is_empty()) else { return true };
        let is_changed =
            |path: &RelPath| tree.status(path).ok().flatten().is_some_and(|status| !since.follows(&status));
        let changed: Vec<RelPath> = self.folders.keys().filter(|path| is_changed(path)).cloned().collect();
        changed.iter().for_each(|folder| self.add_new_folders(&tree, folder));
        self.since = now;
        self.next_look = Instant::now() + start.elapsed() * PAUSE_PER_LOOK;
        !changed.is_empty()
    }

    fn add_new_folders(&mut self, tree: &Tree, folder: &RelPath) {
        let mut pending =
            Vec::from_iter(self.folders.get(folder).is_some_and(|&is_open| is_open).then(|| folder.clone()));
        while let Some(folder) = pending.pop() {
            for (name, status) in tree.list(&folder).unwrap_or_default() {
                let path = folder.join(name.as_bytes());
                if status.is_folder()
                    && self.added < MAX_ADDED
                    && !is_dot_git(name.as_bytes())
                    && !self.folders.contains_key(&path)
                {
                    self.added += 1;
                    self.folders.insert(path.clone(), true);
                    pending.push(path);
                }
            }
        }
    }
}
