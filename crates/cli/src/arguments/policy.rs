//! The arguments of `policy` and `trust`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use sandtree_runtime::Name;

use super::{Allow, Deny, Format, Learn, name};
use crate::policy_flags::PolicyFlags;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum PolicyCommand {
    /// Show what will be enforced for a sandbox, or for a new one with these flags
    Show(Box<Show>),
    /// Let a sandbox reach more hosts, at once
    Allow(Allow),
    /// Keep a sandbox and its descendants from hosts, at once
    Deny(Deny),
    /// Run a command with all public hosts open and no secrets, and print the rules for those that it used
    Learn(Box<Learn>),
    /// Probe a sandbox from inside, and show each layer of its confinement as enforced or not
    Verify(Verify),
    /// Print the JSON Schema of a policy file
    Schema,
    /// Print a policy of OpenShell, srt or Claude Code as one of sandtree's
    Import(Import),
}

#[derive(Args)]
pub struct Import {
    /// OpenShell's YAML, srt's settings, or Claude Code's with a sandbox block
    pub file: PathBuf,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Show {
    /// An existing sandbox
    #[arg(value_parser = name, conflicts_with = "PolicyFlags")]
    pub name: Option<Name>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Verify {
    /// The sandbox, which is started if it is not live
    #[arg(value_parser = name)]
    pub name: Name,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Trust {
    /// Take the trust back; sandboxes that exist keep their policy
    #[arg(long)]
    pub revoke: bool,
    #[command(flatten)]
    pub format: Format,
}
