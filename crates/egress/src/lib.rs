//! The way out of a sandbox: one process outside it, which carries what the policy allows and holds the secrets.
//!
//! The sandbox's network namespace has a loopback and nothing else, so nothing leaves it but through this process. The
//! rules in that namespace only steer connections here; each is decided here, and all that a client sends is hostile.
//! Where there is only a byte stream to the sandbox, a doorman inside does the steering, and is trusted no more than that.

mod agent;
mod canary;
mod dial;
mod doors;
mod gate;
mod hangup;
mod http;
mod inside;
mod journal;
mod link;
mod logins;
mod messages;
mod names;
mod outside;
mod process;
mod programs;
mod relay;
mod sniff;
mod ssh;
mod state;
mod tls;
mod tunnel;

pub use canary::CanaryLookup;
pub use inside::{hosts_file, resolver_file};
pub use messages::{Denied, Files, Order, Report, Rules};
pub use outside::{Outside, Surroundings};
pub use process::{Sockets, Start, serve};
pub use tls::trust::{has_own_trust, system_bundle};
pub use tunnel::{RESOLVER, TUNNELLED_AGENT, serve_doorman, tunnelled_resolver_file, what_a_tunnel_cannot_enforce};

/// For the targets in `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::dial::Dialler;
    pub use crate::http::Scrubber;
    pub use crate::http::plain::carry;
    pub use crate::inside::Refused;
    pub use crate::journal::Journal;
    pub use crate::link::Link;
    pub use crate::names::Names;
    pub use crate::sniff::{Guess, Protocol, guess};
    pub use crate::ssh::count_signatures;
    pub use crate::state::{Inside, State};
    pub use crate::tunnel::duct::Duct;
    pub use crate::tunnel::wire::{Door, Failure, Order, Purpose};
    pub use crate::tunnel::{STAND_INS, UnixDoors, open};
}
