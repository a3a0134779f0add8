//! The file that says what the project held when a sandbox was created, and keeps the bytes that git does not.
//!
//! Its layout is the kept bytes, then one record a path in path order, then each record's offset, then the number of
//! records. A path is found by binary search in the mapped file, so a lookup costs the same in any size of project.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{ByteString, Digest, RelPath, Tree, durable, optional};
use sandtree_git::Oid;
use sandtree_sys::memory::Mapped;
use serde::{Deserialize, Serialize};

/// Variants and fields are stored by position: add at the end only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Seen {
    /// It was changed before it could be looked at, so what it was is not known.
    TooLate,
    /// `inode` is given where this very folder is known to have been at this path.
    Folder {
        mode: u32,
        inode: Option<u64>,
        is_listed: bool,
    },
    File {
        mode: u32,
        size: u64,
        inode: u64,
        changed: i64,
        kept: Kept,
    },
    Symlink {
        target: ByteString,
    },
    Special,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kept {
    No,
    Here { offset: u64, digest: Digest },
    InGit(Oid),
}

/// What the walk came across that no lookup by path would find.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    /// A path that the sandbox's user namespace cannot write to, because another user or group owns it.
    pub foreign: Option<RelPath>,
    pub protected_links: Vec<RelPath>,
}

pub struct Listing {
    pub(crate) file: Rc<File>,
    map: Mapped,
    path: PathBuf,
    /// Where the offsets start. The first is that of the [`Findings`] record.
    table: usize,
    count: usize,
}

pub(crate) struct Writer {
    out: BufWriter<File>,
    written: u64,
    records: Vec<(RelPath, Seen)>,
    pub findings: Findings,
}

impl Writer {
    pub fn new(file: File) -> Self {
        Self { out: BufWriter::new(file), written: 0, records: Vec::new(), findings: Findings::default() }
    }

    pub fn bytes_kept(&self) -> u64 {
        self.written
    }

    /// Gives the offset.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.out.write_all(bytes)?;
        self.written += bytes.len() as u64;
        Ok(self.written - bytes.len() as u64)
    }

    /// The first record of a path counts.
    pub fn record(&mut self, path: RelPath, seen: Seen) {
        self.records.push((path, seen));
    }

    pub fn finish(mut self) -> io::Result<()> {
        let mut records = std::mem::take(&mut self.records);
        records.sort_by(|a, b| a.0.cmp(&b.0));
        records.dedup_by(|a, b| a.0 == b.0);
        let mut table =
            self.append(&postcard::to_stdvec(&self.findings).map_err(io::Error::other)?)?.to_le_bytes().to_vec();
        for record in &records {
            table.extend(self.append(&postcard::to_stdvec(record).map_err(io::Error::other)?)?.to_le_bytes());
        }
        table.extend((records.len() as u64).to_le_bytes());
        self.append(&table)?;
        self.out.flush()
    }
}

impl Listing {
    /// `None` until a capture has finished.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let action = || format!("read {}", path.display());
        let Some(file) = optional(File::open(path)).doing(action)? else { return Ok(None) };
        let map = Mapped::new(&file).doing(action)?;
        let count = map.last_chunk().map(|count| u64::from_le_bytes(*count) as usize);
        // The root has a record, so this is a file of zeros.
        let count = count.filter(|&count| count > 0);
        let table = count.and_then(|count| map.len().checked_sub(count.checked_add(2)?.checked_mul(8)?));
        let (count, table) = count.zip(table).ok_or_else(|| durable::damaged(path, "it is cut short"))?;
        Ok(Some(Self { file: Rc::new(file), map, path: path.to_owned(), table, count }))
    }

    fn decode<T: serde::de::DeserializeOwned>(&self, slot: usize) -> Result<T> {
        let offset =
            self.map[self.table + 8 * slot..].first_chunk().map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes));
        let bytes = self.map.get(offset as usize..).unwrap_or_default();
        postcard::from_bytes(bytes).map_err(|cause| durable::damaged(&self.path, cause))
    }

    pub(crate) fn find(&self, path: &RelPath) -> Result<Option<Seen>> {
        let mut range = 0..self.count;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let (found, seen): (RelPath, Seen) = self.decode(1 + middle)?;
            match found.cmp(path) {
                std::cmp::Ordering::Equal => return Ok(Some(seen)),
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Greater => range.end = middle,
            }
        }
        Ok(None)
    }

    /// Whether the file at `path` is known to have held `blob`.
    pub fn had_blob(&self, path: &RelPath, blob: Oid) -> Result<bool> {
        Ok(match self.find(path)? {
            Some(Seen::File { kept: Kept::InGit(had), .. }) => had == blob,
            Some(Seen::File { kept: Kept::Here { offset, .. }, size, .. }) => {
                let bytes = self.map.get(offset as usize..).and_then(|rest| rest.get(..size as usize));
                bytes.is_some_and(|bytes| blob.names_blob(size, bytes).unwrap_or(false))
            }
            _ => false,
        })
    }

    /// The paths that have gone from `tree`, and those of its [`snapshot`](crate::snapshot) that may not be as listed.
    pub fn moved_since(&self, tree: &Tree, now: &BTreeSet<(RelPath, u64, i64)>) -> Result<Vec<RelPath>> {
        let mut moved = Vec::new();
        for slot in 1..=self.count {
            let (path, _): (RelPath, Seen) = self.decode(slot)?;
            moved.extend(matches!(tree.status(&path), Ok(None)).then_some(path));
        }
        for (path, own_inode, own_change) in now {
            match self.find(path)? {
                Some(Seen::File { inode, changed, .. }) if (inode, changed) == (*own_inode, *own_change) => {}
                Some(Seen::Folder { .. }) if *own_change == 0 => {}
                _ => moved.push(path.clone()),
            }
        }
        Ok(moved)
    }

    /// Whether `tree` has at least half of a sample of the listed files, each at its path and with its size.
    pub fn resembles(&self, tree: &Tree) -> bool {
        const SAMPLE: usize = 256;
        let is_there = |slot| match self.decode(slot) {
            Ok((path, Seen::File { size, .. })) => {
                Some(matches!(tree.status(&path), Ok(Some(now)) if now.size == size))
            }
            _ => None,
        };
        let sample: Vec<bool> = (1..=self.count).step_by(1 + self.count / SAMPLE).filter_map(is_there).collect();
        2 * sample.iter().filter(|&&is_there| is_there).count() >= sample.len()
    }

    /// One path in the project that cannot be changed inside because of its owner or group, if there is any.
    pub fn foreign_path(&self) -> Result<Option<RelPath>> {
        Ok(self.decode::<Findings>(0)?.foreign)
    }

    /// The symlinks that have a protected name, or stand in for a folder above one.
    pub fn protected_links(&self) -> Result<Vec<RelPath>> {
        Ok(self.decode::<Findings>(0)?.protected_links)
    }

    /// Every folder, with whether its entries were listed.
    pub(crate) fn folders(&self) -> impl Iterator<Item = (RelPath, bool)> {
        (1..=self.count).filter_map(|slot| match self.decode(slot) {
            Ok((path, Seen::Folder { is_listed, .. })) => Some((path, is_listed)),
            _ => None,
        })
    }
}
