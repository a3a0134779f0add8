//! What a program, as opposed to a model, does with a sandbox's files: whole and exact, at any size.
//!
//! The supervisor answers on standard output, with a line of JSON for each [`Said`].

use sandtree_error::Error;
use sandtree_files::{ByteString, HostPath};
use serde::{Deserialize, Serialize};

/// How many entries a list may have.
pub const MAX_ENTRIES: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chore {
    /// From the call's folder, or with `~` from its home.
    pub path: HostPath,
    pub deed: Deed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deed {
    Describe,
    /// What is below a folder, down to this many levels.
    List(u32),
    MakeFolder,
    MoveTo(HostPath),
    /// With all that is below it. What does not exist is no error.
    Remove,
    /// The file's bytes follow its entry.
    Get,
    /// The file is left alone until standard input has ended.
    Put,
    /// Gives the folder's entry, and then each change, until it is killed.
    Watch {
        is_recursive: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Said {
    Entry(Entry),
    /// With the path from the folder that is watched.
    Change(HostPath, Change),
    Failed(Error),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub path: HostPath,
    /// For a link, this and the rest are of what it leads to, where that exists.
    pub mode: u32,
    pub size: u64,
    pub owner: String,
    pub group: String,
    /// In nanoseconds since 1970.
    pub modified: i64,
    pub link: Option<HostPath>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    Created,
    Written,
    Removed,
    /// It has left this name. Its new one is created.
    Renamed,
    Attributes,
}

impl Chore {
    pub fn only_reads(&self) -> bool {
        matches!(self.deed, Deed::Describe | Deed::List(_) | Deed::Get | Deed::Watch { .. })
    }

    /// As a command, for the log.
    pub fn words(&self) -> Vec<ByteString> {
        let (verb, second) = match &self.deed {
            Deed::Describe => ("stat", None),
            Deed::List(_) => ("ls", None),
            Deed::MakeFolder => ("mkdir", None),
            Deed::MoveTo(to) => ("mv", Some(to)),
            Deed::Remove => ("rm", None),
            Deed::Get => ("get", None),
            Deed::Put => ("put", None),
            Deed::Watch { .. } => ("watch", None),
        };
        [verb.into()].into_iter().chain([&self.path].into_iter().chain(second).map(|path| (&**path).into())).collect()
    }
}
