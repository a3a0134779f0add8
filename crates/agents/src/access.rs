//! The rules that a preset adds to a policy. A provider's hosts are opened only where the user has a key or a login for it.

use sandtree_error::Result;
use sandtree_files::ByteString;
use sandtree_policy::network::{Endpoint, Secret, Target};
use sandtree_policy::{Rule, Source, Stated};

use crate::host::Found;
use crate::preset::Request;
use crate::provider::{Given, Provider};
use crate::{Host, Preset};

impl Provider<'_> {
    /// A gateway may pass anything on, so what is denied at the provider is denied there too.
    fn opening(&self, target: &Target) -> Rule {
        let list = |requests: &Vec<Request>| requests.iter().map(|request| request.0.clone()).collect::<Vec<_>>();
        let is_own = self.api.hosts.iter().any(|own| own.0.covers(target));
        match (self.api.allow.as_ref().filter(|_| is_own).map(list), list(&self.api.deny)) {
            (None, deny) if deny.is_empty() => Rule::AllowHost(target.clone()),
            (allow, deny) => Rule::Endpoint(Endpoint { allow, deny, ..Endpoint::new(target.clone()) }),
        }
    }

    fn rules(&self) -> Vec<Rule> {
        let variable = |name: &str, value: &str| Rule::Env(name.into(), Some(value.into()));
        let (mut rules, mut plaintext) = (Vec::new(), false);
        let targets = match self.moved.as_ref().zip(self.api.url.as_ref()) {
            // Inside, that is the sandbox's own loopback.
            Some(((Found::Policy, moved), _)) if moved.is_renamed => return rules,
            Some(((found, moved), name)) => {
                rules.extend(moved.rules.clone());
                rules.extend((*found == Found::Environment).then(|| variable(&name.0, &moved.url)));
                plaintext = moved.is_plaintext;
                Vec::from_iter(moved.target.clone())
            }
            None if self.credentials.iter().all(|it| matches!(it.given, Given::Sent)) => Vec::new(),
            None => self.api.hosts.iter().map(|host| host.0.clone()).collect(),
        };
        rules.extend(targets.iter().map(|target| self.opening(target)));
        for credential in &self.credentials {
            match &credential.given {
                Given::Dummy(value) if credential.found == Found::Environment => {
                    rules.push(variable(credential.key, value))
                }
                Given::Secret { name, source, .. } => rules.extend(targets.iter().map(|target| {
                    Rule::Secret(Secret {
                        name: name.clone(),
                        target: target.clone(),
                        source: source.clone(),
                        plaintext,
                    })
                })),
                _ => {}
            }
        }
        rules
    }
}

impl Preset {
    /// Whatever a rule in `host` has settled stays so: the user's, the administrator's, and an earlier preset's.
    pub fn rules(&self, host: Host) -> Result<Vec<Stated>> {
        let own = self.rules.iter().filter_map(|rule| match rule {
            Rule::Env(name, None) => std::env::var_os(name.as_os_str()).map(|_| rule.clone()),
            Rule::Env(name, Some(value)) if let Some(rest) = value.strip_prefix(b"~/") => {
                let path = host.home.join(ByteString::from(rest).as_path());
                Some(Rule::Env(name.clone(), Some(path.as_path().into())))
            }
            _ => Some(rule.clone()),
        });
        let settles = |other: &Stated, rule: &Rule| match (&other.rule, rule) {
            (Rule::Secret(other), Rule::Secret(own)) => other.name == own.name && other.source != own.source,
            // The ceiling's list of variables sets none.
            (Rule::Env(..), _) if other.origin.source == Source::Ceiling => false,
            (other, _) => other.competes_with(rule),
        };
        let mut rules: Vec<Stated> = Vec::new();
        for rule in own.chain(self.providers(host)?.iter().flat_map(Provider::rules)) {
            if !host.rules.iter().chain(&rules).any(|other| settles(other, &rule))
                && rules.iter().all(|had| had.rule != rule)
            {
                rules.push(self.stated(rule));
            }
        }
        Ok(rules)
    }
}
