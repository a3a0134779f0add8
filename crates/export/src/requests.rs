//! A recorded request as Inspect's event of a model. Its output is the reply that the run's next request has.

use std::collections::HashMap;

use sandtree_error::Result;
use sandtree_log::requests::{Message, Requested, Role};
use serde_json::{Value, json};

use crate::Branch;
use crate::transcript::Transcript;

/// Each run's messages so far, and the place of its last request among the events.
pub type Runs = HashMap<String, (Vec<Message>, Option<usize>)>;

const OMITTED: &str = "[screenshot omitted]";

fn tools(settings: &Value) -> Vec<Value> {
    let describe = |tool: &Value| {
        let tool = tool.get("function").unwrap_or(tool);
        Some(json!({ "name": tool["name"].as_str()?, "description": tool["description"].as_str().unwrap_or_default() }))
    };
    settings["tools"].as_array().into_iter().flatten().filter_map(describe).collect()
}

impl Transcript {
    /// `omitted` counts the pictures that are still to be left out.
    fn message(&mut self, branch: &Branch, message: &Message, omitted: &mut usize) -> Value {
        let text = |text: &str| json!({ "type": "text", "text": text });
        let mut content = vec![text(&message.text)];
        for picture in &message.images {
            let shown = (*omitted == 0).then(|| self.attach(branch, picture.data, &picture.media_type)).flatten();
            content.push(shown.unwrap_or_else(|| text(OMITTED)));
            *omitted = omitted.saturating_sub(1);
        }
        let mut value = json!({ "role": message.role, "content": content });
        let call = |call: &sandtree_log::requests::ToolCall| {
            let arguments = serde_json::from_str::<serde_json::Map<_, _>>(&call.arguments).unwrap_or_default();
            json!({ "id": call.id, "function": call.name, "arguments": arguments })
        };
        match message.role {
            Role::Assistant => value["tool_calls"] = message.calls.iter().map(call).collect(),
            Role::Tool => value["tool_call_id"] = json!(message.answers),
            _ => {}
        }
        value
    }

    /// It is to be the next event.
    pub fn request(&mut self, branch: &Branch, asked: &Requested, runs: &mut Runs) -> Result<Value> {
        let (request, (messages, place)) =
            (branch.log.request(asked.record)?, runs.entry(asked.run.clone()).or_default());
        let reply =
            request.added.first().filter(|first| first.role == Role::Assistant && request.kept == messages.len());
        if let Some((reply, at)) = reply.zip(place.replace(self.events.len())) {
            let reason = if reply.calls.is_empty() { "stop" } else { "tool_calls" };
            let choice = json!({ "message": self.message(branch, reply, &mut 0), "stop_reason": reason });
            self.events[at]["output"]["choices"] = json!([choice]);
        }
        messages.truncate(request.kept);
        messages.extend(request.added);
        let mut omitted = messages.iter().map(|it| it.images.len()).sum::<usize>().saturating_sub(request.max_images);
        let input = Vec::from_iter(messages.iter().map(|message| self.message(branch, message, &mut omitted)));
        Ok(json!({
            "event": "model", "model": asked.model, "input": input, "tool_choice": "auto", "config": {},
            "tools": tools(&serde_json::from_str(&request.settings).unwrap_or_default()),
            "output": { "model": asked.model, "choices": [] },
        }))
    }
}
