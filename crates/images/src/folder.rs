//! A root folder as a tar stream, which then takes the same way into the store as any layer.
//!
//! The same content gives the same stream. No link is followed, and no other file system is entered. What the caller
//! owns belongs to root in the image.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::{getegid, geteuid};
use sandtree_error::{Context, Result};
use tar::{Builder, EntryType, Header};

use crate::cache::too_large;
use crate::manifest::invalid;
use crate::scratch::children;
use crate::store::Store;

struct Packer {
    builder: Builder<BufWriter<File>>,
    /// The first name of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
    bytes: u64,
}

impl Store {
    pub(crate) fn pack(&self, root: &Path, to: &Path) -> Result<()> {
        let status = |path: &Path| fs::metadata(path).doing(|| format!("read {}", path.display()));
        let (top, store) = (status(root)?, status(&self.folder)?);
        if !top.is_dir() {
            return Err(invalid("it is not a folder"));
        }
        let file = File::create_new(to).doing(|| format!("create {}", to.display()))?;
        let mut packer = Packer { builder: Builder::new(BufWriter::new(file)), linked: HashMap::new(), bytes: 0 };
        let mut pending = vec![PathBuf::from(".")];
        while let Some(name) = pending.pop() {
            let path = root.join(&name);
            let copying = || format!("copy {}", path.display());
            let status = fs::symlink_metadata(&path).doing(copying)?;
            packer.add(&path, &name, &status).doing(copying)?;
            if packer.bytes > self.cap_bytes {
                return Err(too_large(self.cap_bytes));
            }
            let is_store = (status.dev(), status.ino()) == (store.dev(), store.ino());
            if status.is_dir() && status.dev() == top.dev() && !is_store {
                pending.extend(children(&path)?.iter().rev().filter_map(|child| Some(name.join(child.file_name()?))));
            }
        }
        packer.builder.into_inner().and_then(|mut file| file.flush()).doing(|| format!("write {}", to.display()))
    }
}

impl Packer {
    fn add(&mut self, path: &Path, name: &Path, status: &Metadata) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(status.mode() & 0o7777);
        header.set_mtime(status.mtime().try_into().unwrap_or(0));
        header.set_uid(if status.uid() == geteuid().as_raw() { 0 } else { status.uid().into() });
        header.set_gid(if status.gid() == getegid().as_raw() { 0 } else { status.gid().into() });
        header.set_size(0);
        if status.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            return self.builder.append_link(&mut header, name, fs::read_link(path)?);
        }
        if status.is_dir() || status.file_type().is_fifo() {
            header.set_entry_type(if status.is_dir() { EntryType::Directory } else { EntryType::Fifo });
            return self.builder.append_data(&mut header, name, io::empty());
        }
        if !status.is_file() {
            return Ok(());
        }
        if status.nlink() > 1 {
            let first = self.linked.entry((status.dev(), status.ino())).or_insert_with(|| name.into());
            if first != name {
                header.set_entry_type(EntryType::Link);
                return self.builder.append_link(&mut header, name, first);
            }
        }
        header.set_entry_type(EntryType::Regular);
        header.set_size(status.len());
        self.bytes += status.len();
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        let mut content = File::options().read(true).custom_flags(flags).open(path)?.take(status.len());
        self.builder.append_data(&mut header, name, &mut content)?;
        if content.limit() == 0 { Ok(()) } else { Err(io::Error::other("it shrank while it was read")) }
    }
}
