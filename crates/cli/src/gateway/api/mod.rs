//! sandtree's own API. Its routes and fields are a public interface: none is ever renamed or removed.
//!
//! The routes of a sandbox exist twice: below a job, for its owner, and below a project, for the operator.

mod batches;
mod exec;
mod files;
mod jobs;
pub mod mcp;
mod record;
mod review;
mod service;
mod tools;
mod tree;

use std::collections::BTreeMap;

use axum::response::Response;
pub use exec::piece_of_output;
pub use record::NewRequest;
use sandtree_error::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
pub use tree::{NewFork, NewSandbox};

use super::asked::{Asked, usage};
use super::errand::Printed;
use super::route::Route;
use super::settings::Settings;

/// What a command prints with `--json`, as docs/commands.md has it; or the keys of a policy.
type Object = Map<String, Value>;

type Labels = BTreeMap<String, String>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Forced {
    /// Drop unmerged work too.
    force: bool,
}

pub fn routes(settings: &Settings) -> Vec<Route> {
    let of_one =
        || [tree::routes(), exec::routes(), files::routes(), review::routes(), record::routes(), tools::routes()];
    let of_one = || of_one().into_iter().flatten().map(|route| route.below("/sandboxes/{sandbox}", ""));
    let of_project =
        of_one().chain(tree::routes_of_project()).chain(review::routes_of_project()).chain(batches::routes());
    let of_job = of_one().chain(tree::routes_of_job()).chain(mcp::routes());
    let of_jobs = jobs::routes().into_iter().chain(of_job.map(|route| route.below("/v1/jobs/{job}", "")));
    let of_projects = of_project.map(|route| route.below("/v1/projects/{project}", "project_"));
    service::routes().into_iter().chain(of_jobs.filter(|_| settings.has_jobs)).chain(of_projects).collect()
}

pub fn admit_labels(labels: &Labels) -> Result<()> {
    let fits =
        |(key, value): (&String, &String)| (1..=256).contains(&key.len()) && !key.contains('=') && value.len() <= 4096;
    if labels.len() > 64 || !labels.iter().all(fits) {
        return Err(usage("there can be 64 labels, each with a key of 1 to 256 bytes and no =, and a value of 4096"));
    }
    match labels.keys().find(|key| key.starts_with("sandtree.")) {
        Some(own) => Err(usage(format!("the label {own} is sandtree's own"))),
        None => Ok(()),
    }
}

/// As the operator would type it. No word of a client's may be taken for a flag.
fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> Printed {
    Printed::Command(words.into_iter().chain(["--json"]).map(Into::into).collect())
}

/// For a route that has no argument.
fn typed_as(words: &'static str) -> impl Fn(Asked) -> futures_util::future::BoxFuture<'static, Result<Response>> {
    move |asked| Box::pin(asked.change(command(words.split(' '))))
}
