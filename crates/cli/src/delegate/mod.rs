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
pub mod proxy;
pub mod request;
pub mod worker;

pub use client::{Asker, ask, flags_of, socket};
pub use handler::{obey, serve_if_asked};
pub use proxy::invalid;
