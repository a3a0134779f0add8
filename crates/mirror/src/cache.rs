//! Content that the far side has seen, shared by its sites with no lock.
//!
//! Nothing in it is trusted: content is copied out, never linked, and verified on the way. It is only a saving, so
//! nothing fails because it does. It can be over its cap during a transfer, and by a sixteenth for each site.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::change::Time;
use crate::content::Content;
use crate::dir::{Dir, weight_of};

/// The least that a file takes on disk.
pub const BLOCK: u64 = 4096;

pub struct Cache {
    dir: Dir,
    cap: u64,
    /// The name under which this site writes, until a file is whole.
    draft: Vec<u8>,
    /// What has been added since it was last measured, if it has been.
    added: Option<u64>,
    grew: bool,
}

impl Cache {
    pub fn open(path: &Path, cap: u64) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let mut random = [0; 16];
        getrandom(&mut random, GetRandomFlags::empty())?;
        let draft = format!("draft-{:x}", u128::from_le_bytes(random)).into_bytes();
        Ok(Self { dir: Dir::open(path)?, cap, draft, added: None, grew: false })
    }

    /// The caller verifies it, and calls `keep` with the right content if it was damaged.
    pub fn find(&self, content: Content) -> Option<File> {
        let (file, _) = self.dir.read(&content.name()).ok()?;
        let _ = fs::futimens(&file, &Time::now().as_mtime());
        Some(file)
    }

    pub fn keep(&mut self, content: Content, from: &File) {
        // One file must not push out all the others.
        if content.weight > self.cap / 2 {
            return;
        }
        if self.add(content, from).is_err() {
            let _ = self.dir.remove(&self.draft);
        }
        self.grew = true;
        self.added = self.added.map(|added| added + content.weight.next_multiple_of(BLOCK));
    }

    fn add(&self, content: Content, from: &File) -> io::Result<()> {
        let file = self.dir.create(&self.draft)?;
        if !content.copy_verified(from, &file)? {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // The file system's own clock is too coarse to tell which is older.
        fs::futimens(&file, &Time::now().as_mtime())?;
        Ok(fs::renameat(&self.dir, &self.draft, &self.dir, content.name())?)
    }

    /// Removes what has gone unused for longest. It has to look at every file, so it waits until that is worth it.
    pub fn trim(&mut self) {
        if !self.grew || self.added.is_some_and(|added| added < self.cap / 16) {
            return;
        }
        self.added = Some(0);
        let measure = |name: Vec<u8>| {
            let stat = self.dir.stat(&name).ok()?;
            Some((Time::modified(&stat), weight_of(&stat).next_multiple_of(BLOCK), name))
        };
        let ours = |name: &Vec<u8>| name.starts_with(b"draft-") || blake3::Hash::from_hex(name).is_ok();
        let mut files: Vec<_> = self.dir.names().into_iter().flatten().filter(ours).filter_map(measure).collect();
        files.sort_unstable();
        let mut total = 0_u64;
        for (_, size, name) in files.iter().rev() {
            total = total.saturating_add(*size);
            if total > self.cap {
                let _ = fs::unlinkat(&self.dir, name, AtFlags::empty());
            }
        }
    }
}
