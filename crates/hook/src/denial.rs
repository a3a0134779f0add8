//! The reasons that a model is given. Each hint tells it what to do instead.

use std::fmt::Display;
use std::path::Path;

use sandtree_error::Error;

use crate::script::shown;

const ASK: &str = "do not work around this; if it is needed, ask the user";

/// Whether the policy forbids the use, as opposed to the hook having failed to tell.
pub fn is_denial(error: &Error) -> bool {
    let codes =
        ["write_outside", "path_read_only", "path_protected", "path_hidden", "wiring_protected", "command_denied"];
    error.code == "orchestrator_only" || codes.contains(&&*error.code)
}

pub(crate) fn outside(path: &Path, project: &Path) -> Error {
    let message = format!("{} is outside the project {}", path.display(), project.display());
    Error::new("write_outside", message, "write in the project or in /tmp, or ask the user to add it to write_through")
}

pub(crate) fn read_only(path: &Path) -> Error {
    Error::new("path_read_only", format!("the policy makes {} read-only", path.display()), ASK)
}

pub(crate) fn protected(path: &Path, why: &str) -> Error {
    let hint = "show the user the change, and let them make it";
    Error::new("path_protected", format!("{} is protected: {why}", path.display()), hint)
}

pub(crate) fn hidden(path: &Path) -> Error {
    let hint = "do without it: name other files, or search a narrower folder or by a glob that leaves it out";
    Error::new("path_hidden", format!("the policy hides {}", path.display()), hint)
}

pub(crate) fn wiring(what: impl Display) -> Error {
    Error::new("wiring_protected", format!("{what} is the user's alone, since sandtree's rules depend on it"), ASK)
}

pub(crate) fn command(words: &[String], rule: &str) -> Error {
    Error::new("command_denied", format!("`{:.200}` is denied by the rule \"{rule}\"", shown(&words.join(" "))), ASK)
}

pub(crate) fn orchestrator_only(tool: &str) -> Error {
    let hint = "use execute, write_file and edit_file of the MCP server sandtree, with your handle; \
                the orchestrator gets its own from claim";
    Error::new("orchestrator_only", format!("{tool} would bypass the sandbox and its forks"), hint)
}

/// `what` completes "cannot tell ...".
pub(crate) fn unclear(what: impl Display) -> Error {
    let hint = "write it out: find the value with one command, and put it into the next as plain text";
    Error::new("command_unclear", shown(&format!("cannot tell {what} before it runs")), hint)
}

pub(crate) fn bad_input(why: impl Display) -> Error {
    let hint = "the hook takes the agent's own JSON on its input; `sandtree wire --check` tries it";
    Error::new("hook_input", format!("cannot understand the request: {why}"), hint)
}
