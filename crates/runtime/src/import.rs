//! Reads a policy file that the user has named, which may be another tool's, and tells the importer about this host.

use std::path::{Path, PathBuf};

use sandtree_backends::View;
use sandtree_error::Result;
use sandtree_policy::folders::SYSTEM;
use sandtree_policy::{Imported, Machine, Policy, Rule, Source, Stated, Trust};

use crate::Project;
use crate::links::follow;
use crate::policy::read;

struct ThisMachine<'a>(&'a Project);

impl Machine for ThisMachine<'_> {
    fn real(&self, path: &Path) -> PathBuf {
        follow(path).real
    }

    fn shown(&self) -> Vec<PathBuf> {
        let view = View::survey(&self.0.user.host, &self.0.root, &mut self.0.variables(&Policy::default()));
        let tools = view.toolchains.iter().map(|toolchain| &toolchain.folder).chain(&view.programs);
        let all = SYSTEM.iter().map(Path::new).chain(tools.map(|folder| &**folder));
        all.filter_map(|folder| folder.canonicalize().ok()).collect()
    }

    fn why_unreadable(&self, path: &Path) -> Option<&'static str> {
        let grant = Stated::new(Rule::Read(path.into()), Source::File);
        let alone = |rules| self.0.with_places(|places| Policy::combine(rules, Trust::Given, places));
        match path.metadata() {
            Err(_) => Some("does not exist"),
            Ok(found) if !found.is_dir() && !found.is_file() => Some("is neither a file nor a folder"),
            Ok(_) => {
                self.0.with_real_paths(vec![grant]).and_then(alone).err().map(|_| "would show more than `read` may")
            }
        }
    }
}

impl Project {
    pub(crate) fn imported(&self, file: &Path, bytes: &[u8]) -> Result<Imported> {
        sandtree_policy::import(file, bytes, &self.anchors(&self.root), &ThisMachine(self))
    }

    /// What `file` means here, and that as a policy file of our own.
    pub fn import(&self, file: &Path) -> Result<(Imported, String)> {
        let file = self.here_on_host().join(file);
        let imported = self.imported(&file, &read(&file, Source::File)?.unwrap_or_default())?;
        let text = imported.to_toml(&self.anchors(&self.root));
        Ok((imported, text))
    }
}

/// What `policy` does not take over from another tool's file.
pub(crate) fn notes(policy: &Policy) -> impl Iterator<Item = String> {
    let mut passed = Vec::from_iter(policy.rules().iter().filter(|stated| matches!(stated.rule, Rule::PassedOver(_))));
    passed.sort_by_key(|stated| &stated.origin);
    passed.into_iter().map(|stated| format!("{}: {}", stated.origin, stated.rule.value()))
}
