//! What the tools `browser` and `computer` ask of a display's compartment, and its answers.
//!
//! The answer comes on the call's standard output. A screenshot comes on its standard error, and the keeper stores it.

use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_files::{ByteString, HostPath};
use sandtree_policy::display::Screen;
use serde::{Deserialize, Serialize};

/// The largest screenshot, and the largest file that is uploaded or downloaded.
pub const MAX_PICTURE: usize = 32 << 20;
pub const MAX_FILE: u64 = 100 << 20;

/// A compartment has its own folder in memory at each: for X's sockets, for its keymaps, and for all else.
pub const SOCKETS: &str = "/tmp/.X11-unix";
pub const KEYMAPS: &str = "/var/lib/xkb";
pub const PRIVATE: &str = "/dev/shm";

/// A place beside the sandbox's commands that has their network and files, and that they cannot see into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compartment {
    /// The browser and its screen. It cannot change a file.
    Browser,
    /// Launched programs and their screen. It has the commands' rights.
    Programs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub action: Action,
    pub screen: Screen,
    pub start_url: Option<String>,
    /// From the keeper: the hash of the key with which the egress process opens TLS.
    pub trusted_key: Option<String>,
    pub patience: Duration,
    /// As a command, for the log.
    pub words: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Browse(Browse, Option<Excerpt>),
    /// With whether a screenshot follows.
    Input(Input, bool),
    /// Starts the screen, and asks for [`Answer::screen`].
    Prepare,
}

/// Which part of a snapshot, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    pub offset: usize,
    pub length: usize,
}

/// An element, as a snapshot has numbered it.
pub type Ref = u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Browse {
    Navigate(String),
    /// By this many entries of the tab's history.
    Go(i8),
    Reload,
    Snapshot,
    Screenshot {
        is_full_page: bool,
    },
    Click(Ref, Click),
    Hover(Ref),
    Type {
        into: Option<Ref>,
        text: String,
        submits: bool,
    },
    Select(Ref, Vec<String>),
    Press(Option<Ref>, String),
    /// By these pixels. With none, until the element shows.
    Scroll(Option<Ref>, (i32, i32)),
    Wait(Until),
    Tabs,
    NewTab(Option<String>),
    SelectTab(u64),
    CloseTab(Option<u64>),
    Dialog {
        accepts: bool,
        text: Option<String>,
    },
    Upload(Ref, Vec<HostPath>),
    /// That of the URL, or of a click on the element, or else the oldest that waits.
    Download(Option<Ref>, Option<String>),
    Console,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    Shown(String),
    Gone(String),
    Time(Duration),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Click {
    pub button: Button,
    pub count: u8,
    /// A chord of the keys that are held meanwhile.
    pub holding: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Button {
    #[default]
    Left,
    Middle,
    Right,
    Back,
    Forward,
}

pub type Point = (u16, u16);

/// With no point, it happens where the pointer is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    None,
    Click(Option<Point>, Click),
    Move(Point),
    Drag(Option<Point>, Point, Click),
    Type(String),
    Key(String),
    /// By these notches of the wheel.
    Scroll(Option<Point>, (i32, i32)),
    Wait(Duration),
    /// Until the screen has more windows than this.
    AwaitWindow(usize),
}

/// A page has chosen most of its words.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub tabs: Vec<Tab>,
    pub snapshot: Option<Snapshot>,
    pub dialog: Option<Dialog>,
    /// Console errors and failed requests.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// A download, with its name.
    pub file: Option<(String, ByteString)>,
    pub cursor: Option<(i16, i16)>,
    pub screen: Option<Prepared>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tab {
    pub tab: u64,
    pub url: String,
    pub title: String,
    pub current: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub text: String,
    /// Of the whole, in bytes.
    pub size: usize,
    /// Where the rest starts, if there is any.
    pub next: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialog {
    pub tab: u64,
    pub kind: String,
    pub message: String,
    /// What a prompt offers as its answer.
    pub default: String,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    /// Whether this order has started it.
    pub is_new: bool,
    pub windows: usize,
    /// Those with which a program reaches it.
    pub variables: Vec<(String, String)>,
}

pub fn encode(answer: &Result<Answer>) -> Vec<u8> {
    postcard::to_stdvec(answer).unwrap_or_default()
}

pub fn decode(bytes: &[u8]) -> Result<Answer> {
    postcard::from_bytes(bytes).unwrap_or_else(|_| Err(lost()))
}

pub fn lost() -> Error {
    let hint = "the next call starts it again; a limit on memory or processes can do this";
    Error::new("display_lost", "the display ended before it had an answer, with its pages and programs", hint)
}
