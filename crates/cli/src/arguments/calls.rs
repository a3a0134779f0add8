//! The arguments of `run`, `exec` and `shell`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use sandtree_runtime::Name;

use super::{Tagging, duration, name};
use crate::policy_flags::PolicyFlags;

#[derive(Args)]
pub struct CallOptions {
    /// Kill the command and all that it started after this long, as in 30s or 5m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Start in this folder, for this call only
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// Use the sandbox of this name, creating it if need be, and keep it
    #[arg(long, value_parser = name)]
    pub name: Option<Name>,
    /// Drop the sandbox afterwards, whatever it holds
    #[arg(long)]
    pub rm: bool,
    #[command(flatten)]
    pub options: CallOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub tagging: Tagging,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)), override_usage = "sandtree exec [NAME] [OPTIONS] (-c SCRIPT | -- COMMAND...)")]
pub struct Exec {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    /// Run a shell script; its folder and exported variables carry to the next call
    #[arg(short = 'c', value_name = "SCRIPT", group = "what", allow_hyphen_values = true)]
    pub script: Option<OsString>,
    #[command(flatten)]
    pub options: CallOptions,
    /// Print the call's number and return, for read, wait and kill
    #[arg(long)]
    pub background: bool,
    /// Afterwards, store this file from outside the workspace as an artifact, and delete it
    #[arg(long, value_name = "PATH", conflicts_with = "background")]
    pub collect: Vec<PathBuf>,
    /// Set a variable, or pass the host's, for this call only
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Run as another user of a sandbox that was created with --user, for this call only
    #[arg(long, value_name = "NAME[:GROUP]")]
    pub user: Option<String>,
    /// The program and its arguments, run with no shell
    #[arg(last = true, value_name = "COMMAND", group = "what")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Shell {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
}
