//! The screenshots and requests that a log's events name. They lie beside it, by hash, and are kept for as long as it is.

use std::fs;
use std::io;
use std::path::PathBuf;

use sandtree_error::{Context, Result};
use sandtree_files::{Digest, durable, random_hex};

use crate::Log;

impl Log {
    /// The log's own file name is `NAME.ID.jsonl`, in a folder that has only logs.
    pub fn blobs(&self) -> PathBuf {
        let folder = self.events.parent().map(|logs| logs.with_file_name("screenshots")).unwrap_or_default();
        folder.join(self.events.file_stem().unwrap_or_default())
    }

    pub(crate) fn blob_file(&self, hash: Digest, ending: &str) -> PathBuf {
        self.blobs().join(format!("{hash}.{ending}"))
    }

    pub(crate) fn store_blob(&self, bytes: &[u8], ending: &str) -> io::Result<Digest> {
        let (hash, draft) = (Digest::of(bytes), self.blobs().join(format!("draft-{}", random_hex(8))));
        let store = || {
            fs::create_dir_all(self.blobs())?;
            fs::write(&draft, bytes)?;
            fs::rename(&draft, self.blob_file(hash, ending))
        };
        store().inspect_err(|_| drop(fs::remove_file(&draft))).map(|()| hash)
    }

    pub(crate) fn blob(&self, hash: Digest, ending: &str, what: &str) -> Result<Vec<u8>> {
        let file = self.blob_file(hash, ending);
        let bytes = fs::read(&file).doing(|| format!("read the {what} {}", hash.short()))?;
        if Digest::of(&bytes) == hash { Ok(bytes) } else { Err(durable::damaged(&file, "it does not have its hash")) }
    }

    pub fn screenshot_file(&self, hash: Digest) -> PathBuf {
        self.blob_file(hash, "png")
    }

    pub fn store_screenshot(&self, png: &[u8]) -> Result<Digest> {
        self.store_blob(png, "png").doing(|| "store the screenshot")
    }

    pub fn screenshot(&self, hash: Digest) -> Result<Vec<u8>> {
        self.blob(hash, "png", "screenshot")
    }
}
