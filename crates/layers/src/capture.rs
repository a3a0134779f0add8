//! Records the merge bases: walks the project once, after the sandbox has started, and writes its [`Listing`].
//!
//! Clean tracked files are recorded by their name in git, and other files are copied. A file's ctime tells whether the
//! walk came too late for it; it is then recorded as unknown, never as what it has become.
//!
//! [`Listing`]: crate::Listing

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{ByteString, Digest, Kind, Lock, Progress, RelPath, Status};
use sandtree_git::{Config, Ignores, Index, Repository};
use sandtree_policy::protected::{Caution, caution, is_dot_git};

use crate::listing::{Kept, Seen, Writer};
use crate::{Listing, MAX_DEPTH, MAX_TEXT, Origin};

/// Past this many bytes no more are copied. A file without a copy still merges unless both sides change it.
const MAX_KEPT: u64 = 1 << 30;

/// Where a sandbox's listing goes.
pub struct Capture {
    pub file: PathBuf,
    /// Exists, and is locked by whoever writes `file`.
    pub lock: PathBuf,
}

/// The listing, which is made now unless that has been done or is being done.
pub fn capture(place: &Capture, origin: &Origin, progress: &dyn Progress) -> Result<Listing> {
    loop {
        if let Some(listing) = Listing::open(&place.file)? {
            return Ok(listing);
        }
        match Lock::attempt(&place.lock).doing(|| "lock the merge bases")? {
            Some(_lock) if !place.file.exists() => write(&place.file, origin, progress)?,
            _ => {
                progress.advance("waiting for the merge bases");
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
    }
}

fn write(file: &Path, origin: &Origin, progress: &dyn Progress) -> Result<()> {
    let draft = file.with_added_extension("new");
    let read_index =
        |(repository, pin): (&Repository, &PathBuf)| Index::read(pin, &Config::in_effect(origin.user, repository)?);
    let mut walk = Walk {
        origin,
        indexes: origin.repositories.iter().zip(&origin.pins).map(read_index).collect::<Result<_>>()?,
        ignores: Ignores::new(&origin.tree, origin.repositories, origin.user),
        writer: Writer::new(File::create(&draft).doing(|| RECORDING)?),
        progress,
    };
    let root = Status::of(&*origin.tree).doing(|| RECORDING)?;
    walk.folder(RelPath::root(), &root, root.inode == origin.inode)?;
    walk.writer.finish().and_then(|()| fs::rename(&draft, file)).doing(|| RECORDING)
}

const RECORDING: &str = "record the merge bases";

struct Walk<'a> {
    origin: &'a Origin<'a>,
    indexes: Vec<Index>,
    ignores: Ignores<'a>,
    writer: Writer,
    progress: &'a dyn Progress,
}

impl Walk<'_> {
    /// `was_here` says that this folder had this path when the sandbox was created, and was not renamed to it since.
    fn folder(&mut self, path: RelPath, status: &Status, was_here: bool) -> Result<()> {
        let Origin { tree, created, .. } = self.origin;
        let is_wanted =
            !self.origin.is_fixed && path.components().count() <= MAX_DEPTH && !self.ignores.is_ignored(&path, true)?;
        // A closed folder stays closed: opening it would change its ctime for every other sandbox.
        let entries = (is_wanted && status.mode & 0o500 == 0o500).then(|| tree.list(&path).ok()).flatten();
        let seen = Seen::Folder {
            mode: status.mode & 0o777,
            inode: was_here.then_some(status.inode),
            is_listed: entries.is_some(),
        };
        self.writer.record(path.clone(), seen);
        let Some(entries) = entries else { return Ok(()) };
        let is_intact = was_here && tree.status(&path).ok().flatten().is_some_and(|now| created.follows(&now));
        // With git, few files are read.
        if self.indexes.is_empty() && self.writer.bytes_kept() < MAX_KEPT {
            tree.read_ahead(&path, entries.iter().map(|(name, status)| (name, status)));
        }
        for (name, status) in entries.iter().filter(|(name, _)| !is_dot_git(name.as_bytes())) {
            let path = path.join(name.as_bytes());
            let is_old = was_here && created.follows(status);
            self.note_owner(&path, status);
            if status.kind == Kind::Symlink && matches!(caution(path.as_bytes(), true), Some(Caution::Protected(_))) {
                self.writer.findings.protected_links.push(path.clone());
            }
            self.progress.advance("recording merge bases");
            if status.is_folder() {
                self.folder(path, status, is_old || is_intact)?;
            } else {
                let seen = self.leaf(&path, status, is_old)?;
                self.writer.record(path, seen);
            }
        }
        if !is_intact {
            self.note_vanished(&path);
        }
        Ok(())
    }

    fn leaf(&mut self, path: &RelPath, status: &Status, is_old: bool) -> Result<Seen> {
        let Status { size, inode, changed, .. } = *status;
        let file = |kept| Seen::File { mode: status.mode & 0o777, size, inode, changed, kept };
        let repository = Repository::holding(self.origin.repositories, path);
        let blob =
            repository.and_then(|at| self.indexes[at].clean_blob(self.origin.repositories[at].relative(path), status));
        Ok(match (status.kind, blob) {
            (Kind::File, Some(blob)) => file(Kept::InGit(blob)),
            _ if !is_old => Seen::TooLate,
            (Kind::Symlink, _) => self
                .origin
                .tree
                .read_link(path)
                .ok()
                .filter(|_| self.is_still(path, status))
                .map_or(Seen::TooLate, |target| Seen::Symlink { target: ByteString(target) }),
            (Kind::File, _) if !self.is_worth_keeping(path, status)? => file(Kept::No),
            (Kind::File, _) => match self.read(path, size) {
                _ if !self.is_still(path, status) => Seen::TooLate,
                Ok(bytes) => file(Kept::Here {
                    offset: self.writer.append(&bytes).doing(|| RECORDING)?,
                    digest: Digest::of(&bytes),
                }),
                Err(_) => file(Kept::No),
            },
            _ => Seen::Special,
        })
    }

    fn is_worth_keeping(&mut self, path: &RelPath, status: &Status) -> Result<bool> {
        let fits = status.size <= MAX_TEXT && self.writer.bytes_kept() < MAX_KEPT;
        Ok(fits && status.mode & 0o400 != 0 && !self.ignores.is_ignored(path, false)?)
    }

    fn read(&self, path: &RelPath, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.origin.tree.open_file(path)?.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn is_still(&self, path: &RelPath, status: &Status) -> bool {
        let now = self.origin.tree.status(path).ok().flatten();
        now.is_some_and(|now| (now.inode, now.changed) == (status.inode, status.changed))
    }

    /// In a folder that changed before the walk came, a tracked name that is missing may just have been deleted.
    fn note_vanished(&mut self, folder: &RelPath) {
        let Some(at) = Repository::holding(self.origin.repositories, &folder.join("x")) else { return };
        let repository = &self.origin.repositories[at];
        let depth = folder.components().count();
        let start =
            if *folder == repository.worktree { Vec::new() } else { [repository.relative(folder), b"/"].concat() };
        let tracked = self.indexes[at]
            .paths(&start)
            .filter_map(RelPath::new)
            .map(|path| repository.worktree.join(path.as_bytes()));
        let mut last = None;
        for path in tracked {
            let child = path.components().nth(depth).map(|name| folder.join(name));
            if child != last {
                child.iter().for_each(|child| self.writer.record(child.clone(), Seen::TooLate));
                last = child;
            }
        }
    }

    fn note_owner(&mut self, path: &RelPath, status: &Status) {
        if self.writer.findings.foreign.is_none() && is_foreign(status) {
            self.writer.findings.foreign = Some(path.clone());
        }
    }
}

/// Whether the owner or group of a file keeps an overlay's sandbox from changing it.
pub fn is_foreign(status: &Status) -> bool {
    static USER: std::sync::LazyLock<(u32, u32)> =
        std::sync::LazyLock::new(|| (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()));
    // Root's sandbox maps every group, but has no more right to another user's files than anyone.
    status.owner.0 != USER.0 || (USER.0 != 0 && status.owner.1 != USER.1)
}
