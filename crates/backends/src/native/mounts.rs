//! The kinds of mount that a [`Plan`](super::Plan) lists.

use std::path::PathBuf;

use sandtree_files::{ByteString, Kind, RelPath};

#[derive(Clone, Debug, Default)]
pub(super) struct Overlay {
    /// Folders of the host, topmost first.
    pub lowers: Vec<PathBuf>,
    /// Absent inside, also where the host makes them later.
    pub hidden: Vec<RelPath>,
    /// Shown with these contents.
    pub replaced: Vec<(RelPath, Vec<u8>)>,
    /// Its place in the top layer. The way there is the sandbox's to shape.
    pub upper: RelPath,
    /// Whether its writes go to memory, and not there.
    pub is_in_memory: bool,
    /// Whether it does without the sealed layers, since they have nothing of what it shows.
    pub skips_sealed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    /// What the user can read.
    User,
    /// What any user can read. It differs only for root, who owns the system's secrets.
    Anyone,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    ReadOnly {
        host: PathBuf,
        kind: Kind,
        reader: Reader,
        /// With this, it is shown through an overlay: these paths are absent, and no socket or FIFO leads to the host.
        mask: Option<Vec<RelPath>>,
    },
    /// The host's own, writable.
    Through(Kind),
    /// A plain folder of the top layer.
    Plain(RelPath),
    /// A folder of sandtree's state that is in no layer, writable.
    Route(PathBuf),
    Device,
    /// A socket of the host, which connects.
    Socket(PathBuf),
    /// A folder of the private zone: the root's own skeleton with the top layer over it.
    Private,
    /// A folder of the one overlay that toolchains in home share. The rest of that overlay is mounted nowhere.
    Tools(RelPath),
    Overlay(Overlay),
    /// A read-only file with these contents.
    File(Vec<u8>),
    /// A read-only folder with these files.
    Folder(Vec<(String, ByteString)>),
    /// An unreadable stand-in.
    Cover(Kind),
    Proc,
    Terminals,
    SharedMemory,
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    pub target: PathBuf,
    pub source: Source,
}

impl Mount {
    pub fn is_writable(&self) -> bool {
        matches!(
            self.source,
            Source::Private
                | Source::Tools(_)
                | Source::Overlay(_)
                | Source::SharedMemory
                | Source::Route(_)
                | Source::Through(_)
                | Source::Plain(_)
        )
    }

    pub fn is_tools(&self) -> bool {
        matches!(self.source, Source::Tools(_))
    }

    pub fn is_folder(&self) -> bool {
        match self.source {
            Source::ReadOnly { kind, .. } | Source::Cover(kind) | Source::Through(kind) => kind == Kind::Folder,
            Source::Device | Source::Socket(_) | Source::File(_) => false,
            _ => true,
        }
    }
}

impl Overlay {
    /// The same layers from `place` down, without the lowest.
    pub fn part(&self, place: &RelPath) -> Self {
        let inner = |path: &RelPath| RelPath::below(place.as_path(), path.as_path());
        Self {
            lowers: self.lowers.iter().map(|lower| place.under(lower)).filter(|lower| lower.exists()).collect(),
            hidden: self.hidden.iter().filter_map(inner).collect(),
            replaced: Vec::new(),
            upper: self.upper.join(place.as_bytes()),
            is_in_memory: self.is_in_memory,
            skips_sealed: self.skips_sealed,
        }
    }
}
