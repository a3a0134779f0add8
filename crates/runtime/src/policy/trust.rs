//! Which project file the user trusts: its path, its hash, and what it granted when they saw it.

use std::fs;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, HostPath, durable, optional};
use sandtree_policy::{Rule, Source, Stated};
use serde::{Deserialize, Serialize};

use super::read;
use crate::Project;

const TRUSTED: &str = "trusted.json";

/// A project file that the user has accepted.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Trusted {
    pub file: HostPath,
    pub hash: Digest,
    /// With their real paths, since a link on the way can change while the file does not.
    grants: Vec<Rule>,
}

impl Project {
    fn pin_of(&self, bytes: &[u8], rules: &[Stated]) -> Trusted {
        // A port has no link to follow, and may have been chosen just now.
        let is_pinned = |rule: &Rule| rule.is_grant() && !matches!(rule, Rule::Publish(_));
        let grants = rules.iter().map(|stated| stated.rule.clone()).filter(is_pinned).collect();
        Trusted { file: self.policy_file().into(), hash: Digest::of(bytes), grants }
    }

    /// For the project's file, which has these `bytes` and `rules`. A pin that cannot be read trusts nothing.
    pub(super) fn is_trusted(&self, bytes: &[u8], rules: &[Stated]) -> bool {
        durable::load(&self.state.join(TRUSTED)).ok().flatten() == Some(self.pin_of(bytes, rules))
    }

    /// What the project's file grants, and the pin that accepts exactly the bytes that were read for that.
    pub fn grants(&self) -> Result<(Vec<Stated>, Trusted)> {
        let file = self.policy_file();
        let bytes = read(&file, Source::Project)?.ok_or_else(|| {
            Error::new("policy_missing", format!("there is no {}", file.display()), "without one, nothing needs trust")
        })?;
        let mut rules = self.rules_in(&file, &bytes, Source::Project)?;
        rules.retain(|stated| stated.rule.is_grant());
        let pin = self.pin_of(&bytes, &rules);
        Ok((rules, pin))
    }

    pub fn trust(&self, pin: &Trusted) -> Result<()> {
        self.make_state()?;
        durable::save(&self.state.join(TRUSTED), pin)
    }

    /// Gives whether a file was trusted.
    pub fn distrust(&self) -> Result<bool> {
        let remove = || fs::remove_file(self.state.join(TRUSTED)).and_then(|()| durable::sync_folder(&self.state));
        Ok(optional(remove()).doing(|| "take back the trust")?.is_some())
    }
}
