//! `mcp`: the runtime's tools over standard input and output.
//!
//! ```text
//! client ──MCP──> server ──wire──> worker ──> a sandbox's keeper
//! ```
//!
//! The runtime blocks and forks, so each call gets a worker: a process with one thread, kept in a [`pool`]. In a sandbox
//! that delegates, the server runs inside and its workers outside.

mod input;
mod lanes;
mod pool;
mod server;
mod wire;
mod worker;

use std::io::{IsTerminal, stdin};

pub use lanes::Lanes;
use sandtree_error::Result;
use sandtree_runtime::tools::{Terms, WritePolicy};
use sandtree_runtime::{Project, Wishes};
pub use server::{Desk, Server, describe};
pub use worker::{serve_if_asked, serve_inside};

use self::pool::{Pool, Source};
use self::wire::Opening;
use crate::arguments::{Mcp, Writers};
use crate::output::say;
use crate::{calls, delegate};

pub fn on_host(project: &Project, mcp: Mcp) -> Result<u8> {
    let wishes = mcp.policy.wishes();
    // A mistake is told now, where a person is looking, though the sandbox starts on first use.
    let resumed = mcp.name.as_ref().map(|name| project.resumed(name, &wishes)).transpose()?.flatten();
    let policy = resumed.map_or_else(|| project.policy(&wishes), |root| Ok(root.record().policy.clone()))?;
    let opening = opening(mcp, policy.has_display());
    opening.terms.require_enforceable(&policy)?;
    let Wishes { files, flags, .. } = wishes;
    let flags = flags.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    let opening = Opening { files: files.into_iter().map(Into::into).collect(), flags, ..opening };
    serve(Source::Host(if project.has_folder() { project.here().into() } else { project.anchor() }), opening)
}

pub fn inside(asker: delegate::Asker, mcp: Mcp) -> Result<u8> {
    let flags = delegate::flags_of(&mcp.policy)?;
    if mcp.allow_merge && mcp.name.is_none() && flags.is_empty() {
        return Err(Terms::own_merge_refused());
    }
    let is_off =
        flags.iter().any(|(key, value)| key == "display" && ["false", "no", "off"].map(Into::into).contains(value));
    let opening = Opening { flags, ..opening(mcp, asker.has_display() && !is_off) };
    serve(Source::Inside(asker), opening)
}

fn opening(Mcp { name, allow_merge, write_policy, .. }: Mcp, has_display: bool) -> Opening {
    let write_policy = match write_policy {
        Writers::Open => WritePolicy::Open,
        Writers::OrchestratorOnly => WritePolicy::OrchestratorOnly,
    };
    let terms = Terms { allows_merge: allow_merge, write_policy, umask: calls::umask(), has_display, is_job: false };
    Opening { name, terms, files: Vec::new(), flags: Vec::new() }
}

fn serve(source: Source, opening: Opening) -> Result<u8> {
    if stdin().is_terminal() {
        say("note: this speaks MCP on its input and output, and is meant to be started by an agent; Ctrl-D ends it");
    }
    server::run(Pool::new(source, opening)).map(|()| 0)
}
