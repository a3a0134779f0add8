//! How a task ended. As JSON, this is a public interface.

use sandtree_error::Error;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    TimedOut,
    CheckFailed,
    /// Its work does not merge, or that of the tasks that it is after does not combine.
    Conflict,
    /// Not the task's own doing.
    Error,
    Aborted,
    /// One that it is after did not pass.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Task,
    /// A container engine, a registry or another machine.
    Engine,
    Sandtree,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub task: String,
    pub status: Status,
    pub fault: Option<Fault>,
    /// Of its command, as `run` would give it.
    pub exit_code: Option<u8>,
    pub attempts: usize,
    /// When the last attempt started, in seconds since 1970.
    pub started: Option<f64>,
    pub seconds: f64,
    /// How many files it changed.
    pub changes: usize,
    /// Where work of its own is left.
    pub sandbox: Option<String>,
    pub branch: Option<String>,
    pub merged: bool,
    pub container: Option<String>,
    pub log: Option<String>,
    pub detail: Option<String>,
    pub error: Option<Error>,
}

impl Status {
    pub fn name(self) -> &'static str {
        ["passed", "failed", "timed out", "check failed", "conflict", "error", "aborted", "skipped"][self as usize]
    }
}

impl Fault {
    pub fn of(error: &Error) -> Self {
        match error.code.as_str() {
            "command_not_found" | "cannot_execute" | "cwd_missing" | "workspace_invalid" => Self::Task,
            code if code.starts_with("limit_") && code != "limit_unenforceable" => Self::Task,
            code if ["backend_", "link_", "pull_", "registry_", "image_"].iter().any(|it| code.starts_with(it)) => {
                Self::Engine
            }
            _ => Self::Sandtree,
        }
    }
}

impl Ending {
    pub fn new(task: &str, status: Status) -> Self {
        let (fault, exit_code, attempts, started, seconds, changes, merged) = Default::default();
        let (sandbox, branch, container, log, detail, error) = Default::default();
        let task = task.into();
        Self {
            task,
            status,
            fault,
            exit_code,
            attempts,
            started,
            seconds,
            changes,
            sandbox,
            branch,
            merged,
            container,
            log,
            detail,
            error,
        }
    }

    /// For what is the task's own doing.
    pub fn fail(&mut self, status: Status, detail: impl Into<String>) {
        (self.status, self.fault, self.detail) = (status, Some(Fault::Task), Some(detail.into()));
    }

    pub fn break_off(&mut self, error: Error) {
        (self.status, self.fault) = match Fault::of(&error) {
            _ if error.code == "cancelled" => return self.abort(),
            Fault::Task => (Status::Failed, Some(Fault::Task)),
            fault => (Status::Error, Some(fault)),
        };
        (self.detail, self.error) = (Some(error.message.clone()), Some(error));
    }

    pub fn abort(&mut self) {
        (self.status, self.fault, self.detail, self.error) = (Status::Aborted, None, None, None);
    }
}
