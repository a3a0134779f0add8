//! Tasks, as a file gives them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Script(String),
    Argv(Vec<String>),
    /// For an agent.
    Goal(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub name: Option<String>,
    /// Where it starts in its file, if it has one.
    pub line: Option<usize>,
    pub work: Work,
    /// The places in the list of those that must pass first.
    pub after: Vec<usize>,
    pub agent: Option<String>,
    pub check: Option<String>,
    pub timeout: Option<Duration>,
    pub cwd: Option<String>,
    pub workspace: Option<String>,
    /// Keys of a policy, each with its value as a flag would have it.
    pub policy: Vec<(String, String)>,
}

/// What a file says for all its tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub setup: Option<String>,
    pub check: Option<String>,
    pub agent: Option<String>,
    pub parallel: Option<usize>,
    pub retries: Option<usize>,
    pub timeout: Option<Duration>,
    pub policy: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskFile {
    pub tasks: Vec<Task>,
    pub settings: Settings,
}

impl Task {
    pub fn new(name: Option<String>, work: Work) -> Self {
        let (line, after, agent, check, timeout, cwd, workspace, policy) = Default::default();
        Self { name, line, work, after, agent, check, timeout, cwd, workspace, policy }
    }

    pub fn image(&self) -> Option<&str> {
        self.policy.iter().find(|(key, _)| key == "image").map(|(_, image)| &**image)
    }
}
