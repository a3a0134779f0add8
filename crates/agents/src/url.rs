//! An API that the user has pointed elsewhere: the rules that reach it, and its URL inside.

use std::net::{IpAddr, Ipv4Addr};

use sandtree_policy::Rule;
use sandtree_policy::network::{HostPattern, Ports, Target};

/// Inside, the loopback is the sandbox's own, and no key is put into what goes to a port of the host. So the host's gets
/// a name, of a kind that servers which check `Host` take for a local one.
const HOSTS_LOOPBACK: &str = "loopback.sandtree.internal";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Elsewhere {
    /// `None` where no key can be sent there.
    pub target: Option<Target>,
    pub is_plaintext: bool,
    pub is_renamed: bool,
    /// What else it takes to get there.
    pub rules: Vec<Rule>,
    pub url: String,
}

fn loopback(host: &HostPattern) -> Option<IpAddr> {
    match host {
        HostPattern::Name(name) if name == "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        HostPattern::Network(network) => Some(network.addr()).filter(IpAddr::is_loopback),
        _ => None,
    }
}

/// An error completes a sentence that starts with the variable, and never quotes the URL.
pub(crate) fn elsewhere(url: &str) -> Result<Elsewhere, String> {
    let url = url.trim();
    let (is_plaintext, rest) = match url.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (false, rest),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (true, rest),
        _ => return Err("starts with neither https:// nor http://".into()),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains('@') || path.contains('?') {
        return Err("has a login or a query in it, which the sandbox would see".into());
    }
    let target = Target::parse(authority, Ports::One(if is_plaintext { 80 } else { 443 })).ok();
    let Some(target @ Target { ports: Ports::One(port), .. }) = target.filter(|_| !authority.contains('*')) else {
        return Err("names no host".into());
    };
    let found =
        Elsewhere { target: Some(target.clone()), is_plaintext, is_renamed: false, rules: Vec::new(), url: url.into() };
    Ok(match loopback(&target.host) {
        None => found,
        Some(address) if is_plaintext => Elsewhere {
            target: Some(Target::parse(HOSTS_LOOPBACK, target.ports)?),
            is_renamed: true,
            rules: vec![Rule::Resolve(format!("{HOSTS_LOOPBACK}={address}").parse()?)],
            url: format!("http://{HOSTS_LOOPBACK}:{port}{path}"),
            ..found
        },
        // Its certificate would not fit another name.
        Some(_) => Elsewhere { target: None, rules: vec![Rule::HostPort(port)], ..found },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_opens_its_one_port() {
        let opened = |it: &Elsewhere| {
            Vec::from_iter(it.rules.iter().map(Rule::value).chain(it.target.iter().map(Target::to_string)))
        };
        let read = |url| elsewhere(url).map(|it| (opened(&it).join(" "), it.url));
        assert_eq!(read("https://gate.test/v1"), Ok(("gate.test:443".into(), "https://gate.test/v1".into())));
        assert_eq!(read("https://localhost:8443").unwrap().0, "8443");
        let (rules, url) = read("http://[::1]:81/v1").unwrap();
        assert_eq!(rules, "loopback.sandtree.internal=::1 loopback.sandtree.internal:81");
        assert_eq!(url, "http://loopback.sandtree.internal:81/v1");
        for bad in [
            "gate.test",
            "https://me:pw@gate.test",
            "https://gate.test/?key=1",
            "https://*",
            "http://a.test:*",
            "https://",
        ] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
