//! The command line. Commands and flags are a public interface: none is ever renamed or removed.

mod agents;
mod artifacts;
mod batch;
mod common;
mod display;
mod gateway;
mod images;
mod mcp;
mod network;
mod record;
mod wiring;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand};
use sandtree_files::Digest;
use sandtree_merge::{Protection, Resolution};
use sandtree_policy::Time;
use sandtree_runtime::{Ignored, Name, Selection, Tags};
use serde::{Deserialize, Serialize};

pub use self::agents::Agents;
pub use self::artifacts::Artifacts;
pub use self::batch::{Batch, BatchCommand, Init};
pub use self::display::{Browser, Computer, Export, Output};
pub use self::gateway::{NewToken, Serve, TokenCommand, Ui};
pub use self::images::ImageCommand;
pub use self::mcp::{Handle, Mcp, Writers};
pub use self::network::{Allow, Deny, Learn, Publish};
pub use self::record::{Kill, Log, Numbered, Read, Undo, Wait};
pub use self::wiring::{Hook, Unwire, Wire};
use crate::exit;
use crate::output::say;
use crate::policy_flags::PolicyFlags;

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

#[derive(Args)]
pub struct Format {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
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
pub struct Tagging {
    /// Label the sandbox, for ls --label
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Stop the sandbox when this process ends
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pub owner: Option<i32>,
}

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
pub struct Create {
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
pub struct Shell {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
}

#[derive(Args)]
pub struct Copy {
    /// NAME:PATH in a sandbox, or a path of the host
    pub source: OsString,
    /// The other of the two
    pub destination: OsString,
}

#[derive(Args)]
pub struct Chosen {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    /// Include the files that the project's git rules ignore
    #[arg(long)]
    pub ignored: bool,
    /// Include protected paths, which the host runs or trusts unasked
    #[arg(long)]
    pub allow_protected: bool,
    /// Only these paths
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args, Serialize, Deserialize)]
#[group(multiple = false)]
pub struct Settling {
    /// On a conflict, write both versions between markers
    #[arg(long)]
    pub markers: bool,
    /// On a conflict, keep the version that is there
    #[arg(long)]
    pub ours: bool,
    /// On a conflict, take the incoming version
    #[arg(long)]
    pub theirs: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("form").args(["stat", "name_status", "tool", "json"])))]
pub struct Diff {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Show how many lines change in each file
    #[arg(long)]
    pub stat: bool,
    /// Show each path with A, M, D, T, or U for a conflict
    #[arg(long)]
    pub name_status: bool,
    /// Run CMD on the host with two folders: the changed files before, and after
    #[arg(long, value_name = "CMD")]
    pub tool: Option<OsString>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Merge {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Merge only if SCRIPT passes on the merged result, in a throw-away sandbox
    #[arg(long, value_name = "SCRIPT", value_parser = OsStringValueParser::new().try_map(some_script))]
    pub check: Option<OsString>,
    /// Merge only if the changes are still those for which diff --json gave this hash
    #[arg(long, value_name = "HASH", value_parser = hash)]
    pub expect: Option<Digest>,
    /// Drop the sandbox afterwards, unless it still has unmerged work
    #[arg(long)]
    pub rm: bool,
    #[command(flatten)]
    pub settling: Settling,
    /// Merge although the machine went down before the sandbox's files were on the disk
    #[arg(long)]
    pub accept_suspect: bool,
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

fn name(text: &str) -> Result<Name, String> {
    text.parse().map_err(|error: sandtree_error::Error| error.hint)
}

fn hash(text: &str) -> Result<Digest, &'static str> {
    text.to_owned().try_into().map_err(|_| "a hash has 64 hexadecimal digits")
}

fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<Time>().map(Into::into).map_err(|why| format!("it {why}"))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    if key.is_empty() { Err("a label needs a key") } else { Ok((key.into(), value.into())) }
}

impl Tagging {
    pub fn tags(&self) -> Tags {
        Tags { labels: self.label.iter().cloned().collect(), owner: self.owner }
    }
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

impl Chosen {
    pub fn selection(&self) -> Selection {
        Selection {
            paths: self.paths.clone(),
            parking: None,
            ignored: if self.ignored { Ignored::Included } else { Ignored::LeftOut },
            protection: if self.allow_protected { Protection::Allow } else { Protection::HoldBack },
        }
    }
}

impl Settling {
    pub fn resolution(&self) -> Option<Resolution> {
        let flags =
            [(self.markers, Resolution::Markers), (self.ours, Resolution::Ours), (self.theirs, Resolution::Theirs)];
        flags.into_iter().find_map(|(is_given, resolution)| is_given.then_some(resolution))
    }
}

/// An empty check, as from a variable that is not set, would pass whatever is merged.
fn some_script(script: OsString) -> Result<OsString, &'static str> {
    if script.as_encoded_bytes().trim_ascii().is_empty() { Err("the script is empty") } else { Ok(script) }
}
