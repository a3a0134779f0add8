//! The arguments of the commands that go by a sandbox's event log.

use std::time::Duration;

use clap::{ArgGroup, Args};
use sandtree_runtime::Name;
use serde::{Deserialize, Serialize};

use super::{Format, Settling, duration, name};

#[derive(Args)]
pub struct Log {
    /// May be left out where only one sandbox fits; may be one that has been dropped
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    /// Go on to show new events, until the sandbox is dropped
    #[arg(long, short)]
    pub follow: bool,
    /// Only check that no event has been edited or removed
    #[arg(long, conflicts_with = "follow")]
    pub verify: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)), override_usage = "sandtree undo (NAME | --project) [OPTIONS]")]
pub struct Undo {
    /// Take back the last call or merge that changed this sandbox
    #[arg(value_parser = name, group = "what")]
    pub name: Option<Name>,
    /// Take back the last merge into the project
    #[arg(long, group = "what")]
    pub project: bool,
    /// Go on without the files whose contents were not kept
    #[arg(long, conflicts_with = "project")]
    pub partial: bool,
    #[command(flatten)]
    pub settling: Settling,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args, Serialize, Deserialize)]
#[command(allow_missing_positional = true)]
pub struct Numbered {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    /// The call's number, from exec --background or the log
    pub call: u64,
}

#[derive(Args)]
pub struct Read {
    #[command(flatten)]
    pub which: Numbered,
    /// Go on until the call ends
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    pub which: Numbered,
    /// Give up after this long, and leave the call running
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Kill {
    #[command(flatten)]
    pub which: Numbered,
    #[command(flatten)]
    pub format: Format,
}
