//! What each agent sends a hook, and what it takes for an answer.

use std::env;
use std::io::Read;
use std::path::PathBuf;

use sandtree_error::{Error, Result};
use sandtree_wiring::Agent;
use serde_json::{Value, json};

use crate::denial::bad_input;

/// The one exit status that stops the tool in every agent. It counts also where a login shell has printed something
/// before the JSON, and Codex wants a reason on the standard error with it.
pub const BLOCK: u8 = 2;

/// A request holds all of a file that is to be written.
const LARGEST: u64 = 64 << 20;

pub struct Request {
    pub(crate) agent: Agent,
    pub(crate) tool: String,
    pub(crate) input: Value,
    /// Where relative paths start.
    pub(crate) cwd: PathBuf,
}

impl Request {
    pub fn read(agent: Agent, input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        if input.take(LARGEST + 1).read_to_end(&mut bytes).map_err(bad_input)? as u64 > LARGEST {
            return Err(bad_input("it is larger than 64 MB"));
        }
        let mut request: Value = serde_json::from_slice(&bytes).map_err(bad_input)?;
        let [event, cwd] = if agent == Agent::Goose { ["event", "working_dir"] } else { ["hook_event_name", "cwd"] };
        if request.get(event).is_some_and(|event| event != agent.event()) {
            return Err(bad_input(format_args!("it is not for {}", agent.event())));
        }
        let tool = request["tool_name"].as_str().filter(|tool| !tool.is_empty());
        let tool = tool.ok_or_else(|| bad_input("it has no tool_name"))?.into();
        let cwd = match &request[cwd] {
            Value::Null => env::current_dir().map_err(bad_input)?,
            Value::String(cwd) if cwd.starts_with('/') => cwd.into(),
            _ => return Err(bad_input(format_args!("its {cwd} is not an absolute path"))),
        };
        Ok(Self { agent, tool, input: request["tool_input"].take(), cwd })
    }
}

/// Where the user started the agent, which decides the project and so the policy.
///
/// The model chooses the `cwd` of a request: with `cd` in Claude Code, and with a command's `workdir` in Codex.
pub fn start_folder(agent: Agent, request: Option<&Request>) -> PathBuf {
    let named = match agent {
        Agent::Claude => env::var_os("CLAUDE_PROJECT_DIR").filter(|folder| !folder.is_empty()).map(Into::into),
        // One process of Goose's serves sessions in several folders.
        Agent::Goose => request.map(|request| request.cwd.clone()),
        Agent::Codex | Agent::Gemini | Agent::OpenCode => None,
    };
    named.unwrap_or_else(|| ".".into())
}

/// For the standard output. A pass is never an "allow", which would skip the agent's own prompts.
pub fn answer(agent: Agent, objection: Option<&Error>) -> Option<Value> {
    let Some(reason) = objection.map(|error| format!("sandtree: {error}")) else {
        return (agent == Agent::OpenCode).then(|| json!({ "decision": "pass" }));
    };
    Some(match agent {
        Agent::Claude | Agent::Codex => json!({ "hookSpecificOutput": {
            "hookEventName": agent.event(), "permissionDecision": "deny", "permissionDecisionReason": reason,
        }}),
        Agent::Gemini | Agent::OpenCode => json!({ "decision": "deny", "reason": reason }),
        Agent::Goose => json!({ "decision": "block", "reason": reason }),
    })
}
