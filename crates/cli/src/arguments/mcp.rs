//! The arguments of `mcp` and `handle`.

use clap::{Args, ValueEnum};
use sandtree_runtime::Name;

use super::{Format, name};
use crate::policy_flags::PolicyFlags;

#[derive(Args)]
pub struct Mcp {
    /// Serve this sandbox, which is created if need be; without it, a new one
    #[arg(long, value_parser = name)]
    pub name: Option<Name>,
    /// Let the agent merge into the project, but for protected paths
    #[arg(long)]
    pub allow_merge: bool,
    /// Who may change the sandbox
    #[arg(long, value_name = "WHO", value_enum, default_value_t = Writers::Open)]
    pub write_policy: Writers,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Writers {
    Open,
    OrchestratorOnly,
}

#[derive(Args)]
pub struct Handle {
    /// The sandbox; its earlier handle stops working
    #[arg(value_parser = name)]
    pub name: Name,
    #[command(flatten)]
    pub format: Format,
}
