//! Creating, finding and killing sandboxes. What a request asks for and would not get is refused.

use std::collections::BTreeMap;

use axum::http::HeaderValue;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use sandtree_error::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{gone, nothing, unsupported};
use crate::gateway::api::admit_labels;
use crate::gateway::asked::{Asked, ok, usage};
use crate::gateway::door::{token_in, unauthorized};
use crate::gateway::errand::Place;
use crate::gateway::route::Route;
use crate::gateway::settings::{NO_PROJECT, USUAL_TEMPLATE};
use crate::gateway::store::{Job, Keep, Reason, Spec, State, access_to, now, rfc3339};

/// The SDKs take it to say what they may ask for.
const ENVD_VERSION: &str = "0.5.7";

const USUAL_TIMEOUT: u64 = 300;

const EVERYWHERE: &str = "0.0.0.0/0";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct New {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<Map<String, Value>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    has_internet: Option<bool>,
    network: Option<Network>,
    /// Every sandbox is.
    #[serde(rename = "secure")]
    _is_secure: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
struct Timeout {
    timeout: Option<u64>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Filter {
    metadata: String,
    template: Option<String>,
    limit: Option<usize>,
    next_token: Option<String>,
    order: Option<String>,
}

pub fn routes() -> Vec<Route> {
    let in_both = |version| {
        let routes = [
            Route::new("POST /sandboxes", "create", "", create).creates(),
            Route::new("GET /sandboxes", "list", "", list),
            Route::new("POST /sandboxes/{job}/connect", "connect", "", connect),
        ];
        routes.map(|route| route.below(version, ""))
    };
    let others = [
        Route::new("GET /sandboxes/{job}", "get", "", async |asked: Asked| ok(&describe(own(&asked)?))),
        Route::new("DELETE /sandboxes/{job}", "kill", "", kill),
        Route::new("POST /sandboxes/{job}/timeout", "timeout", "", set_timeout),
    ];
    ["", "/v2"].into_iter().flat_map(in_both).chain(others).collect()
}

fn asks_nothing(value: &Value) -> bool {
    match value {
        Value::Object(parts) => parts.values().all(asks_nothing),
        Value::Array(parts) => parts.is_empty(),
        value => value.is_null() || *value == false,
    }
}

fn refuse(others: &Map<String, Value>) -> Result<()> {
    let wished = others.iter().find(|(_, value)| !asks_nothing(value));
    wished.map_or(Ok(()), |(key, _)| Err(unsupported(format_args!("the option {key:.60}"))))
}

impl New {
    fn policy(&mut self) -> Result<Map<String, Value>> {
        let Network { allow_out, deny_out, others } = self.network.take().unwrap_or_default();
        refuse(&self.others).and_then(|()| refuse(&others))?;
        let (all, denied): (Vec<_>, Vec<_>) = deny_out.into_iter().flatten().partition(|host| host == EVERYWHERE);
        let is_closed = !all.is_empty() || self.has_internet == Some(false);
        // A secret or a login opens its own host.
        let withdrawn = is_closed.then(|| json!([]));
        let rules = [
            ("secret", withdrawn.clone()),
            ("ssh_agent", withdrawn),
            ("env", self.env_vars.take().filter(|all| !all.is_empty()).map(Value::from)),
            ("cpus", self.cpu_count.map(Value::from)),
            ("memory", self.memory.map(|size| format!("{size}M").into())),
            ("allow_host", allow_out.or(is_closed.then(Vec::new)).map(Value::from)),
            ("deny_host", (!denied.is_empty()).then(|| denied.into())),
        ];
        Ok(rules.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
    }
}

/// The SDKs want every field. A size of 0 is the operator's.
fn describe(job: &Job) -> Value {
    let (spec, end) = (&job.spec, rfc3339(job.expires.unwrap_or(i64::from(u32::MAX) * 1000)));
    let memory = spec.policy.get("memory").and_then(|size| size.as_str()?.strip_suffix('M')?.parse::<u32>().ok());
    json!({
        "sandboxID": job.id, "templateID": spec.template, "alias": spec.template, "clientID": "sandtree",
        "envdVersion": ENVD_VERSION, "state": "running", "metadata": spec.labels,
        "startedAt": rfc3339(job.created), "endAt": end, "expiresAt": end, "pausedRetentionSeconds": 0,
        "cpuCount": spec.policy.get("cpus").and_then(Value::as_u64).unwrap_or(0), "memoryMB": memory.unwrap_or(0),
        "diskSizeMB": 0,
    })
}

/// Here an operator too has only its own, and one that has ended does not exist.
fn own(asked: &Asked) -> Result<&Job> {
    let (job, caller) = (asked.job()?, asked.caller()?);
    if job.owner == caller.principal.name && job.state == State::Running { Ok(job) } else { Err(gone()) }
}

fn with_access(asked: &Asked, job: &Job) -> Result<Response> {
    let access = access_to(job.id.as_str(), token_in(&asked.head).ok_or_else(unauthorized)?);
    asked.gateway.store.grant_access(job.id.as_str(), &access)?;
    let mut described = describe(job);
    described["envdAccessToken"] = access.into();
    ok(&described)
}

async fn create(asked: Asked) -> Result<Response> {
    token_in(&asked.head).ok_or_else(unauthorized)?;
    let (mut new, settings) = (asked.json::<New>().await?, &asked.gateway.settings);
    let (policy, labels) = (new.policy()?, new.metadata.unwrap_or_default());
    admit_labels(&labels)?;
    let template = new.template.unwrap_or(USUAL_TEMPLATE.into());
    let (project, place, image) = match (settings.image(&template), settings.project(&template)) {
        (Err(_), Ok(offer)) => (template.clone(), offer.place.clone(), settings.image(USUAL_TEMPLATE)?),
        (image, _) => (NO_PROJECT.into(), settings.project(NO_PROJECT).map(|_| Place::Home)?, image?),
    };
    let keep = if let Place::Project(_) = place { Keep::UnmergedWork } else { Keep::Nothing };
    let spec = Spec { project, place, template, image, labels, policy, ttl: new.timeout.or(Some(USUAL_TIMEOUT)), keep };
    with_access(&asked, &asked.gateway.create_job(asked.caller()?, spec, asked.header("idempotency-key")).await?)
}

/// It never shortens a sandbox's life.
async fn connect(asked: Asked) -> Result<Response> {
    let (job, Timeout { timeout, mut others }) = (own(&asked)?, asked.json().await?);
    others.remove("memory");
    refuse(&others)?;
    let is_longer = |ttl: &u64| job.expires.is_some_and(|end| (end - now()).max(0) as u64 / 1000 < *ttl);
    let prolonged =
        timeout.filter(is_longer).map(|ttl| asked.gateway.prolong(asked.caller()?, job, ttl)).transpose()?;
    with_access(&asked, prolonged.as_ref().unwrap_or(job))
}

async fn set_timeout(asked: Asked) -> Result<Response> {
    let (job, Timeout { timeout, .. }) = (own(&asked)?, asked.json().await?);
    let timeout = timeout.ok_or_else(|| usage("there is no timeout"))?;
    asked.gateway.prolong(asked.caller()?, job, timeout.max(1)).and_then(|_| nothing())
}

async fn kill(asked: Asked) -> Result<Response> {
    asked.gateway.end(own(&asked)?, Reason::Cancelled, false).await?.error.map_or_else(nothing, Err)
}

async fn list(asked: Asked) -> Result<Response> {
    let (Filter { metadata, template, limit, next_token, order }, states) = asked.query_and("state")?;
    if order.is_some_and(|order| order != "desc") {
        return Err(unsupported("a list that has the oldest first"));
    }
    let wanted: Vec<(String, String)> = serde_urlencoded::from_str(&metadata).map_err(usage)?;
    // The SDKs escape each key and value once more than a query needs.
    let plain = |text: &String| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let wanted = Vec::from_iter(wanted.iter().map(|(key, value)| (plain(key), plain(value))));
    let wants_running = states.is_empty() || states.iter().any(|state| state.contains("running"));
    let fits = |job: &Job| {
        let has_labels = wanted.iter().all(|(key, value)| job.spec.labels.get(key) == Some(value));
        let has_template = template.as_ref().is_none_or(|name| *name == job.spec.template);
        wants_running && job.state == State::Running && has_labels && has_template
    };
    let owner = Some(asked.caller()?.principal.name.as_str());
    let (jobs, next) = asked.gateway.page_of_jobs(owner, next_token.as_deref(), limit, fits)?;
    let mut response = ok(&Vec::from_iter(jobs.iter().map(describe)))?;
    if let Some(next) = next.and_then(|id| HeaderValue::try_from(id).ok()) {
        response.headers_mut().insert("x-next-token", next);
    }
    Ok(response)
}
