//! Folders that have mounts below them, which a rootless overlay refuses as a lower layer.
//!
//! Such a folder is copied for each start, and each mount in it gets an overlay of its own; so links and renames fail
//! across exactly the same lines as on the host. To bound the copy, a large subfolder gets its own overlay too.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags};
use sandtree_error::{Context, Result};
use sandtree_files::{Kind, RelPath, Tree, copy_tree, optional};
use sandtree_layers::overlay;

use super::plan::{Overlay, Places};

/// What may be copied for one folder, in bytes. Each file counts as at least [`FILE_COST`].
const BUDGET: u64 = 256 << 20;
const FILE_COST: u64 = 32 << 10;

/// The mount points of this process's mount namespace. Reading them touches none.
pub(super) fn host_mounts() -> Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo").doing(|| "read /proc/self/mountinfo")?;
    Ok(table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4))
        .map(unescape)
        .collect())
}

/// The kernel writes space, tab, newline and backslash as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0u8, |value, digit| value.wrapping_mul(8).wrapping_add(digit & 7)));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

pub(super) fn below(mounts: &[PathBuf], folder: &Path) -> Vec<RelPath> {
    mounts.iter().filter_map(|mount| RelPath::below(folder, mount)).filter(|place| !place.is_root()).collect()
}

pub(super) struct Split {
    folder: PathBuf,
    copy: PathBuf,
    /// The folders on the way to a mount, outermost first.
    spine: Vec<RelPath>,
    copied: Vec<RelPath>,
    /// The folders that get an overlay of their own.
    pub(super) mounted: Vec<RelPath>,
}

impl Split {
    pub(super) fn new(
        folder: &Path,
        copy: PathBuf,
        mounts: &[RelPath],
        (places, above): (&Places, &Overlay),
    ) -> io::Result<Self> {
        let mut split =
            Self { folder: folder.into(), copy, spine: vec![RelPath::root()], copied: Vec::new(), mounted: Vec::new() };
        let host = Tree::open(folder)?;
        let mut sized = Vec::new();
        let mut next = 0;
        while let Some(parent) = split.spine.get(next).cloned() {
            next += 1;
            for (name, status) in host.list(&parent)? {
                let path = parent.join(name.as_bytes());
                if !is_visible(&path, places, above)? {
                } else if !status.is_folder() {
                    // No stand-in is made for what cannot be read, since it could be merged over the real file.
                    split.copied.extend(can_copy(&host, &path, status.kind).then_some(path));
                } else if mounts.contains(&path) {
                    split.mounted.push(path);
                } else if mounts.iter().chain(&above.hidden).any(|inner| inner.is_within(&path)) {
                    split.spine.push(path);
                } else {
                    sized.push((cost(&host, &path, BUDGET), path));
                }
            }
        }
        sized.sort();
        let mut spent = 0u64;
        for (cost, path) in sized {
            spent = spent.saturating_add(cost);
            if spent <= BUDGET { split.copied.push(path) } else { split.mounted.push(path) }
        }
        Ok(split)
    }

    pub(super) fn make_copy(&self) -> io::Result<()> {
        let places = |path: &RelPath| (path.under(&self.folder), path.under(&self.copy));
        let folders = || self.spine.iter().chain(&self.mounted).map(places);
        folders().try_for_each(|(_, to)| fs::create_dir(to))?;
        self.copied.iter().map(places).try_for_each(|(from, to)| copy_tree(&from, &to))?;
        folders().rev().try_for_each(|(from, to)| fs::set_permissions(to, from.metadata()?.permissions()))
    }
}

/// Whether the layers above let the host's `path` show.
fn is_visible(path: &RelPath, places: &Places, above: &Overlay) -> io::Result<bool> {
    let lowers = above.lowers.iter().map(|lower| (lower.as_path(), path.clone()));
    let layers = lowers.chain(
        places.sealed.iter().chain([&places.top]).map(|layer| (layer.as_path(), above.upper.join(path.as_bytes()))),
    );
    for (layer, path) in layers {
        if let Some(layer) = optional(Tree::open(layer))?
            && !overlay::shows_through(&layer, &path)?
        {
            return Ok(false);
        }
    }
    Ok(!above.hidden.contains(path))
}

fn can_copy(host: &Tree, path: &RelPath, kind: Kind) -> bool {
    let access = match kind {
        Kind::Folder => Access::READ_OK | Access::EXEC_OK,
        Kind::File => Access::READ_OK,
        Kind::Symlink | Kind::Special => return true,
    };
    rustix::fs::accessat(host, path.as_path(), access, AtFlags::EACCESS).is_ok()
}

/// What copying `folder` would cost, counted only until that passes `limit`. What cannot be read is over any limit.
fn cost(host: &Tree, folder: &RelPath, limit: u64) -> u64 {
    let Some(Ok(entries)) = can_copy(host, folder, Kind::Folder).then(|| host.list(folder)) else { return u64::MAX };
    let mut total = FILE_COST;
    for (name, status) in entries {
        if total > limit {
            break;
        }
        let path = folder.join(name.as_bytes());
        total = total.saturating_add(match status.kind {
            Kind::Folder => cost(host, &path, limit - total),
            _ if can_copy(host, &path, status.kind) => status.size.max(FILE_COST),
            _ => u64::MAX,
        });
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_read_with_their_odd_bytes() {
        assert_eq!(unescape(br"/a\040b\012\134c"), Path::new("/a b\n\\c"));
    }
}
