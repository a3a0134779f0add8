//! A folder, and access to what lies below it that follows no symlink.
//!
//! Every path is resolved from the folder's descriptor at the moment of use, so a link swapped in at any time leads
//! nowhere. Where the user owns a folder or file but its mode shuts them out, the missing bits are lent for one
//! operation and taken back.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, Mode, OFlags, RawDir, ResolveFlags, fadvise};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use crate::{Kind, RelPath, Status};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC).union(OFlags::NOFOLLOW);
const CONFINED: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS);

pub struct Tree(OwnedFd);

impl Tree {
    /// Opens a folder that the caller trusts; links in `path` itself are followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// Runs `action` on a handle of `folder`. After EACCES it is run once more, so it must then have done nothing.
    pub fn in_folder<T>(&self, folder: &RelPath, mut action: impl FnMut(BorrowedFd) -> io::Result<T>) -> io::Result<T> {
        let direct = if folder.is_root() {
            action(self.0.as_fd())
        } else {
            open_folder(self.0.as_fd(), folder.as_path().as_os_str()).and_then(|handle| action(handle.as_fd()))
        };
        match direct.as_ref().map_err(Errno::from_io_error) {
            Err(Some(Errno::ACCESS | Errno::NAMETOOLONG)) => {}
            _ => return direct,
        }
        let mut loans = Vec::new();
        let mut handle = self.0.try_clone()?;
        for name in folder.components() {
            loans.extend(Loan::new(handle.as_fd(), 0o100)?);
            handle = open_folder(handle.as_fd(), OsStr::from_bytes(name))?;
        }
        loans.extend(Loan::new(handle.as_fd(), 0o700)?);
        action(handle.as_fd())
    }

    /// Runs `action` on the folder that holds `path` and on its name there, as [`Self::in_folder`] does.
    pub fn at<T>(&self, path: &RelPath, mut action: impl FnMut(BorrowedFd, &OsStr) -> io::Result<T>) -> io::Result<T> {
        self.in_folder(&path.parent(), |folder| action(folder, path.name()))
    }

    /// `None` where nothing is there, or where the way there is not all folders.
    pub fn status(&self, path: &RelPath) -> io::Result<Option<Status>> {
        if path.is_root() {
            return Status::of(&self.0).map(Some);
        }
        Ok(crate::optional(self.at(path, |folder, name| Status::at(folder, name)))?.flatten())
    }

    /// The entries of `folder`, sorted by name.
    pub fn list(&self, folder: &RelPath) -> io::Result<Vec<(OsString, Status)>> {
        self.in_folder(folder, list_folder)
    }

    /// The same without their statuses, in no order.
    pub fn names(&self, folder: &RelPath) -> io::Result<Vec<OsString>> {
        self.in_folder(folder, |handle| names_in(&open_for_listing(handle)?))
    }

    /// Opens a regular file for reading. Anything else is an error, and is never opened: a FIFO would hang.
    pub fn open_file(&self, path: &RelPath) -> io::Result<File> {
        let handle = self.handle(path)?;
        if Status::of(&handle)?.kind != Kind::File {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(fd_path(handle.as_fd())).or_else(|error| match Loan::new(handle.as_fd(), 0o400)? {
            Some(_loan) => File::open(fd_path(handle.as_fd())),
            None => Err(error),
        })
    }

    /// Has the disk start on all the files among these entries of `folder`, unless the first is in memory. Small files
    /// that are read in turn otherwise wait for it one by one.
    pub fn read_ahead<'a>(&self, folder: &RelPath, entries: impl Iterator<Item = (&'a OsString, &'a Status)>) {
        const FILES: Range<usize> = 4..4096;
        // To open a closed file would change its ctime.
        let wanted = entries.filter(|(_, it)| it.kind == Kind::File && it.size > 0 && it.mode & 0o400 != 0);
        let names = Vec::from_iter(wanted.take(FILES.end).map(|(name, _)| name.as_bytes()));
        let mut files = names.iter().filter_map(|name| self.open_file(&folder.join(name)).ok());
        let is_cold = |file: File| {
            preadv2(file, &mut [IoSliceMut::new(&mut [0])], 0, ReadWriteFlags::NOWAIT) == Err(Errno::AGAIN)
        };
        if names.len() >= FILES.start && files.next().is_some_and(is_cold) {
            files.for_each(|file| _ = fadvise(file, 0, NonZero::new(64 << 10), Advice::WillNeed));
        }
    }

    /// The contents of a regular file, or an error where it is longer than `limit`.
    pub fn read(&self, path: &RelPath, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit { Err(Errno::FBIG.into()) } else { Ok(bytes) }
    }

    pub fn read_link(&self, path: &RelPath) -> io::Result<Vec<u8>> {
        self.at(path, |folder, name| Ok(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes()))
    }

    /// A handle of `path` itself, even where that is a link. It allows neither reading nor writing.
    pub fn handle(&self, path: &RelPath) -> io::Result<OwnedFd> {
        self.at(path, |folder, name| Ok(rustix::fs::openat(folder, name, HANDLE, Mode::empty())?))
    }

    /// Makes a file that did not exist, with exactly `mode`.
    pub fn create_file(&self, path: &RelPath, mode: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file =
            self.at(path, |folder, name| Ok(rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?))?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        Ok(file.into())
    }

    pub fn create_link(&self, path: &RelPath, target: &[u8]) -> io::Result<()> {
        self.at(path, |folder, name| Ok(rustix::fs::symlinkat(target, folder, name)?))
    }

    /// Makes a folder that did not exist, with `mode` less the umask.
    pub fn create_folder(&self, path: &RelPath, mode: u32) -> io::Result<()> {
        self.at(path, |folder, name| Ok(rustix::fs::mkdirat(folder, name, Mode::from_raw_mode(mode))?))
    }

    /// Makes `path` and the folders above it, where they are missing.
    pub fn create_folders(&self, path: &RelPath, mode: u32) -> io::Result<()> {
        match self.create_folder(path, mode) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_root() => {
                self.create_folders(&path.parent(), mode)?;
                self.create_folder(path, mode)
            }
            result => result,
        }
    }

    pub fn set_mode(&self, path: &RelPath, mode: u32) -> io::Result<()> {
        set_mode(self.handle(path)?.as_fd(), mode)
    }

    /// Waits until the entries of `folder` are on the disk.
    pub fn sync_folder(&self, folder: &RelPath) -> io::Result<()> {
        self.in_folder(folder, |handle| Ok(rustix::fs::fsync(open_for_listing(handle)?)?))
    }
}

impl From<OwnedFd> for Tree {
    fn from(folder: OwnedFd) -> Self {
        Self(folder)
    }
}

impl From<Tree> for OwnedFd {
    fn from(tree: Tree) -> Self {
        tree.0
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A name for an open descriptor, for calls that take only paths. It is short and holds no special character.
pub fn fd_path(fd: BorrowedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Sets the mode of what `handle` refers to. A link is an error, and is not followed.
pub fn set_mode(handle: BorrowedFd, mode: u32) -> io::Result<()> {
    if Status::of(handle)?.kind == Kind::Symlink {
        return Err(Errno::LOOP.into());
    }
    Ok(rustix::fs::chmod(fd_path(handle), Mode::from_raw_mode(mode))?)
}

/// The entries of the folder that `handle` refers to, sorted by name.
pub fn list_folder(handle: BorrowedFd) -> io::Result<Vec<(OsString, Status)>> {
    let folder = open_for_listing(handle)?;
    let mut entries = Vec::new();
    for name in names_in(&folder)? {
        entries.extend(Status::at(&folder, &name)?.map(|status| (name, status)));
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

pub(crate) fn names_in(folder: &OwnedFd) -> io::Result<Vec<OsString>> {
    let mut buffer = [MaybeUninit::uninit(); 8 * 1024];
    let mut reader = RawDir::new(folder, &mut buffer);
    let mut names = Vec::new();
    while let Some(entry) = reader.next() {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        names.extend((name != "." && name != "..").then(|| name.to_owned()));
    }
    Ok(names)
}

pub(crate) fn open_for_listing(handle: BorrowedFd) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(handle, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// A link on the way counts as "not a folder".
pub(crate) fn open_folder(from: BorrowedFd, path: &OsStr) -> io::Result<OwnedFd> {
    match rustix::fs::openat2(from, path, HANDLE | OFlags::DIRECTORY, Mode::empty(), CONFINED) {
        Err(Errno::NOSYS) => open_by_steps(from, path),
        opened => opened,
    }
    .map_err(|errno| if errno == Errno::LOOP { Errno::NOTDIR } else { errno }.into())
}

/// For gVisor, which has no `openat2`.
fn open_by_steps(from: BorrowedFd, path: &OsStr) -> Result<OwnedFd, Errno> {
    let step = |from: BorrowedFd, name: &OsStr| match name.as_bytes() {
        b".." | b"/" => Err(Errno::XDEV),
        _ => rustix::fs::openat(from, name, HANDLE | OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty()),
    };
    Path::new(path).iter().try_fold(step(from, ".".as_ref())?, |folder, name| step(folder.as_fd(), name))
}

/// Permission bits that the owner has until this is dropped.
struct Loan {
    handle: OwnedFd,
    mode: u32,
}

impl Loan {
    /// `None` where nothing is missing, or where the user is not the owner.
    fn new(handle: BorrowedFd, bits: u32) -> io::Result<Option<Self>> {
        let Status { mode, owner, .. } = Status::of(handle)?;
        if mode & bits == bits || owner.0 != rustix::process::geteuid().as_raw() {
            return Ok(None);
        }
        let loan = Self { handle: handle.try_clone_to_owned()?, mode };
        set_mode(handle, mode | bits)?;
        Ok(Some(loan))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let _ = set_mode(self.handle.as_fd(), self.mode);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    fn path(text: &str) -> RelPath {
        RelPath::new(text).unwrap()
    }

    #[test]
    fn no_operation_goes_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("real")).unwrap();
        fs::write(folder.path().join("real/file"), "x").unwrap();
        symlink("real", folder.path().join("link")).unwrap();
        symlink("real/file", folder.path().join("alias")).unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        assert_eq!(tree.read(&path("real/file"), 1).unwrap(), b"x");
        assert_eq!(tree.status(&path("link/file")).unwrap(), None);
        assert!(tree.open_file(&path("alias")).is_err());
        assert!(tree.create_file(&path("link/new"), 0o644).is_err());
        assert!(tree.set_mode(&path("alias"), 0o600).is_err());
        assert!(tree.list(&path("link")).is_err());
    }

    #[test]
    fn closed_modes_are_read_through_and_left_as_they_were() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        tree.create_folders(&path("a/b"), 0o755).unwrap();
        tree.create_file(&path("a/b/file"), 0).unwrap();
        tree.set_mode(&path("a/b"), 0).unwrap();
        tree.set_mode(&path("a"), 0).unwrap();
        assert_eq!(tree.read(&path("a/b/file"), 0).unwrap(), b"");
        for closed in ["a", "a/b", "a/b/file"] {
            assert_eq!(tree.status(&path(closed)).unwrap().unwrap().mode, 0);
        }
        crate::remove_tree(&folder.path().join("a")).unwrap();
    }

    #[test]
    fn paths_longer_than_the_kernel_takes_are_reached() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        let deep = path(&vec!["d".repeat(200); 30].join("/"));
        tree.create_folders(&deep, 0o755).unwrap();
        assert!(tree.status(&deep).unwrap().unwrap().is_folder());
    }
}
