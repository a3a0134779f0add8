//! The arguments of `diff` and `merge`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{ArgGroup, Args};
use sandtree_files::Digest;
use sandtree_merge::{Protection, Resolution};
use sandtree_runtime::{Ignored, Name, Selection};
use serde::{Deserialize, Serialize};

use super::{Format, name};

#[derive(Args)]
pub struct Chosen {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    /// Include the files that the project's git rules ignore
    #[arg(long)]
    pub ignored: bool,
    /// Include protected paths, which the host runs or trusts unasked
    #[arg(long)]
    pub allow_protected: bool,
    /// Only these paths
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

impl Chosen {
    pub fn selection(&self) -> Selection {
        Selection {
            paths: self.paths.clone(),
            parking: None,
            ignored: if self.ignored { Ignored::Included } else { Ignored::LeftOut },
            protection: if self.allow_protected { Protection::Allow } else { Protection::HoldBack },
        }
    }
}

#[derive(Args, Serialize, Deserialize)]
#[group(multiple = false)]
pub struct Settling {
    /// On a conflict, write both versions between markers
    #[arg(long)]
    pub markers: bool,
    /// On a conflict, keep the version that is there
    #[arg(long)]
    pub ours: bool,
    /// On a conflict, take the incoming version
    #[arg(long)]
    pub theirs: bool,
}

impl Settling {
    pub fn resolution(&self) -> Option<Resolution> {
        let flags =
            [(self.markers, Resolution::Markers), (self.ours, Resolution::Ours), (self.theirs, Resolution::Theirs)];
        flags.into_iter().find_map(|(is_given, resolution)| is_given.then_some(resolution))
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("form").args(["stat", "name_status", "tool", "json"])))]
pub struct Diff {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Show how many lines change in each file
    #[arg(long)]
    pub stat: bool,
    /// Show each path with A, M, D, T, or U for a conflict
    #[arg(long)]
    pub name_status: bool,
    /// Run CMD on the host with two folders: the changed files before, and after
    #[arg(long, value_name = "CMD")]
    pub tool: Option<OsString>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Merge {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Merge only if SCRIPT passes on the merged result, in a throw-away sandbox
    #[arg(long, value_name = "SCRIPT", value_parser = OsStringValueParser::new().try_map(some_script))]
    pub check: Option<OsString>,
    /// Merge only if the changes are still those for which diff --json gave this hash
    #[arg(long, value_name = "HASH", value_parser = hash)]
    pub expect: Option<Digest>,
    /// Drop the sandbox afterwards, unless it still has unmerged work
    #[arg(long)]
    pub rm: bool,
    #[command(flatten)]
    pub settling: Settling,
    /// Merge although the machine went down before the sandbox's files were on the disk
    #[arg(long)]
    pub accept_suspect: bool,
    #[command(flatten)]
    pub format: Format,
}

fn hash(text: &str) -> Result<Digest, &'static str> {
    text.to_owned().try_into().map_err(|_| "a hash has 64 hexadecimal digits")
}

/// An empty check, as from a variable that is not set, would pass whatever is merged.
fn some_script(script: OsString) -> Result<OsString, &'static str> {
    if script.as_encoded_bytes().trim_ascii().is_empty() { Err("the script is empty") } else { Ok(script) }
}
