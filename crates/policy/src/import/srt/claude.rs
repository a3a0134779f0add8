//! What Claude Code's settings have beyond srt's: its own switches, and the permission rules that it adds to its sandbox.

use super::files::{Files, Kind};
use super::network::{self, Hosts};
use super::{NO_USE, NOT_GRANTED};
use crate::import::findings::Findings;
use crate::import::node::{Fault, Node};

/// Those of its block that srt does not have.
#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "enabled", "failIfUnavailable", "autoAllowBashIfSandboxed", "excludedCommands", "allowUnsandboxedCommands",
    "allowNestedUserNamespaces", "enabledPlatforms",
];

pub(super) const MANAGED: &str = "binds no other source here; the administrator's policy does that";
const FOR_CLAUDE: &str = "for Claude Code itself, and not applied by a sandbox";

pub(super) fn read_block(block: &Node, files: &mut Files, findings: &mut Findings) -> Result<(), Fault> {
    let own = findings.machine.real(&findings.anchors.home.join(".claude"));
    if findings.file.parent().is_some_and(|folder| findings.machine.real(folder) == own) {
        files.base = own;
    }
    if let Some(enabled) = block.get("enabled")?
        && !enabled.switch()?
    {
        findings.report(enabled, "the rules hold all the same");
    }
    // Either value is met: nothing runs where the sandbox cannot start.
    block.is_on("failIfUnavailable")?;
    if let Some(field) = block.get("autoAllowBashIfSandboxed")? {
        findings.report(field, FOR_CLAUDE);
    }
    let reason = format!("{NOT_GRANTED}; no command leaves the sandbox");
    findings.pass_over(block, &["excludedCommands", "allowUnsandboxedCommands"], &reason)?;
    findings.pass_over(block, &["allowNestedUserNamespaces"], &format!("{NOT_GRANTED}; `nested` allows them"))?;
    findings.pass_over(block, &["enabledPlatforms"], NO_USE)
}

/// A path in a permission rule as one in the block, where `/x` is absolute and `x` does not match at any depth.
fn plain_path(text: &str, files: &Files, findings: &Findings) -> String {
    let project = findings.anchors.project.display();
    match text.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => absolute.into(),
        Some(rest) => format!("{}/{rest}", files.base.display()),
        None if text.starts_with('~') => text.into(),
        None if text == "." || text.starts_with("./") => format!("{project}/{text}"),
        None if text.trim_end_matches("/**").trim_end_matches('/').contains('/') => format!("{project}/{text}"),
        None => format!("{project}/**/{text}"),
    }
}

fn read_permissions<'a>(
    permissions: &'a Node,
    files: &mut Files<'a>,
    hosts: &mut Hosts,
    findings: &mut Findings,
) -> Result<(), Fault> {
    for (key, is_denial) in [("deny", true), ("allow", false)] {
        for entry in permissions.list(key)? {
            // A rule for Bash may hold any text, and a key too.
            let text = entry.raw()?.trim();
            let (tool, argument) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or_default();
            match (tool, argument.strip_prefix("domain:"), is_denial) {
                ("WebFetch", Some(domain), true) => network::deny(entry, domain, findings),
                ("WebFetch", Some(domain), false) => hosts.allow(entry, domain, findings),
                ("Read" | "Edit" | "Write", _, true) => {
                    entry.text()?;
                    let kind = if tool == "Read" { Kind::Hidden } else { Kind::ReadOnly };
                    files.add(kind, entry, &plain_path(argument.trim(), files, findings), findings)?;
                }
                _ => findings.remark(entry, "its other rules are for Claude Code's tools, and no sandbox applies them"),
            }
        }
    }
    if let Some(field) = permissions.get("blockReadsOutsideWorkingDirectories")?
        && field.switch()?
    {
        files.add(Kind::Denied, field, "~", findings)?;
        files.add(Kind::Readable, field, &findings.anchors.project.to_string_lossy(), findings)?;
    }
    permissions.others().into_iter().for_each(|field| findings.report(field, FOR_CLAUDE));
    Ok(())
}

/// All that stands beside the block.
pub(super) fn read_settings<'a>(
    top: &'a Node,
    files: &mut Files<'a>,
    hosts: &mut Hosts,
    findings: &mut Findings,
) -> Result<(), Fault> {
    if let Some(permissions) = top.get("permissions")? {
        read_permissions(permissions, files, hosts, findings)?;
    }
    top.others().into_iter().for_each(|field| findings.report(field, FOR_CLAUDE));
    Ok(())
}
