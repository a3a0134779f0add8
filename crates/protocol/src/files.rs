//! What the file tools ask of the supervisor, and its answers. It does the work with a command's rights.

use std::io::{self, Write};

use sandtree_error::{Error, Result};
use sandtree_files::{ByteString, HostPath};
use serde::{Deserialize, Serialize};

/// The largest file that is given whole, as an image. In base64 it stays within what models' APIs take.
pub const MAX_IMAGE: u64 = 3_750_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// Absolute.
    pub path: HostPath,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Read(Wanted),
    /// The contents are on standard input.
    Write {
        length: u64,
        appends: bool,
    },
    /// Standard input has the old text, and then the new.
    Edit {
        lengths: (u64, u64),
        everywhere: bool,
    },
    List(Window),
    Glob(Walk, Window),
    Grep(Search, Walk, Window),
}

/// A part of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    pub from: Place,
    pub lines: u64,
    pub bytes: u64,
    /// Whether bytes are all that they are: not lines, characters or an image.
    pub is_raw: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// From 1.
    Line(u64),
    Byte(u64),
}

/// A part of a sorted list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub skip: usize,
    pub take: usize,
}

/// Which files below a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Walk {
    /// With no slash it is matched against names, and else against paths from the folder.
    pub glob: Option<String>,
    /// One of ripgrep's names, such as `rust`.
    pub file_type: Option<String>,
    pub includes_ignored: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    pub pattern: String,
    pub is_literal: bool,
    pub ignores_case: bool,
    pub is_multiline: bool,
    /// How many lines before a match, and after it. With `None`, each file's matches are only counted.
    pub context: Option<(usize, usize)>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Page(Page),
    Image(ByteString),
    Written { is_new: bool },
    Edited { count: u64, first_line: u64 },
    Listed(Found<Listed>),
    Paths(Found<HostPath>),
    Counts(Found<(HostPath, u64)>),
    Matches(Found<Match>),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub bytes: ByteString,
    pub first_line: u64,
    /// Where the rest starts, if there is any.
    pub next: Option<Place>,
    pub size: u64,
    /// Not counted in a very large file.
    pub total_lines: Option<u64>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found<T> {
    pub items: Vec<T>,
    pub total: u64,
    /// How many files and folders could not be read.
    pub unreadable: u64,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub name: ByteString,
    pub kind: Kind,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File { size: u64 },
    Folder,
    Symlink { target: ByteString },
    Special,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Match {
    pub path: HostPath,
    pub line: u64,
    pub text: ByteString,
    pub before: Vec<ByteString>,
    pub after: Vec<ByteString>,
}

impl Action {
    pub fn only_reads(&self) -> bool {
        !matches!(self, Self::Write { .. } | Self::Edit { .. })
    }
}

impl Task {
    /// As a command, for the log.
    pub fn words(&self) -> Vec<ByteString> {
        let (tool, pattern) = match &self.action {
            Action::Read(_) => ("read_file", None),
            Action::Write { .. } => ("write_file", None),
            Action::Edit { .. } => ("edit_file", None),
            Action::List(_) => ("ls", None),
            Action::Glob(walk, _) => ("glob", walk.glob.as_deref()),
            Action::Grep(search, ..) => ("grep", Some(&*search.pattern)),
        };
        [tool].into_iter().chain(pattern).map(Into::into).chain([(&*self.path).into()]).collect()
    }
}

/// The media type that a file's first bytes claim, where it is one that is shown as an image.
pub fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

pub fn write_answer(answer: &Result<Answer>, mut writer: impl Write) -> io::Result<()> {
    writer.write_all(&postcard::to_stdvec(answer).map_err(io::Error::other)?)?;
    writer.flush()
}

pub fn read_answer(bytes: &[u8]) -> Result<Answer> {
    postcard::from_bytes(bytes).unwrap_or_else(|_| Err(no_answer()))
}

pub fn no_answer() -> Error {
    let hint = "call it again; a limit on memory or processes, or a command that kills others, can do this";
    Error::new("tool_interrupted", "the tool was killed in the sandbox before it had an answer", hint)
}
