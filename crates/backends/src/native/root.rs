//! Builds the sandbox's root in its new mount namespace, and moves into it.
//!
//! The root is a small read-only folder of the [`Skeleton`] that holds only mount points, so none is ever made in a
//! folder of the host. The same folder is the lower layer of the private home and temporary folders.

mod overlays;
mod pristine;

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::mount::{self, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags};
use sandtree_error::{Context, Result};
use sandtree_files::{Kind, RelPath, Tree, fd_path, optional};
use sandtree_policy::folders::{SKILLS, TEMPORARY};
use sandtree_sys::mount::{Reach, restrict};

use self::overlays::write_mask;
use super::diagnose;
use super::plan::{Mount, Plan, Reader, Source};
use super::routes::open_real;
use super::skeleton::Skeleton;
use crate::view::{PRIVATE, Zone};

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY.union(MountAttrFlags::MOUNT_ATTR_NOSUID);
const WRITABLE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV.union(MountAttrFlags::MOUNT_ATTR_NOSUID);
const BY_DESCRIPTOR: MoveMountFlags =
    MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH.union(MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH);
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Folders of the skeleton: the shared overlay's own layer, which holds the root, and that overlay's mount point.
const LAYER: &str = "layer";
const SHARED: &str = "shared";

/// The mount point of the tools zone's overlay, where that is not the shared one.
const TOOLS: &str = "tools";

/// A process whose root is the sandbox's.
#[derive(Default)]
pub(super) struct Rooted {
    /// The workspace, through which a merge writes.
    pub project: Option<OwnedFd>,
    /// The file system contexts of the workspace's overlays, by which the keeper refreshes them.
    pub workspace: Vec<OwnedFd>,
    /// The same for the paths that the policy lets it read.
    pub grants: Vec<OwnedFd>,
    /// For a display on an image: the mount namespace that the browser's starts as.
    pub browsers: Option<OwnedFd>,
}

/// A root that is laid out, with nothing mounted in it yet.
pub(super) struct Builder<'a> {
    plan: &'a Plan,
    skeleton: Skeleton,
    /// How many names at the top of the skeleton have been handed out.
    names: usize,
    overlays: usize,
    disowned: HashMap<PathBuf, OwnedFd>,
    rooted: Rooted,
}

/// Where the absolute `path` is in the private zone of `top`, a folder of the skeleton.
fn inside(top: &str, path: &Path) -> PathBuf {
    Path::new(top).join(PRIVATE).join(path.strip_prefix("/").unwrap_or(path)).components().collect()
}

impl<'a> Builder<'a> {
    pub fn lay_out(plan: &'a Plan, disowned: HashMap<PathBuf, OwnedFd>) -> Result<Self> {
        let skeleton = Skeleton::mount(&plan.places.scratch).map_err(|cause| diagnose::namespaces(&cause))?;
        let mut builder = Self { plan, skeleton, names: 0, overlays: 0, disowned, rooted: Rooted::default() };
        builder.make_mount_points().doing(|| "lay out the sandbox's root")?;
        Ok(builder)
    }

    /// The layers on the host must be ready by now.
    pub fn enter(mut self, has_display: bool) -> Result<Rooted> {
        let plan = self.plan;
        let root = inside(LAYER, Path::new("/"));
        let is_apart = has_display && plan.image.is_some();
        if is_apart {
            self.mount_pristine(&root).doing(|| "mount the image for the browser")?;
        }
        if plan.image.is_some() {
            self.mount_image(&root).doing(|| "mount the image")?;
        } else if plan.is_layered {
            self.mount_shared().map_err(|cause| diagnose::overlay(&plan.home, &cause))?;
        } else {
            self.seed_private().doing(|| "make the sandbox's home and temporary folders")?;
        }
        if plan.image.is_none() {
            self.attach(&root, &root).doing(|| "mount the sandbox's root")?;
        }
        self.mount_all()?;
        for path in &plan.read_only {
            self.seal(path).doing(|| format!("make {} read-only in the sandbox", path.display()))?;
        }
        self.rooted.project = Some(self.skeleton.handle(&inside(LAYER, &plan.project)).doing(|| "open the workspace")?);
        self.rooted.browsers =
            is_apart.then(|| self.set_pristine_apart()).transpose().doing(|| "prepare the display")?;
        self.pivot(&root).doing(|| "enter the sandbox's root")?;
        Ok(self.rooted)
    }

    /// The tools zone's own overlay comes after those that have parts of its upper folder, or the kernel would log each
    /// of them as a mistake. No path is written through two of them.
    fn mount_all(&mut self) -> Result<()> {
        let Plan { mounts, tools, home, .. } = self.plan;
        let late_tops = Vec::from_iter(mounts.iter().filter(|mount| tools.is_some() && mount.is_tools()));
        let (late, early): (Vec<&Mount>, _) =
            mounts.iter().partition(|mount| late_tops.iter().any(|top| mount.target.starts_with(&top.target)));
        early.into_iter().try_for_each(|it| self.mount(it).map_err(|cause| diagnose::mount(it, &cause)))?;
        if let Some(tools) = tools {
            let point = Path::new(TOOLS);
            let mounted = self.skeleton.folder(point, 0o755).and_then(|()| self.mount_apart(tools, home, point));
            mounted.map_err(|cause| diagnose::overlay(home, &cause))?;
        }
        late.into_iter().try_for_each(|it| self.mount(it).map_err(|cause| diagnose::mount(it, &cause)))
    }

    fn make_mount_points(&mut self) -> io::Result<()> {
        let (Plan { home, mounts, folders, links, home_files, shared, .. }, skeleton) = (self.plan, &mut self.skeleton);
        skeleton.folder(Path::new(SHARED), 0o755)?;
        TEMPORARY.iter().try_for_each(|folder| skeleton.folder(&inside(LAYER, Path::new(folder)), 0o1777))?;
        skeleton.folder(&inside(LAYER, home), 0o700)?;
        home_files
            .iter()
            .try_for_each(|(file, bytes)| skeleton.file(&inside(LAYER, file), mode_of_file(bytes), bytes))?;
        folders.iter().try_for_each(|folder| skeleton.folder(&inside(LAYER, folder), 0o755))?;
        for mount in with_own_points(mounts) {
            let point = inside(LAYER, &mount.target);
            if mount.is_folder() { skeleton.folder(&point, 0o755)? } else { skeleton.file(&point, 0, b"")? }
        }
        write_mask(skeleton, Path::new(LAYER), shared)?;
        links.iter().try_for_each(|(link, _)| skeleton.make_parent(&inside(LAYER, link)))?;
        // A link that cannot be made is one whose place something else in the view has taken.
        links.iter().for_each(|(link, target)| drop(skeleton.link(&inside(LAYER, link), target)));
        Ok(())
    }

    fn fresh_name(&mut self) -> PathBuf {
        self.names += 1;
        self.names.to_string().into()
    }

    fn in_private_zone(path: &Path) -> RelPath {
        Zone::Private.place().join(RelPath::below(Path::new("/"), path).unwrap_or_default().as_bytes())
    }

    /// With no overlay, the private folders must hold their own mount points and first files.
    fn seed_private(&self) -> io::Result<()> {
        let top = Tree::open(&self.plan.places.top)?;
        let mut private = self.plan.mounts.iter().filter(|mount| matches!(mount.source, Source::Private));
        private.try_for_each(|Mount { target, .. }| {
            self.skeleton.seed(&inside(LAYER, target), &top, &Self::in_private_zone(target))
        })
    }

    fn bind_plain(&self, place: &RelPath, target: &Path) -> io::Result<()> {
        let folder = Tree::open(&self.plan.places.top)?.handle(place)?;
        self.bind(clone_mount(folder.as_fd(), Path::new(""))?, WRITABLE, target)
    }

    /// What is not there, or what the sandbox has put a link in place of, is left to the merge to refuse.
    fn seal(&self, path: &Path) -> io::Result<()> {
        let target = inside(LAYER, path);
        match self.skeleton.handle(&target) {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
                Ok(())
            }
            place => {
                let place = place?;
                let mount = clone_mount(place.as_fd(), Path::new(""))?;
                restrict(mount.as_fd(), READ_ONLY, Reach::Subtree, None)?;
                move_onto(mount, place)
            }
        }
    }

    fn mount(&mut self, Mount { target: path, source }: &Mount) -> io::Result<()> {
        let target = inside(LAYER, path);
        let no_devices = READ_ONLY | MountAttrFlags::MOUNT_ATTR_NODEV;
        match source {
            Source::ReadOnly { host, mask: Some(hidden), reader, .. } => {
                self.mount_masked(path, host, hidden)?;
                if *reader == Reader::User {
                    self.rooted.grants.push(self.context_of(&target)?);
                }
                Ok(())
            }
            Source::Through(_) => self.bind(clone_mount(rustix::fs::CWD, path)?, WRITABLE, &target),
            Source::Route(host) => self.bind(clone_mount(rustix::fs::CWD, host)?, WRITABLE, &target),
            Source::Plain(place) => self.bind_plain(place, &target),
            Source::Private if !self.plan.is_layered => self.bind_plain(&Self::in_private_zone(path), &target),
            Source::ReadOnly { host, .. } => match self.disowned.remove(path) {
                Some(mount) => self.move_to(mount, &target),
                None if path.starts_with(SKILLS) => {
                    self.bind(clone_mount(open_real(host)?.as_fd(), Path::new(""))?, no_devices, &target)
                }
                None => self.bind(clone_mount(rustix::fs::CWD, host)?, no_devices, &target),
            },
            // Read-only stops `chmod`, which root could otherwise apply to the host's own node.
            Source::Device => self.bind(clone_mount(rustix::fs::CWD, path)?, READ_ONLY, &target),
            Source::Socket(host) => self.bind(clone_mount(rustix::fs::CWD, host)?, no_devices, &target),
            Source::Private => self.attach(&inside(SHARED, path), &target),
            Source::Tools(folder) => {
                self.attach(&folder.under(Path::new(if self.plan.tools.is_some() { TOOLS } else { SHARED })), &target)
            }
            Source::Overlay(overlay) => {
                self.mount_apart(overlay, path, &target)?;
                if path.starts_with(&self.plan.project) && self.plan.follows_project {
                    self.rooted.workspace.push(self.context_of(&target)?);
                }
                Ok(())
            }
            Source::File(bytes) => {
                let file = self.fresh_name();
                self.skeleton.file(&file, mode_of_file(bytes), bytes)?;
                self.bind(self.clone_from(&file)?, no_devices, &target)
            }
            Source::Folder(files) => {
                let folder = self.fresh_name();
                self.skeleton.folder(&folder, 0o755)?;
                files.iter().try_for_each(|(name, bytes)| self.skeleton.file(&folder.join(name), 0o644, bytes))?;
                self.bind(self.clone_from(&folder)?, no_devices, &target)
            }
            Source::Cover(kind) => optional(self.cover(*kind, &target)).map(drop),
            Source::Proc => mount_proc(self.plan, &fd_path(self.skeleton.handle(&target)?.as_fd())),
            Source::Terminals => mount_terminals(self.skeleton.handle(&target)?.as_fd()),
            Source::SharedMemory => {
                let folder = self.fresh_name();
                self.skeleton.folder(&folder, 0o1777)?;
                self.attach(&folder, &target)
            }
        }
    }

    /// Each kind has one blank, which is read-only itself so that every bind of it is.
    fn cover(&mut self, kind: Kind, target: &Path) -> io::Result<()> {
        let blank = Path::new(if kind == Kind::Folder { "blank-folder" } else { "blank-file" });
        if optional(self.skeleton.handle(blank))?.is_none() {
            if kind == Kind::Folder {
                self.skeleton.folder(blank, 0)?
            } else {
                self.skeleton.file(blank, 0, b"")?
            }
            self.bind(self.clone_from(blank)?, READ_ONLY, blank)?;
        }
        self.attach(blank, target)
    }

    fn mount_new(&self, kind: &str, flags: MountFlags, options: &CStr, target: &Path) -> io::Result<()> {
        Ok(mount::mount(kind, fd_path(self.skeleton.handle(target)?.as_fd()), kind, flags, options)?)
    }

    fn context_of(&self, mount: &Path) -> io::Result<OwnedFd> {
        let flags = mount::FsPickFlags::FSPICK_CLOEXEC | mount::FsPickFlags::FSPICK_EMPTY_PATH;
        Ok(mount::fspick(self.skeleton.handle(mount)?, "", flags)?)
    }

    fn clone_from(&self, source: &Path) -> io::Result<OwnedFd> {
        clone_mount(self.skeleton.handle(source)?.as_fd(), Path::new(""))
    }

    /// Shows `source` at `target` as it is.
    fn attach(&self, source: &Path, target: &Path) -> io::Result<()> {
        self.move_to(self.clone_from(source)?, target)
    }

    fn bind(&self, mount: OwnedFd, flags: MountAttrFlags, target: &Path) -> io::Result<()> {
        restrict(mount.as_fd(), flags, Reach::Subtree, None)?;
        self.move_to(mount, target)
    }

    fn move_to(&self, mount: OwnedFd, target: &Path) -> io::Result<()> {
        move_onto(mount, self.skeleton.handle(target)?)
    }

    fn pivot(&self, root: &Path) -> io::Result<()> {
        let root = self.skeleton.handle(root)?;
        if self.plan.image.is_none() {
            restrict(root.as_fd(), READ_ONLY, Reach::ThisMount, None)?;
        }
        rustix::process::fchdir(&root)?;
        rustix::process::umask(Mode::from_raw_mode(0o022));
        pivot_here()
    }
}

fn pivot_here() -> io::Result<()> {
    // This stacks the old root on the new one, from where it is detached with every mount of the host's.
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", mount::UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

/// Much of `/proc` goes by uid alone, so root gets it read-only.
pub(super) fn mount_proc(plan: &Plan, point: &Path) -> io::Result<()> {
    let flags = if plan.is_root { PLAIN | MountFlags::RDONLY } else { PLAIN };
    Ok(mount::mount("proc", point, "proc", flags | MountFlags::NOEXEC, c"")?)
}

pub(super) fn mount_terminals(point: BorrowedFd) -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    Ok(mount::mount("devpts", fd_path(point), "devpts", flags, c"newinstance,ptmxmode=0666,mode=0620")?)
}

pub(super) fn move_onto(mount: OwnedFd, point: OwnedFd) -> io::Result<()> {
    Ok(mount::move_mount(mount, "", point, "", BY_DESCRIPTOR)?)
}

/// For a file that sandtree puts into a sandbox.
pub(crate) fn mode_of_file(bytes: &[u8]) -> u32 {
    if bytes.starts_with(b"#!") { 0o755 } else { 0o644 }
}

/// Below a folder of the host, a mount point is the host's own. These are the other mounts.
fn with_own_points(mounts: &[Mount]) -> impl Iterator<Item = &Mount> {
    let mut outer: Vec<&Mount> = Vec::new();
    mounts.iter().filter(move |&mount| {
        outer.retain(|outer| mount.target.starts_with(&outer.target));
        let is_own = outer.last().is_none_or(|nearest| matches!(nearest.source, Source::Private));
        outer.push(mount);
        is_own
    })
}

/// A detached copy of the mount at `path`, with the mounts below it.
pub(super) fn clone_mount(from: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(from, path, flags | OpenTreeFlags::AT_EMPTY_PATH)?)
}
