//! A call's way through the keeper: it waits its turn, is logged, runs, is logged again, and only then is answered.

use std::io;
use std::path::Path;
use std::time::Instant;

use rustix::process::Signal;
use sandtree_error::{Context, Error, Result};
use sandtree_limits::Counters;
use sandtree_log::{Started, What};
use sandtree_protocol::display::{self, Compartment, MAX_PICTURE};
use sandtree_protocol::{
    Call, CallId, Channel, Event, Leftovers, Program, Request, ShellState, Status, Stream, Usage, VERSION,
};

use super::relay::Relay;
use super::scribe::Step;
use super::{CONTROL, logged};
use crate::discard;
use crate::output::{Output, Tail};

/// How long the supervisor has to kill a call.
const KILL_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// More requests than a client that keeps to the window makes before its call runs, unless it sends single bytes.
const MAX_HELD: usize = sandtree_protocol::WINDOW + 1024;

enum Phase {
    Queued(Box<Call>),
    /// Its start is being logged.
    Starting(Box<Call>),
    Running,
    /// Its end is being logged. These are its last events.
    Ending(Vec<Event>),
}

pub(super) struct Taken {
    phase: Phase,
    /// Whether it waits for the others of its kind in its place, and they for it.
    takes_turns: bool,
    place: Option<Compartment>,
    /// For an order to a display: as much of its screenshot as has come.
    picture: Option<Vec<u8>>,
    /// The end of its output, for a command that stores none, or an order.
    tail: Option<Tail>,
    pub is_background: bool,
    only_reads: bool,
    /// What its client has asked before it ran.
    held: Vec<Request>,
    /// `None` for sandtree's own calls.
    logged: Option<Started>,
    began: Instant,
    started_with: Option<ShellState>,
    /// Whether that folder is the carried one, and not one that the client named.
    is_carried_cwd: bool,
    pub deadline: Option<Instant>,
    pub is_killed: bool,
    pub has_timed_out: bool,
    /// The limits' counters as it started.
    counters: Counters,
    usage: Usage,
    output: Option<Output>,
}

impl Taken {
    fn number(&self) -> Option<u64> {
        self.logged.as_ref().map(|started| started.call)
    }
}

impl Relay<'_> {
    pub(super) fn take_call(&mut self, id: CallId, call: Call) {
        if call.carried && !matches!(call.program, Program::Pack(_)) && self.sandbox.record.life.has_expired() {
            self.has_had_call = true;
            return self.tell(id, &Event::Failed(self.sandbox.expired()));
        }
        if call.tool.as_ref().is_some_and(|tool| tool.sandbox != self.sandbox.record.id) {
            self.has_had_call = true;
            return self.tell(id, &Event::Failed(self.sandbox.project.no_such(&self.sandbox.name)));
        }
        self.stays |= call.leftovers == Leftovers::Keep;
        let is_plain_exec = call.leftovers == Leftovers::Keep && call.terminal.is_none() && !call.is_background;
        let is_display = matches!(call.program, Program::Display(_));
        let is_command = matches!(call.program, Program::Argv(_) | Program::Script(_));
        let takes_turns = match call.program {
            Program::Display(_) => true,
            _ if call.tool.as_ref().is_some_and(|tool| !tool.may_queue) => false,
            Program::File(_) | Program::Chore(_) => !call.only_reads(),
            Program::Argv(_) | Program::Script(_) => is_plain_exec,
            Program::Unpack { .. } => true,
            Program::Shell | Program::Pack(_) | Program::Collect(_) | Program::Probe(_) => false,
        };
        let taken = Taken {
            takes_turns,
            place: call.compartment,
            picture: is_display.then(Vec::new),
            tail: (is_display || (is_command && call.terminal.is_none() && !call.is_background)).then(Tail::default),
            is_background: call.is_background,
            only_reads: call.only_reads(),
            is_carried_cwd: call.carried && call.cwd.is_none(),
            phase: Phase::Queued(Box::new(call)),
            held: Vec::new(),
            logged: None,
            began: Instant::now(),
            started_with: None,
            deadline: None,
            is_killed: false,
            has_timed_out: false,
            counters: Counters::default(),
            usage: Usage::default(),
            output: None,
        };
        let ahead = self.calls.values().find(|other| takes_turns && other.takes_turns && other.place == taken.place);
        let ahead = ahead.map(Taken::number);
        self.calls.insert(id, taken);
        // The client hears first, so a call that it repeats has never run.
        self.tell(id, &Event::Accepted);
        ahead.flatten().into_iter().for_each(|number| self.tell(id, &Event::Queued(number)));
        self.clients.get_mut(&id).into_iter().for_each(Channel::flush);
        if ahead.is_none() {
            self.begin(id);
        }
    }

    fn begin(&mut self, id: CallId) {
        let Some(taken) = self.calls.get_mut(&id) else { return };
        let Phase::Queued(call) = &mut taken.phase else { return };
        // Delegated tasks run side by side, and each leaves the shell as it found it. So does another user's call.
        let is_task = (call.tool.is_some() && call.leftovers == Leftovers::End) || call.user.is_some();
        taken.started_with = Some(self.carried.complete(call, &self.parts.variables)).filter(|_| !is_task);
        if let Program::Display(order) = &mut call.program {
            (order.trusted_key, call.variables) = (self.parts.egress.key_hash.clone(), Default::default());
        }
        // A check runs in a sandbox that nobody can name.
        let is_logged = call.carried && !std::env::current_dir().is_ok_and(|folder| discard::is_draft(&folder));
        let number = is_logged.then(|| self.scribe.next_number()).transpose();
        taken.logged = number.clone().ok().flatten().map(|number| logged::started(number, call));
        taken.phase = Phase::Starting(call.clone());
        if let Some(started) = taken.logged.as_ref().filter(|started| started.tool.is_some() && !taken.only_reads) {
            self.clients.get_mut(&id).into_iter().for_each(|client| client.send(&Event::Numbered(started.call)));
        }
        match taken.logged.clone() {
            Some(started) if taken.only_reads => self.scribe.take(id, Step::Reading(What::Start(started))),
            Some(started) => self.scribe.take(id, Step::Start(started)),
            None => self.launch(id, number.map(drop)),
        }
    }

    /// A call that cannot be logged does not run.
    fn launch(&mut self, id: CallId, logged: Result<()>) {
        let place = self.calls.get(&id).and_then(|taken| taken.place);
        let opened =
            place.filter(|_| logged.is_ok() && self.stop_at.is_none()).map_or(Ok(()), |it| self.require_open(it));
        let Some(taken) = self.calls.get_mut(&id) else { return };
        let Phase::Starting(call) = std::mem::replace(&mut taken.phase, Phase::Running) else { return };
        let is_first = !std::mem::replace(&mut self.has_had_call, true);
        if let Err(error) = logged {
            taken.logged.take().into_iter().for_each(|started| self.scribe.strike(started.call));
            return self.answer(id, vec![Event::Failed(error)]);
        }
        let output = taken.number().filter(|_| call.is_background).map(|number| Output::create(Path::new("."), number));
        match opened.and(output.transpose().doing(|| "make a file for the call's output")) {
            Ok(_) if self.stop_at.is_some() => return self.end(id, Event::Failed(never_ran())),
            Ok(output) => taken.output = output,
            Err(error) => return self.end(id, Event::Failed(error)),
        }
        taken.began = Instant::now();
        taken.deadline = taken.deadline.or(call.timeout.and_then(|timeout| taken.began.checked_add(timeout)));
        // What the sandbox's set-up ran into counts against the calls that waited for it.
        taken.counters = Some(self.parts.limiter.begin_call()).filter(|_| self.is_up).unwrap_or_default();
        let held = std::mem::take(&mut taken.held).into_iter().chain(call.is_background.then_some(Request::InputEnded));
        if call.carried && !is_first {
            self.follow_project();
        }
        [Request::Start { version: VERSION, call }].into_iter().chain(held).for_each(|it| self.order(place, id, it));
    }

    fn order(&mut self, place: Option<Compartment>, id: CallId, request: Request) {
        self.stream(place).into_iter().for_each(|stream| stream.send(&(id, &request)));
    }

    /// Those that have processes there, or may have.
    pub(super) fn calls_in(&self, compartment: Compartment) -> Vec<CallId> {
        let running = self.calls.iter().map(|(&id, taken)| (id, taken.place));
        let all = running.chain(self.lingering.iter().map(|(&id, &(_, place))| (id, place)));
        all.filter(|(_, place)| *place == Some(compartment)).map(|(id, _)| id).collect()
    }

    pub(super) fn pass_on(&mut self, id: CallId, request: Request) {
        let Some(taken) = self.calls.get_mut(&id) else { return };
        let ends =
            |signal| [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT].map(Signal::as_raw).contains(&signal);
        match (&taken.phase, request) {
            (Phase::Queued(_), Request::Signal(signal)) if ends(signal) => {
                self.answer(id, vec![Event::Ended(Status::Signalled(signal as u8))]);
            }
            (Phase::Queued(_), Request::Kill) => self.answer(id, vec![Event::Failed(never_ran())]),
            (Phase::Running, request) => {
                let place = taken.place;
                self.order(place, id, request);
            }
            (Phase::Ending(_), _) => {}
            (_, request) => {
                taken.held.extend((taken.held.len() < MAX_HELD || request == Request::Kill).then_some(request))
            }
        }
    }

    pub(super) fn kill(&mut self, id: CallId) {
        if let Some(taken) = self.calls.get_mut(&id).filter(|taken| !taken.is_killed) {
            taken.is_killed = true;
            taken.deadline = matches!(taken.phase, Phase::Running).then(|| Instant::now() + KILL_PATIENCE);
            self.pass_on(id, Request::Kill);
        }
    }

    /// For a client that has hung up.
    pub(super) fn abandon(&mut self, id: CallId) {
        if self.calls.get(&id).is_some_and(|taken| !taken.is_background) {
            self.kill(id);
        }
    }

    pub(super) fn kill_numbered(&mut self, number: u64) {
        let running = self.calls.iter().find(|(_, it)| it.number() == Some(number)).map(|(&id, it)| (id, it.place));
        let lingering = self.lingering.iter().find(|(_, call)| call.0 == number).map(|(&id, call)| (id, call.1));
        running.into_iter().for_each(|(id, _)| self.kill(id));
        running.or(lingering).into_iter().for_each(|(id, place)| self.order(place, id, Request::End(number)));
    }

    pub(super) fn keep_time(&mut self) -> io::Result<()> {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= Instant::now());
        // An order's own patience ends sooner than its call's, so this is a display that no longer answers.
        let is_stuck = |call: &&Taken| is_due(call.deadline) && (call.is_killed || call.picture.is_some());
        Vec::from_iter(self.calls.values().filter(is_stuck).filter_map(|call| call.place))
            .into_iter()
            .for_each(|it| self.close(it));
        if is_due(self.stop_at) || self.calls.values().any(|call| call.is_killed && is_due(call.deadline)) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let overdue: Vec<CallId> =
            self.calls.iter().filter(|(_, call)| is_due(call.deadline)).map(|(&id, _)| id).collect();
        for id in overdue {
            self.calls.entry(id).and_modify(|call| call.has_timed_out = true);
            self.kill(id);
        }
        Ok(())
    }

    /// What the supervisor at `place` says of a call.
    pub(super) fn hear_of(&mut self, place: Option<Compartment>, id: CallId, event: Event) {
        if event == Event::Gone && self.lingering.get(&id).is_some_and(|call| call.1 == place) {
            return self.lingering.remove(&id).into_iter().for_each(|call| self.scribe.take(0, Step::Gone(call.0)));
        }
        let is_its = |taken: &&mut Taken| matches!(taken.phase, Phase::Running) && taken.place == place;
        let Some(taken) = self.calls.get_mut(&id).filter(is_its) else { return };
        if let (Event::Output(stream, bytes), Some(tail)) = (&event, &mut taken.tail) {
            (*stream == Stream::Stdout || taken.picture.is_none()).then(|| tail.add(bytes));
        }
        match (event, &mut taken.output) {
            (Event::Output(Stream::Stderr, bytes), _) if let Some(picture) = &mut taken.picture => {
                picture.extend(bytes.iter().take((MAX_PICTURE + 1).saturating_sub(picture.len())));
                self.order(place, id, Request::OutputConsumed(bytes.len()));
            }
            (Event::Output(stream, bytes), Some(output)) => {
                // The call goes on, whether or not anyone will read this.
                let _ = output.write(stream, &bytes);
                self.order(place, id, Request::OutputConsumed(bytes.len()));
            }
            (Event::Started, Some(_)) => {
                taken.number().into_iter().for_each(|number| self.tell(id, &Event::Detached(number)));
            }
            (Event::Shell(state), None) => {
                // Only once, or each could add to what is carried.
                taken.started_with.take().into_iter().for_each(|before| self.carried.learn(&before, state.clone()));
            }
            (Event::Denied(sandtree_protocol::Denial::DeepPath), _) => {
                let message = "a path of more than 4,096 bytes or 256 names cannot be brought back, and is in no diff";
                let hint = "move it higher up now: it is lost when the sandbox stops";
                self.tell(id, &Event::Limited(Error::new("path_too_deep", message, hint)));
            }
            (Event::Usage(usage), _) => taken.usage = usage,
            (event @ (Event::Ended(_) | Event::Failed(_)), _) => self.end(id, event),
            (event @ (Event::Output(..) | Event::InputConsumed(_) | Event::Running(_)), _) => self.tell(id, &event),
            (event @ (Event::Suspended | Event::Denied(_)), _) => self.tell(id, &event),
            _ => {}
        }
    }

    fn end(&mut self, id: CallId, mut event: Event) {
        self.parts.limiter.catch_up(self.calls.get(&id).map(|taken| taken.began.elapsed()).unwrap_or_default());
        if self.parts.limiter.is_disk_passed() {
            // It is answered with the others, once no process is left to write.
            return;
        }
        if let Event::Failed(error) = &mut event
            && error.code == "cwd_missing"
            && self.calls.get(&id).is_some_and(|taken| taken.is_carried_cwd)
        {
            let root = self.sandbox.record.view.project.clone();
            error.hint = format!("the next call starts in {root}");
            self.carried.set_cwd(root);
        }
        let is_heard = self.calls.get(&id).is_some_and(|taken| taken.tail.is_some() && taken.logged.is_some());
        let notice = is_heard.then(|| super::loss::take_notice(self.sandbox)).flatten();
        self.reclaim_workspace().err().into_iter().chain(notice).for_each(|it| self.tell(id, &Event::Limited(it)));
        if let Some(events) = self.conclude(id, event) {
            self.answer(id, events);
        }
    }

    /// Has the end logged. Gives the last events at once where there is no log to wait for.
    fn conclude(&mut self, id: CallId, last: Event) -> Option<Vec<Event>> {
        let taken = self.calls.get_mut(&id)?;
        let last = if taken.has_timed_out { Event::Ended(Status::TimedOut) } else { last };
        let last = match (taken.tail.take(), last) {
            (Some(tail), Event::Ended(Status::Exited(1))) if taken.picture.is_some() => {
                Event::Failed(display::decode(tail.bytes()).err().unwrap_or_else(display::lost))
            }
            (tail, last) => {
                tail.filter(|_| taken.picture.is_none()).zip(taken.number()).inspect(|(tail, call)| tail.store(*call));
                last
            }
        };
        let picture = taken.picture.take().filter(|png| (1..=MAX_PICTURE).contains(&png.len()));
        let (screenshot, last) = match picture.map(|png| self.sandbox.log().store_screenshot(&png)).transpose() {
            Ok(screenshot) => (screenshot, last),
            Err(error) => (None, Event::Failed(error)),
        };
        let mut events = self.parts.limiter.judge(&taken.counters, last);
        events.splice(..0, screenshot.map(Event::Pictured));
        let denied = self.parts.egress.sum_up(&self.sandbox.name, taken.began.elapsed());
        let with_denied = |events: Vec<Event>| denied.into_iter().chain(events).collect();
        let Some(started) = taken.logged.clone() else { return Some(with_denied(events)) };
        let lingers = taken.usage.lingers;
        self.lingering.extend(lingers.then_some((id, (started.call, taken.place))));
        let ended = logged::ended(started, &events, taken.began.elapsed(), std::mem::take(&mut taken.usage));
        (taken.phase, taken.deadline, taken.is_killed) = (Phase::Ending(with_denied(events)), None, true);
        self.scribe
            .take(id, if taken.only_reads { Step::Reading(What::Call(ended)) } else { Step::End(ended, lingers) });
        None
    }

    /// Acts on each step that the log has finished.
    pub(super) fn follow_log(&mut self) {
        while let Some((id, outcome)) = self.scribe.advance() {
            match self.calls.get_mut(&id).map(|taken| &mut taken.phase) {
                Some(Phase::Ending(events)) => {
                    let events = logged::with_warning(std::mem::take(events), outcome);
                    self.answer(id, events);
                }
                Some(_) => self.launch(id, outcome.map(drop)),
                None => self
                    .tell(id, &outcome.and_then(|gap| gap.map_or(Ok(Event::Done), Err)).unwrap_or_else(Event::Failed)),
            }
        }
    }

    fn answer(&mut self, id: CallId, events: Vec<Event>) {
        let place = self.calls.remove(&id).and_then(|taken| taken.place);
        if self.is_idle() {
            // The client acts on this at once, so from here on the sandbox must neither look live nor take a call.
            self.is_closed = true;
            let _ = std::fs::remove_file(CONTROL);
            self.tell(id, &Event::Idle);
        }
        events.iter().for_each(|event| self.tell(id, event));
        let next = self.calls.iter().find(|(_, taken)| taken.takes_turns && taken.place == place).map(|(&id, _)| id);
        if let Some(id) = next.filter(|id| self.stop_at.is_none() && matches!(self.calls[id].phase, Phase::Queued(_))) {
            self.tell(id, &Event::Started);
            self.begin(id);
        }
    }

    /// For when the sandbox goes down. Gives each call's last events; those that are logged wait for the scribe.
    pub(super) fn conclude_all(&mut self, failure: &Error) -> Vec<(CallId, Vec<Event>)> {
        let mut lasts = Vec::new();
        for id in Vec::from_iter(self.calls.keys().copied()) {
            let unlogged = match self.calls[&id].phase {
                Phase::Queued(_) => Some(vec![Event::Failed(never_ran())]),
                Phase::Starting(_) | Phase::Running => self.conclude(id, Event::Failed(failure.clone())),
                Phase::Ending(_) => None,
            };
            match self.calls.remove(&id).map(|taken| taken.phase) {
                Some(Phase::Ending(events)) => lasts.push((id, events)),
                _ => lasts.extend(unlogged.map(|events| (id, events))),
            }
        }
        lasts
    }
}

fn never_ran() -> Error {
    Error::new("sandbox_lost", "the sandbox was stopped before the command's turn came", "it did not run; call again")
}
