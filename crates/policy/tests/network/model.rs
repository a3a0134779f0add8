//! Random rules from a small world, and what each means there, worked out from its text and from tables.

use std::path::Path;

use fastrand::Rng;
use sandtree_policy::network::{Endpoint, RequestRule};
use sandtree_policy::{Anchors, Places, Rule, Source, Stated, parse};

use super::pick;

pub const HOSTS: &[&str] = &["a.test", "x.a.test", "y.x.a.test", "b.test", "10.0.0.1", "93.184.216.1"];
pub const PORTS: &[u16] = &[22, 80, 443];
pub const ADDRESSES: &[&str] = &["10.0.0.1", "10.1.0.1", "93.184.216.1", "93.184.216.2"];
pub const PROGRAMS: &[&str] = &["/bin/curl", "/bin/git", "/opt/node"];
pub const REQUESTS: &[(&str, &str)] = &[("GET", "/r/a"), ("GET", "/s"), ("POST", "/r/a"), ("DELETE", "/r/b")];

const NAMES: &[&str] = &["a.test", "a.test", "x.a.test", "b.test", "*.a.test", "+.a.test", "*.test"];
const NETWORKS: &[&str] = &["10.0.0.0/8", "10.0.0.0/16", "93.184.216.0/24", "10.0.0.1", "93.184.216.1"];

/// Each with the `REQUESTS` that it matches.
const RULES: &[(&str, [bool; 4])] = &[
    ("full", [true, true, true, true]),
    ("read-only", [true, true, false, false]),
    ("read-write", [true, true, true, false]),
    ("GET /r/**", [true, false, false, false]),
    ("* /r/*", [true, false, true, true]),
    ("DELETE,POST /r/b", [false, false, false, true]),
];

/// `pattern` and `host` are in their plain spellings.
pub fn is_host(pattern: &str, host: &str) -> bool {
    let [wanted, labels] = [pattern, host].map(|text| Vec::from_iter(text.split(['.', '/'])));
    match wanted[..] {
        ["*"] => true,
        ["*", ..] => labels.len() >= wanted.len() && labels.ends_with(&wanted[1..]),
        ["+", ..] => labels.len() == wanted.len() && labels.ends_with(&wanted[1..]),
        [.., bits] if pattern.contains('/') => labels.starts_with(&wanted[..bits.parse::<usize>().unwrap() / 8]),
        _ => pattern == host,
    }
}

pub fn matches(target: &str, host: &str, port: u16) -> bool {
    match target.split_once(':') {
        Some((pattern, ports)) => is_host(pattern, host) && (ports == "*" || ports == port.to_string()),
        None => is_host(target, host) && (port == 80 || port == 443),
    }
}

pub fn places() -> Places<'static> {
    let private = ["/h/state", "/h/config"].map(Path::new);
    Places { project: Path::new("/w"), home: Path::new("/h"), private, ceiling: Path::new("/etc/s") }
}

pub fn read(text: &str, source: Source) -> Vec<Stated> {
    let anchors = Anchors { home: Path::new("/h"), project: Path::new("/w"), base: Path::new("/w") };
    parse(Path::new("p"), text.as_bytes(), source, &anchors).unwrap()
}

/// One line of a policy file, for one of `keys`.
pub fn line(random: &mut Rng, keys: &[&str]) -> String {
    let (key, name, port) =
        (pick(random, keys), pick(random, NAMES), pick(random, &["", "", ":443", ":443", ":22", ":*"]));
    let value = match key {
        "resolve" => format!("'{name}={}'", pick(random, NETWORKS)),
        "secret" => {
            let (secret, source) = (pick(random, &["K", "K", "L"]), pick(random, &["", "", "", ", plaintext = true"]));
            format!("{{ name = '{secret}', host = '{name}{port}'{source} }}")
        }
        "endpoint" => {
            let fields = [
                format!(", allow = '{}'", pick(random, RULES).0),
                format!(", deny = '{}'", pick(random, &RULES[3..]).0),
                format!(", programs = '{}'", pick(random, &["/bin/curl", "/bin/git", "/bin/*"])),
            ];
            let (kept, audit) = (pick(random, &[1, 1, 1, 2, 3, 4, 5, 7]), random.u8(..4) == 0);
            let fields = String::from_iter((0..3).filter(|at| kept >> at & 1 == 1).map(|at| &*fields[at]));
            format!("{{ host = '{name}{port}', audit = {audit}{fields} }}")
        }
        _ if random.u8(..5) == 0 => format!("'{}{port}'", pick(random, NETWORKS)),
        _ => format!("'{name}{port}'"),
    };
    format!("{key} = {value}")
}

pub fn has_request(rules: &[RequestRule], request: usize) -> bool {
    rules.iter().any(|rule| RULES.iter().find(|(text, _)| *text == rule.to_string()).unwrap().1[request])
}

pub fn names_program(endpoint: &Endpoint, program: &str) -> bool {
    endpoint.programs.iter().any(|own| own.strip_suffix('*').map_or(own == program, |top| program.starts_with(top)))
}

/// What one sandbox's own rules, or the ceiling's, say of one host and port.
pub struct Verdict<'a> {
    pub is_listed: bool,
    pub is_denied: bool,
    /// The addresses and networks that `resolve` gives.
    pub given: Vec<String>,
    pub endpoints: Vec<&'a Endpoint>,
    /// Each name, with whether it may go without TLS.
    pub secrets: Vec<(&'a str, bool)>,
    rules: &'a [Stated],
    port: u16,
}

impl<'a> Verdict<'a> {
    pub fn of(rules: &'a [Stated], host: &str, port: u16) -> Self {
        let (given, endpoints, secrets) = Default::default();
        let mut verdict = Self { is_listed: false, is_denied: false, given, endpoints, secrets, rules, port };
        let has = |target: &dyn ToString| matches(&target.to_string(), host, port);
        for stated in rules {
            match &stated.rule {
                Rule::AllowHost(target) => verdict.is_listed |= has(target),
                Rule::DenyHost(target) => verdict.is_denied |= has(target),
                Rule::Endpoint(endpoint) if has(&endpoint.target) => verdict.endpoints.push(endpoint),
                Rule::Secret(secret) if has(&secret.target) => verdict.secrets.push((&secret.name, secret.plaintext)),
                Rule::Resolve(resolve) => {
                    let text = resolve.to_string();
                    let (pattern, to) = text.split_once('=').unwrap();
                    verdict.given.extend(is_host(pattern, host).then(|| to.into()));
                }
                _ => {}
            }
        }
        verdict
    }

    /// With the endpoints that name no port, where this port has none of its own.
    pub fn binding(rules: &'a [Stated], host: &str, port: u16) -> Self {
        let mut verdict = Self::of(rules, host, port);
        if verdict.endpoints.is_empty() {
            verdict.endpoints = Self::of(rules, host, 80).endpoints;
            verdict.endpoints.retain(|endpoint| !endpoint.target.to_string().contains(':'));
        }
        verdict
    }

    pub fn admits_address(&self, address: &str) -> bool {
        let itself = Self::of(self.rules, address, self.port);
        let is_given = self.given.iter().any(|given| is_host(given, address));
        !itself.is_denied && (is_given || self.given.is_empty() && (!address.starts_with("10.") || itself.is_listed))
    }

    pub fn admits_program(&self, program: &str) -> bool {
        let is_open = |endpoint: &Endpoint| endpoint.programs.is_empty() && endpoint.allow.is_some() && !endpoint.audit;
        self.endpoints.iter().all(|endpoint| endpoint.programs.is_empty())
            || self.endpoints.iter().any(|endpoint| is_open(endpoint) || names_program(endpoint, program))
    }

    /// By the endpoints that enforce, or by all. With no program, for any.
    pub fn passes(&self, request: usize, program: Option<&str>, with_audits: bool) -> bool {
        let counted = || self.endpoints.iter().filter(|endpoint| with_audits || !endpoint.audit);
        let is_for =
            |endpoint: &Endpoint| endpoint.programs.is_empty() || program.is_none_or(|it| names_program(endpoint, it));
        let lists = Vec::from_iter(counted().filter_map(|endpoint| Some((is_for(endpoint), endpoint.allow.as_ref()?))));
        (program.is_none() || !counted().any(|endpoint| has_request(&endpoint.deny, request)))
            && (lists.is_empty() || lists.iter().any(|(is_for, rules)| *is_for && has_request(rules, request)))
    }

    pub fn has_secret(&self, name: &str, plaintext: bool) -> bool {
        self.secrets.iter().any(|&(own, may)| own == name && may >= plaintext)
    }
}
