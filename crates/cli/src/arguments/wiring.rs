//! The arguments of `wire`, `unwire` and `hook`.

use std::time::Duration;

use clap::Args;
use sandtree_wiring::Agent;

use super::{Format, Writers, duration};

#[derive(Args)]
pub struct Wire {
    /// claude, codex, gemini, goose or opencode; with --check, by default all that are wired
    #[arg(value_parser = agent, required_unless_present = "check")]
    pub agent: Option<Agent>,
    /// Show what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Prove that the hook denies, and report what has changed since it was wired
    #[arg(long, conflicts_with_all = ["dry_run", "write_policy", "no_agent_sandbox"])]
    pub check: bool,
    /// With orchestrator-only, the agent's own tools may neither write nor run commands
    #[arg(long, value_name = "WHO", value_enum, default_value_t = Writers::Open)]
    pub write_policy: Writers,
    /// Leave the settings of the agent's own sandbox as they are
    #[arg(long)]
    pub no_agent_sandbox: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Unwire {
    /// claude, codex, gemini, goose or opencode
    #[arg(value_parser = agent)]
    pub agent: Agent,
    /// Show what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Hook {
    /// Whose protocol is on the standard input: claude, codex, gemini, goose or opencode
    #[arg(value_parser = agent)]
    pub agent: Agent,
    /// With orchestrator-only, the agent's own tools may neither write nor run commands
    #[arg(long, value_name = "WHO", value_enum, default_value_t = Writers::Open)]
    pub write_policy: Writers,
    /// Deny where there is no verdict after this long [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub deadline: Option<Duration>,
}

fn agent(name: &str) -> Result<Agent, String> {
    Agent::named(name).ok_or_else(|| format!("the agents are {}", Agent::ALL.map(Agent::name).join(", ")))
}
