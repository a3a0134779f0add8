//! Tells before an agent starts that it has no way to a model, and what to do about that.

use sandtree_error::{Error, Result};
use sandtree_policy::network::{Secret, SecretSource};
use sandtree_policy::{Policy, Rule, Source};

use crate::host::Found;
use crate::{Host, Preset, login};

pub struct Trouble {
    pub error: Error,
    /// Whether the agent is known to get no answer.
    pub is_certain: bool,
}

impl Preset {
    pub fn trouble(&self, host: Host, policy: &Policy) -> Result<Option<Trouble>> {
        let (names, program) = (self.secret_names(), self.program());
        let is_own = |name: &[u8]| names.iter().any(|(own, _)| own.as_bytes() == name);
        let failure = |secret: &Secret| match &secret.source {
            SecretSource::Login(login) => login::read(login).and_then(|token| token.require_fresh(login)).err(),
            _ => None,
        };
        let states =
            Vec::from_iter(policy.secrets().filter(|it| is_own(it.name.as_bytes())).map(|it| (it, failure(it))));
        let opened =
            || policy.rules().iter().filter(|it| it.rule.opens_network() && !matches!(it.rule, Rule::Resolve(_)));
        let has_other_way = opened().any(|stated| stated.origin.source != Source::Preset);
        let spare = states.iter().find(|(_, failure)| failure.is_none()).map(|(secret, _)| secret);
        if let Some(mut error) = states.iter().find_map(|(_, failure)| failure.clone()) {
            let is_preferred = self.data.prefers_login == Some(true);
            if let Some(key) = spare.filter(|key| is_preferred && matches!(key.source, SecretSource::Variable(_))) {
                error.hint += &format!("; or to use your key in its place, add --secret {key}");
            }
            return Ok(Some(Trouble { error, is_certain: !has_other_way && (is_preferred || spare.is_none()) }));
        }
        if let Some(error) = self.stated_loopback(host)? {
            return Ok(Some(Trouble { error, is_certain: false }));
        }
        let is_served = opened().any(|stated| self.stated(stated.rule.clone()).origin == stated.origin);
        if is_served || spare.is_some() || names.is_empty() {
            return Ok(None);
        }
        let keys = Vec::from_iter(self.data.api.iter().flat_map(|api| &api.keys).map(|name| name.0.as_str()));
        let log_in = self.data.log_in.clone().unwrap_or_else(|| format!("export one of {}", keys.join(", ")));
        let hint = format!("{log_in}; then start a new sandbox");
        let signs = self.data.keychain.iter().map(|sign| self.shows(host, sign)).collect::<Result<Vec<_>>>()?;
        if signs.contains(&true) && self.providers(host)?.iter().all(|provider| provider.credentials.is_empty()) {
            let message = format!("{program} seems to keep its login only in a keychain, which sandtree does not read");
            return Ok(Some(Trouble {
                error: Error::new("login_in_keychain", message, hint),
                is_certain: !has_other_way,
            }));
        }
        let error = Error::new("login_missing", format!("{program} has no key or login, so no host was opened"), hint);
        Ok((!has_other_way).then_some(Trouble { error, is_certain: false }))
    }

    fn stated_loopback(&self, host: Host) -> Result<Option<Error>> {
        let providers = self.providers(host)?;
        let name = providers.iter().find_map(|provider| match &provider.moved {
            Some((Found::Policy, moved)) if moved.is_renamed => provider.api.url.as_ref(),
            _ => None,
        });
        Ok(name.map(|name| {
            let message = format!("{} is set by `env`, so it names the sandbox's own loopback", name.0);
            Error::new("login_missing", message, "for a server on the host, export it instead")
        }))
    }
}
