//! Builds the sandbox's root in its new mount namespace, and moves into it.
//!
//! The root is a small tmpfs that holds only mount points. No mount point is made in a host folder, and none is
//! reached through a symlink, since a sandbox that ran before has shaped its own layers.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::mount::{self, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use sandtree_error::{Context, Result};
use sandtree_files::{Kind, RelPath, Tree, fd_path};
use sandtree_layers::overlay;
use sandtree_policy::folders::TEMPORARY;
use sandtree_sys::mount::{Reach, restrict};

use super::plan::{Mount, Overlay, Plan, Source};
use super::{diagnose, identity};
use crate::Zone;

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY.union(MountAttrFlags::MOUNT_ATTR_NOSUID);
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// A process whose root is the sandbox's.
pub(super) struct Rooted {
    /// The file system contexts of the workspace's overlays, by which the keeper refreshes them.
    pub workspace: Vec<OwnedFd>,
}

struct Builder<'a> {
    plan: &'a Plan,
    /// A tmpfs for the root's skeleton and for all else that is needed on the way. It is detached at the end.
    scratch: Tree,
    /// How many names in `scratch` have been handed out.
    names: usize,
    /// How many work folders have been used.
    overlays: usize,
    disowned: HashMap<PathBuf, OwnedFd>,
    workspace: Vec<OwnedFd>,
}

fn place(path: &str) -> RelPath {
    RelPath::root().join(path)
}

/// Where the absolute `path` is below `top`, a folder of the scratch.
fn inside(top: &str, path: &Path) -> io::Result<RelPath> {
    let relative = RelPath::below(Path::new("/"), path).ok_or_else(|| io::Error::other("the path is not plain"))?;
    Ok(place(top).join(relative.as_bytes()))
}

impl Plan {
    /// The private zone's overlay. Its lower layer is the root's skeleton.
    fn private(&self) -> Overlay {
        Overlay { upper: (Zone::Private.in_layer(&self.places.top), RelPath::root()), ..Overlay::default() }
    }

    /// Makes the folders that the overlays need on the host. This runs in the keeper, beside the other set-up.
    pub(super) fn prepare(&self) -> io::Result<()> {
        std::fs::create_dir(&self.places.work)?;
        self.splits.iter().try_for_each(super::spine::Split::make_copy)?;
        let mounted = self.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Overlay(overlay) => Some(overlay),
            _ => None,
        });
        let top = Tree::open(&self.places.top)?;
        for (number, overlay) in [&self.private()].into_iter().chain(&self.tools).chain(mounted).enumerate() {
            std::fs::create_dir(self.places.work.join(number.to_string()))?;
            let zone = RelPath::root().join(overlay.upper.0.file_name().unwrap_or_default().as_bytes());
            let upper = zone.join(overlay.upper.1.as_bytes());
            // An upper folder gives its mode to the folder inside, so it starts with the host's.
            let mut like = overlay.lowers.last().map(PathBuf::as_path);
            let mut missing = Vec::new();
            for path in [upper.clone()].into_iter().chain(upper.ancestors().rev()) {
                if top.status(&path)?.is_none() {
                    missing.push((
                        path,
                        like.and_then(|folder| rustix::fs::stat(folder).ok())
                            .map_or(0o755, |stat| stat.st_mode & 0o777),
                    ));
                }
                like = like.and_then(Path::parent);
            }
            for (path, mode) in missing.iter().rev() {
                top.create_folder(path, *mode)?;
            }
        }
        Ok(())
    }

    pub(super) fn enter_root(&self, disowned: HashMap<PathBuf, OwnedFd>) -> Result<Rooted> {
        let scratch = || {
            mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            mount::mount("sandtree", &self.places.scratch, "tmpfs", PLAIN, c"mode=755")?;
            Tree::open(&self.places.scratch)
        };
        let scratch = scratch().map_err(|cause| diagnose::namespaces(&cause))?;
        let mut builder = Builder { plan: self, scratch, names: 0, overlays: 0, disowned, workspace: Vec::new() };
        builder.make_skeleton().doing(|| "lay out the sandbox's root")?;
        builder.mount_shared_overlays()?;
        builder.attach(&place("root"), &place("root")).doing(|| "mount the sandbox's root")?;
        for mount in &self.mounts {
            builder.mount(mount).map_err(|cause| diagnose::mount(mount, &cause))?;
        }
        builder.pivot().doing(|| "enter the sandbox's root")?;
        Ok(Rooted { workspace: builder.workspace })
    }
}

impl Builder<'_> {
    fn make_skeleton(&self) -> io::Result<()> {
        let Plan { home, mounts, links, home_files, .. } = self.plan;
        for folder in TEMPORARY.iter().map(Path::new) {
            self.make_folder(&inside("root", folder)?, 0o1777)?;
        }
        self.make_folder(&inside("root", home)?, 0o700)?;
        for (file, bytes) in home_files {
            self.make_file(&inside("root", file)?, 0o644, bytes)?;
        }
        for (number, mount) in mounts.iter().enumerate() {
            // Below a folder of the host, the mount point is the host's own.
            let nearest = mounts[..number].iter().rfind(|outer| mount.target.starts_with(&outer.target));
            if nearest.is_none_or(|outer| matches!(outer.source, Source::Private)) {
                let target = inside("root", &mount.target)?;
                if mount.is_folder() {
                    self.scratch.create_folders(&target, 0o755)?
                } else {
                    self.make_file(&target, 0, b"")?
                }
            }
        }
        for (link, target) in links {
            // A link that cannot be made is one whose place something else in the view has taken.
            let Ok(link) = inside("root", link) else { continue };
            let _ = self
                .scratch
                .create_folders(&link.parent(), 0o755)
                .and_then(|()| self.scratch.create_link(&link, target.as_os_str().as_bytes()));
        }
        Ok(())
    }

    fn make_folder(&self, path: &RelPath, mode: u32) -> io::Result<()> {
        self.scratch.create_folders(&path.parent(), 0o755)?;
        self.scratch.create_folders(path, mode)
    }

    fn make_file(&self, path: &RelPath, mode: u32, bytes: &[u8]) -> io::Result<()> {
        self.scratch.create_folders(&path.parent(), 0o755)?;
        self.scratch.create_file(path, mode)?.write_all(bytes)
    }

    fn fresh_name(&mut self) -> RelPath {
        self.names += 1;
        place(&self.names.to_string())
    }

    fn mount_shared_overlays(&mut self) -> Result<()> {
        let private = Overlay { lowers: vec![self.plan.places.scratch.join("root")], ..self.plan.private() };
        for (name, overlay) in
            [("private", &private)].into_iter().chain(self.plan.tools.iter().map(|tools| ("tools", tools)))
        {
            let mounted = self
                .scratch
                .create_folder(&place(name), 0o755)
                .and_then(|()| self.mount_overlay(overlay, &place(name)));
            mounted.map_err(|cause| diagnose::overlay(&self.plan.home, &cause))?;
        }
        Ok(())
    }

    fn mount(&mut self, Mount { target: path, source }: &Mount) -> io::Result<()> {
        let target = inside("root", path)?;
        let no_devices = READ_ONLY | MountAttrFlags::MOUNT_ATTR_NODEV;
        match source {
            Source::ReadOnly { host, .. } => match self.disowned.remove(path) {
                Some(mount) => self.move_to(mount, &target),
                None => self.bind(clone_mount(rustix::fs::CWD, host)?, no_devices, &target),
            },
            // Read-only stops `chmod`, which root could otherwise apply to the host's own node.
            Source::Device => self.bind(clone_mount(rustix::fs::CWD, path)?, READ_ONLY, &target),
            Source::Private => self.attach(&inside("private", path)?, &target),
            Source::Tools(folder) => self.attach(&place("tools").join(folder.as_bytes()), &target),
            Source::Overlay(overlay) => {
                self.mount_overlay(overlay, &target)?;
                if path.starts_with(&self.plan.project) {
                    let flags = mount::FsPickFlags::FSPICK_CLOEXEC | mount::FsPickFlags::FSPICK_EMPTY_PATH;
                    self.workspace.push(mount::fspick(self.scratch.handle(&target)?, "", flags)?);
                }
                Ok(())
            }
            Source::File(bytes) => {
                let file = self.fresh_name();
                self.make_file(&file, 0o644, bytes)?;
                self.bind(self.clone_from(&file)?, no_devices, &target)
            }
            Source::Cover(kind) => self.cover(*kind, &target),
            Source::Proc => self.mount_proc(&target),
            Source::Terminals => self.mount_new(
                "devpts",
                MountFlags::NOSUID | MountFlags::NOEXEC,
                c"newinstance,ptmxmode=0666,mode=0620",
                &target,
            ),
            Source::SharedMemory => {
                let folder = self.fresh_name();
                self.scratch.create_folder(&folder, 0o1777)?;
                self.attach(&folder, &target)
            }
        }
    }

    /// Much of `/proc` goes by uid alone, so root gets it read-only, and without what only root can read.
    fn mount_proc(&mut self, target: &RelPath) -> io::Result<()> {
        let flags = if self.plan.is_root { PLAIN | MountFlags::RDONLY } else { PLAIN };
        self.mount_new("proc", flags | MountFlags::NOEXEC, c"", target)?;
        let secrets = if self.plan.is_root { identity::secrets_in_proc(&self.scratch, target)? } else { Vec::new() };
        secrets.iter().try_for_each(|(path, kind)| self.cover(*kind, path))
    }

    fn cover(&mut self, kind: Kind, target: &RelPath) -> io::Result<()> {
        let blank = self.fresh_name();
        if kind == Kind::Folder {
            self.scratch.create_folder(&blank, 0)?
        } else {
            drop(self.scratch.create_file(&blank, 0)?)
        }
        self.bind(self.clone_from(&blank)?, READ_ONLY, target)
    }

    fn mount_overlay(&mut self, overlay: &Overlay, target: &RelPath) -> io::Result<()> {
        let mut lowers = Vec::from_iter(self.make_mask(overlay)?);
        for lower in &overlay.lowers {
            lowers.push(Tree::open(lower)?.as_fd().try_clone_to_owned()?);
        }
        let upper = Tree::open(&overlay.upper.0)?.handle(&overlay.upper.1)?;
        let work = Tree::open(&self.plan.places.work.join(self.overlays.to_string()))?;
        self.overlays += 1;
        let options =
            overlay::mount_options(&lowers.iter().map(AsFd::as_fd).collect::<Vec<_>>(), upper.as_fd(), work.as_fd())?;
        self.mount_new("overlay", PLAIN, &options, target)
    }

    /// A layer of whiteouts. Unlike a mount over a file, it also hides what the host later makes or replaces.
    fn make_mask(&mut self, overlay: &Overlay) -> io::Result<Option<OwnedFd>> {
        if overlay.hidden.is_empty() && overlay.replaced.is_empty() {
            return Ok(None);
        }
        let mask = self.fresh_name();
        for path in overlay.hidden.iter().map(|path| mask.join(path.as_bytes())) {
            self.scratch.create_folders(&path.parent(), 0o755)?;
            overlay::write_whiteout(&self.scratch, &path)?;
        }
        for (path, bytes) in &overlay.replaced {
            self.make_file(&mask.join(path.as_bytes()), 0o644, bytes)?;
        }
        self.scratch.handle(&mask).map(Some)
    }

    fn mount_new(&self, kind: &str, flags: MountFlags, options: &std::ffi::CStr, target: &RelPath) -> io::Result<()> {
        let point = self.scratch.in_folder(target, |folder| folder.try_clone_to_owned())?;
        Ok(mount::mount(kind, fd_path(point.as_fd()), kind, flags, options)?)
    }

    fn clone_from(&self, source: &RelPath) -> io::Result<OwnedFd> {
        clone_mount(self.scratch.handle(source)?.as_fd(), Path::new(""))
    }

    /// Shows `source` at `target` as it is.
    fn attach(&self, source: &RelPath, target: &RelPath) -> io::Result<()> {
        self.move_to(self.clone_from(source)?, target)
    }

    fn bind(&self, mount: OwnedFd, flags: MountAttrFlags, target: &RelPath) -> io::Result<()> {
        restrict(mount.as_fd(), flags, Reach::Subtree, None)?;
        self.move_to(mount, target)
    }

    fn move_to(&self, mount: OwnedFd, target: &RelPath) -> io::Result<()> {
        let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(mount::move_mount(mount, "", self.scratch.handle(target)?, "", by_descriptor)?)
    }

    fn pivot(&self) -> io::Result<()> {
        let root = self.scratch.handle(&place("root"))?;
        restrict(root.as_fd(), READ_ONLY, Reach::ThisMount, None)?;
        rustix::process::fchdir(&root)?;
        // This stacks the old root on the new one, from where it is detached with every mount of the host's.
        rustix::process::pivot_root(".", ".")?;
        mount::unmount(".", mount::UnmountFlags::DETACH)?;
        rustix::process::umask(Mode::from_raw_mode(0o022));
        std::env::set_current_dir("/")
    }
}

/// A detached copy of the mount at `path`, with the mounts below it.
pub(super) fn clone_mount(from: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(from, path, flags | OpenTreeFlags::AT_EMPTY_PATH)?)
}
