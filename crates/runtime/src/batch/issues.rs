//! Tasks from GitHub's issues, through the user's own `gh`.

use std::process::{Command, Stdio};

use sandtree_batch::{Task, Work};
use sandtree_error::{Error, Result};
use sandtree_files::escape;
use serde::Deserialize;

use crate::Project;

#[derive(Deserialize)]
struct Issue {
    title: String,
    body: String,
    url: String,
}

impl Project {
    pub fn task_of_issue(&self, number: u64) -> Result<Task> {
        let failed = |why: String| {
            let hint = "nothing was started; see that `gh issue list` works here";
            Error::new("issue_unreadable", format!("gh cannot read issue {number}: {why}"), hint)
        };
        let mut gh = Command::new("gh");
        gh.args(["issue", "view", &number.to_string(), "--json=title,body,url"]).current_dir(self.here_on_host());
        // Either would put colours in the JSON.
        gh.env_remove("GH_FORCE_TTY").env_remove("CLICOLOR_FORCE").stdin(Stdio::null());
        let output = gh.output().map_err(|cause| failed(format!("it does not run: {cause}")))?;
        if !output.status.success() {
            return Err(failed(escape::text(output.stderr.trim_ascii())));
        }
        let Issue { title, body, url } =
            serde_json::from_slice(&output.stdout).map_err(|cause| failed(cause.to_string()))?;
        let goal = format!("Resolve this issue, {url}\n\n# {title}\n\n{body}").replace("\r\n", "\n").replace('\0', "");
        Ok(Task::new(Some(format!("issue-{number}")), Work::Goal(goal)))
    }
}
