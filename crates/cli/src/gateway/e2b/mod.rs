//! E2B's API, as its SDKs use it. One of its sandboxes is one of our jobs.
//!
//! Its [`lifecycle`] takes a principal's token. All else is asked of "the sandbox itself", with that job's access token.

mod connect;
mod files;
mod lifecycle;
mod process;
mod watch;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_error::{Error, Result};
use serde_json::json;

use super::asked::Asked;
use super::door::{Caller, header};
use super::route::{Access, Route};
use super::store::Job;
use super::{Gateway, failure};

/// The one that E2B's programs run as. Here it stands for the sandbox's own.
const USUAL_USER: &str = "user";

/// What lives as long as a job's calls may.
#[derive(Default)]
pub struct Tables {
    processes: process::Table,
    watchers: watch::Table,
}

pub fn routes() -> Vec<Route> {
    let health = Route::new("GET /health", "health", "", async |_| nothing());
    let inside = [health].into_iter().chain(process::routes()).chain(files::routes()).chain(watch::routes());
    let outside = lifecycle::routes().into_iter().map(|route| route.open_to(Access::E2b));
    outside.chain(inside.map(|route| route.open_to(Access::InsideE2b))).map(|route| route.below("", "e2b_")).collect()
}

fn nothing() -> Result<Response> {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The SDKs know it by its last words.
fn gone() -> Error {
    Error::new("job_not_found", "the sandbox was not found", "it has been killed, or its timeout has passed")
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    let hint = "sandtree's docs/e2b.md lists what it has of E2B's API";
    Error::new("unsupported", format!("sandtree does not support {what}"), hint)
}

pub fn is_from_sdk(head: &Parts) -> bool {
    ["x-api-key", "e2b-sandbox-id", "x-access-token"].iter().any(|name| head.headers.contains_key(*name))
}

pub fn unsupported_route(head: &Parts) -> Error {
    unsupported(format_args!("{} {:.200}", head.method, head.uri.path()))
}

/// A wrong token is told of as a sandbox that does not exist.
pub fn enter(gateway: &Arc<Gateway>, head: &Parts) -> Result<(Caller, Job)> {
    let Some(id) = header(head, "e2b-sandbox-id") else { return Err(unsupported("requests with no E2b-Sandbox-Id")) };
    let holder = gateway.store.holder_of_access(id, header(head, "x-access-token").unwrap_or_default())?;
    let ((principal, hash), job) = holder.zip(gateway.store.job(id)?).ok_or_else(gone)?;
    gateway.activity(&job).and_then(|_| gateway.admit(principal, hash)).map(|caller| (caller, job))
}

/// `None` for the sandbox's own.
fn user(asked: &Asked) -> Result<Option<String>> {
    let basic =
        asked.header("authorization").and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
    let in_header = basic.map(|pair| String::from_utf8_lossy(&pair).split(':').next().unwrap_or_default().to_owned());
    let in_query = asked.query::<Vec<(String, String)>>()?.into_iter().find(|(key, _)| key == "username");
    Ok(in_header.or(in_query.map(|(_, name)| name)).filter(|name| name != USUAL_USER))
}

fn is_about_the_job(error: &Error) -> bool {
    error.code.starts_with("job_")
}

fn words(error: Error) -> String {
    let Error { message, hint, .. } = if is_about_the_job(&error) { gone() } else { failure::for_client(error) };
    format!("{message}; {hint}")
}

pub fn tell(path: &str, access: Access, error: Error) -> Response {
    if path.starts_with("/process.") || path.starts_with("/filesystem.") {
        return connect::tell(path, error);
    }
    let status = match failure::status_of(&error) {
        _ if is_about_the_job(&error) && access == Access::InsideE2b => StatusCode::BAD_GATEWAY,
        _ if is_about_the_job(&error) => StatusCode::NOT_FOUND,
        StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
        status => status,
    };
    failure::json(status, &json!({ "code": status.as_u16(), "message": words(error) }))
}
