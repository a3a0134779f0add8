//! Names the project's secret files that a sandbox with a network can read, and so could send.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use sandtree_files::RelPath;
use sandtree_policy::Profile;
use sandtree_policy::secrets::is_secret;

use crate::Sandbox;
use crate::hidden::is_packages;

/// A search by name, nearest to the project's top first, that can be taken up again.
pub struct Exposure<'a> {
    sandbox: &'a Sandbox<'a>,
    pending: VecDeque<RelPath>,
}

impl<'a> Sandbox<'a> {
    pub fn exposure(&'a self) -> Exposure<'a> {
        let policy = &self.record.policy;
        let is_open = policy.allowed_hosts().next().is_some()
            && policy.profile() != Profile::Exclusive
            && self.project.has_folder();
        Exposure { sandbox: self, pending: is_open.then(RelPath::root).into_iter().collect() }
    }
}

impl Exposure<'_> {
    /// Goes on until it has seen about `entries` more.
    pub fn search(&mut self, mut entries: usize) -> Vec<RelPath> {
        /// What opening a folder costs, in entries.
        const FOLDER: usize = 10;
        let (record, mut found) = (&self.sandbox.record, Vec::new());
        while let Some(folder) = self.pending.pop_front_if(|_| entries > 0) {
            entries = entries.saturating_sub(FOLDER);
            for entry in fs::read_dir(folder.under(&record.view.project)).into_iter().flatten().flatten() {
                entries = entries.saturating_sub(1);
                let (name, is_folder) = (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
                let is_secret = is_secret(name.as_bytes(), is_folder);
                if !is_secret && !is_folder {
                    continue;
                }
                let path = folder.join(name.as_bytes());
                match record.view.is_hidden(&entry.path())
                    || record.policy.hidden_patterns().any(|pattern| pattern.matches(&path))
                {
                    false if is_secret => found.push(path),
                    false if name != ".git" && !is_packages(&path) => self.pending.push_back(path),
                    _ => {}
                }
            }
        }
        found.sort();
        found
    }
}
