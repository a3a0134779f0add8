//! Keeps the log for the keeper, in order, and knows which calls have processes.
//!
//! Reading files can take seconds, so that is done by a process of its own, the recorder. It is started once the
//! workspace has been written to; until then the keeper writes the log itself. With `/shared`, it takes every step.

use std::collections::{BTreeSet, VecDeque};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal, WaitOptions};
use sandtree_error::{Context, Error, Result};
use sandtree_log::{Ended, Started, What};
use sandtree_protocol::{CallId, Channel};
use sandtree_sys::process::{Namespaces, fork};

use super::harvest;
use crate::Sandbox;
use crate::recording::{Entry, Recorder};

pub(super) enum Step {
    Start(Started),
    /// With whether the call leaves processes.
    End(Ended, bool),
    /// The start or the end of a call that only reads. No file is looked at, and no change is laid to it.
    Reading(What),
    /// The last process of this call has ended.
    Gone(u64),
    /// A client is about to write, and has paused the commands. No other step is taken until it has.
    Write,
    Wrote,
}

/// The client that waits for a step, with how that went and why the files are missing from it, if they are.
pub(super) type Outcome = (CallId, Result<Option<Error>>);

struct Sent {
    client: CallId,
    /// As JSON. `None` asks to reconcile.
    entry: String,
    is_second_try: bool,
}

pub(super) struct Scribe<'a> {
    sandbox: &'a Sandbox<'a>,
    lock: BorrowedFd<'a>,
    /// The number of the last call, once the log has been looked at.
    calls: Option<u64>,
    /// Whether the workspace's top layer was blank at every look so far.
    is_blank: bool,
    alive: BTreeSet<u64>,
    steps: VecDeque<(CallId, Step)>,
    writer: Option<CallId>,
    recorder: Option<(Pid, Channel)>,
    sent: Option<Sent>,
    outcomes: VecDeque<Outcome>,
}

impl<'a> Scribe<'a> {
    pub fn new(sandbox: &'a Sandbox<'a>, lock: BorrowedFd<'a>) -> Self {
        let (alive, steps, outcomes) = Default::default();
        let is_blank = !sandbox.shares() && sandbox.is_workspace_blank();
        Self { sandbox, lock, calls: None, is_blank, alive, steps, writer: None, recorder: None, sent: None, outcomes }
    }

    /// Gives the number of the last call. The first time, it has what a lost keeper left open ended.
    fn catch_up(&mut self) -> Result<u64> {
        if let Some(calls) = self.calls {
            return Ok(calls);
        }
        let head = self.sandbox.log().lock()?.head.clone();
        if self.sandbox.is_log_behind() {
            self.is_blank = false;
            self.send(0, &None);
        }
        Ok(*self.calls.insert(head.calls))
    }

    pub fn next_number(&mut self) -> Result<u64> {
        let number = self.catch_up()? + 1;
        Ok(*self.calls.insert(number))
    }

    pub fn take(&mut self, client: CallId, step: Step) {
        match self.catch_up() {
            Ok(_) => self.steps.push_back((client, step)),
            Err(error) => self.outcomes.push_back((client, Err(error))),
        }
    }

    /// For a client that has written, or has hung up.
    pub fn release(&mut self, client: CallId) {
        self.steps.retain(|(other, step)| *other != client || !matches!(step, Step::Write));
        if self.writer.take_if(|writer| *writer == client).is_some() {
            self.is_blank = false;
            self.steps.push_front((client, Step::Wrote));
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.steps.is_empty() && self.sent.is_none() && self.outcomes.is_empty()
    }

    /// What to poll while a step is with the recorder.
    pub fn awaited(&self) -> Option<&Channel> {
        self.recorder.as_ref().filter(|_| self.sent.is_some()).map(|(_, channel)| channel)
    }

    /// Does what can be done without waiting, up to the next step that is finished.
    pub fn advance(&mut self) -> Option<Outcome> {
        while self.outcomes.is_empty() && self.sent.is_none() && self.writer.is_none() {
            let (client, step) = self.steps.pop_front()?;
            self.writer = matches!(step, Step::Write).then_some(client);
            let entry = self.entry(step);
            self.is_blank = self.is_blank && (entry.carrier.is_none() || self.sandbox.is_workspace_blank());
            if self.is_blank || (entry.carrier.is_none() && !self.sandbox.shares()) {
                self.outcomes.push_back((client, Recorder::new(self.sandbox).write(entry, false)));
            } else {
                self.send(client, &Some(entry));
            }
        }
        self.outcomes.pop_front()
    }

    fn entry(&mut self, step: Step) -> Entry {
        let candidates = Vec::from_iter(self.alive.iter().copied());
        let changes = (!candidates.is_empty()).then(|| What::Changes { calls: candidates.clone() });
        let (carrier, then) = match step {
            Step::Start(started) => {
                self.alive.insert(started.call);
                (changes, Some(What::Start(started)))
            }
            Step::End(ended, lingers) => {
                self.alive.retain(|&call| lingers || call != ended.started.call);
                let end = Some(What::Call(ended));
                // A harvest reads files too.
                self.is_blank = self.is_blank && harvest::due_after(self.sandbox, end.as_ref()).is_none();
                (end, None)
            }
            Step::Reading(what) => (None, Some(what)),
            Step::Gone(call) => {
                self.alive.remove(&call);
                (changes, None)
            }
            Step::Write => (changes, None),
            Step::Wrote => (Some(What::Changes { calls: candidates.clone() }), None),
        };
        Entry { carrier, candidates, then, open: self.alive.iter().copied().collect() }
    }

    /// For a call whose start could not be written, and that therefore never runs.
    pub fn strike(&mut self, call: u64) {
        self.alive.remove(&call);
    }

    fn send(&mut self, client: CallId, entry: &Option<Entry>) {
        self.post(Sent { client, entry: serde_json::to_string(entry).unwrap_or_default(), is_second_try: false });
    }

    fn post(&mut self, sent: Sent) {
        match self.recorder.take().map_or_else(|| self.start_recorder(), Ok) {
            Ok((pid, mut channel)) => {
                channel.send(&sent.entry);
                channel.flush();
                (self.recorder, self.sent) = (Some((pid, channel)), Some(sent));
            }
            Err(error) => self.outcomes.push_back((sent.client, Err(error))),
        }
    }

    fn start_recorder(&self) -> Result<(Pid, Channel)> {
        let start = || {
            let ((ours, theirs), lock) = (UnixStream::pair()?, self.lock.try_clone_to_owned()?);
            let keep = [theirs.as_raw_fd(), lock.as_raw_fd(), self.sandbox.project.tree.as_fd().as_raw_fd()];
            let pid = fork(Namespaces::empty(), &keep, || record(self.sandbox, Channel::new(theirs), lock))?;
            std::io::Result::Ok((pid, Channel::new(ours)))
        };
        start().doing(|| "start the process that keeps the event log")
    }

    /// Reads the recorder's answer, waiting for it if told to.
    pub fn hear(&mut self, waits: bool) {
        let Some((pid, channel)) = &mut self.recorder else { return };
        channel.flush();
        let (is_there, answer) = if waits { (false, channel.wait()) } else { (channel.fill(), channel.take()) };
        match answer {
            Ok(Some(outcome)) => self.outcomes.extend(self.sent.take().map(|sent| (sent.client, outcome))),
            Ok(None) if is_there => {}
            _ => {
                super::reap(*pid, Some(Signal::KILL));
                self.recorder = None;
                match self.sent.take() {
                    Some(sent) if sent.is_second_try => self.outcomes.push_back((sent.client, Err(recorder_lost()))),
                    sent => sent.into_iter().for_each(|sent| self.post(Sent { is_second_try: true, ..sent })),
                }
            }
        }
    }

    /// For when no process is left. Takes all steps, and records what the last processes changed.
    pub fn finish(mut self) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        loop {
            self.writer.into_iter().for_each(|writer| self.release(writer));
            match self.advance() {
                Some(outcome) => outcomes.push(outcome),
                None if self.sent.is_some() => self.hear(true),
                None if self.writer.is_some() => {}
                None => match self.alive.first() {
                    Some(&call) => self.steps.push_back((0, Step::Gone(call))),
                    None => break,
                },
            }
        }
        // It lets go of the lock when it hears this. The kernel then takes its time over the rest.
        if let Some((pid, mut channel)) = self.recorder {
            let _ = rustix::net::shutdown(&channel, rustix::net::Shutdown::Write);
            let _ = channel.wait::<()>();
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG);
        }
        outcomes
    }
}

fn recorder_lost() -> Error {
    Error::new("log_failed", "the process that keeps the event log was killed", "a later event has what was changed")
}

/// The recorder's life. It holds the sandbox's lock for as long as it may write.
fn record(sandbox: &Sandbox, mut keeper: Channel, lock: OwnedFd) -> i32 {
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    let mut recorder = Recorder::new(sandbox);
    while let Ok(Some(entry)) = keeper.wait::<String>() {
        keeper.send(&match serde_json::from_str::<Option<Entry>>(&entry) {
            Ok(Some(entry)) => {
                let due = harvest::due_after(sandbox, entry.carrier.as_ref());
                recorder.write(entry, true).inspect(|_| due.into_iter().for_each(|reach| harvest::take(sandbox, reach)))
            }
            Ok(None) => recorder.reconcile().map(|()| None),
            Err(_) => Err(recorder_lost()),
        });
        keeper.flush();
        recorder.rest();
    }
    drop((lock, keeper));
    // Dropping its watches would take as long as exiting does.
    std::mem::forget(recorder);
    0
}
