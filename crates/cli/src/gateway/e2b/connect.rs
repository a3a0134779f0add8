//! The Connect protocol, in JSON. A stream's messages each come after a flag and a length, and the last says how it went.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use sandtree_error::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::gateway::asked::{Asked, MAX_JSON, parse, too_large, usage};
use crate::gateway::failure;
use crate::gateway::link::Chunks;

const LAST: u8 = 2;

/// Proxies end a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(25);

const STREAMS: &[&str] = &["/Start", "/Connect", "/StreamInput", "/WatchDir"];

pub struct Messages {
    chunks: Chunks,
    unread: Vec<u8>,
}

impl Messages {
    pub fn of(asked: &Asked) -> Result<Self> {
        if asked.header("content-type").is_some_and(|kind| kind.contains("proto")) {
            return Err(super::unsupported("messages in protobuf's binary form"));
        }
        Ok(Self { chunks: asked.chunks(asked.gateway.settings.max_upload)?, unread: Vec::new() })
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            if let Some((&[flag, a, b, c, d], rest)) = self.unread.split_first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if flag != 0 {
                    return Err(super::unsupported("compressed messages"));
                }
                if length as u64 > MAX_JSON {
                    return Err(too_large(MAX_JSON));
                }
                if rest.len() >= length {
                    return parse(&self.unread.drain(..5 + length).as_slice()[5..]).map(Some);
                }
            }
            match self.chunks.try_next().await? {
                Some(more) => self.unread.extend(more),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(usage("a message is cut short")),
            }
        }
    }

    /// For a stream that only the server goes on with.
    pub async fn only<T: DeserializeOwned>(asked: &Asked) -> Result<T> {
        let mut messages = Self::of(asked)?;
        match (messages.next().await?, messages.next::<Value>().await?) {
            (Some(message), None) => Ok(message),
            _ => Err(usage("this takes one message")),
        }
    }
}

fn frame(flag: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    [&[flag][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat().into()
}

fn code_of(error: &Error) -> (&'static str, StatusCode) {
    match failure::status_of(error).as_u16() {
        _ if super::is_about_the_job(error) => ("unavailable", StatusCode::SERVICE_UNAVAILABLE),
        _ if error.code == "timed_out" => ("deadline_exceeded", StatusCode::GATEWAY_TIMEOUT),
        _ if error.code == "file_exists" => ("already_exists", StatusCode::CONFLICT),
        404 if error.code != "command_not_found" => ("not_found", StatusCode::NOT_FOUND),
        401 => ("unauthenticated", StatusCode::UNAUTHORIZED),
        403 => ("permission_denied", StatusCode::FORBIDDEN),
        409 => ("aborted", StatusCode::CONFLICT),
        429 => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
        501 => ("unimplemented", StatusCode::NOT_IMPLEMENTED),
        500.. => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
        _ => ("invalid_argument", StatusCode::BAD_REQUEST),
    }
}

fn describe(error: Error) -> Value {
    json!({ "code": code_of(&error).0, "message": super::words(error) })
}

pub fn tell(path: &str, error: Error) -> Response {
    match STREAMS.iter().any(|method| path.ends_with(method)) {
        true => answer(stream::iter([Err(error)]), Value::Null),
        false => failure::json(code_of(&error).1, &describe(error)),
    }
}

/// It ends with the first error. `idle` is sent while there is nothing else.
pub fn answer(messages: impl Stream<Item = Result<Value>> + Send + 'static, idle: Value) -> Response {
    let step = async |state: Option<(BoxStream<'static, Result<Value>>, Value)>| {
        let (mut messages, idle) = state?;
        Some(match tokio::time::timeout(KEEP_ALIVE, messages.next()).await {
            Err(_) => (frame(0, &idle), Some((messages, idle))),
            Ok(Some(Ok(message))) => (frame(0, &message), Some((messages, idle))),
            Ok(Some(Err(error))) => (frame(LAST, &json!({ "error": describe(error) })), None),
            Ok(None) => (frame(LAST, &json!({})), None),
        })
    };
    let frames = stream::unfold(Some((messages.boxed(), idle)), step).map(Ok::<_, Infallible>);
    ([(header::CONTENT_TYPE, "application/connect+json")], Body::from_stream(frames)).into_response()
}
