//! Agents' conversations, which outlast their sandboxes: one set for each project and preset, in the project's state.
//!
//! Only a root sandbox has those. A fork starts with none, and keeps its own in its folder and in no layer, so that a
//! subagent cannot read what its orchestrator was told.

use std::path::PathBuf;

use sandtree_agents::Launch;
use sandtree_backends::Additions;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, RelPath, remove_tree};

use crate::{Project, Record, Sandbox};

pub(crate) const FOLDER: &str = "conversations";

impl Project {
    pub(crate) fn conversations_of(&self, agent: &str) -> PathBuf {
        self.state.join(FOLDER).join(agent)
    }

    /// Gives whether there were any.
    pub fn forget_conversations(&self, agent: &str) -> Result<bool> {
        let folder = self.conversations_of(agent);
        if agent.starts_with('.') || agent.contains('/') || agent.is_empty() || !folder.exists() {
            return self.preset_text(agent).map(|_| false);
        }
        let is_using =
            |sandbox: Sandbox| sandbox.conversation_folders().iter().any(|(host, _)| host.starts_with(&folder));
        match self.names()?.iter().find(|name| self.is_live(name) && self.sandbox(name).is_ok_and(is_using)) {
            Some(name) => {
                let message = format!("\"{name}\" is live, and has {agent}'s conversations");
                Err(Error::new("sandbox_busy", message, format!("end it first: sandtree stop {name}")))
            }
            None => remove_tree(&folder).map(|()| true).doing(|| format!("remove {}", folder.display())),
        }
    }
}

impl Sandbox<'_> {
    /// Each on the host, and inside.
    pub(crate) fn conversation_folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let Record { view, agents, family, .. } = &self.record;
        let top = if family.is_some() { &self.folder } else { &self.project.state }.join(FOLDER);
        let folder = |agent: &Launch, path: &RelPath| {
            // None lies in another, where a sandbox could put a link in its place.
            let flat = format!("{}-{}", path.name().display(), Digest::of(path.as_bytes()).short());
            (top.join(&agent.name).join(flat), path.under(&view.home))
        };
        let all = agents.iter().flat_map(|agent| agent.conversations.iter().map(|path| folder(agent, path)));
        let mut all = Vec::from_iter(all.filter(|(_, inside)| !view.is_hidden(inside)));
        all.sort_by(|(_, one), (_, other)| one.cmp(other));
        all.dedup_by(|(_, inner), (_, outer)| inner.starts_with(outer));
        all
    }

    pub(crate) fn mount_conversations(&self, additions: &mut Additions) {
        for (host, inside) in self.conversation_folders() {
            // An earlier sandbox may have closed it. One that is not there yet is made at the start.
            let _ = rustix::fs::chmod(&host, rustix::fs::Mode::RWXU);
            additions.add_route(&host, &inside);
        }
    }
}
