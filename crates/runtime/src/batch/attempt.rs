//! One attempt at a task, in a worker process: a fresh fork, its command and its check, and then its landing.

use std::borrow::Cow;
use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandtree_backends::site::{Member, POD};
use sandtree_batch::{Ending, Status, Task, Work};
use sandtree_error::Result;
use sandtree_files::{Progress, Quiet};
use sandtree_policy::BackendKind;
use sandtree_protocol::{Call, Channel, Program, Status as Exit};
use serde::{Deserialize, Serialize};

use super::board::Step;
use super::task_log::TaskLog;
use super::{Batch, Board, State, Then, now, seconds_of};
use crate::keeper::Lifetime;
use crate::tools::Client;
use crate::tools::running::{Running, cancelled};
use crate::{Aftermath, Connection, Creation, Force, ForkOptions, Record, Run, Sandbox};

/// From the conductor.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// With the container that it shares, if any.
    Go(Result<Option<Member>>),
    Abort,
    /// Its ending is in the results.
    Recorded,
}

/// To the conductor.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// From here on it heeds an abort, and need not be killed.
    Listening,
    Ended(Box<Ending>),
}

pub(super) struct Attempt<'a> {
    pub batch: &'a Batch<'a>,
    pub task: usize,
    /// Whether later tasks need its sandbox.
    pub is_needed: bool,
    pub log: TaskLog,
    channel: RefCell<Channel>,
    /// The same socket. It becomes readable only with an abort, or with the conductor's end.
    socket: OwnedFd,
    /// That of a dropped sandbox, whose keeper cleans up once it is closed.
    leftover: RefCell<Option<Connection>>,
}

pub(super) fn program(task: &Task, record: &Record) -> Result<Program> {
    match &task.work {
        Work::Script(script) => Ok(Program::Script(script.as_str().into())),
        Work::Argv(words) => Ok(Program::Argv(words.iter().map(|word| word.as_str().into()).collect())),
        Work::Goal(goal) => record.task(task.agent.as_deref(), goal),
    }
}

/// All that a worker does. It first waits for `delay`.
pub(super) fn work(
    batch: &Batch,
    board: &Board,
    (task, is_needed): (usize, bool),
    delay: Duration,
    socket: UnixStream,
) -> Option<()> {
    let (again, mut channel) = (socket.try_clone().ok()?, Channel::new(socket));
    let Order::Go(member) = channel.wait().ok()?? else { return None };
    std::thread::sleep(delay);
    let (row, file) = (&board.rows[task], batch.log_file(task));
    let fresh = Ending { attempts: row.attempts, started: Some(now()), ..Ending::new(&row.name, Status::Passed) };
    let mut ending = if let State::Landing(so_far) = &row.state { (**so_far).clone() } else { fresh };
    let log = match TaskLog::open(&file) {
        Ok(log) => log,
        Err(error) => {
            ending.break_off(error);
            channel.send(&Report::Ended(ending.into()));
            return channel.wait::<Order>().ok().map(drop);
        }
    };
    let (channel, leftover) = (channel.into(), RefCell::default());
    let attempt = Attempt { batch, task, is_needed, log, channel, socket: again.into(), leftover };
    ending.log = Some(file.display().to_string());
    let outcome = member.and_then(|member| {
        ending.container = member.as_ref().map(|member| member.name.clone());
        batch.project.member.replace(member);
        attempt.see_through(board, &mut ending)
    });
    attempt.conclude(ending, outcome)
}

impl<'a> Attempt<'a> {
    fn spec(&self) -> &Task {
        &self.batch.spec.tasks[self.task]
    }

    fn tell_conductor(&self, report: &Report) {
        let mut channel = self.channel.borrow_mut();
        channel.send(report);
        channel.flush();
    }

    /// Gives whether its sandbox holds work that is nowhere else.
    fn see_through(&self, board: &Board, ending: &mut Ending) -> Result<bool> {
        let (batch, row) = (self.batch, &board.rows[self.task]);
        if !matches!(row.state, State::Landing(_)) {
            (row.attempts > 1).then(|| self.log.say(format_args!("attempt {}", row.attempts)));
            let Some(sandbox) = self.make(board, ending)? else { return Ok(false) };
            let has_work = self.run(sandbox, ending)?;
            if !has_work || ending.status != Status::Passed || batch.spec.then == Then::Keep {
                return Ok(has_work);
            }
            batch.note(&Step::Landing { task: self.task, so_far: ending.clone().into() })?;
        }
        self.tell_conductor(&Report::Listening);
        self.land(&batch.project.sandbox(&batch.names[self.task])?, ending)
    }

    /// `None` where `ending` now says why there is none.
    fn make(&self, board: &Board, ending: &mut Ending) -> Result<Option<Sandbox<'a>>> {
        let (batch, name, tags) = (self.batch, &self.batch.names[self.task], self.batch.tags(Some(self.task)));
        batch.require_no_forks(self.task)?;
        batch.sandbox_of(self.task).map_or(Ok(()), |_| batch.project.discard(name, Force::Yes, self))?;
        if batch.is_apart(self.task) {
            let creation = Creation { policy: batch.policy_of(self.task)?, command: None, tags };
            batch.place_for(Some(self.task))?.map(|place| place.create(name, &creation, self).map(drop)).transpose()?;
            return batch.project.sandbox(name).map(Some);
        }
        let options =
            ForkOptions { wishes: batch.wishes_of(self.task)?, tags, is_task: true, ..ForkOptions::default() };
        match batch.start_of(self.task, board, self)? {
            Ok(start) => Ok(start.fork(std::slice::from_ref(name), &options, self)?.pop()),
            Err(why) => {
                ending.fail(Status::Conflict, why);
                Ok(None)
            }
        }
    }

    pub fn call(&self, program: Program) -> Call {
        Call { timeout: self.spec().timeout, ..self.batch.call(program) }
    }

    /// Sees a call through, with its output going to the log. Also gives the first limit or rule that it ran into.
    pub fn attend(&self, connection: &mut Connection, input: &[u8]) -> Result<(Exit, String)> {
        let (mut running, tap) =
            (Running::new(connection, Cow::Borrowed(input), 0), |bytes: &[u8]| self.log.write(bytes));
        running.tap = Some(&tap);
        let status = running.finish(self);
        running.denied.iter().for_each(|denial| self.log.say(denial));
        (status == Ok(Exit::TimedOut)).then(|| self.log.say("it ran out of time"));
        Ok((status?, running.denied.first().map(|denial| format!("; {}", denial.message)).unwrap_or_default()))
    }

    fn run(&self, sandbox: Sandbox, ending: &mut Ending) -> Result<bool> {
        let mut call = self.call(program(self.spec(), &sandbox.record)?);
        if let Some(cwd) = &self.spec().cwd {
            call.cwd = Some(call.cwd.unwrap_or_else(|| sandbox.project.root.clone().into()).join(cwd).into());
        }
        let call = sandbox.record.launching(&call, matches!(self.spec().work, Work::Argv(_))).into_owned();
        // The wait for a pod can be long, and heeds no abort but a kill.
        let may_wait = sandbox.backend_kind() == BackendKind::Kubernetes;
        (!may_wait).then(|| self.tell_conductor(&Report::Listening));
        let mut run = Run::start(sandbox, if self.is_needed { Lifetime::Kept } else { Lifetime::Undecided }, &call)?;
        may_wait.then(|| self.tell_conductor(&Report::Listening));
        ending.container = ending.container.take().or(std::fs::read_to_string(run.sandbox.folder.join(POD)).ok());
        let (status, why) = self.attend(&mut run.connection, &[])?;
        ending.exit_code = Some(status.exit_code());
        match (status, &self.spec().check) {
            (Exit::Exited(0), None) => {}
            (Exit::Exited(0), Some(script)) => {
                self.log.say("the check");
                run = run.go_on(&Call { program: Program::Script(script.as_str().into()), ..call })?;
                match self.attend(&mut run.connection, &[])? {
                    (Exit::Exited(0), _) => {}
                    (Exit::TimedOut, _) => ending.fail(Status::CheckFailed, "the check ran out of time"),
                    (status, why) => {
                        ending.fail(Status::CheckFailed, format!("the check exited with {}{why}", status.exit_code()))
                    }
                }
            }
            (Exit::TimedOut, _) => ending.fail(Status::TimedOut, "it ran out of time"),
            _ => ending.fail(Status::Failed, format!("it exited with {}{why}", status.exit_code())),
        }
        let (aftermath, connection) = run.finish(&Quiet)?;
        self.leftover.replace(connection);
        let Aftermath::Kept { report, changed_home } = aftermath else { return Ok(false) };
        ending.changes = report.changes.len() + report.conflicts.len() + report.held_back.len();
        Ok(changed_home
            || report.has_unmerged_work
            || report.ignored + report.barred + report.refused_artifacts.len() > 0)
    }

    fn conclude(self, mut ending: Ending, outcome: Result<bool>) -> Option<()> {
        let (project, name) = (self.batch.project, &self.batch.names[self.task]);
        let is_there = || self.batch.sandbox_of(self.task).is_some();
        // With its processes its container ends too, whose place the next task takes.
        is_there().then(|| project.stop(name));
        let has_work = outcome.unwrap_or_else(|error| {
            self.log.say(&error);
            ending.break_off(error);
            is_there() && project.discard(name, Force::No, &Quiet).is_err()
        });
        let has_work = is_there() && (has_work || project.descendants(name).is_ok_and(|forks| !forks.is_empty()));
        ending.sandbox = has_work.then(|| name.to_string());
        ending.seconds = seconds_of(&ending);
        let mut channel = self.channel.into_inner();
        channel.send(&Report::Ended(ending.into()));
        while !matches!(channel.wait().ok()??, Order::Recorded) {}
        if self.leftover.into_inner().map(drop).is_some() {
            // The keeper cleans up only when the machine is idle. The conductor counts those that have yet to.
            while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
        } else if !has_work && !self.is_needed && is_there() {
            let _ = project.discard(name, Force::Yes, &Quiet);
        }
        Some(())
    }
}

impl Client for Attempt<'_> {
    fn cancellation(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn progress(&self, _words: &dyn Fn() -> String) -> Option<Instant> {
        None
    }
}

impl Progress for Attempt<'_> {
    fn advance(&self, _activity: &'static str) {}

    fn tell(&self, line: &str) {
        self.log.say(line);
    }

    fn require_wanted(&self) -> Result<()> {
        let ready = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&Timespec::default()));
        if ready == Ok(1) { Err(cancelled()) } else { Ok(()) }
    }
}
