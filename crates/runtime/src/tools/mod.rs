//! The tools that an agent gets, each defined once: its parameters, who may use it, what it does and what it answers.
//!
//! A front end lists [`TOOLS`] and passes calls to a [`Session`]. Arguments are hostile input.

mod arguments;
mod artifacts;
mod browser;
mod caller;
mod capture;
mod computer;
mod diff;
mod display;
mod effects;
mod execute;
mod files;
mod handles;
mod merge;
mod narrowing;
mod paths;
mod reply;
pub(crate) mod running;
mod schema;
mod search;
mod session;
mod tasks;
mod tree;
mod turn;

use std::os::fd::BorrowedFd;
use std::time::Instant;

pub use capture::Capture;
pub use narrowing::narrowing;
pub use reply::{Block, Reply};
use sandtree_error::{Error, Result};
pub use schema::{Effect, Tool};
pub use session::{Post, Session, Terms, Ticket, WritePolicy};
pub use turn::Turn;

pub const TOOLS: &[Tool] = &[
    execute::EXECUTE,
    execute::BACKGROUND_CALL,
    search::LS,
    search::GLOB,
    search::GREP,
    files::READ_FILE,
    files::WRITE_FILE,
    files::EDIT_FILE,
    tree::CLAIM,
    tree::FORK,
    diff::DIFF,
    merge::MERGE,
    merge::UNDO,
    tree::DISCARD,
    tasks::DELEGATE_TASK,
    artifacts::ARTIFACTS,
    browser::BROWSER,
    computer::COMPUTER,
];

/// Whoever waits for a tool.
pub trait Client {
    /// Becomes readable when the call is cancelled.
    fn cancellation(&self) -> BorrowedFd<'_>;

    /// Says how far the call has come. It never blocks. Where it is too soon for that, it gives when to say it again.
    fn progress(&self, words: &dyn Fn() -> String) -> Option<Instant>;
}

impl Terms {
    pub fn tools(self) -> impl Iterator<Item = &'static Tool> {
        let has_claim = self.write_policy == WritePolicy::OrchestratorOnly;
        let is_shown = move |tool: &&Tool| self.has_display || display::TOOLS.iter().all(|it| it.name != tool.name);
        TOOLS.iter().filter(move |tool| has_claim || tool.name != tree::CLAIM.name).filter(is_shown)
    }

    pub fn tool(self, name: &str) -> Result<&'static Tool> {
        self.tools().find(|tool| tool.name == name).ok_or_else(|| {
            let nearest = sandtree_policy::nearest(&format!("{name:.40}"), self.tools().map(|tool| tool.name));
            Error::new("usage", format!("there is no tool {name:.40}"), format!("the nearest is {nearest}"))
        })
    }

    /// What a model needs to know of all the tools together.
    pub fn instructions(self) -> String {
        let writes = match self.write_policy {
            WritePolicy::Open => "A call with no handle acts on the main sandbox.",
            WritePolicy::OrchestratorOnly => {
                "A call with no handle can only read the main sandbox. If you are the orchestrator, call claim before \
                 you start any subagent, pass its handle with every call, and give that handle to nobody."
            }
        };
        let merges = match self.allows_merge {
            true => "merge with no sandbox takes the main sandbox's work out of it.",
            false => "The user reviews and merges the main sandbox afterwards.",
        };
        format!(
            "These tools work in a sandbox: a private copy of the project. Paths start at the project's root. {writes} \
             For each subagent, call fork and give it the new handle, which it passes with every call; then review its \
             work with diff, and take it with merge. delegate_task runs commands in forks side by side. Write charts \
             and reports to $SANDTREE_ARTIFACTS, as png, svg, csv, json, md or pdf. {merges}"
        )
    }
}
