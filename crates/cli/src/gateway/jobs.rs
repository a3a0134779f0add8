//! A job's life: its calls are admitted only while it runs, and its end waits for them before it cleans up.
//!
//! Each step is recorded before it is taken, so a gateway that is started again goes on where the last one stopped.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandtree_error::{Context, Error, Result};
use sandtree_protocol::Event;
use sandtree_runtime::Name;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::asked::usage;
use super::door::Caller;
use super::errand::{Errand, Place, Printed, Wish};
use super::handler::saved;
use super::link::Link;
use super::store::{Job, Keep, Outcome, Reason, Spec, State, now};
use super::{Gateway, api, e2b, locked};
use crate::output::say;

const TICK: Duration = Duration::from_millis(200);
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// How long the record and the artifacts of a job that has ended are kept, as its logs are.
const RETENTION: i64 = 30 * 24 * 3_600_000;

/// What a request is to its job's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// An orderly end waits for it.
    Works,
    /// Any end interrupts it.
    Lingers,
    /// It changes nothing, and may come after the end.
    Looks,
}

/// What the gateway holds for a job until that has been cleaned up.
#[derive(Default)]
pub struct Activity {
    closed: CancellationToken,
    interrupted: CancellationToken,
    handlers: TaskTracker,
    cleaning: tokio::sync::Mutex<()>,
    pub mcp: api::mcp::Calls,
    pub e2b: e2b::Tables,
}

#[derive(Default)]
pub struct Active(Mutex<HashMap<String, Arc<Activity>>>);

fn over(job: &Job) -> Error {
    let (code, how) = match job.reason {
        Some(Reason::Cancelled) => ("job_cancelled", "was cancelled"),
        Some(Reason::Expired) => ("job_expired", "has expired"),
        _ => ("job_ended", "has ended"),
    };
    Error::new(
        code,
        format!("{} {how}", job.id),
        "that is final; its events, artifacts and patch can still be read, and the operator merges what it has kept",
    )
}

impl Gateway {
    fn refreshed(&self, job: &Job) -> Result<Job> {
        self.store.job(job.id.as_str())?.ok_or_else(|| over(job))
    }

    fn activity_of(&self, job: &Job) -> Arc<Activity> {
        locked(&self.jobs.0).entry(job.id.to_string()).or_default().clone()
    }

    /// Fails unless the job runs.
    pub fn activity(&self, job: &Job) -> Result<Arc<Activity>> {
        let job = self.refreshed(job)?;
        if job.state == State::Running { Ok(self.activity_of(&job)) } else { Err(over(&job)) }
    }

    /// Gives the link once the handler has accepted the errand.
    pub async fn send(
        self: &Arc<Self>,
        caller: Option<&Caller>,
        errand: &Errand,
        bond: Option<(&Job, Arc<Activity>, Manner)>,
    ) -> Result<Link> {
        let turn = caller.map(|caller| caller.take_turn(errand.wish.ends_calls())).transpose()?;
        let revoked = caller.map(Caller::revoked);
        let tracked = bond.as_ref().map(|(_, activity, _)| activity.handlers.token());
        let bond = bond.map(|(job, activity, manner)| (self.clone(), job.clone(), activity, manner));
        let interrupted = async move {
            let ended = async {
                let (gateway, job, activity, manner) = bond?;
                if manner == Manner::Works { &activity.interrupted } else { &activity.closed }.cancelled().await;
                Some(gateway.refreshed(&job).map_or_else(|error| error, |job| over(&job)))
            };
            tokio::select! {
                Some(error) = ended => error,
                Some(error) = async { Some(revoked?.await) } => error,
                else => std::future::pending().await,
            }
        };
        let socket = self.zygote.hire().doing(|| "start a process for the request")?;
        let mut link = Link::new(socket, errand, interrupted, (turn, tracked, self.metrics.handler()));
        while link.next().await? != Event::Accepted {}
        Ok(link)
    }

    /// The same for a sandbox of a job, whose root is made if need be.
    pub async fn send_for(
        self: &Arc<Self>,
        caller: &Caller,
        job: &Job,
        on: Name,
        wish: Wish,
        manner: Manner,
    ) -> Result<Link> {
        // Nothing is awaited between this look and the tracking of the handler, so no end can come between them.
        let job = self.refreshed(job)?;
        let is_unborn = !job.is_started && job.state == State::Running;
        let activity = (manner != Manner::Looks || is_unborn).then(|| self.activity(&job)).transpose()?;
        if !caller.principal.operator {
            // The operator may have taken the project off the list since.
            let offered = &self.settings.project(&job.spec.project)?.place;
            if matches!(offered, Place::Project(_)) && *offered != job.spec.place {
                return Err(Error::new("project_not_found", "the job's project is no longer served", "end the job"));
            }
        }
        let (place, birth) = (job.spec.place.clone(), is_unborn.then(|| job.spec.clone()));
        let errand = Errand { place, principal: caller.bound(), job: Some(job.id.clone()), birth, sandbox: on, wish };
        let link = self.send(Some(caller), &errand, activity.map(|activity| (&job, activity, manner))).await?;
        if is_unborn {
            let start =
                |job: &mut Job| (!std::mem::replace(&mut job.is_started, true)).then(|| json!({ "event": "started" }));
            self.store.change_job(&job, start)?;
        }
        Ok(link)
    }

    /// Its owner is on record before anything of it exists.
    pub async fn create_job(self: &Arc<Self>, caller: &Caller, spec: Spec, key: Option<&str>) -> Result<Job> {
        if key.is_some_and(|key| key.is_empty() || key.len() > 255) {
            return Err(usage("an Idempotency-Key has 1 to 255 bytes"));
        }
        spec.ttl.into_iter().try_for_each(|ttl| caller.admit_ttl(ttl))?;
        if !spec.policy.is_empty() {
            let (place, wish) = (spec.place.clone(), Wish::Rehearse(spec.clone().into()));
            let errand =
                Errand { place, principal: caller.bound(), job: None, birth: None, sandbox: "job".parse()?, wish };
            self.send(Some(caller), &errand, None).await?.gather().await?;
        }
        self.store.create_job(&caller.principal, spec, key)
    }

    /// Newest first, with the id that the next page comes `after`. With no `owner`, everybody's.
    pub fn page_of_jobs(
        &self,
        owner: Option<&str>,
        after: Option<&str>,
        limit: Option<usize>,
        fits: impl Fn(&Job) -> bool,
    ) -> Result<(Vec<Job>, Option<String>)> {
        let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=1000).contains(limit));
        let limit = limit.ok_or_else(|| usage("a page has 1 to 1000 jobs"))?;
        let number = |id| {
            let job = self.store.job(id)?.filter(|job| owner.is_none_or(|owner| owner == job.owner));
            job.map(|job| job.number).ok_or_else(|| usage("no page comes after that"))
        };
        let mut jobs = self.store.jobs(owner, after.map_or(Ok(i64::MAX), number)?, limit + 1, fits)?;
        let next = (jobs.len() > limit).then(|| jobs[limit - 1].id.to_string());
        jobs.truncate(limit);
        Ok((jobs, next))
    }

    /// Puts the job's end this many seconds ahead.
    pub fn prolong(&self, caller: &Caller, job: &Job, ttl: u64) -> Result<Job> {
        caller.admit_ttl(ttl).and_then(|()| self.activity(job))?;
        self.store.change_job(job, |job| job.expires.replace(now() + ttl as i64 * 1000).and(None))
    }

    /// Returns once it has been cleaned up, which goes on whether or not anybody waits.
    pub async fn end(self: &Arc<Self>, job: &Job, reason: Reason, is_forced: bool) -> Result<Job> {
        let job = self.store.change_job(job, |job| {
            job.is_forced |= is_forced;
            match job.state {
                State::Running => job.reason = Some(reason),
                // An orderly end that is still waiting can be cut short.
                State::Ending if job.reason == Some(Reason::Finished) && reason != Reason::Finished => {
                    job.reason = Some(reason);
                }
                // Its work may have been merged since.
                State::Ended if job.outcome == Some(Outcome::Kept) => {}
                _ => return None,
            }
            job.state = State::Ending;
            Some(json!({ "event": "ending", "reason": job.reason }))
        })?;
        if job.state == State::Ended {
            return Ok(job);
        }
        let cleaning = tokio::spawn(self.clone().clean_up(job));
        cleaning.await.map_err(std::io::Error::other).doing(|| "clean up the job")?
    }

    async fn clean_up(self: Arc<Self>, job: Job) -> Result<Job> {
        let activity = self.activity_of(&job);
        activity.closed.cancel();
        (job.reason != Some(Reason::Finished)).then(|| activity.interrupted.cancel());
        activity.handlers.close();
        activity.handlers.wait().await;
        let _turn = activity.cleaning.lock().await;
        let mut job = self.refreshed(&job)?;
        if job.state == State::Ending {
            job = self.store.change_job(&job, |_| Some(json!({ "event": "cleanup_started" })))?;
            let keep = if job.is_forced { Keep::Nothing } else { job.spec.keep };
            let outcome = self.wind_up(&job.spec.place, &job.id, keep).await;
            job = self.store.change_job(&job, |job| {
                (job.outcome, job.error) = (outcome.clone().ok(), outcome.clone().err());
                if job.outcome.is_some() {
                    (job.state, job.ended) = (State::Ended, job.ended.or(Some(now())));
                }
                let outcome = job.outcome.map_or(json!("failed"), |outcome| json!(outcome));
                Some(json!({ "event": "cleanup_ended", "outcome": outcome, "error": job.error }))
            })?;
            self.metrics.count_end(&job);
        }
        locked(&self.jobs.0).remove(job.id.as_str());
        Ok(job)
    }

    async fn ask<T: serde::de::DeserializeOwned>(self: &Arc<Self>, place: &Place, on: &Name, wish: Wish) -> Result<T> {
        let errand =
            Errand { place: place.clone(), principal: None, job: None, birth: None, sandbox: on.clone(), wish };
        self.send(None, &errand, None).await?.json().await
    }

    async fn wind_up(self: &Arc<Self>, place: &Place, root: &Name, keep: Keep) -> Result<Outcome> {
        self.ask(place, root, Wish::WindUp(keep)).await
    }

    pub async fn end_all(self: &Arc<Self>) -> Result<()> {
        let jobs = self.store.holding_jobs()?;
        futures_util::future::join_all(jobs.iter().map(|job| self.end(job, Reason::Cancelled, false))).await;
        Ok(())
    }

    /// Never returns, unless the jobs cannot be read at the start.
    pub async fn tend(self: &Arc<Self>) -> Result<()> {
        for job in self.store.holding_jobs()?.iter().filter(|job| job.state == State::Running && job.is_started) {
            self.store.change_job(job, |_| Some(json!({ "event": "adopted" })))?;
        }
        let expire = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.cut_off_revoked();
                for job in self.store.expired_jobs().unwrap_or_default() {
                    let gateway = self.clone();
                    tokio::spawn(async move { gateway.end(&job, Reason::Expired, false).await });
                }
            }
        };
        let sweep = async {
            for offer in self.settings.projects.values() {
                let resume = async || self.ask(&offer.place, &"all".parse()?, Printed::ResumeBatches.into()).await;
                resume().await.unwrap_or_else(say);
            }
            loop {
                self.sweep().await.unwrap_or_else(say);
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        };
        if self.settings.is_shared { tokio::join!(expire, sweep).0 } else { expire.await }
    }

    /// Finishes the clean-ups that failed or were cut short, reaps orphans, and forgets old jobs.
    async fn sweep(self: &Arc<Self>) -> Result<()> {
        let jobs = self.store.holding_jobs()?;
        for job in jobs.iter().filter(|job| job.state == State::Ending) {
            tokio::spawn(self.clone().clean_up(job.clone()));
        }
        let places = jobs.iter().map(|job| &job.spec.place).chain(self.settings.projects.values().map(|it| &it.place));
        for place in BTreeSet::from_iter(places) {
            let Ok(roots) = self.ask::<Vec<Name>>(place, &"all".parse()?, Printed::RootsOfJobs.into()).await else {
                continue;
            };
            for root in &roots {
                let job = self.store.job(root.as_str())?;
                let keep = match &job {
                    None => Keep::UnmergedWork,
                    Some(job) if job.outcome == Some(Outcome::Removed) => Keep::Nothing,
                    Some(_) => continue,
                };
                match self.wind_up(place, root, keep).await {
                    Ok(Outcome::Removed) if job.is_none() => {
                        say(format_args!("sandtree: reaped \"{root}\", which no job had"))
                    }
                    outcome => outcome.map(drop).unwrap_or_else(say),
                }
            }
            // The operator has dropped what was kept.
            let is_gone = |job: &&Job| job.outcome == Some(Outcome::Kept) && !roots.contains(&job.id);
            for job in jobs.iter().filter(|job| job.spec.place == *place).filter(is_gone) {
                self.store.change_job(job, |job| job.outcome.replace(Outcome::Removed).and(None))?;
            }
        }
        let remove =
            |job: &Job| sandtree_files::optional(std::fs::remove_dir_all(saved::folder(&self.settings, &job.id)));
        self.store.forget_jobs(now() - RETENTION, |job| remove(job).is_ok())
    }
}
