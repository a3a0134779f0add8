//! What the user has for each of a preset's APIs: where it is, and the keys and logins that the agent would use there.
//!
//! What one agent has in its own files stays that agent's: it goes back into the copy, and into no common variable.

use sandtree_error::{Error, Result};
use sandtree_files::RelPath;
use sandtree_policy::network::{Login, SecretSource};
use sandtree_policy::{Rule, Source, Stated};

use crate::host::Found;
use crate::preset::{Api, LoginFile};
use crate::url::{Elsewhere, elsewhere};
use crate::{Host, Preset};

/// Local servers want some key, and get a word such as "ollama". As a secret, that would be masked in the model's replies.
pub(crate) const LONGEST_DUMMY: usize = 12;

pub(crate) struct Provider<'a> {
    pub api: &'a Api,
    pub moved: Option<(Found, Elsewhere)>,
    pub credentials: Vec<Credential<'a>>,
}

pub(crate) struct Credential<'a> {
    /// As the preset names it.
    pub key: &'a str,
    pub found: Found,
    pub given: Given<'a>,
}

pub(crate) enum Given<'a> {
    /// By a secret of the user's own, which names its host.
    Sent,
    /// The user passes the value in.
    Passed,
    Dummy(String),
    Secret {
        name: String,
        source: SecretSource,
        login: Option<&'a LoginFile>,
    },
}

fn is_dummy(value: &str) -> bool {
    value.len() <= LONGEST_DUMMY && value.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte))
}

impl Preset {
    /// Of the secret for a key that is in one of the agent's files.
    pub(crate) fn own_name(&self, key: &str) -> String {
        format!("{key}_OF_{}", self.name.to_uppercase().replace('-', "_"))
    }

    /// Each name that a secret of its own can have, with the preset's name for that key or login.
    pub(crate) fn secret_names(&self) -> Vec<(String, &str)> {
        let keys = self.data.api.iter().flat_map(|api| &api.keys).map(|key| key.0.as_str());
        let logins = self.data.api.iter().flat_map(|api| &api.login).map(|login| login.name.0.as_str());
        let keys = keys.flat_map(|key| [(self.own_name(key), key), (key.into(), key)]);
        keys.chain(logins.map(|name| (name.into(), name))).collect()
    }

    fn source(&self, host: Host, file: &RelPath, token: &str, expires: Option<&str>) -> SecretSource {
        let usual = || format!("log in to {} again on the host; sandboxes use the new login at once", self.program());
        let (file, renew) = (self.on_host(host, file).into(), self.data.renew.clone().unwrap_or_else(usual));
        SecretSource::Login(Login { file, token: token.into(), expires: expires.map(Into::into), renew })
    }

    fn key<'a>(&self, host: Host, key: &'a str, is_moved: bool) -> Result<Option<Credential<'a>>> {
        let is_stated = |stated: &Stated| {
            stated.origin.source > Source::Preset && matches!(&stated.rule, Rule::Secret(it) if it.name == key)
        };
        if host.rules.iter().any(is_stated) {
            return Ok(Some(Credential { key, found: Found::Policy, given: Given::Sent }));
        }
        let Some((found, value)) = self.variable(host, key)? else { return Ok(None) };
        let secret = |name, source| Given::Secret { name, source, login: None };
        let given = match &found {
            Found::Policy => Given::Passed,
            _ if is_moved && is_dummy(value.trim()) => Given::Dummy(value),
            Found::Environment => secret(key.into(), SecretSource::Variable(key.into())),
            Found::File(file, pointer) => secret(self.own_name(key), self.source(host, file, pointer, None)),
        };
        Ok(Some(Credential { key, found, given }))
    }

    fn login<'a>(&self, host: Host, own: &'a LoginFile) -> Result<Option<Credential<'a>>> {
        let (file, token, expires) = (&own.file.0, &own.token.0, own.expires.as_ref().map(|it| it.0.as_str()));
        let is_there =
            |real: serde_json::Value| real.pointer(token).and_then(|it| it.as_str()).is_some_and(|it| !it.is_empty());
        let is_chosen = own.chosen.as_ref().map(|sign| self.shows(host, sign)).transpose()?.unwrap_or(true);
        Ok((is_chosen && self.read(host, file)?.is_some_and(is_there)).then(|| Credential {
            key: &own.name.0,
            found: Found::File(file.clone(), token.clone()),
            given: Given::Secret {
                name: own.name.0.clone(),
                source: self.source(host, file, token, expires),
                login: Some(own),
            },
        }))
    }

    fn moved(&self, host: Host, api: &Api) -> Result<Option<(Found, Elsewhere)>> {
        let Some(name) = api.url.as_ref().map(|name| &name.0) else { return Ok(None) };
        let invalid = |why| {
            let hint = "correct it, or give the hosts and keys yourself, with --agent none";
            Error::new("agent_settings_invalid", format!("{name}, which {} goes by, {why}", self.program()), hint)
        };
        self.variable(host, name)?.map(|(found, url)| Ok((found, elsewhere(&url).map_err(invalid)?))).transpose()
    }

    pub(crate) fn providers(&self, host: Host) -> Result<Vec<Provider<'_>>> {
        let mut providers: Vec<Provider> = Vec::new();
        for api in &self.data.api {
            let moved = self.moved(host, api)?;
            // Of two APIs that name one key, the first has it.
            let is_free = |key: &&str| !providers.iter().flat_map(|it| &it.credentials).any(|had| had.key == *key);
            let keys = api.keys.iter().map(|key| key.0.as_str()).filter(is_free);
            let keys = keys.filter_map(|key| self.key(host, key, moved.is_some()).transpose());
            let credentials = keys.collect::<Result<_>>()?;
            providers.push(Provider { api, moved, credentials });
        }
        let spares_login = |provider: &Provider| {
            let is_first = |key: &str| provider.api.before_login.iter().any(|first| first.0 == key);
            provider.credentials.iter().any(|it| !matches!(it.given, Given::Secret { .. }) || is_first(it.key))
        };
        let spares_all = self.data.prefers_login == Some(true) && providers.iter().any(spares_login);
        for provider in providers.iter_mut().filter(|provider| !spares_all && !spares_login(provider)) {
            let logins = provider.api.login.iter().filter_map(|own| self.login(host, own).transpose());
            provider.credentials.extend(logins.collect::<Result<Vec<_>>>()?);
        }
        Ok(providers)
    }
}
