//! The rules that a preset adds to a policy. A provider's hosts are opened only where the user has a key or a login for it.

use sandtree_error::{Error, Result};
use sandtree_policy::network::{Endpoint, Login, Secret, SecretSource, Target};
use sandtree_policy::{Rule, Source, Stated};

use crate::host::Found;
use crate::preset::{Api, Request};
use crate::url::{Elsewhere, elsewhere};
use crate::{Host, Preset, login};

/// A key's name, with its source unless the user has seen to it.
type Credential = (String, Option<SecretSource>);

impl Preset {
    fn login(&self, host: Host, file: &sandtree_files::RelPath, token: &str, expires: Option<&str>) -> SecretSource {
        let usual = || format!("log in to {} again on the host; sandboxes use the new login at once", self.program());
        let renew = self.data.renew.clone().unwrap_or_else(usual);
        let file = self.on_host(host, file).into();
        SecretSource::Login(Login { file, token: token.into(), expires: expires.map(Into::into), renew })
    }

    fn credentials(&self, host: Host, api: &Api) -> Result<Vec<Credential>> {
        let mut found = Vec::new();
        for name in api.keys.iter().map(|name| &name.0) {
            let is_stated = |stated: &Stated| {
                stated.origin.source > Source::Preset && matches!(&stated.rule, Rule::Secret(it) if it.name == *name)
            };
            let source = match self.variable(host, name)? {
                _ if host.rules.iter().any(is_stated) => continue,
                None => continue,
                Some((Found::Policy, _)) => None,
                Some((Found::Environment, _)) => Some(SecretSource::Variable(name.clone())),
                Some((Found::File(file, pointer), _)) => Some(self.login(host, &file, &pointer, None)),
            };
            found.push((name.clone(), source));
        }
        for own in &api.login {
            if self.read(host, &own.file.0)?.is_some_and(|real| login::token_in(&real, &own.token.0).is_some()) {
                let expires = own.expires.as_ref().map(|pointer| pointer.0.as_str());
                found.push((own.name.0.clone(), Some(self.login(host, &own.file.0, &own.token.0, expires))));
            }
        }
        Ok(found)
    }

    pub(crate) fn elsewhere(&self, host: Host, api: &Api) -> Result<Option<(Found, Elsewhere)>> {
        let Some(name) = api.url.as_ref().map(|name| &name.0) else { return Ok(None) };
        let invalid = |why| {
            let hint = "correct it, or give the hosts and keys yourself, with --agent none";
            Error::new("agent_settings_invalid", format!("{name}, which {} goes by, {why}", self.program()), hint)
        };
        self.variable(host, name)?.map(|(found, url)| Ok((found, elsewhere(&url).map_err(invalid)?))).transpose()
    }

    fn rules_of(&self, host: Host, api: &Api) -> Result<Vec<Rule>> {
        let (credentials, mut rules) = (self.credentials(host, api)?, Vec::new());
        let (targets, plaintext): (Vec<Target>, bool) = match self.elsewhere(host, api)?.zip(api.url.as_ref()) {
            // Inside, that URL is the user's to make work.
            Some(((Found::Policy, Elsewhere { url, .. }), name))
                if self.variable(host, &name.0)?.is_some_and(|(_, given)| given.trim() != url) =>
            {
                return Ok(rules);
            }
            Some(((_, Elsewhere { target, is_plaintext, rules: reaching, url }), name)) => {
                rules
                    .extend(reaching.into_iter().chain([Rule::Env(name.0.as_str().into(), Some(url.as_str().into()))]));
                (Vec::from_iter(target), is_plaintext)
            }
            None if credentials.is_empty() => return Ok(rules),
            None => {
                let list = |requests: &Vec<Request>| requests.iter().map(|request| request.0.clone()).collect();
                let (allow, deny): (Option<Vec<_>>, Vec<_>) = (api.allow.as_ref().map(list), list(&api.deny));
                let targets = Vec::from_iter(api.hosts.iter().map(|host| host.0.clone()));
                rules.extend(targets.iter().cloned().map(|target| match allow.is_none() && deny.is_empty() {
                    true => Rule::AllowHost(target),
                    false => {
                        Rule::Endpoint(Endpoint { allow: allow.clone(), deny: deny.clone(), ..Endpoint::new(target) })
                    }
                }));
                (targets, false)
            }
        };
        for (name, source) in credentials.into_iter().filter_map(|(name, source)| Some((name, source?))) {
            let secret = |target: &Target| Secret {
                name: name.clone(),
                target: target.clone(),
                source: source.clone(),
                plaintext,
            };
            rules.extend(targets.iter().map(secret).map(Rule::Secret));
        }
        Ok(rules)
    }

    /// Whatever a rule in `host` has settled stays so: the user's, the administrator's, and an earlier preset's.
    pub fn rules(&self, host: Host) -> Result<Vec<Stated>> {
        let mut wanted = Vec::new();
        for rule in &self.rules {
            wanted.push(match rule {
                Rule::Env(name, None) if std::env::var_os(name.as_os_str()).is_none() => continue,
                Rule::Env(name, Some(value)) if let Some(rest) = value.strip_prefix(b"~/") => {
                    let path = host.home.join(sandtree_files::ByteString::from(rest).as_path());
                    Rule::Env(name.clone(), Some(path.as_path().into()))
                }
                rule => rule.clone(),
            });
        }
        let mut rules: Vec<Stated> = Vec::new();
        let by_api = self.data.api.iter().map(|api| self.rules_of(host, api)).collect::<Result<Vec<_>>>()?;
        for batch in [wanted].into_iter().chain(by_api) {
            let settles = |other: &Stated, rule: &Rule| match (&other.rule, rule) {
                (Rule::Secret(other), Rule::Secret(own)) => other.name == own.name && other.source != own.source,
                // The ceiling's list of variables sets none.
                (Rule::Env(..), _) if other.origin.source == Source::Ceiling => false,
                (other, _) => other.competes_with(rule),
            };
            let others = || host.rules.iter().chain(&rules);
            let is_new = |rule: &Rule| {
                !others().any(|other| settles(other, rule))
                    && !rules.iter().any(|own| own.rule == *rule)
                    // Of two providers that name one key, the first has it.
                    && !matches!(rule, Rule::Secret(own) if rules.iter().any(|it| matches!(&it.rule, Rule::Secret(it) if it.name == own.name)))
            };
            let new = Vec::from_iter(batch.into_iter().filter(is_new).map(|rule| self.stated(rule)));
            rules.extend(new);
        }
        Ok(rules)
    }

    /// The names of all the keys and logins that it knows of.
    pub(crate) fn key_names(&self) -> impl Iterator<Item = &String> {
        let apis = self.data.api.iter();
        apis.flat_map(|api| api.keys.iter().chain(api.login.iter().map(|login| &login.name))).map(|name| &name.0)
    }
}
