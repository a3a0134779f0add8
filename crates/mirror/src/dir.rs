//! An open folder, in which each step is one name and no symlink is followed. This needs no `openat2`, which gVisor
//! and old kernels lack.
//!
//! Where a mode shuts its own owner out, the permission is lent and then taken back. Only a process that is killed in
//! between leaves it lent.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use crate::change::Time;
use crate::path::MAX_DEPTH;

const PLAIN: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// The folder keeps its mtime, whatever is done in it.
    Write,
}

pub struct Dir {
    fd: OwnedFd,
    /// The mode to go back to, and the one it has until then.
    lent: Option<(Mode, Mode)>,
    mtime: Option<Time>,
}

pub fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// About the size of a file less its holes.
pub fn weight_of(stat: &Stat) -> u64 {
    stat.st_size.unsigned_abs().min(stat.st_blocks.unsigned_abs().saturating_mul(512))
}

/// Whether this says that a name is not, or no longer, of the kind that was asked for.
pub fn is_absent(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO)
}

/// `chmod` for a descriptor that was opened with `O_PATH`.
fn set_mode(fd: &OwnedFd, mode: Mode) -> Result<()> {
    fs::chmod(by_descriptor(fd), mode).map_err(|_| Errno::ACCESS)
}

fn by_descriptor(fd: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

impl Dir {
    /// For a path that the caller chose, so symlinks are followed.
    pub fn open(path: &Path) -> Result<Self> {
        let fd = fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { fd, lent: None, mtime: None })
    }

    pub fn duplicate(&self) -> Result<Self> {
        Ok(Self { fd: rustix::io::fcntl_dupfd_cloexec(&self.fd, 0)?, lent: None, mtime: None })
    }

    pub fn enter(&self, name: &[u8], purpose: Purpose) -> Result<Self> {
        let (fd, stat) = self.open_as(name, FileType::Directory)?;
        let mode = Mode::from_raw_mode(stat.st_mode);
        let (needed, access) = match purpose {
            Purpose::Read => (Mode::RUSR | Mode::XUSR, Access::READ_OK | Access::EXEC_OK),
            Purpose::Write => (Mode::RWXU, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK),
        };
        let shut_out = !mode.contains(needed) && fs::accessat(&fd, ".", access, AtFlags::empty()).is_err();
        let lent = (shut_out && fs::fchmod(&fd, mode | needed).is_ok()).then_some((mode, mode | needed));
        Ok(Self { fd, lent, mtime: (purpose == Purpose::Write).then(|| Time::modified(&stat)) })
    }

    /// Opens a regular file.
    pub fn read(&self, name: &[u8]) -> Result<(File, Stat)> {
        self.open_as(name, FileType::RegularFile).map(|(fd, stat)| (fd.into(), stat))
    }

    fn open_as(&self, name: &[u8], wanted: FileType) -> Result<(OwnedFd, Stat)> {
        let check = |fd: OwnedFd| {
            let stat = fs::fstat(&fd)?;
            if file_type(&stat) == wanted { Ok((fd, stat)) } else { Err(Errno::NOENT) }
        };
        // Opening a fifo would wait for its writer.
        let mut flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        flags.set(OFlags::DIRECTORY, wanted == FileType::Directory);
        match fs::openat(&self.fd, name, flags | PLAIN, Mode::empty()) {
            Err(Errno::ACCESS) => {}
            opened => return check(opened?),
        }
        let (handle, stat) = check(fs::openat(&self.fd, name, OFlags::PATH | PLAIN, Mode::empty())?)?;
        let mode = Mode::from_raw_mode(stat.st_mode);
        set_mode(&handle, mode | Mode::RUSR)?;
        let opened = fs::open(by_descriptor(&handle), flags, Mode::empty());
        set_mode(&handle, mode)?;
        Ok((opened?, stat))
    }

    /// Makes a file that was not there.
    pub fn create(&self, name: &[u8]) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | PLAIN;
        fs::openat(&self.fd, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    pub fn stat(&self, name: &[u8]) -> Result<Stat> {
        fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    pub fn names(&self) -> Result<Vec<Vec<u8>>> {
        let fd = fs::openat(&self.fd, ".", OFlags::RDONLY | OFlags::DIRECTORY | PLAIN, Mode::empty())?;
        let names = fs::Dir::new(fd)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
        names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))).collect()
    }

    /// Takes back what was lent, and gives the descriptor.
    pub fn close(self) -> Result<OwnedFd> {
        rustix::io::fcntl_dupfd_cloexec(&self.fd, 0)
    }

    /// Removes whatever has this name, with all that is in it.
    pub fn remove(&self, name: &[u8]) -> Result<()> {
        self.remove_within(name, 2 * MAX_DEPTH)
    }

    fn remove_within(&self, name: &[u8], levels: usize) -> Result<()> {
        match fs::unlinkat(&self.fd, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            Err(Errno::NOENT) => return Ok(()),
            other => return other,
        }
        let levels = levels.checked_sub(1).ok_or(Errno::NAMETOOLONG)?;
        let inner = self.enter(name, Purpose::Write)?;
        inner.names()?.iter().try_for_each(|name| inner.remove_within(name, levels))?;
        fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR)
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Dir {
    fn drop(&mut self) {
        if self.lent.is_none() && self.mtime.is_none() {
            return;
        }
        let Ok(stat) = fs::fstat(&self.fd) else { return };
        if let Some(mtime) = self.mtime.filter(|&mtime| mtime != Time::modified(&stat)) {
            let _ = fs::futimens(&self.fd, &mtime.as_mtime());
        }
        // A mode that somebody has set meanwhile stays.
        if let Some((mode, _)) = self.lent.filter(|&(_, lent)| lent == Mode::from_raw_mode(stat.st_mode)) {
            let _ = fs::fchmod(&self.fd, mode);
        }
    }
}
