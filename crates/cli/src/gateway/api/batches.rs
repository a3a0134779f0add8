//! A project's batches. They run by themselves, whatever becomes of the gateway.

use axum::response::Response;
use sandtree_error::Result;
use sandtree_runtime::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Forced, Object, command, typed_as};
use crate::gateway::asked::{Asked, LINES, typed};
use crate::gateway::call;
use crate::gateway::errand::Printed;
use crate::gateway::jobs::Manner;
use crate::gateway::route::Route;

/// It has none of the keys that would go beyond the gateway's policy.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Task {
    command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// The tasks that it waits for, and starts from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    after: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Then {
    Keep,
    Branch,
    Merge,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewBatch {
    name: Option<String>,
    tasks: Vec<Task>,
    setup: Option<String>,
    check: Option<String>,
    then: Option<Then>,
    parallel: Option<u16>,
    retries: Option<u16>,
    /// In seconds, for each task.
    timeout: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Aborting {
    /// By default, all that have not ended.
    tasks: Option<Vec<String>>,
}

pub fn routes() -> Vec<Route> {
    let of_one = [
        Route::new("GET", "batch_status", "A line for each task", status).gives_other(LINES),
        Route::new("GET /tasks/{task}/output", "task_output", "A task's output, once it has ended", output)
            .gives_other("text/plain"),
        Route::new("POST /abort", "abort_batch", "End tasks", abort).takes::<Aborting>().gives_other(LINES),
        Route::new("DELETE", "remove_batch", "Drop it, with its sandboxes", remove).query::<Forced>().gives::<Object>(),
    ];
    let of_all = [
        Route::new("GET /batches", "list_batches", "List its batches", typed_as("batch ls")).gives::<Object>(),
        Route::new("POST /batches", "start_batch", "Start a batch", start)
            .takes::<NewBatch>()
            .gives::<Object>()
            .creates(),
    ];
    of_all.into_iter().chain(of_one.map(|route| route.below("/batches/{batch}", ""))).collect()
}

async fn start(mut asked: Asked) -> Result<Response> {
    let NewBatch { name, tasks, setup, check, then, parallel, retries, timeout } = asked.json().await?;
    let flags = [
        ("setup", setup),
        ("check", check),
        ("then", then.map(|then| ["keep", "branch", "merge"][then as usize].into())),
        ("parallel", parallel.map(|count| count.to_string())),
        ("retries", retries.map(|count| count.to_string())),
        ("timeout", timeout.map(|seconds| format!("{seconds}s"))),
    ];
    let flags = Vec::from_iter(flags.into_iter().filter_map(|(key, value)| Some(format!("--{key}={}", value?))));
    flags.iter().try_for_each(|flag| call::word(flag).map(drop))?;
    asked.names.insert("sandbox".into(), name.unwrap_or_else(|| format!("batch-{}", sandtree_files::random_hex(6))));
    asked.change(Printed::Batch(json!({ "task": tasks }).to_string(), flags)).await
}

async fn status(asked: Asked) -> Result<Response> {
    let name: Name = asked.part("batch").parse()?;
    asked.stream(command(["batch", "status", "--name", name.as_str()]), LINES).await
}

async fn output(asked: Asked) -> Result<Response> {
    let (batch, task): (Name, Name) = (asked.part("batch").parse()?, asked.part("task").parse()?);
    // With --json it gives a mistake as an error, and waits, but has no output.
    let words = ["batch", "attach", task.as_str(), "--name", batch.as_str()];
    asked.look(command(words)).await?;
    let link = asked.send(Printed::Command(words.map(Into::into).into()), Manner::Looks).await?;
    typed("text/plain", link.gather().await?.bytes)
}

async fn abort(asked: Asked) -> Result<Response> {
    let (Aborting { tasks }, name) = (asked.json().await?, asked.part("batch").parse::<Name>()?);
    tasks.iter().flatten().try_for_each(|task| task.parse::<Name>().map(drop))?;
    let which = tasks.unwrap_or(vec!["--all".into()]);
    let typed_words =
        command(["batch", "abort", "--name", name.as_str()].into_iter().chain(which.iter().map(String::as_str)));
    typed(LINES, asked.see_through(typed_words).await?.bytes)
}

async fn remove(asked: Asked) -> Result<Response> {
    let (Forced { force }, name) = (asked.query()?, asked.part("batch").parse::<Name>()?);
    asked.change(command(["batch", "rm", name.as_str()].into_iter().chain(force.then_some("--force")))).await
}
