//! The hash by which a merge is pinned to the diff that was reviewed.
//!
//! It covers each path that would be written, before and after, and the commits. It does not depend on how conflicts are
//! to be settled, or on the parent's other files, so siblings that were reviewed together can be merged in turn.

use sandtree_files::{Digest, RelPath};
use sandtree_merge::commits::Landing;
use sandtree_merge::{Item, Plan};
use serde_json::json;

pub(crate) fn hash(plan: &Plan, landings: &[Landing]) -> Digest {
    let holders: std::collections::BTreeSet<RelPath> = plan.items.keys().map(RelPath::parent).collect();
    let describe = |(path, item): (&RelPath, &Item)| {
        let (old, is_leaf) = (&item.parent.entry, item.parent.entry.is_leaf() || item.sandbox.entry.is_leaf());
        let is_plain_mode = old.is_folder() && item.sandbox.entry.is_folder();
        match item.conflict {
            // Whether a folder comes or goes follows from its files, and so from the settling of their conflicts.
            _ if !is_leaf && !is_plain_mode && holders.contains(path) => None,
            Some(_) => Some(json!([path, old, item.sandbox.entry, "conflict"])),
            None => Some(json!([path, old, item.write()?.entry])),
        }
    };
    let commits = landings.iter().flat_map(|landing| {
        let place = &landing.repository.worktree;
        landing.arrivals.iter().map(move |arrival| json!([place, arrival.name.to_string(), arrival.tip.to_string()]))
    });
    let lines: String = plan.items.iter().filter_map(describe).chain(commits).map(|line| format!("{line}\n")).collect();
    Digest::of(lines.as_bytes())
}
