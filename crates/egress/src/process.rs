//! The egress process, from the fork to the keeper's hanging up.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::DumpableBehavior;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, HostPath};
use sandtree_log::Log;
use sandtree_policy::network::Publish;
use sandtree_protocol::Channel;
use sandtree_sys::memory::Title;
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::agent::Agent;
use crate::dial::Dialler;
use crate::inside::{GATE, Porter, STAND_INS, Steering, Strays};
use crate::journal::Journal;
use crate::names::Names;
use crate::state::{Inside, MOST_CONNECTIONS, State};
use crate::tls::{Tls, trust};
use crate::{Files, Order, Outside, Report, Rules, doors, gate, names, tunnel};

/// How many refused packets are logged before connections get their turn.
const STRAYS_AT_ONCE: usize = 256;

/// Listeners that the sandbox has in its files.
#[derive(Default)]
pub struct Sockets {
    /// Each with the host's socket that it leads to.
    pub host: Vec<(UnixListener, HostPath)>,
    pub agent: Option<UnixListener>,
}

pub struct Start<'a> {
    pub rules: Rules,
    /// A socket of the sandbox's network namespace is on this, or will be. For a tunnelled sandbox it is a unix stream
    /// whose bytes reach [`serve_doorman`](crate::serve_doorman), and which is shut down when this process is done.
    pub announced: BorrowedFd<'a>,
    pub sockets: Sockets,
    /// Called while the process still has the user's variables.
    pub outside: &'a dyn Fn() -> Outside,
    pub home: &'a Path,
    pub log: Box<dyn Fn() -> Option<Log> + Send + Sync>,
    /// Whether the keeper waits for [`Report::Prepared`].
    pub prepares: bool,
    /// Whether the sandbox has the host's `resolv.conf`, as one does that was started with no network.
    pub has_hosts_resolver: bool,
    /// Whether there is only a byte stream to the sandbox. The doorman then listens in place of `sockets`, at each host
    /// socket's own path and at [`TUNNELLED_AGENT`](crate::TUNNELLED_AGENT).
    pub is_tunnelled: bool,
}

struct Running {
    state: Arc<State>,
    /// `None` for a tunnelled sandbox.
    steered: Option<(Steering, Arc<Strays>)>,
    published: BTreeMap<Publish, JoinHandle<()>>,
}

impl Sockets {
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.host.iter().map(|(listener, _)| listener).chain(&self.agent).map(AsRawFd::as_raw_fd)
    }
}

/// Lets the runtime wait for a descriptor that is read in another way.
fn watch(socket: BorrowedFd) -> io::Result<UnixDatagram> {
    let socket = std::os::unix::net::UnixDatagram::from(socket.try_clone_to_owned()?);
    socket.set_nonblocking(true).and_then(|()| UnixDatagram::from_std(socket))
}

/// Returns when something has come since the last time. The caller then reads all that is there.
async fn news(watched: &UnixDatagram) -> io::Result<()> {
    watched.readable().await?;
    let _ = watched.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    Ok(())
}

/// The keeper is waiting for it.
fn report(keeper: &mut Channel, report: &Report) {
    keeper.send(report);
    keeper.flush();
    while keeper.backlog() > 0 && poll(&mut [PollFd::new(keeper, PollFlags::OUT)], None).is_ok() {
        keeper.flush();
    }
}

/// For a process that has one thread, and ends when this returns.
pub fn serve(keeper: Channel, start: Start) {
    serve_after(seclude, keeper, start);
}

/// Leaves no copy of the user's variables, and lets no core dump have the secrets.
fn seclude() -> io::Result<()> {
    Title::wipe()?.set("sandtree egress");
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// `seclude` is all that needs a tunnelled sandbox's egress process to have one thread.
pub(crate) fn serve_after(seclude: fn() -> io::Result<()>, mut keeper: Channel, start: Start) {
    let stream = start.is_tunnelled.then_some(start.announced);
    if let Err(error) = run(seclude, &mut keeper, start) {
        report(&mut keeper, &Report::Failed(error));
    }
    // The doorman ends with it, though the keeper may have a copy.
    stream.into_iter().for_each(|stream| _ = rustix::net::shutdown(stream, rustix::net::Shutdown::Both));
}

fn starting() -> &'static str {
    "start the sandbox's network"
}

fn run(seclude: fn() -> io::Result<()>, keeper: &mut Channel, start: Start) -> Result<()> {
    let Start { rules, announced, sockets, outside, home, log, prepares, has_hosts_resolver, is_tunnelled } = start;
    let (inside, stand_ins) = if is_tunnelled {
        tunnel::require_enforceable(&rules)?;
        (Inside::Tunnelled(Arc::default()), tunnel::STAND_INS)
    } else {
        // Before any secret is read, of which it would have a copy.
        (Inside::Native(Porter::start(announced).doing(starting)?), STAND_INS)
    };
    let mut outside = outside();
    outside.complete(rules.reach.secrets(), home, keeper.as_fd())?;
    let surroundings = &outside.surroundings;
    let agent = sockets.agent.as_ref().map(|_| Agent::new(&rules.ssh_hosts, surroundings, home)).transpose()?;
    seclude().doing(starting)?;
    sandtree_sys::process::raise_file_limit();
    let dialler = Dialler::new(surroundings)?;
    let has_authorities = rules.reach.inspects_any() || (prepares && trust::has_own_trust(surroundings));
    let mut trusted = if has_authorities { trust::load(surroundings)? } else { Vec::new() };
    let tls =
        rules.reach.inspects_any().then(|| Tls::new(&trusted)).transpose().doing(|| "make a certificate authority")?;
    if prepares {
        trusted.extend(tls.as_ref().map(Tls::certificate));
        let authorities =
            has_authorities.then(|| (ByteString(trust::as_pem(&trusted)), ByteString(trust::as_key_store(&trusted))));
        let known_hosts = agent.as_ref().map(Agent::known_hosts).unwrap_or_default();
        report(
            keeper,
            &Report::Prepared(Files { authorities, known_hosts, key_hash: tls.as_ref().map(Tls::key_hash) }),
        );
    }
    let state = Arc::new(State {
        rules: tokio::sync::watch::Sender::new(Arc::new(rules.clone())),
        outside,
        logins: Default::default(),
        inside,
        names: Mutex::new(Names::new(stand_ins)),
        journal: Journal::new(log),
        dialler,
        tls,
        pipes: Default::default(),
        room: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
    });
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build().doing(starting)?;
    let outcome = runtime.block_on(async {
        let writer = state.clone();
        tokio::spawn(async move { writer.journal.keep_writing().await });
        match &state.inside {
            Inside::Native(porter) => {
                let running =
                    Running::open(state.clone(), porter, has_hosts_resolver).map_err(|it| unavailable(&it))?;
                open_doors(&state, sockets, agent)?;
                // With no porter, published ports and rules for programs would fail one by one.
                let porter = porter.ending().and_then(|ending| watch(ending.as_fd())).doing(starting)?;
                running.serve(keeper, rules, async { porter.readable().await.or(Ok(())) }).await
            }
            Inside::Tunnelled(tunnel) => {
                let unix = tunnel::UnixDoors { host: sockets.host.into_iter().map(|(_, path)| path).collect(), agent };
                let carrying = tokio::spawn(tunnel::open(state.clone(), tunnel.clone(), announced, unix).await?);
                let running = Running { state: state.clone(), steered: None, published: BTreeMap::new() };
                running.serve(keeper, rules, async { carrying.await.map_or(Ok(()), Err) }).await
            }
        }
    });
    state.journal.write();
    // Exiting frees it all sooner.
    std::mem::forget(runtime);
    outcome
}

fn open_doors(state: &Arc<State>, sockets: Sockets, agent: Option<Agent>) -> Result<()> {
    state.rules().host_ports.iter().try_for_each(|&port| doors::open_host_port(state, port))?;
    for (listener, path) in sockets.host {
        let listener = tokio::net::UnixListener::from_std(listener).doing(starting)?;
        tokio::spawn(doors::serve_host_socket(state.clone(), listener, path));
    }
    agent.zip(sockets.agent).map_or(Ok(()), |(agent, listener)| agent.serve(state.clone(), listener)).doing(starting)
}

fn unavailable(cause: &io::Error) -> Error {
    let hint = "the kernel needs nf_tables, nft_chain_nat, nft_nat, nft_log and nfnetlink_log, and must let user namespaces load them";
    Error::new("network_unavailable", format!("cannot steer the sandbox's connections: {cause}"), hint)
}

/// Gives whether more are waiting.
fn note_strays(state: &State, strays: &Strays) -> bool {
    let note = |refused: Option<_>| refused.into_iter().for_each(|refused| gate::note_stray(state, refused));
    (0..STRAYS_AT_ONCE).all(|_| strays.take().map(note).is_ok())
}

impl Running {
    fn open(state: Arc<State>, porter: &Porter, has_hosts_resolver: bool) -> io::Result<Self> {
        let kinds = [Porter::ROUTE, Porter::NETFILTER, Porter::NETFILTER, Porter::TCP, Porter::UDP];
        let [route, netfilter, strays, stream, datagrams] = porter.sockets(kinds)?;
        let steering = Steering::new(route, netfilter, has_hosts_resolver)?;
        let (watched, strays) = (watch(strays.as_fd())?, Arc::new(Strays::new(strays)?));
        rustix::net::bind(&datagrams, &GATE)?;
        tokio::spawn(names::serve_datagrams(state.clone(), tokio::net::UdpSocket::from_std(datagrams.into())?));
        tokio::spawn(gate::serve(state.clone(), doors::listen(stream, GATE.into())?));
        let (watcher, heard) = (state.clone(), strays.clone());
        tokio::spawn(async move {
            while news(&watched).await.is_ok() {
                while note_strays(&watcher, &heard) {
                    tokio::task::yield_now().await;
                }
            }
        });
        Ok(Self { state, steered: Some((steering, strays)), published: BTreeMap::new() })
    }

    /// Until the keeper hangs up, or the way into the sandbox has `ended`.
    async fn serve(
        mut self,
        keeper: &mut Channel,
        rules: Rules,
        ended: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        report(keeper, &self.apply(rules).await?);
        tokio::select! {
            outcome = self.obey(keeper) => outcome.doing(|| "hear from the keeper"),
            outcome = ended => outcome,
        }
    }

    /// Denials hold from here on, even where the rest fails.
    async fn apply(&mut self, rules: Rules) -> Result<Report> {
        let rules = Arc::new(rules);
        self.state.rules.send_replace(rules.clone());
        if let Some((steering, _)) = &mut self.steered {
            steering.apply(rules.reach.allowed()).map_err(|cause| unavailable(&cause))?;
        }
        if let Inside::Tunnelled(tunnel) = &self.state.inside {
            tunnel::require_enforceable(&rules)?;
            tunnel.listen(None).await.doing(|| "have the sandbox listen on the allowed ports")?;
        }
        for (_, listener) in self.published.extract_if(.., |publish, _| !rules.published.contains(publish)) {
            listener.abort();
            let _ = listener.await;
        }
        for &publish in &rules.published {
            if let std::collections::btree_map::Entry::Vacant(place) = self.published.entry(publish) {
                place.insert(doors::serve_published(
                    self.state.clone(),
                    doors::bind_published(publish).await?,
                    publish,
                ));
            }
        }
        // The connections that are now denied end before the keeper hears of it.
        tokio::task::yield_now().await;
        Ok(Report::Applied(rules.seal))
    }

    async fn obey(&mut self, keeper: &mut Channel) -> io::Result<()> {
        let watched = watch(keeper.as_fd())?;
        loop {
            news(&watched).await?;
            while poll(&mut [PollFd::new(keeper, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
                if !keeper.fill() {
                    return Ok(());
                }
            }
            while let Some(order) = keeper.take()? {
                let answer = match order {
                    Order::Apply(rules) => self.apply(*rules).await.unwrap_or_else(Report::Failed),
                    Order::Sync(time) => {
                        self.steered.iter().for_each(|(_, strays)| _ = note_strays(&self.state, strays));
                        self.state.journal.write();
                        Report::Synced(self.state.journal.denied_within(time))
                    }
                    Order::Seal => Report::Applied(self.state.rules().seal),
                    Order::Lend => Report::Lent(self.state.outside.to_loan()),
                };
                report(keeper, &answer);
            }
        }
    }
}
