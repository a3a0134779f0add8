//! A stored artifact and a refusal, as the log and `artifacts --json` give them. No field is ever renamed or removed.

use sandtree_files::{ByteString, Digest};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// `artifact://` and the name, escaped as in a URL.
    pub reference: String,
    /// A relative path with no control character, which no other artifact of the sandbox has.
    pub name: String,
    /// In the artifact folder; or absolute, for a file that was collected.
    pub path: String,
    /// The descendant that made it, where a merge has handed it up.
    pub from: Option<String>,
    /// Counts the contents that it has had, from 1.
    pub version: u32,
    /// As its contents show.
    pub mime: String,
    pub size: u64,
    pub digest: Digest,
    /// Whether there is a picture of it, and its manifest does not ask to leave that out.
    pub inline: bool,
    #[serde(flatten)]
    pub description: Description,
    /// The call after which it was found, where that is known.
    pub call: Option<u64>,
    /// Whether this version has been saved, or handed up to the parent.
    pub saved: bool,
}

/// What a manifest says of a file. It is the sandbox's word, on one line and cut to size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub kind: Option<String>,
    pub title: Option<String>,
    pub caption: Option<String>,
    pub source_files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// As the folder, the manifest or the caller has it.
    pub path: ByteString,
    /// The check that it failed.
    pub code: String,
    pub reason: String,
}
