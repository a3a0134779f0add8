//! A doorman that sends junk, or names what the policy does not give, gets nothing.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::*;
use crate::tunnel::duct::Duct;
use crate::tunnel::wire::{Door, Failure, MOST_STREAMS, Order, Purpose};

const RULES: &str = "allow_host = ['a.test:80', '*:82']";

fn block_on(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work);
}

/// Gives the tunnel, and its stream for orders.
async fn pose(far: UnixStream) -> (SendRequest<Bytes>, Duct) {
    far.set_nonblocking(true).unwrap();
    let (near, connection) = h2::client::handshake(tokio::net::UnixStream::from_std(far).unwrap()).await.unwrap();
    tokio::spawn(connection);
    (near.clone(), Duct::open(near, &Purpose::Orders).await.unwrap())
}

async fn agree(mut orders: Duct) {
    while let Ok(Order::Open(doors) | Order::Close(doors)) = orders.hear().await {
        orders.say(&vec![None::<Failure>; doors.len()]).await.unwrap();
    }
}

/// What comes back for one byte.
async fn probe(near: &SendRequest<Bytes>, purpose: Purpose) -> Vec<u8> {
    let ((mut client, mut socket), mut answer) = (tokio::net::UnixStream::pair().unwrap(), Vec::new());
    client.write_all(b"\0").await.unwrap();
    client.shutdown().await.unwrap();
    Duct::open(near.clone(), &purpose).await.unwrap().carry(&mut socket).await;
    drop(socket);
    let _ = client.read_to_end(&mut answer).await;
    answer
}

#[test]
fn junk_ends_the_tunnel_with_an_error() {
    isolated(|| {
        let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
        for seed in 0..20 {
            let (mut egress, mut far) = Egress::start(rules(RULES), Path::new("/nowhere"), None);
            let (mut junk, start) = (vec![0; 1 << 16], if seed % 2 == 0 { &preface[..] } else { &[] });
            fastrand::Rng::with_seed(seed).fill(&mut junk);
            let _ = far.write_all(&[start, &junk].concat());
            assert_eq!(egress.await_rules().unwrap_err().code, "network_lost");
            assert!(
                !far.read_to_end(&mut Vec::new()).is_err_and(|it| it.kind() != std::io::ErrorKind::ConnectionReset)
            );
        }
    });
}

#[test]
fn an_answer_that_is_too_long_or_does_not_fit_fails_the_start() {
    isolated(|| {
        for (count, words) in [(100_000, "too long"), (0, "does not fit")] {
            let (mut egress, far) = Egress::start(rules(RULES), Path::new("/nowhere"), None);
            block_on(async {
                let (_near, mut orders) = pose(far).await;
                let _ = orders.say(&vec![None::<Failure>; count]).await;
                while orders.hear::<Order>().await.is_ok() {}
            });
            let error = egress.await_rules().unwrap_err();
            assert!(error.message.contains(words), "{error}");
        }
    });
}

#[test]
fn a_door_that_the_policy_does_not_give_leads_nowhere() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("private");
        let ports = [81, 82].map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap());
        let private = UnixListener::bind(&socket).unwrap();
        serve(80, echo_at_end);
        let (mut egress, far) = Egress::start(rules(RULES), folder.path(), None);
        block_on(async {
            let (near, orders) = pose(far).await;
            tokio::spawn(agree(orders));
            let mut lookup = Duct::open(near.clone(), &Purpose::Lookup(query("a.test"))).await.unwrap();
            let address = address_in(&lookup.hear::<Vec<u8>>().await.unwrap()).unwrap();
            let at = |address, port| Door::StandIn(SocketAddrV4::new(address, port));
            let doors =
                [at(address, 81), at(Ipv4Addr::LOCALHOST, 82), Door::HostPort(81), Door::HostSocket(socket.into())];
            let others = [Purpose::Orders, Purpose::Lookup(vec![1; 5]), Purpose::Connected(7, None)];
            for purpose in doors.into_iter().chain([Door::Agent, Door::Resolver]).map(Purpose::Client).chain(others) {
                assert_eq!(probe(&near, purpose).await, b"");
            }
            assert_eq!(probe(&near, Purpose::Client(at(address, 80))).await, b"\0");
            assert_eq!(near.current_max_send_streams(), MOST_STREAMS as usize);
            egress.await_rules().unwrap();
            let denials = egress.denials();
            assert!(denials.contains("a.test:81") && denials.contains("only names can be dialled"), "{denials}");
        });
        assert!(ports.iter().all(|port| port.set_nonblocking(true).is_ok() && port.accept().is_err()));
        assert!(private.set_nonblocking(true).is_ok() && private.accept().is_err());
    });
}
