//! Rules for the HTTP requests to one endpoint, and for the programs that may connect to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{PathPattern, Target, glob, sequence};

/// As it was sent.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
}

/// `METHOD[,METHOD...] [/PATH][?KEY=VALUE&...]`, where `*` is any method.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestRule {
    /// Empty for all.
    pub methods: BTreeSet<String>,
    pub path: PathPattern,
    /// Each key that must be there, with the patterns that its value may match, both as written in a URL.
    pub query: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    ReadWrite,
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub target: Target,
    /// `None` where it has no rules for requests, and so takes any protocol.
    pub allow: Option<Vec<RequestRule>>,
    pub deny: Vec<RequestRule>,
    /// Patterns for the path of the program that connects, or of one of its ancestors. Empty for all.
    pub programs: Vec<String>,
    /// Whether a request that its rules refuse is only logged. `programs` is enforced all the same.
    pub audit: bool,
}

impl Access {
    pub const NAMES: &[(&str, Self)] =
        &[("read-only", Self::ReadOnly), ("read-write", Self::ReadWrite), ("full", Self::Full)];

    pub fn rule(self) -> RequestRule {
        let methods: &[&str] = match self {
            Self::ReadOnly => &["GET", "HEAD", "OPTIONS"],
            Self::ReadWrite => &["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH"],
            Self::Full => &[],
        };
        let methods = methods.iter().map(ToString::to_string).collect();
        RequestRule { methods, path: PathPattern::any(), query: BTreeMap::new() }
    }
}

fn decoded(text: &str) -> Vec<u8> {
    percent_decode_str(&text.replace('+', " ")).collect()
}

/// Some servers also divide a query at `;`.
const DIVIDERS: [&[char]; 2] = [&['&'], &['&', ';']];

fn values(query: &str, dividers: &[char], is_key: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    let pairs = query.split(dividers).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.filter(|(key, _)| is_key(&decoded(key))).map(|(_, value)| decoded(value)).collect()
}

/// Whether a server may take `given` for `key`: in another letter case, or as `key[]`.
fn may_be(given: &[u8], key: &str) -> bool {
    let key = decoded(key);
    given
        .split_at_checked(key.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(&key) && matches!(rest, [] | [b'[', ..]))
}

impl RequestRule {
    /// Where a key is given several times, each value must match, since servers differ in which they take.
    pub fn allows(&self, request: &Request) -> bool {
        let has = |(key, patterns): (&String, &BTreeSet<String>), dividers| {
            !values(request.query, dividers, |given| given == decoded(key)).is_empty()
                && values(request.query, dividers, |given| may_be(given, key))
                    .iter()
                    .all(|value| patterns.iter().any(|pattern| glob(&decoded(pattern), value)))
        };
        (self.methods.is_empty() || self.methods.contains(request.method))
            && self.path.allows(request.path)
            && self.query.iter().all(|wanted| DIVIDERS.iter().all(|dividers| has(wanted, dividers)))
    }

    pub fn denies(&self, request: &Request) -> bool {
        let has = |(key, patterns): (&String, &BTreeSet<String>), dividers| {
            let fits =
                |pattern: &str, value: &[u8]| glob(&decoded(pattern).to_ascii_lowercase(), &value.to_ascii_lowercase());
            let values = values(request.query, dividers, |given| may_be(given, key));
            values.iter().any(|value| patterns.iter().any(|pattern| fits(pattern, value)))
        };
        (self.methods.is_empty() || self.methods.contains(&request.method.to_ascii_uppercase()))
            && self.path.denies(request.path)
            && self.query.iter().all(|wanted| DIVIDERS.iter().any(|dividers| has(wanted, dividers)))
    }

    /// Whether each of its methods is surely allowed by one of `others`, with all its paths and queries.
    pub(super) fn is_among<'a>(&self, others: impl Iterator<Item = &'a Self>) -> bool {
        let binds = |(key, outer): (&String, &BTreeSet<String>)| {
            let is_covered = |inner: &String| outer.iter().any(|outer| glob(&decoded(outer), &decoded(inner)));
            self.query.get(key).is_some_and(|inner| inner.iter().all(is_covered))
        };
        let wider: Vec<&Self> =
            others.filter(|other| other.path.covers(&self.path) && other.query.iter().all(binds)).collect();
        let is_listed = |method| wider.iter().any(|other| other.methods.contains(method));
        wider.iter().any(|other| other.methods.is_empty())
            || (!self.methods.is_empty() && self.methods.iter().all(is_listed))
    }
}

impl FromStr for RequestRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().to_lowercase().replace(['_', ' '], "-");
        if let Some((_, access)) = Access::NAMES.iter().find(|(name, _)| *name == plain) {
            return Ok(access.rule());
        }
        let (methods, rest) = text.trim().split_at(text.trim().find(['/', '?']).unwrap_or(text.trim().len()));
        let methods = methods.split([',', ' ']).filter(|method| !method.is_empty()).map(str::to_ascii_uppercase);
        let mut methods: BTreeSet<String> = methods.collect();
        // With no path to tell by, an unknown word is more likely a misspelt preset than a rare method.
        const USUAL: [&str; 9] = ["*", "GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "TRACE"];
        let is_rare =
            |method: &str| !rest.is_empty() && method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
        if methods.is_empty() || !methods.iter().all(|method| USUAL.contains(&&**method) || is_rare(method)) {
            return Err("is none of read-only, read-write and full, and no rule such as \"GET /repos/**\"".into());
        }
        if methods.contains("*") {
            methods.clear();
        }
        let (path, pairs) = rest.split_once('?').unwrap_or((rest, ""));
        let mut query: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for pair in pairs.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) =
                pair.split_once('=').ok_or("has a query that is not KEY=VALUE; KEY=* takes any value")?;
            // The pairs are stored in another order, and a space at the end of the last would be lost.
            let (kept, spaces) = value.split_at(value.trim_end().len());
            query
                .entry(key.into())
                .or_default()
                .insert(format!("{kept}{}", utf8_percent_encode(spaces, NON_ALPHANUMERIC)));
        }
        Ok(Self { methods, path: if path.is_empty() { PathPattern::any() } else { path.parse()? }, query })
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((name, _)) = Access::NAMES.iter().find(|(_, access)| access.rule() == *self) {
            return f.write_str(name);
        }
        let methods = Vec::from_iter(self.methods.iter().cloned()).join(",");
        let pairs =
            self.query.iter().flat_map(|(key, values)| values.iter().map(move |value| format!("{key}={value}")));
        let query = Vec::from_iter(pairs).join("&");
        let mark = if query.is_empty() { "" } else { "?" };
        write!(f, "{} {}{mark}{query}", if methods.is_empty() { "*" } else { &methods }, self.path)
    }
}

impl Endpoint {
    /// With no rule yet.
    pub fn new(target: Target) -> Self {
        Self { target, allow: None, deny: Vec::new(), programs: Vec::new(), audit: false }
    }

    /// Whether its requests must be read.
    pub fn has_request_rules(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty()
    }

    /// Whether it lets its programs connect where another endpoint names other programs.
    pub(super) fn opens(&self) -> bool {
        !self.programs.is_empty() || (self.allow.is_some() && !self.audit)
    }

    pub fn allows(&self, request: &Request) -> bool {
        self.allow.as_ref().is_none_or(|rules| rules.iter().any(|rule| rule.allows(request)))
    }

    /// `lineage` has the paths of a program and of its ancestors.
    pub fn admits(&self, lineage: &[String]) -> bool {
        let segments = |path: &str| path.split('/').map(Vec::from).collect::<Vec<_>>();
        let matches = |pattern: &str, path: &str| {
            sequence(&segments(pattern), &segments(path), |segment| segment == b"**", |one, other| glob(one, other))
        };
        self.programs.is_empty()
            || self.programs.iter().any(|pattern| lineage.iter().any(|path| matches(pattern, path)))
    }
}

/// `HOST[:PORT]=RULE`, the form for a flag.
impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (target, rule) = text.split_once('=').ok_or("is not HOST=RULE, as in api.example.com=read-only")?;
        Ok(Self { allow: Some(vec![rule.parse()?]), ..Self::new(target.parse()?) })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |rules: &[RequestRule]| Vec::from_iter(rules.iter().map(ToString::to_string)).join(", ");
        let parts = [
            self.allow.as_ref().map(|rules| if rules.is_empty() { "no request".into() } else { list(rules) }),
            (!self.deny.is_empty()).then(|| format!("never {}", list(&self.deny))),
            (!self.programs.is_empty()).then(|| format!("by {}", self.programs.join(", "))),
            self.audit.then(|| "audit only".into()),
        ];
        write!(f, "{}={}", self.target, Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_ends_in_a_space_is_stored_with_it() {
        let rule: RequestRule = "GET /?b=1 &a=2".parse().unwrap();
        assert!(rule.allows(&Request { method: "GET", path: "/", query: "a=2&b=1+" }));
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
}
