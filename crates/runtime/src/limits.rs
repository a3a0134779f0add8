//! What is done about limits outside a keeper: refusing them early, and removing the cgroups of one that was killed.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_files::{HostPath, durable};
use sandtree_policy::Policy;

use crate::Project;

/// Names the cgroups of a live sandbox. They end with the machine, so it is never synced.
pub const CGROUPS: &str = "cgroups.json";

impl Project {
    /// Fails with `limit_unenforceable` where a start with this policy would. Without limits it costs nothing.
    pub fn require_limits(&self, policy: &Policy) -> Result<()> {
        sandtree_limits::require(&policy.limits())
    }
}

pub fn note_cgroups(folder: &Path, cgroups: &[PathBuf]) -> Result<()> {
    let cgroups: Vec<HostPath> = cgroups.iter().cloned().map(Into::into).collect();
    durable::save_unsynced(&folder.join(CGROUPS), &cgroups)
}

/// For the sandbox in `folder`, whose lock is held. What cannot be removed now stays noted.
pub fn remove_cgroups(folder: &Path) {
    let note = folder.join(CGROUPS);
    let mut cgroups: Vec<HostPath> = durable::load(&note).ok().flatten().unwrap_or_default();
    cgroups.retain(|cgroup| !sandtree_limits::remove(cgroup));
    if cgroups.is_empty() {
        let _ = fs::remove_file(note);
    }
}
