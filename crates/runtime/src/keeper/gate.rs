//! The check before the first command. Nothing is written to the supervisor until its report has met the stored policy.
//!
//! The report comes before any of the sandbox's own code has run, which is why it is believed.

use std::path::Path;

use sandtree_error::Result;
use sandtree_files::durable;
use sandtree_policy::Policy;
use sandtree_protocol::{CallId, Channel, Confinement, Event};
use serde::Deserialize;

use super::relay::Relay;
use crate::Sandbox;
use crate::demands::{Demands, not_in_force};
use crate::sandbox::RECORD;

pub(super) struct Gate {
    demands: Demands,
    /// The report that opened it.
    passed: Option<Confinement>,
}

/// Read again from the keeper's folder, so that the policy that the plan came from is not compared with itself.
fn stored_policy() -> Result<Option<Policy>> {
    #[derive(Deserialize)]
    struct Stored {
        policy: Policy,
    }
    Ok(durable::load::<Stored>(Path::new(RECORD))?.map(|stored| stored.policy))
}

impl Gate {
    pub fn shut(sandbox: &Sandbox, supervisor: &mut Channel) -> Result<Self> {
        supervisor.hold_back(true);
        // A throw-away sandbox may have no record on the disk.
        let demands = Demands::of(stored_policy()?.as_ref().unwrap_or(&sandbox.record.policy))?;
        Ok(Self { demands, passed: None })
    }

    pub fn is_shut(&self) -> bool {
        self.passed.is_none()
    }
}

impl Relay<'_> {
    /// For the supervisor's first message. `None` stands for one that is no report.
    pub(super) fn check_report(&mut self, report: Option<Confinement>) -> Result<()> {
        let name = &self.sandbox.name;
        let report = report.ok_or_else(|| not_in_force(name, "it did not report how it is confined"))?;
        self.parts.gate.demands.require_met(name, &report)?;
        self.parts.gate.passed = Some(report);
        self.parts.supervisor.hold_back(false);
        Ok(())
    }

    pub(super) fn repeat_report(&mut self, id: CallId) {
        self.tell(id, &self.parts.gate.passed.map_or(Event::Busy, Event::Confined));
    }
}
