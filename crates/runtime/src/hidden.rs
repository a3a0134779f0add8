//! The paths of the project that a sandbox does not get: those that patterns name, and the project's own secrets.
//!
//! They are looked for at each start, and what has been hidden once stays so. No merge touches one.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandtree_backends::View;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{HostPath, RelPath, durable};
use sandtree_git::{Config, Index, Repository};
use sandtree_layers::{Bar, Bars, MAX_DEPTH};
use sandtree_policy::secrets::{PACKAGES, is_secret};
use sandtree_policy::{Policy, Profile};

use crate::{Project, Sandbox, first_few};

/// In a sandbox's folder: what its starts have hidden beyond its record.
const HIDDEN: &str = "hidden.json";

/// Calls `visit` with each entry below `top` and whether it is a folder, and enters those for which it gives `true`.
pub(crate) fn walk(top: &Path, mut visit: impl FnMut(&RelPath, bool) -> Result<bool>) -> Result<()> {
    let mut pending = vec![RelPath::root()];
    while let Some(folder) = pending.pop() {
        // What the user cannot list, a sandbox cannot either.
        for entry in fs::read_dir(folder.under(top)).into_iter().flatten() {
            let (name, kind) = entry
                .and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))
                .doing(|| format!("read {folder}"))?;
            let path = folder.join(name.as_bytes());
            if visit(&path, kind.is_dir())? && kind.is_dir() && name != ".git" && path.components().count() <= MAX_DEPTH
            {
                pending.push(path);
            }
        }
    }
    Ok(())
}

pub(crate) fn is_packages(path: &RelPath) -> bool {
    PACKAGES.iter().any(|name| path.name() == *name)
}

/// The policy has checked the paths that it names. This is for those that a search has found.
pub(crate) fn require_hideable(view: &View) -> Result<()> {
    for written in &view.write_through {
        if let Some(hidden) =
            view.hidden.iter().find(|hidden| hidden.starts_with(written) || written.starts_with(hidden))
        {
            let message = format!("{hidden} is to be hidden, and nothing can be where writes go through to {written}");
            return Err(Error::new("policy_conflict", message, "move it elsewhere, or drop one of the two rules"));
        }
    }
    Ok(())
}

impl Project {
    pub(crate) fn find_hidden(&self, policy: &Policy, repositories: &[Repository]) -> Result<BTreeSet<HostPath>> {
        self.find_hidden_in(self.source().as_ref().unwrap_or(&self.root), policy, repositories)
    }

    /// `top` is the project, or the workspace in a layer.
    pub(crate) fn find_hidden_in(
        &self,
        top: &Path,
        policy: &Policy,
        repositories: &[Repository],
    ) -> Result<BTreeSet<HostPath>> {
        let (patterns, is_exclusive) =
            (Vec::from_iter(policy.hidden_patterns()), policy.profile() == Profile::Exclusive);
        if patterns.is_empty() && !is_exclusive {
            return Ok(BTreeSet::new());
        }
        let (mut named, mut secrets) = (Vec::new(), Vec::new());
        walk(top, |path, is_folder| {
            if patterns.iter().any(|pattern| pattern.matches(path)) {
                named.push(path.clone());
                return Ok(false);
            }
            if is_exclusive
                // A link may stand for a folder.
                && [is_folder, true].iter().any(|&is_folder| is_secret(path.name().as_bytes(), is_folder))
                && !path.ancestors().any(|folder| is_packages(&folder))
            {
                secrets.push(path.clone());
            }
            Ok(!patterns.is_empty() || !is_packages(path))
        })?;
        for (number, repository) in repositories.iter().enumerate() {
            let is_here = |path: &RelPath| Repository::holding(repositories, path) == Some(number);
            if secrets.iter().any(is_here) {
                let index = Index::read(&repository.git_dir, &Config::in_effect(&self.user.git, repository)?)?;
                secrets.retain(|path| !(is_here(path) && index.tracks(repository.relative(path))));
            }
        }
        let paths = named.iter().chain(&secrets).map(|path| path.under(&self.root));
        // What a link leads to is hidden with it, unless that would take the project too.
        let targets = paths.clone().filter(|_| self.has_folder()).filter_map(|path| path.canonicalize().ok());
        let targets = targets.filter(|real| !self.root.starts_with(real));
        Ok(paths.chain(targets.filter(|real| real.starts_with(&self.root) || real.is_file())).map(Into::into).collect())
    }
}

impl Sandbox<'_> {
    fn hidden_since(&self) -> Result<BTreeSet<HostPath>> {
        Ok(durable::load(&self.folder.join(HIDDEN))?.unwrap_or_default())
    }

    /// The record's view, with what its starts have hidden since.
    pub(crate) fn view_with_hidden(&self) -> Result<View> {
        let mut view = self.record.view.clone();
        view.hidden.extend(self.hidden_since()?);
        Ok(view)
    }

    pub(crate) fn view_to_start(&self) -> Result<Cow<'_, View>> {
        let mut view = Cow::Borrowed(&self.record.view);
        if !self.is_new {
            let mut hidden = self.hidden_since()?;
            let count = hidden.len();
            let found = self.project.find_hidden(&self.record.policy, &self.record.repositories)?;
            hidden.extend(found.into_iter().filter(|path| !view.is_hidden(path)));
            if hidden.len() > count {
                durable::save(&self.folder.join(HIDDEN), &hidden)?;
            }
            if !hidden.is_empty() {
                view.to_mut().hidden.extend(hidden);
                require_hideable(&view)?;
            }
        }
        Ok(view)
    }

    pub(crate) fn bars(&self) -> Result<Bars> {
        // A secret that the host has made since the last start must not show in a conflict.
        self.bars_with(self.project.find_hidden(&self.record.policy, &self.record.repositories)?)
    }

    /// Those that its last start had.
    pub(crate) fn bars_at_start(&self) -> Result<Bars> {
        self.bars_with(BTreeSet::new())
    }

    fn bars_with(&self, mut since: BTreeSet<HostPath>) -> Result<Bars> {
        let view = &self.record.view;
        since.extend(self.hidden_since()?);
        let all = (view.write_through.iter().map(|path| (path, Bar::WrittenThrough)))
            .chain(view.read_only.iter().map(|path| (path, Bar::ReadOnly)))
            .chain(view.hidden.iter().chain(&since).map(|path| (path, Bar::Hidden)));
        Ok(Bars(all.filter_map(|(path, bar)| Some((RelPath::below(&self.project.root, path)?, bar))).collect()))
    }

    /// Keeps git inside from taking hidden files for deleted. Gives a warning where some are tracked.
    pub(crate) fn hide_from_git(&self) -> Result<Option<String>> {
        let (project, repositories) = (self.project, &self.record.repositories);
        let hidden = self.record.view.hidden_below(&project.root);
        let mut tracked = Vec::new();
        for (number, repository) in repositories.iter().enumerate() {
            let own: Vec<&RelPath> =
                hidden.iter().filter(|path| Repository::holding(repositories, path) == Some(number)).collect();
            if !own.is_empty() {
                let paths: Vec<&[u8]> = own.iter().map(|path| repository.relative(path)).collect();
                let config = Config::in_effect(&project.user.git, repository)?;
                let found = sandtree_git::absent::mark(&self.pinned(&repository.git_dir), &config, &paths)?;
                tracked.extend(found.into_iter().map(|number| own[number].to_string()));
            }
        }
        Ok(history_note(tracked))
    }
}

pub(crate) fn history_note(tracked: Vec<String>) -> Option<String> {
    (!tracked.is_empty())
        .then(|| format!("git tracks {}, so its history still shows what is hidden", first_few(tracked, 5)))
}
