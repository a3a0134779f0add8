//! One sandbox's state folder. docs/architecture.md lists what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sandtree_agents::Launch;
use sandtree_backends::{View, Workspace};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, Digest, HostPath, Lock, Progress, RelPath, Stamp, durable};
use sandtree_git::Repository;
use sandtree_layers::{Capture, Origin};
use sandtree_policy::Policy;
use sandtree_protocol::Variables;
use serde::{Deserialize, Serialize};

use crate::fork::Family;
use crate::life::Life;
use crate::through::Guarded;
use crate::{Name, Project};

pub const FORMAT: u32 = 1;
pub const RECORD: &str = "record.json";
const OBJECTS_KEPT: &str = "objects-kept";

/// How long a command waits for git's objects to be linked. The keeper does the rest.
const OBJECTS_PATIENCE: Duration = Duration::from_millis(50);

/// All that was decided when the sandbox was created. Its file never changes; later rules for the network are stored apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// Tells it from other sandboxes that have had its name.
    pub id: String,
    pub created: Stamp,
    /// The command that `run` created it for.
    pub command: Option<String>,
    pub policy: Policy,
    pub view: View,
    pub project_inode: u64,
    pub repositories: Vec<Repository>,
    pub cwd: HostPath,
    pub variables: Variables,
    /// Where git's objects are inside.
    pub objects: HostPath,
    /// Why the workspace is a copy, where that was sandtree's choice.
    pub copy_reason: Option<String>,
    /// The protected paths that existed where it writes through.
    pub guarded: Vec<Guarded>,
    /// `None` for a root sandbox.
    #[serde(default)]
    pub family: Option<Family>,
    #[serde(default)]
    pub life: Life,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<Launch>,
    /// Those of its variables that an ancestor's script has set, as opposed to its system.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub exported: BTreeSet<ByteString>,
}

#[derive(Clone)]
pub struct Sandbox<'a> {
    pub(crate) project: &'a Project,
    pub(crate) name: Name,
    pub(crate) folder: PathBuf,
    pub(crate) record: Record,
    /// Whether this process has just worked out its record.
    pub(crate) is_new: bool,
    pub(crate) notes: Vec<String>,
}

/// The name, in the project's store of kept objects, of the folder for `repository`.
pub fn store_name(repository: &Repository) -> String {
    Digest::of(repository.common_dir.as_os_str().as_encoded_bytes()).short()
}

impl<'a> Sandbox<'a> {
    pub(crate) fn load(project: &'a Project, name: &Name) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }
        let folder = project.folder_of(name);
        let file = folder.join(RECORD);
        let record = durable::load::<Record>(&file);
        let format = match &record {
            Ok(record) => record.as_ref().map(|record| record.format),
            Err(_) => durable::load::<Format>(&file).ok().flatten().map(|found| found.format),
        };
        if format > Some(FORMAT) {
            return Err(Error::new(
                "format_newer",
                format!("a newer sandtree created \"{name}\""),
                "use that version, or a later one",
            ));
        }
        match record? {
            Some(mut record) => {
                crate::network::take_in_amendments(&folder, &mut record.policy)?;
                let project = project.as_seen_by(&record.view)?;
                Ok(Some(Self { project, name: name.clone(), folder, record, is_new: false, notes: Vec::new() }))
            }
            // Another command may have created it between the two looks.
            None if file.exists() => Self::load(project, name),
            None if folder.exists() => Err(durable::damaged(&file, "it is missing")),
            None => Ok(None),
        }
    }

    /// Whether it has not been dropped since it was loaded.
    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(Self::load(self.project, &self.name)?.is_some_and(|now| now.record.id == self.record.id))
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// What the user should know of a sandbox that has just been created.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(crate) fn top(&self) -> PathBuf {
        self.folder.join("top")
    }

    /// That of its tree's root.
    pub(crate) fn root_folder(&self) -> PathBuf {
        let root = self.record.family.as_ref().and_then(|family| family.ancestors.last());
        root.map_or_else(|| self.folder.clone(), |root| self.project.folder_of(root))
    }

    pub(crate) fn pin(&self) -> PathBuf {
        self.root_folder().join("pin")
    }

    /// Where the pin has the host's git folder `path`.
    pub(crate) fn pinned(&self, path: &std::path::Path) -> PathBuf {
        let (zone, place) = self.record.view.locate_git(path);
        place.under(&zone.in_layer(&self.pin()))
    }

    /// The folder for its ledger, from the project's state folder. It is made by the first merge.
    pub(crate) fn merges(&self) -> RelPath {
        RelPath::root().join("sandboxes").join(self.name.as_str()).join(format!("merges-{}", self.record.id))
    }

    pub(crate) fn origin(&self) -> Origin<'_> {
        let Record { repositories, created, project_inode, .. } = &self.record;
        let pins = repositories.iter().map(|repository| self.pinned(&repository.git_dir)).collect();
        Origin {
            tree: self.project.tree.clone(),
            repositories,
            pins,
            user: &self.project.user.git,
            created: self.record.family.as_ref().map_or(*created, |family| family.root_created),
            inode: *project_inode,
            is_fixed: !self.project.has_folder(),
        }
    }

    pub(crate) fn capture(&self) -> Capture {
        Capture { file: self.root_folder().join("bases"), lock: self.root_folder().join(RECORD) }
    }

    /// Whether its merge bases and git's objects are safe from whatever the user does next.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_in_place() || (self.root_folder().join(OBJECTS_KEPT).exists() && self.capture().file.exists())
    }

    /// Records the merge bases, and keeps as many of git's objects as there is little waiting for.
    pub(crate) fn settle_soon(&self, progress: &dyn Progress) -> Result<()> {
        if !self.is_in_place() {
            sandtree_layers::capture(&self.capture(), &self.origin(), progress)?;
            self.foreign_path(progress)?;
        }
        self.keep_objects(Some(Instant::now() + OBJECTS_PATIENCE), progress)
    }

    pub(crate) fn settle(&self, progress: &dyn Progress) -> Result<()> {
        self.settle_soon(progress)?;
        self.keep_objects(None, progress)
    }

    fn keep_objects(&self, deadline: Option<Instant>, progress: &dyn Progress) -> Result<()> {
        let keep = || {
            if self.root_folder().join(OBJECTS_KEPT).exists() {
                return Ok(());
            }
            // Whoever is emptying the store decided to before this sandbox existed, and must finish first.
            drop(Lock::wait(&self.project.kept_objects())?);
            for repository in &self.record.repositories {
                let store = self.project.kept_objects().join(store_name(repository));
                if !sandtree_git::objects::keep(repository, &store, deadline, progress)? {
                    return Ok(());
                }
            }
            File::create(self.root_folder().join(OBJECTS_KEPT)).map(drop)
        };
        keep().doing(|| "keep git's objects for the sandbox")
    }

    /// A path of the project that cannot be changed inside, because another user or group owns it.
    pub fn foreign_path(&self, progress: &dyn Progress) -> Result<Option<RelPath>> {
        if self.record.view.workspace != Workspace::Overlay || !self.project.has_folder() {
            return Ok(None);
        }
        let path = sandtree_layers::capture(&self.capture(), &self.origin(), progress)?.foreign_path()?;
        Ok(path.inspect(|path| self.project.note_foreign(path)))
    }
}
