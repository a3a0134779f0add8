//! The egress process's end of a tunnel. It hands each stream to the code that serves its kind for a native sandbox.
//!
//! All that the doorman says is hostile. It can name only doors that the policy gives the sandbox, has a bounded number
//! of streams with a bounded window each, and ends the tunnel by breaking the protocol.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sandtree_error::{Context, Error, Result};
use sandtree_files::HostPath;
use sandtree_policy::network::Host;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use super::duct::Duct;
use super::foreman::{Foreman, Tunnel};
use super::pairs::Pairs;
use super::wire::{Door, MAX_FRAME, MOST_STREAMS, Order, Purpose, WHOLE_WINDOW, WINDOW};
use crate::agent::Agent;
use crate::state::{PATIENCE, State, Stop, in_time, lock};
use crate::{doors, gate, names};

/// The doorman starts with its container, which may be on another machine.
const START_PATIENCE: Duration = Duration::from_secs(120);

/// Of a stream's head, in bytes. It says nothing.
const MAX_HEAD: u32 = 1024;

/// In a tunnel's life. Each is a reset that waits in memory for as long as the doorman reads nothing.
const MOST_FAULTS: usize = 1 << 16;

type Connection = h2::server::Connection<UnixStream, Bytes>;

/// The unix sockets that the sandbox is to have.
pub struct UnixDoors {
    pub host: Vec<HostPath>,
    pub agent: Option<Agent>,
}

struct Near {
    state: Arc<State>,
    tunnel: Arc<Tunnel>,
    unix: UnixDoors,
    pairs: Pairs,
}

fn lost(cause: &io::Error) -> Error {
    let hint = "nothing gets out until the sandbox starts again; `sandtree stop` ends it and keeps its files";
    Error::new("network_lost", format!("the tunnel to the sandbox's network has broken: {cause}"), hint)
}

fn unopened(door: &Door, cause: &io::Error) -> Error {
    let hint = match (door, cause.kind()) {
        (_, io::ErrorKind::AddrInUse) => "something else in the sandbox has it; stop that, or drop the rule",
        (Door::Agent | Door::HostSocket(_), _) => "the sandbox's user must be able to write to its folder",
        (_, io::ErrorKind::PermissionDenied) => "start the container with net.ipv4.ip_unprivileged_port_start=0",
        _ => "the sandbox needs a network namespace of its own, with the loopback up",
    };
    Error::new("network_unavailable", format!("the sandbox cannot listen on {door}: {cause}"), hint)
}

async fn next(connection: &mut Connection) -> io::Result<impl Future<Output = io::Result<(Duct, Purpose)>> + use<>> {
    let stream = connection.accept().await.ok_or_else(|| io::Error::other("its far end has closed"))?;
    Ok(in_time(PATIENCE, Duct::accept(stream.map_err(io::Error::other)?)))
}

/// Gives what has come of opening each of `doors`.
async fn greet(stream: BorrowedFd<'_>, doors: &[Door]) -> io::Result<(Connection, Foreman, Vec<Option<io::Error>>)> {
    let stream = std::os::unix::net::UnixStream::from(stream.try_clone_to_owned()?);
    stream.set_nonblocking(true)?;
    let mut builder = h2::server::Builder::new();
    builder.initial_window_size(WINDOW).initial_connection_window_size(WHOLE_WINDOW).max_frame_size(MAX_FRAME);
    builder.max_concurrent_streams(MOST_STREAMS).max_header_list_size(MAX_HEAD).max_send_buffer_size(WINDOW as usize);
    // Clients inside may all give up at once, which is no fault of the doorman's.
    builder.max_pending_accept_reset_streams(4 * MOST_STREAMS as usize);
    builder.max_concurrent_reset_streams(MOST_STREAMS as usize).max_local_error_reset_streams(Some(MOST_FAULTS));
    let mut connection = builder.handshake(UnixStream::from_std(stream)?).await.map_err(io::Error::other)?;
    let first = next(&mut connection).await?;
    let opening = async {
        let (orders, Purpose::Orders) = first.await? else { return Err(io::Error::other("it began out of turn")) };
        let mut foreman = Foreman::new(orders);
        foreman.order(Order::Open, doors).await.map(|outcomes| (foreman, outcomes))
    };
    // The stream of a client that comes meanwhile waits in the connection.
    let (foreman, outcomes) = tokio::select! {
        biased;
        opened = opening => opened?,
        closed = std::future::poll_fn(|context| connection.poll_closed(context)) => {
            return Err(closed.map_or_else(io::Error::other, |()| io::Error::other("its far end has closed")));
        }
    };
    Ok((connection, foreman, outcomes.into_iter().map(|outcome| outcome.map(Into::into)).collect()))
}

/// Returns when the doorman listens at each fixed door. What it gives carries the tunnel, and says why that has ended.
pub async fn open(
    state: Arc<State>,
    tunnel: Arc<Tunnel>,
    stream: BorrowedFd<'_>,
    unix: UnixDoors,
) -> Result<impl Future<Output = Error> + use<>> {
    let mut doors = vec![Door::Resolver];
    doors.extend(state.rules().host_ports.iter().copied().map(Door::HostPort));
    doors.extend(unix.host.iter().cloned().map(Door::HostSocket).chain(unix.agent.as_ref().map(|_| Door::Agent)));
    let (connection, foreman, outcomes) =
        in_time(START_PATIENCE, greet(stream, &doors)).await.map_err(|cause| lost(&cause))?;
    doors.iter().zip(outcomes).try_for_each(|(door, cause)| cause.map_or(Ok(()), |it| Err(unopened(door, &it))))?;
    let pairs = Pairs::new().doing(|| "listen on the host's loopback")?;
    let near = Arc::new(Near { state, tunnel, unix, pairs });
    Ok(async move {
        let ended = tokio::try_join!(near.accept_all(connection), foreman.work(&near.state, &near.tunnel));
        lost(&ended.err().unwrap_or_else(|| io::ErrorKind::BrokenPipe.into()))
    })
}

impl Near {
    async fn accept_all(self: &Arc<Self>, mut connection: Connection) -> io::Result<()> {
        // A stream that is reset makes room for the next at once, while its task may still be dialling.
        let tasks = Arc::new(Semaphore::new(2 * MOST_STREAMS as usize));
        loop {
            let (accepting, near) = (next(&mut connection).await?, self.clone());
            if let Ok(task) = tasks.clone().try_acquire_owned() {
                tokio::spawn(async move {
                    let (_task, (duct, purpose)) = (task, accepting.await?);
                    near.take(duct, purpose).await
                });
            }
            tokio::task::consume_budget().await;
        }
    }

    /// A stream that is dropped is reset.
    async fn take(&self, duct: Duct, purpose: Purpose) -> io::Result<()> {
        let state = &self.state;
        match purpose {
            Purpose::Lookup(query) => in_time(PATIENCE, self.look_up(duct, &query)).await?,
            Purpose::Connected(ticket, failure) => {
                self.tunnel.connected(ticket, failure.map_or(Ok(duct), |failure| Err(failure.into())));
            }
            Purpose::Client(Door::StandIn(to)) => self.admit(duct, to).await?,
            Purpose::Client(Door::HostPort(port)) if state.rules().host_ports.contains(&port) => {
                if let Some((mut server, _room)) = doors::reach_host_port(state, port).await {
                    duct.carry(&mut server).await;
                }
            }
            Purpose::Client(Door::HostSocket(path)) if self.unix.host.contains(&path) => {
                if let Some((mut server, _room)) = doors::reach_host_socket(state, &path).await {
                    duct.carry(&mut server).await;
                }
            }
            Purpose::Client(Door::Agent) if let Some(agent) = &self.unix.agent => {
                let (mut ours, client) = UnixStream::pair()?;
                tokio::join!(async move { duct.carry(&mut ours).await }, agent.take(state, client));
            }
            Purpose::Orders | Purpose::Client(_) => {}
        }
        Ok(())
    }

    async fn look_up(&self, mut duct: Duct, query: &[u8]) -> io::Result<()> {
        let (answer, stand_in) = names::answer(&self.state, query).ok_or(io::ErrorKind::InvalidData)?;
        if stand_in.is_some() {
            self.tunnel.listen(stand_in).await?;
        }
        duct.say(&answer).await?;
        duct.finish().await
    }

    async fn admit(&self, duct: Duct, to: SocketAddrV4) -> io::Result<()> {
        let host = lock(&self.state.names).host_at(*to.ip());
        let paired = match host {
            Host::Name(_) => self.pairs.pair().await.map_err(|cause| Stop::failed("unreachable", cause)),
            Host::Address(_) => Err(Stop::denied("host_not_allowed", "only names can be dialled")),
        };
        let note = |stop: Stop| self.state.journal.note(stop.of(gate::crossing(&host, to.port())));
        let Ok((mut ours, client)) = paired.map_err(note) else { return Ok(()) };
        let admitting = gate::admit(self.state.clone(), client, ours.local_addr()?, to);
        // Our end closes as soon as the stream has ended, which is how the gate hears of a reset.
        tokio::join!(async move { duct.carry(&mut ours).await }, admitting).1
    }
}
