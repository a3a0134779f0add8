//! Reads what is at a path into a [`State`].

use std::io::{self, Read};

use sandtree_files::{ByteString, Digest, Kind, RelPath, Status, Tree};

use crate::{State, is_in_git_folder};

/// The largest file whose contents are kept.
pub const MAX_KEPT: u64 = 16 << 20;

/// The largest file that is hashed. A sparse one could otherwise hold up its call for hours.
pub const MAX_HASHED: u64 = 256 << 20;

/// A state, with the bytes of a file that is small enough to keep.
pub(crate) type Described = (State, Option<Vec<u8>>);

pub(crate) fn is_git_index(path: &RelPath) -> bool {
    path.name() == "index" && is_in_git_folder(path)
}

/// git rewrites its index whenever it looks at the files, so that is hashed by what it stages.
pub(crate) fn hash(path: &RelPath, bytes: &[u8]) -> Digest {
    is_git_index(path).then(|| sandtree_git::staged_digest(bytes)).flatten().unwrap_or_else(|| Digest::of(bytes))
}

pub(crate) fn identity(status: &Status) -> Option<(u64, i64)> {
    Some((status.inode, status.born?))
}

/// A file that the sandbox cannot read gets no hash.
pub(crate) fn describe(tree: &Tree, path: &RelPath, status: &Status, is_hashed: bool) -> Option<Described> {
    let mode = status.mode & 0o777;
    let read = || {
        let mut file = tree.open_file(path)?.take(status.size);
        let (hash, size, bytes) = if status.size > MAX_KEPT {
            Digest::of_reader(file).map(|(hash, size)| (hash, size, None))?
        } else {
            let mut bytes = Vec::with_capacity(status.size as usize);
            file.read_to_end(&mut bytes)?;
            (hash(path, &bytes), bytes.len() as u64, Some(bytes))
        };
        io::Result::Ok((State::File { mode, size, hash: Some(hash), modified: None, identity: None }, bytes))
    };
    let unhashed = (
        State::File {
            mode,
            size: status.size,
            hash: None,
            modified: Some(status.modified),
            identity: identity(status),
        },
        None,
    );
    match status.kind {
        Kind::Folder => Some((State::Folder { mode }, None)),
        Kind::Symlink => Some((State::Symlink { target: ByteString(tree.read_link(path).ok()?) }, None)),
        Kind::File if is_hashed && status.size <= MAX_HASHED && !status.is_closed_to_plain_root() => {
            Some(read().unwrap_or(unhashed))
        }
        Kind::File => Some(unhashed),
        Kind::Special => None,
    }
}

/// Whether the file at `path` has the contents that `state` describes, and the sandbox may read it.
pub(crate) fn holds(tree: &Tree, path: &RelPath, status: &Status, state: &State) -> bool {
    !status.is_closed_to_plain_root()
        && describe(tree, path, status, state.hash().is_some()).is_some_and(|(found, _)| found.has_contents_of(state))
}

/// A layer, or the base, that still has the file that `state` describes.
pub(crate) fn holder(below: &crate::Below, path: &RelPath, state: &State) -> Option<(std::rc::Rc<Tree>, Status)> {
    let mut trees = below.layers.trees().iter().chain([&below.base]).filter(|_| below.bars.on(path).is_none());
    trees.find_map(|tree| {
        let status = tree.status(path).ok()??;
        holds(tree, path, &status, state).then(|| (tree.clone(), status))
    })
}
