//! Requests to a model, as a client has recorded them. Each is stored as what it adds to the one before.
//!
//! It is stored, so no field is ever renamed or removed. JSON that must hash as it did is kept as a string.

use std::collections::BTreeMap;

use sandtree_error::{Context, Result};
use sandtree_files::{Digest, durable};
use serde::{Deserialize, Serialize};

use crate::Log;

/// The event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requested {
    /// The conversation that it belongs to.
    pub run: String,
    pub model: String,
    /// The request, as the client has hashed it.
    pub sent: String,
    /// Of its [`Request`].
    pub record: Digest,
    pub by: String,
}

/// `P` is a picture: its hash, or on its way in, its contents.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request<P = Digest> {
    pub api: String,
    pub max_images: usize,
    /// All of the request but its messages, as JSON.
    pub settings: String,
    /// How many messages of the run's last request it starts with.
    pub kept: usize,
    pub added: Vec<Message<P>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message<P = Digest> {
    pub role: Role,
    pub text: String,
    pub images: Vec<Picture<P>>,
    pub calls: Vec<ToolCall>,
    /// The id of the call that a tool's message answers.
    pub answers: Option<String>,
    pub is_error: bool,
    /// A reply as each API gave it, as JSON.
    pub raw: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Picture<P> {
    pub media_type: String,
    pub data: P,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As JSON.
    pub arguments: String,
}

impl Log {
    /// `contents` gives a picture's bytes.
    pub fn store_request<P>(&self, request: Request<P>, contents: impl Fn(P) -> Result<Vec<u8>>) -> Result<Digest> {
        let picture =
            |Picture { media_type, data }| Ok(Picture { media_type, data: self.store_screenshot(&contents(data)?)? });
        let message = |Message { role, text, images, calls, answers, is_error, raw }| {
            let images = images.into_iter().map(picture).collect::<Result<_>>()?;
            Ok(Message { role, text, images, calls, answers, is_error, raw })
        };
        let Request { api, max_images, settings, kept, added } = request;
        let added = added.into_iter().map(message).collect::<Result<_>>()?;
        let stored = serde_json::to_vec(&Request { api, max_images, settings, kept, added }).doing(|| "write JSON")?;
        self.store_blob(&stored, "json").doing(|| "store the request")
    }

    pub fn request(&self, record: Digest) -> Result<Request> {
        serde_json::from_slice(&self.blob(record, "json", "request")?)
            .map_err(|cause| durable::damaged(&self.blob_file(record, "json"), cause))
    }
}
