//! The artifact folder, read from outside. No link is followed, and nothing but a regular file is opened.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandtree_files::{Kind, RelPath, Stamp, Status, Tree, optional};
use sandtree_log::Refusal;
use serde::{Deserialize, Serialize};

use crate::manifest::{self, Entry, MANIFEST};
use crate::rules::{Check, Fault, plain_name};

/// How many entries a scan looks at, which also bounds the refusals that one harvest logs.
const MAX_SCANNED: usize = 2000;

/// What tells that a file is as it was when it was read: its inode, size and ctime.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(u64, u64, i64);

impl From<&Status> for Fingerprint {
    fn from(status: &Status) -> Self {
        Self(status.inode, status.size, status.changed)
    }
}

pub struct Folder {
    tree: Tree,
    /// A moment before the read that is under way.
    stamp: Option<Stamp>,
}

fn unreadable(cause: io::Error) -> Fault {
    Check::Unreadable.fails(format!("it cannot be read: {cause}"))
}

impl Folder {
    /// `None` for a sandbox that has never been started with one.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        Ok(optional(Tree::open(path))?.map(|tree| Self { tree, stamp: None }))
    }

    pub fn is_empty(&self) -> bool {
        self.tree.names(&RelPath::root()).is_ok_and(|names| names.is_empty())
    }

    pub fn regular_file(&self, path: &RelPath) -> Result<Status, Fault> {
        let is_link = |path: RelPath| matches!(self.tree.status(&path), Ok(Some(Status { kind: Kind::Symlink, .. })));
        match self.tree.status(path).map_err(unreadable)? {
            Some(status @ Status { kind: Kind::File, .. }) => Ok(status),
            Some(Status { kind: Kind::Symlink, .. }) => Err(Check::Link.fails("it is a link, and none is followed")),
            Some(_) => Err(Check::NotAFile.fails("it is not a regular file")),
            None if path.ancestors().take(crate::rules::MAX_DEPTH).any(is_link) => {
                Err(Check::Link.fails("the way to it goes through a link, and none is followed"))
            }
            None => Err(Check::Missing.fails("there is no such file in the artifact folder")),
        }
    }

    /// Gives at most one byte more than `limit`, and a fingerprint unless the file was written meanwhile.
    pub fn read(&mut self, path: &RelPath, limit: u64) -> Result<(Vec<u8>, Option<Fingerprint>), Fault> {
        let mut read = || {
            let file = self.tree.open_file(path)?;
            let before = Status::of(&file)?;
            let stamp = self.stamp.filter(|stamp| stamp.follows(&before)).map_or_else(Stamp::now, Ok)?;
            self.stamp = Some(stamp);
            let mut bytes = Vec::with_capacity(before.size.min(limit) as usize + 1);
            (&file).take(limit + 1).read_to_end(&mut bytes)?;
            let after = Status::of(&file)?;
            Ok((bytes, stamp.follows(&after).then(|| Fingerprint::from(&after))))
        };
        read().map_err(unreadable)
    }

    /// Empty where there is none.
    pub fn manifest(&self, inside: &Path) -> Vec<Result<Entry, Refusal>> {
        let path = RelPath::root().join(MANIFEST);
        let bytes = self.regular_file(&path).and_then(|status| match status.size > manifest::MAX_BYTES {
            true => Err(Check::Manifest.fails(format!("it is larger than {} MiB", manifest::MAX_BYTES >> 20))),
            false => self.tree.read(&path, manifest::MAX_BYTES).map_err(unreadable),
        });
        match bytes {
            Ok(bytes) => manifest::parse(&bytes, inside),
            Err(Fault { check: Check::Missing, .. }) => Vec::new(),
            Err(fault) => vec![Err(fault.of(path.as_bytes()))],
        }
    }

    /// All but folders and the manifest, the nearest first and then by name.
    pub fn scan(&self) -> Vec<Result<RelPath, Refusal>> {
        let (mut found, mut folders, mut room) = (Vec::new(), VecDeque::from([RelPath::root()]), MAX_SCANNED);
        while let Some(folder) = folders.pop_front() {
            let mut names = self.tree.names(&folder).unwrap_or_else(|cause| {
                found.push(Err(unreadable(cause).of(folder.as_bytes())));
                Vec::new()
            });
            names.sort_unstable();
            for path in names.iter().map(|name| folder.join(name.as_bytes())) {
                if room == 0 {
                    let reason =
                        format!("the folder has more than {MAX_SCANNED} entries, and the rest are passed over");
                    found.push(Err(Check::Count.fails(reason).of(b".")));
                    return found;
                }
                room -= 1;
                if !self.tree.status(&path).is_ok_and(|status| status.is_some_and(|status| status.is_folder())) {
                    found.extend((path.as_bytes() != MANIFEST.as_bytes()).then_some(Ok(path)));
                } else if let Err(fault) = plain_name(&path) {
                    found.push(Err(fault.of(path.as_bytes())));
                } else {
                    folders.push_back(path);
                }
            }
        }
        found
    }
}
