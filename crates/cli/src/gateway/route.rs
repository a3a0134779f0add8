//! Routes as data. The router, the checks of who may use each, and the OpenAPI document all come from one table.
//!
//! A route that names a job or a project is given it only after the caller's right to it has been checked, here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Version, header};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use futures_util::future::BoxFuture;
use sandtree_error::{Error, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use tokio::time::timeout;

use super::asked::{Asked, Unread, Within};
use super::door::Caller;
use super::{Gateway, api, console, e2b, failure, locked};

pub type Shape = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It tells nothing of any sandbox.
    Anybody,
    Principal,
    Operator,
    /// As `Principal`, with errors as E2B's SDKs read them.
    E2b,
    /// By one job's access token.
    InsideE2b,
}

#[derive(Clone, Copy)]
pub enum Content {
    Json(Shape),
    /// Of this media type.
    Other(&'static str),
}

#[derive(Clone)]
pub struct Route {
    pub method: Method,
    pub path: String,
    /// Its name in the OpenAPI document and in the metrics.
    pub id: String,
    pub about: &'static str,
    pub access: Access,
    pub query: Option<Shape>,
    pub takes: Vec<Content>,
    pub gives: Vec<Content>,
    pub status: StatusCode,
    serve: Arc<dyn Fn(Asked) -> BoxFuture<'static, Result<Response>> + Send + Sync>,
}

impl Route {
    /// `line` is a method and a path.
    pub fn new<F>(line: &str, id: &str, about: &'static str, serve: impl Fn(Asked) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let (method, path) = line.split_once(' ').unwrap_or((line, ""));
        Self {
            method: method.parse().unwrap_or_default(),
            path: path.into(),
            id: id.into(),
            about,
            access: Access::Principal,
            query: None,
            takes: Vec::new(),
            gives: Vec::new(),
            status: StatusCode::OK,
            serve: Arc::new(move |asked| Box::pin(serve(asked))),
        }
    }

    pub fn open_to(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn takes<T: JsonSchema>(mut self) -> Self {
        self.takes.push(Content::Json(SchemaGenerator::subschema_for::<T>));
        self
    }

    pub fn takes_other(mut self, media_type: &'static str) -> Self {
        self.takes.push(Content::Other(media_type));
        self
    }

    pub fn gives<T: JsonSchema>(mut self) -> Self {
        self.gives.push(Content::Json(SchemaGenerator::subschema_for::<T>));
        self
    }

    pub fn gives_other(mut self, media_type: &'static str) -> Self {
        self.gives.push(Content::Other(media_type));
        self
    }

    pub fn creates(self) -> Self {
        Self { status: StatusCode::CREATED, ..self }
    }

    pub fn below(self, path: &str, id: &str) -> Self {
        Self { path: format!("{path}{}", self.path), id: format!("{id}{}", self.id), ..self }
    }

    async fn answer(&self, gateway: Arc<Gateway>, mut head: Parts, body: Unread) -> Result<Response> {
        gateway.check_site(&head)?;
        let found = RawPathParams::from_request_parts(&mut head, &()).await.ok();
        let names = BTreeMap::from_iter(found.iter().flatten().map(|(key, value)| (key.to_owned(), value.to_owned())));
        let (caller, within) = match self.access {
            Access::Anybody => (None, Within::Nothing),
            Access::InsideE2b => {
                e2b::enter(&gateway, &head).map(|(caller, job)| (Some(caller), Within::Job(job.into())))?
            }
            _ => {
                let caller = gateway.identify(&head)?;
                let within = self.find(&gateway, &caller, &names)?;
                (Some(caller), within)
            }
        };
        let mut response = (self.serve)(Asked { gateway, caller, within, names, head, body }).await?;
        if response.status() == StatusCode::OK {
            *response.status_mut() = self.status;
        }
        Ok(response)
    }

    /// Another principal's job is told of exactly as one that does not exist.
    fn find(&self, gateway: &Gateway, caller: &Caller, names: &BTreeMap<String, String>) -> Result<Within> {
        let (principal, name) = (&caller.principal, |key| names.get(key).map_or("", String::as_str));
        if (self.access == Access::Operator || self.path.contains("{project}")) && !principal.operator {
            return Err(Error::new(
                "operator_only",
                "only the operator may do this",
                "a principal works in its own jobs",
            ));
        }
        if self.path.contains("{job}") {
            let job = gateway.store.job(name("job"))?.filter(|job| principal.operator || job.owner == principal.name);
            let missing = || Error::new("job_not_found", "you have no such job", "GET /v1/jobs lists yours");
            return job.map(|job| Within::Job(job.into())).ok_or_else(missing);
        }
        match self.path.contains("{project}") {
            true => gateway.settings.project(name("project")).map(|offer| Within::Project(offer.place.clone())),
            false => Ok(Within::Nothing),
        }
    }
}

/// Nothing that a sandbox wrote is ever taken for a page, whoever is led to open it.
fn guard(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'; sandbox"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A connection on which a body is left unread is closed, and a client that is not told would send its next request there.
async fn see_off(version: Version, unread: Body, mut response: Response) -> Response {
    let (most, patience) = (1 << 20, Duration::from_secs(2));
    let is_refused = response.status() == StatusCode::PAYLOAD_TOO_LARGE || unread.size_hint().lower() > most as u64;
    let is_read = !is_refused && matches!(timeout(patience, axum::body::to_bytes(unread, most)).await, Ok(Ok(_)));
    if !is_read && version == Version::HTTP_11 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn unrouted(gateway: &Gateway, head: &Parts, error: Error) -> Response {
    let error = gateway.check_site(head).err().unwrap_or(error);
    let is_e2bs = !head.uri.path().starts_with("/v1/") && error.code != "host_refused" && e2b::is_from_sdk(head);
    guard(if is_e2bs {
        e2b::tell(head.uri.path(), Access::E2b, e2b::unsupported_route(head))
    } else {
        failure::tell(error)
    })
}

pub fn router(gateway: &Arc<Gateway>) -> Router {
    let of_jobs = gateway.settings.has_jobs.then(e2b::routes).into_iter().flatten();
    let mut router = Router::new();
    for route in api::routes(&gateway.settings).into_iter().chain(of_jobs).chain(console::routes()) {
        let (path, filter) = (route.path.clone(), MethodFilter::try_from(route.method.clone()));
        let (gateway, route) = (gateway.clone(), Arc::new(route));
        let serve = async move |request: Request| {
            let ((head, body), began) = (request.into_parts(), Instant::now());
            let (version, body) = (head.version, Unread::new(Some(body).into()));
            let answer = route.answer(gateway.clone(), head, body.clone()).await;
            let response = answer.unwrap_or_else(|error| match route.access {
                Access::E2b | Access::InsideE2b => e2b::tell(&route.path, route.access, error),
                _ => failure::tell(error),
            });
            gateway.metrics.count_request(&route.id, response.status().as_u16(), began.elapsed());
            let unread = locked(&body).take();
            guard(see_off(version, unread.unwrap_or_default(), response).await)
        };
        router = router.route(&path, on(filter.unwrap_or(MethodFilter::GET), serve));
    }
    let refuse = |code, message| {
        let (gateway, error) = (gateway.clone(), Error::new(code, message, "/v1/openapi.json describes the routes"));
        async move |head: Parts, body| see_off(head.version, body, unrouted(&gateway, &head, error)).await
    };
    router
        .method_not_allowed_fallback(refuse("method_not_allowed", "this route has no such method"))
        .fallback(refuse("route_not_found", "there is no such route"))
}
