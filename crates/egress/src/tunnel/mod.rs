//! The way out of a sandbox to which there is only a byte stream, so that no socket made inside can be handed over.
//!
//! A doorman inside listens where it is told to, and passes each client on as a stream of HTTP/2. It has no rule and no
//! secret. Each decision is made on the near side, by the code that makes it for a native sandbox, and a doorman that
//! lies gets no more than a client inside could.

mod doorman;
pub mod duct;
mod fitness;
mod foreman;
mod near;
mod pairs;
#[cfg(test)]
mod tests;
pub mod wire;

use std::net::Ipv4Addr;

pub use doorman::serve_doorman;
pub use fitness::{first_unenforceable, require_enforceable, what_a_tunnel_cannot_enforce};
pub use foreman::Tunnel;
use ipnet::Ipv4Net;
pub use near::{UnixDoors, open};

/// Where the addresses that stand for names come from. A loopback has them all with no set-up.
pub const STAND_INS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 198, 0, 0), 15);

pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 198, 0, 53);

/// What `SSH_AUTH_SOCK` must be in a tunnelled sandbox that has `ssh_agent`.
pub const TUNNELLED_AGENT: &str = "/tmp/.sandtree-ssh-agent";

/// `/etc/resolv.conf` in a tunnelled sandbox.
pub fn tunnelled_resolver_file() -> String {
    format!("nameserver {RESOLVER}\n")
}
