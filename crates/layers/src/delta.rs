//! A small layer that, above an earlier copy of a busy top layer, shows what that top layer does now.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandtree_files::{Kind, RelPath, Status, Tree};

use crate::sealing::{copy_leaf, create, finish_folder, is_gits_lock, manifest_of};
use crate::{MAX_DEPTH, Manifest, overlay};

/// Each fork copies the whole difference again, so beyond this many paths, or bytes, a new full copy is the better.
const MAX_PATHS: usize = 1000;
const MAX_BYTES: u64 = 8 << 20;

struct Delta<'a> {
    top: &'a Tree,
    copy: Tree,
    marks: Manifest,
    mapped: &'a BTreeSet<OsString>,
    /// `None` for a whiteout.
    paths: BTreeMap<RelPath, Option<Status>>,
    bytes: u64,
}

/// Makes the layer `to`, where the difference is small and plain. Gives whether it did. The rest is as for a copy.
pub fn copy_difference(top: &Tree, copy: &Path, to: &Path, mapped: &BTreeSet<OsString>) -> io::Result<bool> {
    let (Ok(marks), Ok(copy)) = (Manifest::load(&manifest_of(copy)), Tree::open(copy)) else { return Ok(false) };
    let mut delta = Delta { top, copy, marks, mapped, paths: BTreeMap::new(), bytes: 0 };
    if !delta.compare(&RelPath::root(), true, false)? {
        return Ok(false);
    }
    let to = create(to)?;
    for (path, status) in &delta.paths {
        match status {
            Some(status) if status.is_folder() => to.create_folder(path, 0o700)?,
            Some(status) => copy_leaf(top, &to, path, status)?,
            None => overlay::write_whiteout(&to, path)?,
        }
    }
    let folders = delta.paths.iter().rev().filter_map(|(path, status)| Some((path, status.filter(Status::is_folder)?)));
    for (path, status) in folders {
        finish_folder(&to, path, &status)?;
    }
    Ok(true)
}

impl Delta<'_> {
    /// Gives whether the difference is still small and plain. A folder that has begun to cover what is below is not.
    fn compare(&mut self, folder: &RelPath, is_in_copy: bool, is_covering: bool) -> io::Result<bool> {
        let mut gone = BTreeSet::from_iter(if is_in_copy { self.copy.names(folder)? } else { Vec::new() });
        for (name, status) in self.top.list(folder)? {
            let (path, is_whiteout) = (folder.join(name.as_bytes()), overlay::is_whiteout(&status));
            if is_gits_lock(&path) || (status.kind == Kind::Special && (is_covering || !is_whiteout)) {
                continue;
            }
            let was_there = gone.remove(&name);
            if status.is_folder() {
                let old = self.copy.status(&path)?;
                let was_folder = old.is_some_and(|old| old.is_folder());
                let covers = is_covering || overlay::is_opaque(self.top, &path)?;
                let covered =
                    is_covering || if was_folder { overlay::is_opaque(&self.copy, &path)? } else { was_there };
                let count = self.paths.len();
                if covers != covered
                    || path.components().count() > MAX_DEPTH
                    || !self.compare(&path, was_folder, covers)?
                {
                    return Ok(false);
                }
                if self.paths.len() > count
                    || !was_folder
                    || old.is_some_and(|old| (old.mode, old.owner) != (status.mode, status.owner))
                {
                    self.paths.insert(path, Some(status));
                }
            } else if is_whiteout {
                let is_old = self.copy.status(&path)?.is_some_and(|old| overlay::is_whiteout(&old));
                self.paths.extend((!is_old).then_some((path, None)));
            } else if self.mapped.contains(&name) || !self.marks.find(&path).is_some_and(|mark| mark.fits(&status)) {
                self.bytes += status.size;
                self.paths.insert(path, Some(status));
            }
        }
        self.paths.extend(gone.iter().map(|name| (folder.join(name.as_bytes()), None)));
        Ok(self.paths.len() <= MAX_PATHS && self.bytes <= MAX_BYTES)
    }
}
