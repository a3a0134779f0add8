//! The keeper's side of the egress process. It starts that with the sandbox, or when the sandbox gets its first rule.
//!
//! The process is forked while the keeper still has the user's variables, and reads the secrets itself. So no value is
//! ever in the memory that the supervisor inherits.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, getpid};
use sandtree_backends::Additions;
use sandtree_egress::{Denied, Files, Order, Outside, Report, Rules, Sockets, Start, Surroundings};
use sandtree_error::{Context, Error, Result};
use sandtree_files::optional;
use sandtree_policy::{Seal, quoted};
use sandtree_protocol::{Channel, Event, Variables, Waiting};
use sandtree_sys::process::{Namespaces, fork};

use super::{Lifetime, Purpose, furnish};
use crate::delegation::die_with;
use crate::{Connection, Name, Sandbox, discard};

/// How long the process has for an answer, once it has started.
const PATIENCE: Duration = Duration::from_secs(10);

/// How many denials the end of a call lists.
const LISTED: usize = 12;

pub(super) const AGENT: &str = "agent";

pub(super) struct Egress {
    /// Gets a socket of the sandbox's network namespace, from the other end.
    announced: OwnedFd,
    announce: Option<OwnedFd>,
    process: Option<Process>,
    prepares: bool,
    /// The sandbox has rules for the network, and was started without them, for sandtree's own work.
    pub is_withheld: bool,
    lifetime: Lifetime,
    /// For a browser, which goes by no file of authorities.
    pub key_hash: Option<String>,
}

struct Process {
    pid: Pid,
    channel: Channel,
}

pub(super) fn host_socket(number: usize) -> String {
    format!("socket-{number}")
}

/// Makes a socket in the sandbox's folder, for the user alone, in place of that of an earlier start.
pub(super) fn listen(name: &str) -> io::Result<UnixListener> {
    optional(fs::remove_file(name))?;
    let listener = UnixListener::bind(name)?;
    fs::set_permissions(name, fs::Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true).map(|()| listener)
}

fn lost() -> Error {
    let hint = "nothing gets out until the sandbox starts again; `sandtree stop` ends it and keeps its files";
    Error::new("network_lost", "the process that carries the sandbox's network has ended", hint)
}

impl Process {
    fn hear(&mut self, deadline: Option<Instant>) -> Result<Report> {
        loop {
            self.channel.flush();
            let is_there = match self.channel.take() {
                Ok(Some(Report::Failed(error))) => return Err(error),
                Ok(Some(report)) => return Ok(report),
                Ok(None) => {
                    let mut waiting = Waiting::default();
                    waiting.add(self.channel.as_fd(), self.channel.interest(), ());
                    waiting.until(deadline).is_ok() && deadline.is_none_or(|at| Instant::now() < at)
                }
                Err(_) => false,
            };
            if !is_there || !self.channel.fill() {
                // It might go on under rules that no longer hold.
                let _ = rustix::process::kill_process(self.pid, Signal::KILL);
                return Err(lost());
            }
        }
    }

    fn ask(&mut self, order: &Order) -> Result<Report> {
        self.channel.send(order);
        self.hear(Some(Instant::now() + PATIENCE))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // What it has not logged yet would be lost.
        let _ = self.ask(&Order::Sync(Duration::ZERO));
        super::reap(self.pid, Some(Signal::KILL));
    }
}

impl Egress {
    pub fn new(sandbox: &Sandbox, lifetime: Lifetime, purpose: Purpose) -> Result<Self> {
        let (announced, announce) = UnixStream::pair().doing(|| "connect to the sandbox")?;
        let (policy, here) = (&sandbox.record.policy, sandbox.project.here_on_host());
        let is_withheld = policy.has_network() && purpose == Purpose::Own;
        let (announced, announce) = (announced.into(), Some(announce.into()));
        let mut egress =
            Self { announced, announce, process: None, prepares: false, is_withheld, lifetime, key_hash: None };
        if policy.has_network() && !is_withheld {
            let rules = sandbox.network_rules()?;
            let open = || {
                let host = policy
                    .host_sockets()
                    .enumerate()
                    .map(|(number, path)| Ok((listen(&host_socket(number))?, path.clone())));
                let agent = (!rules.ssh_hosts.is_empty()).then(|| listen(AGENT)).transpose()?;
                Ok(Sockets { host: host.collect::<io::Result<_>>()?, agent })
            };
            let sockets: Sockets = open().map_err(|cause| Error::io("open the sandbox's sockets", &cause))?;
            egress.prepares = rules.reach.inspects_any()
                || sockets.agent.is_some()
                || sandbox.parent_name().is_some()
                || sandtree_egress::has_own_trust(&Surroundings::for_trust(here));
            let has_hosts_resolver = furnish::resolver_inside(sandbox).is_none();
            egress.start(sandbox, rules, sockets, has_hosts_resolver, &|| Surroundings::from_environment(here))?;
        }
        Ok(egress)
    }

    fn start(
        &mut self,
        sandbox: &Sandbox,
        rules: Rules,
        sockets: Sockets,
        has_hosts_resolver: bool,
        own: &dyn Fn() -> Surroundings,
    ) -> Result<()> {
        let ((ours, theirs), keeper) = (UnixStream::pair().doing(|| "start a process")?, getpid());
        let keep = Vec::from_iter(sockets.descriptors().chain([theirs.as_raw_fd(), self.announced.as_raw_fd()]));
        let log = sandbox.log();
        // A check runs in a sandbox that nobody can name, and that has no log.
        let log = Box::new(move || {
            Some(log.clone()).filter(|_| !std::env::current_dir().is_ok_and(|folder| discard::is_draft(&folder)))
        });
        let outside = || sandbox.borrow_outside().unwrap_or_else(|| Outside::new(own()));
        let (announced, home, prepares) = (self.announced.as_fd(), &sandbox.project.user.host.home, self.prepares);
        let start = Start {
            rules,
            announced,
            sockets,
            outside: &outside,
            home,
            log,
            prepares,
            has_hosts_resolver,
            is_tunnelled: sandbox.record.view.site.is_some(),
        };
        let serve = || die_with(keeper).map(|()| sandtree_egress::serve(Channel::new(theirs), start)).is_err().into();
        let pid = fork(Namespaces::empty(), &keep, serve).doing(|| "start a process")?;
        self.process = Some(Process { pid, channel: Channel::new(ours) });
        Ok(())
    }

    /// Gives the variables that each call gets. Reading a secret can take long, and is given up if `client` hangs up.
    pub fn furnish(&mut self, sandbox: &Sandbox, additions: &mut Additions, client: BorrowedFd) -> Result<Variables> {
        self.announce.take().into_iter().for_each(|announce| additions.announce_network(announce));
        furnish::add_names(sandbox, self.process.is_some(), additions);
        let Some(process) = &mut self.process else { return Ok(Variables::new()) };
        if self.prepares {
            let mut waiting = Waiting::default();
            waiting.add(process.channel.as_fd(), PollFlags::IN, false);
            waiting.add(client, PollFlags::RDHUP, true);
            if waiting.until(None).is_ok_and(|ready| ready == [true]) {
                return Err(Connection::lost());
            }
        }
        let files = match std::mem::take(&mut self.prepares).then(|| process.hear(None)).transpose()? {
            Some(Report::Prepared(files)) => files,
            _ => Files::default(),
        };
        self.key_hash = files.key_hash.clone();
        Ok(furnish::furnish(sandbox, files, additions))
    }

    /// Waits until the network is up, under `asked`.
    pub fn await_start(&mut self, asked: Seal) -> Result<()> {
        self.process.as_mut().map_or(Ok(()), |process| require_seal(process.hear(None)?, asked))
    }

    /// Puts the rules in force that are stored now, for `sandbox` and for its ancestors. Gives the seal of its own.
    pub fn reload(&mut self, sandbox: &Sandbox, surroundings: Surroundings) -> Result<Seal> {
        let sandbox = sandbox.reloaded()?;
        let (rules, seal) = (sandbox.network_rules()?, sandbox.record.policy.seal());
        match &mut self.process {
            Some(process) => require_seal(process.ask(&Order::Apply(Box::new(rules)))?, seal)?,
            None if self.is_withheld || !sandbox.record.policy.has_network() => {}
            None => {
                let has_hosts_resolver = !sandbox.record.view.has_own_system();
                self.start(&sandbox, rules, Sockets::default(), has_hosts_resolver, &|| surroundings.clone())?;
                self.await_start(seal).inspect_err(|_| self.process = None)?;
            }
        }
        Ok(seal)
    }

    /// Of the rules that the process has now.
    pub fn seal(&mut self) -> Option<Seal> {
        if let Ok(Report::Applied(seal)) = self.process.as_mut()?.ask(&Order::Seal) { Some(seal) } else { None }
    }

    pub fn lend(&mut self) -> Event {
        match self.process.as_mut().map(|process| process.ask(&Order::Lend)) {
            Some(Ok(Report::Lent(loan))) => Event::Lent(loan),
            _ => Event::Done,
        }
    }

    /// For the end of a call that has taken `time`: has the log brought up to date, and tells of what did not get through.
    pub fn sum_up(&mut self, name: &Name, time: Duration) -> Option<Event> {
        match self.process.as_mut()?.ask(&Order::Sync(time)) {
            Ok(Report::Synced(denied)) if !denied.is_empty() => Some(summary(name, self.lifetime, &denied)),
            other => other.err(),
        }
        .map(Event::Limited)
    }
}

fn require_seal(report: Report, asked: Seal) -> Result<()> {
    match report {
        Report::Applied(seal) if seal == asked => Ok(()),
        _ => {
            let message = "the sandbox's network does not have the policy that was asked for";
            Err(Error::new("policy_not_in_force", message, "stop the sandbox, and try again"))
        }
    }
}

fn summary(name: &Name, lifetime: Lifetime, denied: &[Denied]) -> Error {
    let (listed, more) = denied.split_at(denied.len().min(LISTED));
    let mut message = String::from("not all got through the network:");
    message.extend(listed.iter().map(|denied| format!("\n  {}", denied.what)));
    message.extend((!more.is_empty()).then(|| format!("\n  and more, which `sandtree log {name}` lists")));
    let remedies = || listed.iter().filter_map(|denied| denied.remedy.as_ref());
    let flags: String = remedies().map(|(flag, value)| format!(" {flag} {}", quoted(value))).collect();
    let live = remedies().filter_map(|(flag, value)| match flag.as_str() {
        "--allow-host" => Some(format!(" {}", quoted(value))),
        "--resolve" => Some(format!(" {flag} {}", quoted(value))),
        _ => None,
    });
    let hint = match live.collect::<String>() {
        _ if flags.is_empty() => "`sandtree policy show` lists the rules".into(),
        live if lifetime == Lifetime::Kept && !live.is_empty() => {
            format!(
                "if that should be allowed: sandtree policy allow {name}{live}\n      or for a new sandbox: sandtree run{flags} ..."
            )
        }
        _ => format!("if that should be allowed, add to the command: sandtree run{flags} ..."),
    };
    let has_lookup =
        listed.iter().any(|denied| denied.remedy.as_ref().is_some_and(|(_, value)| !value.contains([':', '='])));
    let hint = hint
        + if has_lookup { "\n      a name alone stands for its ports 80 and 443; for another, add :PORT" } else { "" };
    Error::new("network_denied", message, hint)
}
