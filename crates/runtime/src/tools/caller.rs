//! Who is calling, and what they may act on: the sandbox of their handle, and its descendants.
//!
//! No answer says whether a sandbox outside that subtree exists. Every refusal is in the root's log.

use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_files::Progress;
use sandtree_log::What;
use sandtree_merge::land;
use sandtree_protocol::{Call, Leftovers, Program, ToolUse};
use serde_json::{Map, Value};

use super::arguments::Arguments;
use super::session::Standing;
use super::{Client, Effect, Reply, Session, Tool, WritePolicy, handles, tree};
use crate::delegation::{Authority, Claim};
use crate::{Name, Sandbox};

/// Mistakes that refuse nothing.
#[rustfmt::skip]
const UNLOGGED: &[&str] = &[
    "usage", "cancelled", "timed_out", "not_found", "not_a_file", "text_not_found", "text_ambiguous", "stale_ref",
    "element_unusable", "dialog_open", "navigation_failed",
];

const MAX_LOGGED: usize = 1000;

pub(super) struct Caller<'a> {
    pub authority: &'a Authority,
    pub standing: &'a Standing,
    pub client: &'a dyn Client,
    pub own: Sandbox<'a>,
    /// It has no handle, where that is needed to write.
    pub is_onlooker: bool,
    pub tool: &'static Tool,
}

fn invalid_handle() -> Error {
    let hint = "pass it exactly as it was given; it ends when its sandbox is dropped, or the operator issues another";
    Error::new("handle_invalid", "this handle is not one of this server's", hint)
}

fn handle_needed(what: &str) -> Error {
    let hint =
        "pass your handle as handle; the orchestrator gets its own from claim, and a subagent from the orchestrator";
    Error::new("handle_needed", format!("{what} needs a handle: without one, only the main sandbox can be read"), hint)
}

impl Session {
    /// Fails only where the root is gone, which ends the session.
    pub fn call(&mut self, tool: &str, given: Map<String, Value>, client: &dyn Client) -> Result<Reply> {
        let read = |tool: &'static Tool| Ok((tool, Arguments::read(tool.parameters, given)?));
        let (tool, arguments) = match self.standing.terms().tool(tool).and_then(read) {
            Ok(read) => read,
            Err(error) => return Ok(Reply::from(error)),
        };
        let nobody = self.standing.inside.as_ref().map_or("client".into(), |name| format!("inside:{name}"));
        self.authority.act_for(self.standing.root_name().clone(), nobody);
        let root = self.standing.root(self.authority.project())?;
        let (log, handle) = (root.log(), arguments.text("handle"));
        let own = match handle {
            Some(handle) => self.holder(root, handle),
            None => Ok(root),
        };
        // It is taken apart so that the project can be told whom it acts for.
        let own = own.map(|Sandbox { name, folder, record, .. }| (name, folder, record));
        let reply = own.and_then(|(name, folder, record)| {
            handle.inspect(|_| self.authority.act_for(name.clone(), format!("handle:{name}")));
            let (authority, standing) = (&self.authority, &self.standing);
            let own = Sandbox { project: authority.project(), name, folder, record, is_new: false, notes: Vec::new() };
            let is_onlooker = handle.is_none() && standing.terms().write_policy == WritePolicy::OrchestratorOnly;
            if is_onlooker && tool.effect != Effect::Reads && tool.name != tree::CLAIM.name {
                return Err(handle_needed(tool.name));
            }
            (tool.run)(&Caller { authority, standing, client, own, is_onlooker, tool }, &arguments)
        });
        let reply = reply.unwrap_or_else(Reply::from);
        if let Some(Error { code, message, .. }) = reply.error().filter(|error| !UNLOGGED.contains(&&*error.code)) {
            let sandbox = arguments.text("sandbox").and_then(|text| handles::name_in(text).ok());
            // The refusal stands, whether or not it can be logged.
            let _ = log.note(What::Refused {
                tool: tool.name.into(),
                by: self.authority.project().asker.clone(),
                sandbox: sandbox.map(|name| name.to_string()),
                code: format!("{code:.MAX_LOGGED$}"),
                message: format!("{message:.MAX_LOGGED$}"),
            });
        }
        Ok(reply)
    }

    fn holder<'a>(&'a self, root: Sandbox<'a>, handle: &str) -> Result<Sandbox<'a>> {
        let name = handles::name_in(handle).map_err(|_| invalid_handle())?;
        let of_session = self.standing.handle_file().filter(|_| name == root.name);
        let found = if name == root.name { Some(root) } else { self.authority.in_subtree(&name).ok() };
        let is_its = |found: &Sandbox| {
            of_session.into_iter().chain([found.handle_file()]).any(|file| handles::is_stored(handle, &file))
        };
        found.filter(is_its).ok_or_else(invalid_handle)
    }
}

impl<'a> Caller<'a> {
    /// The descendant that the arguments name, if they name one.
    fn named(&self, arguments: &Arguments) -> Result<Option<Name>> {
        let name = arguments.text("sandbox").map(handles::name_in).transpose()?.filter(|name| *name != self.own.name);
        if name.is_some() && self.is_onlooker { Err(handle_needed("another sandbox")) } else { Ok(name) }
    }

    /// For a tool that goes through the keeper, which checks that the sandbox is still this one.
    pub fn target(&self, arguments: &Arguments) -> Result<Sandbox<'a>> {
        let named = self.named(arguments)?.map(|name| self.authority.in_subtree(&name));
        let target = named.unwrap_or_else(|| Ok(self.own.clone()))?;
        if land::journal(&target.folder).exists() {
            self.authority.recover()?;
        }
        Ok(target)
    }

    /// For any other tool. Its name stays in the subtree while the claim lives.
    pub fn claimed(&self, arguments: &Arguments) -> Result<(Claim, Sandbox<'a>)> {
        let name = self.named(arguments)?.unwrap_or_else(|| self.own.name.clone());
        self.authority.recover()?;
        let claim = self.authority.claim()?;
        let name = self.authority.parent(&claim, name)?;
        if !self.own.exists()? {
            return Err(invalid_handle());
        }
        Ok((claim, self.own.project.sandbox(&name)?))
    }

    /// Fails as soon as the call is cancelled.
    pub fn pause(&self, time: Duration) -> Result<()> {
        super::running::pause(self.client, time)
    }

    pub fn is_own(&self, sandbox: &Sandbox) -> bool {
        sandbox.name == self.own.name
    }

    /// Whether the caller may see and change what `sandbox` merges into.
    pub fn has_parent_of(&self, sandbox: &Sandbox) -> bool {
        let is_root = sandbox.name == *self.standing.root_name();
        !self.is_own(sandbox) || (is_root && self.standing.terms().allows_merge && !self.is_onlooker)
    }

    pub fn call(&self, sandbox: &Sandbox, program: Program, leftovers: Leftovers) -> Call {
        let tool = ToolUse {
            name: self.tool.name.into(),
            by: self.own.project.asker.clone(),
            sandbox: sandbox.record.id.clone(),
            may_queue: self.standing.inside.as_ref() != Some(&sandbox.name),
        };
        Call { tool: Some(tool), umask: self.standing.terms().umask & 0o777, ..Call::new(program, leftovers) }
    }
}

impl Progress for Caller<'_> {
    fn advance(&self, activity: &'static str) {
        self.client.progress(&|| activity.into());
    }

    fn require_wanted(&self) -> Result<()> {
        self.pause(Duration::ZERO)
    }
}
