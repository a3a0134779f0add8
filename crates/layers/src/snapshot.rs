//! Tells whether a project has changed between two moments, without reading its files.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use sandtree_error::Result;
use sandtree_files::{Progress, RelPath};
use sandtree_git::Ignores;
use sandtree_policy::protected::is_dot_git;

use crate::{MAX_DEPTH, Origin};

/// Each path that is not ignored, with its inode and, for all but folders, its ctime.
pub fn snapshot(origin: &Origin, progress: &dyn Progress) -> Result<BTreeSet<(RelPath, u64, i64)>> {
    let mut ignores = Ignores::new(&origin.tree, origin.repositories, origin.user);
    let mut seen = BTreeSet::new();
    let mut pending = vec![RelPath::root()];
    while let Some(folder) = pending.pop() {
        for (name, status) in origin.tree.list(&folder).unwrap_or_default() {
            let path = folder.join(name.as_bytes());
            progress.advance("looking over the project");
            if is_dot_git(name.as_bytes()) || ignores.is_ignored(&path, status.is_folder())? {
                continue;
            }
            if status.is_folder() && path.components().count() <= MAX_DEPTH {
                pending.push(path.clone());
            }
            seen.insert((path, status.inode, if status.is_folder() { 0 } else { status.changed }));
        }
    }
    Ok(seen)
}
