//! Makes renaming a folder work in a rootless overlay, where it fails with EXDEV for any folder of a lower layer.
//!
//! Each rename waits here first. If its source is such a folder, that is rebuilt in the top layer under the same name,
//! and the call then goes on as it was made. This is an aid and no boundary: it has only the rights of the commands,
//! and whenever it cannot help, the call goes on all the same and gets the kernel's answer.
//!
//! A rebuilt folder is a new one, so a process that was working in it, or had it open, is left in a deleted folder.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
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

    pub fn answer(&mut self) {
        let Ok(call) = self.listener.receive() else { return };
        let stuck = stuck_folders(&call).unwrap_or_default();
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
    if Status::of(&from.folder)?.volume.0 != Status::of(&to.folder)?.volume.0 {
        return Ok(Vec::new());
    }
    Ok([Some(from), is_exchange.then_some(to)].into_iter().flatten().filter(Place::is_stuck).collect())
}

impl Place {
    fn resolve(thread: Pid, (start, address): (i32, u64)) -> io::Result<Self> {
        let bytes = sandtree_sys::memory::read_path(thread, address)?;
        let path = Path::new(OsStr::from_bytes(&bytes));
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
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
    match transplant((parent, &place.name), (parent, &aside)) {
        Ok(()) => rename_unwatched((parent, &aside), (parent, &place.name), 0),
        Err(error) => transplant((parent, &aside), (parent, &place.name)).and(Err(error)),
    }
}

/// Setting a file's time, even to what it is, brings the file into the top layer.
fn copy_up(parent: BorrowedFd, name: &CStr) -> io::Result<()> {
    let folder = open(parent, name)?;
    for (name, status) in list_folder(folder.as_fd())? {
        let name = CString::new(name.as_bytes())?;
        if status.is_folder() { copy_up(folder.as_fd(), &name)? } else { set_time(folder.as_fd(), &name, &status)? }
    }
    Ok(())
}

/// Moves what the folder `from` holds into `to`, which takes its mode and time, and removes `from`.
fn transplant(from: (BorrowedFd, &CStr), to: (BorrowedFd, &CStr)) -> io::Result<()> {
    let source = open(from.0, from.1)?;
    let status = Status::of(&source)?;
    match fs::mkdirat(to.0, to.1, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let target = open(to.0, to.1)?;
    set_mode(source.as_fd(), status.mode | 0o700)?;
    set_mode(target.as_fd(), status.mode | 0o700)?;
    for (name, child) in list_folder(source.as_fd())? {
        let name = CString::new(name.as_bytes())?;
        let (from, to) = ((source.as_fd(), &*name), (target.as_fd(), &*name));
        rename_unwatched(from, to, libc::RENAME_NOREPLACE)
            .or_else(|error| if child.is_folder() { transplant(from, to) } else { Err(error) })?;
    }
    set_mode(target.as_fd(), status.mode)?;
    set_time(to.0, to.1, &status)?;
    Ok(fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)?)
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
