//! Drops sandboxes. One rename takes a sandbox off the list, so a crash leaves it whole or leaves only litter to sweep.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sandtree_backends::site::{self, POD};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, Progress, durable, optional, random_hex, remove_tree, remove_tree_showing};

use crate::create::DRAFT;
use crate::{Name, Project, Sandbox, Selection, Wishes};

const GONE: &str = ".gone-";

/// In a sandbox's folder, and locked while a forced discard is at work on it.
const DOOMED: &str = "doomed";

/// A draft is unlocked for a moment after it is made, so only an old one is litter.
const DRAFT_AGE: Duration = Duration::from_secs(60);

/// How long `gc` waits for dropped sandboxes to leave their pods.
const LEAVING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Force {
    No,
    /// Unmerged work goes too.
    Yes,
}

/// How many of each `gc` has freed.
#[derive(Default)]
pub struct Freed {
    pub layers: usize,
    pub blobs: usize,
    pub logs: usize,
    pub pods: usize,
    pub hosted: usize,
    /// Why the image store, a cluster or a service could not be swept.
    pub unswept: Vec<Error>,
}

fn starts_with(folder: &Path, prefix: &str) -> bool {
    folder.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}

fn is_locked(path: &Path) -> bool {
    matches!(Lock::attempt(path), Ok(None))
}

pub fn is_draft(folder: &Path) -> bool {
    starts_with(folder, DRAFT)
}

pub fn is_gone(folder: &Path) -> bool {
    starts_with(folder, GONE)
}

/// Takes the sandbox in `folder` off the list, and gives where its files now are. Its lock is held.
pub fn bury(folder: &Path) -> Result<PathBuf> {
    if is_gone(folder) {
        return Ok(folder.to_owned());
    }
    let buried = folder.with_file_name(format!("{GONE}{}", random_hex(16)));
    fs::rename(folder, &buried).doing(|| format!("remove {}", folder.display()))?;
    Ok(buried)
}

/// Removes a sandbox's folder, which no list shows.
pub fn erase(folder: &Path, progress: &dyn Progress) -> std::io::Result<()> {
    crate::worktree::detach(folder);
    remove_tree_showing(folder, progress).or_else(|error| sandtree_backends::ids::remove_rest(folder, error))
}

fn require_no_descendants(name: &Name, descendants: &[Name]) -> Result<()> {
    if descendants.is_empty() {
        return Ok(());
    }
    let list = descendants.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
    let hint = format!("discard those first, or drop them all with `sandtree discard --force {name}`");
    Err(Error::new("unmerged_work", format!("\"{name}\" has descendants: {list}"), hint))
}

impl Sandbox<'_> {
    /// Whether it has been dropped, or a forced discard waits to drop it or an ancestor.
    pub(crate) fn is_doomed(&self) -> bool {
        let is_marked = |name: &Name| is_locked(&self.project.folder_of(name).join(DOOMED));
        !self.folder.exists() || self.ancestors().iter().chain([&self.name]).any(is_marked)
    }
}

impl Project {
    pub fn discard(&self, name: &Name, force: Force, progress: &dyn Progress) -> Result<()> {
        let sandbox = self.sandbox(name).ok();
        if force == Force::No {
            self.require_no_work(name, progress)?;
            sandbox.iter().try_for_each(Sandbox::require_unneeded)?;
            // Its processes could write until they are gone, so it is looked at again after that.
            if self.stop(name)? {
                self.require_no_work(name, progress)?;
            }
        } else if sandbox.as_ref().is_some_and(|sandbox| sandbox.record.policy.delegates()) {
            // Until then, its subtree can grow from inside.
            self.stop(name)?;
        }
        // A tool's check of a merge has the next lock, and gives way to this one.
        let mark = sandbox.as_ref().filter(|_| force == Force::Yes).map(|sandbox| sandbox.folder.join(DOOMED));
        let _doomed = mark.and_then(|mark| fs::write(&mark, "").and_then(|()| Lock::wait(&mark)).ok());
        // Held so that no fork begins on layers that are about to go.
        let family = sandbox.as_ref().map(Sandbox::lock_family).transpose()?;
        progress.require_wanted()?;
        if force == Force::No {
            require_no_descendants(name, &self.descendants(name)?)?;
        }
        self.remove_descendants(name, progress)?;
        self.remove(name, progress)?;
        drop(family);
        if let Some(parent) = sandbox.as_ref().and_then(Sandbox::parent_name).and_then(|name| self.sandbox(name).ok()) {
            // What is not freed now is by `gc`.
            let _ = parent.lock_family().and_then(|_lock| parent.free_layers());
        }
        self.sweep(progress);
        Ok(())
    }

    fn remove(&self, name: &Name, progress: &dyn Progress) -> Result<()> {
        let (_lock, _) = self.halt(name)?;
        // A log that cannot be written must not keep a sandbox from being dropped.
        let _ = self.sandbox(name).and_then(|sandbox| sandbox.reconcile());
        self.remove_buried(&bury(&self.folder_of(name))?, progress)
    }

    /// For the keeper of a sandbox that is to be dropped, which holds that sandbox's lock.
    pub(crate) fn discard_descendants(&self, name: &Name, progress: &dyn Progress) -> Result<()> {
        self.halt_descendants(name)?;
        self.remove_descendants(name, progress)
    }

    /// One of them may be forked meanwhile. That fork either ends before the last look, or finds its parent gone.
    fn remove_descendants(&self, name: &Name, progress: &dyn Progress) -> Result<()> {
        loop {
            let descendants = self.descendants(name)?;
            if descendants.is_empty() {
                return Ok(());
            }
            for descendant in descendants.iter().rev() {
                let is_gone = |error: &Error| error.code == "sandbox_not_found";
                self.remove(descendant, progress).or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })?;
            }
        }
    }

    /// Drops the sandboxes whose time to live is over and that have no unmerged work. Gives their names.
    pub fn discard_expired(&self, progress: &dyn Progress) -> Result<Vec<Name>> {
        let mut expired: Vec<Sandbox> = self.names()?.iter().filter_map(|name| self.sandbox(name).ok()).collect();
        expired.retain(|sandbox| sandbox.record.life.has_expired());
        expired.sort_by_key(|sandbox| std::cmp::Reverse(sandbox.record.created));
        Ok(expired
            .into_iter()
            .map(|sandbox| sandbox.name)
            .filter(|name| self.discard(name, Force::No, progress).is_ok())
            .collect())
    }

    /// Frees what no sandbox uses.
    pub fn collect_garbage(&self, progress: &dyn Progress) -> Result<Freed> {
        self.sweep(progress);
        self.release_frozen()?;
        let mut freed = Freed { logs: self.free_logs(), ..Freed::default() };
        match self.images_under(&Default::default()).0.collect_garbage() {
            // The store is every project's, so damage to it holds up none of them.
            Err(error) if error.code == "image_store_damaged" => freed.unswept.push(error),
            swept => drop(swept?),
        }
        self.sweep_elsewhere(&mut freed);
        for sandbox in self.names()?.iter().filter_map(|name| self.sandbox(name).ok()) {
            let mut free = || {
                let family = sandbox.has_been_forked().then(|| sandbox.lock_family()).transpose()?;
                freed.layers += family.as_ref().map_or(Ok(0), |_| sandbox.free_layers())?;
                sandbox.free_blobs().map(|blobs| freed.blobs += blobs)
            };
            // It may have been dropped meanwhile.
            free().or_else(|error| if sandbox.folder.exists() { Err(error) } else { Ok(()) })?;
        }
        Ok(freed)
    }

    /// `run` returns before its keeper has given up the sandbox's seat, and until then that pod counts as used.
    fn await_leavers(&self) {
        let began = Instant::now();
        let is_leaving = |folder: PathBuf| is_gone(&folder) && folder.join(POD).exists() && is_locked(&folder);
        let folders = || fs::read_dir(self.sandboxes_folder()).into_iter().flatten().flatten().map(|it| it.path());
        while folders().any(is_leaving) && began.elapsed() < LEAVING {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Removes the pods and the hosted sandboxes of this state folder that nothing uses.
    fn sweep_elsewhere(&self, freed: &mut Freed) {
        let (state, policy) = (&self.user.host.state, self.policy(&Wishes::default()).unwrap_or_default());
        let named = policy.backends().cloned().chain(policy.backend().ok());
        let way_out = || "remove its folder; the cluster deletes that pool's pods when their lease is over".into();
        self.await_leavers();
        let drained = site::pod::drain_all(state).into_iter();
        let drained = drained.map(|pool| pool.map_err(|error| durable::if_damaged(error, way_out))).collect();
        for (count, swept) in [(&mut freed.pods, drained), (&mut freed.hosted, site::sweep_hosted(state, named))] {
            swept.into_iter().for_each(|outcome| outcome.map_or_else(|it| freed.unswept.push(it), |it| *count += it));
        }
    }

    pub(crate) fn require_no_work(&self, name: &Name, progress: &dyn Progress) -> Result<()> {
        require_no_descendants(name, &self.descendants(name)?)?;
        let sandbox = self.sandbox(name)?;
        sandbox.require_parent_recovered()?;
        let report = sandbox.review(&Selection::default(), None, progress)?.report;
        if !report.has_unmerged_work {
            return Ok(());
        }
        let save = match report.unsaved_artifacts {
            0 => String::new(),
            _ => format!("save its artifacts with `sandtree artifacts {name} --save DIR`, "),
        };
        Err(Error::new(
            "unmerged_work",
            format!("\"{name}\" has unmerged work: {}", report.headline()),
            format!(
                "see it with `sandtree diff {name}`, take it with `sandtree merge {name}`, {save}or drop it with `sandtree discard --force {name}`"
            ),
        ))
    }

    pub(crate) fn remove_buried(&self, buried: &Path, progress: &dyn Progress) -> Result<()> {
        crate::limits::remove_cgroups(buried);
        self.close_log(buried);
        erase(buried, progress).doing(|| format!("remove {}", buried.display()))?;
        self.release_frozen()?;
        self.release_objects().doing(|| "release git's objects")
    }

    /// Lets go of git's objects once no sandbox is left to need them.
    fn release_objects(&self) -> std::io::Result<()> {
        let _lock = Lock::wait(&self.kept_objects())?;
        if fs::read_dir(self.sandboxes_folder())?.flatten().any(|entry| !is_gone(&entry.path())) {
            return Ok(());
        }
        // Each repository's own folder stays, since a sandbox that is starting may have mounted it.
        for store in fs::read_dir(self.kept_objects())? {
            fs::read_dir(store?.path())?.try_for_each(|group| remove_tree(&group?.path()))?;
        }
        Ok(())
    }

    /// Removes what commands that were killed have left. Litter that cannot be removed now is no reason to fail.
    pub(crate) fn sweep(&self, progress: &dyn Progress) {
        for folder in fs::read_dir(self.sandboxes_folder()).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let age = || folder.metadata().ok()?.modified().ok()?.elapsed().ok();
            let is_litter = is_gone(&folder) || (is_draft(&folder) && age() > Some(DRAFT_AGE));
            if is_litter && let Ok(Some(Some(_lock))) = optional(Lock::attempt(&folder)) {
                let _ = self.remove_buried(&folder, progress);
            }
        }
    }
}
