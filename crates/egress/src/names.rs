//! The sandbox's resolver. It gives each allowed name an address that stands for it, and asks no other resolver.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use ipnet::Ipv4Net;
use sandtree_log::{Crossing, Way};
use sandtree_policy::network::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::canary::CANARY_DOMAIN;
use crate::gate::refusal;
use crate::state::{PATIENCE, State, in_time, lock};

/// The first 256 addresses are for the sandbox itself.
const RESERVED: u32 = 256;

/// Beyond this many, the oldest name gives up its address.
const MOST_NAMES: usize = 65_536;

const TIME_TO_LIVE: u32 = 1;

/// One lookup is several queries, for each kind of address, which come within this time.
const ONE_LOOKUP: Duration = Duration::from_millis(500);

pub struct Names {
    first: u32,
    names: Vec<String>,
    places: HashMap<String, usize>,
    given: usize,
    last_denied: Option<(String, RecordType, Instant)>,
}

impl Names {
    pub fn new(stand_ins: Ipv4Net) -> Self {
        let first = stand_ins.addr().to_bits() + RESERVED;
        Self { first, names: Vec::new(), places: HashMap::new(), given: 0, last_denied: None }
    }

    fn address_of(&mut self, name: String) -> Ipv4Addr {
        let place = self.places.get(&name).copied().unwrap_or_else(|| {
            let place = self.given % MOST_NAMES;
            self.given += 1;
            match self.names.get_mut(place) {
                Some(old) => _ = self.places.remove(&std::mem::replace(old, name.clone())),
                None => self.names.push(name.clone()),
            }
            self.places.insert(name, place);
            place
        });
        Ipv4Addr::from_bits(self.first + place as u32)
    }

    /// What a client means by `address`.
    pub fn host_at(&self, address: Ipv4Addr) -> Host {
        let name = address.to_bits().checked_sub(self.first).and_then(|place| self.names.get(place as usize));
        name.map_or(Host::Address(address.into()), |name| Host::Name(name.clone()))
    }

    fn is_new_denial(&mut self, name: &str, kind: RecordType) -> bool {
        let is_same =
            |(last, other, at): (String, _, Instant)| last == name && other != kind && at.elapsed() < ONE_LOOKUP;
        let is_new = !self.last_denied.take().is_some_and(is_same);
        self.last_denied = is_new.then(|| (name.into(), kind, Instant::now()));
        is_new
    }
}

/// With the address that it gives, if any. `None` for what is no query.
pub fn answer(state: &State, bytes: &[u8]) -> Option<(Vec<u8>, Option<Ipv4Addr>)> {
    let asked = Message::from_vec(bytes).ok().filter(|asked| asked.metadata.message_type == MessageType::Query)?;
    let mut answer = Message::response(asked.metadata.id, asked.metadata.op_code);
    (answer.metadata.recursion_desired, answer.metadata.recursion_available) = (asked.metadata.recursion_desired, true);
    let ([query], OpCode::Query) = (&asked.queries[..], asked.metadata.op_code) else {
        answer.metadata.response_code = ResponseCode::NotImp;
        return Some((answer.to_vec().ok()?, None));
    };
    answer.add_query(query.clone());
    let written = query.name().to_ascii();
    let name = written.trim_end_matches('.').to_ascii_lowercase();
    let host = name.parse().ok().filter(|host| matches!(host, Host::Name(_)));
    let mut given = None;
    match host.map(|host| state.rules().reach.admit_name(&host)) {
        // Programs ask for the names of addresses unbidden, and no rule could allow that.
        _ if query.query_type() == RecordType::PTR => answer.metadata.response_code = ResponseCode::NXDomain,
        Some(Ok(())) if query.query_type() == RecordType::A => {
            let address = *given.insert(lock(&state.names).address_of(name));
            answer.add_answer(Record::from_rdata(query.name().clone(), TIME_TO_LIVE, RData::A(address.into())));
        }
        Some(Ok(())) => {}
        refused => {
            answer.metadata.response_code = ResponseCode::NXDomain;
            let stop = refused
                .and_then(Result::err)
                .map_or_else(|| crate::state::Stop::denied("malformed", "it is no host name"), refusal);
            if !name.ends_with(CANARY_DOMAIN) && lock(&state.names).is_new_denial(&name, query.query_type()) {
                state.journal.note(stop.of(Crossing { kind: Way::Lookup, host: Some(name), ..Crossing::default() }));
            }
        }
    }
    Some((answer.to_vec().ok()?, given))
}

pub async fn serve_datagrams(state: Arc<State>, socket: UdpSocket) {
    let mut query = vec![0; 4096];
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && let Some((answer, _)) = answer(&state, &query[..length])
        {
            // The client asks again.
            let _ = socket.send_to(&answer, client).await;
        }
    }
}

pub async fn serve_stream(state: &State, client: TcpStream) -> io::Result<()> {
    let look_up = |query: Vec<u8>| async move { Ok(answer(state, &query).ok_or(io::ErrorKind::InvalidData)?.0) };
    answer_stream(client, look_up).await
}

/// DNS over TCP, where each message comes behind its length.
pub async fn answer_stream<F>(mut client: TcpStream, look_up: impl Fn(Vec<u8>) -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<Vec<u8>>>,
{
    loop {
        in_time(PATIENCE, async {
            let mut query = vec![0; client.read_u16().await?.into()];
            client.read_exact(&mut query).await?;
            let answer = look_up(query).await?;
            client.write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat()).await
        })
        .await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inside::STAND_INS;

    #[test]
    fn an_address_stands_for_one_name_also_when_the_table_is_full() {
        let mut names = Names::new(STAND_INS);
        let first = names.address_of("first.test".into());
        let last = (1..=MOST_NAMES).map(|number| names.address_of(format!("n{number}.test"))).last().unwrap();
        assert_eq!((last, names.host_at(first)), (first, Host::Name(format!("n{MOST_NAMES}.test"))));
        let again = names.address_of("first.test".into());
        assert_eq!((names.host_at(again), names.places.len()), (Host::Name("first.test".into()), MOST_NAMES));
        assert!(STAND_INS.contains(&Ipv4Addr::from_bits(names.first + MOST_NAMES as u32)));
    }
}
