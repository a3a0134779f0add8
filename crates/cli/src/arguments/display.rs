//! The arguments of `browser`, `computer` and `export`. Those of the first two become the tools' own, by their names.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use sandtree_runtime::Name;
use serde::Serialize;

use super::{Format, name};

#[derive(Args, Serialize)]
pub struct Browser {
    #[arg(value_parser = name)]
    #[serde(skip)]
    pub name: Name,
    #[command(subcommand)]
    #[serde(flatten)]
    pub action: Browse,
    /// Where the snapshot is cut [default: 20000]
    #[arg(long, global = true, value_name = "BYTES")]
    max_bytes: Option<u64>,
    /// How long the page has [default: 30s]
    #[arg(long, global = true, value_name = "TIME")]
    timeout: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub output: Output,
}

#[derive(Args)]
pub struct Output {
    /// Write the screenshot to FILE, or with - to standard output
    #[arg(short, long, global = true, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args, Serialize)]
pub struct Clicking {
    /// left, right, middle, back or forward [default: left]
    #[arg(long)]
    button: Option<String>,
    /// 2 for a double click, 3 for a triple
    #[arg(long, value_name = "COUNT")]
    clicks: Option<u64>,
    /// Hold these keys meanwhile, as in ctrl+shift
    #[arg(long, value_name = "KEYS")]
    hold: Option<String>,
}

#[derive(Subcommand, Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
#[command(defer = true)]
pub enum Browse {
    /// Open a URL, or a file whose path starts with / or ./
    Navigate { url: String },
    /// Go to the tab's previous page
    Back,
    /// Go to its next page
    Forward,
    /// Load the page again
    Reload,
    /// Show the page's elements, with the refs that other actions take
    Snapshot {
        /// The byte to go on from
        #[arg(long)]
        offset: Option<u64>,
    },
    /// Take a picture of the page
    Screenshot {
        /// All of it, and not only what is in view
        #[arg(long)]
        full_page: bool,
    },
    /// Click an element
    Click {
        #[arg(value_name = "REF")]
        r#ref: String,
        #[command(flatten)]
        #[serde(flatten)]
        clicking: Clicking,
    },
    /// Move the pointer over an element
    Hover {
        #[arg(value_name = "REF")]
        r#ref: String,
    },
    /// Replace an element's text; with no REF, type where the focus is
    #[command(allow_missing_positional = true)]
    Type {
        #[arg(value_name = "REF")]
        r#ref: Option<String>,
        text: String,
        /// Press Enter after it
        #[arg(long)]
        submit: bool,
    },
    /// Choose options of a list, by their names or values
    Select {
        #[arg(value_name = "REF")]
        r#ref: String,
        #[arg(required = true, value_name = "OPTION")]
        values: Vec<String>,
    },
    /// Press a key or a chord, as in Enter or ctrl+a
    Press {
        key: String,
        /// Focus this element first
        #[arg(long = "ref", value_name = "REF")]
        r#ref: Option<String>,
    },
    /// Scroll up, down, left or right; with --ref alone, until that shows
    Scroll {
        direction: Option<String>,
        #[arg(value_name = "PIXELS")]
        amount: Option<u64>,
        /// With the pointer over this element
        #[arg(long = "ref", value_name = "REF")]
        r#ref: Option<String>,
    },
    /// Wait for a time, or for text to come or go
    Wait {
        #[arg(value_name = "TIME")]
        seconds: Option<String>,
        /// Until the page shows this
        #[arg(long)]
        text: Option<String>,
        /// Until it no longer does
        #[arg(long, value_name = "TEXT")]
        text_gone: Option<String>,
    },
    /// List the tabs
    Tabs,
    /// Open a tab
    NewTab { url: Option<String> },
    /// Make a tab the current one
    SelectTab { tab: u64 },
    /// Close a tab, or the current one
    CloseTab { tab: Option<u64> },
    /// Answer an alert, a confirmation or a prompt
    Dialog {
        #[arg(value_name = "accept|dismiss", value_parser = accepts, action = clap::ArgAction::Set)]
        accept: bool,
        /// What a prompt is told
        text: Option<String>,
    },
    /// Give files of the sandbox to a file input, or to what opens one
    Upload {
        #[arg(value_name = "REF")]
        r#ref: String,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Save in the sandbox what a click or a URL downloads, or what the page has offered
    Download {
        #[arg(value_name = "REF")]
        r#ref: Option<String>,
        /// In place of REF
        #[arg(long)]
        url: Option<String>,
        /// Where to [default: in /tmp/downloads]
        #[arg(long)]
        path: Option<String>,
    },
    /// List the page's console errors and failed requests
    Console,
}

fn accepts(word: &str) -> Result<bool, &'static str> {
    ["dismiss", "accept"].iter().position(|known| *known == word).map(|at| at == 1).ok_or("give accept or dismiss")
}

#[derive(Args, Serialize)]
pub struct Computer {
    #[arg(value_parser = name)]
    #[serde(skip)]
    pub name: Name,
    #[command(subcommand)]
    #[serde(flatten)]
    pub action: Input,
    /// browser or programs [default: the one last used]
    #[arg(long, global = true)]
    screen: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub output: Output,
}

#[derive(Subcommand, Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
#[command(defer = true)]
pub enum Input {
    /// Take a picture of the screen
    Screenshot,
    /// Click at a pixel, or where the pointer is
    Click {
        x: Option<u64>,
        y: Option<u64>,
        #[command(flatten)]
        #[serde(flatten)]
        clicking: Clicking,
    },
    /// Click twice
    DoubleClick { x: Option<u64>, y: Option<u64> },
    /// Click the right button
    RightClick { x: Option<u64>, y: Option<u64> },
    /// Move the pointer
    Move { x: u64, y: u64 },
    /// Drag from one pixel to another
    Drag { x: u64, y: u64, to_x: u64, to_y: u64 },
    /// Type any text; a newline is Enter
    Type { text: String },
    /// Press a key or a chord, as in Enter or ctrl+s
    Key { key: String },
    /// Turn the wheel up, down, left or right
    Scroll {
        direction: Option<String>,
        #[arg(value_name = "NOTCHES")]
        amount: Option<u64>,
        /// With the pointer here
        #[arg(long)]
        x: Option<u64>,
        #[arg(long)]
        y: Option<u64>,
    },
    /// Let time pass
    Wait {
        #[arg(value_name = "TIME")]
        seconds: Option<String>,
    },
    /// Say where the pointer is
    CursorPosition,
    /// Start a script, or a program with its arguments, on the programs' screen
    Launch {
        #[arg(required = true)]
        command: Vec<String>,
    },
}

#[derive(Args)]
pub struct Export {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    /// As a log of Inspect AI
    #[arg(long, required = true)]
    pub eval: bool,
    /// Where to write it [default: NAME.eval]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,
}
