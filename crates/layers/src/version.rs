//! One version of one path, and the way to its bytes.
//!
//! Bytes are checked against the digest each time they are fetched, so what a merge writes is what it looked at, even
//! while a sandbox or an editor is still writing.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, Digest, Kind, MAX_PLAIN, RelPath, Status, Tree, copy_contents};
use serde::{Deserialize, Serialize};

/// The largest file that is merged by line, and so the largest whose base is kept.
pub const MAX_TEXT: u64 = 16 << 20;

/// What is at a path. Modes are the nine permission bits: setuid, setgid and sticky never travel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    Absent,
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        size: u64,
        digest: Digest,
    },
    Symlink {
        target: ByteString,
    },
    /// A socket, FIFO or device, which a merge neither makes nor removes.
    Special,
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// Whether this is a file or a symlink.
    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Symlink { .. })
    }

    /// What is at `path` now.
    pub fn read(tree: &Tree, path: &RelPath) -> io::Result<Self> {
        Self::with_status(tree, path, tree.status(path)?.as_ref())
    }

    pub fn with_status(tree: &Tree, path: &RelPath, status: Option<&Status>) -> io::Result<Self> {
        let Some(status) = status else { return Ok(Self::Absent) };
        let mode = status.mode & 0o777;
        Ok(match status.kind {
            Kind::Folder => Self::Folder { mode },
            Kind::File => {
                Digest::of_file(&tree.open_file(path)?).map(|(digest, size)| Self::File { mode, size, digest })?
            }
            Kind::Symlink => Self::Symlink { target: ByteString(tree.read_link(path)?) },
            Kind::Special => Self::Special,
        })
    }
}

/// Where a file's bytes are.
#[derive(Clone)]
pub enum Content {
    /// It is no file, or its bytes were not kept.
    None,
    Tree(Rc<Tree>, RelPath),
    /// At this offset in a file of many.
    Packed(Rc<File>, u64),
    Memory(Rc<[u8]>),
}

#[derive(Clone)]
pub struct Version {
    pub entry: Entry,
    pub content: Content,
}

impl From<Entry> for Version {
    fn from(entry: Entry) -> Self {
        Self { entry, content: Content::None }
    }
}

impl Version {
    pub fn in_tree(tree: &Rc<Tree>, path: &RelPath, status: Option<&Status>) -> Result<Self> {
        let entry = Entry::with_status(tree, path, status).doing(|| format!("read {path}"))?;
        Ok(Self { entry, content: Content::Tree(tree.clone(), path.clone()) })
    }

    pub fn in_memory(mode: u32, bytes: Vec<u8>) -> Self {
        let entry = Entry::File { mode, size: bytes.len() as u64, digest: Digest::of(&bytes) };
        Self { entry, content: Content::Memory(bytes.into()) }
    }

    /// The same file with another mode.
    pub fn with_mode(mut self, new_mode: u32) -> Self {
        if let Entry::File { mode, .. } | Entry::Folder { mode } = &mut self.entry {
            *mode = new_mode;
        }
        self
    }

    /// A file's bytes, where they were kept undamaged and are no more than `limit` or [`MAX_PLAIN`]. `path` is for errors.
    pub fn bytes(&self, path: &RelPath, limit: u64) -> Result<Option<Vec<u8>>> {
        let Entry::File { size, digest, .. } = self.entry else { return Ok(None) };
        let mut bytes = Vec::new();
        match &self.content {
            _ if size > limit.min(MAX_PLAIN) => return Ok(None),
            Content::None => return Ok(None),
            Content::Memory(bytes) => return Ok(Some(bytes.to_vec())),
            Content::Tree(tree, at) => {
                bytes.reserve_exact(size as usize + 1);
                tree.open_file(at).and_then(|file| file.take(size + 1).read_to_end(&mut bytes)).map(drop)
            }
            Content::Packed(file, offset) => {
                bytes.resize(size as usize, 0);
                match file.read_exact_at(&mut bytes, *offset) {
                    Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
                    _ => return Ok((Digest::of(&bytes) == digest).then_some(bytes)),
                }
            }
        }
        .doing(|| format!("read {path}"))?;
        if Digest::of(&bytes) == digest { Ok(Some(bytes)) } else { Err(changed_meanwhile(path)) }
    }

    /// Fills the empty file `to` with this file's bytes.
    pub fn write_to(&self, path: &RelPath, mut to: &File) -> Result<()> {
        let action = || format!("write the new version of {path}");
        if let (Content::Tree(tree, at), Entry::File { size, digest, .. }) = (&self.content, &self.entry) {
            tree.open_file(at).and_then(|from| copy_contents(&from, to)).and_then(|()| to.rewind()).doing(action)?;
            let is_same = Digest::of_file(to).doing(action)? == (*digest, *size);
            return if is_same { Ok(()) } else { Err(changed_meanwhile(path)) };
        }
        let damaged =
            || Error::new("state_damaged", format!("the kept copy of {path} is damaged"), "nothing was written");
        let bytes = self.bytes(path, u64::MAX)?.ok_or_else(damaged)?;
        to.write_all(&bytes).doing(action)
    }
}

fn changed_meanwhile(path: &RelPath) -> Error {
    Error::new(
        "changed_meanwhile",
        format!("{path} changed while it was being read"),
        "nothing was written; try again, after `sandtree stop` if a process in the sandbox keeps writing it",
    )
}
