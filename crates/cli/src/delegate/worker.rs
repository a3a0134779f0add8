//! Runs a command in a process of its own, and sends its output and status to the client as a call's.
//!
//! The command may hold locks, and may have paused the client. So its output is taken whether or not the client reads,
//! up to a limit; a client that then goes on not reading has the command killed.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};
use sandtree_error::Error;
use sandtree_files::ByteString;
use sandtree_protocol::{CHUNK, Channel, Event, Request, Status, Stream, WINDOW, Waiting};
use sandtree_runtime::delegation::die_with;
use sandtree_sys::process::{Namespaces, fork};

use super::proxy::invalid;
use crate::exit;

/// How much output waits for the client before the command has to.
const MAX_HELD: usize = 16 << 20;

/// How long the command may have to.
const PATIENCE: Duration = Duration::from_secs(30);

/// Any other could stop the command while it holds a lock.
const ENDING: &[Signal] = &[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// Dropping it kills the command, which is then a crash like any other.
struct Worker {
    /// Until it has been reaped.
    pid: Option<Pid>,
    outputs: [Option<OwnedFd>; 2],
    held: VecDeque<(Stream, ByteString)>,
    held_bytes: usize,
}

/// Gives the last event. `work` gives the exit status, and may use no descriptor but `keep`.
pub fn run(client: &mut Channel, keep: BorrowedFd, work: impl FnOnce() -> u8) -> io::Result<Event> {
    let mut worker = Worker::start(keep, work)?;
    let mut give_up_at = None;
    loop {
        // The socket is the window: what the client says that it has consumed is not relied on.
        client.flush();
        while client.backlog() < WINDOW
            && let Some((stream, bytes)) = worker.held.pop_front()
        {
            worker.held_bytes -= bytes.len();
            client.send(&Event::Output(stream, bytes));
            client.flush();
        }
        if worker.outputs.iter().all(Option::is_none) {
            worker.held.drain(..).for_each(|(stream, bytes)| client.send(&Event::Output(stream, bytes)));
            return worker.wait().map(Event::Ended);
        }
        let is_full = worker.held_bytes >= MAX_HELD;
        give_up_at = is_full.then(|| give_up_at.unwrap_or_else(|| Instant::now() + PATIENCE));
        if give_up_at.is_some_and(|at| at <= Instant::now()) {
            let message = "the command was ended, because nothing read its output";
            return Ok(Event::Failed(Error::new("output_unread", message, "send so much output to a file")));
        }
        let mut waiting = Waiting::default();
        waiting.add(client.as_fd(), client.interest(), None);
        for (stream, output) in STREAMS.into_iter().zip(&worker.outputs).filter(|_| !is_full) {
            output.iter().for_each(|output| waiting.add(output.as_fd(), PollFlags::IN, Some(stream)));
        }
        waiting.until(give_up_at)?.into_iter().flatten().for_each(|stream| worker.read(stream));
        let is_there = client.fill();
        if let Err(error) = worker.hear(client) {
            return Ok(Event::Failed(error));
        }
        if !is_there {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
    }
}

impl Worker {
    fn start(keep: BorrowedFd, work: impl FnOnce() -> u8) -> io::Result<Self> {
        let ((stdout, its_stdout), (stderr, its_stderr)) =
            (pipe_with(PipeFlags::CLOEXEC)?, pipe_with(PipeFlags::CLOEXEC)?);
        let handler = getpid();
        let set_up = || {
            die_with(handler)?;
            rustix::stdio::dup2_stdout(&its_stdout)?;
            rustix::stdio::dup2_stderr(&its_stderr).map_err(io::Error::from)
        };
        let keep = [keep.as_raw_fd(), its_stdout.as_raw_fd(), its_stderr.as_raw_fd()];
        let pid = fork(Namespaces::empty(), &keep, || set_up().map_or(exit::FAILED, |()| work()).into())?;
        Ok(Self { pid: Some(pid), outputs: [Some(stdout), Some(stderr)], held: VecDeque::new(), held_bytes: 0 })
    }

    fn read(&mut self, stream: Stream) {
        let Some(output) = &self.outputs[stream as usize] else { return };
        let mut buffer = vec![0; CHUNK];
        match rustix::io::read(output, &mut buffer[..]) {
            Err(Errno::INTR) => {}
            Ok(0) | Err(_) => self.outputs[stream as usize] = None,
            Ok(count) => {
                self.held_bytes += count;
                self.held.push_back((stream, buffer[..count].into()));
            }
        }
    }

    fn hear(&mut self, client: &mut Channel) -> Result<(), Error> {
        while let Some(request) = client.take().map_err(invalid)? {
            match request {
                Request::Signal(number) => {
                    let signal = ENDING.iter().find(|signal| signal.as_raw() == number);
                    self.pid.zip(signal).into_iter().for_each(|(pid, signal)| _ = kill_process(pid, *signal));
                }
                // Standard error stays open, since its end is how the command's is seen.
                Request::OutputClosed(Stream::Stdout) => self.outputs[Stream::Stdout as usize] = None,
                Request::OutputClosed(_) | Request::OutputConsumed(_) | Request::InputEnded | Request::Resize(_) => {}
                _ => return Err(invalid("it is no part of this command")),
            }
        }
        Ok(())
    }

    fn wait(&mut self) -> io::Result<Status> {
        let pid = self.pid.take().ok_or(Errno::CHILD)?;
        let (_, status) = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?.ok_or(Errno::CHILD)?;
        Ok(match status.terminating_signal() {
            Some(signal) => Status::Signalled(signal as u8),
            None => Status::Exited(status.exit_status().map_or(exit::FAILED, |code| code as u8)),
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill_process(pid, Signal::KILL);
            let _ = self.wait();
        }
    }
}
