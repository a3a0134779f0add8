//! Protected paths where a sandbox writes to the host's own files.
//!
//! Those that exist are read-only inside. That is no promise, since new ones can be made and folders above them moved, so
//! what has changed is reported.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtree_backends::{View, Workspace};
use sandtree_error::Result;
use sandtree_files::{ByteString, HostPath, RelPath, Status};
use sandtree_git::{Config, Ignores, Repository};
use sandtree_merge::Admission;
use sandtree_policy::protected::starting_with;
use sandtree_policy::{Policy, Rule};

use crate::hidden::{is_packages, walk};
use crate::{Project, Sandbox};

/// What git runs or follows, in one of its folders.
const GIT_SETTINGS: &[&str] = &["config", "config.worktree", "hooks", "commondir", "gitdir", "info/attributes"];

/// How deep a folder outside the project is searched. It may be a cache of any size.
const DEPTH_OUTSIDE: usize = 2;

/// A protected path, and the inode that it had.
pub type Guarded = (HostPath, u64);

fn protected_at(path: &Path) -> Vec<PathBuf> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Vec::new() };
    match name.as_bytes() {
        b".git" if path.is_dir() => GIT_SETTINGS.iter().map(|name| path.join(name)).collect(),
        b".git" => vec![path.into()],
        name => {
            starting_with(name).map(|whole| whole.split_once('/').map_or(path.into(), |_| folder.join(whole))).collect()
        }
    }
}

impl Project {
    /// The protected paths that exist where `view` writes through.
    fn find_guarded(&self, view: &View, policy: &Policy) -> Result<Vec<Guarded>> {
        let is_in_place = view.workspace == Workspace::InPlace;
        let mut tops: Vec<&HostPath> = view.write_through.iter().collect();
        tops.extend(is_in_place.then_some(&view.project));
        let mut found = BTreeSet::new();
        let in_project = tops.iter().any(|top| top.starts_with(&self.root));
        let repositories = if in_project { Repository::discover(&self.root) } else { Vec::new() };
        let mut ignores = Ignores::new(&self.tree, &repositories, &self.user.git);
        for top in &tops {
            found.extend(top.ancestors().take(2).flat_map(protected_at));
            let place = RelPath::below(&self.root, top);
            walk(top, |path, is_folder| {
                if path.name().as_bytes() == b".git" || starting_with(path.name().as_bytes()).next().is_some() {
                    found.extend(protected_at(&path.under(top)));
                }
                let Some(place) = &place else { return Ok(path.components().count() < DEPTH_OUTSIDE) };
                let path = place.join(path.as_bytes());
                found.extend(policy.protected().any(|pattern| pattern.matches(&path)).then(|| path.under(&self.root)));
                // Where the whole of `top` is ignored, it may be as large as a cache.
                Ok(is_folder && !is_packages(&path) && !ignores.is_ignored(&path, true)?)
            })?;
        }
        if in_project {
            let mut admission = Admission::default();
            admission.study_project(&self.root, &repositories, &self.user.git)?;
            let links: Vec<RelPath> = found
                .iter()
                .filter(|path| path.is_symlink())
                .filter_map(|path| RelPath::below(&self.root, path))
                .collect();
            admission.study_links(&self.root, &links);
            found.extend(admission.found().map(|path| path.under(&self.root)));
        }
        for folder in repositories.iter().flat_map(|repository| [&repository.git_dir, &repository.common_dir]) {
            found.extend(GIT_SETTINGS.iter().map(|name| folder.join(name)));
        }
        let is_written = |path: &PathBuf| {
            tops.iter().copied().chain(view.git_folders.iter().filter(|_| is_in_place)).any(|top| path.starts_with(top))
        };
        let with_inode = |path: PathBuf| Some((path.as_path().into(), path.symlink_metadata().ok()?.ino()));
        Ok(found.into_iter().filter(is_written).filter_map(with_inode).collect())
    }

    /// Makes the protected paths read-only where `view` writes through, and takes the credentials out of git's config.
    pub(crate) fn guard(&self, view: &mut View, policy: &Policy) -> Result<Vec<Guarded>> {
        let guarded = self.find_guarded(view, policy)?;
        for (file, _) in guarded.iter().filter(|_| !view.is_cooperative) {
            let git_dir = file.parent().filter(|folder| folder.join("HEAD").exists());
            let is_config = file.ends_with("config") || file.ends_with("config.worktree");
            if let Some(git_dir) = git_dir.filter(|_| is_config && file.is_file() && !file.is_symlink()) {
                view.replaced.push((file.clone(), ByteString(Config::scrubbed(file, &self.user.git, git_dir)?)));
            }
        }
        view.read_only.extend(guarded.iter().map(|(path, _)| path.clone()));
        Self::anchor_read_only(view, policy)?;
        Ok(guarded)
    }

    /// No merge stands behind a read-only path here. So it must exist, and each folder above it becomes a mount, which
    /// cannot be moved away.
    fn anchor_read_only(view: &mut View, policy: &Policy) -> Result<()> {
        let tops: Vec<HostPath> = view
            .write_through
            .iter()
            .chain((view.workspace == Workspace::InPlace).then_some(&view.project))
            .cloned()
            .collect();
        for stated in policy.rules() {
            let Rule::ReadOnly(path) = &stated.rule else { continue };
            let Some(top) = tops.iter().find(|top| path.starts_with(top)) else { continue };
            if !path.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
                let why = "is missing or is a link, and so cannot be held where writes go through";
                return Err(stated.refusal("policy_conflict", why, "name a file or folder that exists"));
            }
            for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(top) && *folder != &**top) {
                view.write_through.extend(Some(folder.into()).filter(|folder| !view.write_through.contains(folder)));
            }
        }
        Ok(())
    }
}

impl Sandbox<'_> {
    /// The protected paths, where the sandbox writes through, that have changed since it was created. Who did is not known.
    pub fn changed_guarded(&self) -> Result<Vec<HostPath>> {
        let record = &self.record;
        let now = self.project.find_guarded(&record.view, &record.policy)?;
        let is_newer = |path: &Path| {
            Status::at(rustix::fs::CWD, path).ok().flatten().is_some_and(|status| !record.created.follows(&status))
        };
        let mut changed: BTreeSet<&HostPath> =
            record.guarded.iter().filter(|was| !now.contains(was)).map(|(path, _)| path).collect();
        for guarded @ (top, _) in &now {
            let mut has_changed = !record.guarded.contains(guarded) || is_newer(top);
            walk(top, |path, _| {
                has_changed |= is_newer(&path.under(top));
                Ok(!has_changed)
            })?;
            changed.extend(has_changed.then_some(top));
        }
        Ok(changed.into_iter().cloned().collect())
    }
}
