//! A sandbox's artifacts. The folder and the store are beside its layers, so no fork, diff or undo touches them.
//!
//! Any process may harvest, whether or not the sandbox is live: the store has a lock of its own.

use std::path::{Path, PathBuf};

pub use sandtree_artifacts::{Artifact, Description, Harvest, Overwrite, Refusal, Saved, SavedFile};
use sandtree_artifacts::{MAX_TOTAL, Reach, Store};
use sandtree_error::Result;

pub use crate::collect::Collected;
use crate::{Record, Report, Sandbox, counted};

/// In the sandbox's state folder: what it sees as its artifact folder, and what has been stored from there.
pub(crate) const OUTBOX: &str = "outbox";
const STORE: &str = "artifacts";

impl Record {
    /// The value of `$SANDTREE_ARTIFACTS`.
    pub fn artifact_folder(&self) -> PathBuf {
        self.objects.join("artifacts")
    }
}

impl Sandbox<'_> {
    pub(crate) fn store(&self) -> Store {
        Store {
            folder: self.folder.join(STORE),
            source: self.folder.join(OUTBOX),
            inside: self.record.artifact_folder(),
            total: self.record.policy.limits().disk.map_or(MAX_TOTAL, |limit| limit.0.min(MAX_TOTAL)),
            log: self.log(),
        }
    }

    /// Whether its artifact folder or its store holds anything. No file is read.
    pub fn holds_artifacts(&self) -> bool {
        !self.store().is_unused()
    }

    /// Harvests now, by manifest and scan. Gives what is new.
    pub fn harvest(&self) -> Result<Harvest> {
        self.store().harvest(Reach::Everything)
    }

    /// All that is stored, and the refusals that held at the last harvest.
    pub fn artifacts(&self) -> Result<Harvest> {
        self.store().all()
    }

    pub fn artifact_bytes(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        self.store().bytes(artifact)
    }

    /// A PNG, JPEG or WebP with its type, whatever `inline` says. An SVG is drawn now. `None` for what is no picture.
    pub fn artifact_image(&self, artifact: &Artifact) -> Result<Option<(&'static str, Vec<u8>)>> {
        sandtree_artifacts::picture(&artifact.mime, || self.artifact_bytes(artifact))
    }

    /// Writes all that is stored to `folder` on the host, which only the user may choose.
    pub fn save_artifacts(&self, folder: &Path, overwrite: Overwrite) -> Result<Saved> {
        self.store().save(folder, overwrite)
    }

    /// For one whose bytes the user has put somewhere safe. It is then no unmerged work.
    pub fn mark_artifact_saved(&self, artifact: &Artifact) -> Result<()> {
        self.store().mark_saved(artifact)
    }

    /// A live sandbox may be in the middle of writing, so its files are only counted. Any other is harvested first,
    /// since its keeper may have been killed.
    pub(crate) fn report_artifacts(&self, report: &mut Report) -> Result<()> {
        let store = self.store();
        if store.is_unused() {
            return Ok(());
        }
        if !self.project.is_live(&self.name) {
            // What a failure leaves in the folder is counted below.
            let _ = store.harvest(Reach::Everything);
        }
        let unsaved = store.unsaved()?;
        report.has_unmerged_work |= unsaved.artifacts > 0;
        (report.unsaved_artifacts, report.refused_artifacts) = (unsaved.artifacts, unsaved.refused);
        Ok(())
    }

    /// For a merge that has landed, which nothing here can take back. Gives notes for the user.
    pub(crate) fn merge_artifacts(&self, is_whole: bool, report: &mut Report) -> Vec<String> {
        let mut notes = Vec::new();
        let mut hand_up = || {
            if let Some(parent) = self.merges_into().filter(|_| is_whole && !self.store().is_unused()) {
                self.harvest()?;
                let store = self.project.sandbox(parent)?.store();
                let Harvest { stored, refused } = self.store().hand_up(&store, self.name.as_str(), &self.record.id)?;
                notes.extend(
                    (!stored.is_empty()).then(|| format!("\"{parent}\" got {}", counted(stored.len(), "artifact"))),
                );
                notes.extend(refused.first().map(|first| {
                    format!("\"{parent}\" refused {}: {}", counted(refused.len(), "artifact"), first.reason)
                }));
            }
            // The report says what this merge had to bring.
            let had_work = report.has_unmerged_work;
            self.report_artifacts(report).map(|()| report.has_unmerged_work = had_work)
        };
        let failure = hand_up().err().map(|error| format!("its artifacts stay with it: {}", error.message));
        notes.into_iter().chain(failure).collect()
    }
}
