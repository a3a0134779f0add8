//! Pid 1 of a sandbox: starts each call's command, relays its input and output, and reaps.
//!
//! It runs with the same confinement as the commands, so nothing depends on its honesty. It ends when its stream to
//! the keeper does, and the kernel then kills everything else in the sandbox. Where it is not pid 1, its caller has made
//! it adopt orphans, and ends what it leaves.

mod account;
mod call;
mod collect;
mod command;
mod copy;
mod display;
mod files;
mod moved;
mod observe;
pub mod probe;
mod processes;
mod rename;
mod script;
mod stdio;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, WaitOptions, getpid};
use sandtree_error::{Context, Result};
use sandtree_protocol::{Call, CallId, Channel, Denial, Event, Leftovers, Program, Request, SETUP, Waiting};
use sandtree_sys::seccomp::Listener;
use sandtree_sys::signals::{self, Signals};

use crate::call::{Ready, Running};
pub use crate::command::shell_note;
pub use crate::moved::Moved;
pub use crate::observe::{observe, observe_with_routes};
pub use crate::processes::signal_descendants;
use crate::rename::RenameAid;

/// How often processes that are being killed are looked for again, in case they forked meanwhile.
const KILL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Source {
    Keeper,
    Rename,
    Call(CallId, Ready),
    Children,
}

struct Supervisor {
    keeper: Channel,
    children: Signals,
    renames: Option<RenameAid>,
    calls: BTreeMap<CallId, Running>,
    /// In a compartment, the process that drives the display.
    operator: Option<Pid>,
    /// A shepherd was killed, so processes may be left that belong to no call.
    has_strays: bool,
    /// A call has asked that the sandbox live on after it.
    stays: bool,
    is_stopping: bool,
}

/// Serves the keeper until it hangs up. `renames` is the listener of a filter that notifies on the rename calls.
pub fn serve(mut keeper: Channel, renames: Option<Listener>) -> io::Result<()> {
    signals::block_all()?;
    (1..=libc::SIGRTMAX()).for_each(signals::restore_default);
    let children = Signals::new(&[Signal::CHILD])?;
    keeper.send(&(SETUP, Event::Accepted));
    let renames = renames.map(RenameAid::new);
    let calls = BTreeMap::new();
    let mut supervisor = Supervisor {
        keeper,
        children,
        renames,
        calls,
        operator: None,
        has_strays: false,
        stays: false,
        is_stopping: false,
    };
    let mut has_rested = false;
    while supervisor.turn()? {
        if supervisor.stays && supervisor.calls.is_empty() && !std::mem::replace(&mut has_rested, true) {
            sandtree_sys::memory::shed_startup();
        }
    }
    Ok(())
}

impl Supervisor {
    fn turn(&mut self) -> io::Result<bool> {
        for source in self.wait()? {
            match source {
                Source::Keeper if !self.keeper.fill() => return Ok(false),
                Source::Keeper => {
                    while let Some((id, request)) = self.keeper.take()? {
                        self.obey(id, request);
                    }
                }
                Source::Rename => {
                    let denied = self.renames.as_mut().and_then(RenameAid::answer);
                    let call = self.calls.iter().find(|(_, call)| denied.is_some() && call.shepherd() == denied);
                    call.into_iter().for_each(|(id, _)| self.keeper.send(&(*id, Event::Denied(Denial::UserNamespace))));
                }
                Source::Call(id, ready) => self.calls.get_mut(&id).into_iter().for_each(|call| call.attend(ready)),
                Source::Children => self.reap(),
            }
        }
        if self.has_strays {
            self.has_strays = self.kill_strays();
        }
        self.calls.retain(|id, call| {
            call.advance(self.has_strays);
            call.take_events().for_each(|event| self.keeper.send(&(*id, event)));
            !call.is_over()
        });
        self.keeper.flush();
        Ok(!self.is_stopping || !self.calls.is_empty() || self.keeper.backlog() > 0)
    }

    fn wait(&self) -> io::Result<Vec<Source>> {
        let mut waiting = Waiting::default();
        waiting.add(self.keeper.as_fd(), self.keeper.interest(), Source::Keeper);
        if let Some(renames) = &self.renames {
            waiting.add(renames.as_fd(), PollFlags::IN, Source::Rename);
        }
        for (&id, call) in &self.calls {
            call.watch(|fd, interest, ready| waiting.add(fd, interest, Source::Call(id, ready)));
        }
        waiting.add(self.children.as_fd(), PollFlags::IN, Source::Children);
        let is_killing = self.has_strays || self.calls.values().any(Running::is_ending);
        waiting.until(is_killing.then(|| Instant::now() + KILL_INTERVAL))
    }

    fn obey(&mut self, id: CallId, request: Request) {
        match (request, self.calls.get_mut(&id)) {
            (Request::Stop, _) => {
                self.is_stopping = true;
                // Shepherds block both, and end when their last process has.
                [Signal::TERM, Signal::CONT]
                    .into_iter()
                    .for_each(|signal| _ = processes::signal_descendants(getpid(), &[], signal));
            }
            (Request::Start { mut call, .. }, None) => {
                moved::inward(&mut call);
                self.stays |= call.leftovers == Leftovers::Keep;
                if let Some(events) = files::answer_at_once(&call) {
                    return events.iter().for_each(|event| self.keeper.send(&(id, event)));
                }
                match self.prepare_for(&call).and_then(|()| Running::start(id, &call)) {
                    Ok(running) => drop(self.calls.insert(id, running)),
                    Err(error) => self.keeper.send(&(id, Event::Failed(error))),
                }
            }
            (request, Some(call)) => call.obey(request),
            (_, None) => {}
        }
    }

    fn prepare_for(&mut self, call: &Call) -> Result<()> {
        if let (Program::Display(_), Some(compartment), None) = (&call.program, call.compartment, self.operator) {
            self.operator = Some(display::start_operator(compartment).doing(|| "start the display")?);
        }
        Ok(())
    }

    fn reap(&mut self) {
        while self.children.take().is_some() {}
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if status.stopped() {
                // A command can stop a shepherd, as with `kill -STOP -1`, and that call would then never end.
                let _ = rustix::process::kill_process(pid, Signal::CONT);
            } else if let Some(call) = self.calls.values_mut().find(|call| call.shepherd() == Some(pid)) {
                call.shepherd_ended(status.as_raw());
                self.has_strays |= status.signaled();
            } else if self.operator.take_if(|operator| *operator == pid).is_some() {
                self.has_strays = true;
            } else if let Some(renames) = &mut self.renames {
                renames.worker_ended(pid);
            }
        }
    }

    /// Gives whether there were any.
    fn kill_strays(&self) -> bool {
        let mut own: Vec<Pid> = self.calls.values().filter_map(Running::shepherd).collect();
        own.extend(self.renames.iter().flat_map(RenameAid::workers).chain(self.operator));
        processes::signal_descendants(getpid(), &own, Signal::KILL)
    }
}
