//! Tells when a live sandbox's view of the project has gone stale.
//!
//! Overlayfs caches folder entries, so a file that the user adds or replaces shows only after a refresh, and a refresh
//! costs the warm cache. Folders' ctimes tell when one is needed. In a large project the kernel says when they are
//! worth looking at; where it cannot, looking is held to a twentieth of the time.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use sandtree_files::{RelPath, Stamp, Tree, optional};
use sandtree_policy::protected::is_dot_git;
use sandtree_sys::folder_events::FolderEvents;

use crate::Listing;

const PAUSE_PER_LOOK: u32 = 20;

/// Up to this many folders are looked at before every call.
const FEW: usize = 64;

/// How many folders that appear later are watched, so that an install on the host cannot make looking slow.
const MAX_ADDED: usize = 2000;

enum Events {
    NotTried,
    Heard(FolderEvents),
    Unavailable,
}

pub struct Watch {
    project: PathBuf,
    listing: PathBuf,
    /// Each folder, with whether new folders in it are watched too. Empty until the listing exists.
    folders: BTreeMap<RelPath, bool>,
    added: usize,
    events: Events,
    since: Stamp,
    next_look: Instant,
}

impl Watch {
    /// `since` is a moment before the workspace was mounted.
    pub fn new(project: PathBuf, listing: PathBuf, since: Stamp) -> Self {
        let (folders, events) = (BTreeMap::new(), Events::NotTried);
        Self { project, listing, folders, added: 0, events, since, next_look: Instant::now() }
    }

    /// Whether the project has changed since the last time that this said so. In doubt, it has.
    ///
    /// In a large project the first answer takes some milliseconds, so it is best asked for while no call waits.
    pub fn has_changed(&mut self) -> bool {
        if self.folders.is_empty() {
            self.folders.extend(Listing::open(&self.listing).ok().flatten().iter().flat_map(Listing::folders));
        }
        match &self.events {
            Events::Heard(events) if !events.take_any() => false,
            Events::Unavailable if Instant::now() < self.next_look => false,
            _ => self.folders.is_empty() || self.look().unwrap_or(true),
        }
    }

    /// Whether the slow first answer is still to come.
    pub fn is_cold(&self) -> bool {
        self.folders.is_empty() && self.listing.exists()
    }

    fn look(&mut self) -> std::io::Result<bool> {
        let tree = Tree::open(&self.project)?;
        if matches!(self.events, Events::NotTried) && self.folders.len() > FEW {
            self.events = FolderEvents::new().map_or(Events::Unavailable, Events::Heard);
            self.folders.keys().for_each(|folder| self.events.add(&tree, folder));
        }
        let (start, now) = (Instant::now(), Stamp::now()?);
        let is_changed =
            |path: &&RelPath| tree.status(path).ok().flatten().is_some_and(|status| !self.since.follows(&status));
        let changed: Vec<RelPath> = self.folders.keys().filter(is_changed).cloned().collect();
        changed.iter().for_each(|folder| self.add_new_folders(&tree, folder));
        (self.since, self.next_look) = (now, Instant::now() + start.elapsed() * PAUSE_PER_LOOK);
        Ok(!changed.is_empty())
    }

    /// `folder` itself may be a new one under an old name.
    fn add_new_folders(&mut self, tree: &Tree, folder: &RelPath) {
        let mut pending = vec![folder.clone()];
        while let Some(folder) = pending.pop() {
            self.events.add(tree, &folder);
            let entries = (self.folders.get(&folder) == Some(&true)).then(|| tree.list(&folder).ok()).flatten();
            for (name, status) in entries.unwrap_or_default() {
                let path = folder.join(name.as_bytes());
                let is_new = status.is_folder() && !is_dot_git(name.as_bytes()) && !self.folders.contains_key(&path);
                if is_new && self.added < MAX_ADDED {
                    self.added += 1;
                    self.folders.insert(path.clone(), true);
                    pending.push(path);
                }
            }
        }
    }
}

impl Events {
    fn add(&mut self, tree: &Tree, folder: &RelPath) {
        if let Self::Heard(events) = self
            && optional(tree.in_folder(folder, |handle| events.watch(handle))).is_err()
        {
            *self = Self::Unavailable;
        }
    }
}
