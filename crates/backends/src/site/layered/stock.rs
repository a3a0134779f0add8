//! In a shared pod: the parcels that its stewards share, each a folder named by its key. No sandbox can reach them.
//!
//! A parcel is whole once it has its name, and never changes. Its users share a lock on it, and one that has none may go.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::mount::UnmountFlags;
use sandtree_files::{Lock, Status, optional};
use sandtree_sys::process::{Namespaces, unshare};

use super::{Consignment, INCOMING, UPPER, overlay};
use crate::native::{OwnIds, probe};
use crate::site::brief::Answer;
use crate::site::far::TOP;

/// In a parcel, beside its zones.
const SIZE: &str = "size";

/// Beyond either of these, the parcels go that have been unused for longest.
const MOST_BYTES: u64 = 4 << 30;
const MOST_PARCELS: usize = 128;

pub struct Stock {
    parcels: PathBuf,
    claims: PathBuf,
    /// The sandbox's far folder.
    site: PathBuf,
    wanted: Consignment,
    /// Those of `wanted` that are here, in its order.
    held: Vec<(PathBuf, Lock)>,
    /// Keeps others from asking for the parcel that is on its way.
    claim: Option<Lock>,
    has_grown: bool,
}

/// `None` unless it is there, and still is once it is locked.
fn hold(parcel: &Path) -> io::Result<Option<Lock>> {
    let Some(lock) = optional(Lock::share(parcel))? else { return Ok(None) };
    if optional(parcel.metadata())?.map(|named| named.ino()) != Some(Status::of(lock.as_fd())?.inode) {
        return Ok(None);
    }
    fs::File::from(lock.as_fd().try_clone_to_owned()?).set_modified(std::time::SystemTime::now())?;
    Ok(Some(lock))
}

impl Stock {
    /// Moves this process into namespaces in which it can mount. `None` where no overlay can write to `state`.
    pub fn open(state: &Path, site: &Path, wanted: Consignment) -> io::Result<Option<Self>> {
        let ids = OwnIds::now();
        if probe::as_upper(state, &state.join("mnt")).is_err()
            || unshare(Namespaces::NEWUSER | Namespaces::NEWNS).is_err()
        {
            return Ok(None);
        }
        let (parcels, claims) = (state.join("parcels"), state.join("claims"));
        ids.map().and_then(|()| [&parcels, &claims].into_iter().try_for_each(fs::create_dir_all))?;
        Ok(Some(Self { parcels, claims, site: site.into(), wanted, held: Vec::new(), claim: None, has_grown: false }))
    }

    /// Takes hold of what is here, and names the first parcel that is not. It waits for one that another is getting.
    pub fn gather(&mut self) -> io::Result<Answer> {
        while let Some(key) = self.wanted.keys.get(self.held.len()) {
            let parcel = self.parcels.join(key);
            match (hold(&parcel)?, &self.claim) {
                (Some(lock), _) => {
                    self.held.push((parcel, lock));
                    self.claim = None;
                }
                (None, Some(_)) => return Ok(Answer::Lacks(self.held.len())),
                // Keys share these, so that there are never many.
                (None, None) => {
                    let claim = self.claims.join(format!("{key:.2}"));
                    self.claim = Some(fs::create_dir_all(&claim).and_then(|()| Lock::wait(&claim))?);
                }
            }
        }
        let take = |key: &String| {
            let parcel = self.parcels.join(key);
            Lock::attempt(&parcel).ok().flatten().is_some_and(|_lock| fs::rename(parcel, self.site.join(UPPER)).is_ok())
        };
        Ok(Answer::Stocked { has_top: self.wanted.top.as_ref().is_some_and(take) })
    }

    /// Takes in the parcel that was lacking, and goes on. One that is not whole serves only this sandbox.
    pub fn shelve(&mut self, size: u64, is_whole: bool) -> io::Result<Answer> {
        let key = self.wanted.keys.get(self.held.len()).ok_or(io::ErrorKind::InvalidInput)?;
        let parcel = if is_whole { &self.parcels } else { &self.site }.join(key);
        self.add(INCOMING, parcel, size)?;
        self.claim = None;
        self.gather()
    }

    fn add(&mut self, name: &str, parcel: PathBuf, size: u64) -> io::Result<()> {
        let own = self.site.join(name);
        let lock = fs::write(own.join(SIZE), size.to_string()).and_then(|()| Lock::share(&own))?;
        fs::rename(own, &parcel)?;
        self.held.push((parcel, lock));
        self.has_grown = true;
        Ok(())
    }

    /// Shows the sandbox's files where a plain mirror would have them. Gives the folder that has git's objects.
    pub fn mount(&self) -> io::Result<Option<PathBuf>> {
        let mut layers = Vec::from_iter(self.held.iter().map(|(parcel, _)| parcel.clone()));
        let (objects, top) = (layers.pop_if(|_| self.wanted.has_objects), self.site.join(TOP));
        fs::create_dir(&top)?;
        overlay::mount(&layers, &self.site.join(UPPER), &self.site.join("overlay"), &top).map(|()| objects)
    }

    fn unmount(&self) -> io::Result<()> {
        Ok(rustix::mount::unmount(self.site.join(TOP), UnmountFlags::DETACH)?)
    }

    /// Makes a parcel of the upper folder, once the sandbox has no process.
    pub fn keep(&mut self, key: &str, size: u64) -> io::Result<()> {
        self.unmount().and_then(|()| self.add(UPPER, self.parcels.join(key), size))?;
        // A start that follows at once must be able to take it.
        self.held.pop();
        Ok(())
    }

    /// Moves what is to go into the far folder, and so it goes with that.
    fn trim(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let size = fs::read_to_string(entry.path().join(SIZE)).ok()?.parse::<u64>().ok()?;
            Some((entry.metadata().ok()?.modified().ok()?, size, entry.file_name()))
        };
        let mut all = Vec::from_iter(fs::read_dir(&self.parcels)?.flatten().filter_map(describe));
        all.sort_unstable();
        let mut total = 0_u64;
        for (count, (_, size, key)) in all.iter().rev().enumerate() {
            total = total.saturating_add(*size);
            let parcel = self.parcels.join(key);
            if (total > MOST_BYTES || count >= MOST_PARCELS)
                && let Ok(Some(_lock)) = Lock::attempt(&parcel)
            {
                fs::rename(parcel, self.site.join(key))?;
            }
        }
        Ok(())
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        let _ = self.unmount();
        let _ = self.has_grown.then(|| self.trim());
    }
}
