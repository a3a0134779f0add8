//! Which calls are to keep the order in which they were sent. Nothing is allowed or refused by this.

use serde_json::{Map, Value};

use super::schema::{HANDLE, SANDBOX};
use super::{Tool, browser, computer, execute, files, merge, tasks, tree};

/// A lane is one caller's way to one sandbox.
pub enum Turn {
    Free,
    /// It waits for the lane's earlier calls, and later ones do not wait for it.
    Follows(String),
    Takes(String),
}

impl Tool {
    pub fn turn(&self, given: &Map<String, Value>) -> Turn {
        let text = |name| given.get(name).and_then(Value::as_str).unwrap_or_default();
        let is = |tools: &[Tool]| tools.iter().any(|tool| tool.name == self.name);
        let sandbox = if is(&[tasks::DELEGATE_TASK]) { "" } else { text(SANDBOX.name) };
        let lane = || format!("{:.200} {sandbox:.200}", text(HANDLE.name));
        if is(&[
            execute::EXECUTE,
            files::WRITE_FILE,
            files::EDIT_FILE,
            merge::UNDO,
            browser::BROWSER,
            computer::COMPUTER,
        ]) {
            Turn::Takes(lane())
        } else if is(&[tree::FORK, tasks::DELEGATE_TASK]) {
            Turn::Follows(lane())
        } else {
            Turn::Free
        }
    }
}
