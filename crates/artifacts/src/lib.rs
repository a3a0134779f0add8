//! Artifacts: files that a sandbox hands out beside its changes. They are checked, copied into a store that the sandbox
//! cannot reach, and saved from there.
//!
//! All that is in the artifact folder is hostile, and can change while it is read. So a file is read once, and the
//! bytes that were checked are the bytes that are stored.

mod content;
mod folder;
mod harvest;
mod index;
mod manifest;
mod markdown;
mod raster;
mod report;
mod rules;
mod save;
mod store;

pub use content::{identify, picture};
pub use harvest::{Reach, Unsaved};
pub use manifest::MANIFEST;
pub use rules::{Check, Fault, MAX_FILE, MAX_TOTAL, too_large};
pub use sandtree_log::{Artifact, Description, Refusal};
pub use save::{Overwrite, Saved, SavedFile};
use serde::{Deserialize, Serialize};
pub use store::Store;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Harvest {
    pub stored: Vec<Artifact>,
    pub refused: Vec<Refusal>,
}

impl Harvest {
    /// The artifact with this reference or name.
    pub fn find(&self, reference: &str) -> Option<&Artifact> {
        let name = index::name_in(reference);
        self.stored.iter().find(|artifact| artifact.name == name)
    }
}

/// For the targets in `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::content::Format;
    pub use crate::index::Item;
    pub use crate::manifest::parse as manifest;
    pub use crate::markdown::pieces;
    pub use crate::report::Report;
}
