//! Makes renaming a folder work in a rootless overlay, where it fails with EXDEV for any folder of a lower layer.
//!
//! Each rename waits here first. If its source is such a folder, that is rebuilt in the top layer under the same name,
//! and the call then goes on as it was made. This is an aid and no boundary: it has only the rights of the commands,
//! and whenever it cannot help, the call goes on all the same and gets the kernel's answer.
//!
//! A rebuilt folder is a new one, so a process that was working in it, or had it open, is left in a deleted folder.
//! Nothing is therefore rebuilt for a call that is going to fail anyway. Where that is for a target that is not empty,
//! the caller gets EXDEV in place of ENOTEMPTY, since an overlay looks at the source first.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::process::Pid;
use sandtree_files::{Status, list_folder, random_hex, set_mode};
use sandtree_sys::process::{Namespaces, fork};
use sandtree_sys::seccomp::{Listener, Notification, rename_unwatched};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct RenameAid {
    listener: Listener,
    /// Rebuilding can take long, so a process of its own does it while the call with this id waits.
    workers: HashMap<Pid, u64>,
}

/// A name in a folder.
struct Place {
    folder: OwnedFd,
    name: CString,
}

impl RenameAid {
    pub fn new(listener: Listener) -> Self {
        Self { listener, workers: HashMap::new() }
    }

    pub fn workers(&self) -> impl Iterator<Item = Pid> {
        self.workers.keys().copied()
    }

    /// The listener also hears of attempts to make a user namespace. It denies one, and gives who made it.
    pub fn answer(&mut self) -> Option<Pid> {
        let call = self.listener.receive().ok()?;
        if matches!(call.number, libc::SYS_unshare | libc::SYS_clone) {
            let caller = call.thread.and_then(crate::processes::top_ancestor);
            return self.listener.fail(call.id, Errno::PERM).ok().and(caller);
        }
        self.help(&call);
        None
    }

    fn help(&mut self, call: &Notification) {
        let stuck = match stuck_folders(call) {
            // The overlay would say EXDEV before it looked at the target.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                return drop(self.listener.fail(call.id, Errno::NOTEMPTY));
            }
            stuck => stuck.unwrap_or_default(),
        };
        let keep: Vec<_> = stuck.iter().map(|place| place.folder.as_raw_fd()).collect();
        let rebuild_all = || i32::from(stuck.iter().try_for_each(rebuild).is_err());
        match (!stuck.is_empty()).then(|| fork(Namespaces::empty(), &keep, rebuild_all)) {
            Some(Ok(worker)) => drop(self.workers.insert(worker, call.id)),
            _ => drop(self.listener.resume(call.id)),
        }
    }

    pub fn worker_ended(&mut self, pid: Pid) {
        if let Some(id) = self.workers.remove(&pid) {
            // The caller may have been killed meanwhile.
            let _ = self.listener.resume(id);
        }
    }
}

impl AsFd for RenameAid {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// The folders that keep `call` from succeeding.
fn stuck_folders(call: &Notification) -> io::Result<Vec<Place>> {
    let thread = call.thread.ok_or(Errno::SRCH)?;
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let (from, to, flags) = match call.number {
        libc::SYS_renameat2 => ((first as i32, second), (third as i32, fourth), fifth as u32),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => ((libc::AT_FDCWD, first), (libc::AT_FDCWD, second), 0),
        _ => ((first as i32, second), (third as i32, fourth), 0),
    };
    let is_exchange = flags & libc::RENAME_EXCHANGE != 0;
    let from = Place::resolve(thread, from)?;
    if !is_exchange && !from.is_folder() {
        return Ok(Vec::new());
    }
    let to = Place::resolve(thread, to)?;
    if Status::of(&from.folder)?.volume.0 != Status::of(&to.folder)?.volume.0 || !could_succeed(&from, &to, flags)? {
        return Ok(Vec::new());
    }
    Ok([Some(from), is_exchange.then_some(to)].into_iter().flatten().filter(Place::is_stuck).collect())
}

/// Whether the rename would work on a plain file system. A target with files in it is the error ENOTEMPTY.
fn could_succeed(from: &Place, to: &Place, flags: u32) -> io::Result<bool> {
    let source = from.status()?;
    let target = Status::at(&to.folder, OsStr::from_bytes(to.name.as_bytes()))?;
    let fits = match (flags, target) {
        (0 | libc::RENAME_NOREPLACE, None) => true,
        (_, Some(target)) if is_same(&source, &target) || target.volume.0 != source.volume.0 => false,
        // A target that cannot be listed may well be empty.
        (0, Some(target)) => {
            let entries = || list_folder(open(to.folder.as_fd(), &to.name)?.as_fd());
            if entries().is_ok_and(|entries| !entries.is_empty()) && from.can_move_into(&to.folder)? {
                return Err(Errno::NOTEMPTY.into());
            }
            target.is_folder()
        }
        (libc::RENAME_EXCHANGE, Some(_)) => to.can_move_into(&from.folder)?,
        _ => false,
    };
    Ok(fits && from.can_move_into(&to.folder)?)
}

fn is_same(one: &Status, other: &Status) -> bool {
    (one.inode, one.volume) == (other.inode, other.volume)
}

fn is_writable(folder: &OwnedFd, name: &CStr) -> bool {
    fs::accessat(folder, name, Access::WRITE_OK, AtFlags::EACCESS).is_ok()
}

impl Place {
    fn can_move_into(&self, folder: &OwnedFd) -> io::Result<bool> {
        let (moved, mut here) = (self.status()?, Status::of(folder)?);
        // A folder that changes parents has its `..` rewritten.
        let needs_writing = moved.is_folder() && !is_same(&here, &Status::of(&self.folder)?);
        if !is_writable(folder, c".") || (needs_writing && !is_writable(&self.folder, &self.name)) {
            return Ok(false);
        }
        let mut handle = folder.try_clone()?;
        while !is_same(&here, &moved) {
            let Ok(above) = open(handle.as_fd(), c"..") else { return Ok(true) };
            let status = Status::of(&above)?;
            if is_same(&status, &here) {
                return Ok(true);
            }
            (handle, here) = (above, status);
        }
        Ok(false)
    }

    fn resolve(thread: Pid, (start, address): (i32, u64)) -> io::Result<Self> {
        let bytes = sandtree_sys::memory::read_path(thread, address)?;
        let path = Path::new(OsStr::from_bytes(&bytes));
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        // `Path` reads `a/.` as `a`, which the kernel refuses to rename.
        if bytes.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) == Some(b".") {
            return Err(Errno::BUSY.into());
        }
        let start = match start {
            _ if path.is_absolute() => "/".to_owned(),
            libc::AT_FDCWD => format!("/proc/{thread}/cwd"),
            fd => format!("/proc/{thread}/fd/{fd}"),
        };
        let mut folder = fs::open(start, FOLDER, Mode::empty())?;
        if !parent.as_os_str().is_empty() {
            // The caller's /proc/self is not ours.
            folder = fs::openat2(&folder, parent, FOLDER, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?;
        }
        Ok(Self { folder, name: CString::new(name.as_bytes())? })
    }

    fn status(&self) -> io::Result<Status> {
        Ok(Status::at(&self.folder, OsStr::from_bytes(self.name.as_bytes()))?.ok_or(Errno::NOENT)?)
    }

    fn is_folder(&self) -> bool {
        self.status().is_ok_and(|status| status.is_folder())
    }

    /// From inside an overlay, only trying tells which layer a folder is in.
    fn is_stuck(&self) -> bool {
        let (folder, aside) = (self.folder.as_fd(), spare_name());
        self.is_folder()
            && rename_unwatched((folder, &self.name), (folder, &aside), libc::RENAME_NOREPLACE)
                .and_then(|()| rename_unwatched((folder, &aside), (folder, &self.name), libc::RENAME_NOREPLACE))
                .is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::XDEV))
    }
}

fn spare_name() -> CString {
    CString::new(format!(".sandtree-rename-{}", random_hex(16))).unwrap_or_default()
}

fn open(parent: BorrowedFd, name: &CStr) -> io::Result<OwnedFd> {
    Ok(fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?)
}

fn rebuild(place: &Place) -> io::Result<()> {
    let (parent, aside) = (place.folder.as_fd(), spare_name());
    // The slow part comes first and moves nothing, so a failure or a kill during it leaves the folder as it was.
    copy_up(parent, &place.name)?;
    transplant((parent, &place.name), (parent, &aside))?;
    rename_unwatched((parent, &aside), (parent, &place.name), 0)
}

/// Setting the time of a file or folder, even to what it is, brings it into the top layer.
fn copy_up(parent: BorrowedFd, name: &CStr) -> io::Result<()> {
    let folder = open(parent, name)?;
    let status = Status::of(&folder)?;
    // A mount point cannot be moved to the new folder.
    if status.volume.0 != Status::of(parent)?.volume.0 {
        return Err(Errno::BUSY.into());
    }
    set_time(parent, name, &status)?;
    for (name, status) in list_folder(folder.as_fd())? {
        let name = CString::new(name.as_bytes())?;
        if status.is_folder() { copy_up(folder.as_fd(), &name)? } else { set_time(folder.as_fd(), &name, &status)? }
    }
    Ok(())
}

/// Moves what the folder `from` holds into the new folder `to`, which takes its mode and time, and removes `from`.
/// After a failure all is back in `from`, and there is no `to`.
fn transplant(from: (BorrowedFd, &CStr), to: (BorrowedFd, &CStr)) -> io::Result<()> {
    let source = open(from.0, from.1)?;
    let status = Status::of(&source)?;
    fs::mkdirat(to.0, to.1, Mode::RWXU)?;
    let moved = open(to.0, to.1).and_then(|target| {
        let (source, target) = (source.as_fd(), target.as_fd());
        let fill = || {
            set_mode(source, status.mode | 0o700)?;
            move_entries(source, target)?;
            set_mode(target, status.mode)?;
            set_time(to.0, to.1, &status)?;
            Ok(fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)?)
        };
        fill().inspect_err(|_| drop(set_mode(target, 0o700).and_then(|()| move_entries(target, source))))
    });
    // Each step is tried whatever became of the one before, and none can remove a file.
    moved.inspect_err(|_| {
        let _ = fs::unlinkat(to.0, to.1, AtFlags::REMOVEDIR);
        let _ = set_mode(source.as_fd(), status.mode);
        let _ = set_time(from.0, from.1, &status);
    })
}

fn move_entries(source: BorrowedFd, target: BorrowedFd) -> io::Result<()> {
    for (name, child) in list_folder(source)? {
        let name = CString::new(name.as_bytes())?;
        let (from, to) = ((source, &*name), (target, &*name));
        rename_unwatched(from, to, libc::RENAME_NOREPLACE)
            .or_else(|error| if child.is_folder() { transplant(from, to) } else { Err(error) })?;
    }
    Ok(())
}

fn set_time(folder: BorrowedFd, name: &CStr, like: &Status) -> io::Result<()> {
    const SECOND: i64 = 1_000_000_000;
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        last_modification: Timespec {
            tv_sec: like.modified.div_euclid(SECOND),
            tv_nsec: like.modified.rem_euclid(SECOND),
        },
    };
    Ok(fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
