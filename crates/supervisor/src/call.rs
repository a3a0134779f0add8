//! One call, from its start until the last process that it left has gone.
//!
//! The call's result is sent when its command ends, with all that the command wrote. What its leftover processes
//! write after that is read and dropped: they neither block nor show up in another call.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, HostPath};
use sandtree_protocol::{
    CHUNK, Call, CallId, Event, GRACE, Leftovers, Program, Request, Status, Stream, Usage, WINDOW,
};
use sandtree_sys::shepherd::{Command, Report, Shepherd, User};

use crate::processes::{describe_descendants, signal_descendants};
use crate::{account, command, copy, script, stdio};

const KILLED: Status = Status::Signalled(Signal::KILL.as_raw() as u8);

const STARTING: &str = "start a process in the sandbox";

/// More than a pty holds on its way from the command to us.
const PTY_BUFFER: usize = 128 * 1024;

#[derive(Clone, Copy)]
pub enum Ready {
    Input,
    Output(Stream),
    Reports,
}

/// The process below which all of a call's are.
enum Leader {
    Shepherd(Shepherd),
    /// It does the work itself.
    Copy(Pid),
}

impl Leader {
    /// Gives it with the program's name.
    fn start(
        id: CallId,
        call: &Call,
        user: Option<User>,
        streams: &stdio::Inner,
        reports: BorrowedFd,
    ) -> io::Result<(Self, ByteString)> {
        let copying = |pid| (Self::Copy(pid), "cp".into());
        let command = match &call.program {
            Program::Argv(arguments) => command::of_argv(call, arguments)?,
            Program::Script(source) => command::of_script(call, source, id)?,
            Program::Shell => command::of_shell(call)?,
            Program::Collect(wanted) => return crate::collect::start(wanted, streams).map(copying),
            Program::Pack(source) => return copy::start_packing(source, streams).map(copying),
            Program::Probe(probes) => return crate::probe::start(probes, streams).map(copying),
            Program::File(task) => return crate::files::start(task, call.umask, streams).map(copying),
            Program::Chore(chore) => return crate::files::chores::start(chore, call, streams).map(copying),
            Program::Display(order) => return crate::display::start(order, streams).map(copying),
            Program::Unpack { destination, name } => {
                return copy::start_unpacking(destination, name.as_ref(), streams).map(copying);
            }
        };
        let name = command.arguments.first().map(|name| name.as_bytes().into()).unwrap_or_default();
        if user.is_some() {
            streams.open_to_all()?;
        }
        Ok((Self::Shepherd(Shepherd::start(Command { user, ..command }, streams.descriptors(), reports)?), name))
    }
}

fn from_wait_status(status: i32) -> Status {
    match libc::WIFSIGNALED(status) {
        true => Status::Signalled(libc::WTERMSIG(status) as u8),
        false => Status::Exited(libc::WEXITSTATUS(status) as u8),
    }
}

pub struct Running {
    id: CallId,
    is_script: bool,
    is_background: bool,
    wants_pid: bool,
    leftovers: Leftovers,
    /// The program's name and its folder, for errors.
    name: ByteString,
    cwd: HostPath,
    /// Until it has been reaped.
    leader: Option<Leader>,
    reports: Option<OwnedFd>,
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
    usage: Usage,
    is_answered: bool,
    events: Vec<Event>,
}

impl Running {
    pub fn start(id: CallId, call: &Call) -> Result<Self> {
        let (user, call) = &account::switch(call)?;
        let (outer, inner) = stdio::open(call.terminal).doing(|| "make the command's streams")?;
        let (reports, reporting) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).doing(|| STARTING)?;
        let (leader, name) = Leader::start(id, call, user.clone(), &inner, reporting.as_fd()).doing(|| STARTING)?;
        Ok(Self {
            id,
            is_script: matches!(call.program, Program::Script(_)),
            is_background: call.is_background,
            wants_pid: call.wants_pid,
            leftovers: call.leftovers,
            name,
            cwd: call.cwd.clone().unwrap_or_default(),
            leader: Some(leader),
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
            usage: Usage::default(),
            is_answered: false,
            events: Vec::new(),
        })
    }

    pub fn shepherd(&self) -> Option<Pid> {
        self.leader.as_ref().map(|leader| match leader {
            Leader::Shepherd(shepherd) => shepherd.pid(),
            Leader::Copy(pid) => *pid,
        })
    }

    pub fn is_ending(&self) -> bool {
        self.kill_at.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.is_answered && self.leader.is_none()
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
            Request::End(_) => self.kill_at = Some(Instant::now()),
            _ => {}
        }
    }

    pub fn attend(&mut self, ready: Ready) {
        match ready {
            Ready::Input => self.write_input(),
            Ready::Output(stream) => _ = self.read_output(stream),
            Ready::Reports => self.read_reports(),
        }
    }

    pub fn shepherd_ended(&mut self, wait_status: i32) {
        if let Some(Leader::Copy(_)) = self.leader.take() {
            self.status = Some(from_wait_status(wait_status));
        }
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
        match self.shepherd() {
            Some(shepherd) if self.kill_at.is_some_and(|at| at <= Instant::now()) => {
                // The shepherd reaps them and then ends by itself, unless it was stopped or is doing the work.
                let signal = if signal_descendants(shepherd, &[], Signal::KILL) { Signal::CONT } else { Signal::KILL };
                let _ = kill_process(shepherd, signal);
            }
            None if self.is_answered && std::mem::take(&mut self.usage.lingers) => self.events.push(Event::Gone),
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
        let mut bytes = [0; Report::SIZE];
        while let Some(reports) = &self.reports {
            match rustix::io::read(reports, &mut bytes) {
                Ok(Report::SIZE) => self.hear(Report::decode(bytes)),
                Err(Errno::AGAIN | Errno::INTR) => return,
                _ => self.reports = None,
            }
        }
    }

    fn hear(&mut self, report: Report) {
        let cause = io::Error::from_raw_os_error;
        let error = match report {
            Report::Started(pid) => {
                self.events.extend(self.is_background.then_some(Event::Started));
                self.events.extend(self.wants_pid.then_some(Event::Running(pid)));
                return self.command = Pid::from_raw(pid);
            }
            Report::Peak(size) => return self.usage.peak_memory = u64::try_from(size).ok().map(|size| size << 10),
            Report::Ended { status, left_processes } => {
                return self.command_ended(from_wait_status(status), left_processes);
            }
            Report::Suspended => {
                self.drain_output();
                return self.events.push(Event::Suspended);
            }
            Report::CannotStart(errno) => Error::io(STARTING, &cause(errno)),
            Report::CannotEnter(errno) => command::cannot_enter(&self.cwd, &cause(errno)),
            Report::CannotExecute(errno) => command::cannot_execute(&self.name, &cause(errno)),
        };
        self.answer(Event::Failed(error));
    }

    fn command_ended(&mut self, status: Status, left_processes: bool) {
        self.status = Some(status);
        self.command = None;
        if !left_processes || (self.leftovers == Leftovers::Keep && self.kill_at.is_none()) {
            self.usage.lingers = left_processes;
            self.usage.left = self.shepherd().filter(|_| left_processes).map(describe_descendants).unwrap_or_default();
            self.answer(Event::Ended(status));
        } else if let (Some(shepherd), None) = (self.shepherd(), self.kill_at) {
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
        self.events.extend([Event::Usage(Usage { left: std::mem::take(&mut self.usage.left), ..self.usage }), last]);
        (self.is_answered, self.unconsumed, self.stdin, self.kill_at) = (true, 0, None, None);
    }
}
