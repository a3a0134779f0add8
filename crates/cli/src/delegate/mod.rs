//! sandtree inside a sandbox that delegates, and the process outside that acts for it.
//!
//! ```text
//! inside: client ──socket──> handler ──> a descendant's keeper (proxy)
//!                                   └──> the usual command (worker)
//! ```
//!
//! To add a command: a variant in [`request::Order`], its arm in [`client`], and its arm in [`handler`].

mod client;
mod handler;
mod proxy;
mod request;
mod worker;

pub use client::{Asker, ask, flags_of, socket};
pub use handler::serve_if_asked;
pub use proxy::invalid;
