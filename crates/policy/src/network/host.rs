//! Hosts and ports. Each has one spelling once it is parsed: lower case, no final dot, and IPv4 never inside IPv6.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::port;

/// What a connection is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostPattern {
    /// `*`: every name and address.
    Any,
    Name(String),
    /// `*.example.com`: names at any depth below this one, and not itself.
    Below(String),
    /// `+.example.com`: names with one more label.
    OneBelow(String),
    Network(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ports {
    /// 80 and 443.
    Web,
    One(u16),
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub host: HostPattern,
    pub ports: Ports,
}

fn name(text: &str) -> Result<String, String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // Resolvers take 2130706433, 127.1 and 0x7f.1 for addresses.
    let last = name.rsplit('.').next().unwrap_or_default();
    let is_number = last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x");
    match () {
        () if !name.is_ascii() => Err("is not ASCII; write the name in its xn-- form".into()),
        () if name.contains('*') => Err("has a * that is not its whole first label, as in *.example.com".into()),
        () if name.len() > 253 || is_number || !name.split('.').all(is_label) => {
            Err("is no host name or address".into())
        }
        () => Ok(name),
    }
}

fn unbracketed(text: &str) -> &str {
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text)
}

/// An address, or a network in CIDR form.
pub(super) fn network(text: &str) -> Option<IpNet> {
    let text = unbracketed(text);
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?.trunc();
    match (network.addr().to_canonical(), network) {
        (address @ IpAddr::V4(_), IpNet::V6(_)) => IpNet::new(address, network.prefix_len().checked_sub(96)?).ok(),
        _ => Some(network),
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match unbracketed(text).parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => name(text).map(Self::Name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HostPattern::from(self).fmt(f)
    }
}

impl From<&Host> for HostPattern {
    fn from(host: &Host) -> Self {
        match host {
            Host::Name(name) => Self::Name(name.clone()),
            Host::Address(address) => Self::Network((*address).into()),
        }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.split_once('.'), network(text)) {
            _ if text == "*" => Ok(Self::Any),
            (Some(("*", rest)), _) => name(rest).map(Self::Below),
            (Some(("+", rest)), _) => name(rest).map(Self::OneBelow),
            (_, Some(network)) => Ok(Self::Network(network)),
            _ => name(text).map(Self::Name),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Name(name) => f.write_str(name),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::OneBelow(name) => write!(f, "+.{name}"),
            Self::Network(network) => {
                let is_one = network.prefix_len() == network.max_prefix_len();
                let text = if is_one { network.addr().to_string() } else { network.to_string() };
                if network.addr().is_ipv6() { write!(f, "[{text}]") } else { f.write_str(&text) }
            }
        }
    }
}

/// The labels that `name` has before `top`.
fn before<'a>(name: &'a str, top: &str) -> Option<&'a str> {
    name.strip_suffix(top)?.strip_suffix('.')
}

impl HostPattern {
    pub fn matches(&self, host: &Host) -> bool {
        self.covers(&host.into())
    }

    /// Whether it matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Below(top), Self::Name(name)) => before(name, top).is_some(),
            (Self::Below(top), Self::Below(name) | Self::OneBelow(name)) => name == top || before(name, top).is_some(),
            (Self::OneBelow(top), Self::Name(name)) => before(name, top).is_some_and(|label| !label.contains('.')),
            (Self::Network(outer), Self::Network(inner)) => outer.contains(inner),
            _ => self == other,
        }
    }
}

impl Ports {
    pub fn has(self, port: u16) -> bool {
        self.covers(Self::One(port))
    }

    pub fn covers(self, other: Self) -> bool {
        self == Self::Any || self == other || matches!((self, other), (Self::Web, Self::One(80 | 443)))
    }

    /// The port, where it is just one.
    pub fn single(self) -> Option<u16> {
        if let Self::One(port) = self { Some(port) } else { None }
    }

    /// The same as single ports, where they can be listed.
    pub fn split(self) -> Vec<Self> {
        if self == Self::Web { vec![Self::One(80), Self::One(443)] } else { vec![self] }
    }
}

impl Target {
    /// `HOST[:PORT]`, which may be written as a URL with no path. `usual` are the ports where it names none.
    pub fn parse(text: &str, usual: Ports) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let text = ["https://", "http://"].iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(&text);
        let text = text.strip_suffix('/').unwrap_or(text);
        let (host, ports) = match text.rsplit_once(':').filter(|_| network(text).is_none()) {
            _ if text.contains("://") => return Err("has a scheme; write HOST:PORT".into()),
            _ if text.contains('@') => return Err("has a user in it; write HOST:PORT".into()),
            Some((host, "*")) => (host, Ok(Ports::Any)),
            Some((host, number)) => (host, port(number).map(Ports::One)),
            None => (text, Ok(usual)),
        };
        if text.contains('/') && (ports.is_err() || network(host).is_none()) {
            return Err("has a path; name the host alone, and give rules for paths with `endpoint`".into());
        }
        Ok(Self { host: host.parse()?, ports: ports? })
    }

    pub fn of(host: &Host, port: u16) -> Self {
        Self { host: host.into(), ports: Ports::One(port) }
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.ports.has(port) && self.host.matches(host)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.ports.covers(other.ports) && self.host.covers(&other.host)
    }

    /// Two patterns that share a host are always nested.
    pub fn overlaps(&self, other: &Self) -> bool {
        (self.ports.covers(other.ports) || other.ports.covers(self.ports))
            && (self.host.covers(&other.host) || other.host.covers(&self.host))
    }

    /// Whether each of its ports is covered by one of `others`.
    pub fn is_among<'a>(&self, others: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let is_covered = |ports| others.clone().any(|other| other.ports.covers(ports) && other.host.covers(&self.host));
        self.ports.split().into_iter().all(is_covered)
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, Ports::Web)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ports {
            Ports::Web => write!(f, "{}", self.host),
            Ports::One(port) => write!(f, "{}:{port}", self.host),
            Ports::Any => write!(f, "{}:*", self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_host_read_alike() {
        let clean = |text: &str| text.parse::<Target>().unwrap().to_string();
        for text in ["Example.COM", "example.com.", "https://example.com/", " HTTP://example.com"] {
            assert_eq!(clean(text), "example.com");
        }
        assert_eq!(clean("https://*.Example.com.:8443/"), "*.example.com:8443");
        assert_eq!([clean("10.1.2.3/8:*"), clean("::ffff:10.0.0.1")], ["10.0.0.0/8:*", "10.0.0.1"]);
        assert_eq!([clean("[2001:DB8::1]:22"), clean("fd00::/8")], ["[2001:db8::1]:22", "[fd00::/8]"]);
    }

    #[test]
    fn what_would_match_less_or_more_than_it_seems_to_is_refused() {
        let cases = [
            ("example.com/api", "has a path"),
            ("example.com:443/api", "has a path"),
            ("ssh://example.com", "has a scheme"),
            ("git@example.com", "has a user"),
            ("*example.com", "whole first label"),
            ("api.*.com", "whole first label"),
            ("example.com:0", "needs a port"),
            ("example.com:+80", "needs a port"),
            ("bücher.example", "xn--"),
            ("2130706433", "no host name"),
            ("127.1", "no host name"),
            ("a..b", "no host name"),
            ("a.test,b.test", "no host name"),
            ("", "no host name"),
        ];
        for (text, words) in cases {
            assert!(text.parse::<Target>().unwrap_err().contains(words), "{text}");
        }
    }
}
