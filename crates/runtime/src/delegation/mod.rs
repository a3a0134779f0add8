//! `--delegate`: a program in a sandbox asks sandtree outside to act on that sandbox's subtree.
//!
//! This module is what such a sandbox is given. [`Authority`] decides what it may ask for, whichever front end asks.

mod authority;
mod claims;
mod halting;
mod job;
mod quota;
mod unreadable;

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

pub(crate) use authority::KEYS;
pub use authority::{Authority, refused};
pub use claims::Claim;
pub use job::JOB;
use rustix::process::{Pid, Signal};
use sandtree_error::{Error, Result};
use sandtree_files::ByteString;
use sandtree_protocol::Channel;

use crate::{Connection, Record};

/// Names the socket inside. Where it is set, sandtree acts through that.
pub const VARIABLE: &str = "SANDTREE_SOCKET";

/// The first argument of a handler. The sandbox's name and id, and the pid of the handler's parent, follow it. Its
/// standard input is the connection.
pub const SERVE: &str = "--serve-delegate";

/// Below sandtree's own folder inside.
pub(crate) const SOCKET: &str = "socket";
pub(crate) const PROGRAM: &str = "bin/sandtree";

impl Record {
    pub(crate) fn socket_inside(&self) -> PathBuf {
        self.objects.join(SOCKET)
    }

    fn programs_inside(&self) -> PathBuf {
        self.objects.join("bin")
    }

    pub(crate) fn program_inside(&self) -> PathBuf {
        self.objects.join(PROGRAM)
    }

    /// Makes the variables say what the policy does about delegation.
    pub(crate) fn announce_delegation(mut self) -> Self {
        let (ours, delegates) = (ByteString::from(&*self.programs_inside()), self.policy.delegates());
        if let Some(path) = self.variables.get_mut(&"PATH".into()) {
            let others = path.split(|&byte| byte == b':').filter(|folder| *folder != &*ours);
            path.0 = delegates.then_some(&*ours).into_iter().chain(others).collect::<Vec<_>>().join(&b':');
        }
        match delegates {
            true => self.variables.insert(VARIABLE.into(), self.socket_inside().as_path().into()),
            false => self.variables.remove(&VARIABLE.into()),
        };
        self
    }

    /// The same for a throw-away sandbox, which gets no socket.
    pub(crate) fn without_delegating(self) -> Self {
        Self { policy: self.policy.without_delegating(), ..self }.announce_delegation()
    }
}

/// From inside: connects to the `socket` that [`VARIABLE`] names.
pub fn connect(socket: &OsStr) -> Result<Connection> {
    let stream = UnixStream::connect(socket).map_err(|cause| {
        let message = format!("cannot reach sandtree through {}: {cause}", Path::new(socket).display());
        Error::new("delegate_unreachable", message, format!("{VARIABLE} is set by --delegate; unset it anywhere else"))
    })?;
    Ok(Connection { channel: Channel::new(stream), is_idle: false, denial: None })
}

/// Has this process killed when `parent` ends. Fails if it already has.
pub fn die_with(parent: Pid) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(io::Error::other("its parent has ended")) }
}
