//! `artifacts`, and `exec --collect`.

use std::io::{self, IsTerminal};
use std::path::Path;

use sandtree_error::{Error, Result};
use sandtree_files::{Kind, Progress, Status, escape};
use sandtree_runtime::artifacts::{Artifact, Harvest, Overwrite, Refusal};
use sandtree_runtime::{Name, Project, Report, Sandbox, counted};

use crate::arguments::{Artifacts, Format};
use crate::output::{self, say, size};
use crate::{exit, summary};

pub fn artifacts(project: &Project, asked: &Artifacts, progress: &dyn Progress) -> Result<u8> {
    let sandbox = project.pick(asked.name.as_ref(), progress)?;
    sandbox.harvest()?;
    let all = sandbox.artifacts()?;
    match (&asked.save, &asked.cat) {
        (Some(folder), _) => {
            let overwrite = if asked.force { Overwrite::Any } else { Overwrite::Own };
            save(&sandbox, folder, overwrite, &asked.format, &all.refused)
        }
        (None, Some(reference)) => cat(&sandbox, &all, reference),
        (None, None) if asked.format.json => output::json(&all).map(|()| 0),
        (None, None) => list(sandbox.name(), &all),
    }
}

fn list(name: &Name, Harvest { stored, refused }: &Harvest) -> Result<u8> {
    let row = |artifact: &Artifact| {
        let state = if artifact.saved { "saved" } else { "unsaved" };
        let title = artifact.description.title.clone().unwrap_or_default();
        [artifact.reference.clone(), artifact.mime.clone(), size(artifact.size), state.into(), title]
    };
    if stored.is_empty() {
        say(format_args!("sandtree: \"{name}\" has no artifacts"));
    } else {
        let header = ["REFERENCE", "TYPE", "SIZE", "STATE", "TITLE"].map(String::from);
        output::print(&output::table(&Vec::from_iter([header].into_iter().chain(stored.iter().map(row)))))?;
    }
    refusals(refused, usize::MAX);
    if stored.iter().any(|artifact| !artifact.saved) {
        say(format_args!("next: {}", how_to_save(name)));
    }
    Ok(0)
}

fn how_to_save(name: &impl std::fmt::Display) -> String {
    format!("sandtree artifacts {name} --save DIR")
}

/// The line for `next:`, where the report has unsaved artifacts.
pub fn next_step(report: &Report) -> Option<String> {
    (report.unsaved_artifacts > 0).then(|| how_to_save(&report.sandbox))
}

pub fn refusals(refused: &[Refusal], limit: usize) {
    if !refused.is_empty() {
        say("refused as artifacts:");
        summary::some(refused.iter().map(|refusal| format!("{}: {}", refusal.path, refusal.reason)), limit);
    }
}

fn save(sandbox: &Sandbox, folder: &Path, overwrite: Overwrite, format: &Format, refused: &[Refusal]) -> Result<u8> {
    let saved = sandbox.save_artifacts(folder, overwrite)?;
    if format.json {
        output::json(&saved)?;
    } else {
        say(format_args!("sandtree: saved {} to {}", counted(saved.files.len(), "file"), folder.display()));
        summary::some(saved.files.iter().map(|saved| &saved.file), summary::SHOWN);
        summary::notes(&saved.notes);
        refusals(refused, summary::SHOWN);
    }
    saved.errors.iter().for_each(say);
    Ok(if saved.errors.is_empty() { 0 } else { exit::FAILED })
}

fn cat(sandbox: &Sandbox, all: &Harvest, reference: &str) -> Result<u8> {
    let artifact = all.find(reference).ok_or_else(|| {
        let message = format!("\"{}\" has no artifact {reference}", sandbox.name());
        Error::new("artifact_not_found", message, format!("`sandtree artifacts {}` lists them", sandbox.name()))
    })?;
    let (bytes, out) = (sandbox.artifact_bytes(artifact)?, io::stdout());
    if out.is_terminal() {
        return output::print(&escape::text(&bytes)).map(|()| 0);
    }
    output::print_bytes(&bytes)?;
    // What goes into a pipe may be kept nowhere.
    if Status::of(&out).is_ok_and(|status| status.kind == Kind::File) && rustix::fs::fdatasync(&out).is_ok() {
        sandbox.mark_artifact_saved(artifact)?;
    }
    Ok(0)
}

/// Gives the exit status. One that fails holds up no other.
pub fn collect(sandbox: &Sandbox, paths: &[impl AsRef<Path>]) -> u8 {
    let one = |path: &Path| {
        let collected = sandbox.collect(path).inspect_err(|error| say(error)).ok()?;
        say(format_args!("sandtree: collected {} as {}", path.display(), collected.artifact.reference));
        collected.not_deleted.iter().for_each(|why| say(format_args!("note: it is not deleted: {why}")));
        Some(())
    };
    if paths.iter().map(AsRef::as_ref).filter_map(one).count() == paths.len() { 0 } else { exit::FAILED }
}

/// A command's own failure says more than that it then left no file.
pub fn status_with(command: Result<u8>, collection: u8) -> Result<u8> {
    command.map(|status| if status == 0 { collection } else { status })
}
