//! The routes that are about the gateway and its machine.

use axum::response::Response;
use sandtree_error::Result;
use sandtree_runtime::tools::TOOLS;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{Object, command, typed_as};
use crate::gateway::asked::{Asked, ok, typed, usage};
use crate::gateway::openapi;
use crate::gateway::route::{Access, Route};
use crate::gateway::settings::USUAL_TEMPLATE;
use crate::gateway::store::Principal;

#[derive(Serialize, JsonSchema)]
struct Standing {
    #[serde(flatten)]
    principal: Principal,
    projects: Vec<String>,
    templates: Vec<String>,
    /// Whether it may merge a job into its project.
    may_merge: bool,
    /// In bytes.
    max_upload: u64,
}

pub fn routes() -> Vec<Route> {
    let for_operator = [
        Route::new("GET /v1/doctor", "doctor", "Try what sandboxes need on this machine", typed_as("doctor")),
        Route::new("GET /v1/images", "list_images", "List the images in the cache", typed_as("image ls")),
        Route::new(
            "DELETE /v1/images/{image}",
            "remove_image",
            "Remove an image, by the start of its id",
            remove_image,
        ),
        Route::new("POST /v1/templates/{template}/pull", "pull_template", "Fetch a template's image", pull),
    ];
    let for_all = [
        Route::new("GET /v1/health", "health", "Whether it can serve", health).open_to(Access::Anybody),
        Route::new("GET /v1/openapi.json", "openapi", "This document", document),
        Route::new("GET /v1/tools", "list_tools", "Describe the tools, as MCP does", tools),
    ];
    let objects = for_all.into_iter().chain(for_operator.map(|route| route.open_to(Access::Operator)));
    let others = [
        Route::new("GET /v1/whoami", "whoami", "The caller, its quotas, and what it is offered", whoami)
            .gives::<Standing>(),
        Route::new("GET /v1/metrics", "metrics", "Metrics for Prometheus", metrics)
            .open_to(Access::Operator)
            .gives_other("text/plain"),
    ];
    objects.map(Route::gives::<Object>).chain(others).collect()
}

async fn health(asked: Asked) -> Result<Response> {
    asked.gateway.store.check().and_then(|()| ok(&json!({ "status": "ok" })))
}

async fn document(asked: Asked) -> Result<Response> {
    ok(&openapi::document(&super::routes(&asked.gateway.settings)))
}

async fn tools(_: Asked) -> Result<Response> {
    ok(&json!({ "tools": Vec::from_iter(TOOLS.iter().map(crate::mcp::describe)) }))
}

async fn metrics(asked: Asked) -> Result<Response> {
    typed("text/plain; version=0.0.4", asked.gateway.tell_metrics()?)
}

async fn whoami(asked: Asked) -> Result<Response> {
    let (settings, principal) = (&asked.gateway.settings, asked.caller()?.principal.clone());
    let others = settings.templates.keys().filter(|name| *name != USUAL_TEMPLATE).cloned();
    ok(&Standing {
        may_merge: settings.allows_merge || principal.operator,
        principal,
        projects: settings.projects.keys().cloned().collect(),
        templates: [USUAL_TEMPLATE.into()].into_iter().chain(others).collect(),
        max_upload: settings.max_upload,
    })
}

async fn remove_image(asked: Asked) -> Result<Response> {
    let id = asked.part("image").to_owned();
    if !id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(usage("an image's id is hexadecimal"));
    }
    asked.change(command(["image", "rm", &id])).await
}

async fn pull(asked: Asked) -> Result<Response> {
    let image = asked.gateway.settings.image(asked.part("template"))?;
    asked.change(command(["image", "pull", &image.ok_or_else(|| usage("this template needs no image"))?])).await
}
