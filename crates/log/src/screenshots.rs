//! The screenshots that a log's events name. They lie beside it, by hash, and are kept for as long as it is.

use std::fs;
use std::io;
use std::path::PathBuf;

use sandtree_error::{Context, Result};
use sandtree_files::{Digest, durable};

use crate::Log;

impl Log {
    /// The log's own file name is `NAME.ID.jsonl`, in a folder that has only logs.
    pub fn screenshots(&self) -> PathBuf {
        let folder = self.events.parent().map(|logs| logs.with_file_name("screenshots")).unwrap_or_default();
        folder.join(self.events.file_stem().unwrap_or_default())
    }

    pub fn screenshot_file(&self, hash: Digest) -> PathBuf {
        self.screenshots().join(format!("{hash}.png"))
    }

    /// For the one process that writes this log's calls.
    pub fn store_screenshot(&self, png: &[u8]) -> Result<Digest> {
        let (hash, draft) = (Digest::of(png), self.screenshots().join("draft"));
        let store = || {
            fs::create_dir_all(self.screenshots())?;
            fs::write(&draft, png)?;
            fs::rename(&draft, self.screenshot_file(hash))
        };
        store().inspect_err(|_: &io::Error| drop(fs::remove_file(&draft))).doing(|| "store the screenshot")?;
        Ok(hash)
    }

    pub fn screenshot(&self, hash: Digest) -> Result<Vec<u8>> {
        let file = self.screenshot_file(hash);
        let png = fs::read(&file).doing(|| format!("read the screenshot {}", hash.short()))?;
        if Digest::of(&png) == hash { Ok(png) } else { Err(durable::damaged(&file, "it does not have its hash")) }
    }
}
