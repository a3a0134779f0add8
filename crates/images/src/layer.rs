//! An unpacked layer and what is recorded beside its files. None of it changes once the layer has its name.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandtree_error::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{Store, damaged, read};

pub const FILES: &str = "files";
pub const READABLE: &str = "readable";
pub const RECORD: &str = "record";
pub const OWNERS: &str = "owners";

/// A path below the root, as bytes, since names need not be text.
pub type Key = Vec<u8>;
pub type Owners = BTreeMap<Key, (u32, u32)>;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// The whole digest of the tar stream.
    pub diff_id: String,
    pub bytes: u64,
    pub opaque: BTreeSet<Key>,
    /// The modes of what its owner cannot read or enter.
    pub shut: BTreeMap<Key, u32>,
    /// The folders that the archive only implied, with what the layers below had for them.
    pub inherited: BTreeMap<Key, Traits>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    pub mode: u32,
    pub owner: (u32, u32),
}

impl Traits {
    pub const PLAIN_FOLDER: Self = Self { mode: 0o755, owner: (0, 0) };
}

pub struct Layer {
    pub id: String,
    pub record: Record,
    folder: PathBuf,
    owners: OnceCell<Owners>,
}

impl Layer {
    /// Where the caller can read `path`, whatever the modes on the way.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let is_shut = path.ancestors().any(|above| self.record.shut.contains_key(key(above)));
        self.folder.join(if is_shut { READABLE } else { FILES }).join(path)
    }

    pub fn is_opaque(&self, path: &Path) -> bool {
        self.record.opaque.contains(key(path))
    }

    pub fn owner(&self, path: &Path) -> Result<(u32, u32)> {
        if self.owners.get().is_none() {
            let _ = self.owners.set(load(&self.folder.join(OWNERS))?);
        }
        Ok(self.owners.get().and_then(|owners| owners.get(key(path))).copied().unwrap_or_default())
    }
}

impl Store {
    /// The files of a layer, fit to be a lower folder of an overlay that is mounted with `userxattr`.
    pub fn layer(&self, id: &str) -> PathBuf {
        self.layer_folder(id).join(FILES)
    }

    /// The relative paths that the archive did not give to 0:0, with their owners. The root is the empty path.
    pub fn owners(&self, layer_id: &str) -> Result<BTreeMap<PathBuf, (u32, u32)>> {
        let owners: Owners = load(&self.layer_folder(layer_id).join(OWNERS))?;
        Ok(owners.into_iter().map(|(key, owner)| (path(&key).into(), owner)).collect())
    }

    pub(crate) fn layer_folder(&self, id: &str) -> PathBuf {
        self.folder.join("layers").join(id)
    }

    pub(crate) fn open_layer(&self, id: &str) -> Result<Layer> {
        let folder = self.layer_folder(id);
        Ok(Layer { id: id.into(), record: load(&folder.join(RECORD))?, folder, owners: OnceCell::new() })
    }
}

pub fn key(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn path(key: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(key))
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|why| damaged(Path::new(RECORD), why))
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = read(path)?.ok_or_else(|| damaged(path, "it is missing"))?;
    postcard::from_bytes(&bytes).map_err(|why| damaged(path, why))
}
