//! Creates a sandbox: pins git, makes the copy of the project where there is to be one, and writes the record.
//!
//! The folder is built under a hidden name and then renamed, so a sandbox exists whole or not at all.

use std::fs;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;
use sandtree_backends::Workspace;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, Progress, RelPath, durable, remove_tree};
use sandtree_git::pin;
use sandtree_layers::overlay;
use sandtree_policy::{Copying, Policy, Rule, Source};
use sandtree_protocol::{Call, Leftovers, Program};

use crate::discard::erase;
use crate::images::LEASE;
use crate::resolve::alternates;
use crate::sandbox::{RECORD, Record, store_name};
use crate::{Name, Project, Sandbox, Tags, import, keeper, starts};

/// A folder that is being built, or that belongs to a throw-away sandbox, starts with this.
pub const DRAFT: &str = ".draft-";

#[derive(Clone, Debug, Default)]
pub struct Creation {
    pub policy: Policy,
    pub command: Option<String>,
    pub tags: Tags,
}

impl Project {
    /// Creates a sandbox and records its merge bases. It starts on its first call.
    pub fn create(&self, name: &Name, creation: &Creation, progress: &dyn Progress) -> Result<Sandbox<'_>> {
        self.require_limits(&creation.policy)?;
        let notes = self.require_logins(&creation.policy, None)?;
        let (draft, lock) = self.draft(name, creation, progress)?;
        let folder = draft.folder.clone();
        let published = draft.publish(progress).and_then(|sandbox| sandbox.ok_or_else(|| name_is_taken(name)));
        let mut sandbox = published.inspect_err(|_| drop(erase(&folder, progress)))?;
        sandbox.notes.extend(notes.into_iter().chain(sandbox.shell_note()));
        let settled = starts::mark(&sandbox.folder, None).and_then(|mark| sandbox.settle(progress).map(|()| mark));
        let mark = settled.inspect_err(|_| drop(erase(&sandbox.folder, progress)))?;
        // Now that the owners are known, the choice of workspace comes out differently.
        if creation.policy.copying() == Copying::Auto
            && sandbox.foreign_path(progress)?.is_some()
            && self.resolve(name, creation)?.copy_reason.is_some()
        {
            remove_tree(&crate::discard::bury(&sandbox.folder)?).doing(|| format!("create \"{name}\""))?;
            return self.create(name, creation, progress);
        }
        keeper::detach(lock, &[], |lock| {
            drop(lock);
            starts::sync(Path::new("."), &[mark]);
        })?;
        Ok(sandbox)
    }

    /// A sandbox that no list shows and whose folder is still empty, with the lock that its keeper needs.
    pub(crate) fn draft(
        &self,
        name: &Name,
        creation: &Creation,
        progress: &dyn Progress,
    ) -> Result<(Sandbox<'_>, Lock)> {
        let mut system = self.system(&creation.policy, None, progress)?;
        let (image, source) = (system.image.take(), system.source.take().or_else(|| self.source()));
        let project = self.as_seen(&self.root, source.as_deref())?;
        let record = project.resolve_on(system, name, creation)?;
        let folder = self.sandboxes_folder().join(format!("{DRAFT}{}", record.id));
        let lock = fs::create_dir(&folder)
            .and_then(|()| Lock::wait(&folder))
            .doing(|| format!("create a folder in {}", self.state.display()))?;
        let lease = |image| self.images_under(&creation.policy).0.lease(image, &folder.join(LEASE));
        image.iter().try_for_each(lease).inspect_err(|_| drop(remove_tree(&folder)))?;
        Ok((Sandbox { project, name: name.clone(), folder, record, is_new: true, notes: Vec::new() }, lock))
    }
}

pub(crate) fn name_is_taken(name: &Name) -> Error {
    let hint =
        format!("use it with `sandtree exec {name}`, drop it with `sandtree discard {name}`, or choose another name");
    Error::new("sandbox_exists", format!("there is already a sandbox named \"{name}\""), hint)
}

impl Sandbox<'_> {
    /// Fills a draft and gives it its name. `None` where that is taken.
    pub(crate) fn publish(mut self, progress: &dyn Progress) -> Result<Option<Self>> {
        self.notes = self.fill(progress)?;
        self.take_name()
    }

    pub(crate) fn take_name(self) -> Result<Option<Self>> {
        self.require_unclaimed()?;
        let folder = self.project.sandboxes_folder().join(self.name.as_str());
        let renamed = match rustix::fs::renameat_with(CWD, &self.folder, CWD, &folder, RenameFlags::NOREPLACE) {
            // NFS has no such flag. A sandbox's folder is never empty, so a plain rename replaces none either.
            Err(Errno::INVAL) => rustix::fs::rename(&self.folder, &folder),
            renamed => renamed,
        };
        match renamed {
            Err(Errno::EXIST | Errno::NOTEMPTY) => Ok(None),
            renamed => {
                renamed.doing(|| format!("create \"{}\"", self.name))?;
                self.join_claims();
                Ok(Some(Self { folder, ..self }))
            }
        }
    }

    /// Only for one that has this machine's system.
    fn shell_note(&self) -> Option<String> {
        let Record { view, variables, .. } = &self.record;
        let call = Call { variables: variables.clone(), ..Call::new(Program::Shell, Leftovers::End) };
        sandtree_supervisor::shell_note(&call).filter(|_| view.image.is_none() && view.site.is_none())
    }

    /// Gives notes for the user.
    pub(crate) fn fill(&self, progress: &dyn Progress) -> Result<Vec<String>> {
        let Project { root, user, .. } = self.project;
        let action = || format!("create \"{}\"", self.name);
        for repository in &self.record.repositories {
            fs::create_dir_all(self.project.kept_objects().join(store_name(repository))).doing(action)?;
            pin::pin(
                repository,
                root,
                &user.git,
                &|folder| self.pinned(folder),
                &alternates(&self.record.objects, repository),
            )?;
            if self.record.view.workspace != Workspace::Overlay {
                pin::allow_for_copy(&self.pinned(&repository.common_dir)).doing(action)?;
            }
            self.cover_with_pin(&repository.common_dir).map_err(|cause| match Errno::from_io_error(&cause) {
                Some(Errno::OPNOTSUPP) => sandtree_backends::native::overlay_unavailable(root, &cause),
                _ => Error::io(&action(), &cause),
            })?;
        }
        let warning = self.hide_from_git()?;
        self.copy_project(progress)?;
        durable::save_unsynced(&self.folder.join(RECORD), &self.record)?;
        let absent = self.record.policy.rules().iter().filter_map(|stated| match &stated.rule {
            Rule::Hide(path) if stated.origin.source == Source::Flag && path.symlink_metadata().is_err() => {
                Some(format!("{path} does not exist; it is hidden if it appears"))
            }
            _ => None,
        });
        Ok(self
            .workspace_note()
            .into_iter()
            .chain(warning)
            .chain(absent)
            .chain(self.hidden_from_agents())
            .chain(import::notes(&self.record.policy))
            .collect())
    }

    /// Makes the pin of `git_dir` all that shows there, and gives the folders on the way the host's modes.
    fn cover_with_pin(&self, git_dir: &Path) -> std::io::Result<()> {
        let pinned = self.pinned(git_dir);
        for toolchain in
            self.record.view.toolchains.iter().filter(|toolchain| toolchain.folder.parent() == Some(git_dir))
        {
            fs::create_dir_all(self.pinned(&toolchain.folder))?;
        }
        let Some(place) = RelPath::below(&self.project.root, git_dir) else { return Ok(()) };
        for folder in place.ancestors().map(|folder| folder.under(&self.project.root)) {
            fs::set_permissions(self.pinned(&folder), folder.metadata()?.permissions())?;
        }
        if self.record.view.workspace == Workspace::Copy { Ok(()) } else { overlay::make_opaque(&pinned) }
    }
}
