//! `run`: one command in a new sandbox, which is kept only if there is something to keep.

use std::path::Path;

use sandtree_backends::{Overlays, Zone};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, Progress, RelPath};
use sandtree_layers::{Form, overlay};
use sandtree_policy::BackendKind;
use sandtree_policy::folders::{CACHES, TEMPORARY};
use sandtree_protocol::Call;

use crate::keeper::{self, Lifetime, Purpose};
use crate::{Connection, Creation, Force, Name, Project, Report, Sandbox, Selection, Tags, Wishes, discard};

/// What a start may replace in an image, to mount there.
const PUT_IN_PLACE: &[&str] = &["/dev", "/etc/hosts", "/etc/resolv.conf"];

pub struct Run<'a> {
    pub sandbox: Sandbox<'a>,
    pub connection: Connection,
    lifetime: Lifetime,
    /// Whether this run started the keeper, with that lifetime.
    is_new: bool,
}

pub struct RunOptions {
    pub name: Option<Name>,
    /// Whether to drop the sandbox afterwards, whatever it holds.
    pub remove: bool,
    pub wishes: Wishes,
    /// The command, as `ls` shows it.
    pub label: String,
    pub tags: Tags,
}

/// What became of a run's sandbox.
pub enum Aftermath {
    /// Nothing had changed in it.
    Unchanged,
    /// As was asked, whatever it held.
    Removed,
    Kept {
        report: Box<Report>,
        /// Whether it changed its private home or its image's files, outside caches.
        changed_home: bool,
    },
}

impl Project {
    /// Starts `call` in the sandbox of that name, which is created where it does not exist, or in an unnamed one.
    pub fn run(
        &self,
        RunOptions { name, remove, wishes, label, tags }: &RunOptions,
        call: &Call,
        progress: &dyn Progress,
    ) -> Result<Run<'_>> {
        let name = name.as_ref();
        let lifetime = match (remove, name) {
            (true, _) => Lifetime::Dropped,
            (false, None) => Lifetime::Undecided,
            (false, Some(_)) => Lifetime::Kept,
        };
        loop {
            if let Some(mut sandbox) = name.map(|name| Sandbox::load(self, name)).transpose()?.flatten() {
                self.require_met(wishes, &sandbox)?;
                if tags.owner.is_some()
                    || tags.labels.iter().any(|(key, value)| sandbox.record.labels.get(key) != Some(value))
                {
                    let message =
                        format!("\"{}\" exists, and got its owner and labels when it was created", sandbox.name);
                    return Err(Error::new("policy_fixed", message, "use a new name, or leave them out"));
                }
                let variables = wishes.flags.iter().filter(|(key, _)| *key == "env");
                sandbox.admit_variables(variables.map(|(_, given)| given))?;
                if !wishes.decline_presets() {
                    sandbox.notes = self.require_logins(&sandbox.record.policy, Some(call))?;
                    sandbox.notes.extend(self.lacking_preset(&sandbox.record.policy, call)?);
                }
                let connection = sandbox.call(&sandbox.record.launching(call, !wishes.decline_presets()))?;
                return Ok(Run { connection, sandbox, lifetime, is_new: false });
            }
            let policy = self.policy_to_run(wishes, call)?;
            let notes = self.require_logins(&policy, Some(call))?;
            let creation = Creation { policy, command: Some(label.clone()), tags: tags.clone() };
            let name = name.cloned().unwrap_or_else(|| Name::generate("run"));
            if let Some(mut run) = self.run_new(&name, &creation, lifetime, &|_| Ok(call.clone()), progress)? {
                run.sandbox.notes.extend(notes);
                return Ok(run);
            }
        }
    }

    /// In an unnamed sandbox that is dropped afterwards.
    pub(crate) fn run_throwaway(&self, creation: &Creation, call: &Call, progress: &dyn Progress) -> Result<Run<'_>> {
        loop {
            let name = Name::generate("run");
            if let Some(run) = self.run_new(&name, creation, Lifetime::Dropped, &|_| Ok(call.clone()), progress)? {
                return Ok(run);
            }
        }
    }

    /// `None` where the name has just been taken.
    pub(crate) fn run_new(
        &self,
        name: &Name,
        creation: &Creation,
        lifetime: Lifetime,
        call: &dyn Fn(&Sandbox) -> Result<Call>,
        progress: &dyn Progress,
    ) -> Result<Option<Run<'_>>> {
        let (draft, lock) = self.draft(name, creation, progress)?;
        // The keeper starts while git is pinned. If it gets no call, it removes the draft.
        let channel = keeper::start(&draft, lock, lifetime, Purpose::Calls)?;
        sandtree_sys::cores::step_aside();
        let Some(sandbox) = draft.publish(progress)? else { return Ok(None) };
        match call(&sandbox)
            .and_then(|call| Connection::begin(channel, &sandbox.record.launching(&call, true)))
            .and_then(|begun| begun.ok_or_else(Connection::lost))
        {
            Ok(connection) => Ok(Some(Run { sandbox, connection, lifetime, is_new: true })),
            Err(error) => {
                // It never started, so it holds nothing. The first error is the one to report.
                let _ = self.discard(&sandbox.name, Force::No, &sandtree_files::Quiet);
                Err(error)
            }
        }
    }
}

impl<'a> Run<'a> {
    /// Starts `call` in a sandbox that was made for it.
    pub(crate) fn start(sandbox: Sandbox<'a>, lifetime: Lifetime, call: &Call) -> Result<Self> {
        let lock = Lock::attempt(&sandbox.folder).doing(|| format!("lock \"{}\"", sandbox.name))?;
        let is_new = lock.is_some();
        let connection = match lock {
            Some(lock) => Connection::begin(keeper::start(&sandbox, lock, lifetime, Purpose::Calls)?, call)?,
            None => Some(sandbox.call(call)?),
        };
        Ok(Self { sandbox, connection: connection.ok_or_else(Connection::lost)?, lifetime, is_new })
    }

    /// For when the command has ended, and `call` is to follow it.
    pub(crate) fn go_on(self, call: &Call) -> Result<Self> {
        let Self { sandbox, connection, lifetime, .. } = self;
        drop(connection);
        Ok(Self { connection: sandbox.call(call)?, sandbox, lifetime, is_new: false })
    }

    /// For when the command has ended.
    ///
    /// Where the sandbox was dropped at once, this also gives the connection. The keeper unmounts and deletes when that
    /// closes, so a process that is about to end should leave it open.
    pub fn finish(self, progress: &dyn Progress) -> Result<(Aftermath, Option<Connection>)> {
        let Self { sandbox, connection, lifetime, is_new } = self;
        if is_new && connection.is_idle && lifetime != Lifetime::Kept && !sandbox.has_been_forked() {
            let is_dropped = lifetime == Lifetime::Dropped;
            let has_results = || sandbox.holds_shared_files() || !sandbox.store().is_unused();
            if is_dropped || !(sandbox.wrote_to_workspace()? || sandbox.changed_home()? || has_results()) {
                discard::bury(&sandbox.folder)?;
                return Ok((if is_dropped { Aftermath::Removed } else { Aftermath::Unchanged }, Some(connection)));
            }
        }
        drop(connection);
        Ok((Self::review(&sandbox, lifetime, progress)?, None))
    }

    pub(crate) fn review(sandbox: &Sandbox, lifetime: Lifetime, progress: &dyn Progress) -> Result<Aftermath> {
        if lifetime == Lifetime::Dropped {
            return match sandbox.project.discard(&sandbox.name, Force::Yes, progress) {
                Err(error) if error.code != "sandbox_not_found" => Err(error),
                _ => Ok(Aftermath::Removed),
            };
        }
        sandbox.settle_soon(progress)?;
        let report = sandbox.review(&Selection::default(), None, progress)?.report;
        let changed_home = sandbox.changed_home()?;
        let is_unchanged = !report.has_unmerged_work
            && report.ignored == 0
            && report.barred == 0
            && report.refused_artifacts.is_empty()
            && !changed_home
            && !sandbox.holds_shared_files()
            && !sandbox.git_activity()?.anything;
        if lifetime == Lifetime::Undecided
            && is_unchanged
            && !sandbox.has_been_forked()
            && !sandbox.project.is_live(&sandbox.name)
        {
            sandbox.project.discard(&sandbox.name, Force::No, progress)?;
            return Ok(Aftermath::Unchanged);
        }
        Ok(Aftermath::Kept { report: Box::new(report), changed_home })
    }
}

impl Sandbox<'_> {
    /// Whether the top layer has anything at all for the project or its git folders, but a refreshed index.
    pub(crate) fn wrote_to_workspace(&self) -> Result<bool> {
        let Some(layer) = self.layer(&Zone::Workspace)? else { return Ok(false) };
        // Only a review can tell whether what was done to a copy matters, and a worktree commits to the project itself.
        if let Form::Copy(manifest) = &layer.form {
            let is_whole = self.record.view.git_folders.is_empty() && self.backend_kind() != BackendKind::Worktree;
            return Ok(!matches!(layer.stack.trees(), [tree] if is_whole && manifest.is_intact(tree).unwrap_or(false)));
        }
        let lists = layer.stack.trees().iter().map(|tree| tree.list(&RelPath::root()));
        let entries = lists.collect::<std::io::Result<Vec<_>>>().doing(|| "read the sandbox's files")?.concat();
        let has_git = !self.record.repositories.is_empty();
        Ok(entries.iter().any(|(name, _)| name != ".git" || !has_git) || self.git_activity()?.anything)
    }

    fn changed_home(&self) -> Result<bool> {
        let view = &self.record.view;
        let Some(tree) = self.stack(&view.private_zone(), [self.top()])?.pop() else { return Ok(false) };
        let place = |path: &Path| RelPath::below(Path::new("/"), path).unwrap_or_default();
        let home = place(&view.home);
        // With no overlay, the layer also has what sandtree put there: first files, links and mount points.
        let is_ours =
            |path: &RelPath| match view.home_files.iter().find(|(file, _)| *path == home.join(file.as_bytes())) {
                Some((_, bytes)) => tree.read(path, bytes.len() as u64).is_ok_and(|now| now == **bytes),
                None => {
                    let links = view.links.iter().map(|(link, _)| link);
                    let shown = view.toolchains.iter().map(|toolchain| &toolchain.folder).chain(&view.programs);
                    links.chain(shown).chain(&view.read).chain(&view.write_through).any(|top| *path == place(top))
                }
            };
        let agents = Vec::from_iter(self.record.agents.iter().flat_map(|agent| &agent.places).map(RelPath::as_bytes));
        let is_cache = |path: &RelPath| {
            CACHES.iter().map(|cache| cache.as_bytes()).chain(agents.iter().copied()).any(|it| *path == home.join(it))
        };
        let skip = |path: &RelPath| is_cache(path) || (view.overlays != Overlays::Stored && is_ours(path));
        if view.image.is_none() {
            return overlay::holds_files(&tree, &home, &skip).doing(|| "read the sandbox's home");
        }
        let is_passing = |path: &RelPath| {
            path.name() == "__pycache__"
                || TEMPORARY.iter().chain(PUT_IN_PLACE).any(|top| *path == place(Path::new(top)))
        };
        // A folder that cannot be read is another user's, whom a command has had write.
        Ok(overlay::holds_files(&tree, &RelPath::root(), &|path| skip(path) || is_passing(path)).unwrap_or(true))
    }
}
