//! Which paths the project's git rules ignore, as those rules stand in the project now.
//!
//! A tracked path is never ignored, and a folder that is in no repository ignores nothing.

use std::collections::HashMap;
use std::rc::Rc;

use bstr::ByteSlice;
use gix_glob::pattern::Case;
use gix_glob::{Pattern, wildmatch};
use sandtree_error::Result;
use sandtree_files::{RelPath, Tree};

use crate::{Config, Index, Repository, User};

const MAX_IGNORE_FILE: u64 = 16 << 20;

/// The patterns of one folder, and of those above it in the same repository.
struct Rules {
    /// How many bytes of a path name the folder and its slash.
    prefix: usize,
    /// Weakest first.
    patterns: Vec<Pattern>,
    above: Option<Rc<Rules>>,
    case: Case,
    is_ignored: bool,
}

pub struct Ignores<'a> {
    project: &'a Tree,
    repositories: &'a [Repository],
    user: &'a User,
    folders: HashMap<RelPath, Option<Rc<Rules>>>,
    /// Read only once a pattern has matched, since an index can be large.
    indexes: HashMap<usize, Index>,
}

impl<'a> Ignores<'a> {
    pub fn new(project: &'a Tree, repositories: &'a [Repository], user: &'a User) -> Self {
        Self { project, repositories, user, folders: HashMap::new(), indexes: HashMap::new() }
    }

    /// A folder is ignored only where all that it holds is.
    pub fn is_ignored(&mut self, path: &RelPath, is_folder: bool) -> Result<bool> {
        let Some(number) = Repository::holding(self.repositories, path) else { return Ok(false) };
        if !self.rules(&path.parent())?.is_some_and(|rules| rules.matches(path, is_folder)) {
            return Ok(false);
        }
        let repository = &self.repositories[number];
        if !self.indexes.contains_key(&number) {
            self.indexes.insert(number, Index::read(&repository.git_dir, &Config::in_effect(self.user, repository)?)?);
        }
        Ok(!self.indexes[&number].tracks(repository.relative(path)))
    }

    fn rules(&mut self, folder: &RelPath) -> Result<Option<Rc<Rules>>> {
        if let Some(rules) = self.folders.get(folder) {
            return Ok(rules.clone());
        }
        let parse = |bytes: &[u8]| gix_ignore::parse(bytes, false).map(|(pattern, ..)| pattern).collect::<Vec<_>>();
        let own = parse(&self.project.read(&folder.join(".gitignore"), MAX_IGNORE_FILE).unwrap_or_default());
        let prefix = folder.as_bytes().len() + usize::from(!folder.is_root());
        let rules = if let Some(repository) = self.repositories.iter().find(|found| found.worktree == *folder) {
            let config = Config::in_effect(self.user, repository)?;
            let excluded = std::fs::read(repository.common_dir.join("info/exclude")).unwrap_or_default();
            let patterns = [parse(&config.global_ignores(self.user)), parse(&excluded), own].concat();
            let case = if config.is_on("core", "ignorecase") { Case::Fold } else { Case::Sensitive };
            Some(Rules { prefix, patterns, above: None, case, is_ignored: false })
        } else if folder.is_root() {
            None
        } else {
            self.rules(&folder.parent())?.map(|above| {
                let (case, is_ignored) = (above.case, above.matches(folder, true));
                Rules { prefix, patterns: own, above: Some(above), case, is_ignored }
            })
        };
        Ok(self.folders.entry(folder.clone()).or_insert(rules.map(Rc::new)).clone())
    }
}

impl Rules {
    /// `path` is directly in this folder.
    fn matches(&self, path: &RelPath, is_folder: bool) -> bool {
        let deciding = std::iter::successors(Some(self), |rules| rules.above.as_deref()).find_map(|rules| {
            let relative = path.as_bytes()[rules.prefix..].as_bstr();
            let name_start = relative.rfind_byte(b'/').map(|slash| slash + 1);
            let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
            let mut strongest_first = rules.patterns.iter().rev();
            strongest_first.find(|pattern| {
                pattern.matches_repo_relative_path(relative, name_start, Some(is_folder), self.case, mode)
            })
        });
        self.is_ignored || deciding.is_some_and(|pattern| !pattern.is_negative())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn deeper_rules_win_but_nothing_escapes_an_ignored_folder() {
        let folder = tempfile::tempdir().unwrap();
        let project = folder.path();
        fs::create_dir_all(project.join(".git")).unwrap();
        fs::create_dir_all(project.join("sub")).unwrap();
        fs::write(project.join(".git/HEAD"), "").unwrap();
        fs::write(project.join(".gitignore"), "*.log\r\nbuild/\n/top\n!build/kept\n").unwrap();
        fs::write(project.join("sub/.gitignore"), "!kept.log\n").unwrap();
        let (tree, repositories) = (Tree::open(project).unwrap(), Repository::discover(project));
        let user = User { home: project.into(), folder: project.into(), global: None };
        let mut ignores = Ignores::new(&tree, &repositories, &user);
        let mut is_ignored = |path: &str| ignores.is_ignored(&RelPath::new(path).unwrap(), false).unwrap();
        for path in ["a.log", "sub/a.log", "build/kept", "sub/build/x", "top"] {
            assert!(is_ignored(path), "{path}");
        }
        for path in ["sub/kept.log", "build", "sub/top"] {
            assert!(!is_ignored(path), "{path}");
        }
    }
}
