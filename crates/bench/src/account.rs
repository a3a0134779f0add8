//! Who a measurement runs as.
//!
//! Linux keeps credentials per thread. So one thread gives up root and starts the commands directly, with no `setpriv`
//! inside the timed span, while the main thread can still read what only root may.

use std::str::FromStr;
use std::thread;

use rustix::process::{Gid, Uid};

use crate::Result;

#[derive(Clone, Copy)]
pub enum Account {
    /// Whoever started the benchmark.
    Own,
    Other(Uid, Gid),
}

impl Account {
    pub fn uid(self) -> Uid {
        match self {
            Self::Own => rustix::process::geteuid(),
            Self::Other(uid, _) => uid,
        }
    }

    /// Does `work` with this account's rights alone. Only the main thread may call it.
    pub fn act<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let switched = || {
            if let Self::Other(uid, gid) = self {
                rustix::thread::set_thread_groups(&[])?;
                rustix::thread::set_thread_res_gid(gid, gid, gid)?;
                rustix::thread::set_thread_res_uid(uid, uid, uid)?;
            }
            work()
        };
        thread::scope(|scope| scope.spawn(switched).join()).map_err(|_| "a measurement panicked")?
    }
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let id = |text: &str| text.parse().ok().filter(|&id| id != u32::MAX);
        let ids = text.split_once(':').and_then(|(uid, gid)| id(uid).zip(id(gid)));
        ids.map(|(uid, gid)| Self::Other(Uid::from_raw(uid), Gid::from_raw(gid))).ok_or("give two numbers, as UID:GID")
    }
}
