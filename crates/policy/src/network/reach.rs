//! Decides each connection and request.
//!
//! A sandbox's own rules are one level, and each ancestor's and the administrator's are another. All levels must agree, so
//! a child is never wider than its parent is now, whatever it asked for and whenever the parent was narrowed.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::address::embedded;
use super::{Addresses, Class, Endpoint, Host, HostPattern, Ports, Request, Resolve, Secret, Target};
use crate::{Policy, Rule, Stated};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Level {
    allowed: Vec<Target>,
    denied: Vec<Target>,
    resolves: Vec<Resolve>,
    endpoints: Vec<Endpoint>,
    secrets: Vec<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reach {
    own: Level,
    ancestors: Vec<Level>,
    /// Only its endpoints count here. The rest has bounded the others' rules.
    ceiling: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No rule allows it.
    Unlisted,
    /// A rule denies it.
    Denied,
    /// No rule gives this address.
    Address(Class),
}

/// Loosest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Allowed,
    /// It breaks only rules that are in audit mode.
    Audited,
    Unlisted,
    Denied,
}

impl Level {
    fn of(rules: &[Stated]) -> Self {
        let mut level = Self::default();
        for stated in rules {
            match &stated.rule {
                Rule::AllowHost(target) => level.allowed.push(target.clone()),
                Rule::DenyHost(target) => level.denied.push(target.clone()),
                Rule::Resolve(resolve) => level.resolves.push(resolve.clone()),
                Rule::Endpoint(endpoint) => level.endpoints.push(endpoint.clone()),
                Rule::Secret(secret) => level.secrets.push(secret.clone()),
                _ => {}
            }
        }
        level
    }

    fn given(&self, host: &Host) -> impl Iterator<Item = Addresses> {
        let is_for = move |resolve: &&Resolve| matches!(host, Host::Name(_)) && resolve.host.matches(host);
        self.resolves.iter().filter(is_for).map(|resolve| resolve.to)
    }

    fn admit_address(&self, host: &Host, port: u16, address: IpAddr, class: Class) -> Result<(), Refusal> {
        let spellings = [address, embedded(address)].map(Host::Address);
        let lists = |targets: &[Target]| {
            let mut networks = targets.iter().filter(|target| matches!(target.host, HostPattern::Network(_)));
            networks.any(|target| spellings.iter().any(|address| target.matches(address, port)))
        };
        let given: Vec<Addresses> = self.given(host).collect();
        match () {
            () if lists(&self.denied) => Err(Refusal::Denied),
            () if given.iter().any(|given| given.network().contains(&address)) => Ok(()),
            () if given.is_empty() && (class == Class::Public || lists(&self.allowed)) => Ok(()),
            () => Err(Refusal::Address(class)),
        }
    }

    fn names_port(&self, host: &Host, port: u16) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.target.matches(host, port))
    }

    /// One that names no port also binds each other port of its host that has no endpoint of its own.
    fn endpoints(&self, host: &Host, port: u16) -> impl Iterator<Item = &Endpoint> {
        let is_named = self.names_port(host, port);
        let binds = move |target: &Target| target.ports.has(port) || (!is_named && target.ports == Ports::Web);
        self.endpoints.iter().filter(move |endpoint| binds(&endpoint.target) && endpoint.target.host.matches(host))
    }

    /// What several endpoints allow adds up, and a denial beats it. One in audit mode loosens none that enforces.
    fn judge(&self, host: &Host, port: u16, lineage: &[String], request: Option<&Request>) -> Judgement {
        // As ssh on port 22, beside rules for the host's web site.
        if request.is_none() && !self.names_port(host, port) {
            return Judgement::Allowed;
        }
        let verdict = |counts: &dyn Fn(&Endpoint) -> bool| {
            let all = || self.endpoints(host, port).filter(|endpoint| counts(endpoint));
            // What is not HTTP could be anything.
            let denies =
                |endpoint: &Endpoint| endpoint.deny.iter().any(|rule| request.is_none_or(|it| rule.denies(it)));
            let allows = |endpoint: &Endpoint| request.map_or(endpoint.allow.is_none(), |it| endpoint.allows(it));
            // An endpoint that only denies, or only names programs, adds nothing to another's list.
            let has_list = |endpoint: &&Endpoint| endpoint.allow.is_some();
            let is_listed = all().filter(has_list).any(|endpoint| endpoint.admits(lineage) && allows(endpoint));
            match () {
                () if all().any(denies) => Judgement::Denied,
                () if !is_listed && all().any(|endpoint| has_list(&endpoint)) => Judgement::Unlisted,
                () => Judgement::Allowed,
            }
        };
        match (verdict(&|endpoint| !endpoint.audit), verdict(&|_| true)) {
            (Judgement::Allowed, Judgement::Unlisted | Judgement::Denied) => Judgement::Audited,
            (enforced, _) => enforced,
        }
    }
}

impl Reach {
    pub fn new<'a>(own: &Policy, ancestors: impl IntoIterator<Item = &'a Policy>) -> Self {
        Self {
            own: Level::of(&own.rules),
            ancestors: ancestors.into_iter().map(|policy| Level::of(&policy.rules)).collect(),
            ceiling: Level::of(&own.ceiling),
        }
    }

    fn family(&self) -> impl Iterator<Item = &Level> {
        [&self.own].into_iter().chain(&self.ancestors)
    }

    fn levels(&self) -> impl Iterator<Item = &Level> {
        self.family().chain([&self.ceiling])
    }

    /// No connection to anything else is admitted.
    pub fn allowed(&self) -> &[Target] {
        &self.own.allowed
    }

    /// Whether all of `target` is allowed, but for the parts of it that are denied.
    pub fn admit_all(&self, target: &Target) -> Result<(), Refusal> {
        match () {
            () if self.family().any(|level| target.is_among(level.denied.iter())) => Err(Refusal::Denied),
            () if self.family().all(|level| target.is_among(level.allowed.iter())) => Ok(()),
            () => Err(Refusal::Unlisted),
        }
    }

    pub fn admit(&self, host: &Host, port: u16) -> Result<(), Refusal> {
        self.admit_all(&Target::of(host, port))
    }

    /// Whether `host` is allowed on any port.
    pub fn admit_name(&self, host: &Host) -> Result<(), Refusal> {
        let named = self.family().flat_map(|level| &level.allowed).filter(|target| target.host.matches(host));
        let parts = named.flat_map(|target| target.ports.split()).chain([Ports::Any]);
        let answers: Vec<_> = parts.map(|ports| self.admit_all(&Target { host: host.into(), ports })).collect();
        [Ok(()), Err(Refusal::Denied)].into_iter().find(|best| answers.contains(best)).unwrap_or(Err(Refusal::Unlisted))
    }

    /// The addresses to dial for `host` with no resolver asked. A pin that an ancestor has lost is lost here too.
    pub fn pinned(&self, host: &Host) -> Vec<IpAddr> {
        self.own
            .given(host)
            .filter(|own| self.ancestors.iter().all(|level| level.given(host).any(|theirs| theirs == *own)))
            .filter_map(|given| if let Addresses::Pinned(address) = given { Some(address) } else { None })
            .collect()
    }

    /// Whether a rule goes by the address of `host`, so that a proxy cannot be left to look it up.
    pub fn minds_address(&self, host: &Host) -> bool {
        let is_network = |target: &Target| matches!(target.host, HostPattern::Network(_));
        self.family().any(|level| level.given(host).next().is_some() || level.denied.iter().any(is_network))
    }

    /// For an address of `host`, once that is admitted. `own` are those of the host's interfaces.
    pub fn admit_address(&self, host: &Host, port: u16, address: IpAddr, own: &[IpAddr]) -> Result<(), Refusal> {
        let (address, class) = (address.to_canonical(), Class::of(address, own));
        self.family().try_for_each(|level| level.admit_address(host, port, address, class))
    }

    fn endpoints(&self, host: &Host, port: u16) -> impl Iterator<Item = &Endpoint> {
        self.levels().flat_map(move |level| level.endpoints(host, port))
    }

    pub fn minds_program(&self, host: &Host, port: u16) -> bool {
        self.endpoints(host, port).any(|endpoint| !endpoint.programs.is_empty())
    }

    /// `lineage` has the paths of the program that connects and of its ancestors. Where any endpoint of a level names
    /// programs, one of them must be among these, or an endpoint that lists requests must be open to all.
    pub fn admits_program(&self, host: &Host, port: u16, lineage: &[String]) -> bool {
        self.levels().all(|level| {
            level.endpoints(host, port).all(|endpoint| endpoint.programs.is_empty())
                || level.endpoints(host, port).any(|endpoint| endpoint.opens() && endpoint.admits(lineage))
        })
    }

    /// `request` is `None` for a connection that does not speak HTTP.
    pub fn judge(&self, host: &Host, port: u16, lineage: &[String], request: Option<&Request>) -> Judgement {
        self.levels().map(|level| level.judge(host, port, lineage, request)).max().unwrap_or(Judgement::Denied)
    }

    /// All that the sandbox has a placeholder for.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let is_inherited = |secret: &&Secret| {
            self.ancestors.iter().all(|level| level.secrets.iter().any(|theirs| secret.is_within(theirs)))
        };
        self.own.secrets.iter().filter(is_inherited)
    }

    pub fn secrets_for(&self, host: &Host, port: u16) -> impl Iterator<Item = &Secret> {
        self.secrets().filter(move |secret| secret.target.matches(host, port))
    }

    /// Whether TLS to this host is opened.
    pub fn inspects(&self, host: &Host, port: u16) -> bool {
        self.endpoints(host, port).any(Endpoint::has_request_rules) || self.secrets_for(host, port).next().is_some()
    }

    pub fn inspects_any(&self) -> bool {
        self.levels().flat_map(|level| &level.endpoints).any(Endpoint::has_request_rules)
            || !self.own.secrets.is_empty()
    }
}
