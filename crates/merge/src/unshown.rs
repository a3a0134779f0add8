//! Finds what a branch gains that the patch does not show.
//!
//! The patch is about files, and a commit can hold anything: a file that was deleted afterwards, or the project's own
//! files of a moment at which another branch was checked out.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use sandtree_error::Result;
use sandtree_files::{MAX_PLAIN, RelPath, Tree};
use sandtree_git::plumbing::Staged;
use sandtree_layers::{Content, Entry, Ledger, MAX_TEXT, Version};

use crate::Plan;
use crate::commits::{Arrival, Committed, SYMLINK_MODE};

const SUBMODULE_MODE: u32 = 0o160000;

impl Arrival {
    /// Each path at which the commits hold something else than `plan` shows, with what that is.
    pub fn unshown(&self, plan: &Plan, project: &Rc<Tree>, ledger: &Ledger) -> Vec<(RelPath, &'static str)> {
        let reason = |path: &RelPath, committed: &Committed| {
            let item = plan.items.get(path);
            let merged = match item {
                Some(item) => Some(item.write().unwrap_or(&item.parent).clone()),
                None => {
                    project.status(path).ok().and_then(|status| Version::in_tree(project, path, status.as_ref()).ok())
                }
            };
            let Some(merged) = merged else { return Some("the project's file cannot be read") };
            Some(match (committed.at_tip, merged.entry.is_leaf()) {
                _ if committed.is_taken_back => "one commit changes it, and a later one takes that back",
                (Some(staged), _) if staged.mode == SUBMODULE_MODE => "the commits set this submodule's commit",
                (Some(_), false) => "committed, but not among the merged files",
                (None, true) => "deleted in the commits, but among the merged files",
                (Some(staged), true) if !holds(&merged, path, staged).unwrap_or(false) => {
                    "committed with other contents than the merged file has"
                }
                // The patch of this merge has it, or that of an earlier one had.
                _ if item.is_some() || ledger.paths.contains_key(path) => return None,
                _ => "committed as the project has it, though the sandbox did not change it",
            })
        };
        self.paths.iter().filter_map(|(path, committed)| Some((path.clone(), reason(path, committed)?))).collect()
    }
}

/// Whether git would store `version` as `staged`. Of its conversions, only that of line ends is repeated here.
fn holds(version: &Version, path: &RelPath, staged: Staged) -> Result<bool> {
    let is_blob = |bytes: &[u8]| staged.oid.names_blob(bytes.len() as u64, bytes).unwrap_or(false);
    Ok(match (&version.entry, &version.content) {
        (Entry::Symlink { target }, _) => staged.mode == SYMLINK_MODE && is_blob(target),
        (Entry::File { mode, .. }, _) if staged.mode == SYMLINK_MODE || (mode ^ staged.mode) & 0o100 != 0 => false,
        (Entry::File { size, .. }, Content::Tree(tree, at)) if *size > MAX_TEXT => {
            // Git's hash reads every hole, so a file that is mostly those is taken to differ.
            let is_filled = |file: &File| file.metadata().is_ok_and(|found| *size <= MAX_PLAIN + 512 * found.blocks());
            tree.open_file(at)
                .ok()
                .filter(is_filled)
                .is_some_and(|file| staged.oid.names_blob(*size, file).unwrap_or(false))
        }
        _ => version
            .bytes(path, u64::MAX)?
            .is_some_and(|bytes| is_blob(&bytes) || is_blob(&with_plain_line_ends(&bytes))),
    })
}

fn with_plain_line_ends(bytes: &[u8]) -> Vec<u8> {
    (0..bytes.len()).filter(|&at| !bytes[at..].starts_with(b"\r\n")).map(|at| bytes[at]).collect()
}
