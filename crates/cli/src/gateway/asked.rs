//! A request that has been let in, and the ways to read it. Each is bounded in size.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt};
use sandtree_error::{Context, Error, Result};
use sandtree_runtime::Name;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::door::{self, Caller};
use super::errand::{Errand, Place, Wish};
use super::jobs::Manner;
use super::link::{Chunks, Gathered, Link};
use super::store::Job;
use super::{Gateway, failure, locked};

/// Of any body but a file or an input.
pub const MAX_JSON: u64 = 4 << 20;

pub const LINES: &str = "application/x-ndjson";

/// Stands for a job's own sandbox.
const ROOT: &str = "root";

pub enum Within {
    Nothing,
    Job(Box<Job>),
    Project(Place),
}

/// A request's body, until a route takes it.
pub type Unread = Arc<Mutex<Option<Body>>>;

pub struct Asked {
    pub gateway: Arc<Gateway>,
    pub caller: Option<Caller>,
    pub within: Within,
    /// The parts of the path.
    pub names: BTreeMap<String, String>,
    pub head: Parts,
    pub body: Unread,
}

pub fn usage(message: impl std::fmt::Display) -> Error {
    Error::new("usage", format!("{:.400}", message.to_string()), "/v1/openapi.json describes each request")
}

pub fn too_large(most: u64) -> Error {
    Error::new("request_too_large", format!("the request is larger than {most} bytes"), "send less at a time")
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    // serde would take a list for the fields in their order.
    if bytes.first().is_some_and(|first| *first != b'{') {
        return Err(usage("the body is no JSON object"));
    }
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes })
        .map_err(|cause| usage(format!("in the body: {cause}")))
}

pub fn ok(value: &impl Serialize) -> Result<Response> {
    Ok(failure::json(StatusCode::OK, value))
}

pub fn typed(media_type: &str, body: impl Into<Body>) -> Result<Response> {
    Ok(([(header::CONTENT_TYPE, media_type)], body.into()).into_response())
}

impl Asked {
    pub fn caller(&self) -> Result<&Caller> {
        self.caller.as_ref().ok_or_else(door::unauthorized)
    }

    pub fn job(&self) -> Result<&Job> {
        if let Within::Job(job) = &self.within { Ok(job) } else { Err(usage("this route is for a job")) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        door::header(&self.head, name)
    }

    pub fn part(&self, name: &str) -> &str {
        self.names.get(name).map_or("", String::as_str)
    }

    /// The one that the path names, or else the job's root.
    pub fn sandbox(&self) -> Result<Name> {
        match (&self.within, self.names.get("sandbox")) {
            (Within::Job(job), name) if name.is_none_or(|name| name == ROOT) => Ok(job.id.clone()),
            (_, name) => name.map_or(ROOT, String::as_str).parse(),
        }
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let query = self.head.uri.query().unwrap_or_default();
        serde_urlencoded::from_str(query).map_err(|cause| usage(format!("in the query: {cause}")))
    }

    /// The same, with the values of the one key that may be repeated.
    pub fn query_and<T: DeserializeOwned>(&self, key: &str) -> Result<(T, Vec<String>)> {
        let (listed, rest): (Vec<_>, _) =
            self.query::<Vec<(String, String)>>()?.into_iter().partition(|it| it.0 == key);
        let rest = serde_urlencoded::to_string(rest).map_err(usage)?;
        let rest = serde_urlencoded::from_str(&rest).map_err(|cause| usage(format!("in the query: {cause}")))?;
        Ok((rest, listed.into_iter().map(|(_, value)| value).collect()))
    }

    /// One that says that it is too large is refused unread.
    pub fn chunks(&self, most: u64) -> Result<Chunks> {
        if self.header("content-length").and_then(|length| length.parse::<u64>().ok()) > Some(most) {
            return Err(too_large(most));
        }
        let (body, mut total) = (locked(&self.body).take().unwrap_or_default(), 0);
        let bounded = body.into_data_stream().map(move |chunk| {
            let chunk = chunk.map_err(|_| usage("the body is cut short"))?;
            total += chunk.len() as u64;
            if total > most { Err(too_large(most)) } else { Ok(chunk) }
        });
        Ok(bounded.boxed())
    }

    pub async fn bytes(&self) -> Result<Vec<u8>> {
        self.bytes_up_to(MAX_JSON).await
    }

    pub async fn bytes_up_to(&self, most: u64) -> Result<Vec<u8>> {
        self.chunks(most)?.map_ok(Vec::from).try_concat().await
    }

    pub async fn json<T: DeserializeOwned>(&self) -> Result<T> {
        parse(&self.bytes().await?)
    }

    /// `None` where the body is no form.
    pub fn form(&self) -> Result<Option<multer::Multipart<'static>>> {
        let boundary = self.header("content-type").and_then(|kind| multer::parse_boundary(kind).ok());
        let most = self.gateway.settings.max_upload;
        boundary.map(|boundary| self.chunks(most).map(|chunks| multer::Multipart::new(chunks, boundary))).transpose()
    }

    pub async fn send(&self, wish: impl Into<Wish>, manner: Manner) -> Result<Link> {
        self.send_to(self.sandbox()?, wish.into(), manner).await
    }

    pub async fn send_to(&self, sandbox: Name, wish: Wish, manner: Manner) -> Result<Link> {
        let caller = self.caller()?;
        let place = match &self.within {
            Within::Job(job) => return self.gateway.send_for(caller, job, sandbox, wish, manner).await,
            Within::Project(place) => place.clone(),
            Within::Nothing => Place::Nowhere(None),
        };
        let errand = Errand { place, principal: caller.bound(), job: None, birth: None, sandbox, wish };
        self.gateway.send(Some(caller), &errand, None).await
    }

    /// For what should not be left half done because a client has gone.
    pub async fn see_through(self, wish: impl Into<Wish>) -> Result<Gathered> {
        let wish = wish.into();
        let task = tokio::spawn(async move { self.send(wish, Manner::Works).await?.gather().await });
        task.await.map_err(std::io::Error::other).doing(|| "carry out the request")?
    }

    /// Answers with the JSON that the errand prints.
    pub async fn change(self, wish: impl Into<Wish>) -> Result<Response> {
        typed("application/json", self.see_through(wish).await?.bytes)
    }

    pub async fn look(&self, wish: impl Into<Wish>) -> Result<Response> {
        typed("application/json", self.send(wish, Manner::Looks).await?.gather().await?.bytes)
    }

    pub async fn stream(&self, wish: impl Into<Wish>, media_type: &str) -> Result<Response> {
        typed(media_type, self.send(wish, Manner::Looks).await?.into_body().await?)
    }
}

/// What the body's own stream has failed with, where it has.
pub fn form_error(cause: multer::Error) -> Error {
    match cause {
        multer::Error::StreamReadFailed(cause) => cause.downcast::<Error>().map_or_else(usage, |error| *error),
        cause => usage(format!("in the form: {cause}")),
    }
}
