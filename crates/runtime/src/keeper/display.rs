//! The keeper's side of a display: it starts each compartment on its first call, and outlives any of them.
//!
//! A compartment's supervisor is checked and distrusted as the sandbox's is, and is heard only on its own calls.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use sandtree_backends::Additions;
use sandtree_error::Result;
use sandtree_protocol::display::{Compartment, KEYMAPS, SOCKETS, lost};
use sandtree_protocol::{CallId, Channel, Event, Request, SETUP, Waiting};

use super::relay::Relay;
use crate::Sandbox;
use crate::display::{ANNOUNCEMENT, off};

/// How long a compartment has for its first message.
const PATIENCE: Duration = Duration::from_secs(30);

/// The compartments mount their own folders on these. The commands keep theirs, for an X server of their own.
pub fn furnish(sandbox: &Sandbox, additions: &mut Additions, work: &Path) {
    if sandbox.record.policy.has_display() {
        for (name, inside) in [("sockets", SOCKETS), ("keymaps", KEYMAPS)] {
            additions.add_route(&work.with_added_extension(name), Path::new(inside));
        }
        additions.add_file(&sandbox.record.objects.join(ANNOUNCEMENT), Vec::new());
    }
}

impl Relay<'_> {
    /// The stream to that compartment, if it is open, or else to the sandbox's own supervisor.
    pub(super) fn stream(&mut self, place: Option<Compartment>) -> Option<&mut Channel> {
        place.map_or(Some(&mut self.parts.supervisor), |compartment| self.compartments.get_mut(&compartment))
    }

    pub(super) fn require_open(&mut self, compartment: Compartment) -> Result<()> {
        if self.compartments.contains_key(&compartment) {
            return Ok(());
        }
        if !self.sandbox.record.policy.has_display() {
            return Err(off(&self.sandbox.name));
        }
        let mut stream = self.parts.launched.open(compartment, self.sandbox, self.lock)?;
        let report = match stream.wait_until::<(CallId, Event)>(Instant::now() + PATIENCE) {
            Ok(Some((SETUP, Event::Confined(report)))) => self.parts.gate.require_met(&self.sandbox.name, &report),
            Ok(Some((SETUP, Event::Failed(error)))) => Err(error),
            _ => Err(lost()),
        };
        report.inspect_err(|_| self.parts.launched.close(compartment))?;
        self.compartments.insert(compartment, stream);
        Ok(())
    }

    pub(super) fn hear_compartment(&mut self, compartment: Compartment) {
        let mut is_there = self.compartments.get_mut(&compartment).is_some_and(Channel::fill);
        while let Some(message) = self.compartments.get_mut(&compartment).and_then(|stream| stream.take().transpose()) {
            match message {
                Ok((id, event)) => self.hear_of(Some(compartment), id, event),
                Err(_) => (is_there, _) = (false, self.compartments.remove(&compartment)),
            }
        }
        if !is_there || self.is_flooded() {
            self.close(compartment);
        }
    }

    /// Kills all that is in it, and ends its calls.
    pub(super) fn close(&mut self, compartment: Compartment) {
        self.compartments.remove(&compartment);
        self.parts.launched.close(compartment);
        for id in self.calls_in(compartment) {
            self.hear_of(Some(compartment), id, Event::Gone);
            self.hear_of(Some(compartment), id, Event::Failed(lost()));
        }
    }

    pub(super) fn stop_compartments(&mut self) {
        self.compartments.values_mut().for_each(|stream| stream.send(&(SETUP, Request::Stop)));
    }

    /// Launched programs get the same time to end as the commands, though those may have gone sooner.
    pub(super) fn see_programs_out(&mut self) {
        while let Some(deadline) = self.stop_at.filter(|&at| Instant::now() < at)
            && let Some(stream) = self.compartments.get_mut(&Compartment::Programs)
        {
            let mut waiting = Waiting::default();
            stream.flush();
            waiting.add(stream.as_fd(), stream.interest(), ());
            let _ = waiting.until(Some(deadline));
            self.hear_compartment(Compartment::Programs);
        }
    }
}
