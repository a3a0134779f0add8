//! From a tar stream to a lower folder of an overlay, as any user.
//!
//! Nothing outside the new folder is written, linked or changed: a name has neither a root nor `..`, each folder on
//! its way is opened by descriptor without following a link, and each entry is created anew, never opened. No one else
//! writes in the folder meanwhile, so a path that was walked this way can be used again.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self as at, AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use sandtree_error::{Context, Error, Result};
use tar::{Entry, EntryType};

use crate::cache::too_large;
use crate::digest::corrupt;
use crate::layer::{FILES, Key, Owners, Record, Traits, key, path};
use crate::lock::if_present;
use crate::readable::copy_shut;
use crate::scratch::Unsynced;
use crate::stack::Stack;
use crate::stream::read_failure;

/// The unit in which room is counted.
pub const BLOCK: u64 = 4096;
/// Leaves room for the store's own path within the kernel's limit.
const LONGEST_NAME: usize = 3072;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Other names with this start are the bookkeeping of AUFS.
const RESERVED: &[u8] = b".wh..wh.";
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

struct Attributes {
    mode: u32,
    owner: (u32, u32),
    mtime: Timespec,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

pub struct Unpacker {
    layer: PathBuf,
    files: PathBuf,
    root: Rc<OwnedFd>,
    /// The folder of the entry before, which is mostly that of the next one too.
    recent: Option<(PathBuf, Rc<OwnedFd>)>,
    /// Every folder, with its mode and mtime unless it was only implied. Those are set last.
    folders: BTreeMap<Key, Option<(u32, Timespec)>>,
    record: Record,
    owners: Owners,
    unsynced: Unsynced,
    room: u64,
    cap: u64,
}

impl Unpacker {
    /// Unpacks into the folder `layer`, and takes no more than `room` of the store's `cap`.
    pub fn new(layer: &Path, room: u64, cap: u64) -> Result<Self> {
        let files = layer.join(FILES);
        let root = at::mkdirat(CWD, &files, Mode::RWXU).and_then(|()| at::open(&files, FOLDER, Mode::empty()));
        Ok(Self {
            root: Rc::new(root.doing(|| format!("create {}", files.display()))?),
            layer: layer.into(),
            files,
            recent: None,
            folders: BTreeMap::from([(Key::new(), None)]),
            record: Record::default(),
            owners: Owners::new(),
            unsynced: Unsynced::default(),
            room,
            cap,
        })
    }

    pub fn unpack(&mut self, stream: impl Read) -> Result<()> {
        let broken = |cause: io::Error| read_failure("the layer", &cause);
        for entry in tar::Archive::new(stream).entries().map_err(broken)? {
            self.add(&mut entry.map_err(broken)?)?;
        }
        Ok(())
    }

    fn add(&mut self, entry: &mut Entry<impl Read>) -> Result<()> {
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() || kind.is_character_special() || kind.is_block_special() {
            return Ok(());
        }
        let is_folder = kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/"));
        let name = confine(&entry.path_bytes()).map_err(|why| escapes(path(&entry.path_bytes()), why))?;
        let attributes = attributes(entry).map_err(|cause| read_failure("the layer", &cause))?;
        let (Some(above), Some(last)) = (name.parent(), name.file_name()) else {
            return if is_folder { self.add_root(&attributes) } else { Err(escapes(&name, "would replace the root")) };
        };
        let last_bytes = last.as_encoded_bytes();
        if last_bytes != OPAQUE && name.iter().any(|part| part.as_encoded_bytes().starts_with(RESERVED)) {
            return Ok(());
        }
        let parent = self.enter(above, &name)?;
        if last_bytes == OPAQUE {
            self.record.opaque.insert(key(above).into());
            return Ok(());
        }
        if let Some(hidden) = last_bytes.strip_prefix(WHITEOUT) {
            return self.add_whiteout(&parent, &name, hidden);
        }
        if is_folder {
            self.make_folder(&parent, &name, true)?;
            set_xattrs(&self.files.join(&name), &attributes);
            self.folders.insert(key(&name).into(), Some((attributes.mode, attributes.mtime)));
        } else {
            self.clear(&parent, &name).doing(|| unpacking(&name))?;
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            match kind {
                EntryType::Link => return self.add_hard_link(&parent, &name, &target),
                EntryType::Symlink => at::symlinkat(target, &*parent, last).doing(|| unpacking(&name))?,
                EntryType::Fifo => {
                    let made = at::mknodat(&*parent, last, FileType::Fifo, Mode::empty(), 0);
                    let mode = Mode::from_raw_mode(attributes.mode);
                    made.and_then(|()| at::chmodat(&*parent, last, mode, AtFlags::empty()))
                        .doing(|| unpacking(&name))?;
                }
                _ => self.add_file(&parent, &name, entry, &attributes)?,
            }
            self.spend(if entry.size() == 0 { BLOCK / 16 } else { 0 })?;
            at::utimensat(&*parent, last, &times(attributes.mtime), AtFlags::SYMLINK_NOFOLLOW)
                .doing(|| unpacking(&name))?;
        }
        self.set_owner(&name, attributes.owner);
        Ok(())
    }

    fn add_root(&mut self, attributes: &Attributes) -> Result<()> {
        self.folders.insert(Key::new(), Some((attributes.mode | 0o500, attributes.mtime)));
        self.set_owner(Path::new(""), attributes.owner);
        Ok(())
    }

    fn add_file(
        &mut self,
        parent: &OwnedFd,
        name: &Path,
        entry: &mut Entry<impl Read>,
        attributes: &Attributes,
    ) -> Result<()> {
        let size = entry.size();
        self.spend(size.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX))?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = at::openat(parent, last(name), flags, Mode::RUSR | Mode::WUSR).doing(|| unpacking(name))?;
        let mut writer = io::BufWriter::with_capacity(size.clamp(1, 128 << 10) as usize, File::from(file));
        let failed = |cause: io::Error| read_failure(&format!("/{}", name.display()), &cause);
        if io::copy(entry, &mut writer).map_err(failed)? != size {
            return Err(corrupt("the layer", format!("it ends within {}", name.display())));
        }
        let file = writer.into_inner().map_err(|cause| failed(cause.into_error()))?;
        set_xattrs(&self.files.join(name), attributes);
        if attributes.mode & 0o400 == 0 {
            self.record.shut.insert(key(name).into(), attributes.mode);
        }
        // After the content, since a write clears setuid.
        file.set_permissions(Permissions::from_mode(attributes.mode | 0o400)).doing(|| unpacking(name))?;
        self.unsynced.add(file);
        Ok(())
    }

    fn add_hard_link(&mut self, parent: &OwnedFd, name: &Path, target: &[u8]) -> Result<()> {
        let outside = || escapes(name, &format!("is a hard link to {:?}, which is no file of its layer", path(target)));
        let target = confine(target).map_err(|_| outside())?;
        // Each of `folders` is a real one, reached without a link.
        if !target.parent().is_some_and(|above| self.folders.contains_key(key(above))) {
            return Err(outside());
        }
        match at::linkat(&*self.root, &target, parent, last(name), AtFlags::empty()) {
            Err(Errno::NOENT | Errno::PERM) => return Err(outside()),
            linked => linked.doing(|| unpacking(name))?,
        }
        self.set_owner(name, self.owners.get(key(&target)).copied().unwrap_or_default());
        if let Some(&mode) = self.record.shut.get(key(&target)) {
            self.record.shut.insert(key(name).into(), mode);
        }
        self.spend(BLOCK / 16)
    }

    /// A whiteout hides only what lower layers have, wherever it stands in the archive.
    fn add_whiteout(&mut self, parent: &OwnedFd, name: &Path, hidden: &[u8]) -> Result<()> {
        if matches!(hidden, b"" | b"." | b"..") {
            return Err(escapes(name, "is a whiteout of no entry of its folder"));
        }
        let hidden = name.with_file_name(path(hidden));
        match at::mknodat(parent, last(&hidden), FileType::CharacterDevice, Mode::empty(), 0) {
            Err(Errno::EXIST) if self.folders.contains_key(key(&hidden)) => {
                self.record.opaque.insert(key(&hidden).into());
            }
            Ok(()) | Err(Errno::EXIST) => {}
            Err(Errno::PERM) => return Err(unsupported("whiteouts")),
            Err(cause) => return Err(cause).doing(|| unpacking(name)),
        }
        self.spend(BLOCK / 16)
    }

    /// Opens `folder` for the entry `name`, and makes what is missing of it.
    fn enter(&mut self, folder: &Path, name: &Path) -> Result<Rc<OwnedFd>> {
        if let Some((_, opened)) = self.recent.as_ref().filter(|(recent, _)| recent == folder) {
            return Ok(opened.clone());
        }
        let (mut opened, mut walked) = (self.root.clone(), PathBuf::new());
        for part in folder {
            walked.push(part);
            if !self.make_folder(&opened, &walked, false)? {
                return Err(escapes(name, &format!("passes through {walked:?}, which is a link or a file")));
            }
            opened = Rc::new(at::openat(&*opened, part, FOLDER, Mode::empty()).doing(|| unpacking(name))?);
        }
        self.recent = Some((folder.into(), opened.clone()));
        Ok(opened)
    }

    /// Returns whether `name` is a folder now. A whiteout always gives way; anything else only if `replace` is set.
    fn make_folder(&mut self, parent: &OwnedFd, name: &Path, replace: bool) -> Result<bool> {
        if self.folders.contains_key(key(name)) {
            return Ok(true);
        }
        self.spend(BLOCK)?;
        if let Some(old) = if_present(fs::symlink_metadata(self.files.join(name))).doing(|| unpacking(name))? {
            if !replace && !old.file_type().is_char_device() {
                return Ok(false);
            }
            self.clear(parent, name).doing(|| unpacking(name))?;
            self.record.opaque.insert(key(name).into());
        }
        at::mkdirat(parent, last(name), Mode::RWXU).doing(|| unpacking(name))?;
        self.folders.insert(key(name).into(), None);
        Ok(true)
    }

    /// Removes what an earlier entry of the same name made.
    fn clear(&mut self, parent: &OwnedFd, name: &Path) -> io::Result<()> {
        if self.folders.contains_key(key(name)) {
            fs::remove_dir_all(self.files.join(name))?;
            let stays = |other: &Key| !path(other).starts_with(name);
            self.folders.retain(|other, _| stays(other));
            self.owners.retain(|other, _| stays(other));
            self.record.shut.retain(|other, _| stays(other));
            self.record.opaque.retain(stays);
            self.recent = None;
        } else if if_present(at::unlinkat(parent, last(name), AtFlags::empty()).map_err(Into::into))?.is_some() {
            self.owners.remove(key(name));
            self.record.shut.remove(key(name));
        }
        Ok(())
    }

    fn set_owner(&mut self, name: &Path, owner: (u32, u32)) {
        if owner == (0, 0) {
            self.owners.remove(key(name));
        } else {
            self.owners.insert(key(name).into(), owner);
        }
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.record.bytes = self.record.bytes.saturating_add(bytes);
        if self.record.bytes > self.room { Err(too_large(self.cap)) } else { Ok(()) }
    }

    /// Gives folders their marks and modes, and writes everything to disk.
    pub fn finish(mut self, below: &Stack) -> Result<(Record, Owners)> {
        for (name, stated) in std::mem::take(&mut self.folders) {
            let (mode, mtime) = match stated {
                Some((mode, mtime)) => (mode, Some(mtime)),
                None => (self.inherit(path(&name), below)?, None),
            };
            self.finish_folder(path(&name), mode, mtime)?;
        }
        let bytes = copy_shut(&self.layer, &self.record.shut, &mut self.unsynced).doing(|| "unpack the layer")?;
        self.spend(bytes)?;
        // Deepest first, while the way there is open.
        for (name, &mode) in self.record.shut.iter().rev() {
            let shut = at::chmodat(&*self.root, path(name), Mode::from_raw_mode(mode), AtFlags::empty());
            shut.doing(|| unpacking(path(name)))?;
        }
        self.unsynced.sync().doing(|| "write the layer to disk")?;
        Ok((self.record, self.owners))
    }

    /// An overlay shows the topmost copy of a folder, so one that is only implied must look like the one below.
    fn inherit(&mut self, name: &Path, below: &Stack) -> Result<u32> {
        if key(name).is_empty() || name.ancestors().skip(1).any(|above| self.record.opaque.contains(key(above))) {
            return Ok(Traits::PLAIN_FOLDER.mode);
        }
        let traits = below.traits(name)?;
        self.record.inherited.insert(key(name).into(), traits);
        self.set_owner(name, traits.owner);
        Ok(traits.mode)
    }

    fn finish_folder(&mut self, name: &Path, mode: u32, mtime: Option<Timespec>) -> Result<()> {
        let folder =
            at::openat(&*self.root, Path::new(".").join(name), FOLDER, Mode::empty()).doing(|| unpacking(name))?;
        if self.record.opaque.contains(key(name)) {
            match at::fsetxattr(&folder, "user.overlay.opaque", b"y", XattrFlags::empty()) {
                Err(Errno::NOTSUP) => return Err(unsupported("user xattrs")),
                marked => marked.doing(|| unpacking(name))?,
            }
        }
        if mode & 0o500 != 0o500 {
            self.record.shut.insert(key(name).into(), mode);
        }
        at::fchmod(&folder, Mode::from_raw_mode(mode | 0o500)).doing(|| unpacking(name))?;
        mtime.map_or(Ok(()), |mtime| at::futimens(&folder, &times(mtime))).doing(|| unpacking(name))?;
        self.unsynced.add(folder.into());
        Ok(())
    }
}

/// The name as a path below the root, or why it is none.
fn confine(name: &[u8]) -> Result<PathBuf, &'static str> {
    if name.len() > LONGEST_NAME || name.contains(&0) {
        return Err("has a name that is too long or holds a NUL");
    }
    // Some builders write absolute names, which start at the image's root.
    let parts = path(name).components().filter(|part| !matches!(part, Component::CurDir | Component::RootDir));
    parts
        .map(|part| match part {
            Component::Normal(part) => Ok(part),
            _ => Err("climbs out with \"..\""),
        })
        .collect()
}

fn attributes(entry: &mut Entry<impl Read>) -> io::Result<Attributes> {
    let header = entry.header();
    // Some writers leave these fields blank.
    let id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok()).unwrap_or(0);
    let mut attributes = Attributes {
        mode: header.mode()? & 0o7777,
        owner: (id(header.uid()), id(header.gid())),
        mtime: Timespec { tv_sec: header.mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(0), tv_nsec: 0 },
        xattrs: Vec::new(),
    };
    // The tar crate cannot parse a record whose value holds a newline, as binary xattrs may.
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if extension.key_bytes() == b"mtime" {
            attributes.mtime = extension.value().ok().and_then(pax_time).unwrap_or(attributes.mtime);
        } else if let Some(name) = extension.key_bytes().strip_prefix(b"SCHILY.xattr.")
            // The overlay's own would let an archive redirect or hide files. Other classes grant privileges.
            && name.starts_with(b"user.")
            && !name.starts_with(b"user.overlay.")
        {
            attributes.xattrs.push((name.into(), extension.value_bytes().into()));
        }
    }
    Ok(attributes)
}

fn pax_time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanoseconds.into() })
}

/// A file system may lack them or the room for them, and nothing that runs depends on them.
fn set_xattrs(path: &Path, attributes: &Attributes) {
    for (name, value) in &attributes.xattrs {
        let _ = at::lsetxattr(path, name.as_slice(), value, XattrFlags::empty());
    }
}

fn times(mtime: Timespec) -> Timestamps {
    Timestamps { last_access: mtime, last_modification: mtime }
}

fn last(name: &Path) -> &OsStr {
    name.file_name().unwrap_or_default()
}

fn unpacking(name: &Path) -> String {
    format!("unpack /{}", name.display())
}

fn escapes(name: &Path, why: &str) -> Error {
    let name: String = name.to_string_lossy().chars().take(200).collect();
    let hint = "nothing was written outside the store; do not trust this image, or build it again";
    Error::new("image_unsafe", format!("the entry {name:?} {why}"), hint)
}

fn unsupported(what: &str) -> Error {
    let hint = "keep sandtree's state on a local file system such as ext4, XFS or Btrfs, under Linux 5.11 or later";
    Error::new("image_store_unsupported", format!("the image store's file system does not take {what}"), hint)
}
