//! The settings of Anthropic's sandbox runtime, srt, and the `sandbox` block of Claude Code, which is built on it.

mod claude;
mod credentials;
mod files;
mod network;

use super::Format;
use super::findings::Findings;
use super::node::{Fault, Node};
use files::Files;

/// They set up srt's own machinery, or are for other systems.
#[rustfmt::skip]
const MACHINERY: &[&str] = &[
    "ignoreViolations", "ripgrep", "mandatoryDenySearchDepth", "seccomp", "bwrapPath", "socatPath", "javaAgentJarPath",
    "windows", "git", "allowPty", "$schema",
];

const LOOSENINGS: &[&str] = &["enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "allowAppleEvents"];

const NO_USE: &str = "has no use here";
const NOT_GRANTED: &str = "not granted";

pub(super) fn read(top: &Node, findings: &mut Findings) -> Result<Format, Fault> {
    let mut files = Files::new(findings);
    let wrapped = top.get("sandbox")?;
    let block = wrapped.unwrap_or(top);
    if wrapped.is_none() && !["network", "filesystem", "credentials"].iter().chain(claude::KEYS).any(|key| top.has(key))
    {
        let cause = "this has no `sandbox`, `network`, `filesystem` or `version`".into();
        return Err(Fault { line: top.line, cause, hint: "name a policy of sandtree, OpenShell, srt or Claude Code" });
    }
    // A block that could be either is read as srt's, which is the stricter. That must say where it may write.
    let is_srt = wrapped.is_none()
        && !claude::KEYS.iter().any(|key| top.has(key))
        && top.get("filesystem")?.is_some_and(|files| files.has("allowWrite"));
    if !is_srt {
        claude::read_block(block, &mut files, findings)?;
    }
    if let Some(filesystem) = block.get("filesystem")? {
        files.read(filesystem, is_srt, findings)?;
    }
    let mut hosts = network::read(block.get("network")?, findings)?;
    if wrapped.is_some() {
        claude::read_settings(top, &mut files, &mut hosts, findings)?;
    }
    if let Some(credentials) = block.get("credentials")? {
        credentials::read(credentials, &hosts, &mut files, findings)?;
    }
    findings.pass_over(block, MACHINERY, NO_USE)?;
    findings.pass_over(block, LOOSENINGS, NOT_GRANTED)?;
    files.enforce(block, findings);
    Ok(if is_srt { Format::Srt } else { Format::ClaudeCode })
}
