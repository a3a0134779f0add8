//! One of OpenShell's `network_policies`: each of its binaries may reach each of its endpoints.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::requests;
use crate::Rule;
use crate::folders::SYSTEM;
use crate::import::findings::Findings;
use crate::import::node::{Fault, Node};
use crate::network::{self, Class, Endpoint, Host, HostPattern, Ports, Target};

pub(super) const ANY_PROGRAM: &str = "/**";

/// Each is compared with each other.
const MOST_ROUTES: usize = 1000;

/// Those of Kubernetes and etcd, which OpenShell blocks for all but a plain wildcard.
const CONTROL_PORTS: &[u16] = &[2379, 2380, 6443, 10250, 10255];

#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    "credential_binding", "request_body_credential_rewrite", "websocket_credential_rewrite",
    "allow_uninspected_credentials", "credential_signing", "signing_service", "signing_region",
];
const PROTOCOL_OPTIONS: &[&str] =
    &["persisted_queries", "graphql_persisted_queries", "graphql_max_body_bytes", "mcp", "json_rpc"];

/// One port of one endpoint.
pub(super) struct Route<'a> {
    pub node: &'a Node,
    pub endpoint: Endpoint,
    /// Where its name must resolve. Empty for anywhere.
    pub addresses: BTreeSet<IpNet>,
    /// If not, no pattern of ours says which hosts it has, and its target only holds them all.
    pub is_exact: bool,
}

/// The narrowest pattern that holds all the hosts of `node`, and whether it holds no others.
pub(super) fn hosts(node: &Node) -> Result<(HostPattern, bool), Fault> {
    let text = node.text()?;
    let host = |text: &str| text.parse::<Host>().map_err(|why| node.fault(format!("\"{text}\" {why}")));
    let Some(star) = text.rfind('*') else { return Ok(((&host(text)?).into(), true)) };
    let Some((_, top)) = text[star..].split_once('.') else { return Ok((HostPattern::Any, false)) };
    let (start, top) = (&text[..text.len() - top.len()], host(top)?.to_string());
    Ok(if start == "*." { (HostPattern::OneBelow(top), true) } else { (HostPattern::Below(top), start == "**.") })
}

/// OpenShell lets no policy reach loopback and link-local addresses.
fn is_barred(network: &IpNet) -> bool {
    let firsts: [IpAddr; 5] = [
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv4Addr::LOCALHOST.into(),
        Ipv4Addr::new(169, 254, 0, 0).into(),
        Ipv6Addr::LOCALHOST.into(),
        Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0).into(),
    ];
    firsts.iter().any(|first| network.contains(first))
        || matches!(Class::of(network.addr(), &[]), Class::Loopback | Class::LinkLocal)
}

fn programs(policy: &Node, findings: &mut Findings) -> Result<Vec<String>, Fault> {
    let mut programs = Vec::new();
    for binary in policy.list("binaries")? {
        findings.pass_over(binary, &["harness"], "only of use to OpenShell")?;
        let node = binary.need("path")?;
        let text = node.text()?;
        match requests::glob(text, true) {
            None => findings.report(node, format!("\"{text}\" is left out, since patterns here have only * and **")),
            Some(pattern) => {
                if pattern != ANY_PROGRAM && !SYSTEM.iter().any(|top| std::path::Path::new(&pattern).starts_with(top)) {
                    let reason =
                        "goes by its path, with no hash, and the sandbox may be able to put another file there";
                    findings.report(node, reason);
                }
                programs.push(pattern);
            }
        }
    }
    Ok(programs)
}

fn ports(endpoint: &Node) -> Result<Vec<(&Node, u16)>, Fault> {
    let nodes = match (endpoint.get("port")?, endpoint.list("ports")?) {
        (Some(port), []) => std::slice::from_ref(port),
        (None, ports @ [_, ..]) => ports,
        _ => return Err(endpoint.fault("needs one of `port` and `ports`")),
    };
    nodes.iter().map(|node| Ok((node, network::port(node.text()?).map_err(|why| node.fault(why))?))).collect()
}

fn addresses(endpoint: &Node) -> Result<BTreeSet<IpNet>, Fault> {
    let read = |node: &Node| match node.text()?.parse() {
        Ok(HostPattern::Network(network)) => Ok(network),
        _ => Err(node.fault("takes addresses and CIDR ranges")),
    };
    endpoint.list("allowed_ips")?.iter().map(read).collect()
}

/// As [`hosts`], for those that it can reach.
fn destinations(
    endpoint: &Node,
    addresses: &BTreeSet<IpNet>,
    findings: &mut Findings,
) -> Result<Vec<(HostPattern, bool)>, Fault> {
    let named = endpoint.get("host")?.map(hosts).transpose()?;
    let is_void = |address: &IpNet| {
        is_barred(address) || !(addresses.is_empty() || addresses.iter().any(|range| range.contains(address)))
    };
    if addresses.iter().any(is_barred) || matches!(&named, Some((HostPattern::Network(one), _)) if is_void(one)) {
        findings
            .remark(endpoint, "allows nothing, as in OpenShell: it is loopback, link-local or outside `allowed_ips`");
        return Ok(Vec::new());
    }
    if named.is_none() {
        endpoint.get("allowed_ips")?.filter(|_| !addresses.is_empty()).ok_or_else(|| endpoint.fault("needs `host`"))?;
        findings.remark(endpoint, "has no `host`, so its `allowed_ips` are allowed as addresses, and no name is");
        return Ok(addresses.iter().map(|range| (HostPattern::Network(*range), true)).collect());
    }
    Ok(Vec::from_iter(named))
}

fn read_endpoint<'a>(
    node: &'a Node,
    programs: &[String],
    routes: &mut Vec<Route<'a>>,
    findings: &mut Findings,
) -> Result<(), Fault> {
    let (ports, addresses) = (ports(node)?, addresses(node)?);
    let destinations = destinations(node, &addresses, findings)?;
    findings.pass_over(node, CREDENTIALS, "not granted; `secret` gives a host a credential")?;
    findings.pass_over(node, &["advisor_proposed"], "only of use to OpenShell")?;
    let rules = requests::read(node, findings)?;
    if rules.is_some() {
        findings.pass_over(node, PROTOCOL_OPTIONS, "has no effect with this `protocol`")?;
    }
    for (host, is_exact) in destinations {
        for &(port_node, port) in &ports {
            if routes.len() == MOST_ROUTES {
                return Err(node.fault(format!("passes the limit of {MOST_ROUTES} hosts and ports")));
            }
            let target = Target { host: host.clone(), ports: Ports::One(port) };
            let is_wild = !matches!(host, HostPattern::Name(_) | HostPattern::Network(_)) && addresses.is_empty();
            match &rules {
                None => findings.enforce(node, Rule::DenyHost(target)),
                Some(_) if CONTROL_PORTS.contains(&port) && !is_wild => {
                    findings.report(port_node, "not allowed, since OpenShell blocks the ports of Kubernetes and etcd");
                }
                Some(rules) => {
                    let endpoint = Endpoint { target, programs: programs.into(), ..rules.clone() };
                    routes.push(Route { node, endpoint, addresses: addresses.clone(), is_exact });
                }
            }
        }
    }
    Ok(())
}

pub(super) fn read<'a>(policy: &'a Node, routes: &mut Vec<Route<'a>>, findings: &mut Findings) -> Result<(), Fault> {
    findings.pass_over(policy, &["name"], "a label, which the log here does not use")?;
    let programs = programs(policy, findings)?;
    let endpoints = policy.list("endpoints")?;
    if policy.list("binaries")?.is_empty() {
        if let Some(endpoints) = policy.get("endpoints")? {
            findings
                .report(endpoints, "not allowed, since the rule has no `binaries`; `path: /**` names every program");
        }
        return Ok(());
    }
    endpoints.iter().try_for_each(|endpoint| read_endpoint(endpoint, &programs, routes, findings))
}
