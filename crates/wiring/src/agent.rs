//! The agents that can be wired, and where each keeps its files.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use crate::entries::NAME;
use crate::switches::config_in;

pub(crate) const CLAUDE_MANAGED: &str = "/etc/claude-code/managed-settings.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Goose,
    OpenCode,
}

impl Agent {
    pub const ALL: [Self; 5] = [Self::Claude, Self::Codex, Self::Gemini, Self::Goose, Self::OpenCode];

    /// That of its command.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Goose => "goose",
            Self::OpenCode => "opencode",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|agent| agent.name().eq_ignore_ascii_case(name))
    }

    /// Its name for the event before a tool is used.
    pub fn event(self) -> &'static str {
        match self {
            Self::Claude | Self::Codex | Self::Goose => "PreToolUse",
            Self::Gemini => "BeforeTool",
            Self::OpenCode => "tool.execute.before",
        }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

pub struct Places {
    home: PathBuf,
    follows_variables: bool,
}

impl Places {
    /// With the variables that move an agent's folders.
    pub fn from_environment(home: &Path) -> Self {
        Self { home: home.into(), follows_variables: true }
    }

    pub(crate) fn usual(home: &Path) -> Self {
        Self { home: home.into(), follows_variables: false }
    }

    pub(crate) fn moved(&self, variable: &str) -> Option<PathBuf> {
        std::path::absolute(env::var_os(variable).filter(|_| self.follows_variables)?).ok()
    }

    fn xdg(&self, variable: &str, usual: &str) -> PathBuf {
        self.moved(variable).unwrap_or_else(|| self.home.join(usual))
    }

    /// The folder with its settings.
    pub(crate) fn folder(&self, agent: Agent) -> PathBuf {
        let config = || self.xdg("XDG_CONFIG_HOME", ".config");
        match agent {
            Agent::Claude => self.moved("CLAUDE_CONFIG_DIR").unwrap_or_else(|| self.home.join(".claude")),
            // Codex names a hook by its file's path, and follows links in that only where it is from the variable.
            Agent::Codex => match self.moved("CODEX_HOME") {
                Some(named) => crate::replace::real(&named),
                None => self.home.join(".codex"),
            },
            Agent::Gemini => self.moved("GEMINI_CLI_HOME").unwrap_or_else(|| self.home.clone()).join(".gemini"),
            Agent::Goose => {
                self.moved("GOOSE_PATH_ROOT").map_or_else(|| config().join("goose"), |top| top.join("config"))
            }
            Agent::OpenCode => self.moved("OPENCODE_CONFIG_DIR").unwrap_or_else(|| config().join("opencode")),
        }
    }

    /// Where Claude Code has its MCP servers, among much else.
    pub(crate) fn claude_state(&self) -> PathBuf {
        self.moved("CLAUDE_CONFIG_DIR").unwrap_or_else(|| self.home.clone()).join(".claude.json")
    }

    fn goose_home(&self) -> PathBuf {
        self.moved("GOOSE_PATH_ROOT").unwrap_or_else(|| self.home.clone())
    }

    pub(crate) fn goose_plugin(&self) -> PathBuf {
        self.goose_home().join(".agents/plugins").join(NAME)
    }

    pub(crate) fn goose_settings(&self) -> PathBuf {
        self.goose_home().join(".config/goose/settings.json")
    }

    /// What `agent` must not change, since its wiring is there. A file may be a link that leads out of its folder.
    pub fn guarded(&self, agent: Agent) -> Vec<PathBuf> {
        let folder = self.folder(agent);
        let mut paths = match agent {
            Agent::Claude => vec![folder.join("settings.json"), self.claude_state()],
            Agent::Codex => vec![folder.join("config.toml")],
            Agent::Gemini => vec![folder.join("settings.json"), folder.join("trustedFolders.json")],
            Agent::Goose => vec![folder.join("config.yaml"), self.goose_plugin(), self.goose_settings()],
            Agent::OpenCode => ["opencode.json", "opencode.jsonc", "plugins"].map(|name| folder.join(name)).into(),
        };
        paths.push(folder);
        paths
    }

    /// Where the agents keep their logins.
    pub fn logins(&self) -> [PathBuf; 5] {
        [
            self.folder(Agent::Claude).join(".credentials.json"),
            self.folder(Agent::Codex).join("auth.json"),
            self.folder(Agent::Gemini).join("oauth_creds.json"),
            self.folder(Agent::Goose).join("secrets.yaml"),
            self.xdg("XDG_DATA_HOME", ".local/share").join("opencode/auth.json"),
        ]
    }

    /// Whether `agent`, started in `folders`, gives its shell a `TMPDIR` that its hooks do not get.
    ///
    /// Claude Code does while its own sandbox is on, and tells its model to keep every temporary file there.
    pub fn sets_temporary(&self, agent: Agent, folders: &[&Path]) -> bool {
        let names = [".claude/settings.json", ".claude/settings.local.json"];
        let of_project = folders.iter().flat_map(|folder| names.map(|name| folder.join(name)));
        let files = of_project.chain([self.folder(agent).join("settings.json"), CLAUDE_MANAGED.into()]);
        let mut stated = files.filter_map(|file| config_in(&file)["sandbox"]["enabled"].as_bool());
        agent == Agent::Claude && stated.next() == Some(true) && stated.all(|is_on| is_on)
    }

    /// Whether `path`, a real one, is where `agent` has its model keep plans and memories with the tools for files.
    pub fn is_note(&self, agent: Agent, path: &Path) -> bool {
        let below = |folder: PathBuf| path.strip_prefix(crate::replace::real(&folder)).ok();
        match agent {
            Agent::Claude => below(self.folder(agent)).is_some_and(|rest| {
                let is_memory = rest.starts_with("projects") && rest.iter().nth(2).is_some_and(|name| name == "memory");
                is_memory || rest.starts_with("plans") || rest.starts_with("agent-memory")
            }),
            Agent::Gemini => {
                below(self.folder(agent)).is_some_and(|rest| rest.starts_with("tmp") && !rest.starts_with("tmp/bin"))
            }
            Agent::OpenCode => below(self.xdg("XDG_DATA_HOME", ".local/share").join("opencode"))
                .is_some_and(|rest| rest.starts_with("plans")),
            Agent::Codex | Agent::Goose => false,
        }
    }
}
