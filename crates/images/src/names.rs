//! Which image each source gave last, and whether that still holds. Looking a source up writes only a time of use.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use sandtree_error::Result;
use serde::{Deserialize, Serialize};

use crate::archive::is_layout;
use crate::digest::Digest;
use crate::scratch::{children, rename};
use crate::source::{Form, Place, Source};
use crate::store::{Image, Store, read};

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub source: String,
    pub image: String,
    /// The state of the source before it was read. Without one, the name holds until the next pull.
    pub stamp: Option<String>,
    /// Tells one pull from the next.
    pub pull: u64,
}

impl Store {
    /// The image that `source` gave last, unless it is an archive, a layout or an engine's image that changed since.
    pub fn cached(&self, source: &Source) -> Result<Option<Image>> {
        let name = if self.exists()? { self.name(source)? } else { None };
        let Some(name) = name else { return Ok(None) };
        if name.stamp.is_some() && name.stamp != stamp(source)? {
            return Ok(None);
        }
        self.mark_used(&name.image);
        self.find_image(&name.image)
    }

    pub(crate) fn name_path(&self, source: &str) -> PathBuf {
        self.folder.join("names").join(Digest::of(source.as_bytes()).hex())
    }

    /// A name that cannot be parsed is missing: the next pull replaces it.
    pub(crate) fn name(&self, source: &Source) -> Result<Option<Name>> {
        Ok(read(&self.name_path(&source.to_string()))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub(crate) fn names(&self) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        for path in children(&self.folder.join("names"))? {
            names.extend(read(&path)?.and_then(|bytes| serde_json::from_slice::<Name>(&bytes).ok()));
        }
        Ok(names)
    }

    pub(crate) fn set_name(&self, name: &Name) -> Result<()> {
        let scratch = self.scratch()?;
        let path = scratch.write("name", &serde_json::to_vec(name).unwrap_or_default())?;
        rename(&path, &self.name_path(&name.source))
    }
}

/// Something that changes when `source` does, where that is cheap to learn.
pub fn stamp(source: &Source) -> Result<Option<String>> {
    let file = match &source.0 {
        Place::Registry(_) | Place::Disk(Form::Folder, _) => return Ok(None),
        Place::Engine(engine, name) => return engine.id(name).map(Some),
        Place::Disk(_, path) if is_layout(path) => path.join("index.json"),
        Place::Disk(_, path) => path.clone(),
    };
    let status = fs::metadata(file).ok().filter(|status| !status.is_dir());
    Ok(status.map(|status| format!("{} {}.{} {}", status.len(), status.mtime(), status.mtime_nsec(), status.ino())))
}
