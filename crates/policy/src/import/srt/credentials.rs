//! srt's `credentials`: variables and files that are withheld, or masked and put back on the way out.

use super::files::Files;
use super::network::{Hosts, domains};
use crate::Rule;
use crate::environment::{CARRIED, TERMINAL};
use crate::folders::TOOLCHAINS;
use crate::import::findings::Findings;
use crate::import::node::{Fault, Node};
use crate::network::{HostPattern, Secret, SecretSource, Target};

/// They mask a part of a value.
const PARTS: &[&str] = &["extract", "decode", "maskClaims", "onExtractNoMatch", "maskDuplicates"];

fn is_masked(entry: &Node) -> Result<bool, Fault> {
    Ok(entry.need("mode")?.choice(&["deny", "mask"])? == "mask")
}

fn is_carried(name: &str) -> bool {
    CARRIED.contains(&name) || TERMINAL.contains(&name) || TOOLCHAINS.iter().any(|tool| tool.variable == Some(name))
}

/// Where it is both wanted and allowed. A secret allows its host, so it must name no more than is allowed anyway.
fn receivers(entry: &Node, hosts: &Hosts, findings: &mut Findings) -> Result<Vec<Target>, Fault> {
    let listed = entry.get("injectHosts")?;
    let wanted = if listed.is_some() { domains(entry, "injectHosts")? } else { hosts.allowed.clone() };
    let mut receivers = Vec::new();
    for wish in &wanted {
        let shared = hosts.allowed.iter().filter(|allowed| allowed.overlaps(wish)).map(|allowed| Target {
            host: if allowed.host.covers(&wish.host) { &wish.host } else { &allowed.host }.clone(),
            ports: if allowed.ports.covers(wish.ports) { wish.ports } else { allowed.ports },
        });
        let is_fit = |target: &Target| {
            target.host != HostPattern::Any && !hosts.unopened.iter().any(|unopened| unopened.overlaps(target))
        };
        let (fit, unfit): (Vec<_>, Vec<_>) = shared.partition(is_fit);
        if fit.is_empty() || !unfit.is_empty() {
            let reason =
                format!("not sent to {}, which is not allowed, has excluded hosts or is every host", wish.host);
            findings.remark(listed.unwrap_or(entry), reason);
        }
        receivers.extend(fit);
    }
    Ok(receivers)
}

fn read_variables(credentials: &Node, hosts: &Hosts, findings: &mut Findings) -> Result<(), Fault> {
    let plaintext = credentials.is_on("allowPlaintextInject")?;
    let mut entries = Vec::new();
    for entry in credentials.list("envVars")? {
        let node = entry.need("name")?;
        let name = Secret::new(node.text()?, "host").map_err(|why| node.fault(why))?.name;
        entries.push((entry, name, is_masked(entry)?));
    }
    for (entry, name, is_masked) in &entries {
        if is_carried(name) {
            findings.refuse(entry, format!("every sandbox gets the host's {name}"));
        } else if !is_masked {
            // No variable comes in unless a rule names it.
            findings.pass_over(entry, &[PARTS, &["injectHosts"]].concat(), "has no effect with mode deny")?;
        } else if entries.iter().any(|(_, other, is_masked)| other == name && !is_masked) {
            findings.report(entry, format!("{name} is absent, since another entry denies it"));
        } else if let Some(key) = PARTS.iter().find(|key| entry.has(key)) {
            findings
                .report(entry, format!("{name} is absent, since it has `{key}` and a secret here is a whole value"));
        } else if !hosts.opens_tls && !plaintext {
            findings.report(entry, format!("{name} is absent, since no host gets it without `network.tlsTerminate`"));
        } else {
            let receivers = receivers(entry, hosts, findings)?;
            if receivers.is_empty() {
                findings.remark(entry, format!("{name} is absent, since no host gets it"));
            }
            for target in receivers {
                let source = SecretSource::Variable(name.clone());
                findings.enforce(entry, Rule::Secret(Secret { name: name.clone(), target, source, plaintext }));
            }
        }
    }
    Ok(())
}

pub(super) fn read<'a>(
    credentials: &'a Node,
    hosts: &Hosts,
    files: &mut Files<'a>,
    findings: &mut Findings,
) -> Result<(), Fault> {
    read_variables(credentials, hosts, findings)?;
    for entry in credentials.list("files")? {
        files.hide_credential(entry.need("path")?, findings)?;
        if is_masked(entry)? {
            findings
                .report(entry, "the file is hidden and not masked, and no host gets it; `secret` can take a `file`");
        } else {
            findings.pass_over(entry, &[PARTS, &["injectHosts"]].concat(), "has no effect with mode deny")?;
        }
    }
    findings.pass_over(credentials, &["awsPairs", "sigv4"], "not granted; sandtree signs no request")
}
