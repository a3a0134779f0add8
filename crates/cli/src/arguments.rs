//! The command line. Commands and flags are a public interface: none is ever renamed or removed.

mod agents;
mod artifacts;
mod batch;
mod calls;
mod common;
mod display;
mod gateway;
mod images;
mod manage;
mod mcp;
mod network;
mod policy;
mod record;
mod review;
mod wiring;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use sandtree_policy::Time;
use sandtree_runtime::Name;

pub use self::agents::Agents;
pub use self::artifacts::Artifacts;
pub use self::batch::{Batch, BatchCommand, Init};
pub use self::calls::{CallOptions, Exec, Run, Shell};
pub use self::display::{Browser, Computer, Export, Output};
pub use self::gateway::{NewToken, Serve, TokenCommand, Ui};
pub use self::images::ImageCommand;
pub use self::manage::{Copy, Create, Discard, Fork, List, Stop, Tagging};
pub use self::mcp::{Handle, Mcp, Writers};
pub use self::network::{Allow, Deny, Learn, Publish};
pub use self::policy::{Import, PolicyCommand, Trust, Verify};
pub use self::record::{Kill, Log, Numbered, Read, Undo, Wait};
pub use self::review::{Chosen, Diff, Merge, Settling};
pub use self::wiring::{Hook, Unwire, Wire};
use crate::exit;
use crate::output::say;

/// Run a command in a copy-on-write sandbox of your project, review what it changed, and merge it back.
#[derive(Parser)]
#[command(
    name = "sandtree",
    version,
    after_help = "Start with:\n  sandtree run -- COMMAND\n  sandtree diff\n  sandtree merge"
)]
pub struct Arguments {
    /// Act on the project that DIR is in, as if started there
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 100)]
    pub folder: Option<PathBuf>,
    /// Use no folder of the host; the workspace starts empty, at /workspace
    #[arg(long, global = true, display_order = 101)]
    pub no_project: bool,
    /// With --image: use no project, and have diff show the changes to this folder of the image
    #[arg(long, value_name = "PATH", global = true, display_order = 102)]
    pub workspace: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

// Only the arguments of the command that was named are built, which saves time at every start.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run one command in a new sandbox, or in a named one
    Run(Run),
    /// Create a sandbox; it starts on its first call
    Create(Create),
    /// Run a command in a sandbox, which stays live
    Exec(Exec),
    /// Open a shell in a sandbox
    Shell(Shell),
    /// Show a background call's output
    Read(Read),
    /// Wait for a call to end, and exit with its status
    Wait(Wait),
    /// Kill a call, and all that it has left running
    Kill(Kill),
    /// Drive a sandbox's browser
    Browser(Box<Browser>),
    /// Use the mouse and keyboard of a sandbox's screen, or start a program on it
    Computer(Box<Computer>),
    /// Give children all of a sandbox's files, folder and variables
    Fork(Fork),
    /// Run many commands or agents, each in its own fork, and collect the results
    Batch(Box<Batch>),
    /// Copy a file or folder into or out of a sandbox
    Cp(Copy),
    /// List or save the files that a sandbox wrote to $SANDTREE_ARTIFACTS
    Artifacts(Artifacts),
    /// Open a port of a sandbox on the host's loopback
    Publish(Publish),
    /// Show what merge would do
    Diff(Diff),
    /// Bring a sandbox's files and commits into its parent, or the project
    Merge(Merge),
    /// Take back the last call or merge in a sandbox, or the last merge into the project
    Undo(Undo),
    /// Show each call, and what it changed
    Log(Log),
    /// Write the record of a sandbox and its forks, with their screenshots
    Export(Export),
    /// List the project's sandboxes
    Ls(List),
    /// End a sandbox's processes and keep its files
    Stop(Stop),
    /// Drop a sandbox
    #[command(visible_alias = "rm")]
    Discard(Discard),
    /// Drop expired sandboxes that have no unmerged work, and free what no sandbox uses
    Gc(Format),
    /// Pull, list or remove the images that --image runs
    #[command(subcommand)]
    Image(ImageCommand),
    /// List the presets for agents that run inside, or print one
    Agents(Agents),
    /// Give an agent a sandbox, and forks for its subagents, as an MCP server on standard input and output
    Mcp(Mcp),
    /// Print a new handle for a sandbox, for an agent that uses the MCP server
    Handle(Handle),
    /// Review sandboxes in your browser
    Ui(Ui),
    /// Serve sandboxes over HTTP, with sandtree's API, E2B's and MCP
    Serve(Box<Serve>),
    /// Create, list or revoke the tokens that serve takes
    #[command(subcommand)]
    Token(TokenCommand),
    /// Put the MCP server, the hook and sandbox settings into the config of an agent that runs outside
    Wire(Wire),
    /// Take out what wire has put into an agent's config
    Unwire(Unwire),
    /// Judge one use of a tool against the policy; a wired agent runs this
    Hook(Hook),
    /// Show, change, draft or check what a sandbox may do
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Write a first sandtree.toml for this project
    Init(Init),
    /// Show what the project's sandtree.toml grants, and accept it as it is now
    Trust(Trust),
    /// Try what sandboxes need on this machine, and say how to fix what fails
    Doctor(Format),
    /// Print the script with which a shell completes sandtree's commands and flags
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    Manual {
        /// The folder for them, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        destination: PathBuf,
    },
}

#[derive(Args)]
pub struct Format {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

fn name(text: &str) -> Result<Name, String> {
    text.parse().map_err(|error: sandtree_error::Error| error.hint)
}

fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<Time>().map(Into::into).map_err(|why| format!("it {why}"))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    if key.is_empty() { Err("a label needs a key") } else { Ok((key.into(), value.into())) }
}

impl Arguments {
    /// On bad input, or after `--help`, says so and gives the exit status.
    pub fn read() -> Result<Self, u8> {
        Self::try_parse().map_err(|error| {
            let text = error.render().to_string();
            match text.strip_prefix("error: ") {
                Some(complaint) => {
                    let complaint =
                        complaint.trim_end().trim_end_matches("For more information, try '--help'.").trim_end();
                    say(format_args!(
                        "error[usage]: {}\nhint: --help lists the commands, and each command's options",
                        complaint.replace("\n\n", "\n")
                    ));
                }
                None => drop(error.print()),
            }
            if error.use_stderr() { exit::USAGE } else { 0 }
        })
    }
}
