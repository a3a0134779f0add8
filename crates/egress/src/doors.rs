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
use crate::state::{Inside, PATIENCE, State, Stop, accept_all, in_time};

pub const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A sandbox that has just ended lets go of its ports a moment after its client has returned.
const BIND_TRIES: u32 = 30;
const BIND_PAUSE: Duration = Duration::from_millis(10);

fn tcp(socket: OwnedFd) -> TcpSocket {
    TcpSocket::from_std_stream(socket.into())
}

pub fn listen(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpListener> {
    listen_on(tcp(socket), address)
}

pub fn listen_on(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

fn inside(state: &State, address: IpAddr) -> io::Result<TcpSocket> {
    state.porter()?.sockets([if address.is_ipv4() { Porter::TCP } else { Porter::TCP6 }]).map(|[socket]| tcp(socket))
}

/// In this process's own network namespace.
pub fn plain_socket(address: IpAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // BBR would pace it with timers, at half the rate. That cannot be undone once it has connected.
    let _ = address.is_loopback().then(|| rustix::net::sockopt::set_tcp_congestion(&socket, "reno"));
    Ok(socket)
}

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

/// To `port` on the loopback that `side` makes sockets for, in whichever family a server listens.
pub async fn connect_on_loopback(side: impl Fn(IpAddr) -> io::Result<TcpSocket>, port: u16) -> io::Result<TcpStream> {
    let server = match side(LOOPBACKS[0])?.connect(SocketAddr::new(LOOPBACKS[0], port)).await {
        Ok(server) => server,
        Err(refused) => match side(LOOPBACKS[1]) {
            Ok(socket) => socket.connect(SocketAddr::new(LOOPBACKS[1], port)).await.map_err(|_| refused)?,
            Err(_) => return Err(refused),
        },
    };
    let _ = server.set_nodelay(true);
    Ok(server)
}

fn local(kind: Way, port: u16) -> Crossing {
    Crossing { kind, host: Some("localhost".into()), port: Some(port), ..Crossing::default() }
}

pub async fn reach_host_port(state: &State, port: u16) -> Option<(TcpStream, OwnedSemaphorePermit)> {
    open(state, local(Way::HostPort, port), connect_on_loopback(plain_socket, port)).await
}

pub async fn reach_host_socket(state: &State, path: &HostPath) -> Option<(UnixStream, OwnedSemaphorePermit)> {
    let crossing = Crossing { kind: Way::HostSocket, host: Some(path.to_string()), ..Crossing::default() };
    open(state, crossing, UnixStream::connect(&**path)).await
}

async fn forward(state: &State, mut client: TcpStream, opened: Option<(TcpStream, OwnedSemaphorePermit)>) {
    let Some((mut server, _room)) = opened else { return reset_on_close(client) };
    let _ = client.set_nodelay(true);
    state.pipes.relay(&mut client, &mut server).await;
}

async fn forward_published(state: &State, mut client: TcpStream, port: u16) {
    let crossing = local(Way::Published, port);
    let Inside::Tunnelled(tunnel) = &state.inside else {
        let opened = open(state, crossing, connect_on_loopback(|address| inside(state, address), port)).await;
        return forward(state, client, opened).await;
    };
    let Some((duct, _room)) = open(state, crossing, tunnel.connect(port)).await else { return reset_on_close(client) };
    let _ = client.set_nodelay(true);
    duct.carry(&mut client).await;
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
                tokio::spawn(async move { forward(&state, client, reach_host_port(&state, port).await).await });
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
            if let Some((mut server, _room)) = reach_host_socket(&state, &path).await {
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
                    () = forward_published(&state, client, publish.inside) => {}
                    () = state.revoked(|rules: &Rules| rules.published.contains(&publish)) => {}
                }
            });
        };
        accept_all(|| listener.accept(), take).await;
    })
}
