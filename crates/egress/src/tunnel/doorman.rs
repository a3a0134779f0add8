//! The far end of a tunnel, in the sandbox's network namespace. It listens where it is told to, and passes clients on.
//!
//! It decides nothing, needs no capability, makes no thread, and ends with its stream. The near side is trusted.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use h2::client::SendRequest;
use sandtree_error::{Context, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket, UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::duct::Duct;
use super::wire::{Door, Failure, MAX_FRAME, MOST_STREAMS, Order, Purpose, WHOLE_WINDOW, WINDOW};
use super::{RESOLVER, TUNNELLED_AGENT};
use crate::doors::{LOOPBACKS, connect_on_loopback, listen_on, plain_socket};
use crate::hangup;
use crate::names::answer_stream;
use crate::relay::reset_on_close;
use crate::state::{PATIENCE, accept_all, in_time};

/// Further datagrams wait in the kernel.
const LOOKUPS_AT_ONCE: usize = 64;

type Near = SendRequest<Bytes>;

/// Removes its file when it is dropped.
struct SocketFile {
    listener: UnixListener,
    path: PathBuf,
}

/// Serves the sandbox's network until `stream` ends. For a process of its own, whose limit on open files it raises.
///
/// Where it cannot listen, the near side hears of that and reports it.
pub fn serve_doorman(stream: std::os::unix::net::UnixStream) -> Result<()> {
    let serving = || "serve the sandbox's network";
    sandtree_sys::process::raise_file_limit();
    stream.set_nonblocking(true).doing(serving)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().doing(serving)?;
    runtime.block_on(async {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW).initial_connection_window_size(WHOLE_WINDOW).max_frame_size(MAX_FRAME);
        builder.max_concurrent_reset_streams(MOST_STREAMS as usize).max_local_error_reset_streams(None);
        let carrying = async {
            let (near, connection) =
                builder.handshake(UnixStream::from_std(stream)?).await.map_err(io::Error::other)?;
            let obeying = async { obey(near).await.map(Ok) };
            tokio::select! {
                biased;
                ended = connection => Ok(ended),
                failed = obeying => failed,
            }
        };
        let is_hangup = |cause: &h2::Error| cause.is_io() || cause.is_go_away() && cause.is_remote();
        match carrying.await.and_then(|ended| ended.map_err(io::Error::other)) {
            Err(cause) if cause.get_ref().and_then(|cause| cause.downcast_ref()).is_some_and(is_hangup) => Ok(()),
            outcome => outcome.doing(serving),
        }
    })
}

async fn obey(near: Near) -> io::Result<()> {
    let (mut orders, mut open) = (Duct::open(near.clone(), &Purpose::Orders).await?, BTreeMap::new());
    loop {
        let mut outcomes: Vec<Option<Failure>> = Vec::new();
        match orders.hear().await? {
            Order::Open(doors) => {
                for door in doors {
                    let opened = match open.entry(door) {
                        Entry::Vacant(place) => listen(&near, place.key()).map(|tasks| _ = place.insert(tasks)),
                        Entry::Occupied(_) => Ok(()),
                    };
                    outcomes.push(opened.err().map(Into::into));
                }
            }
            Order::Close(doors) => {
                for door in doors {
                    open.remove(&door).unwrap_or_default().shutdown().await;
                    outcomes.push(None);
                }
            }
            Order::Connect { ticket, port } => {
                tokio::spawn(connect(near.clone(), ticket, port));
                continue;
            }
        }
        orders.say(&outcomes).await?;
    }
}

/// The door is open for as long as these tasks run. Its clients outlive it.
fn listen(near: &Near, door: &Door) -> io::Result<JoinSet<()>> {
    let (mut tasks, tcp) = (JoinSet::new(), |address: SocketAddr| listen_on(plain_socket(address.ip())?, address));
    match door {
        Door::Resolver => {
            let (address, near) = (SocketAddr::from((RESOLVER, 53)), near.clone());
            let (datagrams, streams) = (std::net::UdpSocket::bind(address)?, tcp(address)?);
            datagrams.set_nonblocking(true)?;
            tasks.spawn(answer_datagrams(near.clone(), UdpSocket::from_std(datagrams)?));
            let take = move |(client, _)| {
                let near = near.clone();
                tokio::spawn(answer_stream(client, move |query| look_up(near.clone(), query)));
            };
            tasks.spawn(async move { accept_all(|| streams.accept(), take).await });
        }
        Door::StandIn(address) => {
            let socket = TcpSocket::new_v4()?;
            // A server inside that asks for the same can then still have this port on all addresses.
            let _ = socket.set_reuseport(true);
            tasks.spawn(pass_on_tcp(near.clone(), door.clone(), listen_on(socket, (*address).into())?));
        }
        Door::HostPort(port) => {
            let [four, six] = LOOPBACKS.map(|address: IpAddr| tcp(SocketAddr::new(address, *port)));
            // The kernel may have no IPv6.
            for listener in [four?].into_iter().chain(six) {
                tasks.spawn(pass_on_tcp(near.clone(), door.clone(), listener));
            }
        }
        Door::HostSocket(path) => _ = tasks.spawn(pass_on_unix(near.clone(), door.clone(), SocketFile::bind(path)?)),
        Door::Agent => {
            tasks.spawn(pass_on_unix(near.clone(), door.clone(), SocketFile::bind(Path::new(TUNNELLED_AGENT))?));
        }
    }
    Ok(tasks)
}

impl SocketFile {
    /// Replaces nothing but a socket on which nobody listens, as a doorman leaves that was killed.
    fn bind(path: &Path) -> io::Result<Self> {
        let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
        let is_refused = |cause: io::Error| cause.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused) {
            fs::remove_file(path)?;
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = Self { listener: UnixListener::bind(path)?, path: path.into() };
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).map(|()| file)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn pass_on_unix(near: Near, door: Door, file: SocketFile) {
    let take = |(mut client, _): (UnixStream, _)| {
        let (near, purpose) = (near.clone(), Purpose::Client(door.clone()));
        tokio::spawn(async move {
            if let Ok(duct) = Duct::open(near, &purpose).await {
                duct.carry(&mut client).await;
            }
        });
    };
    accept_all(|| file.listener.accept(), take).await;
}

async fn pass_on_tcp(near: Near, door: Door, listener: TcpListener) {
    let take = |(client, _)| _ = tokio::spawn(carry(near.clone(), Purpose::Client(door.clone()), client));
    accept_all(|| listener.accept(), take).await;
}

async fn carry(near: Near, purpose: Purpose, mut socket: TcpStream) -> io::Result<()> {
    let _ = socket.set_nodelay(true);
    let duct = Duct::open(near, &purpose).await.inspect_err(|_| reset_on_close(&socket))?;
    let watched = socket.as_fd().try_clone_to_owned().inspect_err(|_| reset_on_close(&socket))?;
    // If this process is killed or its tunnel ends, what has arrived must not be taken for all.
    reset_on_close(&socket);
    tokio::select! {
        is_whole = duct.carry(&mut socket) => if is_whole {
            rustix::net::sockopt::set_socket_linger(&watched, None)?;
        },
        () = hangup::gone(watched.as_fd()) => {}
    }
    Ok(())
}

async fn connect(near: Near, ticket: u64, port: u16) -> io::Result<()> {
    match in_time(PATIENCE, connect_on_loopback(plain_socket, port)).await {
        Ok(server) => carry(near, Purpose::Connected(ticket, None), server).await,
        Err(cause) => Duct::open(near, &Purpose::Connected(ticket, Some(cause.into()))).await?.finish().await,
    }
}

async fn look_up(near: Near, query: Vec<u8>) -> io::Result<Vec<u8>> {
    let mut duct = Duct::open(near, &Purpose::Lookup(query)).await?;
    let answer = duct.hear().await?;
    duct.finish().await.map(|()| answer)
}

async fn answer_datagrams(near: Near, socket: UdpSocket) {
    let (socket, room, mut query) = (Arc::new(socket), Arc::new(Semaphore::new(LOOKUPS_AT_ONCE)), vec![0; 4096]);
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
        let (socket, asking) = (socket.clone(), in_time(PATIENCE, look_up(near.clone(), query[..length].into())));
        // Where this fails, the client asks again.
        tokio::spawn(async move {
            let _place = place;
            socket.send_to(&asking.await?, client).await
        });
    }
}
