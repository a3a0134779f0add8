//! What `wire` puts into each of an agent's files.

use std::path::PathBuf;
use std::time::Duration;

use sandtree_policy::quoted;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Agent, Places};

/// Of the MCP server, the hook and the plugins.
pub(crate) const NAME: &str = "sandtree";

/// The hook's own. An agent lets the tool run when its timeout is up, so this comes well before.
pub const DEADLINE: Duration = Duration::from_secs(10);
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// As long as a delegated task may take.
const TOOL_SECONDS: u64 = 3600;

/// An agent takes any status but 2 for a hook that has broken, and goes on. This covers a binary that has gone.
const OR_DENY: &str = " || exit 2";

const PLUGIN: &str = include_str!("plugin.js");
const PLUGIN_HOOK: &str = "const HOOK = ";

/// What is asked for.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub binary: String,
    pub is_orchestrator_only: bool,
    pub leaves_sandbox: bool,
    /// From the user's own policy, for the agent's sandbox: what may be written, what is hidden, and the allowed hosts.
    pub writable: Vec<String>,
    pub hidden: Vec<String>,
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// The key is ours by its name, whatever it holds.
    Own,
    /// The key is the agent's, and we choose its value.
    Setting,
    /// The same, where the user has chosen none.
    Default,
    /// One more value in a list.
    Member,
    /// A group of hooks in a list, with ours alone in it.
    Hook,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub kind: Kind,
    pub keys: Vec<String>,
    pub value: Value,
}

pub(crate) struct Part {
    pub file: PathBuf,
    pub contents: Contents,
}

pub(crate) enum Contents {
    Entries(Vec<Entry>),
    /// All of the file is ours.
    Plugin(String),
}

/// `keys` has a dot between each two.
fn entry(kind: Kind, keys: &str, value: impl Into<Value>) -> Entry {
    Entry { kind, keys: keys.split('.').map(Into::into).collect(), value: value.into() }
}

fn members(keys: &str, values: &[String]) -> impl Iterator<Item = Entry> {
    values.iter().map(move |value| entry(Kind::Member, keys, value.as_str()))
}

impl Terms {
    fn arguments<'a>(&self, first: &[&'a str]) -> Vec<&'a str> {
        [first, if self.is_orchestrator_only { &["--write-policy", "orchestrator-only"] } else { &[] }].concat()
    }

    fn hook_command(&self, agent: Agent) -> String {
        format!("{} {}{OR_DENY}", quoted(&self.binary), self.arguments(&["hook", agent.name()]).join(" "))
    }

    /// It has no matcher, so that a tool which is added later comes to the hook too.
    fn hook(&self, agent: Agent) -> Entry {
        let mut hook = json!({ "type": "command", "command": self.hook_command(agent), "timeout": TIMEOUT.as_secs() });
        match agent {
            Agent::Gemini => (hook["name"], hook["timeout"]) = (NAME.into(), (TIMEOUT.as_secs() * 1000).into()),
            Agent::Goose => hook["on_failure"] = "block".into(),
            _ => {}
        }
        entry(Kind::Hook, &format!("hooks.{}", agent.event()), json!({ "hooks": [hook] }))
    }

    fn server(&self, agent: Agent) -> Entry {
        let (binary, args) = (self.binary.as_str(), self.arguments(&["mcp"]));
        let server = match agent {
            Agent::Claude => json!({ "type": "stdio", "command": binary, "args": args }),
            // Codex gives a server only a few of its variables.
            Agent::Codex => json!({
                "command": binary, "args": args, "tool_timeout_sec": TOOL_SECONDS,
                "env_vars": ["SANDTREE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"],
            }),
            Agent::Gemini => json!({ "command": binary, "args": args, "timeout": TOOL_SECONDS * 1000 }),
            Agent::Goose => json!({
                "enabled": true, "type": "stdio", "name": NAME, "description": "Forkable sandboxes of the project",
                "cmd": binary, "args": args, "timeout": TOOL_SECONDS,
            }),
            Agent::OpenCode => {
                json!({ "type": "local", "command": self.command(), "enabled": true, "timeout": TOOL_SECONDS * 1000 })
            }
        };
        entry(Kind::Own, &server_keys(agent).join("."), server)
    }

    fn command(&self) -> Vec<&str> {
        self.arguments(&[&self.binary, "mcp"])
    }

    fn sandbox(&self, agent: Agent) -> Vec<Entry> {
        let mut entries = Vec::new();
        match agent {
            _ if self.leaves_sandbox => {}
            Agent::Claude => {
                entries.extend([
                    entry(Kind::Setting, "sandbox.enabled", true),
                    entry(Kind::Setting, "sandbox.failIfUnavailable", true),
                    entry(Kind::Setting, "sandbox.allowUnsandboxedCommands", false),
                    // Or else turning the sandbox on would turn its prompts off.
                    entry(Kind::Default, "sandbox.autoAllowBashIfSandboxed", false),
                ]);
                entries.extend(members("sandbox.filesystem.allowWrite", &self.writable));
                entries.extend(members("sandbox.filesystem.denyRead", &self.hidden));
                entries.extend(members("sandbox.network.allowedDomains", &self.hosts));
            }
            Agent::Codex if self.is_orchestrator_only => {
                entries.push(entry(Kind::Setting, "sandbox_mode", "read-only"))
            }
            Agent::Codex => {
                entries.push(entry(Kind::Setting, "sandbox_mode", "workspace-write"));
                entries.extend(members("sandbox_workspace_write.writable_roots", &self.writable));
            }
            Agent::Gemini => {
                entries.push(entry(Kind::Setting, "security.toolSandboxing", true));
                entries.extend(members("tools.sandboxAllowedPaths", &self.writable));
            }
            Agent::Goose | Agent::OpenCode => {}
        }
        entries
    }
}

/// Whether the user's `config` already has what `entry` is for, or something stricter.
pub(crate) fn is_needless(entry: &Entry, config: &Value) -> bool {
    match entry.keys.last().map(String::as_str) {
        // Codex takes either a mode or a profile of permissions.
        Some("sandbox_mode") => config["sandbox_mode"] == "read-only" || !config["default_permissions"].is_null(),
        Some("autoAllowBashIfSandboxed") => config["sandbox"]["enabled"] == true,
        _ => false,
    }
}

pub(crate) fn server_keys(agent: Agent) -> [&'static str; 2] {
    match agent {
        Agent::Claude | Agent::Gemini => ["mcpServers", NAME],
        Agent::Codex => ["mcp_servers", NAME],
        Agent::Goose => ["extensions", NAME],
        Agent::OpenCode => ["mcp", NAME],
    }
}

/// The file with the hook comes first, and the one with the server last.
pub(crate) fn parts(agent: Agent, places: &Places, terms: &Terms) -> Vec<Part> {
    let part = |file, entries| Part { file, contents: Contents::Entries(entries) };
    let (folder, server) = (places.folder(agent), vec![terms.server(agent)]);
    let settings = [terms.sandbox(agent), vec![terms.hook(agent)]].concat();
    match agent {
        Agent::Claude => vec![part(folder.join("settings.json"), settings), part(places.claude_state(), server)],
        Agent::Codex => vec![part(folder.join("config.toml"), [settings, server].concat())],
        Agent::Gemini => vec![part(folder.join("settings.json"), [settings, server].concat())],
        Agent::Goose => {
            let about = [("name", NAME), ("version", "1.0.0"), ("description", "Denies what sandtree's policy does")];
            vec![
                part(places.goose_plugin().join("hooks/hooks.json"), settings),
                part(
                    places.goose_plugin().join("plugin.json"),
                    about.map(|(key, text)| entry(Kind::Own, key, text)).into(),
                ),
                part(folder.join("config.yaml"), server),
            ]
        }
        Agent::OpenCode => {
            let (plain, commented) = (folder.join("opencode.json"), folder.join("opencode.jsonc"));
            let has_comments = folder.is_absolute() && commented.exists();
            let contents = Contents::Plugin(plugin(&terms.hook_command(agent)));
            vec![
                Part { file: folder.join("plugins/sandtree.js"), contents },
                part(if has_comments { commented } else { plain }, server),
            ]
        }
    }
}

pub(crate) fn plugin(command: &str) -> String {
    let timed = PLUGIN.replacen("TIMEOUT_MS = 0", &format!("TIMEOUT_MS = {}", TIMEOUT.as_millis()), 1);
    timed.replacen(&format!("{PLUGIN_HOOK}\"\""), &format!("{PLUGIN_HOOK}{}", Value::from(command)), 1)
}

/// The hook's command in a plugin of ours.
pub(crate) fn command_in(plugin: &str) -> Option<String> {
    serde_json::from_str(plugin.lines().find_map(|line| line.strip_prefix(PLUGIN_HOOK))?.strip_suffix(';')?).ok()
}

/// Where ours is in a list of groups of hooks: the group, and the place in it. The binary may have any name.
pub(crate) fn find_hook(agent: Agent, groups: &Value) -> Option<(usize, usize)> {
    let is_ours = |hook: &Value| {
        let (before, after) = hook["command"].as_str()?.split_once(&format!(" hook {agent}"))?;
        Some(before.trim_end_matches(['\'', '"']).ends_with(NAME) || after.ends_with(OR_DENY))
    };
    let place = |group: &Value| group["hooks"].as_array()?.iter().position(|hook| is_ours(hook) == Some(true));
    groups.as_array()?.iter().enumerate().find_map(|(index, group)| Some((index, place(group)?)))
}
