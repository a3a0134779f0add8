//! The tmpfs from which a sandbox's root is put together, and the mount points and small files that are made in it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use sandtree_files::{Kind, RelPath, Tree};
use sandtree_layers::overlay;

/// Paths are from the top of the tmpfs. All is made before any link is and before anything is mounted on the way.
pub(super) struct Skeleton {
    top: Tree,
    folders: BTreeSet<PathBuf>,
}

impl Skeleton {
    /// Mounts it on `point`, for this mount namespace alone.
    pub fn mount(point: &Path) -> io::Result<Self> {
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        rustix::mount::mount("sandtree", point, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
        Ok(Self { top: Tree::open(point)?, folders: BTreeSet::from([PathBuf::new()]) })
    }

    /// Makes the folders above it too. One that exists keeps its mode.
    pub fn folder(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        if !self.folders.contains(path) {
            self.make_parent(path)?;
            fs::mkdirat(&self.top, path, Mode::from_raw_mode(mode))?;
            self.folders.insert(path.to_owned());
        }
        Ok(())
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        self.folders.contains(path)
    }

    /// Gives `folder` of `layer` whatever `from` has and it lacks, as an overlay with `from` below it would.
    pub fn seed(&self, from: &Path, layer: &Tree, folder: &RelPath) -> io::Result<()> {
        let from = RelPath::below(Path::new(""), from).ok_or(io::ErrorKind::InvalidInput)?;
        if layer.status(folder)?.is_none() {
            layer.create_folders(&folder.parent(), 0o755)?;
            layer.create_folder(folder, self.top.status(&from)?.map_or(0o755, |status| status.mode))?;
        }
        for (name, status) in self.top.list(&from)? {
            let (from, to) = (from.join(name.as_bytes()), folder.join(name.as_bytes()));
            match (status.kind, layer.status(&to)?.map(|found| found.kind)) {
                (Kind::Folder, None | Some(Kind::Folder)) => self.seed(from.as_path(), layer, &to)?,
                (Kind::Symlink, None) => layer.create_link(&to, &self.top.read_link(&from)?)?,
                (Kind::File, None) => {
                    layer.create_file(&to, status.mode)?.write_all(&self.top.read(&from, u64::MAX)?)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn make_parent(&mut self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), |parent| self.folder(parent, 0o755))
    }

    pub fn file(&mut self, path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
        self.make_parent(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(fs::openat(&self.top, path, flags, Mode::from_raw_mode(mode))?).write_all(bytes)
    }

    pub fn whiteout(&mut self, path: &Path) -> io::Result<()> {
        self.make_parent(path)?;
        let path = RelPath::below(Path::new(""), path).ok_or(io::ErrorKind::InvalidInput)?;
        overlay::write_whiteout(&self.top, &path)
    }

    /// Its folder must have been made.
    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.top, path)?)
    }

    /// A handle of `path`, through the mounts that are on the way by now but through no link: a sandbox that ran before
    /// has shaped its own layers.
    pub fn handle(&self, path: &Path) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(fs::openat2(&self.top, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?)
    }
}
