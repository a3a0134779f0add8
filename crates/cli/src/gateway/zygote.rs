//! The process that handlers are forked from. It is itself forked before the gateway has a thread, a token or a client.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::net::RecvFlags;
use rustix::process::WaitOptions;
use sandtree_error::{Context, Error, Result};
use sandtree_protocol::{Channel, Waiting, descriptors};
use sandtree_sys::process::{Namespaces, fork};

use super::handler;
use super::settings::Settings;

const REAP_EVERY: Duration = Duration::from_secs(1);

pub struct Zygote(UnixStream);

impl Zygote {
    pub fn start(settings: &Settings) -> Result<Self> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            fork(Namespaces::empty(), &[theirs.as_raw_fd()], || i32::from(live(&theirs, settings).is_err()))?;
            io::Result::Ok(Self(ours))
        };
        start().doing(|| "start the gateway's processes")
    }

    /// A connection to a new handler.
    pub fn hire(&self) -> io::Result<tokio::net::UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        descriptors::send(&self.0, &[0], &[theirs.as_fd()])?;
        ours.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(ours))
    }

    /// Returns if it dies. The gateway can do nothing then, and had better be started again.
    pub async fn lost(&self) -> Error {
        if let Ok(socket) = self.0.try_clone() {
            super::readable(socket.into()).await;
        }
        Error::new(
            "gateway_lost",
            "the process that starts the gateway's handlers has ended",
            "start the gateway again",
        )
    }
}

/// Returns when the gateway has gone.
fn live(gateway: &UnixStream, settings: &Settings) -> io::Result<()> {
    // Ctrl-C is for the gateway. A handler learns of that from its connection.
    rustix::process::setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    let mut children = 0_usize;
    loop {
        let mut waiting = Waiting::default();
        waiting.add(gateway.as_fd(), PollFlags::IN, ());
        if !waiting.until((children > 0).then(|| Instant::now() + REAP_EVERY))?.is_empty() {
            let (1, sockets) = descriptors::receive(gateway, &mut [0], RecvFlags::empty())? else { return Ok(()) };
            for socket in sockets {
                let serve = |socket| handler::serve(Channel::new(socket), settings);
                // Where this fails, the gateway finds the connection closed.
                children += usize::from(fork(Namespaces::empty(), &[socket.as_raw_fd()], || serve(socket)).is_ok());
            }
        }
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {
            children = children.saturating_sub(1);
        }
    }
}
