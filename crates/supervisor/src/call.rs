//! One call, from its start until the last process that it left has gone.
//!
//! The call's result is sent when its command ends, with all that the command wrote. What its leftover processes
//! write after that is read and dropped: they neither block nor show up in another call.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sandtree_error::{Context, Result};
use sandtree_files::ByteString;
use sandtree_protocol::{
    CHUNK, Call, CallId, Channel, Event, GRACE, Leftovers, Program, Request, Status, Stream, WINDOW,
};

use crate::processes::signal_descendants;
use crate::shepherd::{self, Report};
use crate::{script, stdio};

const KILLED: Status = Status::Signalled(Signal::KILL.as_raw() as u8);

/// More than a pty holds on its way from the command to us.
const PTY_BUFFER: usize = 128 * 1024;

#[derive(Clone, Copy)]
pub enum Ready {
    Input,
    Output(Stream),
    Reports,
}

pub struct Running {
    id: CallId,
    is_script: bool,
    leftovers: Leftovers,
    shepherd: Option<Pid>,
    reports: Option<Channel>,
    command: Option<Pid>,
    /// Signals that came before the command had started.
    early_signals: Vec<Signal>,
    stdin: Option<OwnedFd>,
    input: Vec<u8>,
    input_ended: bool,
    outputs: [Option<OwnedFd>; 2],
    pty: Option<OwnedFd>,
    unconsumed: usize,
    /// From when on the call's processes are killed. The result then waits until they are gone.
    kill_at: Option<Instant>,
    status: Option<Status>,
    is_answered: bool,
    events: Vec<Event>,
}

impl Running {
    pub fn start(id: CallId, call: &Call) -> Result<Self> {
        let (outer, inner) = stdio::open(call.terminal).doing(|| "make the command's streams")?;
        let (shepherd, reports) = shepherd::start(id, call, &inner).doing(|| "start a process in the sandbox")?;
        Ok(Self {
            id,
            is_script: matches!(call.program, Program::Script(_)),
            leftovers: call.leftovers,
            shepherd: Some(shepherd),
            reports: Some(reports),
            command: None,
            early_signals: Vec::new(),
            stdin: Some(outer.stdin),
            input: Vec::new(),
            input_ended: false,
            outputs: [Some(outer.stdout), outer.stderr],
            pty: outer.pty,
            unconsumed: 0,
            kill_at: None,
            status: None,
            is_answered: false,
            events: Vec::new(),
        })
    }

    pub fn shepherd(&self) -> Option<Pid> {
        self.shepherd
    }

    pub fn is_ending(&self) -> bool {
        self.kill_at.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.is_answered && self.shepherd.is_none()
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.events.drain(..)
    }

    pub fn watch<'a>(&'a self, mut add: impl FnMut(BorrowedFd<'a>, PollFlags, Ready)) {
        if let Some(stdin) = self.stdin.as_ref().filter(|_| !self.input.is_empty()) {
            add(stdin.as_fd(), PollFlags::OUT, Ready::Input);
        }
        for stream in [Stream::Stdout, Stream::Stderr] {
            if let Some(output) = self.outputs[stream as usize].as_ref().filter(|_| self.unconsumed < WINDOW) {
                add(output.as_fd(), PollFlags::IN, Ready::Output(stream));
            }
        }
        if let Some(reports) = &self.reports {
            add(reports.as_fd(), PollFlags::IN, Ready::Reports);
        }
    }

    pub fn obey(&mut self, request: Request) {
        match request {
            Request::Input(bytes) => self.input.extend_from_slice(&bytes),
            Request::InputEnded => self.input_ended = true,
            Request::OutputConsumed(count) => self.unconsumed = self.unconsumed.saturating_sub(count),
            Request::OutputClosed(stream) => self.outputs[stream as usize] = None,
            Request::Signal(number) => self.early_signals.extend(Signal::from_named_raw(number)),
            Request::Resize(size) => self.pty.iter().for_each(|pty| drop(stdio::resize(pty, size))),
            Request::Kill if !self.is_answered => self.kill_at = Some(Instant::now()),
            Request::Kill | Request::Start { .. } | Request::Stop => {}
        }
    }

    pub fn attend(&mut self, ready: Ready) {
        match ready {
            Ready::Input => self.write_input(),
            Ready::Output(stream) => _ = self.read_output(stream),
            Ready::Reports => self.read_reports(),
        }
    }

    pub fn shepherd_ended(&mut self) {
        self.shepherd = None;
        self.read_reports();
    }

    /// Does what is due. While there are strays, some may be this call's.
    pub fn advance(&mut self, has_strays: bool) {
        if self.input_ended && self.input.is_empty() {
            self.stdin = None;
        }
        if let Some(command) = self.command {
            self.early_signals.drain(..).for_each(|signal| _ = kill_process_group(command, signal));
        }
        match self.shepherd {
            Some(shepherd) if self.kill_at.is_some_and(|at| at <= Instant::now()) => {
                // The shepherd reaps them and then ends by itself, unless it was stopped or is doing the work.
                let signal = if signal_descendants(shepherd, &[], Signal::KILL) { Signal::CONT } else { Signal::KILL };
                let _ = kill_process(shepherd, signal);
            }
            None if !has_strays => self.answer(Event::Ended(self.status.unwrap_or(KILLED))),
            _ => {}
        }
    }

    fn write_input(&mut self) {
        let Some(stdin) = &self.stdin else { return };
        let written = match rustix::io::write(stdin, &self.input) {
            Err(Errno::AGAIN | Errno::INTR) => return,
            written => written.unwrap_or(self.input.len()),
        };
        self.input.drain(..written);
        self.events.push(Event::InputConsumed(written));
    }

    /// Gives how many bytes there were.
    fn read_output(&mut self, stream: Stream) -> usize {
        let Some(output) = &self.outputs[stream as usize] else { return 0 };
        let mut bytes = Vec::with_capacity(CHUNK);
        match rustix::io::read(output, rustix::buffer::spare_capacity(&mut bytes)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.outputs[stream as usize] = None,
            Ok(count) => {
                if !self.is_answered {
                    self.unconsumed += count;
                    self.events.push(Event::Output(stream, ByteString(bytes)));
                }
                return count;
            }
        }
        0
    }

    /// Reads what the streams hold now, and no more: a leftover process may never stop writing.
    fn drain_output(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let Some(output) = &self.outputs[stream as usize] else { continue };
            let mut left = match (&self.pty, stream) {
                (Some(_), Stream::Stdout) => PTY_BUFFER,
                _ => rustix::io::ioctl_fionread(output).unwrap_or(0) as usize,
            };
            while left > 0 {
                left = match self.read_output(stream) {
                    0 => 0,
                    count => left.saturating_sub(count),
                };
            }
        }
    }

    fn read_reports(&mut self) {
        let Some(mut reports) = self.reports.take() else { return };
        let is_open = reports.fill();
        while let Ok(Some(report)) = reports.take() {
            match report {
                Report::Started(pid) => self.command = Pid::from_raw(pid),
                Report::Failed(error) => self.answer(Event::Failed(error)),
                Report::Suspended => {
                    self.drain_output();
                    self.events.push(Event::Suspended);
                }
                Report::Ended { status, left_processes } => self.command_ended(status, left_processes),
            }
        }
        self.reports = is_open.then_some(reports);
    }

    fn command_ended(&mut self, status: Status, left_processes: bool) {
        self.status = Some(status);
        self.command = None;
        if !left_processes || (self.leftovers == Leftovers::Keep && self.kill_at.is_none()) {
            self.answer(Event::Ended(status));
        } else if let (Some(shepherd), None) = (self.shepherd, self.kill_at) {
            signal_descendants(shepherd, &[], Signal::TERM);
            signal_descendants(shepherd, &[], Signal::CONT);
            self.kill_at = Some(Instant::now() + GRACE);
        }
    }

    fn answer(&mut self, last: Event) {
        if self.is_answered {
            return;
        }
        self.drain_output();
        self.events.extend(self.is_script.then(|| script::take_state(self.id)).flatten().map(Event::Shell));
        self.events.push(last);
        (self.is_answered, self.unconsumed, self.stdin, self.kill_at) = (true, 0, None, None);
    }
}
