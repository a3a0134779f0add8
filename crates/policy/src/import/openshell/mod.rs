//! OpenShell's policy, version 1.

mod endpoints;
mod files;
mod overlaps;
mod requests;

use super::findings::Findings;
use super::node::{Fault, Node};
use crate::Rule;
use crate::network::{Ports, Target};

pub(super) const KEYS: &[&str] =
    &["version", "filesystem_policy", "landlock", "process", "network_policies", "network_middlewares"];

pub(super) fn read(top: &Node, findings: &mut Findings) -> Result<(), Fault> {
    match top.get("version")? {
        Some(version) if version.text()? == "1" => {}
        Some(version) => return Err(version.fault("is not 1, the only one that is understood")),
        None => return Err(Fault { line: 1, cause: "`version` is missing".into(), hint: "write version: 1" }),
    }
    if let Some(files) = top.get("filesystem_policy")? {
        files::read(files, findings)?;
    }
    // Both are met: a sandbox never starts without its rules for files.
    if let Some(mode) = top.get("landlock")?.map(|landlock| landlock.get("compatibility")).transpose()?.flatten() {
        mode.choice(&["best_effort", "hard_requirement"])?;
    }
    if let Some(process) = top.get("process")? {
        let reason = "not applied; a sandbox runs as you, with no capabilities";
        findings.pass_over(process, &["run_as_user", "run_as_group"], reason)?;
    }
    let mut routes = Vec::new();
    for policy in top.named("network_policies")? {
        endpoints::read(policy, &mut routes, findings)?;
    }
    overlaps::enforce(&routes, findings);
    top.named("network_middlewares")?.iter().try_for_each(|middleware| read_middleware(middleware, findings))
}

fn read_middleware(middleware: &Node, findings: &mut Findings) -> Result<(), Fault> {
    let on_error = middleware.get("on_error")?.map(|mode| mode.choice(&["fail_closed", "fail_open"])).transpose()?;
    if on_error == Some("fail_open") {
        findings.report(middleware, "not run; it is fail_open, so traffic passes without it");
        return Ok(());
    }
    findings.refuse(middleware, "sandtree runs no middleware, and this one fails closed; a draft denies its hosts");
    for host in middleware.need("endpoints")?.list("include")? {
        let (pattern, _) = endpoints::hosts(host)?;
        findings.enforce(host, Rule::DenyHost(Target { host: pattern, ports: Ports::Any }));
    }
    Ok(())
}
