//! The files of a sandbox's other users, which on the host are not the user's.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::AtFlags;
use rustix::process::{getegid, geteuid};
use sandtree_backends::Zone;
use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Tree};
use sandtree_layers::MAX_DEPTH;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Sandbox;

/// Calls `visit` with each path in `top` that has another owner or group, until that gives `false`.
fn each_foreign(top: &Tree, visit: &mut dyn FnMut(&RelPath) -> bool) {
    let (own, mut pending) = ((geteuid().as_raw(), getegid().as_raw()), vec![RelPath::root()]);
    while let Some(folder) = pending.pop() {
        for (name, status) in top.list(&folder).unwrap_or_default() {
            let path = folder.join(name.as_bytes());
            if status.owner != own && !status.is_null_device && !visit(&path) {
                return;
            }
            pending.extend((status.is_folder() && path.components().count() <= MAX_DEPTH).then_some(path));
        }
    }
}

impl Sandbox<'_> {
    fn subordinate(&self) -> Option<sandtree_backends::ids::Subordinate> {
        self.record.view.image.as_ref()?.subordinate
    }

    /// Runs `work` where it can read and give away the files of all the sandbox's users. It has no descriptor of ours.
    pub(crate) fn as_owner<T: Serialize + DeserializeOwned>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.subordinate() {
            Some(ids) => ids.as_owner(&[], work),
            None => work(),
        }
    }

    /// Gives the sandbox's own user all that others have made in the workspace, so that it can be read and merged.
    ///
    /// That goes through the workspace's `mount`, which would otherwise go on showing the old owners.
    pub(crate) fn reclaim_workspace(&self, mount: BorrowedFd) -> Result<()> {
        let Some(ids) = self.subordinate() else { return Ok(()) };
        let (mut has_any, action) = (false, || "take over the files of other users in the workspace");
        let open = || Tree::open(&Zone::Workspace.in_layer(&self.top()));
        each_foreign(&open().doing(action)?, &mut |_| std::mem::replace(&mut has_any, true));
        let take = || {
            let (inside, owner) = (Tree::from(mount.try_clone_to_owned()?), (Some(geteuid()), Some(getegid())));
            let give = |at: BorrowedFd, name: &std::ffi::OsStr| {
                Ok(rustix::fs::chownat(at, name, owner.0, owner.1, AtFlags::SYMLINK_NOFOLLOW)?)
            };
            // One that has gone meanwhile needs no owner.
            each_foreign(&open()?, &mut |path| inside.at(path, give).map_or(true, |()| true));
            io::Result::Ok(())
        };
        if has_any { ids.as_owner(&[mount.as_raw_fd()], || take().doing(action)) } else { Ok(()) }
    }
}
