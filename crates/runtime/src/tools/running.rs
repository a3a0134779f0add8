//! Sees calls through: feeds their input, keeps their output, and kills them when the client cancels.

use std::borrow::{BorrowMut, Cow};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use sandtree_error::{Context, Error, Result};
use sandtree_protocol::{CHUNK, Denial, Event, Request, Status, WINDOW, Waiting};

use super::Client;
use super::capture::Capture;
use crate::Connection;

/// More than a keeper sends.
const MAX_DENIED: usize = 16;

const LOOK_EVERY: Duration = Duration::from_millis(100);

type Tap<'a> = &'a dyn Fn(&[u8]);

pub(crate) struct Running<'a, C = Connection> {
    connection: C,
    input: Cow<'a, [u8]>,
    sent: usize,
    unconsumed: usize,
    is_cancelled: bool,
    /// The call whose end it waits for.
    behind: Option<u64>,
    pub(super) output: Capture,
    /// Gets all of the output.
    pub tap: Option<Tap<'a>>,
    /// In the sandbox's log.
    pub number: Option<u64>,
    pub screenshot: Option<sandtree_files::Digest>,
    /// The limits and rules that it ran into.
    pub denied: Vec<Error>,
    pub ending: Option<Result<Status>>,
}

pub(crate) fn cancelled() -> Error {
    Error::new("cancelled", "the call was cancelled", "its processes have been ended, and what it changed is kept")
}

/// Fails as soon as the call is cancelled.
pub(super) fn pause(client: &dyn Client, time: Duration) -> Result<()> {
    let mut waiting = Waiting::default();
    waiting.add(client.cancellation(), PollFlags::IN, ());
    if waiting.until(Some(Instant::now() + time)).is_ok_and(|ready| !ready.is_empty()) {
        Err(cancelled())
    } else {
        Ok(())
    }
}

impl<'a, C: BorrowMut<Connection>> Running<'a, C> {
    /// The command gets `input`, and then the end of it. `room` is how much of its output is kept.
    pub fn new(mut connection: C, input: Cow<'a, [u8]>, room: usize) -> Self {
        if input.is_empty() {
            connection.borrow_mut().channel.send(&Request::InputEnded);
        }
        Self::of_file_tool(connection, input, room)
    }

    /// A file tool knows how much it gets, so to tell it of no input would only wake it.
    pub fn of_file_tool(connection: C, input: Cow<'a, [u8]>, room: usize) -> Self {
        let (sent, unconsumed, is_cancelled, behind, number, denied, ending, screenshot) = Default::default();
        let output = Capture::new(room);
        Self {
            connection,
            input,
            sent,
            unconsumed,
            is_cancelled,
            behind,
            output,
            tap: None,
            number,
            screenshot,
            denied,
            ending,
        }
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Output(stream, bytes) => {
                self.output.add(stream, &bytes);
                self.tap.iter().for_each(|tap| tap(&bytes));
                self.connection.borrow_mut().channel.send(&Request::OutputConsumed(bytes.len()));
            }
            Event::InputConsumed(count) => self.unconsumed = self.unconsumed.saturating_sub(count),
            Event::Idle => self.connection.borrow_mut().is_idle = true,
            Event::Queued(call) => self.behind = Some(call),
            Event::Numbered(number) => (self.number, self.behind) = (Some(number), None),
            Event::Pictured(hash) => self.screenshot = Some(hash),
            Event::Limited(hit) if self.denied.len() < MAX_DENIED => self.denied.push(hit),
            Event::Denied(Denial::UserNamespace) if self.denied.is_empty() => {
                let message = "a program tried to make a sandbox of its own";
                self.denied.push(Error::new("nested_denied", message, "the operator can allow that with --nested"));
            }
            Event::Ended(_) | Event::Failed(_) if self.is_cancelled => self.ending = Some(Err(cancelled())),
            Event::Ended(status) => self.ending = Some(Ok(status)),
            Event::Failed(error) => self.ending = Some(Err(error)),
            _ => {}
        }
    }

    /// Does all that needs no waiting.
    fn step(&mut self) {
        while self.ending.is_none() {
            match self.connection.borrow_mut().channel.take() {
                Ok(Some(event)) => self.hear(event),
                Ok(None) => break,
                Err(_) => self.ending = Some(Err(Connection::lost())),
            }
        }
        let channel = &mut self.connection.borrow_mut().channel;
        while self.ending.is_none() && self.sent < self.input.len() && self.unconsumed < WINDOW {
            let chunk = &self.input[self.sent..self.input.len().min(self.sent + CHUNK)];
            channel.send(&Request::Input(chunk.into()));
            (self.sent, self.unconsumed) = (self.sent + chunk.len(), self.unconsumed + chunk.len());
            (self.sent == self.input.len()).then(|| channel.send(&Request::InputEnded));
        }
        self.ending.is_none().then(|| channel.flush());
    }

    pub fn last_line(&self) -> String {
        self.output.last_line()
    }

    fn cancel(&mut self) {
        self.connection.borrow_mut().channel.send(&Request::Kill);
        self.is_cancelled = true;
    }

    /// Returns when one of `all` has ended, or at `deadline`. After a cancellation each is killed, and still has to be waited for.
    pub fn wait_for_any(
        all: &mut [&mut Self],
        client: &dyn Client,
        deadline: Option<Instant>,
        words: impl Fn(&[&mut Self]) -> String,
    ) -> Result<()> {
        loop {
            all.iter_mut().for_each(|running| running.step());
            if all.iter().any(|running| running.ending.is_some()) || deadline.is_some_and(|at| at <= Instant::now()) {
                return Ok(());
            }
            let again = client.progress(&|| words(all));
            let mut waiting = Waiting::default();
            for (at, running) in all.iter().enumerate() {
                let channel = &running.connection.borrow().channel;
                waiting.add(channel.as_fd(), channel.interest(), Some(at));
            }
            if all.iter().any(|running| !running.is_cancelled) {
                waiting.add(client.cancellation(), PollFlags::IN, None);
            }
            for ready in waiting.until(again.into_iter().chain(deadline).min()).doing(|| "wait for the sandbox")? {
                match ready {
                    Some(at) if all[at].connection.borrow_mut().channel.fill() => {}
                    Some(at) => {
                        all[at].step();
                        all[at].ending.get_or_insert_with(|| Err(Connection::lost()));
                    }
                    None => all.iter_mut().for_each(|running| running.cancel()),
                }
            }
        }
    }

    pub fn finish(&mut self, client: &dyn Client) -> Result<Status> {
        self.finish_unless(client, None)
    }

    /// It is also cancelled once `is_off` says so.
    pub fn finish_unless(&mut self, client: &dyn Client, is_off: Option<&dyn Fn() -> bool>) -> Result<Status> {
        let words = |running: &Self| match running.behind {
            Some(call) => format!("waiting for call {call}"),
            None => running.output.last_line(),
        };
        while self.ending.is_none() {
            Self::wait_for_any(&mut [self], client, is_off.map(|_| Instant::now() + LOOK_EVERY), |all| words(all[0]))?;
            is_off.is_some_and(|is_off| is_off()).then(|| self.cancel());
        }
        self.ending.clone().unwrap_or_else(|| Err(Connection::lost()))
    }
}
