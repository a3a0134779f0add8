//! What a sandbox merges into: the project, or its parent sandbox through that one's own mount.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use sandtree_backends::pause::Pause;
use sandtree_error::{Context, Result};
use sandtree_files::{Lock, Tree, durable, optional};
use sandtree_git::Repository;
use sandtree_log::What;
use sandtree_merge::land::{self, Destination, Inside, Recovery};
use sandtree_protocol::Request;

use crate::commits::PACKING;
use crate::connection::Opened;
use crate::{Project, Sandbox};

/// In the project's state: an empty file for each sandbox into which a merge is running, or was cut short.
const MERGING: &str = "merging";

pub(crate) struct Parent<'a> {
    project: &'a Project,
    /// `None` for the project.
    pub sandbox: Option<(Sandbox<'a>, Opened)>,
}

impl Inside for Sandbox<'_> {
    fn git(&self, repository: &Repository, arguments: &[&str], input: &mut dyn Read) -> Result<Vec<u8>> {
        let worktree = repository.worktree.under(&self.project.root);
        let options = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"];
        let mut output = Vec::new();
        self.ask(repository, &worktree, &[&options, arguments].concat(), input, &mut output, (PACKING.0, 64 << 20))
            .map(|()| output)
    }
}

impl Parent<'_> {
    pub fn tree(&self) -> &Rc<Tree> {
        self.sandbox.as_ref().map_or(&self.project.tree, |(_, opened)| &opened.tree)
    }

    /// What conflict markers call it.
    pub fn name(&self) -> &str {
        self.sandbox.as_ref().map_or(sandtree_merge::PROJECT, |(sandbox, _)| sandbox.name.as_str())
    }

    /// On a site, it is the keeper that pauses them, when it is told of the writing.
    fn pause(&self) -> Option<Pause> {
        self.sandbox
            .as_ref()
            .filter(|(sandbox, _)| sandbox.record.view.site.is_none())
            .map(|(_, opened)| Pause::new(opened.init))
    }

    /// Returns once the log has all that the parent's commands have written.
    pub fn write(&self) -> Result<Writing<'_>> {
        self.write_during(self.pause())
    }

    fn write_during(&self, pause: Option<Pause>) -> Result<Writing<'_>> {
        let writing = Writing { parent: self.sandbox.as_ref(), pause };
        self.sandbox.iter().try_for_each(|(_, opened)| opened.ask(&Request::Write)).map(|()| writing)
    }

    pub fn destination(&self) -> Destination<'_> {
        match &self.sandbox {
            None => self.project.destination(),
            Some((sandbox, opened)) => Destination {
                tree: &opened.tree,
                state: &sandbox.folder,
                subjects: &self.project.state,
                inside: Some(sandbox),
            },
        }
    }
}

/// While this lasts, the parent's commands are paused, no call of its starts or ends, and its log waits for us.
pub(crate) struct Writing<'a> {
    /// `None` for the project.
    parent: Option<&'a (Sandbox<'a>, Opened)>,
    pub pause: Option<Pause>,
}

impl Writing<'_> {
    /// Runs `land` so that `what` is logged if it lands, and the next command recovers, should this one be killed.
    pub fn land<T>(&self, what: &What, land: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some((sandbox, _)) = self.parent else { return land() };
        let mark = sandbox.merge_mark();
        durable::save_unsynced(&sandbox.folder.join(land::INTENDED), what)?;
        fs::create_dir_all(sandbox.project.state.join(MERGING))
            .and_then(|()| fs::File::create(&mark))
            .doing(|| "start the merge's journal")?;
        let landed = land();
        if !land::journal(&sandbox.folder).exists() {
            let _ = fs::remove_file(mark);
        }
        landed
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        // Where this fails, the log catches up at its next look.
        self.parent.iter().for_each(|(_, opened)| drop(opened.ask(&Request::Wrote)));
    }
}

impl<'a> Sandbox<'a> {
    pub(crate) fn merge_mark(&self) -> PathBuf {
        self.project.state.join(MERGING).join(self.name.as_str())
    }

    pub(crate) fn as_parent(&self) -> Result<Parent<'a>> {
        Ok(Parent { project: self.project, sandbox: Some((self.clone(), self.open()?)) })
    }

    /// Starts the parent, where that is a sandbox.
    pub(crate) fn parent(&self) -> Result<Parent<'a>> {
        match self.merges_into() {
            Some(name) => self.project.sandbox(name)?.as_parent(),
            None => Ok(Parent { project: self.project, sandbox: None }),
        }
    }

    /// Takes the lock that merges into the parent hold, and with it recovers from one that was cut short.
    pub(crate) fn lock_parent(&self) -> Result<(Lock, Option<Recovery>)> {
        let Some(name) = self.merges_into() else { return self.project.lock() };
        let parent = self.project.sandbox(name)?;
        Ok((parent.lock_family()?, parent.recover_merge()?))
    }

    /// Half a merge in the parent looks like work that has landed, and may yet be taken back.
    pub(crate) fn require_parent_recovered(&self) -> Result<()> {
        let state = self.merges_into().map_or_else(|| self.project.state.clone(), |name| self.project.folder_of(name));
        land::journal(&state).exists().then(|| self.lock_parent()).transpose().map(drop)
    }

    /// With no git running, a lock is one that a killed git has left.
    fn remove_locks(&self, destination: &Destination) -> Result<()> {
        destination.locks_at_risk()?.into_iter().try_for_each(|(repository, locks)| {
            let names: Vec<u8> =
                locks.iter().flat_map(|lock| [lock.as_os_str().as_encoded_bytes(), b"\0"].concat()).collect();
            let remove = ["xargs", "-0", "rm", "-f", "--"];
            self.ask(&repository, Path::new("/"), &remove, &mut &names[..], &mut std::io::sink(), PACKING)
        })
    }

    /// Waits for a merge into this sandbox, and recovers from one that was cut short. A failure is only reported.
    pub(crate) fn try_to_recover(&self) -> Option<Recovery> {
        let recovery = self.lock_family().and_then(|_lock| self.recover_merge());
        recovery.unwrap_or_else(|error| Some(Recovery { failure: Some(error), ..Recovery::default() }))
    }

    /// For a merge into this sandbox. Its family's lock is held.
    pub(crate) fn recover_merge(&self) -> Result<Option<Recovery>> {
        let recover = || {
            let parent = self.as_parent()?;
            // The killed merge's own git may take a moment to die.
            let attempts = (0..20).map(|attempt| {
                std::thread::sleep(Duration::from_millis(attempt));
                parent.pause().filter(|pause| attempt == 19 || !pause.has_git())
            });
            let writing = parent.write_during(attempts.flatten().next())?;
            if !writing.pause.as_ref().is_some_and(Pause::has_git) {
                self.remove_locks(&parent.destination())?;
            }
            parent.destination().recover()
        };
        let recovery = land::journal(&self.folder).exists().then(recover).transpose()?;
        optional(fs::remove_file(self.merge_mark())).doing(|| "finish the merge's journal").map(|_| recovery)
    }
}

impl Project {
    /// Waits for the merges into sandboxes that are running, and recovers from those that are not.
    ///
    /// A failure is only reported, so that the sandbox can still be dropped. Until then it cannot be merged or forked.
    pub(crate) fn recover_sandboxes(&self) -> Option<Recovery> {
        let mut last = None;
        for mark in fs::read_dir(self.state.join(MERGING)).ok()?.flatten() {
            let name = mark.file_name().to_str().and_then(|name| name.parse().ok());
            match name.map(|name| Sandbox::load(self, &name)) {
                Some(Ok(Some(sandbox))) => last = sandbox.try_to_recover().or(last),
                Some(Err(_)) => {}
                _ => drop(fs::remove_file(mark.path())),
            }
        }
        last
    }
}
