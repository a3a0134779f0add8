//! The commands that change or draft rules for the network.

use std::ffi::OsString;

use clap::Args;
use sandtree_runtime::Name;

use super::{CallOptions, Format, name};
use crate::policy_flags::PolicyFlags;

#[derive(Args)]
pub struct Allow {
    /// The sandbox
    #[arg(value_parser = name)]
    pub name: Name,
    /// As for --allow-host
    #[arg(value_name = "HOST[:PORT]", required_unless_present = "resolve")]
    pub hosts: Vec<OsString>,
    /// Dial this address for a name, or let the name resolve within a CIDR
    #[arg(long, value_name = "HOST=ADDRESS")]
    pub resolve: Vec<OsString>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Deny {
    /// The sandbox
    #[arg(value_parser = name)]
    pub name: Name,
    /// As for --deny-host
    #[arg(value_name = "HOST[:PORT]", required = true)]
    pub hosts: Vec<OsString>,
    /// Lift these denials instead
    #[arg(long)]
    pub remove: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Publish {
    /// The sandbox
    #[arg(value_parser = name)]
    pub name: Name,
    /// A HOSTPORT of 0 takes a free one
    #[arg(value_name = "[HOSTPORT:]PORT")]
    pub port: OsString,
    /// Close it again
    #[arg(long)]
    pub remove: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Learn {
    #[command(flatten)]
    pub options: CallOptions,
    /// A program that you trust, and its arguments; its output goes to standard error
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub policy: PolicyFlags,
}
