//! A folder of an image as one plain tree. It shares no inode with a layer, is made once, and goes with its image.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, ioctl_ficlone, mknodat, utimensat};
use sandtree_error::{Context, Error, Result};

use crate::digest::Digest;
use crate::layer::{FILES, key};
use crate::scratch::{Unsynced, children};
use crate::stack::{Node, Stack};
use crate::store::{Image, Store, read};
use crate::unpack::BLOCK;

const FLAT: &str = "flat-";
const BYTES: &str = "bytes";

impl Store {
    /// A folder with the merged content of the image's folder `below`. The caller must not change it.
    pub fn flatten(&self, image: &Image, below: &Path) -> Result<PathBuf> {
        let _pin = self.pin_image(image)?;
        let stack = self.stack(image)?;
        let (real, node) = stack.resolve(below)?;
        let top = node.filter(|node| node.status.is_dir()).ok_or_else(|| {
            let message = format!("the image has no folder {}", below.display());
            Error::new("image_no_folder", message, "name a folder that the image has")
        })?;
        let name = format!("{FLAT}{}", &Digest::of(key(&real)).hex()[..32]);
        let folder = self.image_folder(&image.id).join(&name);
        if !folder.exists() {
            let _turn = self.turn(&format!("{name}-{}", image.id), || {})?;
            if !folder.exists() {
                let scratch = self.scratch()?;
                let bytes = copy_tree(&stack, top, scratch.path.join(FILES))?;
                scratch.write(BYTES, bytes.to_string().as_bytes())?;
                scratch.publish(&folder)?;
            }
        }
        Ok(folder.join(FILES))
    }

    pub(crate) fn flattened_bytes(&self, id: &str) -> Result<u64> {
        let mut total = 0;
        for folder in children(&self.image_folder(id))? {
            if folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(FLAT.as_bytes())) {
                total += String::from_utf8_lossy(&read(&folder.join(BYTES))?.unwrap_or_default()).parse().unwrap_or(0);
            }
        }
        Ok(total)
    }
}

fn copy_tree(stack: &Stack, top: Node, to: PathBuf) -> Result<u64> {
    let copying = |node: &Node| format!("copy /{} out of the image", node.path.display());
    let (mut pending, mut folders) = (vec![(top, to)], Vec::new());
    let (mut linked, mut unsynced, mut bytes) = (HashMap::new(), Unsynced::default(), 0);
    while let Some((node, to)) = pending.pop() {
        if node.status.is_dir() {
            fs::create_dir(&to)
                .and_then(|()| File::open(&to))
                .map(|folder| unsynced.add(folder))
                .doing(|| copying(&node))?;
            for child in stack.children(&node)? {
                let to = to.join(child.path.file_name().unwrap_or_default());
                pending.push((child, to));
            }
            bytes += BLOCK;
            folders.push((node, to));
        } else if let Some(first) = linked.get(&node.status.ino()) {
            fs::hard_link(first, &to).doing(|| copying(&node))?;
        } else {
            let copied = copy_entry(&node.location, &node.status, &to, &mut unsynced);
            bytes += copied.and_then(|bytes| finish(&node, &to).map(|()| bytes)).doing(|| copying(&node))?;
            if node.status.nlink() > 1 {
                linked.insert(node.status.ino(), to);
            }
        }
    }
    // Deepest first, since a folder's mode may shut its owner out.
    folders.iter().rev().try_for_each(|(node, to)| finish(node, to).doing(|| copying(node)))?;
    unsynced.sync().doing(|| "write the copy of the image to disk")?;
    Ok(bytes)
}

/// Copies anything but a folder, without its mode, and returns the room that it takes.
pub fn copy_entry(from: &Path, status: &Metadata, to: &Path, unsynced: &mut Unsynced) -> io::Result<u64> {
    if status.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if status.is_file() {
        let (mut from, mut to) = (File::open(from)?, File::create_new(to)?);
        if ioctl_ficlone(&to, &from).is_err() {
            io::copy(&mut from, &mut to)?;
        }
        unsynced.add(to);
    } else {
        let kind = if status.file_type().is_fifo() { FileType::Fifo } else { FileType::CharacterDevice };
        mknodat(CWD, to, kind, Mode::empty(), 0)?;
    }
    Ok(status.len().next_multiple_of(BLOCK))
}

fn finish(node: &Node, to: &Path) -> io::Result<()> {
    copy_times(&node.status, to)?;
    if node.status.is_symlink() { Ok(()) } else { fs::set_permissions(to, Permissions::from_mode(node.mode)) }
}

pub fn copy_times(status: &Metadata, to: &Path) -> io::Result<()> {
    let time = Timespec { tv_sec: status.mtime(), tv_nsec: status.mtime_nsec() };
    Ok(utimensat(CWD, to, &Timestamps { last_access: time, last_modification: time }, AtFlags::SYMLINK_NOFOLLOW)?)
}
