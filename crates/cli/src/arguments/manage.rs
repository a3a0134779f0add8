//! The arguments of `create`, `fork`, `ls`, `stop`, `discard` and `cp`.

use std::ffi::OsString;

use clap::Args;
use sandtree_runtime::{Name, Tags};

use super::{Format, label, name};
use crate::policy_flags::PolicyFlags;

#[derive(Args)]
pub struct Tagging {
    /// Label the sandbox, for ls --label
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Stop the sandbox when this process ends
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pub owner: Option<i32>,
}

impl Tagging {
    pub fn tags(&self) -> Tags {
        Tags { labels: self.label.iter().cloned().collect(), owner: self.owner }
    }
}

#[derive(Args)]
pub struct Create {
    /// What to call it
    #[arg(value_parser = name)]
    pub name: Name,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub tagging: Tagging,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Fork {
    #[arg(value_parser = name)]
    pub parent: Name,
    #[arg(value_parser = name, required = true, value_name = "CHILD")]
    pub children: Vec<Name>,
    /// Let the children merge back only these paths
    #[arg(long, value_name = "GLOB")]
    pub scope: Vec<OsString>,
    /// Start from the workspace as it was when this call ended; 0 is the start
    #[arg(long, value_name = "CALL")]
    pub at: Option<u64>,
    /// With --at: go on without the files whose contents were not kept
    #[arg(long, requires = "at")]
    pub partial: bool,
    /// Fork although the parent has used its display; a child's starts empty
    #[arg(long)]
    pub fresh_display: bool,
    /// Fork although the machine went down before the parent's files were on the disk
    #[arg(long)]
    pub accept_suspect: bool,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub tagging: Tagging,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct List {
    /// Only the sandboxes that have this label
    #[arg(long, value_name = "KEY[=VALUE]")]
    pub label: Vec<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Stop {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Discard {
    /// May be left out where the project has only one sandbox
    #[arg(value_parser = name, value_name = "NAME")]
    pub names: Vec<Name>,
    /// Drop unmerged work too
    #[arg(long, short)]
    pub force: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Copy {
    /// NAME:PATH in a sandbox, or a path of the host
    pub source: OsString,
    /// The other of the two
    pub destination: OsString,
}
