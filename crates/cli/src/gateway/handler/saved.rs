//! The artifacts of a job that has ended: a file for each by its hash, and a list, in a folder of the gateway's.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::durable;
use sandtree_runtime::artifacts::Artifact;
use sandtree_runtime::{Name, Sandbox};
use serde::{Deserialize, Serialize};

use crate::gateway::settings::Settings;

const LIST: &str = "artifacts.json";

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub sandbox: Name,
    #[serde(flatten)]
    pub artifact: Artifact,
}

pub fn folder(settings: &Settings, job: &Name) -> PathBuf {
    settings.folder.join("jobs").join(job.as_str())
}

pub fn list(folder: &Path) -> Result<Vec<Saved>> {
    durable::load(&folder.join(LIST)).map(Option::unwrap_or_default)
}

/// All are on the disk when this returns. Those that an earlier clean-up saved stay.
pub fn save(folder: &Path, artifacts: &[(&Sandbox, Artifact)]) -> Result<()> {
    if artifacts.is_empty() {
        return Ok(());
    }
    let (mut all, action) = (list(folder)?, || "save the job's artifacts");
    fs::create_dir_all(folder).doing(action)?;
    for (sandbox, artifact) in artifacts {
        let is_same = |saved: &Saved| saved.sandbox == *sandbox.name() && saved.artifact.name == artifact.name;
        if all.iter().any(|saved| is_same(saved) && saved.artifact.digest == artifact.digest) {
            continue;
        }
        let (bytes, draft) = (sandbox.artifact_bytes(artifact)?, folder.join("draft"));
        let written = File::create(&draft).and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()));
        written.and_then(|()| fs::rename(&draft, folder.join(artifact.digest.to_string()))).doing(action)?;
        all.retain(|saved| !is_same(saved));
        all.push(Saved { sandbox: sandbox.name().clone(), artifact: Artifact { saved: true, ..artifact.clone() } });
    }
    durable::save(&folder.join(LIST), &all)?;
    folder.ancestors().skip(1).take(2).try_for_each(durable::sync_folder).doing(action)
}
