//! srt's `network`.

use super::{NO_USE, NOT_GRANTED};
use crate::Rule;
use crate::import::findings::Findings;
use crate::import::node::{Fault, Node};
use crate::network::{Class, HostPattern, Ports, Target};

/// What its secrets need to know.
#[derive(Default)]
pub(super) struct Hosts {
    pub allowed: Vec<Target>,
    pub opens_tls: bool,
    /// Those whose TLS it leaves closed.
    pub unopened: Vec<Target>,
}

const NO_DOMAIN: &str = "is no name, address or *.name, with or without a port";

/// With no port, it has all. Our own further spellings match nothing there.
pub(super) fn domain(text: &str) -> Option<Target> {
    Target::parse(text, Ports::Any).ok().filter(|_| !text.contains(['/', '+']) && !text.ends_with(":*"))
}

pub(super) fn domains(node: &Node, key: &'static str) -> Result<Vec<Target>, Fault> {
    node.list(key)?.iter().map(|entry| domain(entry.text()?).ok_or_else(|| entry.fault(NO_DOMAIN))).collect()
}

fn is_loopback(host: &HostPattern) -> bool {
    match host {
        HostPattern::Name(name) | HostPattern::Below(name) => name.rsplit('.').next() == Some("localhost"),
        HostPattern::Network(address) => Class::of(address.addr(), &[]) == Class::Loopback,
        _ => false,
    }
}

impl Hosts {
    pub fn allow(&mut self, node: &Node, text: &str, findings: &mut Findings) {
        match domain(text) {
            None => findings.report(node, format!("not allowed, since it {NO_DOMAIN}")),
            Some(target) if is_loopback(&target.host) => {
                findings.report(node, "the sandbox has its own loopback; `host_port` opens a port of the host's");
            }
            Some(target) => {
                findings.enforce(node, Rule::AllowHost(target.clone()));
                self.allowed.push(target);
            }
        }
    }
}

pub(super) fn deny(node: &Node, text: &str, findings: &mut Findings) {
    match domain(text) {
        Some(target) => findings.enforce(node, Rule::DenyHost(target)),
        None => findings.refuse(node, NO_DOMAIN),
    }
}

pub(super) fn read(network: Option<&Node>, findings: &mut Findings) -> Result<Hosts, Fault> {
    let mut hosts = Hosts::default();
    let Some(network) = network else { return Ok(hosts) };
    for entry in network.list("allowedDomains")? {
        hosts.allow(entry, entry.text()?, findings);
    }
    for entry in network.list("deniedDomains")? {
        deny(entry, entry.text()?, findings);
    }
    for entry in network.list("deniedResolvedAddresses")? {
        let Ok(host @ HostPattern::Network(_)) = entry.text()?.parse() else {
            return Err(entry.fault("takes addresses and CIDR ranges"));
        };
        if hosts.allowed.iter().any(|allowed| host.covers(&allowed.host)) {
            findings.report(entry, "also denies the addresses in it that `allowedDomains` has");
        }
        findings.enforce(entry, Rule::DenyHost(Target { host, ports: Ports::Any }));
    }
    // Either value is met: nobody is asked about a host, and a sandbox binds only to its own loopback.
    network.is_on("strictAllowlist")?;
    network.is_on("allowLocalBinding")?;
    for key in ["httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy", "filterRequest"] {
        if let Some(filter) = network.get(key)? {
            findings.refuse(filter, "sends traffic through a proxy or filter, which no rule here can ask for");
        }
    }
    if let Some(tls) = network.get("tlsTerminate")? {
        (hosts.opens_tls, hosts.unopened) = (true, domains(tls, "excludeDomains")?);
        let reason = "not used; sandtree has its own CA, and opens TLS only to a host that gets a secret";
        findings.pass_over(tls, &["caCertPath", "caKeyPath", "extraCaCertPaths"], reason)?;
    }
    let reason = "not granted; `host_socket` opens one of the host's sockets";
    findings.pass_over(network, &["allowUnixSockets", "allowAllUnixSockets"], reason)?;
    findings.pass_over(network, &["allowMachLookup"], NOT_GRANTED)?;
    findings.pass_over(network, &["deniedDomainReasons"], NO_USE)?;
    findings.pass_over(network, &["allowManagedDomainsOnly"], super::claude::MANAGED)?;
    Ok(hosts)
}
