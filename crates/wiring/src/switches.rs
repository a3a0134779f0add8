//! The files that an agent takes settings from, and the settings in them that would leave the wiring idle.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::agent::CLAUDE_MANAGED;
use crate::document::{Document, at};
use crate::entries::{NAME, server_keys};
use crate::replace::read;
use crate::{Agent, Subject, Wiring};

/// A dotted key, the value (or a member of it) that switches something off, and what.
type Switch = (&'static str, &'static str, Subject);

fn switches(agent: Agent) -> &'static [Switch] {
    match agent {
        Agent::Claude => &[
            ("disableAllHooks", "true", Subject::Hook),
            ("allowManagedHooksOnly", "true", Subject::Hook),
            ("env.CLAUDE_CODE_SIMPLE", "1", Subject::Hook),
            ("permissions.deny", "mcp__sandtree", Subject::Server),
            ("permissions.deny", "mcp__sandtree__*", Subject::Server),
        ],
        Agent::Codex => &[
            ("features.hooks", "false", Subject::Hook),
            ("features.codex_hooks", "false", Subject::Hook),
            ("allow_managed_hooks_only", "true", Subject::Hook),
            ("mcp_servers.sandtree.enabled", "false", Subject::Server),
        ],
        Agent::Gemini => &[
            ("hooksConfig.enabled", "false", Subject::Hook),
            ("hooksConfig.disabled", NAME, Subject::Hook),
            ("mcp.excluded", NAME, Subject::Server),
        ],
        Agent::Goose => {
            &[("disabledPlugins", NAME, Subject::Hook), ("extensions.sandtree.enabled", "false", Subject::Server)]
        }
        Agent::OpenCode => &[("mcp.sandtree.enabled", "false", Subject::Server)],
    }
}

fn is(value: &Value, wanted: &str) -> bool {
    match value {
        Value::Array(list) => list.iter().any(|member| is(member, wanted)),
        Value::String(text) => text == wanted,
        _ => serde_json::from_str(wanted).is_ok_and(|wanted: Value| wanted == *value),
    }
}

fn is_set(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| ["1", "true"].contains(&&*value.to_lowercase()))
}

/// The values in `file`, or none where it is missing or cannot be read.
pub(crate) fn config_in(file: &Path) -> Value {
    let document = read(file).ok().flatten().and_then(|bytes| Document::new(file, &bytes).ok());
    document.map(|document| document.value().clone()).unwrap_or_default()
}

impl Wiring<'_> {
    /// The administrator's, the user's and the project's, which need not exist.
    pub(crate) fn settings_files(&self) -> Vec<PathBuf> {
        let (places, folder) = (self.places, self.places.folder(self.agent));
        let system = |variable, usual: &str| places.moved(variable).unwrap_or_else(|| usual.into());
        let (mut files, in_project): (Vec<PathBuf>, &[&str]) = match self.agent {
            Agent::Claude => (
                vec![folder.join("settings.json"), places.claude_state(), CLAUDE_MANAGED.into()],
                &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"],
            ),
            Agent::Codex => {
                let managed =
                    ["config", "managed_config", "requirements"].map(|name| format!("/etc/codex/{name}.toml"));
                (
                    managed.into_iter().map(Into::into).chain([folder.join("config.toml")]).collect(),
                    &[".codex/config.toml"],
                )
            }
            Agent::Gemini => (
                vec![
                    folder.join("settings.json"),
                    system("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "/etc/gemini-cli/settings.json"),
                ],
                &[".gemini/settings.json"],
            ),
            Agent::Goose => (
                vec![
                    folder.join("config.yaml"),
                    places.goose_plugin().join("hooks/hooks.json"),
                    places.goose_settings(),
                ],
                &[".config/goose/settings.json", ".config/goose/settings.local.json"],
            ),
            Agent::OpenCode => (
                vec![folder.join("opencode.json"), folder.join("opencode.jsonc")],
                &["opencode.json", "opencode.jsonc"],
            ),
        };
        files.extend(self.project_folders().flat_map(|folder| in_project.iter().map(|name| folder.join(name))));
        files
    }

    /// From the one that this is asked in, up to the project's top.
    pub(crate) fn project_folders(&self) -> impl Iterator<Item = &Path> {
        self.project
            .into_iter()
            .flat_map(|(top, here)| here.ancestors().take_while(move |folder| folder.starts_with(top)))
    }

    /// Each reason why the agent, started here, would not use the hook or the server.
    pub(crate) fn obstacles(&self) -> Vec<(Subject, String)> {
        let mut found = Vec::new();
        for file in self.settings_files() {
            let config = config_in(&file);
            for (key, value, subject) in switches(self.agent) {
                if is(at(&config, &Vec::from_iter(key.split('.'))), value) {
                    found.push((*subject, format!("`{key}` in {} switches it off", file.display())));
                }
            }
            let allowed = &config["mcp"]["allowed"];
            if self.agent == Agent::Gemini && !allowed[0].is_null() && !is(allowed, NAME) {
                found.push((Subject::Server, format!("`mcp.allowed` in {} leaves it out", file.display())));
            }
        }
        let folder = self.places.folder(self.agent);
        let of_hook = match self.agent {
            Agent::Claude => self.claude_obstacle(&folder.join("settings.json")),
            Agent::Codex => None,
            Agent::Gemini => self.gemini_obstacle(&folder),
            Agent::Goose => self.goose_obstacle(&folder.join("config.yaml")),
            Agent::OpenCode => is_set("OPENCODE_PURE").then(|| "OPENCODE_PURE switches plugins off".into()),
        };
        found.extend(of_hook.map(|why| (Subject::Hook, why)));
        if self.agent == Agent::Claude {
            let state = config_in(&self.places.claude_state());
            let is_off = |folder: &Path| is(&state["projects"][&*folder.to_string_lossy()]["disabledMcpServers"], NAME);
            let why = "it is disabled for this project; /mcp in Claude Code enables it";
            found.extend(self.project_folders().any(is_off).then(|| (Subject::Server, why.into())));
        }
        found
    }

    pub(crate) fn server_in(&self, file: &Path) -> Value {
        at(&config_in(file), &server_keys(self.agent)).clone()
    }

    fn claude_obstacle(&self, settings: &Path) -> Option<String> {
        if is_set("CLAUDE_CODE_SIMPLE") {
            return Some("CLAUDE_CODE_SIMPLE switches hooks off".into());
        }
        let bytes = read(settings).ok()??;
        let cause =
            serde_json::from_slice::<Value>(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).err()?;
        Some(format!("Claude Code ignores all of {}, which is not plain JSON: {cause}", settings.display()))
    }

    /// The most specific of its rules for folders counts.
    fn gemini_obstacle(&self, folder: &Path) -> Option<String> {
        let (_, here) = self.project?;
        let asks = config_in(&folder.join("settings.json"))["security"]["folderTrust"]["enabled"] != false;
        let file = self.places.moved("GEMINI_CLI_TRUSTED_FOLDERS_PATH");
        let rules = config_in(&file.unwrap_or_else(|| folder.join("trustedFolders.json")));
        let applies = |(path, level): &(&String, &Value)| {
            let path = Path::new(path.as_str());
            here.starts_with(crate::replace::real(path.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(path)))
        };
        let rule = rules.as_object().into_iter().flatten().filter(applies).max_by_key(|(path, _)| path.len());
        let is_trusted = rule.is_some_and(|(_, level)| level != "DO_NOT_TRUST") || is_set("GEMINI_CLI_TRUST_WORKSPACE");
        let why = || format!("Gemini CLI runs no hook in {}, until you trust that folder there", here.display());
        (asks && !is_trusted).then(why)
    }

    fn goose_obstacle(&self, config: &Path) -> Option<String> {
        if config_in(config)["plugins"][&*self.places.goose_plugin().to_string_lossy()]["enabled"] == false {
            return Some(format!("`plugins` in {} switches it off", config.display()));
        }
        let rival =
            self.project_folders().map(|folder| folder.join(".agents/plugins").join(NAME)).find(|path| path.exists());
        rival.map(|rival| format!("{} takes the place of our plugin", rival.display()))
    }
}
