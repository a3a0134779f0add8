//! What is measured. Each row holds its own targets, and leaves the projects as it found them.

mod batch;
mod browser;
mod build;
mod cluster;
mod egress;
mod fork;
mod gateway;
mod hook;
mod images;
mod mcp;
mod memory;
mod policy;
mod python;
mod review;
mod scale;
mod soak;
mod start;
mod status;

use std::fmt;

use clap::ValueEnum;

use crate::Result;
use crate::bench::Bench;
use crate::report::Report;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    /// `run -- true` against bubblewrap, and against itself on a small project
    Run,
    /// `run -- true` against srt, codex and Docker
    Peers,
    /// `exec -- true` against bubblewrap
    Exec,
    /// `diff` and `merge` against `git status`
    #[value(alias = "diff")]
    Merge,
    /// `cargo build` inside against native
    Build,
    /// `git status` inside against native
    Status,
    /// The memory of an idle live sandbox
    Memory,
    /// `run -- true` with fifty rules, and with `--frozen`
    Policy,
    /// Forks, calls after many of them, and 500 live sandboxes
    Fork,
    /// The network proxy against a direct connection and srt's proxy, and what it adds to a start
    Egress,
    /// The MCP server's tools against a bare spawn, and against ripgrep
    Mcp,
    /// `hook` against a bare spawn
    Hook,
    /// `run --image` and the docker backend against Docker itself
    Images,
    /// Batches of trivial tasks against `git worktree add`, and against each other
    Batch,
    /// The tool `browser` against Playwright MCP
    Browser,
    /// A job over HTTP against `run -- true`, and the gateway under load and SIGKILL
    Gateway,
    /// The Python SDK against `subprocess`, and its provider for Inspect against Docker's
    Python,
    /// What 10,000 sandboxes leave behind
    Soak,
    /// 500,000 files, a file of 2 GB and 100,000 events, against a tenth of each
    Scale,
    /// The backend `kubernetes` against `kubectl`, and the figures for sizing
    Cluster,
}

impl Row {
    pub fn measure(self, bench: &Bench, report: &mut Report) -> Result<()> {
        match self {
            Self::Run => start::run(bench, report),
            Self::Peers => start::run_beside_peers(bench, report),
            Self::Exec => start::exec(bench, report),
            Self::Merge => review::measure(bench, report),
            Self::Build => build::measure(bench, report),
            Self::Status => status::measure(bench, report),
            Self::Policy => policy::measure(bench, report),
            Self::Fork => fork::measure(bench, report),
            Self::Egress => egress::measure(bench, report),
            Self::Mcp => mcp::measure(bench, report),
            Self::Hook => hook::measure(bench, report),
            Self::Images => images::measure(bench, report),
            Self::Batch => batch::measure(bench, report),
            Self::Browser => browser::measure(bench, report),
            Self::Gateway => gateway::measure(bench, report),
            Self::Python => python::measure(bench, report),
            Self::Soak => soak::measure(bench, report),
            Self::Scale => scale::measure(bench, report),
            Self::Cluster => cluster::measure(bench, report),
            Self::Memory => memory::measure(bench, report),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}
