//! `run`: one command in a new sandbox, which is kept only if there is something to keep.

use std::path::Path;

use sandtree_backends::Zone;
use sandtree_error::{Context, Result};
use sandtree_files::{Progress, RelPath};
use sandtree_layers::overlay;
use sandtree_policy::folders::CACHES;
use sandtree_protocol::Call;

use crate::keeper::{self, Lifetime};
use crate::{Connection, Creation, Force, Name, Project, Report, Sandbox, Selection, discard};

pub struct Run<'a> {
    pub sandbox: Sandbox<'a>,
    pub connection: Connection,
    lifetime: Lifetime,
    /// Whether this run started the keeper, with that lifetime.
    is_new: bool,
}

/// What became of a run's sandbox.
pub enum Aftermath {
    /// Nothing had changed in it.
    Unchanged,
    /// As was asked, whatever it held.
    Removed,
    Kept {
        report: Box<Report>,
        /// Whether it changed its private home, outside caches.
        changed_home: bool,
    },
}

impl Project {
    /// Starts `call` in the sandbox of that name, which is created where it does not exist, or in an unnamed one.
    pub fn run(&self, name: Option<&Name>, remove: bool, creation: &Creation, call: &Call) -> Result<Run<'_>> {
        let lifetime = match (remove, name) {
            (true, _) => Lifetime::Dropped,
            (false, None) => Lifetime::Undecided,
            (false, Some(_)) => Lifetime::Kept,
        };
        loop {
            if let Some(sandbox) = name.map(|name| Sandbox::load(self, name)).transpose()?.flatten() {
                return Ok(Run { connection: sandbox.call(call)?, sandbox, lifetime, is_new: false });
            }
            let (draft, lock) = self.draft(&name.cloned().unwrap_or_else(Name::generate), creation)?;
            // The keeper starts while git is pinned. If it gets no call, it removes the draft.
            let channel = keeper::start(&draft, lock, lifetime)?;
            sandtree_sys::cores::step_aside();
            let Some(sandbox) = draft.publish()? else { continue };
            let begun = Connection::begin(channel, call).and_then(|begun| begun.ok_or_else(Connection::lost));
            return match begun {
                Ok(connection) => Ok(Run { sandbox, connection, lifetime, is_new: true }),
                Err(error) => {
                    // It never started, so it holds nothing. The first error is the one to report.
                    let _ = self.discard(&sandbox.name, Force::No, &sandtree_files::Quiet);
                    Err(error)
                }
            };
        }
    }
}

impl Run<'_> {
    /// For when the command has ended.
    ///
    /// Where the sandbox was dropped at once, this also gives the connection. The keeper unmounts and deletes when that
    /// closes, so a process that is about to end should leave it open.
    pub fn finish(self, progress: &dyn Progress) -> Result<(Aftermath, Option<Connection>)> {
        let Self { sandbox, connection, lifetime, is_new } = self;
        if is_new && connection.is_idle && lifetime != Lifetime::Kept {
            let is_dropped = lifetime == Lifetime::Dropped;
            if is_dropped || !(sandbox.wrote_to_workspace()? || sandbox.changed_home()?) {
                discard::bury(&sandbox.folder)?;
                return Ok((if is_dropped { Aftermath::Removed } else { Aftermath::Unchanged }, Some(connection)));
            }
        }
        drop(connection);
        Ok((Self::review(&sandbox, lifetime, progress)?, None))
    }

    fn review(sandbox: &Sandbox, lifetime: Lifetime, progress: &dyn Progress) -> Result<Aftermath> {
        if lifetime == Lifetime::Dropped {
            return match sandbox.project.discard(&sandbox.name, Force::Yes, progress) {
                Err(error) if error.code != "sandbox_not_found" => Err(error),
                _ => Ok(Aftermath::Removed),
            };
        }
        sandbox.settle_soon(progress)?;
        let report = sandbox.review(&Selection::default(), None, progress)?.report;
        let changed_home = sandbox.changed_home()?;
        let is_unchanged =
            !report.has_unmerged_work && report.ignored == 0 && !changed_home && !sandbox.git_activity()?.anything;
        if lifetime == Lifetime::Undecided && is_unchanged && !sandbox.project.is_live(&sandbox.name) {
            sandbox.project.discard(&sandbox.name, Force::No, progress)?;
            return Ok(Aftermath::Unchanged);
        }
        Ok(Aftermath::Kept { report: Box::new(report), changed_home })
    }
}

impl Sandbox<'_> {
    /// Whether the top layer has anything at all for the project or its git folders, but a refreshed index.
    fn wrote_to_workspace(&self) -> Result<bool> {
        let entries = self.layer(&Zone::Workspace)?.map(|layer| layer.list(&RelPath::root())).transpose();
        let entries = entries.doing(|| "read the sandbox's files")?.unwrap_or_default();
        let has_git = !self.record.repositories.is_empty();
        Ok(entries.iter().any(|(name, _)| name != ".git" || !has_git) || self.git_activity()?.anything)
    }

    fn changed_home(&self) -> Result<bool> {
        let home = RelPath::below(Path::new("/"), &self.record.view.home).unwrap_or_default();
        let is_cache = |path: &RelPath| CACHES.iter().any(|cache| *path == home.join(cache));
        let changed =
            self.layer(&Zone::Private)?.map(|layer| overlay::holds_files(&layer, &home, &is_cache)).transpose();
        Ok(changed.doing(|| "read the sandbox's home")?.unwrap_or(false))
    }
}
