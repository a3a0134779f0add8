//! The fixed ways between the sandbox and the host's own services: its ports and sockets, and published ports.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use sandtree_error::{Context, Error, Result};
use sandtree_files::HostPath;
use sandtree_log::{Crossing, Way};
use sandtree_policy::network::Publish;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;

use crate::Rules;
use crate::inside::Porter;
use crate::relay::reset_on_close;
use crate::state::{PATIENCE, State, Stop, accept_all, in_time};

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A sandbox that has just ended lets go of its ports a moment after its client has returned.
const BIND_TRIES: u32 = 30;
const BIND_PAUSE: Duration = Duration::from_millis(10);

fn tcp(socket: OwnedFd) -> TcpSocket {
    TcpSocket::from_std_stream(socket.into())
}

pub fn listen(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpListener> {
    listen_on(tcp(socket), address)
}

fn listen_on(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

fn inside(state: &State, address: IpAddr) -> io::Result<TcpSocket> {
    state.porter.sockets([if address.is_ipv4() { Porter::TCP } else { Porter::TCP6 }]).map(|[socket]| tcp(socket))
}

fn outside(_: &State, address: IpAddr) -> io::Result<TcpSocket> {
    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

type Side = fn(&State, IpAddr) -> io::Result<TcpSocket>;

/// Logs the connection, and gives its far end with its place among the sandbox's connections.
async fn open<T>(
    state: &State,
    crossing: Crossing,
    connect: impl Future<Output = io::Result<T>>,
) -> Option<(T, OwnedSemaphorePermit)> {
    let opened = async {
        let room = state.make_room()?;
        Ok((in_time(PATIENCE, connect).await.map_err(|cause| Stop::failed("unreachable", cause))?, room))
    };
    match opened.await {
        Ok(opened) => Some(opened).inspect(|_| state.journal.note(crossing)),
        Err(stop) => {
            state.journal.note(Stop::of(stop, crossing));
            None
        }
    }
}

/// To `port` on the loopback of `side`, in whichever family a server listens.
async fn forward(state: &State, mut client: TcpStream, kind: Way, side: Side, port: u16) {
    let connect = async {
        let to = async |address| side(state, address)?.connect(SocketAddr::new(address, port)).await;
        match to(LOOPBACKS[0]).await {
            Err(refused) => to(LOOPBACKS[1]).await.map_err(|_| refused),
            connected => connected,
        }
    };
    let crossing = Crossing { kind, host: Some("localhost".into()), port: Some(port), ..Crossing::default() };
    let Some((mut server, _room)) = open(state, crossing, connect).await else { return reset_on_close(client) };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    state.pipes.relay(&mut client, &mut server).await;
}

pub fn open_host_port(state: &Arc<State>, port: u16) -> Result<()> {
    for address in LOOPBACKS {
        let listener = match inside(state, address).and_then(|socket| listen_on(socket, SocketAddr::new(address, port)))
        {
            // The kernel may have no IPv6.
            Err(_) if address.is_ipv6() => continue,
            listener => listener.doing(|| format!("open the host's port {port} in the sandbox"))?,
        };
        let state = state.clone();
        tokio::spawn(async move {
            let take = |(client, _)| {
                let state = state.clone();
                tokio::spawn(async move { forward(&state, client, Way::HostPort, outside, port).await });
            };
            accept_all(|| listener.accept(), take).await;
        });
    }
    Ok(())
}

pub async fn serve_host_socket(state: Arc<State>, listener: UnixListener, path: HostPath) {
    let take = |(mut client, _): (UnixStream, _)| {
        let (state, path) = (state.clone(), path.clone());
        tokio::spawn(async move {
            let crossing = Crossing { kind: Way::HostSocket, host: Some(path.to_string()), ..Crossing::default() };
            if let Some((mut server, _room)) = open(&state, crossing, UnixStream::connect(&*path)).await {
                let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            }
        });
    };
    accept_all(|| listener.accept(), take).await;
}

pub async fn bind_published(Publish { outside, inside }: Publish) -> Result<TcpListener> {
    let bind = || listen_on(TcpSocket::new_v4()?, SocketAddr::new(LOOPBACKS[0], outside));
    for _ in 0..BIND_TRIES {
        match bind() {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => tokio::time::sleep(BIND_PAUSE).await,
            _ => break,
        }
    }
    bind().map_err(|cause| {
        let hint = format!("take another port of the host, as in 0:{inside} for a free one; `sandtree publish NAME --remove {inside}` drops this");
        Error::new("port_unavailable", format!("cannot publish on the host's port {outside}: {cause}"), hint)
    })
}

pub fn serve_published(state: Arc<State>, listener: TcpListener, publish: Publish) -> JoinHandle<()> {
    tokio::spawn(async move {
        let take = |(client, _)| {
            let state = state.clone();
            tokio::spawn(async move {
                tokio::select! {
                    () = forward(&state, client, Way::Published, inside, publish.inside) => {}
                    () = state.revoked(|rules: &Rules| rules.published.contains(&publish)) => {}
                }
            });
        };
        accept_all(|| listener.accept(), take).await;
    })
}
