//! The keeper: the one process outside a live sandbox. It holds the lock and the control socket, and is pid 1's parent.
//!
//! This module is its life from fork to exit; [`relay`] is what it does in between.

pub(crate) mod afresh;
mod calls;
pub(crate) mod carried;
mod delegate;
mod display;
mod egress;
mod furnish;
mod gate;
mod harvest;
mod launched;
mod limiter;
mod logged;
mod loss;
mod relay;
mod scribe;

use std::cell::Cell;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::process::{Pid, Signal, WaitOptions};
use sandtree_backends::Additions;
use sandtree_error::{Context, Result};
use sandtree_files::{Lock, Quiet, Stamp, optional};
use sandtree_layers::Watch;
use sandtree_protocol::{Call, Channel, Event, Program, Variables};
use sandtree_sys::memory::Title;
use sandtree_sys::process::{Namespaces, fork};
use serde::{Deserialize, Serialize};

use self::egress::Egress;
use self::launched::{Launch, Launched};
use self::limiter::Limiter;
use self::relay::Relay;
use crate::sandbox::RECORD;
use crate::{Sandbox, discard, starts};

pub const CONTROL: &str = "control";

pub const THIS_PROGRAM: &str = "/proc/self/exe";

/// How long cleaning up and syncing wait after a fork. Both would hold up the child's start, which usually follows.
pub const CHILD_FIRST: Duration = Duration::from_millis(50);

/// What becomes of the sandbox when its keeper ends.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    Kept,
    /// The client that started it may drop it, and the lock is held until that client has decided.
    Undecided,
    /// It is dropped, even if that client has been killed.
    Dropped,
}

/// What a keeper is started for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Calls,
    /// sandtree's own work, which gets no network, so that no missing secret or busy port keeps a user from their files.
    Own,
}

impl Purpose {
    pub fn of(call: &Call) -> Self {
        let is_command = matches!(call.program, Program::Argv(_) | Program::Script(_) | Program::Shell);
        if (call.carried && is_command) || call.tool.is_some() || call.compartment.is_some() {
            Self::Calls
        } else {
            Self::Own
        }
    }
}

/// Runs `work` in the locked `folder`, in a process that holds nothing of the caller's but `keep`: no terminal, no pipe, no process group.
pub fn detach(folder: Lock, keep: &[RawFd], work: impl FnOnce(Lock)) -> Result<Pid> {
    let keep = [keep, &[folder.as_fd().as_raw_fd()]].concat();
    let leave = |folder: &Lock| {
        rustix::process::setsid()?;
        let null = fs::File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        rustix::stdio::dup2_stderr(&null)?;
        rustix::process::fchdir(folder).map_err(std::io::Error::from)
    };
    fork(Namespaces::empty(), &keep, || i32::from(leave(&folder).map(|()| work(folder)).is_err()))
        .doing(|| "start a process")
}

/// Starts the keeper, and gives a channel to it that works at once.
pub fn start(sandbox: &Sandbox, lock: Lock, lifetime: Lifetime, purpose: Purpose) -> Result<Channel> {
    let (ours, theirs) = UnixStream::pair().doing(|| "connect to the sandbox's keeper")?;
    let start = if sandbox.project.starts_afresh.get() { afresh::start } else { start_by_forking };
    start(sandbox, lock, (lifetime, purpose), theirs.into()).map(|()| Channel::new(ours))
}

fn start_by_forking(sandbox: &Sandbox, lock: Lock, terms: (Lifetime, Purpose), first: OwnedFd) -> Result<()> {
    let keep = [first.as_raw_fd(), sandbox.project.tree.as_fd().as_raw_fd()];
    detach(lock, &keep, |lock| live(sandbox, lock, terms, Channel::new(first))).map(drop)
}

/// What one start leaves to clean up.
struct Traces {
    work: String,
    marks: Vec<String>,
}

fn live(named: &Sandbox, lock: Lock, (lifetime, purpose): (Lifetime, Purpose), mut first: Channel) {
    // The folder is renamed when the sandbox is discarded, and its name can then go to another.
    let sandbox = Sandbox { folder: PathBuf::from("."), ..named.clone() };
    let mut traces = Traces { work: starts::work_name(), marks: Vec::new() };
    let helper = Cell::new(None);
    // A draft is still being filled by the first client, which speaks or hangs up once it has done.
    let await_pin = || {
        if discard::is_draft(&named.folder) {
            let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&first, PollFlags::IN)], None));
        }
    };
    let opened = Egress::new(&sandbox, lifetime, purpose)
        .and_then(|egress| open(&sandbox, (egress, purpose), [first.as_fd(), lock.as_fd()], &mut traces, &await_pin));
    let lock = match opened.inspect_err(|_| await_pin()) {
        Ok(parts) => {
            let mut relay = Relay::new(&sandbox, lock.as_fd(), parts, first);
            relay.serve(
                || helper.set(settle_aside(&sandbox)),
                || helper.set(helper.get().filter(|&helper| is_running(helper))),
            );
            let (has_given_way, leaving) = (relay.has_given_way, relay.shut_down());
            let lock = (lifetime != Lifetime::Kept).then_some(lock);
            let _watch = leaving.see_off();
            if has_given_way && lock.is_none() {
                std::thread::sleep(CHILD_FIRST);
            }
            lock
        }
        Err(error) => {
            first.send(&Event::Failed(error));
            first.flush();
            drop(first);
            Some(lock)
        }
    };
    let folder = std::env::current_dir().unwrap_or_default();
    if lifetime == Lifetime::Dropped || discard::is_gone(&folder) || discard::is_draft(&folder) {
        helper.get().into_iter().for_each(|helper| reap(helper, Some(Signal::KILL)));
        if lifetime == Lifetime::Dropped && folder.ends_with(sandbox.name.as_str()) {
            let _ = sandbox.project.discard_descendants(&sandbox.name, &Quiet);
        }
        // What is left after a failure here is swept up by a later command.
        if let Ok(buried) = discard::bury(&folder) {
            // Nobody waits for this, and the user's next command should not have to share a core with it.
            let _ = sandtree_sys::process::yield_to_all();
            let _ = sandbox.project.remove_buried(&buried, &Quiet);
        }
        return;
    }
    drop(lock);
    starts::remove_work(&sandbox.folder, &traces.work);
    // A failure shows when the bases are next needed, where there is someone to tell.
    if helper.get().or_else(|| settle_aside(&sandbox)).is_none_or(see_through) {
        starts::sync(&sandbox.folder, &traces.marks);
    }
}

/// Waits for the helper. Gives `false`, having killed it, if the sandbox is discarded meanwhile, as many are once stopped.
fn see_through(helper: Pid) -> bool {
    while is_running(helper) {
        if std::env::current_dir().is_ok_and(|folder| discard::is_gone(&folder)) || !Path::new(RECORD).exists() {
            reap(helper, Some(Signal::KILL));
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

/// Reaps `child` if it has ended.
fn is_running(child: Pid) -> bool {
    matches!(rustix::process::waitpid(Some(child), WaitOptions::NOHANG), Ok(None))
}

fn reap(child: Pid, signal: Option<Signal>) {
    signal.into_iter().for_each(|signal| _ = rustix::process::kill_process(child, signal));
    let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
}

/// A started sandbox.
struct Parts {
    /// First, so that no request from inside outlives the sandbox.
    _acceptor: Option<delegate::Acceptor>,
    launched: Launched,
    /// After `launched`, so that it logs what the last processes did.
    egress: Egress,
    /// Those that each call gets for the network and for artifacts.
    variables: Variables,
    supervisor: Channel,
    gate: gate::Gate,
    listener: UnixListener,
    watch: Watch,
    /// After `launched`, so that it is dropped when the processes have gone.
    limiter: Limiter,
}

impl Parts {
    /// Ends the processes and unmounts the layers.
    fn take_down(self) -> Watch {
        self.watch
    }
}

fn open(
    sandbox: &Sandbox,
    (mut egress, purpose): (Egress, Purpose),
    [client, lock]: [BorrowedFd; 2],
    traces: &mut Traces,
    await_pin: &dyn Fn(),
) -> Result<Parts> {
    // No supervisor is forked from a keeper that has these.
    let environment = if sandbox.backend_kind().is_remote() { std::env::vars_os().collect() } else { Vec::new() };
    let title = Title::wipe().doing(|| "wipe the keeper's environment")?;
    traces.marks = starts::clear_earlier(Path::new("."))?;
    let is_restart = sandbox.top().exists();
    let (view, work, mut additions) =
        (sandbox.view_to_start()?, sandbox.folder.join(&traces.work), Additions::default());
    sandbox.mount_shared(&mut additions)?;
    sandbox.mount_conversations(&mut additions);
    let socket = delegate::Socket::open(sandbox, &mut additions)?;
    let mut limiter = Limiter::new(sandbox)?;
    let mut variables = egress.furnish(sandbox, &mut additions, client)?;
    harvest::furnish(sandbox, &mut additions, &mut variables);
    display::furnish(sandbox, &mut additions, &work);
    let before_mount = Stamp::now().doing(|| "read the clock")?;
    let launch =
        Launch { sandbox, view: &view, lock, client, purpose, title: &title, work: &work, environment, await_pin };
    let (launched, mut supervisor) = launch.go(additions, &limiter)?;
    // All from here on runs while pid 1 is setting itself up.
    title.set("sandtree keeper");
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    traces.marks.push(starts::mark(Path::new("."), Some(launched.pid()))?);
    if is_restart {
        // A new sandbox's mark is older than its files. This one must be made to reach the disk before they change.
        sandtree_files::durable::sync_folder(Path::new(".")).doing(|| "mark the sandbox as started")?;
    }
    let gate = gate::Gate::shut(sandbox, &mut supervisor, launched.is_fenced_outside())?;
    limiter.watch(sandbox, launched.pid())?;
    let listen = || {
        optional(fs::remove_file(CONTROL))?;
        let listener = UnixListener::bind(CONTROL)?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    let listener = listen().doing(|| "open the sandbox's control socket")?;
    let watch = Watch::new(sandbox.project.root.clone(), sandbox.capture().file, before_mount);
    let _acceptor = socket.map(|socket| socket.serve(sandbox, &title)).transpose()?;
    egress.await_start(sandbox.record.policy.seal())?;
    Ok(Parts { _acceptor, launched, egress, variables, supervisor, gate, listener, watch, limiter })
}

/// Records the merge bases in a process of its own, so that calls are served meanwhile and the keeper stays small.
fn settle_aside(sandbox: &Sandbox) -> Option<Pid> {
    let settle = || {
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        let is_settled = sandbox.settle(&Quiet).is_ok();
        // Without its record, a sandbox's work would be hard to find after a power cut.
        let is_synced =
            [RECORD, ".", ".."].iter().all(|name| fs::File::open(name).and_then(|file| file.sync_all()).is_ok());
        i32::from(!(is_settled && is_synced))
    };
    (!sandbox.is_settled())
        .then(|| fork(Namespaces::empty(), &[sandbox.project.tree.as_fd().as_raw_fd()], settle).ok())?
}
