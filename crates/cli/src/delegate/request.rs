//! What a client can ask for. A command or a flag that has no field here cannot reach the host.
//!
//! A connection starts with [`VERSION`] and one [`Request`]. It then goes on as a call does with a keeper.

use std::time::Duration;

use sandtree_files::{ByteString, Digest, HostPath};
use sandtree_protocol::{Program, Terminal, Variables};
use sandtree_runtime::Name;
use serde::{Deserialize, Serialize};

use crate::arguments::{Numbered, Settling};
use crate::diff::Viewer;

/// The first number is raised when a type here changes.
pub const VERSION: (u32, u32) = (3, sandtree_protocol::VERSION);

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Where relative paths start, as the client sees it.
    pub folder: HostPath,
    /// Whether that came from `-C`.
    pub is_folder_named: bool,
    pub wish: Wish,
}

#[derive(Serialize, Deserialize)]
pub enum Wish {
    /// `exec` or `shell`.
    Call(Call),
    /// A command that only prints and exits.
    Order { order: Order, json: bool },
    /// Once this is accepted, the connection is that of a worker for `mcp`.
    Tools,
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    pub name: Option<Name>,
    pub program: Program,
    pub cwd: Option<HostPath>,
    pub timeout: Option<Duration>,
    pub terminal: Option<Terminal>,
    pub variables: Variables,
    pub umask: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Fork(Fork),
    Diff {
        chosen: Chosen,
        stat: bool,
        name_status: bool,
        viewer: Viewer,
    },
    Merge(Merge),
    List {
        labels: Vec<String>,
    },
    Stop {
        name: Option<Name>,
    },
    Discard {
        names: Vec<Name>,
        force: bool,
    },
    Background(Call),
    Read {
        which: Numbered,
        follow: bool,
    },
    Wait {
        which: Numbered,
        timeout: Option<Duration>,
    },
    Kill(Numbered),
    Log {
        name: Option<Name>,
        follow: bool,
        verify: bool,
    },
    Undo {
        name: Name,
        partial: bool,
        settling: Settling,
    },
    Artifacts {
        name: Option<Name>,
        cat: Option<String>,
    },
    Collect {
        name: Option<Name>,
        paths: Vec<HostPath>,
    },
    Handle {
        name: Name,
    },
    /// Its output is the tool's reply, as JSON.
    Display(crate::display::Use),
}

#[derive(Serialize, Deserialize)]
pub struct Fork {
    pub parent: Name,
    pub children: Vec<Name>,
    pub scope: Vec<ByteString>,
    pub at: Option<u64>,
    pub partial: bool,
    pub fresh_display: bool,
    pub accept_suspect: bool,
    pub labels: Vec<(String, String)>,
    /// Each policy flag as its key and value, for the authority to admit.
    pub flags: Vec<(String, ByteString)>,
}

#[derive(Serialize, Deserialize)]
pub struct Chosen {
    pub name: Option<Name>,
    pub ignored: bool,
    pub allow_protected: bool,
    pub paths: Vec<HostPath>,
}

#[derive(Serialize, Deserialize)]
pub struct Merge {
    pub chosen: Chosen,
    /// It runs in a throw-away fork, never on the host.
    pub check: Option<ByteString>,
    pub expect: Option<Digest>,
    pub rm: bool,
    pub settling: Settling,
    pub accept_suspect: bool,
}
