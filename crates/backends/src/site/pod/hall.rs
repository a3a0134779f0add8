//! The hall: what runs in a pod. Each lane that the near side opens leads to a new steward, or to a trial of the network.
//!
//! It ends the pod when its stream ends. The near side trusts nothing that it says once a sandbox has run there.

use std::io::{self, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::Duration;

use rustix::process::{DumpableBehavior, Pid, Signal};
use sandtree_protocol::{Channel, frame, unframe};
use serde::{Deserialize, Serialize};

use crate::site::carrier::Pipes;
use crate::site::lanes::{self, Lanes};
use crate::site::{bootstrap, brief, member, steward};

pub(in crate::site) const ARGUMENT: &str = "--hall";

/// A packet that is dropped gets no answer.
const KNOCK_PATIENCE: Duration = Duration::from_secs(1);

/// A trial's lane gets one byte, which is 1 if it succeeded.
#[derive(Serialize, Deserialize)]
pub enum Service {
    Steward,
    /// Takes connections on this port, for as long as the pod lasts.
    Listen(u16),
    Knock(SocketAddr),
}

/// The near side's hold on a hall. The stream ends when this is dropped.
pub struct Hall {
    /// Why it cannot keep sandboxes apart.
    pub hindrance: Option<String>,
    wishes: Sender<(Service, OwnedFd)>,
    bell: UnixStream,
}

/// What carries a hall's lanes.
pub struct Porter {
    lanes: Lanes,
    wishes: Receiver<(Service, OwnedFd)>,
    bell: UnixStream,
}

impl Hall {
    /// Has the shell at the other end of `stream` become the hall. It blocks.
    pub fn start(stream: UnixStream, installed: Option<&str>) -> io::Result<(Self, Porter)> {
        let mut pipes = Pipes::of_socket(stream)?;
        bootstrap::become_sandtree(&mut pipes, installed, ARGUMENT)?;
        let hindrance = Some(pipes.greeting()?).filter(|why| !why.is_empty());
        let ((wishes, heard), (bell, rung)) = (channel(), UnixStream::pair()?);
        [&bell, &rung].into_iter().try_for_each(|end| end.set_nonblocking(true))?;
        let porter = Porter { lanes: Lanes::new(pipes.into_link()?), wishes: heard, bell: rung };
        Ok((Self { hindrance, wishes, bell }, porter))
    }

    /// Where the hall has gone, `lane` is closed.
    pub fn open(&self, service: Service, lane: OwnedFd) {
        let _ = self.wishes.send((service, lane));
        let _ = (&self.bell).write(&[0]);
    }
}

impl Porter {
    /// Returns when the stream ends, or the [`Hall`] is dropped.
    pub fn carry(mut self) -> io::Result<()> {
        while self.lanes.turn(Some(self.bell.as_fd()), &mut lanes::refuse)? {
            let _ = self.bell.read(&mut [0; 256]);
            loop {
                match self.wishes.try_recv() {
                    Ok((service, lane)) => self.lanes.open(&frame(&service)[4..], lane),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
        }
        Ok(())
    }
}

/// Each is a new run of this program, so that it has nothing of another sandbox's stream in its memory.
fn start_steward(lane: UnixStream) -> io::Result<()> {
    let line = std::fs::read("/proc/self/cmdline")?;
    // They name the loader too, where the kit has one.
    let words = line.split(|&byte| byte == 0).take_while(|word| *word != ARGUMENT.as_bytes());
    let mut command = Command::new("/proc/self/exe");
    command.args(words.skip(1).map(std::ffi::OsStr::from_bytes)).arg(brief::ARGUMENT);
    let mut steward = command.stdin(OwnedFd::from(lane.try_clone()?)).stdout(OwnedFd::from(lane)).spawn()?;
    std::thread::Builder::new().spawn(move || steward.wait()).map(drop)
}

fn listen(port: u16, mut lane: UnixStream) -> io::Result<()> {
    let listener =
        TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).or_else(|_| TcpListener::bind(("0.0.0.0", port)))?;
    lane.write_all(&[1])?;
    listener.incoming().for_each(drop);
    Ok(())
}

fn open(purpose: &[u8]) -> io::Result<OwnedFd> {
    let ((ours, mut theirs), thread) = (UnixStream::pair()?, std::thread::Builder::new());
    let opened = match unframe(purpose)? {
        Service::Steward => start_steward(theirs),
        Service::Listen(port) => thread.spawn(move || listen(port, theirs)).map(drop),
        Service::Knock(address) => {
            let knock =
                move || theirs.write_all(&[TcpStream::connect_timeout(&address, KNOCK_PATIENCE).is_ok().into()]);
            thread.spawn(knock).map(drop)
        }
    };
    // That lane ends, and the others go on.
    opened.unwrap_or_else(|cause| eprintln!("sandtree's hall cannot start a process: {cause}"));
    Ok(ours.into())
}

pub(in crate::site) fn serve() -> io::Result<()> {
    let carry = || {
        rustix::thread::set_no_new_privs(true)?;
        let (input, output) = steward::greet(&member::hindrance().unwrap_or_default().replace('\n', " "))?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let mut lanes = Lanes::new(Channel::over_pipes(input, output)?);
        while lanes.turn(None, &mut open)? {}
        Ok(())
    };
    let carried = carry();
    // Anywhere but in a pod, pid 1 is not ours.
    if std::fs::read("/proc/1/cmdline").is_ok_and(|line| line.ends_with(b"\0sandtree-pod\0")) {
        let _ = rustix::process::kill_process(Pid::INIT, Signal::TERM);
    }
    carried
}

/// A pod's first process, which only waits for the hall to end it. Its input is never written to.
pub const FIRST_PROCESS: &[&str] = &["sh", "-c", "trap 'exit 0' TERM; read -r _", "sandtree-pod"];
