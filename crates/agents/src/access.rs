//! The rules that a preset adds to a policy. A provider's hosts are opened only where the user has a key or a login for it.

use sandtree_error::{Error, Result};
use sandtree_policy::network::{Endpoint, Login, Secret, SecretSource, Target};
use sandtree_policy::{Policy, Rule, Source, Stated};

use crate::host::Found;
use crate::preset::{Api, Request};
use crate::url::{Elsewhere, elsewhere};
use crate::{Host, Preset, login};

/// A key's name, with its source unless the user has seen to it.
type Credential = (String, Option<SecretSource>);

impl Preset {
    fn login(&self, host: Host, file: &sandtree_files::RelPath, token: &str, expires: Option<&str>) -> SecretSource {
        let usual = || format!("log in to {} again on the host; sandboxes use the new login at once", self.program());
        let renew = self.stuff.renew.clone().unwrap_or_else(usual);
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
        let by_api = self.stuff.api.iter().map(|api| self.rules_of(host, api)).collect::<Result<Vec<_>>>()?;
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
        let apis = self.stuff.api.iter();
        apis.flat_map(|api| api.keys.iter().chain(api.login.iter().map(|login| &login.name))).map(|name| &name.0)
    }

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
            |name: &[u8]| self.stuff.api.iter().flat_map(|api| &api.url).any(|url| url.0.as_bytes() == name);
        let has_other_way = states.contains(&None)
            || policy.rules().iter().any(|stated| {
                stated.origin.source != Source::Preset
                    && stated.rule.opens_network()
                    && !matches!(stated.rule, Rule::Resolve(_))
            });
        let log_in = || {
            let keys = Vec::from_iter(self.stuff.api.iter().flat_map(|api| &api.keys).map(|name| name.0.as_str()));
            self.stuff.log_in.clone().unwrap_or_else(|| format!("export one of {}", keys.join(", ")))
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
        for sign in &self.stuff.keychain {
            let fits = |value: serde_json::Value| sign.is.is_empty() || sign.is.iter().any(|wanted| value == **wanted);
            if self.field(host, sign)?.filter(|value| !value.is_null()).is_some_and(fits) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
