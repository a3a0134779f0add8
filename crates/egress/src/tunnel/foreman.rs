//! Tells the doorman where to listen and to connect, one order at a time.
//!
//! Its listeners are a convenience and no boundary: each client that it passes on is judged anew. Nobody waits for a
//! silent doorman without a limit.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandtree_policy::network::{Host, Ports, Reach};
use tokio::sync::{mpsc, oneshot};

use super::duct::Duct;
use super::wire::{Door, Failure, Order};
use crate::gate::crossing;
use crate::state::{State, Stop, in_time, lock};

/// Less than the keeper has for a report.
const PATIENCE: Duration = Duration::from_secs(5);

/// Each costs the doorman a descriptor a port. The one that was looked up longest ago makes room.
const MOST_OPEN_NAMES: usize = 1024;

/// So many fit one message.
const DOORS_AT_ONCE: usize = 1024;

const MOST_JOBS: usize = 64;

enum Job {
    /// For one stand-in, or for all that have been given out.
    Listen(Option<Ipv4Addr>, oneshot::Sender<()>),
    Connect {
        ticket: u64,
        port: u16,
    },
}

/// The rest of the process's way to the foreman.
pub struct Tunnel {
    jobs: mpsc::Sender<Job>,
    queue: tokio::sync::Mutex<mpsc::Receiver<Job>>,
    tickets: AtomicU64,
    awaited: Mutex<HashMap<u64, oneshot::Sender<io::Result<Duct>>>>,
}

pub struct Foreman {
    orders: Duct,
    /// The last to be looked up is last.
    names: VecDeque<Ipv4Addr>,
    open: BTreeSet<SocketAddrV4>,
}

impl Default for Tunnel {
    fn default() -> Self {
        let (jobs, queue) = mpsc::channel(MOST_JOBS);
        Self { jobs, queue: queue.into(), tickets: AtomicU64::default(), awaited: Mutex::default() }
    }
}

impl Tunnel {
    /// Returns when the doorman listens on the ports that the rules allow now, at `stand_in` or with none at all of them.
    pub async fn listen(&self, stand_in: Option<Ipv4Addr>) -> io::Result<()> {
        let (done, awaited) = oneshot::channel();
        in_time(PATIENCE, async {
            self.jobs.send(Job::Listen(stand_in, done)).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            awaited.await.map_err(|_| io::ErrorKind::BrokenPipe.into())
        })
        .await
    }

    /// To `port` on the sandbox's loopback. The caller sets the limit on time.
    pub async fn connect(&self, port: u16) -> io::Result<Duct> {
        let (ticket, (done, awaited)) = (self.tickets.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(&self.awaited).retain(|_, other| !other.is_closed());
        lock(&self.awaited).insert(ticket, done);
        self.jobs.send(Job::Connect { ticket, port }).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        awaited.await.map_err(|_| io::ErrorKind::BrokenPipe)?
    }

    /// What nobody waits for is dropped.
    pub(super) fn connected(&self, ticket: u64, outcome: io::Result<Duct>) {
        if let Some(done) = lock(&self.awaited).remove(&ticket) {
            let _ = done.send(outcome);
        }
    }
}

fn allowed_ports<'a>(reach: &'a Reach, host: &'a Host) -> impl Iterator<Item = u16> {
    let named = reach.allowed().iter().filter(|target| target.host.matches(host));
    named
        .flat_map(|target| target.ports.split())
        .filter_map(Ports::single)
        .filter(|&port| reach.admit(host, port).is_ok())
}

impl Foreman {
    pub fn new(orders: Duct) -> Self {
        Self { orders, names: VecDeque::new(), open: BTreeSet::new() }
    }

    /// Gives what has come of it for each door.
    pub async fn order(&mut self, kind: fn(Vec<Door>) -> Order, doors: &[Door]) -> io::Result<Vec<Option<Failure>>> {
        let mut all = Vec::new();
        for doors in doors.chunks(DOORS_AT_ONCE) {
            self.orders.say(&kind(doors.to_vec())).await?;
            let outcomes: Vec<Option<Failure>> = self.orders.hear().await?;
            if outcomes.len() != doors.len() {
                return Err(io::Error::other("an answer does not fit its order"));
            }
            all.extend(outcomes);
        }
        Ok(all)
    }

    fn open_at(&self, address: Ipv4Addr) -> impl Iterator<Item = SocketAddrV4> {
        self.open.range(SocketAddrV4::new(address, 0)..=SocketAddrV4::new(address, u16::MAX)).copied()
    }

    async fn listen(&mut self, state: &State, stand_in: Option<Ipv4Addr>) -> io::Result<()> {
        let (mut closing, mut opening, rules) = (Vec::new(), Vec::new(), state.rules());
        if let Some(address) = stand_in {
            self.names.retain(|&other| other != address);
            self.names.push_back(address);
        }
        if self.names.len() > MOST_OPEN_NAMES
            && let Some(oldest) = self.names.pop_front()
        {
            closing.extend(self.open_at(oldest));
        }
        for address in stand_in.map_or_else(|| self.names.clone(), |address| [address].into()) {
            let host = lock(&state.names).host_at(address);
            let wanted = allowed_ports(&rules.reach, &host).map(|port| SocketAddrV4::new(address, port));
            let (wanted, open) = (BTreeSet::from_iter(wanted), BTreeSet::from_iter(self.open_at(address)));
            closing.extend(open.difference(&wanted));
            opening.extend(wanted.difference(&open));
        }
        let doors = |all: &[SocketAddrV4]| Vec::from_iter(all.iter().copied().map(Door::StandIn));
        self.order(Order::Close, &doors(&closing)).await?;
        closing.iter().for_each(|closed| _ = self.open.remove(closed));
        for (outcome, address) in self.order(Order::Open, &doors(&opening)).await?.into_iter().zip(opening) {
            let Some(cause) = outcome.map(io::Error::from) else {
                self.open.insert(address);
                continue;
            };
            let host = lock(&state.names).host_at(*address.ip());
            let stop = Stop::failed("unreachable", format!("its port cannot be opened in the sandbox: {cause}"));
            state.journal.note(stop.of(crossing(&host, address.port())));
        }
        Ok(())
    }

    /// Returns only where the doorman has gone, or makes no sense.
    pub async fn work(mut self, state: &State, tunnel: &Tunnel) -> io::Result<()> {
        let mut queue = tunnel.queue.lock().await;
        while let Some(job) = queue.recv().await {
            match job {
                Job::Listen(stand_in, done) => self.listen(state, stand_in).await.map(|()| _ = done.send(()))?,
                Job::Connect { ticket, port } => self.orders.say(&Order::Connect { ticket, port }).await?,
            }
        }
        Ok(())
    }
}
