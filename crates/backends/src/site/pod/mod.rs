//! A sandbox in a pod, as far as that needs no word with the cluster.
//!
//! ```text
//! courier ── warden ══ API server ══ hall ── steward
//! one for    one for a pool          one for  one for
//! a sandbox                          a pod    a sandbox
//! ```
//!
//! A pod has one stream for all its sandboxes, so a start in a pod that is up asks nothing of the cluster.

pub mod hall;
mod model;
mod tenancy;

pub use model::{Model, Mount, NAME_SERVER, Rental, lodgings};
pub(super) use tenancy::Tenancy;
pub use tenancy::{ARGUMENT, CHARTER, Caps, Charter, Seat, Wish, drain_all};
