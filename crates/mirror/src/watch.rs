//! Has the kernel say where large folders have changed, so that a pull costs by the change and not by the folders.
//!
//! It says nothing of a write through a mapping until the file is closed, nor of one through a hard link that was made
//! and removed between two pulls. A thorough pull finds those.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::dir::Dir;
use crate::path::Subpath;

/// Fewer paths are read in a few milliseconds, and a user has few instances of inotify.
pub const WORTHWHILE: usize = if cfg!(test) { 0 } else { 1000 };

/// The user's other programs need watches too.
const MOST_FOLDERS: usize = 16_384;

/// A writer that outruns us must not keep us here.
const MOST_EVENTS: usize = 32_768;

/// A tree's number, and a path in it.
pub type Spot = (usize, Subpath);

/// It is inotify, since containers forbid fanotify.
pub struct Watch {
    events: OwnedFd,
    folders: BTreeMap<i32, Spot>,
    /// Files with other names, by which they can change unseen.
    pub linked: BTreeSet<Spot>,
    /// A folder could not be watched.
    pub is_deaf: bool,
    /// Whether the last scan has left nothing to try again.
    pub is_current: bool,
}

impl Watch {
    pub fn new() -> Option<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { events, folders: BTreeMap::new(), linked: BTreeSet::new(), is_deaf: false, is_current: false })
    }

    /// Comes before the folder is listed, so that no change falls between the two.
    pub fn add(&mut self, dir: &Dir, spot: Spot) {
        let entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let all = entries | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        match inotify::add_watch(&self.events, format!("/proc/self/fd/{}", dir.as_fd().as_raw_fd()), all) {
            Ok(number) if self.folders.len() < MOST_FOLDERS => drop(self.folders.insert(number, spot)),
            _ => self.is_deaf = true,
        }
    }

    /// Each path that may have changed, with whether all below it may have too. `None` where anything may have.
    pub fn take(&mut self) -> Option<BTreeMap<Spot, bool>> {
        let (mut buffer, mut spots) = ([MaybeUninit::uninit(); 16 << 10], BTreeMap::new());
        let (mut reader, mut is_whole) = (inotify::Reader::new(&self.events, &mut buffer), self.is_current);
        for _ in 0..MOST_EVENTS {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return is_whole.then_some(spots),
                event => event.ok()?,
            };
            is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some((tree, folder)) = self.folders.get(&event.wd()) {
                spots.entry((*tree, folder.clone())).or_insert(false);
                match event.file_name().map(|name| folder.join(name.to_bytes())) {
                    // What a folder holds has its own events.
                    Some(Some(path)) if event.events() == ReadFlags::ATTRIB | ReadFlags::ISDIR => {
                        spots.entry((*tree, path)).or_insert(false);
                    }
                    Some(Some(path)) => drop(spots.insert((*tree, path), true)),
                    Some(None) => is_whole = false,
                    None => {}
                }
            }
        }
        None
    }
}
