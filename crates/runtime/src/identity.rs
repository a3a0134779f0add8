//! Tells a sandbox's project from another at the same path. State is found by path, and folders move.

use std::fs;
use std::path::PathBuf;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Status, durable, random_hex};
use sandtree_git::plumbing::Scratch;
use sandtree_git::refs::Refs;
use sandtree_git::{Config, Repository};
use sandtree_layers::Listing;

use crate::create::DRAFT;
use crate::sandbox::{RECORD, Record};
use crate::{Project, Sandbox};

impl Record {
    /// A new folder often gets the inode of one that was just removed, and then only its birth tells them apart.
    fn was_made_in(&self, folder: &Status) -> bool {
        folder.inode == self.project_inode && folder.born.is_none_or(|born| self.created.is_after(born))
    }
}

impl Sandbox<'_> {
    /// Another folder is not yet another project: it may be a new clone or a restored copy, and some file systems
    /// keep no inode numbers.
    pub(crate) fn require_own_project(&self) -> Result<()> {
        let folder = Status::of(&*self.project.tree).doing(|| "look at the project")?;
        if self.record.was_made_in(&folder) || self.has_same_contents()? {
            return Ok(());
        }
        let (name, root) = (&self.name, self.project.root.display());
        Err(Error::new(
            "project_replaced",
            format!("\"{name}\" belongs to another project, which used to be at {root}"),
            format!(
                "move that project back there, copy files out with `sandtree cp {name}:PATH PATH`, \
                 or drop the sandbox with `sandtree discard --force {name}`"
            ),
        ))
    }

    /// Goes by commits where the project had any, and else by files.
    fn has_same_contents(&self) -> Result<bool> {
        if let Some(repository) = self.record.repositories.first()
            && let Ok(pinned) = self.project.refs(&self.pinned(&repository.git_dir), repository)
            && !pinned.tips.is_empty()
        {
            // Git fails where there is no repository any more.
            return Ok(self.shares_commits(repository, &pinned).unwrap_or(false));
        }
        Ok(Listing::open(&self.capture().file)?.is_some_and(|listing| listing.resembles(&self.project.tree)))
    }

    /// Whether the repository that is there now has a commit that one of the pinned refs named.
    fn shares_commits(&self, repository: &Repository, pinned: &Refs) -> Result<bool> {
        let project = self.project;
        let folder = project.sandboxes_folder().join(format!("{DRAFT}{}", random_hex(16)));
        // Without the kept objects, which are the old project's.
        let own = repository.common_dir.join("objects");
        let scratch = Scratch::new(folder, repository, &Config::in_effect(&project.user.git, repository)?, &own)?;
        Ok(!scratch.commits_among(pinned.tips.values().copied())?.is_empty())
    }
}

impl Project {
    /// Where this folder has sandboxes under an earlier path, says so. It reads the record of every sandbox.
    pub fn moved_hint(&self) -> Option<String> {
        let folder = Status::of(&*self.tree).ok()?;
        let children = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let record = children(self.state.parent()?.to_owned())
            .filter(|state| *state != self.state)
            .flat_map(|state| children(state.join("sandboxes")))
            .filter_map(|sandbox| durable::load::<Record>(&sandbox.join(RECORD)).ok()?)
            .find(|record| {
                // Folders on two file systems can have one inode number.
                let there = Status::at(rustix::fs::CWD, &*record.view.project).ok().flatten();
                record.was_made_in(&folder) && !there.is_some_and(|there| record.was_made_in(&there))
            })?;
        Some(format!("this folder has sandboxes from when it was {}; move it back to use them", record.view.project))
    }
}
