//! Limits as they lie on a tree: whose bind a sandbox, and whose files count against each disk limit.
//!
//! A child's policy has all of its parent's limits. One that it did not narrow is still the ancestor's, and is shared.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{Lock, durable};
use sandtree_limits::{Bound, DiskWatch, Member};
use sandtree_policy::{BackendKind, Limits, Policy};
use serde::Deserialize;

use crate::fork::Family;
use crate::sandbox::RECORD;
use crate::{Name, Project, Sandbox, conversations, starts};

/// In the project's state: where the cgroups of its live sandboxes are.
const ROSTER: &str = "cgroups";

/// The size of a sandbox's top layer before its first command, which does not count.
const BASELINE: &str = "disk-baseline.json";

/// What counts of a sandbox's state folder. Sealing moves the first into the second.
const TOP: &str = "top";
const LAYERS: &str = "layers";

/// A sandbox that sets limits on its subtree.
pub struct Holder {
    /// `None` for the sandbox that asks.
    pub ancestor: Option<Name>,
    pub bound: Bound,
    /// Whether its subtree can write to `/shared`.
    shares: bool,
}

impl Project {
    /// Fails with `limit_unenforceable` where a start with this policy would. Without limits it costs nothing.
    pub fn require_limits(&self, policy: &Policy) -> Result<()> {
        // An engine's limits are its own to hold, and it is asked when the sandbox is created.
        if policy.backend()?.kind == BackendKind::Native { sandtree_limits::require(&policy.limits()) } else { Ok(()) }
    }

    pub(crate) fn roster(&self) -> PathBuf {
        self.state.join(ROSTER)
    }

    /// Removes the cgroups that killed keepers have left.
    pub(crate) fn reconcile_cgroups(&self) {
        sandtree_limits::reconcile(&self.roster());
    }
}

/// The same for the project of the sandbox in `folder`, whose keeper may have been killed since this command began.
pub fn remove_cgroups(folder: &Path) {
    sandtree_limits::reconcile(&folder.join("../..").join(ROSTER));
}

impl Sandbox<'_> {
    /// Those whose limits bind it, outermost first. Without limits this reads nothing.
    pub(crate) fn holders(&self) -> Result<Vec<Holder>> {
        if self.record.policy.limits() == Limits::default() || self.record.view.site.is_some() {
            return Ok(Vec::new());
        }
        let (mut holders, mut above) = (Vec::new(), Limits::default());
        let mut add = |ancestor, id, policy: &Policy| {
            let limits = policy.limits();
            let limits = Limits {
                memory: narrow(&mut above.memory, limits.memory),
                cpus: narrow(&mut above.cpus, limits.cpus),
                pids: narrow(&mut above.pids, limits.pids),
                disk: narrow(&mut above.disk, limits.disk),
            };
            holders.push(Holder { ancestor, bound: Bound { id, limits }, shares: policy.shares() });
        };
        for name in self.record.family.iter().flat_map(|family| family.ancestors.iter().rev()) {
            let record = self.project.sandbox(name)?.record;
            add(Some(name.clone()), record.id, &record.policy);
        }
        add(None, self.record.id.clone(), &self.record.policy);
        Ok(holders)
    }
}

/// Gives `limit` where it is below the one `above`, which it then replaces.
fn narrow<T: Copy + Ord>(above: &mut Option<T>, limit: Option<T>) -> Option<T> {
    let narrower = limit.filter(|limit| above.is_none_or(|above| *limit < above));
    *above = narrower.or(*above);
    narrower
}

/// For a sandbox that is starting, and has run no command yet. The budgets are in the order of `holders`.
pub fn watch_disk(sandbox: &Sandbox, holders: &[Holder]) -> Result<Option<DiskWatch>> {
    let limited = holders.iter().filter_map(|Holder { bound, .. }| Some((bound.id.clone(), bound.limits.disk?.0)));
    let (ids, limits): (Vec<String>, Vec<u64>) = limited.unzip();
    if limits.is_empty() {
        return Ok(None);
    }
    let baseline = sandbox.folder.join(BASELINE);
    if !baseline.exists() {
        durable::save(&baseline, &DiskWatch::baseline(&sandbox.top())?)?;
    }
    let (folder, sandboxes) = (sandbox.folder.clone(), sandbox.project.sandboxes_folder());
    let sharers = holders.iter().filter(|holder| holder.shares && holder.bound.limits.disk.is_some()).count();
    let shared = (sandbox.shared_files(), sharers);
    let conversations = sandbox.conversation_folders().into_iter().map(|(host, _)| host);
    let conversations = Vec::from_iter(conversations.filter(|_| sandbox.record.family.is_none()));
    // Earlier conversations are not this sandbox's, and do not count.
    let before = conversations.iter().map(|folder| DiskWatch::baseline(folder)).sum::<Result<u64>>()?;
    let (id, conversations) = (sandbox.record.id.clone(), (conversations, before));
    let census = Census { sandboxes, folder: folder.clone(), id, holders: ids, shared, conversations };
    DiskWatch::new(folder, &limits, move || census.members()).map(Some)
}

/// Tells whether a merge into a sandbox is landing, for which its commands are paused.
pub struct Landing {
    mark: PathBuf,
    family: PathBuf,
}

impl Landing {
    pub fn new(sandbox: &Sandbox) -> Self {
        Self { mark: sandbox.merge_mark(), family: sandbox.folder.join(LAYERS) }
    }

    /// A merge that was killed leaves its mark, but not its lock.
    pub fn is_under_way(&self) -> bool {
        self.mark.exists() && matches!(Lock::attempt(&self.family), Ok(None))
    }
}

/// Finds the sandboxes that share a disk limit with one, which change as it runs.
struct Census {
    sandboxes: PathBuf,
    /// The one's folder, which may be on no list, and its id.
    folder: PathBuf,
    id: String,
    /// The ids of those whose disk limits bind it, outermost first.
    holders: Vec<String>,
    /// `/shared`, and how many of those have it. Nobody owns its files, so all of them count against each.
    shared: (PathBuf, usize),
    /// For a root: the project's conversations that it has, and what they took as it started.
    conversations: (Vec<PathBuf>, u64),
}

/// As much of a record as places it in its tree.
#[derive(Deserialize)]
struct Kin {
    id: String,
    family: Option<Family>,
}

impl Census {
    fn members(&self) -> Result<Vec<Member>> {
        let boot = starts::this_boot()?;
        let member = |folder: &Path, depth| Member {
            folders: [TOP, LAYERS, crate::artifacts::OUTBOX, conversations::FOLDER].map(|it| folder.join(it)).into(),
            baseline: durable::load(&folder.join(BASELINE)).ok().flatten().unwrap_or(0),
            inits: starts::inits(folder, &boot),
            depth,
        };
        let mut members = vec![member(&self.folder, self.holders.len())];
        if let (folder, depth @ 1..) = self.shared.clone() {
            members.push(Member { folders: vec![folder], baseline: 0, inits: Vec::new(), depth });
        }
        if let (folders, baseline) = self.conversations.clone()
            && !folders.is_empty()
        {
            members.push(Member { folders, baseline, inits: Vec::new(), depth: self.holders.len() });
        }
        if self.holders == [self.id.as_str()] && !self.folder.join(LAYERS).exists() {
            return Ok(members);
        }
        let all = self.records()?;
        for (name, kin) in all.iter().filter(|(_, kin)| kin.id != self.id) {
            let ancestors = kin.family.iter().flat_map(|family| &family.ancestors).filter_map(|name| all.get(name));
            let depth = ancestors.chain([kin]).filter(|kin| self.holders.contains(&kin.id)).count();
            members.extend((depth > 0).then(|| member(&self.sandboxes.join(name.as_str()), depth)));
        }
        Ok(members)
    }

    /// A sandbox whose record cannot be read is nobody's, and cannot start.
    fn records(&self) -> Result<BTreeMap<Name, Kin>> {
        let entries = fs::read_dir(&self.sandboxes).doing(|| "list the sandboxes")?.flatten();
        let read = |entry: fs::DirEntry| {
            Some((entry.file_name().to_str()?.parse().ok()?, durable::load(&entry.path().join(RECORD)).ok()??))
        };
        Ok(entries.filter_map(read).collect())
    }
}
