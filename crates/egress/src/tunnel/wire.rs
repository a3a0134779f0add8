//! What the two ends of a tunnel say to each other. None of the doorman's words is ever shown as text.
//!
//! The doorman opens every stream, and begins it with a [`Purpose`]. Its first is for the near side's orders.

use std::fmt;
use std::io;
use std::net::SocketAddrV4;

use rustix::io::Errno;
use sandtree_files::HostPath;
use serde::{Deserialize, Serialize};

use super::{RESOLVER, TUNNELLED_AGENT};
use crate::state::MOST_CONNECTIONS;

/// Above the limit on connections, so that one too many is refused and logged, and lookups still pass.
pub const MOST_STREAMS: u32 = MOST_CONNECTIONS as u32 + 128;

/// How many bytes of one stream may be under way, in each direction.
pub const WINDOW: u32 = 256 << 10;

/// Every stream can fill its window, so none waits for another's reader.
pub const WHOLE_WINDOW: u32 = MOST_STREAMS * WINDOW;

pub const MAX_FRAME: u32 = 64 << 10;

/// A place where the doorman listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Door {
    Resolver,
    StandIn(SocketAddrV4),
    HostPort(u16),
    HostSocket(HostPath),
    Agent,
}

/// An errno of the doorman's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Failure(u8);

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Orders,
    /// A query of DNS. One message comes back, with the answer.
    Lookup(Vec<u8>),
    /// The bytes of a client of this door follow.
    Client(Door),
    /// What has come of [`Order::Connect`]. If that is no failure, the server's bytes follow.
    Connected(u64, Option<Failure>),
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The doorman answers with an `Option<Failure>` for each.
    Open(Vec<Door>),
    /// The doorman answers as for `Open`.
    Close(Vec<Door>),
    /// To this port of the loopback. The doorman answers on a new stream, under the ticket.
    Connect { ticket: u64, port: u16 },
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self(Errno::from_io_error(&cause).unwrap_or(Errno::INVAL).raw_os_error() as u8)
    }
}

impl From<Failure> for io::Error {
    fn from(Failure(errno): Failure) -> Self {
        Self::from_raw_os_error(errno.into())
    }
}

impl fmt::Display for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resolver => write!(f, "{RESOLVER}:53, for its resolver"),
            Self::StandIn(address) => write!(f, "{address}"),
            Self::HostPort(port) => write!(f, "port {port}, for the host's"),
            Self::HostSocket(path) => write!(f, "{path}, for the host's socket"),
            Self::Agent => write!(f, "{TUNNELLED_AGENT}, for your ssh agent"),
        }
    }
}
