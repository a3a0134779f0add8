//! The artifacts of a job that has ended: a file for each by its hash, and a list, in a folder of the gateway's.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::durable;
use sandtree_runtime::artifacts::{Artifact, Harvest, Refusal};
use sandtree_runtime::{Name, Sandbox};
use serde::{Deserialize, Serialize};

use crate::gateway::settings::Settings;

const LIST: &str = "artifacts.json";

#[derive(Default, Serialize, Deserialize)]
pub struct List {
    pub artifacts: Vec<Saved<Artifact>>,
    pub refused: Vec<Saved<Refusal>>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved<T> {
    pub sandbox: Name,
    #[serde(flatten)]
    pub artifact: T,
}

pub fn folder(settings: &Settings, job: &Name) -> PathBuf {
    settings.folder.join("jobs").join(job.as_str())
}

pub fn list(folder: &Path) -> Result<List> {
    durable::load(&folder.join(LIST)).map(Option::unwrap_or_default)
}

/// All are on the disk when this returns. Those that an earlier clean-up saved stay.
pub fn save(folder: &Path, harvests: &[(&Sandbox, Harvest)]) -> Result<()> {
    if harvests.is_empty() {
        return Ok(());
    }
    let (mut all, action) = (list(folder)?, || "save the job's artifacts");
    fs::create_dir_all(folder).doing(action)?;
    // The handler of a gateway that was killed may be saving them too.
    let draft = folder.join(format!("draft-{}", std::process::id()));
    for (sandbox, Harvest { stored, refused }) in harvests {
        let name = sandbox.name();
        all.refused.retain(|saved| saved.sandbox != *name);
        all.refused.extend(refused.iter().map(|refusal| Saved { sandbox: name.clone(), artifact: refusal.clone() }));
        for artifact in stored {
            let bytes = sandbox.artifact_bytes(artifact)?;
            let written =
                File::create(&draft).and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()));
            written.and_then(|()| fs::rename(&draft, folder.join(artifact.digest.to_string()))).doing(action)?;
            all.artifacts.retain(|saved| saved.sandbox != *name || saved.artifact.name != artifact.name);
            all.artifacts.push(Saved { sandbox: name.clone(), artifact: Artifact { saved: true, ..artifact.clone() } });
        }
    }
    durable::save(&folder.join(LIST), &all)?;
    folder.ancestors().skip(1).take(2).try_for_each(durable::sync_folder).doing(action)
}
