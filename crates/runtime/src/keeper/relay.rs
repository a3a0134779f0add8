//! The keeper at work: listens to clients and the supervisor, and decides when the sandbox stops.
//!
//! The supervisor is distrusted. Its messages reach only the client of the call that they name, it can make the keeper
//! hold only so much, and where it does not end a call when told to, the whole sandbox is killed.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::Signal;
use sandtree_backends::Workspace;
use sandtree_egress::Surroundings;
use sandtree_error::Error;
use sandtree_layers::Watch;
use sandtree_protocol::display::Compartment;
use sandtree_protocol::{CallId, Channel, Event, GRACE, Request, SETUP, VERSION, Waiting};
use sandtree_sys::signals::Signals;

use super::calls::Taken;
use super::carried::Carried;
use super::scribe::{Scribe, Step};
use super::{CONTROL, Parts, Purpose, logged};
use crate::life::Clock;
use crate::{Connection, Sandbox};

/// A command that ends sooner than this never pays for recording the merge bases.
const SETTLE_AFTER: Duration = Duration::from_millis(5);

/// How long the last client has the machine to itself, before the sandbox is taken down.
const HEAD_START: Duration = Duration::from_millis(2);

/// More than the window and two full pipes can come to.
const MAX_BACKLOG: usize = 8 << 20;

#[derive(Clone, Copy)]
enum Source {
    Supervisor,
    Compartment(Compartment),
    Listener,
    Client(CallId),
    Signals,
    Owner,
    Recorder,
}

pub(super) struct Relay<'a> {
    pub sandbox: &'a Sandbox<'a>,
    pub lock: BorrowedFd<'a>,
    pub parts: Parts,
    /// The streams to those that are open.
    pub compartments: BTreeMap<Compartment, Channel>,
    pub carried: Carried,
    pub scribe: Scribe<'a>,
    clock: Clock,
    /// A client's id is also that of its one call.
    pub clients: BTreeMap<CallId, Channel>,
    /// The clients that have not asked for anything yet. Each keeps the sandbox live.
    silent: Vec<CallId>,
    /// Those of them that wait for the workspace.
    opening: Vec<CallId>,
    /// In the order in which they came.
    pub calls: BTreeMap<CallId, Taken>,
    /// The calls that have ended and left processes, with their numbers and places.
    pub lingering: BTreeMap<CallId, (u64, Option<Compartment>)>,
    /// Clients that have hung up. They are closed only after the turn, which a [`Hold`](crate::connection::Hold) waits for.
    departed: Vec<Channel>,
    last_id: CallId,
    pub is_up: bool,
    pub has_had_call: bool,
    /// It stops for a fork.
    pub has_given_way: bool,
    settle_at: Option<Instant>,
    /// A call has asked that its leftovers live on, so only `stop` ends the sandbox.
    pub stays: bool,
    /// A client has been told that the sandbox is idle.
    pub is_closed: bool,
    pub stop_at: Option<Instant>,
    /// Why the calls that are still running will never end.
    failure: Option<Error>,
    /// Kept blocked until the sandbox is down, so that a late TERM leaves no cgroup behind.
    signals: Option<Signals>,
}

/// The clients of a sandbox that has stopped, which may have output still to read.
/// With them goes the watch on the project, which takes the kernel some 15 ms to close.
pub(super) struct Leaving(Vec<Channel>, Watch);

impl<'a> Relay<'a> {
    pub fn new(sandbox: &'a Sandbox<'a>, lock: BorrowedFd<'a>, parts: Parts, first: Channel) -> Self {
        Self {
            sandbox,
            lock,
            parts,
            compartments: BTreeMap::new(),
            carried: Carried::load(&sandbox.record),
            scribe: Scribe::new(sandbox, lock),
            clock: Clock::new(sandbox),
            clients: BTreeMap::from([(SETUP + 1, first)]),
            silent: vec![SETUP + 1],
            opening: Vec::new(),
            calls: BTreeMap::new(),
            lingering: BTreeMap::new(),
            departed: Vec::new(),
            last_id: SETUP + 1,
            is_up: false,
            has_had_call: false,
            has_given_way: false,
            settle_at: None,
            stays: false,
            is_closed: false,
            stop_at: None,
            failure: None,
            signals: None,
        }
    }

    /// Returns when the sandbox is to stop. `settle` is called once, when the first command has run for a moment,
    /// and `reap` when a child of the keeper has ended.
    pub fn serve(&mut self, settle: impl Fn(), reap: impl Fn()) {
        let Ok(signals) = Signals::new(&[Signal::TERM, Signal::INT, Signal::HUP, Signal::CHILD]) else { return };
        let mut has_rested = false;
        while !self.is_idle() && self.failure.is_none() && !self.parts.limiter.is_disk_passed() {
            self.departed.clear();
            if self.turn(&signals, &reap).is_err() {
                self.failure.get_or_insert_with(Connection::lost);
            }
            if self.settle_at.take_if(|at| *at <= Instant::now()).is_some() && !self.is_idle() {
                settle();
            }
            if self.stays && self.calls.is_empty() && self.stop_at.is_none() {
                let is_cold = self.sandbox.record.view.workspace == Workspace::Overlay && self.parts.watch.is_cold();
                if is_cold {
                    self.follow_project();
                }
                if !std::mem::replace(&mut has_rested, true) || is_cold {
                    sandtree_sys::memory::shed_startup();
                }
            }
        }
        self.signals = Some(signals);
    }

    pub fn follow_project(&mut self) {
        self.parts.launched.refresh(|| self.parts.watch.has_changed());
    }

    fn is_busy(&self) -> bool {
        !self.calls.is_empty() || !self.silent.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        !self.stays && !self.is_busy() && self.scribe.is_quiet()
    }

    fn turn(&mut self, signals: &Signals, reap: &dyn Fn()) -> io::Result<()> {
        let mut waiting = Waiting::default();
        waiting.add(self.parts.supervisor.as_fd(), self.parts.supervisor.interest(), Source::Supervisor);
        for (&compartment, stream) in &self.compartments {
            waiting.add(stream.as_fd(), stream.interest(), Source::Compartment(compartment));
        }
        waiting.add(self.parts.listener.as_fd(), PollFlags::IN, Source::Listener);
        waiting.add(signals.as_fd(), PollFlags::IN, Source::Signals);
        self.scribe
            .awaited()
            .into_iter()
            .for_each(|recorder| waiting.add(recorder.as_fd(), recorder.interest(), Source::Recorder));
        self.clients
            .iter()
            .for_each(|(&id, client)| waiting.add(client.as_fd(), client.interest(), Source::Client(id)));
        let (was_busy, is_running) = (self.is_busy(), self.stop_at.is_none());
        self.clock
            .owners
            .iter()
            .filter(|_| is_running)
            .for_each(|owner| waiting.add(owner.as_fd(), PollFlags::IN, Source::Owner));
        let deadlines =
            self.calls.values().map(|call| call.deadline).chain([self.clock.due(was_busy).filter(|_| is_running)]);
        let deadline = deadlines.chain([self.settle_at, self.stop_at, self.parts.limiter.due()]).flatten().min();
        for source in waiting.until(deadline)? {
            match source {
                Source::Supervisor => self.hear_supervisor()?,
                Source::Compartment(compartment) => self.hear_compartment(compartment),
                Source::Listener if self.is_closed => {}
                Source::Listener => self.accept(),
                Source::Client(id) => self.hear_client(id),
                Source::Owner => self.stop(),
                Source::Recorder => self.scribe.hear(false),
                Source::Signals => match signals.take() {
                    Some(Signal::CHILD) => reap(),
                    Some(_) => self.stop(),
                    None => {}
                },
            }
        }
        if self.clock.is_up(was_busy || self.is_busy()) && self.stop_at.is_none() {
            let running: Vec<CallId> = self.calls.keys().copied().collect();
            running.into_iter().for_each(|id| self.tell(id, &Event::Limited(self.sandbox.expired())));
            self.stop();
        }
        self.keep_time()?;
        self.follow_log();
        if self.is_up && !self.opening.is_empty() {
            self.open()?;
        }
        self.parts.limiter.attend();
        self.parts.supervisor.flush();
        self.clients.values_mut().chain(self.compartments.values_mut()).for_each(Channel::flush);
        Ok(())
    }

    fn is_deserted(&self) -> bool {
        self.clients.is_empty() && self.departed.is_empty() && self.stop_at.is_none()
    }

    fn accept(&mut self) {
        match self.parts.listener.accept() {
            Ok((socket, _)) => {
                self.last_id += 1;
                self.clients.insert(self.last_id, Channel::new(socket));
                self.silent.push(self.last_id);
                self.hear_client(self.last_id);
            }
            // With no client whose leaving would free a descriptor, nobody could ever reach it again, even to stop it.
            Err(cause) if cause.raw_os_error() == Some(Errno::MFILE.raw_os_error()) && self.is_deserted() => {
                self.stop()
            }
            // Out of descriptors, the socket stays readable.
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    }

    fn hear_client(&mut self, id: CallId) {
        let mut is_there = self.clients.get_mut(&id).is_some_and(Channel::fill);
        while let Some(request) = self.clients.get_mut(&id).and_then(|client| client.take().transpose()) {
            let is_first = self.silent.contains(&id);
            // One that writes keeps the sandbox live, as it has since it opened it.
            let is_writing = matches!(request, Ok(Request::Write | Request::Wrote));
            self.silent.retain(|&other| other != id || is_writing);
            match request {
                Ok(Request::Stop) => self.stop(),
                Ok(Request::Open | Request::Yield) if self.stop_at.is_some() || self.is_closed => is_there = false,
                Ok(Request::Open) if is_first => {
                    self.silent.push(id);
                    self.opening.push(id);
                }
                Ok(Request::Yield) if is_first => self.give_way(id),
                Ok(Request::Write) if is_first => self.begin_writing(id),
                Ok(Request::Seals) => self.tell_seals(id),
                Ok(Request::Wrote) => self.end_writing(id),
                Ok(Request::End(number)) => {
                    self.kill_numbered(number);
                    self.tell(id, &Event::Done);
                }
                Ok(Request::Reload(variables)) => {
                    let reloaded = self.parts.egress.reload(self.sandbox, Surroundings(variables));
                    self.tell(
                        id,
                        &reloaded.map_or_else(Event::Failed, |seal| Event::Reloaded(seal.version, seal.hash)),
                    );
                }
                Ok(Request::Lend) => {
                    let loan = self.parts.egress.lend();
                    self.tell(id, &loan);
                }
                // Not having been accepted, it goes to the next keeper.
                Ok(Request::Start { call, .. })
                    if self.parts.egress.is_withheld && Purpose::of(&call) == Purpose::Calls =>
                {
                    is_there = false
                }
                Ok(Request::Start { .. }) if self.stop_at.is_some() => is_there = false,
                Ok(Request::Start { version: VERSION, call }) if is_first => self.take_call(id, *call),
                Ok(Request::Start { .. }) | Err(_) => return self.refuse_version(id),
                Ok(request) => self.pass_on(id, request),
            }
        }
        if !is_there {
            self.silent.retain(|&other| other != id);
            self.departed.extend(self.clients.remove(&id));
            self.abandon(id);
            self.end_writing(id);
        }
    }

    fn begin_writing(&mut self, id: CallId) {
        match self.parts.launched.pause_for(id).and_then(|()| self.reclaim_workspace()) {
            Ok(()) => self.scribe.take(id, Step::Write),
            Err(error) => {
                self.tell(id, &Event::Failed(error.clone()));
                self.failure.get_or_insert(error);
            }
        }
    }

    fn end_writing(&mut self, id: CallId) {
        self.failure = self.failure.take().or(self.parts.launched.resume_for(id).err());
        self.scribe.release(id);
    }

    pub fn reclaim_workspace(&mut self) -> Result<(), Error> {
        let has_users = self.sandbox.record.policy.user().is_some();
        let mount = has_users.then(|| self.parts.launched.workspace()).flatten();
        mount.map_or(Ok(()), |mount| self.sandbox.reclaim_workspace(mount))
    }

    /// The lock goes along, so that nothing mounts the layers again while the client still has this mount.
    fn open(&mut self) -> io::Result<()> {
        self.follow_project();
        let init = self.parts.launched.pid().as_raw_pid();
        let workspace = self.parts.launched.workspace().ok_or(io::ErrorKind::NotFound)?;
        for id in self.opening.drain(..) {
            self.clients.get_mut(&id).map(|client| client.hand_over(&Event::Opened(init), &[workspace, self.lock]));
        }
        Ok(())
    }

    fn give_way(&mut self, id: CallId) {
        // The child will ask this keeper for the secrets, which the command that starts it may not have.
        let has_secrets = self.sandbox.record.policy.secrets().next().is_some();
        if !self.is_busy() && !has_secrets && self.parts.launched.is_empty() {
            (self.stays, self.has_had_call, self.has_given_way) = (false, true, true);
        } else {
            self.tell(id, &Event::Busy);
        }
    }

    fn refuse_version(&mut self, id: CallId) {
        let hint = format!("`sandtree stop {}` ends it and keeps its files", self.sandbox.name);
        self.tell(
            id,
            &Event::Failed(Error::new("keeper_version", "another version of sandtree is running this sandbox", hint)),
        );
        self.clients.remove(&id).iter_mut().for_each(Channel::flush);
        self.kill(id);
        self.end_writing(id);
    }

    pub fn tell(&mut self, id: CallId, event: &Event) {
        self.clients.get_mut(&id).into_iter().for_each(|client| client.send(event));
    }

    fn stop(&mut self) {
        // The sandbox now ends when the supervisor does.
        self.stays = true;
        self.stop_at.get_or_insert_with(|| Instant::now() + GRACE);
        self.parts.supervisor.send(&(SETUP, Request::Stop));
        self.stop_compartments();
    }

    fn hear_supervisor(&mut self) -> io::Result<()> {
        let is_there = self.parts.supervisor.fill();
        while let Some((id, event)) = self.parts.supervisor.take::<(CallId, Event)>()? {
            match event {
                Event::Failed(error) if id == SETUP => self.failure = Some(error),
                event if self.parts.gate.is_shut => {
                    let report = if let Event::Confined(report) = event { Some(report) } else { None };
                    self.failure = self.failure.take().or_else(|| self.check_report(report).err());
                }
                Event::Accepted if id == SETUP && !std::mem::replace(&mut self.is_up, true) => {
                    self.settle_at = Some(Instant::now() + SETTLE_AFTER);
                }
                event => self.hear_of(None, id, event),
            }
        }
        if is_there && !self.is_flooded() { Ok(()) } else { Err(io::ErrorKind::ConnectionAborted.into()) }
    }

    pub fn is_flooded(&self) -> bool {
        // A supervisor that writes and never reads lets our answers pile up. Each call has its start and its window.
        let most_unread = 2 * MAX_BACKLOG * (self.calls.len() + 1);
        self.clients.values().any(|client| client.backlog() > MAX_BACKLOG)
            || self.compartments.values().chain([&self.parts.supervisor]).any(|it| it.backlog() > most_unread)
    }

    /// Unmounting would take the core from a client that is about to return to the user. No command is running.
    fn let_clients_leave(&self) {
        let mut waiting = Waiting::default();
        self.clients.values().for_each(|client| waiting.add(client.as_fd(), PollFlags::RDHUP, ()));
        let _ = waiting.until(Some(Instant::now() + HEAD_START));
    }

    /// Kills what is left of the sandbox. Its layers are unmounted when this returns.
    pub fn shut_down(mut self) -> Leaving {
        if self.is_closed {
            self.let_clients_leave();
        } else {
            let _ = std::fs::remove_file(CONTROL);
        }
        self.see_programs_out();
        let (own, lost) =
            (self.failure.take().filter(|it| *it != Connection::lost()), self.parts.launched.recall().err());
        let failure = own.or(lost).unwrap_or_else(Connection::lost);
        let is_told = self.calls.values().any(|call| !call.is_background);
        // What is left to other users fails the merge, by name.
        let _ = self.reclaim_workspace();
        let unended = self.conclude_all(&failure);
        let failure = self.parts.limiter.starved().unwrap_or(failure);
        let watch = self.parts.take_down();
        let mut logged = BTreeMap::from_iter(self.scribe.finish());
        super::loss::record(self.sandbox, &failure, is_told);
        // A fork waits for this keeper, and is not the end of its parent's work.
        if !self.has_given_way {
            super::harvest::at_end(self.sandbox);
        }
        for (id, events) in unended {
            let events = logged::with_warning(events, logged.remove(&id).unwrap_or(Ok(None)));
            self.clients.get_mut(&id).into_iter().for_each(|client| events.iter().for_each(|event| client.send(event)));
        }
        // The first client cannot try another keeper, so it is told why this one failed.
        if !self.has_had_call {
            self.clients
                .get_mut(&(SETUP + 1))
                .into_iter()
                .for_each(|client| client.send(&Event::Failed(failure.clone())));
        }
        Leaving(self.clients.into_values().collect(), watch)
    }
}

impl Leaving {
    /// Gives each client the rest of its messages, and waits until it has hung up.
    pub fn see_off(mut self) -> Watch {
        while !self.0.is_empty() {
            let mut waiting = Waiting::default();
            for client in &mut self.0 {
                client.flush();
                if client.backlog() == 0 {
                    let _ = rustix::net::shutdown(&*client, rustix::net::Shutdown::Write);
                }
            }
            self.0.iter().for_each(|client| waiting.add(client.as_fd(), client.interest(), ()));
            if waiting.until(None).is_err() {
                break;
            }
            self.0.retain_mut(Channel::fill);
        }
        self.1
    }
}
