//! The near side of the backend `kubernetes`: all that talks to a cluster.
//!
//! One process, the *warden*, keeps a pool of pods and seats sandboxes in them. It starts with the first sandbox and ends
//! with the last pod. The cluster and its administrators are trusted. What runs in a pod is not.

mod access;
mod api;
mod fence;
mod manifest;
mod member;
mod obstacle;
mod seating;
mod stream;
mod tenure;
mod trouble;
mod warden;

pub use access::pin;
pub use warden::serve_if_asked;
