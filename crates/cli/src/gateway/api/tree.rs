//! Making, listing and ending sandboxes, and their policy.

use axum::response::Response;
use sandtree_error::{Error, Result};
use sandtree_runtime::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Forced, Labels, Object, admit_labels, command, typed_as};
use crate::delegate::request::Order;
use crate::gateway::asked::{Asked, ok, usage};
use crate::gateway::errand::Printed;
use crate::gateway::route::{Access, Route};
use crate::gateway::store::Outcome;

const MAX_FORKS: usize = 256;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSandbox {
    pub name: String,
    /// Rules that narrow the gateway's, with the keys that a fork takes.
    #[serde(default)]
    pub policy: Object,
    #[serde(default)]
    pub labels: Labels,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewFork {
    /// In a job, each gets the job's id and a dot before it.
    pub names: Vec<String>,
    /// How many more get a name of their own. By default one, where no name is given.
    #[schemars(range(max = MAX_FORKS))]
    pub count: Option<usize>,
    /// Rules that narrow the parent's.
    pub policy: Object,
    /// The only paths that a merge will take from them.
    pub scope: Vec<String>,
    /// Start from the workspace as it was when this call ended.
    pub at: Option<u64>,
    /// With `at`: go on without the files whose contents were not kept.
    pub partial: bool,
    pub fresh_display: bool,
    pub accept_suspect: bool,
    pub labels: Labels,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Labelled {
    /// KEY or KEY=VALUE.
    label: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Hosts {
    /// HOST or HOST:PORT.
    #[schemars(length(min = 1, max = 256))]
    hosts: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Publishing {
    port: u16,
    /// By default a free one.
    #[serde(default)]
    host_port: u16,
    #[serde(default)]
    remove: bool,
}

pub fn routes() -> Vec<Route> {
    let verify = async |asked: Asked| asked.change(Printed::Verify).await;
    let policy = async |asked: Asked| asked.look(Printed::Policy).await;
    let all = [
        Route::new("POST /fork", "fork", "Give children all of its files", fork).takes::<NewFork>().creates(),
        Route::new("POST /stop", "stop", "End its processes and keep its files", stop),
        Route::new("DELETE", "discard", "Drop it", discard).query::<Forced>(),
        Route::new("GET /policy", "get_policy", "What is enforced for it", policy),
        Route::new("POST /policy/allow", "allow_hosts", "Let it reach more hosts", allow).takes::<Hosts>(),
        Route::new("POST /policy/deny", "deny_hosts", "Keep it and its descendants from hosts", deny).takes::<Hosts>(),
        Route::new("POST /policy/verify", "verify_policy", "Probe its confinement from inside", verify),
        Route::new("POST /publish", "publish", "Open a port of it on the host's loopback", publish)
            .takes::<Publishing>()
            .open_to(Access::Operator),
    ];
    all.map(Route::gives::<Object>).into()
}

pub fn routes_of_job() -> [Route; 1] {
    [Route::new("GET /sandboxes", "list_sandboxes", "List its sandboxes", list_job)
        .query::<Labelled>()
        .gives::<Vec<Object>>()]
}

pub fn routes_of_project() -> [Route; 3] {
    [
        Route::new("GET /sandboxes", "list_sandboxes", "List its sandboxes", list)
            .query::<Labelled>()
            .gives::<Vec<Object>>(),
        Route::new("POST /sandboxes", "create", "Create a sandbox", create)
            .takes::<NewSandbox>()
            .gives::<Object>()
            .creates(),
        Route::new("POST /gc", "gc", "Free what no sandbox uses", typed_as("gc")).gives::<Object>(),
    ]
}

async fn list_job(asked: Asked) -> Result<Response> {
    let ((Labelled { .. }, labels), job) = (asked.query_and("label")?, asked.job()?);
    if !job.is_started || job.outcome == Some(Outcome::Removed) {
        return ok(&[(); 0]);
    }
    asked.look(Order::List { labels }).await
}

async fn list(asked: Asked) -> Result<Response> {
    let (Labelled { .. }, labels) = asked.query_and("label")?;
    let flags = Vec::from_iter(labels.iter().map(|label| format!("--label={label}")));
    asked.look(command(["ls"].into_iter().chain(flags.iter().map(String::as_str)))).await
}

async fn create(mut asked: Asked) -> Result<Response> {
    let new: NewSandbox = asked.json().await?;
    admit_labels(&new.labels)?;
    asked.names.insert("sandbox".into(), new.name.clone());
    asked.change(Printed::Create(new)).await
}

async fn fork(asked: Asked) -> Result<Response> {
    let new: NewFork = asked.json().await?;
    admit_labels(&new.labels)?;
    if !(1..=MAX_FORKS).contains(&new.count.unwrap_or(new.names.is_empty().into()).saturating_add(new.names.len())) {
        return Err(usage(format!("one request makes 1 to {MAX_FORKS} forks")));
    }
    asked.change(Printed::Fork(new)).await
}

async fn stop(asked: Asked) -> Result<Response> {
    let name = Some(asked.sandbox()?);
    asked.change(Order::Stop { name }).await
}

/// A job's record would not know that its sandboxes have gone.
pub fn require_droppable(asked: &Asked, name: &Name) -> Result<()> {
    match asked.job() {
        Ok(job) if job.id == *name => Err(Error::new("usage", "a job's root goes with the job", "DELETE the job")),
        _ => Ok(()),
    }
}

async fn discard(asked: Asked) -> Result<Response> {
    let (Forced { force }, name) = (asked.query()?, asked.sandbox()?);
    require_droppable(&asked, &name)?;
    asked.change(Order::Discard { names: vec![name], force }).await
}

async fn hosts(asked: &Asked) -> Result<Vec<String>> {
    let Hosts { hosts } = asked.json().await?;
    Some(hosts).filter(|hosts| (1..=256).contains(&hosts.len())).ok_or_else(|| usage("name 1 to 256 hosts"))
}

async fn allow(asked: Asked) -> Result<Response> {
    let hosts = hosts(&asked).await?;
    asked.change(Printed::Allow(hosts)).await
}

async fn deny(asked: Asked) -> Result<Response> {
    let hosts = hosts(&asked).await?;
    asked.change(Printed::Deny(hosts)).await
}

async fn publish(asked: Asked) -> Result<Response> {
    let (Publishing { port, host_port, remove }, name) = (asked.json().await?, asked.sandbox()?);
    let ports = if remove { port.to_string() } else { format!("{host_port}:{port}") };
    asked.change(command(["publish", name.as_str(), &ports].into_iter().chain(remove.then_some("--remove")))).await
}
