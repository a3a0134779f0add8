//! The sandbox's network namespace, as it is set up from outside.

mod netlink;
mod porter;
mod steering;

use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
pub use porter::Porter;
use sandtree_policy::network::GATE_PORT;
pub use steering::{Refused, Steering, Strays};

/// Where the addresses that stand for names come from. The range is set aside for benchmarks, so no real host has one.
pub const STAND_INS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

/// The sandbox's own. Resolvers give no IPv4 answer on a machine that has only 127.0.0.1.
const OWN: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 53);

/// Where all that may leave is steered to, so that no other port is taken.
pub const GATE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, GATE_PORT);

/// Where the rest is steered to. Nothing listens there, so a client hears at once that it was refused.
const DEAD_END: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), GATE_PORT);

/// `/etc/resolv.conf` inside.
pub fn resolver_file() -> Vec<u8> {
    format!("nameserver {RESOLVER}\n").into()
}

/// `/etc/hosts` inside. The host's own would lead allowed names past the resolver, to addresses that are not allowed.
pub fn hosts_file() -> Vec<u8> {
    format!("127.0.0.1 localhost {}\n::1 localhost\n", rustix::system::uname().nodename().to_string_lossy()).into()
}
