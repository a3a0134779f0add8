//! What clients, the keeper and the supervisor say to each other.
//!
//! A client's connection to the keeper carries one call, as [`Request`]s and [`Event`]s. The keeper's byte stream to
//! the supervisor carries all calls, each message paired with its [`CallId`]. No descriptor is ever passed there, so any
//! byte stream will do, and a command never holds one of the host's.

mod account;
pub mod archive;
mod channel;
pub mod chores;
pub mod collect;
mod confinement;
pub mod descriptors;
pub mod display;
pub mod files;
pub mod probe;
mod waiting;

use std::collections::BTreeMap;
use std::time::Duration;

pub use account::Account;
pub use channel::{Channel, frame, unframe};
pub use confinement::{Confinement, Observed};
use sandtree_error::Error;
use sandtree_files::{ByteString, Digest, HostPath};
use sandtree_policy::Seal;
use serde::{Deserialize, Serialize};
pub use waiting::Waiting;

/// Raised when a message changes. A client refuses a keeper that another version of sandtree started.
pub const VERSION: u32 = 5;

/// The most bytes of input, or of output, that one call may have sent and not yet seen consumed.
pub const WINDOW: usize = 256 * 1024;

/// The most bytes of input or output in one message.
pub const CHUNK: usize = 64 * 1024;

/// How long what a `run` left behind has between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(2);

pub type CallId = u64;

/// The id under which a backend reports that the sandbox is set up (`Confined`, then `Accepted`), or could not be (`Failed`).
pub const SETUP: CallId = 0;

pub type Variables = BTreeMap<ByteString, ByteString>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    /// A program and its arguments, with no shell.
    Argv(Vec<ByteString>),
    /// Shell source. Its last folder and exported variables are reported back.
    Script(ByteString),
    /// The user's shell, interactive.
    Shell,
    /// Writes this path to standard output as an [`archive`].
    Pack(ByteString),
    /// Reads an [`archive`] from standard input and puts it at `destination`, or as `name` in that folder.
    Unpack {
        destination: ByteString,
        name: Option<ByteString>,
    },
    /// Hands over a file, and deletes it once that is stored.
    Collect(collect::Wanted),
    /// Makes each probe, and writes the findings to standard output.
    Probe(Vec<probe::Probe>),
    /// A file tool. Its answer goes to standard output.
    File(files::Task),
    /// Only in a compartment.
    Display(Box<display::Order>),
    Chore(chores::Chore),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// A private pty, which is always the command's standard output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    pub size: Size,
    pub is_stdin: bool,
    pub is_stderr: bool,
}

/// What becomes of the processes that a command leaves running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leftovers {
    /// They live on, and so does the sandbox.
    Keep,
    /// They get TERM, and KILL after [`GRACE`].
    End,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub program: Program,
    /// From a client: taken from the carried folder. To the supervisor: absolute.
    pub cwd: Option<HostPath>,
    /// From a client: added to the carried variables. To the supervisor: all of them.
    pub variables: Variables,
    /// Whether the folder and variables that scripts left apply. sandtree's own calls do without, and are not logged.
    pub carried: bool,
    pub terminal: Option<Terminal>,
    pub umask: u32,
    /// Counted by the keeper, which does not rely on the supervisor for it.
    pub timeout: Option<Duration>,
    pub leftovers: Leftovers,
    /// Whether it goes on without its client. The keeper stores its output.
    pub is_background: bool,
    pub tool: Option<ToolUse>,
    /// Another user than the sandbox's, as `NAME[:GROUP]` or by number.
    pub user: Option<String>,
    /// Where it runs, if not beside the sandbox's other calls.
    pub compartment: Option<display::Compartment>,
    /// Whether it gets [`Event::Running`].
    pub wants_pid: bool,
}

/// What the keeper is told of a call that a tool makes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolUse {
    /// The tool, and who asked, for the log.
    pub name: String,
    pub by: String,
    /// The id of the sandbox that the caller may use. Its name may have gone to another since that was checked.
    pub sandbox: String,
    /// Off where the caller is itself a call of the sandbox, which would be waited for.
    pub may_queue: bool,
}

impl Call {
    pub fn new(program: Program, leftovers: Leftovers) -> Self {
        Self {
            program,
            cwd: None,
            variables: Variables::new(),
            carried: true,
            terminal: None,
            umask: 0o022,
            timeout: None,
            leftovers,
            is_background: false,
            tool: None,
            user: None,
            compartment: None,
            wants_pid: false,
        }
    }

    /// Whether it is known to change no file. What a launched program does after a click is that program's doing.
    pub fn only_reads(&self) -> bool {
        matches!(&self.program, Program::File(task) if task.action.only_reads())
            || matches!(&self.program, Program::Chore(chore) if chore.only_reads())
            || matches!(self.program, Program::Display(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Ends the whole sandbox. It is the first variant for good, so that any version can stop any other.
    Stop,
    Start {
        version: u32,
        call: Box<Call>,
    },
    Input(ByteString),
    InputEnded,
    OutputConsumed(usize),
    /// Nobody reads this stream any more, so writing to it fails as on a closed pipe.
    OutputClosed(Stream),
    /// For the command's process group.
    Signal(i32),
    Resize(Size),
    /// Kills every process that the call started, and no other.
    Kill,
    /// Asks for [`Event::Opened`]. The sandbox then stays live for as long as this connection lasts.
    Open,
    /// Ends the sandbox at once if it has no process, and is otherwise answered with [`Event::Busy`].
    Yield,
    /// Kills the call with this number, or what it has left running.
    End(u64),
    /// After `Open`: the client is about to write to the workspace. From [`Event::Done`] on, no call starts or ends.
    Write,
    /// It has finished.
    Wrote,
    /// Puts the stored rules for the network in force. It has the variables for a network that has yet to start.
    Reload(Variables),
    /// From a descendant's egress process: asks for [`Event::Lent`].
    Lend,
    /// Asks for [`Event::Seals`]. A sandbox that was started without its network is [`Event::Busy`].
    Seals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Exited(u8),
    Signalled(u8),
    TimedOut,
}

impl Status {
    /// As a shell gives it, and as `timeout` does.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => signal.saturating_add(128),
            Self::TimedOut => 124,
        }
    }
}

/// Where a script ended, and with which exported variables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellState {
    pub cwd: HostPath,
    pub variables: Variables,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The call's last event, where its command did not run. It is the first variant for good.
    Failed(Error),
    /// From the keeper: the call was taken. Until then it is safe to send it again.
    Accepted,
    Output(Stream, ByteString),
    InputConsumed(usize),
    /// The command was stopped from its terminal, and waits for SIGCONT.
    Suspended,
    /// From the supervisor, just before a script's `Ended`.
    Shell(ShellState),
    /// From the keeper, just before `Ended`: the sandbox has no process left, and takes no more calls.
    Idle,
    /// The call's last event.
    Ended(Status),
    /// From the supervisor: the call has run into something that a flag would allow.
    Denied(Denial),
    /// From the keeper, just before the last event: the call has hit the limit that the code names.
    Limited(Error),
    /// From the keeper: pid 1's id on the host. It comes with the workspace's mount and the sandbox's lock.
    Opened(i32),
    Busy,
    /// From the keeper: the call waits for the one with this number.
    Queued(u64),
    /// From the supervisor: a background call's program is running. From the keeper: a call's turn has come.
    Started,
    /// From the keeper, as a background call's last event: its number.
    Detached(u64),
    /// From the supervisor, just before `Ended`.
    Usage(Usage),
    /// From the supervisor: the last process that the call had left has ended.
    Gone,
    /// From the keeper, for a request that has no other answer.
    Done,
    /// From the keeper: the version and hash of the policy that is now in force.
    Reloaded(u64, Digest),
    /// From the keeper: the sandbox's secrets.
    Lent(ByteString),
    /// From the supervisor, as its first message.
    Confined(Confinement),
    /// From the keeper: the policy in force, and that of the egress process if one answers.
    Seals {
        own: Seal,
        proxy: Option<Seal>,
    },
    /// From the keeper, to a tool that may change files: the call's number in the log.
    Numbered(u64),
    /// From the keeper, before the last event: the call's screenshot has been stored.
    Pictured(Digest),
    /// From the supervisor: the command's pid, as the sandbox numbers it.
    Running(i32),
}

/// How many of a call's leftover processes are listed, and how many bytes of each one's command.
pub const MAX_LEFTOVERS: (usize, usize) = (64, 512);

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Of the call's largest process, in bytes.
    pub peak_memory: Option<u64>,
    /// Each process that it leaves running, with its command.
    pub left: Vec<(i32, ByteString)>,
    /// Whether it leaves any, so that `Gone` is still to come.
    pub lingers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    UserNamespace,
    /// A path that cannot come back from another machine.
    DeepPath,
}
