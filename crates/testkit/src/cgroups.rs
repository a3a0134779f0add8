//! The cgroups that a fixture's live sandboxes are in.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Fixture;

/// One sandbox's place in one hierarchy.
#[derive(Debug)]
pub struct Cgroup {
    /// Has the limits of the outermost sandbox that sets any.
    pub top: PathBuf,
    /// Has the processes.
    pub leaf: PathBuf,
}

impl Fixture {
    /// As the keepers have noted them.
    pub fn cgroups(&self) -> Vec<Cgroup> {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        let notes = entries(self.state.join("projects")).flat_map(|project| entries(project.join("cgroups")));
        let parse = |bytes: Vec<u8>| serde_json::from_slice::<Vec<serde_json::Value>>(&bytes).unwrap();
        notes.filter_map(|note| fs::read(note).ok()).flat_map(parse).map(|branch| cgroup(&branch)).collect()
    }
}

fn cgroup(branch: &serde_json::Value) -> Cgroup {
    let parent = Path::new(branch["place"]["parent"].as_str().unwrap());
    let shared: Vec<&str> = branch["shared"].as_array().unwrap().iter().map(|it| it[1].as_str().unwrap()).collect();
    let live = parent.join(shared.join("/")).join(branch["live"].as_str().unwrap());
    Cgroup { top: parent.join(shared[0]), leaf: live.join("inside") }
}
