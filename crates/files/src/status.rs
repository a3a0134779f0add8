//! What `stat` says about a path, reduced to the parts that sandtree decides by.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, FileType, StatxFlags, StatxTimestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Symlink,
    /// A socket, FIFO or device.
    Special,
}

/// Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub kind: Kind,
    /// The twelve permission bits.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub owner: (u32, u32),
    pub modified: i64,
    pub changed: i64,
    /// Where the file system records it.
    pub born: Option<i64>,
    /// The mount and the device. A rename works only where both are equal.
    pub volume: (u64, u64),
    /// A character device with the number 0:0.
    pub is_null_device: bool,
}

impl Status {
    /// The status of `name` in `folder`, not following a link.
    pub fn at(folder: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<Option<Self>> {
        crate::optional(Self::query(folder, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT))
    }

    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::query(file, OsStr::new(""), AtFlags::EMPTY_PATH)
    }

    fn query(folder: impl AsFd, name: &OsStr, flags: AtFlags) -> io::Result<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let raw = match rustix::fs::statx(&folder, name, flags, wanted) {
            // gVisor has no automounts, and does not know the flag.
            Err(rustix::io::Errno::INVAL) => rustix::fs::statx(&folder, name, flags - AtFlags::NO_AUTOMOUNT, wanted),
            found => found,
        }?;
        let time = |at: StatxTimestamp| at.tv_sec.saturating_mul(1_000_000_000).saturating_add(at.tv_nsec.into());
        let file_type = FileType::from_raw_mode(raw.stx_mode.into());
        Ok(Self {
            kind: match file_type {
                FileType::RegularFile => Kind::File,
                FileType::Directory => Kind::Folder,
                FileType::Symlink => Kind::Symlink,
                _ => Kind::Special,
            },
            mode: u32::from(raw.stx_mode) & 0o7777,
            size: raw.stx_size,
            inode: raw.stx_ino,
            owner: (raw.stx_uid, raw.stx_gid),
            modified: time(raw.stx_mtime),
            changed: time(raw.stx_ctime),
            born: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(raw.stx_btime)),
            volume: (raw.stx_mnt_id, rustix::fs::makedev(raw.stx_dev_major, raw.stx_dev_minor)),
            is_null_device: file_type == FileType::CharacterDevice
                && (raw.stx_rdev_major, raw.stx_rdev_minor) == (0, 0),
        })
    }

    /// Whether we are root, and it is another user's that root could not read without its capabilities, as in a sandbox.
    /// Access lists are not read, so it must be open to its group and to all others.
    pub fn is_closed_to_plain_root(&self) -> bool {
        let needed = match self.kind {
            Kind::Folder => 0o055,
            Kind::File => 0o044,
            Kind::Symlink | Kind::Special => 0,
        };
        self.owner.0 != 0 && self.mode & needed != needed && rustix::process::geteuid().is_root()
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }
}
