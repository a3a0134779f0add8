//! A folder's whole contents as a value, to compare.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandtree_files::ByteString;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Folder { mode: u32 },
    File { mode: u32, bytes: ByteString },
    Symlink(PathBuf),
    Special,
}

pub type Snapshot = BTreeMap<PathBuf, Node>;

/// All below `top`, by relative path, apart from the entries of `top` that `skip` names.
pub fn snapshot(top: &Path, skip: &[&str]) -> Snapshot {
    let mut nodes = Snapshot::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(top.join(&folder)).unwrap().map(Result::unwrap) {
            let (path, metadata) = (folder.join(entry.file_name()), entry.metadata().unwrap());
            let mode = metadata.permissions().mode() & 0o7777;
            let node = match metadata.file_type() {
                _ if skip.iter().any(|name| path == Path::new(name)) => continue,
                kind if kind.is_dir() => Node::Folder { mode },
                kind if kind.is_file() => Node::File { mode, bytes: ByteString(fs::read(entry.path()).unwrap()) },
                kind if kind.is_symlink() => Node::Symlink(fs::read_link(entry.path()).unwrap()),
                _ => Node::Special,
            };
            pending.extend(metadata.is_dir().then(|| path.clone()));
            nodes.insert(path, node);
        }
    }
    nodes
}
