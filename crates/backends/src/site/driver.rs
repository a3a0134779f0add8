//! A hosted service, through its driver: a program that makes one sandbox there, and gives a stream to a shell in it.
//!
//! The service is trusted to enforce what its driver declares. `docs/hosted.md` has the contract.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use sandtree_error::Result;
use sandtree_files::Digest;
use sandtree_policy::{Policy, Profile};
use serde::Deserialize;
use serde_json::{Value, json};

use super::abilities::refusal;
use super::{Outing, Site, roster};

const CONTRACT: u32 = 1;
const JOB: &str = "SANDTREE_JOB";
const OWNER: &str = "sandtree-owner";
const USUAL_DEADLINE: Duration = Duration::from_secs(3600);

/// For the shell there, which may have no home. Nobody shares its `/tmp`.
pub const PREAMBLE: &[u8] =
    b"[ -w \"$HOME\" ] || { export HOME=/tmp/.sandtree-home XDG_CACHE_HOME=; mkdir -p $HOME; }\n";

/// What a driver says of itself.
#[derive(Deserialize)]
pub struct Declaration {
    contract: u32,
    pub enforces: Vec<String>,
    pub tried_live: bool,
}

impl Site {
    fn job(&self, name: Option<&str>, owner: &str) -> Value {
        let options = BTreeMap::from_iter(self.backend.options.iter().cloned());
        json!({ "name": name, "labels": { OWNER: owner }, "options": options })
    }

    fn driver(&self, operation: &str, job: &Value) -> Command {
        let mut command = self.program();
        command.arg(operation).env(JOB, job.to_string());
        command
    }

    pub fn declaration(&self) -> Result<Declaration> {
        let action = "ask its driver what it enforces";
        let said = self.output(action, &mut self.driver("describe", &Value::Null))?;
        match serde_json::from_slice::<Declaration>(&said).map_err(|cause| self.failure(action, cause))? {
            declared if declared.contract == CONTRACT => Ok(declared),
            other => Err(self.failure(action, format!("it follows contract {}, and not {CONTRACT}", other.contract))),
        }
    }

    /// Fails unless the driver declares all that `policy` asks of the service.
    pub fn require_declared(&self, policy: &Policy) -> Result<()> {
        let (declared, limits) = (self.declaration()?, policy.limits());
        let is_open = policy.profile() == Profile::Cooperative;
        let asked = [
            (!is_open, "closed_network", "close a sandbox's network", "add --profile cooperative"),
            (is_open, "open_network", "leave a sandbox's network open", "use the profile confined"),
            (policy.image().is_some(), "images", "run an image of your choice", "add --image none"),
            (limits.memory.is_some(), "memory", "enforce a memory limit", "do without it"),
            (limits.cpus.is_some(), "cpus", "enforce a cpus limit", "do without it"),
        ];
        let lacks = |name: &str| !declared.enforces.iter().any(|own| own == name);
        let lacking = asked.into_iter().find(|(is_asked, name, ..)| *is_asked && lacks(name));
        lacking.map_or(Ok(()), |(_, _, what, hint)| Err(refusal(&self.backend, what, hint)))
    }

    pub(super) fn remove_hosted(&self, state: &Path, name: &str) -> Result<()> {
        let job = self.job(Some(name), &roster::owner(state)?);
        self.output(&format!("remove {name}"), &mut self.driver("remove", &job)).map(drop)
    }

    /// The names of the service's sandboxes that were made from `state`.
    pub(super) fn list_hosted(&self, state: &Path) -> Result<Vec<String>> {
        let (action, job) = ("list its sandboxes", self.job(None, &roster::owner(state)?));
        let said = self.output(action, &mut self.driver("list", &job))?;
        serde_json::from_slice(&said).map_err(|cause| self.failure(action, cause))
    }
}

/// The same for each start of one sandbox.
pub fn name_for(id: &str) -> String {
    format!("{}{id}", roster::PREFIX)
}

pub fn command(Outing { site, view, id, limits, state, environment, .. }: &Outing) -> Result<Command> {
    let terms = json!({
        "image": site.image.as_ref().map(ToString::to_string),
        "memory": limits.memory.map(|size| size.0),
        "cpus": limits.cpus.map(|cores| cores.0 as f64 / 1e3),
        "network": if view.is_cooperative { "open" } else { "closed" },
    });
    let mut job = site.job(Some(&name_for(id)), &roster::owner(state)?);
    job["labels"]["sandtree-sandbox"] = json!(id);
    job["labels"]["sandtree-terms"] = json!(Digest::of(terms.to_string().as_bytes()).short());
    job["seconds"] = json!(site.backend.deadline.map_or(USUAL_DEADLINE, Into::into).as_secs().max(1));
    terms.as_object().into_iter().flatten().for_each(|(key, value)| job[key] = value.clone());
    let mut command = site.program();
    command.arg("open").env_clear().envs(environment.iter().cloned()).env(JOB, job.to_string());
    Ok(command)
}
