//! Tells before an agent starts that it has no way to a model, and what to do about that.

use sandtree_error::{Error, Result};
use sandtree_policy::network::{Secret, SecretSource};
use sandtree_policy::{Policy, Rule, Source};

use crate::{Host, Preset, login};

impl Preset {
    /// Why the agent would reach no model under `policy`. That is an error where the cause is known and the policy opens
    /// nothing else, and otherwise a note.
    pub fn require_login(&self, host: Host, policy: &Policy) -> Result<Option<String>> {
        let is_own = |name: &[u8]| self.key_names().any(|own| own.as_bytes() == name);
        let state = |secret: &Secret| match &secret.source {
            SecretSource::Login(login) => login::current(login).err(),
            _ => None,
        };
        let states = Vec::from_iter(policy.secrets().filter(|secret| is_own(secret.name.as_bytes())).map(state));
        let is_pointed =
            |name: &[u8]| self.data.api.iter().flat_map(|api| &api.url).any(|url| url.0.as_bytes() == name);
        let has_other_way = states.contains(&None)
            || policy.rules().iter().any(|stated| {
                stated.origin.source != Source::Preset
                    && stated.rule.opens_network()
                    && !matches!(stated.rule, Rule::Resolve(_))
            });
        let log_in = || {
            let keys = Vec::from_iter(self.data.api.iter().flat_map(|api| &api.keys).map(|name| name.0.as_str()));
            self.data.log_in.clone().unwrap_or_else(|| format!("export one of {}", keys.join(", ")))
        };
        let trouble = match states.iter().flatten().next() {
            Some(error) => error.clone(),
            None if !states.is_empty() || self.key_names().next().is_none() => return Ok(None),
            None if policy.variables().any(|(name, _)| is_own(name) || is_pointed(name)) => return Ok(None),
            None if self.has_keychain_login(host)? => {
                let message = format!(
                    "{} seems to keep its login only in a keychain, which sandtree does not read",
                    self.program()
                );
                Error::new("login_in_keychain", message, log_in())
            }
            None if has_other_way => return Ok(None),
            None => {
                return Ok(Some(format!(
                    "{} has no key or login, so no host was opened; {}",
                    self.program(),
                    log_in()
                )));
            }
        };
        if has_other_way { Ok(Some(format!("{}; {}", trouble.message, trouble.hint))) } else { Err(trouble) }
    }

    fn has_keychain_login(&self, host: Host) -> Result<bool> {
        for sign in &self.data.keychain {
            let fits = |value: serde_json::Value| sign.is.is_empty() || sign.is.iter().any(|wanted| value == **wanted);
            if self.field(host, sign)?.filter(|value| !value.is_null()).is_some_and(fits) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
