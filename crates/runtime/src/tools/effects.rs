//! What a call changed and what it was denied, as the sandbox's log has it.

use std::collections::BTreeMap;

use sandtree_error::Error;
use sandtree_files::RelPath;
use sandtree_log::{Change, Ended, FileChange, Refusal, State, What};
use serde_json::{Value, json};

use super::artifacts::tell_refused;
use super::{Reply, paths};
use crate::{Sandbox, counted};

#[derive(Default)]
pub(super) struct Effects {
    files: BTreeMap<RelPath, FileChange>,
    shared: Vec<(RelPath, Change)>,
    /// References.
    artifacts: Vec<String>,
    refused: Vec<Refusal>,
    pub ended: Option<Ended>,
}

fn entry(path: &str, change: Change, is_ambiguous: bool) -> (String, Value) {
    let mut data = json!({ "path": path, "change": change });
    let doubt = if is_ambiguous { " (or by another call)" } else { "" };
    is_ambiguous.then(|| data["ambiguous"] = true.into());
    (format!("{} {path}{doubt}", data["change"].as_str().unwrap_or_default()), data)
}

pub(super) fn tell_denied(denied: &[Error], reply: &mut Reply) {
    for hit in denied {
        let kind = if hit.code == "processes_lost" { "warning" } else { "denied" };
        reply.say(format_args!("{kind}[{}]: {}\nhint: {}", hit.code, hit.message, hit.hint));
        reply.push("denied", hit);
    }
}

impl Sandbox<'_> {
    /// Where the events of a call that starts now will be.
    pub(super) fn end_of_log(&self) -> u64 {
        self.log().head().map_or(0, |head| head.length)
    }

    pub(super) fn effects(&self, from: u64, call: u64) -> Effects {
        self.effects_with(from, call, false)
    }

    /// With `is_alone`, the sandbox is there for that call, so each change is its doing: also by a merge or a tool.
    pub(super) fn effects_with(&self, from: u64, call: u64, is_alone: bool) -> Effects {
        let mut effects = Effects::default();
        // Artifacts are harvested right after a call's end.
        let mut is_just_over = false;
        for event in self.log().reader(from).map_while(Result::ok) {
            let is_its = match event.what {
                What::Call(ended) => {
                    is_just_over = ended.started.call == call;
                    effects.ended = Some(ended).filter(|_| is_just_over).or(effects.ended.take());
                    is_just_over
                }
                What::Changes { calls } => calls.contains(&call),
                What::Shared(writes) if writes.calls.contains(&call) => {
                    effects.shared.extend(writes.changes.into_iter().map(|change| (change.path, change.change)));
                    false
                }
                What::Artifact(artifact) if is_just_over => {
                    effects.artifacts.push(artifact.reference);
                    false
                }
                What::ArtifactRefused(refusal) if is_just_over => {
                    effects.refused.push(refusal);
                    false
                }
                _ => false,
            };
            let could_be_its =
                |file: &FileChange| if file.ambiguous { file.candidates.contains(&call) } else { is_its };
            for file in event.files.into_iter().filter(|file| is_alone || could_be_its(file)) {
                effects.add(FileChange { ambiguous: file.ambiguous && !is_alone, ..file });
            }
        }
        effects
    }
}

impl Effects {
    fn add(&mut self, mut file: FileChange) {
        if let Some(earlier) = self.files.remove(&file.path) {
            file.ambiguous |= earlier.ambiguous;
            file.change = match (earlier.change, file.change) {
                (Change::Created, Change::Deleted) => return,
                (Change::Created, _) => Change::Created,
                (_, Change::Deleted) => Change::Deleted,
                _ => Change::Changed,
            };
        }
        self.files.insert(file.path.clone(), file);
    }

    pub fn tell(&self, reply: &mut Reply) {
        let is_file = |file: &&FileChange| !file.before.iter().chain(&file.after).all(State::is_folder);
        let files = || self.files.values().filter(is_file).filter(|file| !file.is_in_git_folder());
        let own = files().filter(|file| !file.ignored);
        let own = own.map(|file| entry(&paths::shown(file.path.as_path()), file.change, file.ambiguous));
        let shared = self.shared.iter().map(|(path, change)| (paths::shown(&path.under("/shared".as_ref())), *change));
        reply.set("changed", [(); 0]);
        reply.list("changed", "files", own.chain(shared.map(|(path, change)| entry(&path, change, false))));
        let ignored = files().filter(|file| file.ignored).count();
        if ignored > 0 {
            reply.say(format_args!("[{} changed]", counted(ignored, "ignored file")));
            reply.set("changed_ignored", ignored);
        }
        reply.list(
            "artifacts",
            "artifacts",
            self.artifacts.iter().map(|reference| (reference.clone(), json!(reference))),
        );
        tell_refused(&self.refused, "refused_artifacts", reply);
        let left =
            self.ended.iter().flat_map(|ended| &ended.left_running).filter(|process| !process.command.is_empty()).map(
                |process| {
                    let command = format!("{:.100}", String::from_utf8_lossy(&process.command));
                    (format!("{} {command}", process.pid), json!({ "pid": process.pid, "command": command }))
                },
            );
        reply.list("left_running", "still running", left);
    }
}
