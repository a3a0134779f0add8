//! Makes new layers for forks to share: one out of several, and a copy of one that is in use.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Gid, Uid};
use rustix::io::Errno;
use sandtree_files::{Kind, Progress, RelPath, Stamp, Status, Tree, copy_contents, fd_path};

use crate::copying::set_time;
use crate::manifest::{Manifest, Mark};
use crate::{MAX_DEPTH, Stack, overlay};

/// Puts the file at a path of the first tree into the second.
type Place<'a> = &'a mut dyn FnMut(&Tree, &Tree, &RelPath, &Status) -> io::Result<()>;

fn rebuild(stack: &Stack, to: &Tree, folder: &RelPath, was_covering: bool, place: Place) -> io::Result<()> {
    if folder.components().count() > 2 * MAX_DEPTH {
        let start = folder.ancestors().nth(3).unwrap_or_default();
        return Err(io::Error::other(format!("its folders are nested too deeply in {start}")));
    }
    let (entries, is_covering) = stack.list(folder)?;
    if is_covering && !was_covering {
        overlay::make_opaque(&fd_path(rustix::fd::AsFd::as_fd(&to.handle(folder)?)))?;
    }
    for (name, (tree, status)) in entries {
        let path = folder.join(name.as_bytes());
        if status.is_folder() {
            to.create_folder(&path, 0o700)?;
            rebuild(stack, to, &path, is_covering, place)?;
            finish_folder(to, &path, &status)?;
        } else if !overlay::is_whiteout(&status) {
            place(&tree, to, &path, &status)?;
        } else if !is_covering {
            overlay::write_whiteout(to, &path)?;
        }
    }
    Ok(())
}

fn link(from: &Tree, to: &Tree, path: &RelPath) -> io::Result<()> {
    from.at(path, |from, name| to.at(path, |to, _| Ok(rustix::fs::linkat(from, name, to, name, AtFlags::empty())?)))
}

pub(crate) fn create(folder: &Path) -> io::Result<Tree> {
    fs::create_dir(folder).and_then(|()| Tree::open(folder))
}

/// Makes the layer `to` show what the sealed `stack` does. Its files are hard links.
pub fn flatten(stack: &Stack, to: &Path, progress: &dyn Progress) -> io::Result<()> {
    rebuild(stack, &create(to)?, &RelPath::root(), false, &mut |from, to, path, _| {
        progress.advance("compacting layers");
        link(from, to, path)
    })
}

/// Whether git holds this for a command, which will not be running in the copy.
pub(crate) fn is_gits_lock(path: &RelPath) -> bool {
    let is_git = |name: &[u8]| name == b".git";
    path.as_bytes().ends_with(b".lock") && (path.components().any(is_git) || path.as_bytes().starts_with(b"at-"))
}

/// Keeps open the folder that it was last asked about, since files come a folder at a time.
#[derive(Default)]
struct Cursor(Option<(RelPath, Tree)>);

impl Cursor {
    fn holder(&mut self, tree: &Tree, path: &RelPath) -> io::Result<&Tree> {
        let folder = path.parent();
        let open = match self.0.take() {
            Some(open) if open.0 == folder => open,
            _ => (folder.clone(), tree.in_folder(&folder, |handle| handle.try_clone_to_owned())?.into()),
        };
        Ok(&self.0.insert(open).1)
    }
}

/// Where a copy's manifest is. It holds only for as long as the top layer is the same one.
pub fn manifest_of(copy: &Path) -> PathBuf {
    copy.with_added_extension("manifest")
}

pub(crate) fn copy_leaf(from: &Tree, to: &Tree, path: &RelPath, status: &Status) -> io::Result<()> {
    match status.kind {
        Kind::Symlink => to.create_link(path, &from.read_link(path)?)?,
        _ => copy_contents(&from.open_file(path)?, &to.create_file(path, status.mode)?)?,
    }
    keep_owner(to, path, status).and_then(|()| set_time(to, path, status))
}

/// For when all is in it.
pub(crate) fn finish_folder(to: &Tree, path: &RelPath, like: &Status) -> io::Result<()> {
    keep_owner(to, path, like).and_then(|()| to.set_mode(path, like.mode)).and_then(|()| set_time(to, path, like))
}

/// As far as this process may give files away.
fn keep_owner(to: &Tree, path: &RelPath, like: &Status) -> io::Result<()> {
    if !crate::is_foreign(like) && like.owner.0 != 0 {
        return Ok(());
    }
    let (uid, gid) = (Some(Uid::from_raw(like.owner.0)), Some(Gid::from_raw(like.owner.1)));
    to.at(path, |folder, name| match rustix::fs::chownat(folder, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::PERM | Errno::INVAL) => Ok(()),
        given => Ok(given?),
    })
}

/// Makes the layer `to` show what the sealed layer `from` does, with the owner that `owner_of` gives for each path.
/// A file that keeps its owner is a hard link.
pub fn reown(from: Tree, to: &Path, owner_of: &dyn Fn(&RelPath) -> (u32, u32)) -> io::Result<()> {
    let to = create(to)?;
    rebuild(&Stack::new([from]), &to, &RelPath::root(), false, &mut |from, to, path, status| match owner_of(path) {
        owner if owner == status.owner || status.kind == Kind::Special => link(from, to, path),
        owner => copy_leaf(from, to, path, &Status { owner, ..*status }),
    })?;
    let mut pending = vec![RelPath::root()];
    while let Some(folder) = pending.pop() {
        for (name, status) in to.list(&folder)?.into_iter().filter(|(_, status)| status.is_folder()) {
            let path = folder.join(name.as_bytes());
            keep_owner(&to, &path, &Status { owner: owner_of(&path), ..status })?;
            pending.push(path);
        }
    }
    Ok(())
}

/// Copies the layer `top`, whose writers are paused, to `to`, with a manifest beside it.
///
/// What has not changed since the `earlier` such copy is linked from there. A write through a mapping need not change
/// a ctime, so a file with one of the names in `mapped` always counts as changed.
pub fn copy_top(
    top: Tree,
    to: &Path,
    earlier: Option<&Path>,
    mapped: &BTreeSet<OsString>,
    progress: &dyn Progress,
) -> io::Result<()> {
    let earlier = earlier.and_then(|layer| Some((Tree::open(layer).ok()?, Manifest::load(&manifest_of(layer)).ok()?)));
    let (began, mut marks) = (Stamp::now()?, Vec::new());
    let [mut in_top, mut in_copy, mut in_earlier] = <[Cursor; 3]>::default();
    rebuild(&Stack::new([top]), &create(to)?, &RelPath::root(), false, &mut |from, to, path, status| {
        progress.advance("copying the sandbox's files");
        if is_gits_lock(path) || status.kind == Kind::Special {
            return Ok(());
        }
        let is_settled = began.follows(status) && !mapped.contains(path.name());
        marks.extend(is_settled.then(|| (path.clone(), Mark::of(status, true))));
        let same =
            earlier.as_ref().filter(|(_, marks)| is_settled && marks.find(path).is_some_and(|mark| mark.fits(status)));
        let (to, name) = (in_copy.holder(to, path)?, &RelPath::root().join(path.name().as_bytes()));
        if same.is_some_and(|(layer, _)| in_earlier.holder(layer, path).and_then(|from| link(from, to, name)).is_ok()) {
            return Ok(());
        }
        copy_leaf(in_top.holder(from, path)?, to, name, status)
    })?;
    Manifest(marks).save(&manifest_of(to))
}
