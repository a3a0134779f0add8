//! Runs a batch to its end: starts workers as the schedule and the pool allow, retries, aborts and records.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Signal, getpid};
use sandtree_batch::{ContainerId, Ending, Fault, Schedule, Status};
use sandtree_error::{Context, Error, Result};
use sandtree_files::Progress;
use sandtree_protocol::Waiting;
use sandtree_sys::signals::{Signals, is_ignored};

use super::aborts::ALL;
use super::attempt::{self, Order, Report};
use super::board::Step;
use super::child::Child;
use super::containers::Containers;
use super::{Batch, Board, State, now};
use crate::Force;
use crate::delegation::die_with;
use crate::tools::Client;

const TICK: Duration = Duration::from_millis(100);

/// The wait before a first retry, which then doubles up to six times.
const FIRST_DELAY: Duration = Duration::from_millis(500);

/// How many workers may still be cleaning up when another starts.
const MOST_LEAVING: usize = 8;

/// What may differ each time that a batch is conducted.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub parallel: Option<usize>,
    pub container_capacity: Option<u64>,
    pub max_containers: Option<u64>,
}

pub trait Watcher {
    /// Once for each task, and first for those that had ended before.
    fn ended(&mut self, ending: &Ending);

    /// About ten times a second.
    fn look(&mut self, board: &Board);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// For its container.
    Waiting,
    Preparing,
    Listening,
    /// It has reported its ending.
    Leaving,
}

struct Worker {
    child: Child,
    task: usize,
    seat: Option<ContainerId>,
    stage: Stage,
}

enum Source {
    Signals,
    Landlord(ContainerId),
    Worker(usize),
}

struct Conductor<'a> {
    batch: &'a Batch<'a>,
    board: Board,
    schedule: Schedule,
    containers: Containers<'a>,
    workers: Vec<Worker>,
    watcher: &'a mut dyn Watcher,
    /// How often each task has been retried.
    retried: BTreeMap<usize, usize>,
    aborted: BTreeSet<usize>,
    /// How much of the file of aborts has been heeded.
    heeded: usize,
    is_interrupted: bool,
}

/// For the set-up.
struct Onlooker<'a>(&'a Signals, &'a dyn Progress);

impl Client for Onlooker<'_> {
    fn cancellation(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn progress(&self, words: &dyn Fn() -> String) -> Option<Instant> {
        self.1.show(&format!("set-up: {:.60}", words()));
        None
    }
}

fn interruptions() -> Result<Signals> {
    let heeded = Vec::from_iter([Signal::INT, Signal::TERM, Signal::HUP].into_iter().filter(|&it| !is_ignored(it)));
    Signals::new(&heeded).doing(|| "watch for signals")
}

impl Batch<'_> {
    /// Runs the tasks that have not ended. After a signal, some still have not.
    pub fn conduct(&self, pace: Pace, watcher: &mut dyn Watcher, progress: &dyn Progress) -> Result<Board> {
        let _lock = self.lock()?;
        let (board, schedule) = self.take_up(pace.parallel.unwrap_or(self.spec.parallel))?;
        let is_unfinished = |task: &usize| matches!(board.rows[*task].state, State::Queued | State::Running { .. });
        (0..self.names.len()).filter(is_unfinished).try_for_each(|task| self.require_no_forks(task))?;
        self.note(&Step::Resumed)?;
        board.rows.iter().filter_map(super::Row::ending).for_each(|ending| watcher.ended(ending));
        let is_off = || self.is_called_off();
        let mut pending = Vec::from_iter((0..self.names.len()).filter(|&task| !schedule.has_ended(task)));
        if !pending.is_empty() && !is_off() {
            // Nothing is blocked yet, so a signal ends this process, and with it the set-up.
            let never = Signals::new(&[]).doing(|| "watch for signals")?;
            self.prepare(&Onlooker(&never, progress), &is_off, progress)
                .or_else(|it| if is_off() { Ok(()) } else { Err(it) })?;
            progress.show("");
        }
        pending.retain(|_| !is_off());
        let (containers, drain) = (Containers::new(self, pace, &pending, progress)?, self.drainer());
        let (workers, retried, aborted, heeded, is_interrupted) = Default::default();
        let mut conductor = Conductor {
            batch: self,
            board,
            schedule,
            containers,
            workers,
            watcher,
            retried,
            aborted,
            heeded,
            is_interrupted,
        };
        let outcome = conductor.run(&interruptions()?);
        let Conductor { board, schedule, containers, workers, .. } = conductor;
        workers.into_iter().for_each(|worker| worker.child.dismiss());
        drop(containers);
        outcome?;
        if schedule.is_over() {
            for task in
                (0..self.names.len()).filter(|&task| board.rows[task].ending().is_some_and(|it| it.sandbox.is_none()))
            {
                let unforked = self
                    .sandbox_of(task)
                    .filter(|it| self.project.descendants(&it.name).is_ok_and(|all| all.is_empty()));
                unforked.map_or(Ok(()), |it| self.project.discard(&it.name, Force::Yes, progress))?;
            }
            self.drop_bases(Force::No, progress)?;
        }
        drain();
        Ok(board)
    }
}

impl Conductor<'_> {
    fn run(&mut self, signals: &Signals) -> Result<()> {
        let mut due = Instant::now();
        loop {
            if due <= Instant::now() {
                due = Instant::now() + TICK;
                self.heed_aborts()?;
                self.board.catch_up()?;
                self.watcher.look(&self.board);
            }
            self.start_all()?;
            if self.workers.is_empty() && (self.schedule.is_over() || self.is_interrupted) {
                return Ok(());
            }
            let mut waiting = Waiting::default();
            waiting.add(signals.as_fd(), PollFlags::IN, Source::Signals);
            self.containers
                .channels()
                .for_each(|(id, it)| waiting.add(it.as_fd(), PollFlags::IN, Source::Landlord(id)));
            // The last first, so that the places of the others stay as they are when one is removed.
            for (at, worker) in self.workers.iter().enumerate().rev() {
                waiting.add(worker.child.channel.as_fd(), PollFlags::IN, Source::Worker(at));
            }
            for ready in waiting.until(Some(due)).doing(|| "wait for the tasks")? {
                match ready {
                    Source::Signals => {
                        self.is_interrupted = signals.take().is_some();
                        self.workers.iter_mut().for_each(Worker::abort);
                    }
                    Source::Landlord(id) => self.containers.hear(id),
                    Source::Worker(at) => self.hear(at)?,
                }
            }
        }
    }

    fn heed_aborts(&mut self) -> Result<()> {
        let (batch, all) = (self.batch, self.batch.aborts());
        let lines = all.get(self.heeded..).and_then(|new| new.rsplit_once('\n')).map_or("", |(whole, _)| whole);
        self.heeded += lines.len() + usize::from(!lines.is_empty());
        let named = BTreeSet::from_iter(lines.lines());
        let is_named = |task: &usize| named.contains(ALL) || named.contains(batch.names[*task].as_str());
        let tasks = Vec::from_iter((0..if named.is_empty() { 0 } else { batch.names.len() }).filter(is_named));
        self.aborted.extend(&tasks);
        // Dependents first, so that one which was asked for is aborted rather than skipped.
        let order =
            sandtree_batch::ancestry(tasks.iter().copied(), |task| &batch.spec.tasks[task].after).unwrap_or_default();
        for task in order.into_iter().rev().filter(is_named) {
            match self.workers.iter_mut().find(|worker| worker.task == task && worker.stage != Stage::Leaving) {
                Some(worker) => worker.abort(),
                // One that was landing has to find out whether it has landed.
                None if self.schedule.has_ended(task) || matches!(self.board.rows[task].state, State::Landing(_)) => {}
                None => self.end(task, self.unreported(task, Status::Aborted))?,
            }
        }
        Ok(())
    }

    /// For a task whose worker has said nothing.
    fn unreported(&self, task: usize, status: Status) -> Ending {
        let (row, log) = (&self.board.rows[task], self.batch.log_file(task));
        let (sandbox, log) =
            (self.batch.sandbox_of(task).map(|_| row.name.clone()), log.exists().then(|| log.display().to_string()));
        Ending { attempts: row.attempts, sandbox, log, ..Ending::new(&row.name, status) }
    }

    fn start_all(&mut self) -> Result<()> {
        while let Some(task) = self.schedule.next()
            && !self.is_interrupted
            && self.workers.len() <= self.schedule.running() + MOST_LEAVING
            && let Some(seat) = self.containers.seat(task)?
        {
            self.schedule.start(task);
            let container = self.containers.member(seat).and_then(|member| Some(member.ok()??.name));
            self.batch.note(&Step::Started { task, at: now(), container })?;
            self.board.catch_up()?;
            let (batch, board, conductor) = (self.batch, &self.board, getpid());
            let delay = self.retried.get(&task).map_or(Duration::ZERO, |count| FIRST_DELAY * (1 << (count - 1).min(6)));
            let which = (task, self.schedule.has_dependents(task));
            let work =
                |socket| die_with(conductor).is_ok() && attempt::work(batch, board, which, delay, socket).is_some();
            let child = Child::start(&batch.project.descriptors(), work)?;
            self.workers.push(Worker { child, task, seat, stage: Stage::Waiting });
            self.release_waiting();
        }
        self.release_waiting();
        Ok(())
    }

    fn release_waiting(&mut self) {
        for worker in self.workers.iter_mut().filter(|worker| worker.stage == Stage::Waiting) {
            if let Some(member) = self.containers.member(worker.seat) {
                worker.order(&Order::Go(member));
                worker.stage = Stage::Preparing;
            }
        }
    }

    fn hear(&mut self, at: usize) -> Result<()> {
        let is_there = self.workers[at].child.channel.fill();
        while let Ok(Some(report)) = self.workers[at].child.channel.take() {
            match report {
                Report::Listening => self.workers[at].stage = Stage::Listening,
                Report::Ended(ending) => self.conclude(at, *ending)?,
            }
        }
        if !is_there {
            self.workers[at].child.reap();
            let task = self.workers[at].task;
            if self.workers[at].stage != Stage::Leaving {
                self.batch.sandbox_of(task).map(|sandbox| self.batch.project.stop(&sandbox.name));
                let mut ending = self.unreported(task, Status::Error);
                ending.break_off(Error::new(
                    "worker_lost",
                    "the process that ran it was killed",
                    "see that the machine has memory to spare",
                ));
                self.conclude(at, ending)?;
            }
            self.workers.remove(at);
        }
        Ok(())
    }

    fn conclude(&mut self, at: usize, mut ending: Ending) -> Result<()> {
        let (&Worker { task, seat, .. }, spec) = (&self.workers[at], &self.batch.spec);
        self.workers[at].stage = Stage::Leaving;
        self.containers.leave(seat, ending.fault == Some(Fault::Engine));
        self.board.catch_up()?;
        let is_cut_short = matches!(ending.status, Status::Error | Status::Aborted);
        let has_passed = matches!(self.board.rows[task].state, State::Landing(_));
        let may_retry = ending.fault.is_some_and(|it| it != Fault::Task || (spec.retries_failures && !has_passed));
        let retried = self.retried.get(&task).copied().unwrap_or(0);
        if self.aborted.contains(&task) {
            is_cut_short.then(|| ending.abort());
        } else if (is_cut_short && self.is_interrupted) || (may_retry && retried < spec.retries) {
            self.retried.insert(task, retried + 1);
            self.schedule.retry(task);
            self.workers[at].child.hang_up();
            (!self.is_interrupted).then(|| self.batch.note(&Step::Queued { task })).transpose()?;
            return self.board.catch_up().map(drop);
        }
        self.end(task, ending).map(|()| self.workers[at].order(&Order::Recorded))
    }

    fn end(&mut self, task: usize, ending: Ending) -> Result<()> {
        let ended = self.batch.end(task, ending, &mut self.board, &mut self.schedule)?;
        ended
            .into_iter()
            .filter_map(|task| self.board.rows[task].ending())
            .for_each(|ending| self.watcher.ended(ending));
        Ok(())
    }
}

impl Worker {
    fn order(&mut self, order: &Order) {
        self.child.channel.send(order);
        self.child.channel.flush();
    }

    /// What it prepares is thrown away whole or not at all, so until its command starts it can simply be killed.
    fn abort(&mut self) {
        match self.stage {
            Stage::Waiting | Stage::Preparing => self.child.kill(),
            Stage::Listening => self.order(&Order::Abort),
            Stage::Leaving => {}
        }
    }
}
