//! The arguments of `batch` and `init`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, Subcommand};
use sandtree_runtime::Name;
use sandtree_runtime::batch::Then;

use super::{Format, duration, label, name};
use crate::policy_flags::PolicyFlags;

const EXAMPLE: &str = r#"A task file is TOML, or the same as JSON, or JSON Lines with a task on each line:

  setup = "npm ci"

  [[task]]
  name = "lint"
  command = "npm run lint -- --fix"

  [[task]]
  name = "login"
  goal = "Fix the flaky login test"
  agent = "claude"
  after = ["lint"]
  check = "npm test"

A task also takes timeout, cwd, env, image, workspace, memory, cpus, pids and disk."#;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, after_help = EXAMPLE)]
pub struct Batch {
    #[command(subcommand)]
    pub command: Option<BatchCommand>,
    /// The tasks, as TOML, JSON or JSON Lines; - for standard input
    pub file: Option<PathBuf>,
    /// Add a task that gives an agent this goal
    #[arg(long, value_name = "TEXT", value_parser = some_text, allow_hyphen_values = true)]
    pub prompt: Vec<String>,
    /// Add a task for each of these GitHub issues, which gh reads
    #[arg(long, value_name = "NUMBER", value_delimiter = ',', value_parser = issue)]
    pub issue: Vec<u64>,
    /// The name of the batch, and of the sandbox that its tasks are forks of
    #[arg(long, value_parser = name)]
    pub name: Option<Name>,
    /// Go on with a batch that was cut short; of the other flags, only --parallel and the pool's apply
    #[arg(long)]
    pub resume: bool,
    /// Run this once, before all tasks, which start with what it leaves
    #[arg(long, value_name = "SCRIPT", value_parser = some_text)]
    pub setup: Option<String>,
    /// What becomes of the work of a task that passes [default: keep]
    #[arg(long, value_parser = PossibleValuesParser::new(["keep", "branch", "merge"]).map(then))]
    pub then: Option<Then>,
    /// A task passes only if this does: after its command, or with --then merge on the merged result
    #[arg(long, value_name = "SCRIPT", value_parser = some_text)]
    pub check: Option<String>,
    /// How many tasks run at once [default: 8]
    #[arg(long, value_name = "COUNT", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    pub parallel: Option<usize>,
    /// Kill a task's command, or its check, after this long [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// How often a task starts afresh after a failure of sandtree or an engine [default: 2]
    #[arg(long, value_name = "COUNT", value_parser = RangedU64ValueParser::<usize>::new().range(..=1000))]
    pub retries: Option<usize>,
    /// Retry a task's own failures too
    #[arg(long)]
    pub retry_failures: bool,
    /// How many tasks share a container; 0 for any number [default: 4, or 1 where they would not be apart]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(..=1000))]
    pub container_capacity: Option<u64>,
    /// How many containers there are at once [default: 0, no cap]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(..=1000))]
    pub max_containers: Option<u64>,
    /// Label the sandboxes, for ls --label
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = label)]
    pub label: Vec<(String, String)>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Subcommand)]
pub enum BatchCommand {
    /// List the project's batches
    Ls(Format),
    /// Show where each task stands
    Status(Which),
    /// Show a task's output, or with none the table of all, until it has ended
    Attach {
        #[arg(value_parser = name)]
        task: Option<Name>,
        #[command(flatten)]
        which: Which,
    },
    /// End tasks, and keep what they have written
    Abort {
        #[arg(value_parser = name, value_name = "TASK", required_unless_present = "all")]
        tasks: Vec<Name>,
        /// All that have not ended
        #[arg(long, conflicts_with = "tasks")]
        all: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Drop a batch, with its sandboxes, results and logs
    Rm {
        #[arg(value_parser = name)]
        name: Name,
        /// Drop unmerged work too
        #[arg(long, short)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Which {
    /// The batch [default: the one that is running, or else the newest]
    #[arg(long, value_parser = name)]
    pub name: Option<Name>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Init {
    /// Also write sandtree.Dockerfile, and run sandboxes on the image that is built from it
    #[arg(long)]
    pub dockerfile: bool,
    /// Print the files, and write none
    #[arg(long, conflicts_with = "json")]
    pub print: bool,
    #[command(flatten)]
    pub format: Format,
}

fn some_text(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.into()) }
}

fn issue(text: &str) -> Result<u64, &'static str> {
    text.trim().trim_start_matches('#').parse().map_err(|_| "it is not a number")
}

fn then(word: String) -> Then {
    match &*word {
        "branch" => Then::Branch,
        "merge" => Then::Merge,
        _ => Then::Keep,
    }
}

impl Batch {
    pub fn wants_json(&self) -> bool {
        use BatchCommand::{Abort, Attach, Ls, Rm, Status};
        match &self.command {
            None => self.format.json,
            Some(Ls(format) | Rm { format, .. }) => format.json,
            Some(Status(which) | Attach { which, .. } | Abort { which, .. }) => which.format.json,
        }
    }
}
