//! What the log says. It is stored, and printed by `log --json`, so no field is ever renamed or removed.

use sandtree_files::{ByteString, Digest, HostPath, RelPath};
use serde::{Deserialize, Serialize};

use crate::Crossing;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Counts from 1.
    pub seq: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    #[serde(flatten)]
    pub what: What,
    /// What has changed in the workspace since the event before, in path order.
    pub files: Vec<FileChange>,
    /// Why that could not be found out. A later event has those changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum What {
    /// Written before the command runs.
    Start(Started),
    Call(Ended),
    /// Found between the ends of calls, while these had processes.
    Changes {
        calls: Vec<u64>,
    },
    /// A child was merged into this sandbox.
    Merge {
        child: String,
        /// Its number among the merges that are kept whole.
        kept_as: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// This sandbox was merged into its parent, or with none into the project.
    Merged {
        into: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    Undo {
        /// The events that were taken back, which were those of a call or of a merge.
        events: Vec<u64>,
        call: Option<u64>,
        child: Option<String>,
    },
    Fork {
        children: Vec<String>,
        at: Option<u64>,
    },
    /// A child's first event.
    Forked {
        parent: String,
        at: Option<u64>,
    },
    Discard,
    /// Its container, pod or link went by itself, and its processes with it.
    Lost {
        code: String,
        message: String,
    },
    /// A tool was asked for something in this sandbox's tree, and did not do it.
    Refused {
        tool: String,
        by: String,
        /// The sandbox that was named.
        sandbox: Option<String>,
        code: String,
        message: String,
    },
    /// This sandbox's handle was given out. An earlier one no longer works.
    Handle {
        by: String,
    },
    /// A client has recorded a request to a model.
    Request(crate::requests::Requested),
    Network(Crossing),
    Shared(crate::SharedWrites),
    /// A file was stored, or a new version of one.
    Artifact(Box<crate::Artifact>),
    ArtifactRefused(crate::Refusal),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started {
    pub call: u64,
    pub kind: CallKind,
    #[serde(flatten)]
    pub command: Command,
    pub cwd: HostPath,
    /// The tool that made the call, and who asked it to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    Run,
    Exec,
    Background,
    Shell,
    Copy,
    /// A file tool.
    File,
    /// The tool `browser` or `computer`.
    Display,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments, or the script alone.
    pub command: Vec<ByteString>,
    pub script: bool,
    /// Whether it was too long to be kept whole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    #[serde(flatten)]
    pub started: Started,
    #[serde(flatten)]
    pub ending: Ending,
    pub milliseconds: Option<u64>,
    /// Of its largest process, in bytes.
    pub peak_memory: Option<u64>,
    pub left_running: Vec<Leftover>,
    /// The codes of the limits that it hit.
    pub limits: Vec<String>,
    /// The hash of the PNG that it took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub screenshot: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Ending {
    Exited {
        status: u8,
    },
    Signalled {
        signal: u8,
    },
    TimedOut,
    /// It did not start, or the sandbox went down under it.
    Failed {
        code: String,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftover {
    /// As the sandbox numbers it.
    pub pid: i32,
    pub command: ByteString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Changed,
    Deleted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileChange {
    pub path: RelPath,
    pub change: Change,
    pub before: Option<State>,
    pub after: Option<State>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// Whether `before` is the project's version, which the sandbox followed until then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub followed: bool,
    /// Whether a process of any of `candidates` could have made it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<u64>,
}

/// What is at a path. A socket, FIFO or device counts as nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum State {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        size: u64,
        hash: Option<Digest>,
        /// Stands in for a hash: the time of its last write, in nanoseconds.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        modified: Option<i64>,
        /// With that, its inode and the time of its birth, by which it is known under another name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        identity: Option<(u64, i64)>,
    },
    Symlink {
        target: ByteString,
    },
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder { mode }, Self::Folder { mode: other }) => mode == other,
            (Self::Symlink { target }, Self::Symlink { target: other }) => target == other,
            (Self::File { mode, .. }, Self::File { mode: own, .. }) => mode == own && self.has_contents_of(other),
            _ => false,
        }
    }
}

impl State {
    pub(crate) fn has_contents_of(&self, other: &Self) -> bool {
        match (self, other) {
            // Two of git's indexes can stage the same and differ in size.
            (Self::File { hash: Some(one), .. }, Self::File { hash: Some(other), .. }) => one == other,
            (Self::File { size, modified, .. }, Self::File { size: other_size, modified: other_time, .. }) => {
                (size, modified) == (other_size, other_time)
            }
            _ => false,
        }
    }

    pub fn hash(&self) -> Option<Digest> {
        if let Self::File { hash, .. } = self { *hash } else { None }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }
}

impl FileChange {
    /// `None` where nothing differs.
    pub(crate) fn new(path: &RelPath, before: Option<State>, after: Option<State>, ignored: bool) -> Option<Self> {
        let change = match (&before, &after) {
            _ if before == after => return None,
            (None, _) => Change::Created,
            (_, None) => Change::Deleted,
            _ => Change::Changed,
        };
        let (followed, ambiguous, candidates) = Default::default();
        Some(Self { path: path.clone(), change, before, after, ignored, followed, ambiguous, candidates })
    }

    pub fn is_in_git_folder(&self) -> bool {
        is_in_git_folder(&self.path)
    }
}

pub fn is_in_git_folder(path: &RelPath) -> bool {
    path.components().any(|name| name == b".git")
}

impl Ended {
    /// For a call of which only the start is known.
    pub fn bare(started: Started, ending: Ending) -> Self {
        let (milliseconds, peak_memory, left_running, limits, screenshot) = Default::default();
        Self { started, ending, milliseconds, peak_memory, left_running, limits, screenshot }
    }
}
