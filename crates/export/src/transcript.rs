//! Turns sandboxes' events into Inspect's. A call is a use of a tool, a request is one of a model, and all else is information.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_error::Result;
use sandtree_files::Digest;
use sandtree_log::{CallKind, Ended, Ending, Event, Started, What};
use serde_json::{Map, Value, json};

use crate::requests::Runs;
use crate::{Branch, Children, Exported};

/// How many of a call's changed files its result names. Its metadata has all.
const NAMED: usize = 40;

#[derive(Default)]
pub struct Transcript {
    pub events: Vec<Value>,
    pub attachments: Map<String, Value>,
    /// The times of the first event and of the last.
    pub span: Option<(String, String)>,
    pub exported: Exported,
}

fn tool_use(branch: &Branch, Started { call, kind, command, cwd, tool, .. }: &Started) -> Value {
    let words = Vec::from_iter(command.command.iter().map(|word| String::from_utf8_lossy(word)));
    let arguments = match kind {
        CallKind::Display | CallKind::File => json!({ "command": words }),
        _ if command.script => json!({ "script": words.concat(), "cwd": cwd }),
        _ => json!({ "command": words, "cwd": cwd }),
    };
    let name = if *kind == CallKind::Display { json!(words.first()) } else { json!(kind) };
    let function = tool.as_deref().map_or(name, Into::into);
    json!({ "event": "tool", "id": format!("{}-{call}", branch.id), "function": function, "arguments": arguments })
}

impl Transcript {
    /// A child's span lies in its parent's, where it was forked.
    pub fn add(&mut self, branch: &Branch, parent: Option<&Branch>, children: Children) -> Result<()> {
        branch.log.head().map(|_| branch.log.verify()).transpose()?;
        let events = branch.log.reader(0).collect::<Result<Vec<_>>>()?;
        let edge = |kind: &str, event: Option<&Event>| {
            let mut edge = json!({ "event": kind, "id": branch.id, "span_id": parent.map(|parent| &parent.id) });
            event.inspect(|event| edge["timestamp"] = event.time.clone().into());
            edge
        };
        let mut begin = edge("span_begin", events.first());
        (begin["parent_id"], begin["type"]) = (begin["span_id"].clone(), "sandbox".into());
        begin["name"] = branch.name.clone().into();
        self.events.push(begin);
        self.exported.sandboxes += 1;
        let (mut running, mut runs) = Default::default();
        for event in &events {
            self.add_event(branch, event, &mut running, &mut runs);
            let What::Fork { children: names, .. } = &event.what else { continue };
            for name in names {
                match children(name, branch, &event.time) {
                    Some(child) => self.add(&child, Some(branch), children)?,
                    None => self.exported.notes.push(format!("the log of \"{name}\" is no longer kept")),
                }
            }
        }
        self.events.push(edge("span_end", events.last()));
        Ok(())
    }

    /// `running` has the place of each call that has started. Its end completes it there.
    fn add_event(&mut self, branch: &Branch, event: &Event, running: &mut HashMap<u64, usize>, runs: &mut Runs) {
        let (first, last) = self.span.take().unwrap_or_else(|| (event.time.clone(), event.time.clone()));
        self.span = Some((first.min(event.time.clone()), last.max(event.time.clone())));
        let own = json!(event);
        let information = || json!({ "event": "info", "source": "sandtree", "data": own });
        let (mut value, started) = match &event.what {
            What::Start(started) => (tool_use(branch, started), None),
            What::Call(ended) => (tool_use(branch, &ended.started), running.remove(&ended.started.call)),
            What::Request(asked) => {
                let request =
                    self.request(branch, asked, runs).map_err(|error| self.exported.notes.push(error.message));
                (request.unwrap_or_else(|()| information()), None)
            }
            _ => (information(), None),
        };
        value["timestamp"] = started.map_or(event.time.clone().into(), |at| self.events[at]["timestamp"].clone());
        (value["span_id"], value["uuid"]) = (branch.id.clone().into(), format!("{}-e{}", branch.id, event.seq).into());
        value["metadata"] = json!({ "sandbox": branch.name, "sandtree": own });
        match &event.what {
            What::Start(started) => {
                (value["pending"], _) = (true.into(), running.insert(started.call, self.events.len()))
            }
            What::Call(ended) => self.complete(&mut value, branch, ended, event),
            _ => {}
        }
        self.exported.calls += usize::from(value["event"] == "tool" && started.is_none());
        match started {
            Some(at) => self.events[at] = value,
            None => self.events.push(value),
        }
    }

    /// Gives the content that shows the picture. One that cannot be read gets a note.
    pub fn attach(&mut self, branch: &Branch, hash: Digest, media_type: &str) -> Option<Value> {
        if !self.attachments.contains_key(&hash.to_string()) {
            let bytes = branch.log.screenshot(hash).map_err(|error| self.exported.notes.push(error.message)).ok()?;
            let url = format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes));
            self.attachments.insert(hash.to_string(), url.into());
        }
        Some(json!({ "type": "image", "image": format!("attachment://{hash}") }))
    }

    fn complete(&mut self, value: &mut Value, branch: &Branch, ended: &Ended, event: &Event) {
        let (words, error) = match &ended.ending {
            Ending::Exited { status } => (format!("exit {status}"), None),
            Ending::Signalled { signal } => (format!("signal {signal}"), None),
            Ending::TimedOut => ("timed out".into(), Some("timeout")),
            Ending::Failed { code, message } => (format!("{code}: {message}"), Some("unknown")),
        };
        error.inspect(|kind| value["error"] = json!({ "type": kind, "message": words }));
        let change = |file: &sandtree_log::FileChange| {
            format!("\n{} {}", json!(file.change).as_str().unwrap_or_default(), file.path)
        };
        let files = event.files.iter().filter(|file| !file.is_in_git_folder()).take(NAMED).map(change);
        let mut result = vec![json!({ "type": "text", "text": words + &files.collect::<String>() })];
        let screenshot = ended.screenshot.and_then(|hash| self.attach(branch, hash, "image/png"));
        self.exported.screenshots += usize::from(screenshot.is_some());
        result.extend(screenshot);
        (value["result"], value["completed"]) = (result.into(), event.time.clone().into());
        value["working_time"] = json!(ended.milliseconds.map(|time| time as f64 / 1000.0));
    }
}
