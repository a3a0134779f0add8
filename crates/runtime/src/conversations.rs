//! Agents' conversations, which outlast their sandboxes: one set for each project and preset, in the project's state.
//!
//! Only a root sandbox has them. A fork starts with none and keeps its own in its layers, so that a subagent cannot read
//! what its orchestrator was told.

use std::path::PathBuf;

use sandtree_backends::native::Plan;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{RelPath, remove_tree};

use crate::{Project, Sandbox};

impl Project {
    pub(crate) fn conversations_of(&self, agent: &str) -> PathBuf {
        self.state.join("conversations").join(agent)
    }

    /// Gives whether there were any.
    pub fn forget_conversations(&self, agent: &str) -> Result<bool> {
        let folder = self.conversations_of(agent);
        if agent.starts_with('.') || agent.contains('/') || agent.is_empty() || !folder.exists() {
            return self.preset_text(agent).map(|_| false);
        }
        let is_using = |sandbox: Sandbox| sandbox.conversation_folders().any(|(host, _)| host.starts_with(&folder));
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
    /// Each agent's name with one of its folders, which is below home.
    fn conversations(&self) -> Vec<(&str, &RelPath)> {
        let (view, agents) = (&self.record.view, &self.record.agents);
        let all = agents.iter().flat_map(|agent| agent.conversations.iter().map(|path| (agent.name.as_str(), path)));
        let mut all = Vec::from_iter(all.filter(|(_, path)| !view.is_hidden(&path.under(&view.home))));
        all.sort_by_key(|(_, path)| *path);
        all.dedup_by(|(_, inner), (_, outer)| inner.is_within(outer));
        all
    }

    /// Each on the host, and inside.
    pub(crate) fn conversation_folders(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        self.conversations().into_iter().filter(|_| self.record.family.is_none()).map(|(agent, path)| {
            // None lies in another, where a sandbox could put a link in its place.
            let flat = path.to_string().trim_start_matches('.').replace('/', "-");
            (self.project.conversations_of(agent).join(format!("of-{flat}")), path.under(&self.record.view.home))
        })
    }

    pub(crate) fn mount_conversations(&self, plan: &mut Plan) {
        self.conversations().iter().for_each(|(_, path)| plan.add_private_folder(&path.under(&self.record.view.home)));
        self.conversation_folders().for_each(|(host, inside)| plan.add_route(&host, &inside));
    }
}
