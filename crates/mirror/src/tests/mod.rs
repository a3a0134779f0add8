//! Both sides on real folders and sockets. They are inside the crate so that they can also speak its messages.

mod breaks;
mod caching;
mod hostile;
mod mirroring;
mod random;
mod rig;
