//! `exec --background`, and reading, waiting for and killing a call by its number.

use std::time::{Duration, Instant};

use sandtree_error::{Context, Error, Result};
use sandtree_log::{Ended, Reader, What};
use sandtree_protocol::{Call, Event, Request, Stream};

use crate::connection::hear;
use crate::output::Output;
use crate::{Connection, Sandbox};

const POLL: Duration = Duration::from_millis(10);

/// A call that has started, as the log tells of it.
pub struct Watched<'a> {
    sandbox: &'a Sandbox<'a>,
    number: u64,
    events: Reader,
    ended: Option<Ended>,
}

impl Sandbox<'_> {
    /// Gives the call's number once its program is running.
    pub fn call_in_background(&self, call: &Call) -> Result<u64> {
        let mut connection = self.call(&Call { is_background: true, terminal: None, ..call.clone() })?;
        loop {
            match hear(&mut connection.channel)? {
                Some(Event::Detached(number)) => return Ok(number),
                Some(Event::Failed(error) | Event::Limited(error)) => return Err(error),
                Some(Event::Ended(_)) | None => return Err(Connection::lost()),
                Some(_) => {}
            }
        }
    }

    pub fn watch(&self, number: u64) -> Result<Watched<'_>> {
        if number == 0 || self.log().head().is_none_or(|head| number > head.calls) {
            return Err(self.no_such_call(number));
        }
        Ok(Watched { sandbox: self, number, events: self.log().reader(0), ended: None })
    }

    /// The last 16 KiB that a command in the foreground wrote, unless it had a terminal or was a thousand calls ago.
    pub fn end_of_output(&self, number: u64) -> Vec<u8> {
        std::fs::read(crate::output::Tail::file(&self.folder, number)).unwrap_or_default()
    }

    pub(crate) fn no_such_call(&self, number: u64) -> Error {
        let message = format!("\"{}\" has had no call {number}", self.name);
        Error::new("call_not_found", message, format!("`sandtree log {}` lists them", self.name))
    }
}

impl Watched<'_> {
    fn has_processes(&self) -> Result<bool> {
        let exists = self.sandbox.reconcile_if_lost()?;
        Ok(exists && self.sandbox.log().head().is_some_and(|head| head.open.contains(&self.number)))
    }

    /// `None` while it runs.
    pub fn ended(&mut self) -> Result<Option<&Ended>> {
        let is_over = !self.has_processes()?;
        for event in self.events.by_ref().flatten() {
            if let What::Call(ended) = event.what
                && ended.started.call == self.number
            {
                self.ended = Some(ended);
            }
        }
        if is_over && self.ended.is_none() { Err(Connection::lost()) } else { Ok(self.ended.as_ref()) }
    }

    /// `None` where it is still running after `patience`.
    pub fn wait(&mut self, patience: Option<Duration>) -> Result<Option<&Ended>> {
        let began = Instant::now();
        while self.ended()?.is_none() && patience.is_none_or(|patience| began.elapsed() < patience) {
            std::thread::sleep(POLL);
        }
        Ok(self.ended.as_ref())
    }

    /// Returns when every process of the call is gone. Gives whether there were any.
    pub fn kill(&mut self) -> Result<bool> {
        let had_processes = self.has_processes()?;
        while self.has_processes()? {
            if let Some(mut keeper) = self.sandbox.project.try_connect(&self.sandbox.name)? {
                keeper.send(&Request::End(self.number));
                let _ = keeper.wait::<Event>();
            }
            std::thread::sleep(POLL);
        }
        Ok(had_processes)
    }

    /// Gives `show` the stored output, and with `follows` the rest until the call ends, for as long as it wants more.
    /// Gives whether some was no longer stored.
    pub fn read(&mut self, follows: bool, show: &mut dyn FnMut(Stream, &[u8]) -> Result<bool>) -> Result<bool> {
        let (number, name) = (self.number, &self.sandbox.name);
        let action = || format!("read the output of call {number}");
        let mut output = Output::open(&self.sandbox.folder, number).doing(action)?.ok_or_else(|| {
            let message =
                format!("call {number} of \"{name}\" did not run in the background, so its output was not stored");
            Error::new("output_not_stored", message, "`sandtree exec --background` stores it")
        })?;
        loop {
            let is_last = !follows || self.ended()?.is_some();
            while let Some((stream, bytes)) = output.read().doing(action)? {
                if !show(stream, &bytes)? {
                    return Ok(output.has_skipped);
                }
            }
            if is_last {
                return Ok(output.has_skipped);
            }
            std::thread::sleep(POLL);
        }
    }
}
