//! An error as an answer: its status, and a way out that an HTTP client can take.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use sandtree_error::Error;
use serde::Serialize;
use serde_json::json;

/// Any other is a request that was understood and cannot be met.
#[rustfmt::skip]
const STATUSES: &[(u16, &[&str])] = &[
    (400, &["usage", "name_invalid", "request_invalid"]),
    (401, &["unauthorized"]),
    (403, &[
        "host_refused", "origin_refused", "operator_only", "merge_not_allowed", "not_delegated", "policy_wider",
        "policy_above_ceiling", "permission_denied", "read_only",
    ]),
    (405, &["method_not_allowed"]),
    (409, &[
        "job_cancelled", "job_expired", "job_ended", "idempotency_conflict", "sandbox_exists", "batch_exists",
        "file_exists", "unmerged_work", "diff_changed", "sandbox_lost", "sandbox_expired", "batch_running",
    ]),
    (413, &["request_too_large"]),
    (429, &["too_many_requests", "too_many_calls", "too_many_jobs", "fork_too_many"]),
    (500, &["gateway_store", "handler_lost"]),
    (501, &["unsupported"]),
    (503, &["too_many_files"]),
    (507, &["disk_full"]),
];

/// The usual hints name commands, which a client cannot run.
const HINTS: &[(&str, &str)] = &[
    ("sandbox_not_found", "GET .../sandboxes lists them"),
    ("sandbox_exists", "choose another name, or leave it out"),
    ("unmerged_work", "merge it, or add force=true to drop it"),
    ("call_not_found", "the sandbox's events list its calls"),
    ("display_used", "set fresh_display to give the fork an empty one"),
    ("not_restorable", "set partial to go on without these"),
    ("no_project", "get its changes as a patch, or its files one by one"),
    ("cwd_missing", "give as cwd a folder that exists in the sandbox"),
];

/// A request's policy is checked as that of a fork which a sandbox asks for.
const PHRASES: &[(&str, &str)] = &[
    ("child \"job\"", "the job"),
    (" (the command line)", ""),
    ("a fork cannot be given", "a request's policy cannot have"),
    ("is not available inside a sandbox", "is the operator's to give"),
    ("struct Window", "rows and columns"),
];

pub fn status_of(error: &Error) -> StatusCode {
    let listed = STATUSES.iter().find(|(_, codes)| codes.contains(&&*error.code)).map(|(status, _)| *status);
    let status = listed.unwrap_or(if error.code.ends_with("not_found") { 404 } else { 422 });
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

pub fn for_client(mut error: Error) -> Error {
    HINTS.iter().filter(|(code, _)| *code == error.code).for_each(|(_, hint)| error.hint = hint.to_string());
    PHRASES.iter().for_each(|(usual, own)| error.message = error.message.replace(usual, own));
    error
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let mut response = (status, [(header::CONTENT_TYPE, "application/json")], json!(value).to_string()).into_response();
    let extra = match status {
        StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        _ => None,
    };
    response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn tell(error: Error) -> Response {
    json(status_of(&error), &json!({ "error": for_client(error) }))
}
