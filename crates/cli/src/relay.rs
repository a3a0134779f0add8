//! Connects this process's streams and signals to a call, until the call ends. Bytes pass through unchanged.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::Signal;
use sandtree_error::{Context, Error, Result};
use sandtree_files::ByteString;
use sandtree_protocol::{CHUNK, Event, Request, Status, Stream, Terminal, WINDOW, Waiting};
use sandtree_runtime::Connection;
use sandtree_sys::signals::{self, Signals};

use crate::terminal::{self, Raw};

const ENDING: &[Signal] = &[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
const OTHER: &[Signal] = &[Signal::USR1, Signal::USR2, Signal::WINCH, Signal::TSTP, Signal::CONT];

/// What a pipe that has room takes without blocking.
const PIPE_BUF: usize = 4096;

/// A call that gets its turn sooner says nothing of having waited.
const QUEUE_PATIENCE: Duration = Duration::from_secs(2);

/// How a call's streams are connected.
#[derive(Clone, Copy)]
pub enum Wiring {
    /// To ours, through this pty where it has one.
    Through(Option<Terminal>),
    /// No input, and all output on standard error, which leaves standard output to a report.
    Aside,
}

enum Source {
    Keeper,
    Signals,
    Stdin,
}

struct Relay<'a> {
    connection: &'a mut Connection,
    wiring: Wiring,
    signals: Signals,
    raw: Option<Raw>,
    reads_input: bool,
    stdin_is_terminal: bool,
    unconsumed: usize,
    is_closed: [bool; 2],
    /// Output that could not be delivered, for another reason than its reader having gone.
    failure: Option<Error>,
    limits_hit: Vec<Error>,
    /// When to say that the call is waiting for its turn, and for which other.
    notice: Option<(Instant, u64)>,
}

pub fn attend(connection: &mut Connection, wiring: Wiring) -> Result<Status> {
    crate::output::clear_meter();
    let wanted: Vec<Signal> =
        ENDING.iter().filter(|signal| !signals::is_ignored(**signal)).chain(OTHER).copied().collect();
    let mut relay = Relay {
        connection,
        wiring,
        signals: Signals::new(&wanted).doing(|| "listen for signals")?,
        raw: None,
        reads_input: true,
        stdin_is_terminal: stdin().is_terminal(),
        unconsumed: 0,
        is_closed: [false; 2],
        failure: None,
        limits_hit: Vec::new(),
        notice: None,
    };
    match wiring {
        Wiring::Aside => relay.end_input(),
        Wiring::Through(_) => relay.take_terminal(),
    }
    let status = relay.run();
    relay.raw = None;
    for Error { code, message, hint } in &relay.limits_hit {
        crate::output::say(format_args!("sandtree[{code}]: {message}\nhint: {hint}"));
    }
    status.and_then(|status| relay.failure.take().map_or(Ok(status), Err))
}

impl Relay<'_> {
    fn send(&mut self, request: Request) {
        self.connection.channel.send(&request);
        self.connection.channel.flush();
    }

    fn run(&mut self) -> Result<Status> {
        let mut is_there = true;
        loop {
            while let Some(event) = self.connection.channel.take().doing(|| "hear from the sandbox")? {
                match event {
                    Event::Output(stream, bytes) => self.deliver(stream, &bytes),
                    Event::InputConsumed(count) => self.unconsumed = self.unconsumed.saturating_sub(count),
                    Event::Suspended if self.raw.is_some() => self.suspend(),
                    Event::Denied(denial) => self.connection.denial = Some(denial),
                    Event::Limited(hit) => self.limits_hit.push(hit),
                    Event::Idle => self.connection.is_idle = true,
                    Event::Ended(status) => return Ok(status),
                    Event::Failed(error) => return Err(error),
                    Event::Queued(call) => self.notice = Some((Instant::now() + QUEUE_PATIENCE, call)),
                    Event::Started => self.notice = None,
                    _ => {}
                }
            }
            if !is_there {
                return Err(Connection::lost());
            }
            if let Some((_, call)) = self.notice.take_if(|(at, _)| *at <= Instant::now()) {
                crate::output::say(format_args!(
                    "sandtree: waiting for call {call} to end; a call with --background lets others run beside it"
                ));
            }
            for source in self.wait().doing(|| "wait for the sandbox")? {
                match source {
                    Source::Keeper => is_there = self.connection.channel.fill(),
                    Source::Signals => _ = self.pass_on_signal(),
                    Source::Stdin => self.read_input(),
                }
            }
            self.connection.channel.flush();
        }
    }

    fn wait(&self) -> std::io::Result<Vec<Source>> {
        let (input, channel) = (stdin(), &self.connection.channel);
        let mut waiting = Waiting::default();
        waiting.add(channel.as_fd(), channel.interest(), Source::Keeper);
        waiting.add(self.signals.as_fd(), PollFlags::IN, Source::Signals);
        if self.reads_input && self.unconsumed < WINDOW && (!self.stdin_is_terminal || terminal::is_foreground()) {
            waiting.add(input.as_fd(), PollFlags::IN, Source::Stdin);
        }
        waiting.until(self.notice.map(|(at, _)| at))
    }

    fn read_input(&mut self) {
        let mut bytes = Vec::with_capacity(CHUNK);
        match rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut bytes)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.end_input(),
            Ok(count) => {
                self.unconsumed += count;
                self.send(Request::Input(ByteString(bytes)));
            }
        }
    }

    fn end_input(&mut self) {
        self.reads_input = false;
        self.send(Request::InputEnded);
    }

    fn deliver(&mut self, stream: Stream, bytes: &[u8]) {
        if !self.is_closed[stream as usize] {
            let written = match (stream, self.wiring) {
                (Stream::Stdout, Wiring::Through(_)) => self.write(stdout().as_fd(), bytes),
                _ => self.write(stderr().as_fd(), bytes),
            };
            if let Err(errno) = written {
                self.is_closed[stream as usize] = true;
                self.send(Request::OutputClosed(stream));
                if !matches!(errno, Errno::PIPE | Errno::IO) {
                    self.failure = Some(Error::io("write the command's output", &errno.into()));
                }
            }
        }
        self.send(Request::OutputConsumed(bytes.len()));
    }

    /// Never blocks without watching for signals, so a reader that has stalled cannot make this process deaf to them.
    fn write(&mut self, to: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
        let is_file = FileType::from_raw_mode(rustix::fs::fstat(to)?.st_mode) == FileType::RegularFile;
        while !bytes.is_empty() {
            let mut waiting = Waiting::default();
            waiting.add(to, PollFlags::OUT, true);
            waiting.add(self.signals.as_fd(), PollFlags::IN, false);
            match waiting.until(None).map_err(|_| Errno::IO)?.first() {
                Some(true) => {
                    match rustix::io::write(to, if is_file { bytes } else { &bytes[..bytes.len().min(PIPE_BUF)] }) {
                        Err(Errno::AGAIN | Errno::INTR) => {}
                        written => bytes = &bytes[written?..],
                    }
                }
                Some(false) if self.pass_on_signal() => return Err(Errno::PIPE),
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives whether the signal asks the command to end.
    fn pass_on_signal(&mut self) -> bool {
        let Some(signal) = self.signals.take() else { return false };
        match signal {
            Signal::WINCH => self.pass_on_size(),
            Signal::TSTP => {
                self.send(Request::Signal(Signal::TSTP.as_raw()));
                // With a terminal, the command says when it has stopped.
                if self.raw.is_none() {
                    self.suspend();
                }
            }
            Signal::CONT => {
                self.take_terminal();
                self.pass_on_size();
                self.send(Request::Signal(Signal::CONT.as_raw()));
            }
            _ => self.send(Request::Signal(signal.as_raw())),
        }
        ENDING.contains(&signal)
    }

    fn pass_on_size(&mut self) {
        terminal::size().into_iter().for_each(|size| self.send(Request::Resize(size)));
    }

    fn take_terminal(&mut self) {
        if self.raw.is_none() && matches!(self.wiring, Wiring::Through(Some(Terminal { is_stdin: true, .. }))) {
            self.raw = Raw::enter();
        }
    }

    /// Stops this process as Ctrl-Z would have, so that the user's shell gets its terminal back.
    fn suspend(&mut self) {
        self.raw = None;
        let _ = signals::stop_as_from_terminal();
        // Where no shell could continue us, the kernel has not stopped us, and no SIGCONT will come.
        self.take_terminal();
        self.send(Request::Signal(Signal::CONT.as_raw()));
    }
}
