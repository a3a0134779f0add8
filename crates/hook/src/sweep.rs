//! Finds what the policy names below a folder, for the programs and tools that go through all of it.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, Tree};
use sandtree_git::Ignores;
use sandtree_policy::Profile;
use sandtree_policy::secrets::PACKAGES;

use crate::bounds::{Access, Bounds};
use crate::paths::{matches, names_in};
use crate::script::alternatives;

/// Which of the paths below a folder are taken.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Filter {
    /// Globs, of which a path must fit one if there are any.
    pub chosen: Vec<String>,
    /// Globs that neither a path nor a folder above it may fit.
    pub left_out: Vec<String>,
    pub skips_ignored: bool,
    pub skips_dots: bool,
    pub takes_only_folders: bool,
    pub takes_only_empty: bool,
    pub deepest: Option<usize>,
}

/// A glob with no slash is for a name, and one with a slash for the end of a path.
fn fits(glob: &str, path: &Path) -> bool {
    let glob = glob.trim_start_matches("./").trim_start_matches("**/").trim_end_matches('/');
    match glob.contains('/') {
        true => matches(&format!("*{}", glob.replace("**/", "*")), &path.to_string_lossy()),
        false => matches(glob, &path.file_name().unwrap_or_default().to_string_lossy()),
    }
}

fn is_empty(path: &Path, is_folder: bool) -> bool {
    if is_folder {
        names_in(path).next().is_none()
    } else {
        path.symlink_metadata().is_ok_and(|found| found.len() == 0)
    }
}

impl Filter {
    /// As ripgrep reads a glob, with `!` and braces.
    pub fn choose(&mut self, glob: &str) {
        match glob.strip_prefix('!') {
            Some(glob) => self.leave_out(glob),
            None => self.chosen.extend(alternatives(glob)),
        }
    }

    pub fn leave_out(&mut self, glob: &str) {
        self.left_out.extend(alternatives(glob));
    }

    fn is_chosen(&self, path: &Path) -> bool {
        self.chosen.iter().any(|glob| fits(glob, path))
    }

    /// A file that a glob chooses is taken also where it is ignored or starts with a dot.
    fn passes_over(&self, path: &Path, top: &Path, is_folder: bool) -> bool {
        let mut steps = path.ancestors().take_while(|step| *step != top);
        let is_dotted = |step: &Path| step.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_skipped = |step: &Path| self.skips_dots && is_dotted(step) && !self.is_chosen(step);
        self.deepest.is_some_and(|deepest| steps.clone().count() > deepest)
            || steps.any(|step| is_skipped(step) || self.left_out.iter().any(|glob| fits(glob, step)))
            || (self.takes_only_folders && !is_folder)
    }
}

impl Bounds<'_> {
    /// The first path below `top`, a real one, that `filter` takes and that may not be read.
    pub fn first_hidden(&self, top: &Path, filter: &Filter) -> Result<Option<PathBuf>> {
        let (policy, home) = (self.around.policy, self.around.home);
        let has_patterns = policy.hidden_patterns().next().is_some();
        let mut starts: Vec<PathBuf> = self.hidden_paths().collect();
        starts.extend(self.hidden_paths().flat_map(|path| self.copies_of(&path)));
        if top.starts_with(home) && !top.starts_with(self.around.project) || home.starts_with(top) {
            let logins = names_in(home).map(|name| home.join(name)).chain(self.logins());
            starts.extend(logins.filter(|path| self.is_hidden(path).unwrap_or(true)));
        }
        if has_patterns || policy.profile() == Profile::Exclusive {
            starts.push(if top.starts_with(self.around.project) { top } else { self.around.project }.into());
        }
        self.first(top, starts, filter, has_patterns, &|path| self.is_hidden(path))
    }

    /// The same for one that may not be changed. What git ignores is not searched, and nor are installed packages.
    pub fn first_guarded(&self, top: &Path, filter: &Filter) -> Result<Option<PathBuf>> {
        let (policy, project) = (self.around.policy, self.around.project);
        let is_guarded = |path: &Path| {
            let is_inner_git = path.ends_with(".git") && path.parent() != Some(project);
            Ok(!is_inner_git && self.require_changeable(path, Access::Write).is_err())
        };
        let named = policy.read_only().map(|path| path.to_path_buf()).chain(self.wiring()?.iter().cloned());
        if let Some(found) = self.first(top, named.collect(), filter, true, &is_guarded)? {
            return Ok(Some(found));
        }
        let start = if top.starts_with(project) { top } else { project };
        self.first(top, vec![start.into()], &Filter { skips_ignored: true, ..filter.clone() }, false, &is_guarded)
    }

    fn first(
        &self,
        top: &Path,
        mut pending: Vec<PathBuf>,
        filter: &Filter,
        enters_packages: bool,
        is_wanted: &dyn Fn(&Path) -> Result<bool>,
    ) -> Result<Option<PathBuf>> {
        pending.retain(|start| start.starts_with(top));
        let kind = |path: PathBuf| Some((path.symlink_metadata().ok()?.is_dir(), path));
        let mut pending: Vec<(bool, PathBuf)> = pending.into_iter().filter_map(kind).collect();
        if pending.is_empty() {
            return Ok(None);
        }
        let project = self.around.project;
        let tree = Tree::open(project).doing(|| format!("open {}", project.display()))?;
        let mut ignores = Ignores::new(&tree, self.repositories(), self.around.git);
        let mut is_ignored = |path: &Path, is_folder| match RelPath::below(project, path) {
            Some(inner) if filter.skips_ignored && !filter.is_chosen(path) => ignores.is_ignored(&inner, is_folder),
            _ => Ok(false),
        };
        while let Some((is_folder, path)) = pending.pop() {
            if filter.passes_over(&path, top, is_folder) || (is_folder && path != top && is_ignored(&path, true)?) {
                continue;
            }
            let is_taken = path != top
                && (filter.chosen.is_empty() || filter.is_chosen(&path))
                && (!filter.takes_only_empty || is_empty(&path, is_folder));
            if is_taken && is_wanted(&path)? && (is_folder || !is_ignored(&path, false)?) {
                return Ok(Some(path));
            }
            let is_closed =
                path.ends_with(".git") || (!enters_packages && PACKAGES.iter().any(|name| path.ends_with(name)));
            if is_folder && !is_closed {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| (entry.file_type().is_ok_and(|kind| kind.is_dir()), entry.path())));
            }
        }
        Ok(None)
    }
}
