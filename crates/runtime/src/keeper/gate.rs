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
use crate::network::{is_being_amended, take_in_amendments};
use crate::sandbox::RECORD;

pub(super) struct Gate {
    demands: Demands,
    pub is_shut: bool,
}

/// Read again from the keeper's folder, so that the policy that the plan came from is not compared with itself.
fn stored_policy(sandbox: &Sandbox) -> Result<Policy> {
    #[derive(Deserialize)]
    struct Stored {
        policy: Policy,
    }
    let (folder, planned) = (&sandbox.folder, &sandbox.record.policy);
    // A throw-away sandbox may have no record on the disk.
    let Some(Stored { mut policy }) = durable::load(&folder.join(RECORD))? else { return Ok(planned.clone()) };
    take_in_amendments(folder, &mut policy)?;
    // Whoever is changing the rules for the network waits for this keeper, and then has it put them in force.
    if policy.version() != planned.version() && is_being_amended(folder) {
        policy.take_in(planned.amended());
    }
    Ok(policy)
}

impl Gate {
    pub fn shut(sandbox: &Sandbox, supervisor: &mut Channel, is_fenced_outside: bool) -> Result<Self> {
        supervisor.hold_back(true);
        let demands = Demands::of(&stored_policy(sandbox)?)?;
        Ok(Self { demands: if is_fenced_outside { demands.within_a_fence() } else { demands }, is_shut: true })
    }

    pub fn require_met(&self, name: &crate::Name, report: &Confinement) -> Result<()> {
        self.demands.require_met(name, report)
    }
}

impl Relay<'_> {
    /// For the supervisor's first message. `None` stands for one that is no report.
    pub(super) fn check_report(&mut self, report: Option<Confinement>) -> Result<()> {
        let name = &self.sandbox.name;
        let report = report.ok_or_else(|| not_in_force(name, "it did not report how it is confined"))?;
        self.parts.gate.require_met(name, &report)?;
        self.parts.gate.is_shut = false;
        // Until they are received, the mounts' descriptors count against one limit for all of the user's processes.
        self.parts.launched.workspace();
        self.parts.supervisor.hold_back(false);
        Ok(())
    }

    pub(super) fn tell_seals(&mut self, id: CallId) {
        // Pid 1 has reported this one. What has changed since is the proxy's to enforce.
        let mut policy = self.sandbox.record.policy.clone();
        let answer = match take_in_amendments(Path::new("."), &mut policy) {
            Ok(()) if self.parts.gate.is_shut || self.parts.egress.is_withheld => Event::Busy,
            Ok(()) => Event::Seals { own: policy.seal(), proxy: self.parts.egress.seal() },
            Err(error) => Event::Failed(error),
        };
        self.tell(id, &answer);
    }
}
