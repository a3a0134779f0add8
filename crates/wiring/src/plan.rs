//! What `wire` and `unwire` would do, and doing it.
//!
//! Both start from each file as it would be without the wiring. So to wire twice is to wire once, and other terms leave
//! nothing of the earlier ones.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_error::{Error, Result};
use sandtree_files::{Digest, HostPath};
use serde_json::Value;

use crate::document::{Cause, Document, at};
use crate::edit::{self, Settings};
use crate::entries::{Kind, Part, command_in, find_hook, parts};
use crate::record::{self, Edited, FORMAT, Record};
use crate::replace::{Draft, draft_of, missing_folders, read, require_writable};
use crate::{Agent, Places, Terms};

/// One agent on this machine.
pub struct Wiring<'a> {
    pub agent: Agent,
    pub places: &'a Places,
    /// sandtree's state folder.
    pub state: &'a Path,
    /// The top of the project that this is asked in, if any, and the folder in it.
    pub project: Option<(&'a Path, &'a Path)>,
    /// Those of the policy, which need not exist.
    pub policy_files: &'a [PathBuf],
}

/// One file that changes. `None` is no file.
pub struct Step {
    pub file: PathBuf,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    /// Each entry that is made or taken out, by its keys, with its value.
    pub entries: Vec<(String, Value)>,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
    /// What is recorded afterwards.
    record: Option<Record>,
    /// Those to remove afterwards, where they are empty.
    folders: Vec<HostPath>,
}

impl Plan {
    /// Fails as carrying it out would, where a file may not be replaced.
    pub fn rehearsed(self) -> Result<Self> {
        self.steps.iter().try_for_each(|step| require_writable(&step.file)).map(|()| self)
    }
}

pub(crate) fn unreadable(file: &Path, cause: &Cause) -> Error {
    let message = format!("cannot edit {}: {cause}", file.display());
    Error::new("config_invalid", message, "nothing was changed; correct the file, or move it away")
}

fn value_of(file: &Path, bytes: Option<&[u8]>) -> Option<Value> {
    Document::new(file, bytes?).ok().map(|document| document.value().clone())
}

fn listed(changes: &[edit::Change]) -> Vec<(String, Value)> {
    changes.iter().map(|change| (change.entry.keys.join("."), change.entry.value.clone())).collect()
}

impl Wiring<'_> {
    pub(crate) fn place(&self) -> PathBuf {
        record::place(self.state, self.agent.name(), &self.places.folder(self.agent))
    }

    /// Whether it has a record, or our hook.
    pub fn is_wired(&self) -> bool {
        self.place().exists() || self.has_hook()
    }

    fn has_hook(&self) -> bool {
        self.hook_command().is_some()
    }

    fn is_orchestrator_only(&self) -> bool {
        self.hook_command().is_some_and(|command| command.contains("--write-policy orchestrator-only"))
    }

    fn hook_command(&self) -> Option<String> {
        let Part { file, .. } = parts(self.agent, self.places, &Terms::default()).into_iter().next()?;
        let bytes = read(&file).ok()??;
        let config = value_of(&file, Some(&bytes)).unwrap_or_default();
        let groups = at(&config, &["hooks", self.agent.event()]);
        match find_hook(self.agent, groups) {
            Some((group, place)) => groups[group]["hooks"][place]["command"].as_str().map(Into::into),
            None => command_in(&String::from_utf8_lossy(&bytes)),
        }
    }

    /// Every file that has or gets a part of the wiring, with `after` as it is without.
    fn unwired(&self, parts: &[Part], record: Option<&Record>) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for Edited { file, original, written, changes } in record.iter().flat_map(|record| &record.files) {
            let before = read(file)?;
            let after = match &before {
                None => None,
                Some(bytes) if Digest::of(bytes) == *written => original.clone().map(Into::into),
                Some(bytes) => edit::remove(self.agent, file, bytes, changes, original.is_none())
                    .map_err(|cause| unreadable(file, &cause))?,
            };
            steps.push(Step { file: file.to_path_buf(), before, after, entries: listed(changes) });
        }
        // With no hook, a server of our name is the user's own entry.
        let is_orphaned = record.is_none() && self.has_hook();
        for part in parts {
            if !steps.iter().any(|step| step.file == part.file) {
                let before = read(&part.file)?;
                let after = match before.as_deref().filter(|_| is_orphaned) {
                    Some(bytes) => edit::strip(self.agent, part, bytes, Settings::Keep)
                        .map_err(|cause| unreadable(&part.file, &cause))?,
                    None => before.clone(),
                };
                steps.push(Step { file: part.file.clone(), before, after, entries: Vec::new() });
            }
        }
        Ok(steps)
    }

    pub fn plan_to_unwire(&self) -> Result<Plan> {
        let record = record::load(&self.place())?;
        let mut steps = self.unwired(&parts(self.agent, self.places, &Terms::default()), record.as_ref())?;
        steps.retain(|step| step.before != step.after);
        let lost = "there is no record of this wiring, so the settings of the agent's own sandbox stay as they are";
        let notes = (record.is_none() && !steps.is_empty()).then(|| lost.into()).into_iter().collect();
        Ok(Plan { steps, notes, record: None, folders: record.map(|record| record.folders).unwrap_or_default() })
    }

    pub fn plan_to_wire(&self, terms: &Terms) -> Result<Plan> {
        let (earlier, parts) = (record::load(&self.place())?, parts(self.agent, self.places, terms));
        let mut steps = self.unwired(&parts, earlier.as_ref())?;
        let (mut folders, seen) = earlier.map(|record| (record.folders, record.seen)).unwrap_or_default();
        let ends = "this ends orchestrator-only writes; to keep them, wire with --write-policy orchestrator-only";
        let is_loosened = self.is_orchestrator_only() && !terms.is_orchestrator_only;
        let (mut files, mut notes) = (Vec::new(), Vec::from_iter(is_loosened.then(|| ends.into())));
        for step in &mut steps {
            let (file, original) = (&step.file, step.after.as_deref());
            let Some(part) = parts.iter().find(|part| part.file == *file) else { continue };
            let (mut wired, changes) =
                edit::add(self.agent, part, original).map_err(|cause| unreadable(file, &cause))?;
            // The agent may have laid the file out anew, which is no reason to write it.
            if value_of(file, step.before.as_deref()).is_some_and(|now| Some(now) == value_of(file, Some(&wired))) {
                wired = step.before.clone().unwrap_or(wired);
            }
            for change in changes.iter().filter(|change| change.earlier.is_some() && change.entry.kind != Kind::Hook) {
                notes.push(format!("this replaces your `{}`, which `unwire` puts back", change.entry.keys.join(".")));
            }
            folders.extend(missing_folders(file).into_iter().map(HostPath::from));
            let original = original.map(|bytes| String::from_utf8_lossy(bytes).into());
            let written = Digest::of(&wired);
            (step.after, step.entries) = (Some(wired), listed(&changes));
            files.push(Edited { file: file.as_path().into(), original, written, changes });
        }
        steps.retain(|step| step.before != step.after);
        folders.sort();
        folders.dedup();
        let record = Record { format: FORMAT, binary: Path::new(&terms.binary).into(), files, folders, seen };
        Ok(Plan { steps, notes, record: Some(record), folders: Vec::new() })
    }

    /// Carries out what `plan` gives. No file is replaced until all can be.
    pub fn carry_out(&self, plan: impl Fn() -> Result<Plan>) -> Result<Plan> {
        let place = self.place();
        let _lock = record::lock(&place)?;
        let mut plan = plan()?;
        let usual = parts(self.agent, self.places, &Terms::default()).into_iter().map(|part| part.file);
        usual
            .chain(plan.steps.iter().map(|step| step.file.clone()))
            .for_each(|file| drop(fs::remove_file(draft_of(&file))));
        let drafts = plan.steps.iter().map(|step| Draft::new(&step.file, step.after.as_deref()));
        let drafts: Vec<Draft> = drafts.collect::<Result<_>>()?;
        // A running agent writes its own config, and takes no lock of ours.
        for Step { file, before, .. } in &plan.steps {
            if read(file)? != *before {
                let message = format!("{} was changed meanwhile", file.display());
                return Err(Error::new("config_changed", message, "nothing was written; try again"));
            }
        }
        // The record outlasts the entries at both ends, so whatever a crash leaves can be taken out.
        plan.record.iter().try_for_each(|record| record::store(&place, Some(record)))?;
        drafts.into_iter().try_for_each(Draft::put_in_place)?;
        plan.folders.iter().rev().for_each(|folder| drop(fs::remove_dir(&**folder)));
        if let Some(record) = &mut plan.record {
            record.seen.retain(|seen| !self.is_in_sight(seen));
            record.seen.extend(self.look(&record.binary)?);
        }
        record::store(&place, plan.record.as_ref()).map(|()| plan)
    }
}
