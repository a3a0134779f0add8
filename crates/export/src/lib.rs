//! A tree's record as an `.eval` log of Inspect AI: one sample, with a span for each sandbox.
//!
//! Inspect rejects a sample with a type of event that it does not know, so each of ours is one of its own, and has the
//! event whole under `metadata`.

mod requests;
mod transcript;

use std::io::{self, Seek, Write};

use sandtree_error::{Context, Result};
use sandtree_log::Log;
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::transcript::Transcript;

/// Inspect wants the name of a model, and calls its own stand-in so.
const NO_MODEL: &str = "none/none";

/// A sandbox's log.
pub struct Branch {
    pub name: String,
    pub id: String,
    pub log: Log,
}

/// Gives the child of that name that was forked from this parent at that time, if its log is still kept.
pub type Children<'a> = &'a dyn Fn(&str, &Branch, &str) -> Option<Branch>;

#[derive(Debug, Default)]
pub struct Exported {
    pub sandboxes: usize,
    pub calls: usize,
    pub screenshots: usize,
    /// What is missing from it.
    pub notes: Vec<String>,
}

pub fn write_eval(root: &Branch, children: Children, out: impl Write + Seek) -> Result<Exported> {
    let mut transcript = Transcript::default();
    transcript.add(root, None, children)?;
    let Transcript { events, attachments, span, exported } = transcript;
    let now = humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string();
    let (started, completed) = span.unwrap_or_else(|| (now.clone(), now));
    let header = json!({
        "version": 2,
        "status": "success",
        "eval": {
            "eval_id": root.id, "run_id": root.id, "task_id": root.id, "task": root.name, "created": started,
            "dataset": { "name": root.name, "samples": 1, "sample_ids": [root.name] },
            "model": NO_MODEL, "config": {}, "packages": { "sandtree": env!("CARGO_PKG_VERSION") },
        },
        "results": { "total_samples": 1, "completed_samples": 1, "scores": [] },
        "stats": { "started_at": started, "completed_at": completed },
    });
    let summary = json!({
        "id": root.name, "epoch": 1, "input": format!("The record of the sandbox {} and its forks", root.name),
        "target": "", "started_at": started, "completed_at": completed, "uuid": root.id,
    });
    let (mut sample, mut summary) = (summary.clone(), summary);
    (sample["events"], sample["attachments"], sample["messages"]) = (events.into(), attachments.into(), json!([]));
    summary["completed"] = true.into();
    let files = [
        ("header.json".into(), header),
        (format!("samples/{}_epoch_1.json", root.name), sample),
        ("summaries.json".into(), json!([summary])),
    ];
    write_zip(files, out).doing(|| "write the log").map(|()| exported)
}

fn write_zip(files: [(String, Value); 3], out: impl Write + Seek) -> io::Result<()> {
    let mut zip = zip::ZipWriter::new(out);
    for (name, value) in files {
        let bytes = serde_json::to_vec(&value)?;
        zip.start_file(name, SimpleFileOptions::default().large_file(bytes.len() >= u32::MAX as usize))?;
        zip.write_all(&bytes)?;
    }
    zip.finish()?.flush()
}
