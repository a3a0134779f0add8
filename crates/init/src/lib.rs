//! A first policy and Dockerfile for a project.
//!
//! It reads the package managers' settings, and runs none of them. No login in those settings is in what it writes, and
//! all that would grant something is a comment.

mod languages;
mod registry;
mod settings;
mod texts;

use std::path::Path;

use crate::languages::{LANGUAGES, Language};
use crate::registry::Registry;

pub const DOCKERFILE: &str = "sandtree.Dockerfile";

pub struct Surroundings<'a> {
    pub project: &'a Path,
    pub home: &'a Path,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

pub struct Proposal(Vec<(&'static Language, Vec<Registry>)>);

impl Proposal {
    /// It looks in the project's top folder, and in the folders in that.
    pub fn new(surroundings: &Surroundings) -> Self {
        let is_own = |name: &str| !name.starts_with('.') && !matches!(name, "node_modules" | "vendor" | "target");
        let entries = surroundings.project.read_dir().into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_own)).map(|entry| entry.path());
        let folders = Vec::from_iter(inner.chain([surroundings.project.into()]));
        let has = |marker: &&str| folders.iter().any(|folder| folder.join(marker).is_file());
        let found = LANGUAGES.iter().filter(|language| language.markers.iter().any(has));
        Self(found.map(|language| (language, language.registries(surroundings))).collect())
    }

    pub fn languages(&self) -> Vec<&'static str> {
        self.0.iter().map(|(language, _)| language.name).collect()
    }

    /// Each as `HOST:PORT`.
    pub fn hosts(&self) -> Vec<String> {
        let mut hosts = Vec::new();
        for host in self.0.iter().flat_map(|(_, registries)| registries).map(Registry::target) {
            hosts.extend((!hosts.contains(&host)).then_some(host));
        }
        hosts
    }
}
