//! The socket of a sandbox that delegates, and the process that accepts on it.
//!
//! That process reads nothing from a client. It gives each connection to a new run of this program, which is told whose
//! socket it came from. That must be an `exec`: a handler forks keepers, and so supervisors, which would otherwise
//! inherit this keeper's memory.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open};
use sandtree_backends::Additions;
use sandtree_backends::site::{Kit, this_program};
use sandtree_error::{Context, Error, Result};
use sandtree_protocol::{Channel, Event, Waiting};
use sandtree_sys::memory::Title;
use sandtree_sys::process::{Namespaces, fork};

use super::THIS_PROGRAM;
use super::egress::listen;
use crate::Sandbox;
use crate::delegation::{SERVE, die_with};

/// In the sandbox's folder.
const SOCKET: &str = "delegate";

/// How many connections there may be at once, beyond one for each descendant that the policy allows.
const SPARE_CONNECTIONS: u64 = 64;

/// A socket that shows inside, and on which nobody accepts yet.
pub struct Socket(UnixListener);

/// Dropping this ends the process, and with it every request that is under way.
pub struct Acceptor(Pid);

struct Handler {
    process: Child,
    /// Readable once it has ended.
    ended: OwnedFd,
}

/// Puts this program at its place inside. On another system, a script there starts it with the host's libraries.
fn add_program(sandbox: &Sandbox, additions: &mut Additions) -> Result<()> {
    let (inside, folder) = (sandbox.record.program_inside(), sandbox.record.objects.join("kit"));
    match sandbox.record.view.has_own_system().then(Kit::gather).transpose()?.filter(|kit| !kit.is_static()) {
        None => additions.add_program(this_program().doing(|| "find sandtree's own program")?, &inside),
        Some(kit) => {
            let words: String = kit.words(&folder).iter().map(|word| format!(" {}", word.display())).collect();
            additions.add_file(&inside, format!("#!/bin/sh\nexec{words} \"$@\"\n").into());
            kit.files.into_iter().for_each(|(name, host)| additions.add_program(host, &folder.join(name)));
        }
    }
    Ok(())
}

impl Socket {
    /// `None` where the sandbox does not delegate.
    pub fn open(sandbox: &Sandbox, additions: &mut Additions) -> Result<Option<Self>> {
        if !sandbox.record.policy.delegates() {
            return Ok(None);
        }
        let listener = listen(SOCKET).doing(|| "open the socket for delegation")?;
        additions.add_socket(Path::new(SOCKET), &sandbox.record.socket_inside());
        add_program(sandbox, additions).map(|()| Some(Self(listener)))
    }

    pub fn serve(self, sandbox: &Sandbox, title: &Title) -> Result<Acceptor> {
        let keeper = getpid();
        let accept = || {
            title.set("sandtree delegate");
            let lead = || Ok(rustix::process::setpgid(None, None)?);
            i32::from(die_with(keeper).and_then(|()| lead()).and_then(|()| self.accept_all(sandbox)).is_err())
        };
        fork(Namespaces::empty(), &[self.0.as_raw_fd()], accept).map(Acceptor).doing(|| "start a process")
    }

    fn accept_all(&self, sandbox: &Sandbox) -> io::Result<()> {
        let most = sandbox.record.policy.max_descendants() + SPARE_CONNECTIONS;
        let mut handlers: Vec<Handler> = Vec::new();
        loop {
            let mut waiting = Waiting::default();
            waiting.add(self.0.as_fd(), PollFlags::IN, ());
            handlers.iter().for_each(|handler| waiting.add(handler.ended.as_fd(), PollFlags::IN, ()));
            waiting.until(None)?;
            handlers.retain_mut(|handler| matches!(handler.process.try_wait(), Ok(None)));
            let client = match self.0.accept() {
                Ok((client, _)) => client,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                // Out of descriptors, the socket stays readable.
                Err(_) => {
                    std::thread::sleep(Duration::from_millis(1));
                    continue;
                }
            };
            // To make it wait instead could be for good, since the others may be waiting for it.
            let started =
                if handlers.len() as u64 >= most { Err(busy(most)) } else { Handler::start(sandbox, &client) };
            match started {
                Ok(handler) => handlers.push(handler),
                Err(error) => {
                    let mut client = Channel::new(client);
                    client.send(&Event::Failed(error));
                    client.flush();
                }
            }
        }
    }
}

fn busy(most: u64) -> Error {
    let message = format!("this sandbox already has {most} sandtree commands under way");
    Error::new("delegate_busy", message, "try again when one of them has ended")
}

impl Handler {
    fn start(sandbox: &Sandbox, client: &UnixStream) -> Result<Self> {
        let start = || {
            let mut process = Command::new(THIS_PROGRAM)
                .arg0("sandtree")
                .args([SERVE, sandbox.name.as_str(), &sandbox.record.id, &getpid().to_string()])
                .env_clear()
                .envs(sandbox.project.user.environment())
                .current_dir(sandbox.project.anchor())
                .stdin(OwnedFd::from(client.try_clone()?))
                .spawn()?;
            match pidfd_open(Pid::from_child(&process), PidfdFlags::empty()) {
                Ok(ended) => Ok(Self { process, ended }),
                Err(errno) => process.kill().and_then(|()| process.wait()).and(Err(errno.into())),
            }
        };
        start().doing(|| "start sandtree outside the sandbox")
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        // Its handlers would each die with their parent, but only after `stop` may have returned.
        let _ = rustix::process::kill_process_group(self.0, Signal::KILL);
        super::reap(self.0, Some(Signal::KILL));
        let _ = fs::remove_file(SOCKET);
    }
}
