//! Jobs: their making, their end, and what they leave.

use axum::response::Response;
use sandtree_error::{Context, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Forced, Labels, Object, admit_labels};
use crate::gateway::asked::{Asked, ok, usage};
use crate::gateway::errand::Place;
use crate::gateway::handler::saved;
use crate::gateway::route::Route;
use crate::gateway::settings::{NO_PROJECT, USUAL_TEMPLATE};
use crate::gateway::store::{Job, Keep, Outcome, Reason, Spec, State, rfc3339};

const USUAL_TTL: u64 = 3600;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct NewJob {
    /// One of the operator's, or `none`. It may be left out where the operator offers at most one.
    project: Option<String>,
    template: Option<String>,
    labels: Labels,
    /// Rules that narrow the operator's, with the keys that a fork takes.
    policy: Object,
    /// Seconds until it expires. By default an hour.
    #[schemars(range(min = 1))]
    ttl: Option<u64>,
    /// By default `unmerged_work` with a project, and otherwise `nothing`.
    keep: Option<Keep>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Changing {
    /// Seconds from now.
    #[schemars(range(min = 1))]
    ttl: Option<u64>,
    keep: Option<Keep>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Filter {
    /// KEY or KEY=VALUE.
    label: Vec<String>,
    state: Option<State>,
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Job")]
struct Shown {
    /// Also the name of its root sandbox.
    id: String,
    owner: String,
    project: String,
    template: String,
    labels: Labels,
    keep: Keep,
    state: State,
    /// Whether its sandbox has been made.
    started: bool,
    created: String,
    expires: Option<String>,
    ended: Option<String>,
    reason: Option<Reason>,
    outcome: Option<Outcome>,
    /// Why its clean-up has failed. That is tried again.
    #[schemars(with = "Option<Object>")]
    error: Option<Error>,
}

#[derive(Serialize, JsonSchema)]
struct Page {
    jobs: Vec<Shown>,
    next: Option<String>,
}

impl From<Job> for Shown {
    fn from(job: Job) -> Self {
        let Job {
            id, owner, spec, state, is_started: started, created, expires, ended, reason, outcome, error, ..
        } = job;
        let Spec { project, template, labels, keep, .. } = spec;
        let (id, created, expires, ended) =
            (id.to_string(), rfc3339(created), expires.map(rfc3339), ended.map(rfc3339));
        Self {
            id,
            owner,
            project,
            template,
            labels,
            keep,
            state,
            started,
            created,
            expires,
            ended,
            reason,
            outcome,
            error,
        }
    }
}

pub fn routes() -> Vec<Route> {
    let of_one = [
        Route::new("GET", "get_job", "Show a job", get).gives::<Shown>(),
        Route::new("PATCH", "change_job", "Change its expiry, or what it keeps", change)
            .takes::<Changing>()
            .gives::<Shown>(),
        Route::new("DELETE", "end_job", "End a job once its calls have ended", end).query::<Forced>().gives::<Shown>(),
        Route::new("POST /cancel", "cancel_job", "End a job and its calls now", cancel)
            .query::<Forced>()
            .gives::<Shown>(),
        Route::new("GET /events", "job_events", "The steps of a job's life", events).gives::<Object>(),
        Route::new("GET /artifacts", "list_saved", "List the artifacts that its end has saved", list_saved)
            .gives::<Object>(),
        Route::new("GET /artifacts/{digest}", "get_saved", "Get one of those", get_saved).gives_other("*/*"),
    ];
    let about = "Create a job; its sandbox starts on first use";
    let of_all = [
        Route::new("POST /v1/jobs", "create_job", about, create).takes::<NewJob>().gives::<Shown>().creates(),
        Route::new("GET /v1/jobs", "list_jobs", "List jobs, newest first", list).query::<Filter>().gives::<Page>(),
    ];
    of_all.into_iter().chain(of_one.map(|route| route.below("/v1/jobs/{job}", ""))).collect()
}

async fn create(asked: Asked) -> Result<Response> {
    let NewJob { project, template, labels, policy, ttl, keep } = asked.json().await?;
    let (settings, caller) = (&asked.gateway.settings, asked.caller()?);
    admit_labels(&labels)?;
    let project = match (project, &Vec::from_iter(settings.projects.keys().filter(|name| *name != NO_PROJECT))[..]) {
        (Some(project), _) => project,
        (None, []) => NO_PROJECT.into(),
        (None, &[only]) => only.clone(),
        (None, _) => return Err(usage("name a project; GET /v1/whoami lists them")),
    };
    let (place, template) = (settings.project(&project)?.place.clone(), template.unwrap_or(USUAL_TEMPLATE.into()));
    let keep = keep.unwrap_or(if let Place::Project(_) = place { Keep::UnmergedWork } else { Keep::Nothing });
    let ttl = ttl.or(settings.owner.is_none().then_some(USUAL_TTL.min(caller.principal.quota.max_ttl)));
    let spec = Spec { project, place, image: settings.image(&template)?, template, labels, policy, ttl, keep };
    let job = asked.gateway.create_job(caller, spec, asked.header("idempotency-key")).await?;
    ok(&Shown::from(job))
}

async fn list(asked: Asked) -> Result<Response> {
    let (Filter { state, limit, after, .. }, labels) = asked.query_and("label")?;
    let fits = |job: &Job| {
        state.is_none_or(|state| state == job.state)
            && labels.iter().all(|it| crate::listing::has_label(&job.spec.labels, it))
    };
    let (jobs, next) = asked.gateway.page_of_jobs(asked.caller()?.bound().as_deref(), after.as_deref(), limit, fits)?;
    ok(&Page { jobs: jobs.into_iter().map(Into::into).collect(), next })
}

async fn get(asked: Asked) -> Result<Response> {
    ok(&Shown::from(asked.job()?.clone()))
}

async fn change(asked: Asked) -> Result<Response> {
    let (Changing { ttl, keep }, gateway, job) = (asked.json().await?, &asked.gateway, asked.job()?);
    gateway.activity(job)?;
    ttl.map(|ttl| gateway.prolong(asked.caller()?, job, ttl)).transpose()?;
    let set_keep = |job: &mut Job| {
        job.spec.keep = keep.unwrap_or(job.spec.keep);
        None
    };
    ok(&Shown::from(gateway.store.change_job(job, set_keep)?))
}

async fn end_for(asked: Asked, reason: Reason) -> Result<Response> {
    let Forced { force } = asked.query()?;
    let job = asked.gateway.end(asked.job()?, reason, force).await?;
    job.error.clone().map_or_else(|| ok(&Shown::from(job)), Err)
}

async fn end(asked: Asked) -> Result<Response> {
    end_for(asked, Reason::Finished).await
}

async fn cancel(asked: Asked) -> Result<Response> {
    end_for(asked, Reason::Cancelled).await
}

async fn events(asked: Asked) -> Result<Response> {
    ok(&json!({ "events": asked.gateway.store.events(asked.job()?)? }))
}

async fn list_saved(asked: Asked) -> Result<Response> {
    ok(&saved::list(&saved::folder(&asked.gateway.settings, &asked.job()?.id))?)
}

async fn get_saved(asked: Asked) -> Result<Response> {
    let folder = saved::folder(&asked.gateway.settings, &asked.job()?.id);
    let mut all = saved::list(&folder)?.artifacts.into_iter().map(|saved| saved.artifact);
    let missing = || Error::new("artifact_not_found", "the job has saved no artifact with this digest", "list them");
    let artifact = all.find(|artifact| artifact.digest.to_string() == asked.part("digest")).ok_or_else(missing)?;
    let read = tokio::task::spawn_blocking(move || std::fs::read(folder.join(artifact.digest.to_string()))).await;
    super::record::attachment(
        &artifact.mime,
        read.map_err(std::io::Error::other).flatten().doing(|| "read the artifact")?,
    )
}
