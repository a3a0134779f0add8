//! Hashes of what the wiring depends on, to tell later what has changed.
//!
//! Agents rewrite their own files all the time, so in those only the values that bear on the wiring are hashed.

use std::fs::File;
use std::path::Path;

use sandtree_error::{Context, Result};
use sandtree_files::{Digest, HostPath, optional};
use serde::{Deserialize, Serialize};

use crate::document::at;
use crate::entries::{Contents, parts};
use crate::switches::config_in;
use crate::{Agent, Finding, Subject, Terms, Verdict, Wiring};

#[derive(Serialize, Deserialize)]
pub(crate) struct Seen {
    subject: Subject,
    file: HostPath,
    /// Empty for the whole file.
    key: String,
    hash: Digest,
}

#[rustfmt::skip]
fn watched(agent: Agent) -> &'static [&'static str] {
    match agent {
        Agent::Claude => &[
            "hooks", "mcpServers.sandtree", "sandbox", "disableAllHooks", "allowManagedHooksOnly", "env",
            "permissions.defaultMode", "permissions.deny", "permissions.additionalDirectories",
        ],
        Agent::Codex => &[
            "hooks", "mcp_servers.sandtree", "sandbox_mode", "sandbox_workspace_write", "approval_policy",
            "default_permissions", "permissions", "features.hooks", "features.codex_hooks", "allow_managed_hooks_only",
        ],
        Agent::Gemini => &[
            "hooks", "mcpServers.sandtree", "hooksConfig", "mcp", "security.toolSandboxing", "security.folderTrust",
            "tools.sandbox", "tools.sandboxAllowedPaths", "tools.sandboxNetworkAccess",
        ],
        Agent::Goose => &[
            "hooks", "extensions.sandtree.enabled", "extensions.sandtree.cmd", "extensions.sandtree.args",
            "disabledPlugins", "GOOSE_MODE",
        ],
        Agent::OpenCode => &["mcp.sandtree", "plugin", "permission"],
    }
}

impl Seen {
    fn is_of(&self, other: &Self) -> bool {
        (&self.file, &self.key) == (&other.file, &other.key)
    }

    fn finding(&self, what: &str) -> Finding {
        let place = if self.key.is_empty() { String::new() } else { format!("`{}` in ", self.key) };
        Finding { subject: self.subject, verdict: Verdict::Drifted, detail: format!("{place}{} {what}", self.file) }
    }
}

impl Wiring<'_> {
    /// All that is there now.
    pub(crate) fn look(&self, binary: &Path) -> Result<Vec<Seen>> {
        let parts = parts(self.agent, self.places, &Terms::default());
        let plugins = parts.iter().filter(|part| matches!(part.contents, Contents::Plugin(_)));
        let whole = (self.policy_files.iter().map(|file| (Subject::Policy, &**file)))
            .chain(plugins.map(|part| (Subject::Hook, &*part.file)))
            .chain([(Subject::Binary, binary)]);
        let mut seen = Vec::new();
        for (subject, file) in whole.filter(|(_, file)| file.is_file()) {
            let hash =
                optional(File::open(file).and_then(Digest::of_reader)).doing(|| format!("read {}", file.display()))?;
            seen.extend(hash.map(|(hash, _)| Seen { subject, file: file.into(), key: String::new(), hash }));
        }
        for file in self.settings_files() {
            let mut config = config_in(&file);
            config.sort_all_objects();
            for &key in watched(self.agent) {
                let value = at(&config, &Vec::from_iter(key.split('.')));
                let subject = if key == "hooks" { Subject::Hook } else { Subject::Settings };
                let hash = (!value.is_null()).then(|| Digest::of(value.to_string().as_bytes()));
                seen.extend(hash.map(|hash| Seen { subject, file: file.as_path().into(), key: key.into(), hash }));
            }
        }
        Ok(seen)
    }

    /// Whether a look from here would cover it. What was seen in another project is not for this one to judge.
    pub(crate) fn is_in_sight(&self, seen: &Seen) -> bool {
        match seen.subject {
            Subject::Policy => self.policy_files.iter().any(|file| *file == *seen.file),
            _ => seen.key.is_empty() || self.settings_files().iter().any(|file| *file == *seen.file),
        }
    }

    pub(crate) fn drift(&self, binary: &Path, recorded: &[Seen]) -> Result<Vec<Finding>> {
        let now = self.look(binary)?;
        let changed = now.iter().filter_map(|seen| match recorded.iter().find(|was| was.is_of(seen)) {
            None => Some(seen.finding("is new")),
            Some(was) => (was.hash != seen.hash).then(|| seen.finding("has changed")),
        });
        let gone = recorded.iter().filter(|was| self.is_in_sight(was) && !now.iter().any(|seen| seen.is_of(was)));
        Ok(changed.chain(gone.map(|was| was.finding("is gone"))).collect())
    }
}
