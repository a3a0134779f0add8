//! The store's folder and the records of its images. An image has a record only while all its layers are there.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use sandtree_error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use crate::digest::is_hex;
use crate::lock::{Pin, Turn, if_present};
use crate::scratch::rename;

const FORMAT: &[u8] = b"1\n";

/// An image's record. Its links are the image's leases, and its mtime is the image's last use.
pub const RECORD: &str = "image.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The digest of its configuration, in hex.
    pub id: String,
    /// Bottom first, at least one, and none twice.
    pub layers: Vec<String>,
    pub env: Vec<(String, String)>,
    pub workdir: Option<String>,
    pub user: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) folder: PathBuf,
    pub(crate) cap_bytes: u64,
    pub(crate) remove: fn(&Path) -> io::Result<()>,
}

impl Store {
    /// Touches nothing. `remove` deletes a tree, as [`crate::remove_tree`] does.
    pub fn new(folder: PathBuf, cap_bytes: u64, remove: fn(&Path) -> io::Result<()>) -> Self {
        Self { folder, cap_bytes, remove }
    }

    pub fn image(&self, id: &str) -> Result<Image> {
        let image = if is_hex(id) && self.exists()? { self.find_image(id)? } else { None };
        image.ok_or_else(|| not_here(id))
    }

    /// Makes `at` a link that keeps the image whole and in the store for as long as it exists.
    ///
    /// Fails with `image_not_found` if the image was removed since it was looked up.
    pub fn lease(&self, image: &Image, at: &Path) -> Result<()> {
        let _pin = self.pin_image(image)?;
        fs::hard_link(self.image_folder(&image.id).join(RECORD), at)
            .doing(|| format!("mark the image as used at {}", at.display()))
    }

    pub(crate) fn image_folder(&self, id: &str) -> PathBuf {
        self.folder.join("images").join(id)
    }

    pub(crate) fn pin_image(&self, image: &Image) -> Result<Pin> {
        let pin = Pin::shared(&self.image_folder(&image.id))?;
        // An image that was removed and pulled again may have other layers.
        let is_same = pin.is_some() && self.find_image(&image.id)?.is_some_and(|now| now.layers == image.layers);
        pin.filter(|_| is_same).ok_or_else(|| not_here(&image.id))
    }

    pub(crate) fn find_image(&self, id: &str) -> Result<Option<Image>> {
        let path = self.image_folder(id).join(RECORD);
        let hint =
            || format!("`sandtree image pull` of the image {id:.12} mends it; `sandtree image ls` has its names");
        let parse = |bytes: Vec<u8>| {
            serde_json::from_slice(&bytes).map_err(|why| Error { hint: hint(), ..damaged(&path, why) })
        };
        read(&path)?.map(parse).transpose()
    }

    /// Whether the image's record is a file that cannot be parsed.
    pub(crate) fn is_damaged(&self, id: &str) -> bool {
        fs::read(self.image_folder(id).join(RECORD)).is_ok_and(|bytes| serde_json::from_slice::<Image>(&bytes).is_err())
    }

    pub(crate) fn mark_used(&self, id: &str) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        // A failure only makes the image an earlier candidate for eviction.
        let _ = utimensat(CWD, self.image_folder(id).join(RECORD), &times, AtFlags::empty());
    }

    /// Whether the store has been made. One of another format is an error.
    pub(crate) fn exists(&self) -> Result<bool> {
        let path = self.folder.join("format");
        let is_number =
            |text: &[u8]| str::from_utf8(text).is_ok_and(|it| it.trim_end().parse::<u32>().is_ok_and(|it| it > 1));
        match read(&path)? {
            Some(format) if format != FORMAT && !is_number(&format) => Err(Error {
                hint: "unless a newer sandtree made the store, write the line 1 to that file".into(),
                ..damaged(&path, "it names no format")
            }),
            Some(format) if format != FORMAT => Err(Error::new(
                "image_store_format",
                format!("the image store {} has a format that this version cannot read", self.folder.display()),
                "use the version of sandtree that made it, or discard its sandboxes and delete that folder",
            )),
            format => Ok(format.is_some()),
        }
    }

    pub(crate) fn prepare(&self) -> Result<()> {
        let existed = self.exists()?;
        let create = || {
            for name in ["images", "layers", "locks", "names", "tmp"] {
                DirBuilder::new().recursive(true).mode(0o700).create(self.folder.join(name))?;
            }
            // Layers hold setuid programs of the caller's, which no one else may reach.
            fs::set_permissions(&self.folder, Permissions::from_mode(0o700))
        };
        create().doing(|| format!("create the image store {}", self.folder.display()))?;
        if existed {
            return Ok(());
        }
        let scratch = self.scratch()?;
        rename(&scratch.write("format", FORMAT)?, &self.folder.join("format"))
    }

    pub(crate) fn turn(&self, work: &str, waiting: impl FnOnce()) -> Result<Turn> {
        Turn::take(self.folder.join("locks").join(work), waiting)
    }

    /// The right to add and remove images and names. It is never held while files are fetched or deleted.
    pub(crate) fn lock(&self) -> Result<Turn> {
        self.turn("store", || {})
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match if_present(fs::read(path)) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => Err(damaged(path, "it is a folder")),
        read => read.doing(|| format!("read {}", path.display())),
    }
}

pub fn not_here(name: &str) -> Error {
    Error::new("image_not_found", format!("the cache has no image {name}"), "see what it has: sandtree image ls")
}

pub fn damaged(path: &Path, why: impl std::fmt::Display) -> Error {
    let hint =
        "merge or discard the sandboxes that use images, and then delete the image store; images are pulled again";
    Error::new("image_store_damaged", format!("cannot use {}: {why}", path.display()), hint)
}
