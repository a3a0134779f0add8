//! `policy verify`: probes a sandbox from inside, and judges each layer of its confinement on the host.
//!
//! It changes nothing in the sandbox, and reads, writes and connects to nothing but its own canaries.

mod canaries;
mod paths;
mod process;
mod rules;

use std::io::Read;
use std::time::Duration;

use sandtree_error::{Context, Error, Result};
use sandtree_policy::Seal;
use sandtree_protocol::probe::{Finding, Probe, read_findings};
use sandtree_protocol::{Call, Leftovers, Program, Status};
use serde::Serialize;

use self::canaries::Canaries;
use crate::Sandbox;
use crate::demands::Demands;
use crate::exchange::Exchange;
use crate::keeper::Purpose;

/// More than the findings for as many probes as one message can hold.
const MAX_FINDINGS: u64 = 64 << 20;

/// Probes take milliseconds, unless something inside holds them up.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct Verification {
    pub sandbox: String,
    /// If not, it was started for this.
    pub was_live: bool,
    /// Of the stored policy.
    pub policy: Seal,
    pub layers: Vec<Fence>,
    /// Whether every layer that the policy asks for is enforced.
    pub is_enforced: bool,
}

/// One layer of confinement.
#[derive(Serialize)]
pub struct Fence {
    pub name: &'static str,
    pub status: Enforcement,
    /// What the probes found, also where the policy does not ask for it.
    pub found: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    Enforced,
    NotEnforced,
    NotAsked,
}

impl Fence {
    /// `holes` has each way in which the layer could fail, and whether it did. `intact` is said where none did.
    fn new(name: &'static str, is_asked: bool, holes: &[(bool, &str)], intact: &str) -> Self {
        let holes: Vec<&str> = holes.iter().filter(|(is_open, _)| *is_open).map(|(_, words)| *words).collect();
        let status = match (is_asked, holes.is_empty()) {
            (false, _) => Enforcement::NotAsked,
            (true, true) => Enforcement::Enforced,
            (true, false) => Enforcement::NotEnforced,
        };
        Self { name, status, found: if holes.is_empty() { intact.into() } else { holes.join("; ") } }
    }
}

fn inconclusive(why: &str) -> Error {
    Error::new("verify_inconclusive", format!("cannot verify the sandbox: {why}"), "nothing is known yet; verify again")
}

impl Sandbox<'_> {
    /// A sandbox that was not live is started as for a command, and stops again afterwards.
    pub fn verify(&self) -> Result<Verification> {
        if let Some(site) = &self.record.view.site {
            let hint = "each start checks the confinement that its supervisor reports; `sandtree doctor` has the table";
            return Err(sandtree_backends::site::abilities::refusal(
                &site.backend,
                "be probed from this machine",
                hint,
            ));
        }
        let was_live = self.project.is_live(&self.name);
        // Before the canaries are made, so that a keeper that is forked here inherits no memory of them.
        let opened = self.open_for(Purpose::Calls)?;
        let demands = Demands::of(&self.record.policy)?;
        let canaries = Canaries::place(self)?;
        let mut layers = vec![canaries.files(self)?];
        layers.extend(paths::fences(self, &opened)?);
        layers.extend(paths::skills(self)?);
        layers.push(canaries.processes(self)?);
        let observed = process::observe(self)?;
        layers.extend(process::fences(&observed, &demands, opened.init)?);
        let is_apart = demands.is_network_apart(&observed);
        layers.extend([canaries.network(self, is_apart)?, canaries.sockets(self)?]);
        layers.extend(rules::fences(self, is_apart && demands.hosts_network.is_some())?);
        let is_enforced = layers.iter().all(|layer| layer.status != Enforcement::NotEnforced);
        Ok(Verification { sandbox: self.name.to_string(), was_live, policy: demands.seal, layers, is_enforced })
    }

    /// One finding for each probe. They are the supervisor's word.
    fn probe(&self, probes: &[Probe]) -> Result<Vec<Finding>> {
        let program = Program::Probe(probes.to_vec());
        let call = Call { carried: false, timeout: Some(PATIENCE), ..Call::new(program, Leftovers::End) };
        let (mut exchange, mut bytes) = (Exchange::from(self.call(&call)?), Vec::new());
        exchange.by_ref().take(MAX_FINDINGS).read_to_end(&mut bytes).doing(|| "hear from the probes")?;
        match (exchange.finish()?, read_findings(&bytes)) {
            ((Status::Exited(0), _), Ok(findings)) if findings.len() == probes.len() => Ok(findings),
            ((_, complaint), _) => Err(inconclusive(format!("its probes did not finish. {complaint}").trim_end())),
        }
    }
}
