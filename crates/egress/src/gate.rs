//! Takes each connection that is steered to the gate, admits it, dials, and cuts it when a new rule denies it.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::sync::Arc;

use sandtree_log::{Crossing, Way};
use sandtree_policy::network::{Class, Host, Refusal};
use tokio::net::{TcpListener, TcpStream};

use crate::inside::{GATE, Refused};
use crate::link::Link;
use crate::relay::reset_on_close;
use crate::state::{State, Stop, accept_all, lock};
use crate::{Rules, hangup, names};

pub fn refusal(why: Refusal) -> Stop {
    match why {
        Refusal::Unlisted => Stop::denied("host_not_allowed", "no rule allows it"),
        Refusal::Denied => Stop::denied("host_denied", "a rule denies it"),
        Refusal::Address(Class::Public) => {
            Stop::denied("address_not_allowed", "its address is not one that `resolve` gives")
        }
        Refusal::Address(class) => Stop::denied("address_not_allowed", format!("it has {class}")),
    }
}

pub fn crossing(host: &Host, port: u16) -> Crossing {
    Crossing { host: Some(host.to_string()), port: Some(port), ..Crossing::default() }
}

/// For what the kernel has refused.
pub fn note_stray(state: &State, Refused { is_tcp, to }: Refused) {
    let host = lock(&state.names).host_at(*to.ip());
    let crossing = crossing(&host, to.port());
    state.journal.note(match is_tcp {
        true => refusal(state.rules().reach.admit(&host, to.port()).err().unwrap_or(Refusal::Unlisted)).of(crossing),
        false => Stop::denied("not_tcp", "only TCP is carried").of(Crossing { kind: Way::Datagram, ..crossing }),
    });
}

pub async fn serve(state: Arc<State>, listener: TcpListener) {
    accept_all(|| listener.accept(), |(client, from)| _ = tokio::spawn(take(state.clone(), client, from))).await;
}

async fn take(state: Arc<State>, client: TcpStream, from: SocketAddr) -> io::Result<()> {
    let to = rustix::net::sockopt::ip_original_dst(&client)?;
    // What comes here by the gate's own address is a scan of the sandbox's ports.
    if to == GATE { Ok(()) } else { admit(state, client, from, to).await }
}

/// For a client that has dialled `to`.
pub async fn admit(state: Arc<State>, client: TcpStream, from: SocketAddr, to: SocketAddrV4) -> io::Result<()> {
    let host = lock(&state.names).host_at(*to.ip());
    let _ = client.set_nodelay(true);
    // It outlives the stream, so that a refusal is logged before the client hears of it.
    let socket = client.as_fd().try_clone_to_owned()?;
    let mut link = Link::new(state.clone(), host, to.port());
    let mut crossing = link.crossing();
    let carried = async {
        let _room = state.make_room()?;
        if to.port() == 53 && matches!(link.host, Host::Address(_)) {
            let _ = names::serve_stream(&state, client).await;
            return Ok(());
        }
        state.rules().reach.admit(&link.host, link.port).map_err(refusal)?;
        link.admit_program(&client, from, to, &mut crossing).await?;
        let upstream = state.dialler.dial(&state.rules().reach, &link.host, link.port).await?;
        crossing.address = upstream.address;
        state.journal.note(crossing.clone());
        let (link, address) = (Arc::new(link), upstream.address);
        // Denials are all that can have been added.
        let holds = |rules: &Rules| {
            let is_denied =
                |address| rules.reach.admit_address(&link.host, link.port, address, &[]) == Err(Refusal::Denied);
            rules.reach.admit(&link.host, link.port).is_ok() && !address.is_some_and(is_denied)
        };
        tokio::select! {
            biased;
            () = state.revoked(holds) => Err(Stop::denied("host_denied", "it was cut when a new rule denied it")),
            outcome = link.clone().carry(client, upstream) => outcome.unwrap_or(Ok(())),
            () = hangup::gone(socket.as_fd()) => Ok(()),
        }
    };
    if let Err(stop) = carried.await {
        state.journal.note(stop.of(crossing));
        reset_on_close(socket);
    }
    Ok(())
}
