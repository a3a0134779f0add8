//! What a doorman says: its answers to orders, and up to four streams.
//!
//! Each port and path that it names is replaced by one of this process's own, so even a bug reaches nothing else.

#![no_main]

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use sandtree_egress::Rules;
use sandtree_egress::fuzzing::{Door, Duct, Failure, Inside, Order, Purpose, State, UnixDoors, open};
use sandtree_files::HostPath;
use sandtree_fuzz::network::{block_on, rules, state};
use sandtree_fuzz::{parts, scratch};

/// In each pair, the policy gives the first and not the second.
struct Host {
    ports: [(u16, TcpListener); 2],
    sockets: [(HostPath, UnixListener); 2],
    rules: Arc<Rules>,
}

static HOST: LazyLock<Host> = LazyLock::new(|| {
    let ports = [(); 2].map(|()| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        (listener.local_addr().unwrap().port(), listener)
    });
    let sockets = ["given", "withheld"].map(|name| {
        let listener = UnixListener::bind(scratch().join(name)).unwrap();
        listener.set_nonblocking(true).unwrap();
        (scratch().join(name).into(), listener)
    });
    let rules = rules(&format!("allow_host = ['*.test:{}']\nresolve = ['*.test=127.0.0.1']", ports[0].0));
    Host { ports, sockets, rules }
});

/// With whether it asks for the socket that the policy gives.
fn aimed_at_us(stream: &[u8]) -> (Vec<u8>, bool) {
    let read = || {
        let (length, rest) = stream.split_first_chunk()?;
        let (message, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some((postcard::from_bytes(message).ok()?, rest))
    };
    let Some((Purpose::Client(door), rest)) = read() else { return (stream.into(), false) };
    let door = match door {
        Door::StandIn(to) => {
            let [.., c, d] = to.ip().octets();
            let address = if c == 0 { Ipv4Addr::LOCALHOST } else { Ipv4Addr::new(127, 198, c, d) };
            Door::StandIn(SocketAddrV4::new(address, HOST.ports[1].0))
        }
        Door::HostPort(_) => Door::HostPort(HOST.ports[1].0),
        Door::HostSocket(path) => Door::HostSocket(HOST.sockets[path.to_string().len() % 2].0.clone()),
        other => other,
    };
    let is_given = door == Door::HostSocket(HOST.sockets[0].0.clone());
    let message = postcard::to_stdvec(&Purpose::Client(door)).unwrap();
    ([&(message.len() as u32).to_le_bytes(), &message[..], rest].concat(), is_given)
}

/// Agrees to each order once `answers` have run out.
async fn answer(mut orders: Duct, answers: &[u8], state: &State) -> io::Result<()> {
    let mut answers = postcard::from_bytes::<Vec<Vec<Option<Failure>>>>(answers).unwrap_or_default().into_iter();
    while let Order::Open(doors) | Order::Close(doors) = orders.hear().await? {
        for door in &doors {
            if let Door::StandIn(at) = door {
                let name = state.names.lock().unwrap().host_at(*at.ip()).to_string();
                assert!(name.ends_with(".test") && at.port() == HOST.ports[0].0, "{name}");
            }
        }
        orders.say(&answers.next().unwrap_or_else(|| vec![None; doors.len()])).await?;
    }
    Ok(())
}

async fn pose(far: UnixStream, [answers, streams @ ..]: [&[u8]; 5], state: &State) -> io::Result<()> {
    far.set_nonblocking(true)?;
    let (near, connection) = h2::client::handshake(tokio::net::UnixStream::from_std(far)?).await.unwrap();
    tokio::spawn(connection);
    let given = tokio::net::UnixListener::from_std(HOST.sockets[0].1.try_clone()?)?;
    let orders = Duct::open(near.clone(), &Purpose::Orders).await?;
    let talking = async {
        for (bytes, is_given) in streams.map(aimed_at_us) {
            let request = http::Request::post("http://tunnel/").body(()).unwrap();
            let (response, mut outgoing) = near.clone().ready().await?.send_request(request, false)?;
            outgoing.send_data(bytes.into(), true)?;
            if is_given {
                tokio::io::copy(&mut given.accept().await.unwrap().0, &mut tokio::io::sink()).await.unwrap();
            }
            let Ok(mut response) = response.await else { continue };
            while let Some(Ok(_)) = response.body_mut().data().await {}
        }
        Ok::<(), h2::Error>(())
    };
    tokio::select! {
        biased;
        answered = answer(orders, answers, state) => answered,
        talked = talking => talked.map_err(io::Error::other),
    }
}

fuzz_target!(|bytes: &[u8]| {
    let (state, (near, far)) = (state(&HOST.rules), UnixStream::pair().unwrap());
    let Inside::Tunnelled(tunnel) = &state.inside else { unreachable!() };
    let unix = UnixDoors { host: vec![HOST.sockets[0].0.clone()], agent: None };
    block_on(async {
        let carrying = async { Some(open(state.clone(), tunnel.clone(), near.as_fd(), unix).await.ok()?.await) };
        tokio::select! {
            biased;
            _ = carrying => {}
            _ = pose(far, parts(bytes), &state) => {}
        }
    });
    while HOST.sockets[0].1.accept().is_ok() {}
    assert_eq!(HOST.sockets[1].1.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(HOST.ports[1].1.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
});
