//! Tells of the changes in a folder as they happen.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sandtree_error::{Error, Result};
use sandtree_protocol::chores::{Change, Said};

use super::chores::say;
use super::failure;

const CHANGES: [(ReadFlags, Change); 5] = [
    (ReadFlags::CREATE.union(ReadFlags::MOVED_TO), Change::Created),
    (ReadFlags::MODIFY, Change::Written),
    (ReadFlags::DELETE, Change::Removed),
    (ReadFlags::MOVED_FROM, Change::Renamed),
    (ReadFlags::ATTRIB, Change::Attributes),
];

pub struct Watch {
    top: PathBuf,
    is_recursive: bool,
    queue: OwnedFd,
    /// Each from the top.
    folders: HashMap<i32, PathBuf>,
}

impl Watch {
    pub fn new(top: &Path, is_recursive: bool) -> Result<Self> {
        let start = || {
            let queue = inotify::init(CreateFlags::CLOEXEC)?;
            let mut watch = Self { top: top.into(), is_recursive, queue, folders: HashMap::new() };
            watch.add(PathBuf::new()).map(|_| watch)
        };
        start().map_err(|cause| failure("watch", top, &cause))
    }

    /// Gives what is already below the folder, where that is watched too.
    fn add(&mut self, folder: PathBuf) -> io::Result<Vec<PathBuf>> {
        let wanted = CHANGES.iter().map(|(flags, _)| WatchFlags::from_bits_retain(flags.bits()));
        let flags = wanted.fold(WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW, WatchFlags::union);
        let (mut open, mut found) = (vec![folder], Vec::new());
        while let Some(folder) = open.pop() {
            let path = self.top.join(&folder);
            match inotify::add_watch(&self.queue, &path, flags) {
                Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) if !self.folders.is_empty() => continue,
                added => self.folders.insert(added?, folder.clone()),
            };
            for entry in self.is_recursive.then(|| path.read_dir()).into_iter().flatten().flatten().flatten() {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir()) && entry.path() != Path::new("/proc");
                open.extend(is_folder.then(|| folder.join(entry.file_name())));
                found.push(folder.join(entry.file_name()));
            }
        }
        Ok(found)
    }

    /// Returns only on failure.
    pub fn tell(mut self, out: &mut dyn Write) -> Result<()> {
        let top = self.top.clone();
        let failed = |cause: io::Error| failure("watch", &top, &cause);
        let (queue, mut buffer) = (self.queue.try_clone().map_err(failed)?, vec![MaybeUninit::uninit(); 1 << 16]);
        let mut events = inotify::Reader::new(queue, &mut buffer);
        loop {
            out.flush().map_err(failed)?;
            let event = events.next().map_err(|cause| failed(cause.into()))?;
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                return Err(Error::new("changes_missed", "changes came faster than they were read", "watch again"));
            }
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else { continue };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            let is_new_folder = flags.contains(ReadFlags::ISDIR) && flags.intersects(CHANGES[0].0);
            // What was put there before its watch began would otherwise be missed.
            let within = if is_new_folder && self.is_recursive { self.add(path.clone()) } else { Ok(Vec::new()) };
            let own =
                CHANGES.iter().filter(|(own, _)| flags.intersects(*own)).map(|&(_, change)| (path.clone(), change));
            for (path, change) in own.chain(within.map_err(failed)?.into_iter().map(|path| (path, Change::Created))) {
                say(&Said::Change(path.into(), change), &mut *out).map_err(failed)?;
            }
        }
    }
}
