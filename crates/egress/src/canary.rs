//! A lookup that shows whether a sandbox's own resolver answers it, and by which rules. No real host has its name.

use std::net::SocketAddrV4;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use sandtree_files::random_hex;

use crate::inside::RESOLVER;

/// A name below this is decided like any other. Its denial is not logged, since no program of the user's made it.
pub(crate) const CANARY_DOMAIN: &str = ".canary.sandtree.invalid";

pub struct CanaryLookup {
    pub name: String,
    pub query: Vec<u8>,
    asked: Query,
}

impl CanaryLookup {
    /// An address that only means something in a sandbox's own network namespace.
    pub const SERVER: SocketAddrV4 = SocketAddrV4::new(RESOLVER, 53);

    pub fn random() -> Option<Self> {
        let name = format!("n{}{CANARY_DOMAIN}", random_hex(16));
        let asked = Query::query(Name::from_ascii(format!("{name}.")).ok()?, RecordType::A);
        let mut message = Message::new(0, MessageType::Query, OpCode::Query);
        message.add_query(asked.clone());
        Some(Self { name, query: message.to_vec().ok()?, asked })
    }

    /// Whether `reply` gives the name an address, or says that there is no such name. `None` where it does neither.
    pub fn is_resolved(&self, reply: &[u8]) -> Option<bool> {
        let reply = Message::from_vec(reply).ok().filter(|reply| reply.queries == [self.asked.clone()])?;
        match (reply.metadata.response_code, reply.answers.is_empty()) {
            (ResponseCode::NoError, false) => Some(true),
            (ResponseCode::NXDomain, true) => Some(false),
            _ => None,
        }
    }
}
