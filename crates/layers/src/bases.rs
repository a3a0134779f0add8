//! Answers one question: which version of this path did the sandbox start from?
//!
//! In order: what the sandbox last merged; what a child was forked with; what the listing recorded; or the project's file itself, where ctimes prove
//! that it has not changed or moved. Anything short of proof is "unknown", which a merge treats as a conflict.

use sandtree_error::{Context, Result};
use sandtree_files::{Kind, Progress, RelPath, Stamp, Status};
use sandtree_git::{Oid, Repository};

use crate::listing::{Kept, Seen};
use crate::{Capture, Content, Entry, Found, Ledger, Listing, MAX_TEXT, Origin, Packs, Stack, Version, capture};

/// Reads a blob of the repository with this number. `None` where git or the blob is not to be had.
pub type ReadBlob<'a> = &'a dyn Fn(usize, Oid) -> Result<Option<Vec<u8>>>;

pub struct Bases<'a> {
    pub(crate) origin: &'a Origin<'a>,
    pub(crate) ledger: &'a Ledger,
    pub(crate) progress: &'a dyn Progress,
    packs: Packs,
    place: &'a Capture,
    listing: Option<Listing>,
    read_blob: ReadBlob<'a>,
    /// For a child: the layers that it was forked with, and when, unless its project is frozen.
    inherited: Option<(Stack, Option<Stamp>)>,
}

impl<'a> Bases<'a> {
    pub fn new(
        origin: &'a Origin<'a>,
        (ledger, packs): (&'a Ledger, Packs),
        place: &'a Capture,
        read_blob: ReadBlob<'a>,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        Ok(Self {
            origin,
            ledger,
            progress,
            packs,
            place,
            listing: Listing::open(&place.file)?,
            read_blob,
            inherited: None,
        })
    }

    pub fn of_child(self, layers: Stack, forked: Option<Stamp>) -> Self {
        Self { inherited: Some((layers, forked)), ..self }
    }

    /// Whether no merge and no ancestor's layer stands between the sandbox and the project's later versions of `path`.
    pub(crate) fn is_open_to_project(&self, path: &RelPath) -> bool {
        let is_open = |(layers, forked): &(Stack, Option<Stamp>)| {
            forked.is_some() && matches!(layers.find(path), Ok(Found::Below))
        };
        !self.ledger.paths.contains_key(path) && self.inherited.as_ref().is_none_or(is_open)
    }

    /// `None` where it is not known.
    pub(crate) fn of(&mut self, path: &RelPath) -> Result<Option<Version>> {
        if let Some(stored) = self.ledger.paths.get(path) {
            return self.packs.version(stored).map(Some);
        }
        let was_gone =
            |folder: RelPath| self.ledger.paths.get(&folder).is_some_and(|merged| merged.entry == Entry::Absent);
        if path.ancestors().any(was_gone) {
            return Ok(Some(Entry::Absent.into()));
        }
        let now = self.status(path)?;
        if let Some((layers, forked)) = &self.inherited {
            match (layers.find(path).doing(|| format!("read {path} as it was at the fork"))?, *forked) {
                (Found::In(tree, status), _) => return Version::in_tree(&tree, path, Some(&status)).map(Some),
                (Found::Deleted, _) => return Ok(Some(Entry::Absent.into())),
                (Found::Below, Some(forked)) if self.is_untouched(path, now.as_ref(), forked)? => {
                    return self.current(path, now.as_ref());
                }
                (Found::Below, _) => {}
            }
        }
        if self.listing.is_none() {
            if self.is_untouched(path, now.as_ref(), self.origin.created)? {
                return self.current(path, now.as_ref());
            }
            self.listing = Some(capture(self.place, self.origin, self.progress)?);
        }
        match self.find(path)? {
            Some(seen) => self.as_seen(path, seen, now.as_ref()),
            None => self.unlisted(path, now.as_ref()),
        }
    }

    fn status(&self, path: &RelPath) -> Result<Option<Status>> {
        self.origin.tree.status(path).doing(|| format!("look at {path} in the project"))
    }

    fn find(&self, path: &RelPath) -> Result<Option<Seen>> {
        self.listing.as_ref().map_or(Ok(None), |listing| listing.find(path))
    }

    /// The project's version, unless it changes while it is read.
    fn current(&self, path: &RelPath, status: Option<&Status>) -> Result<Option<Version>> {
        let version = Version::in_tree(&self.origin.tree, path, status)?;
        let identity = |status: &Status| (status.inode, status.size, status.modified);
        let is_file = status.is_some_and(|status| status.kind == Kind::File);
        Ok((!is_file || self.status(path)?.as_ref().map(identity) == status.map(identity)).then_some(version))
    }

    fn as_seen(&self, path: &RelPath, seen: Seen, now: Option<&Status>) -> Result<Option<Version>> {
        let (mode, size, identity, kept) = match seen {
            Seen::TooLate => return Ok(None),
            Seen::Folder { mode, .. } => return Ok(Some(Entry::Folder { mode }.into())),
            Seen::Symlink { target } => return Ok(Some(Entry::Symlink { target }.into())),
            Seen::Special => return Ok(Some(Entry::Special.into())),
            Seen::File { mode, size, inode, changed, kept } => (mode, size, (inode, changed), kept),
        };
        let now = now.filter(|now| now.kind == Kind::File && now.size == size);
        match (kept, &self.listing) {
            (Kept::Here { offset, digest }, Some(listing)) => {
                let content = Content::Packed(listing.file.clone(), offset);
                return Ok(Some(Version { entry: Entry::File { mode, size, digest }, content }));
            }
            // Contents decide where they can, since writes through a mapping need not change the ctime.
            (Kept::InGit(blob), _) => {
                if now.is_some() && self.holds_blob(path, size, blob) {
                    return Ok(self.current(path, now)?.map(|version| version.with_mode(mode)));
                }
                if let Some(bytes) = self.checked_out(path, blob, size)? {
                    return Ok(Some(Version::in_memory(mode, bytes)));
                }
            }
            _ => {}
        }
        now.filter(|now| (now.inode, now.changed) == identity).map_or(Ok(None), |now| self.current(path, Some(now)))
    }

    fn holds_blob(&self, path: &RelPath, size: u64, blob: Oid) -> bool {
        self.origin.tree.open_file(path).and_then(|file| blob.names_blob(size, file)).unwrap_or(false)
    }

    /// The blob as it was in the worktree. Of git's conversions only line ends can be repeated here, and the size that
    /// the file had tells whether one was made.
    fn checked_out(&self, path: &RelPath, blob: Oid, size: u64) -> Result<Option<Vec<u8>>> {
        let repository = Repository::holding(self.origin.repositories, path).filter(|_| size <= MAX_TEXT);
        let Some(bytes) = repository.map_or(Ok(None), |number| (self.read_blob)(number, blob))? else {
            return Ok(None);
        };
        let with_crlf = || bytes.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
        Ok(Some(if bytes.len() as u64 == size { bytes.clone() } else { with_crlf() })
            .filter(|bytes| bytes.len() as u64 == size))
    }

    fn unlisted(&self, path: &RelPath, now: Option<&Status>) -> Result<Option<Version>> {
        for folder in path.ancestors().rev().chain([RelPath::root()]) {
            match self.find(&folder)? {
                None => continue,
                Some(Seen::TooLate) => return Ok(None),
                // Nothing was recorded below it, usually because it is ignored.
                Some(Seen::Folder { is_listed: false, .. }) => match now {
                    Some(_) if self.is_untouched(path, now, self.origin.created)? => return self.current(path, now),
                    Some(status) if status.is_folder() => return self.current(path, now),
                    Some(_) => return Ok(None),
                    None => break,
                },
                Some(_) => break,
            }
        }
        Ok(Some(Entry::Absent.into()))
    }

    /// Whether ctimes prove that what is at `path`, or its absence, dates from before `created`.
    fn is_untouched(&self, path: &RelPath, now: Option<&Status>, created: Stamp) -> Result<bool> {
        let mut above = Status::of(&*self.origin.tree).doing(|| "look at the project")?;
        let mut was_here = above.inode == self.origin.inode;
        for folder in path.ancestors() {
            let Some(status) = self.status(&folder)?.filter(Status::is_folder) else { break };
            // A rename changes the ctime of the folder that moves and of the one that takes it in.
            let is_listed =
                matches!(self.find(&folder)?, Some(Seen::Folder { inode, .. }) if inode == Some(status.inode));
            was_here = is_listed || (was_here && (created.follows(&above) || created.follows(&status)));
            above = status;
        }
        Ok(was_here && created.follows(now.unwrap_or(&above)))
    }
}
