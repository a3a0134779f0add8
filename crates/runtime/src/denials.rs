//! Makes the denials that a child adds hold for what its ancestors wrote, as they do for the project's files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use sandtree_backends::Zone;
use sandtree_error::Result;
use sandtree_files::{HostPath, RelPath};
use sandtree_git::Repository;
use sandtree_layers::{Found, Stack};
use sandtree_merge::land::Inside;

use crate::Sandbox;
use crate::hidden::history_note;
use crate::links::follow_with;
use crate::sandbox::Record;

/// A link as a sandbox sees it. Each of `zones` is a folder with the layers over it.
fn read_link(zones: &[(&Path, Stack)], path: &Path) -> Option<PathBuf> {
    for (below, stack) in zones.iter().filter_map(|(folder, stack)| Some((RelPath::below(folder, path)?, stack))) {
        match stack.find(&below).ok()? {
            Found::In(tree, _) => return Some(OsString::from_vec(tree.read_link(&below).ok()?).into()),
            Found::Deleted => return None,
            Found::Below => {}
        }
    }
    path.read_link().ok()
}

impl Sandbox<'_> {
    /// Gives the paths that are hidden from `child`, and not from this sandbox.
    pub(crate) fn deny_in_layers(&self, child: &mut Record) -> Result<Vec<HostPath>> {
        self.hide_in_layers(child)?;
        let (own, view) = (self.view_with_hidden()?, &mut child.view);
        let mut hidden: Vec<HostPath> = view.hidden.iter().filter(|path| !own.is_hidden(path)).cloned().collect();
        let read_only: Vec<HostPath> =
            view.read_only.iter().filter(|path| !own.read_only.contains(path)).cloned().collect();
        if hidden.is_empty() && read_only.is_empty() {
            return Ok(hidden);
        }
        let layers = child.family.iter().flat_map(|family| &family.layers);
        let layers: Vec<PathBuf> = layers.map(|layer| layer.under(&self.project.sandboxes_folder())).collect();
        let (project, home): (&Path, &Path) = (&self.project.root, &self.project.user.host.home);
        let stack = |zone| self.stack(&zone, layers.clone()).map(Stack::new);
        let zones =
            [(project, stack(Zone::Workspace)?), (home, stack(Zone::Tools)?), (Path::new("/"), stack(Zone::Private)?)];
        let targets = |paths: &[HostPath]| -> Vec<HostPath> {
            let reals = paths.iter().map(|path| follow_with(path, |step| read_link(&zones, step)).real.into());
            reals.filter(|real| !paths.contains(real)).collect()
        };
        // What a link leads to is hidden with it, unless that would take the project too.
        let mut behind_links = targets(&hidden);
        behind_links.retain(|real| {
            !project.starts_with(real) && (real.starts_with(project) || real.starts_with(home) || !real.is_dir())
        });
        view.hidden.extend(behind_links.clone());
        view.hidden_in_layers.extend(behind_links.clone());
        hidden.extend(behind_links);
        view.read_only
            .extend(targets(&read_only).into_iter().filter(|real| real.starts_with(project) || real.starts_with(home)));
        Ok(hidden)
    }

    /// Patterns that a child adds also hide what its ancestors wrote.
    fn hide_in_layers(&self, child: &mut Record) -> Result<()> {
        let (own, policy) = (&self.record.policy, &child.policy);
        if policy.profile() == own.profile() && policy.hidden_patterns().eq(own.hidden_patterns()) {
            return Ok(());
        }
        for layer in child.family.iter().flat_map(|family| &family.layers) {
            let top = sandtree_backends::Zone::Workspace.in_layer(&layer.under(&self.project.sandboxes_folder()));
            let found = self.project.find_hidden_in(&top, policy, &child.repositories)?;
            child.view.hidden.extend(found.clone());
            child.view.hidden_in_layers.extend(found);
        }
        Ok(())
    }

    /// Keeps git in a new child from taking `hidden` files for deleted. Its index may be an ancestor's work, so only git
    /// inside reads it. Gives what to tell the user.
    pub(crate) fn hide_from_own_git(&self, hidden: &[HostPath]) -> Vec<String> {
        let repositories = &self.record.repositories;
        let hidden: Vec<RelPath> = hidden.iter().filter_map(|path| RelPath::below(&self.project.root, path)).collect();
        let (mut notes, mut tracked) = (Vec::new(), Vec::new());
        for (number, repository) in repositories.iter().enumerate() {
            let mut own: Vec<&RelPath> = hidden.iter().collect();
            own.retain(|path| Repository::holding(repositories, path) == Some(number));
            if own.is_empty() || self.record.view.is_hidden(&repository.git_dir) {
                continue;
            }
            let mut mark = || {
                let listed = self.git(repository, &["ls-files", "-z"], &mut std::io::empty())?;
                let mut marked = Vec::new();
                for file in listed.split(|&byte| byte == 0).filter_map(RelPath::new) {
                    let whole = repository.worktree.join(file.as_bytes());
                    if let Some(path) = own.iter().find(|path| whole.is_within(path)) {
                        marked.extend([file.as_bytes(), b"\0"].concat());
                        tracked.push(path.to_string());
                    }
                }
                if marked.is_empty() {
                    return Ok(Vec::new());
                }
                self.git(repository, &["update-index", "-z", "--skip-worktree", "--stdin"], &mut &marked[..])
            };
            if let Err(error) = mark() {
                notes.push(format!("git in \"{}\" may take hidden files for deleted: {}", self.name, error.message));
            }
        }
        tracked.dedup();
        notes.into_iter().chain(history_note(tracked)).collect()
    }
}
