//! Jobs and their events. A job is stored as JSON, so none of its fields is ever renamed or removed.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, Row, params};
use sandtree_error::{Error, Result};
use sandtree_runtime::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Principal, Store, now, parsed, rfc3339};
use crate::gateway::errand::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    /// It takes no more calls, and is being cleaned up.
    Ending,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Finished,
    Expired,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Removed,
    /// Its sandboxes are stopped, and have their files.
    Kept,
}

/// What of its sandboxes outlasts a job. Artifacts always do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    Nothing,
    UnmergedWork,
    Everything,
}

/// What a job was asked to be.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub project: String,
    pub place: Place,
    pub template: String,
    pub image: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub policy: Map<String, Value>,
    /// In seconds.
    pub ttl: Option<u64>,
    pub keep: Keep,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// Later jobs have higher ones.
    #[serde(skip)]
    pub number: i64,
    /// Also the name of its root sandbox.
    pub id: Name,
    pub owner: String,
    pub spec: Spec,
    pub state: State,
    /// Whether its root has been made. It is never made twice.
    pub is_started: bool,
    pub is_forced: bool,
    pub created: i64,
    pub expires: Option<i64>,
    pub ended: Option<i64>,
    pub reason: Option<Reason>,
    pub outcome: Option<Outcome>,
    /// Why the last clean-up failed.
    pub error: Option<Error>,
}

impl Job {
    /// Whether it counts against its owner's quota.
    fn holds(&self) -> bool {
        self.outcome != Some(Outcome::Removed)
    }

    fn due(&self) -> Option<i64> {
        self.expires.filter(|_| self.reason.is_none_or(|it| it == Reason::Finished) && self.state != State::Ended)
    }
}

fn read(row: &Row) -> rusqlite::Result<Job> {
    Ok(Job { number: row.get(0)?, ..parsed(row, 1)? })
}

fn select(connection: &Connection, condition: &str, values: impl rusqlite::Params) -> rusqlite::Result<Vec<Job>> {
    let mut query = connection.prepare_cached(&format!("SELECT number, job FROM jobs WHERE {condition}"))?;
    query.query_map(values, read)?.collect()
}

fn write(connection: &Connection, job: &Job, event: Option<Value>) -> rusqlite::Result<()> {
    let mut update =
        connection.prepare_cached("UPDATE jobs SET job = ?, holds = ?, due = ?, ended = ? WHERE number = ?")?;
    update.execute(params![json!(job).to_string(), job.holds(), job.due(), job.ended, job.number])?;
    let Some(mut event) = event else { return Ok(()) };
    let mut count = connection.prepare_cached("SELECT count(*) + 1 FROM events WHERE job = ?")?;
    let seq: i64 = count.query_row([job.number], |row| row.get(0))?;
    (event["seq"], event["time"]) = (seq.into(), rfc3339(now()).into());
    let mut insert = connection.prepare_cached("INSERT INTO events VALUES (?, ?, ?)")?;
    insert.execute(params![job.number, seq, event.to_string()]).map(drop)
}

impl Store {
    /// A job that the owner has made with the same `key` is given in its place.
    pub fn create_job(&self, owner: &Principal, spec: Spec, key: Option<&str>) -> Result<Job> {
        let (id, created) = (format!("job-{}", sandtree_files::random_hex(16)).parse()?, now());
        let (number, is_started, is_forced, ended, reason, outcome, error) = Default::default();
        let expires = spec.ttl.map(|ttl| created + ttl as i64 * 1000);
        let (state, most, owner) = (State::Running, owner.quota.max_jobs, owner.name.clone());
        let mut job = Job {
            number,
            id,
            owner,
            spec,
            state,
            is_started,
            is_forced,
            created,
            expires,
            ended,
            reason,
            outcome,
            error,
        };
        self.with(|connection| {
            let change = connection.transaction()?;
            if let Some(earlier) = select(&change, "owner = ? AND key = ?", params![job.owner, key])?.pop() {
                return Ok(if earlier.spec == job.spec { Ok(earlier) } else { Err(key_reused()) });
            }
            let count = "SELECT count(*) FROM jobs INDEXED BY holding WHERE owner = ? AND holds";
            if change.prepare_cached(count)?.query_row([&job.owner], |row| row.get::<_, u32>(0))? >= most {
                let message = format!("\"{}\" has {most} jobs, which is its quota", job.owner);
                let hint = "end one; a job whose work was kept counts until it is ended with force";
                return Ok(Err(Error::new("too_many_jobs", message, hint)));
            }
            let insert = "INSERT INTO jobs (id, owner, key, job, holds) VALUES (?, ?, ?, '', 1)";
            job.number = change.prepare_cached(insert)?.insert(params![job.id.as_str(), job.owner, key])?;
            write(&change, &job, Some(json!({ "event": "created" })))?;
            change.commit().map(|()| Ok(job))
        })?
    }

    pub fn job(&self, id: &str) -> Result<Option<Job>> {
        self.with(|connection| select(connection, "id = ?", [id])).map(|mut found| found.pop())
    }

    /// `change` gives the event for what it has done, if that deserves one.
    pub fn change_job(&self, job: &Job, change: impl FnOnce(&mut Job) -> Option<Value>) -> Result<Job> {
        self.with(|connection| {
            let transaction = connection.transaction()?;
            let found = select(&transaction, "number = ?", [job.number])?.pop();
            let mut job = found.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
            let event = change(&mut job);
            write(&transaction, &job, event)?;
            transaction.commit().map(|()| job)
        })
    }

    /// Newest first, from below the number `before`. With no `owner`, everybody's.
    pub fn jobs(&self, owner: Option<&str>, before: i64, most: usize, fits: impl Fn(&Job) -> bool) -> Result<Vec<Job>> {
        let whose = if owner.is_some() { "owner = ?1" } else { "?1 IS NULL" };
        let query = format!("SELECT number, job FROM jobs WHERE {whose} AND number < ?2 ORDER BY number DESC");
        self.with(|connection| {
            let mut query = connection.prepare_cached(&query)?;
            let rows = query.query_map(params![owner, before], read)?;
            rows.filter(|job| job.as_ref().map_or(true, &fits)).take(most).collect()
        })
    }

    /// Those that have sandboxes, or may have.
    pub fn holding_jobs(&self) -> Result<Vec<Job>> {
        self.with(|connection| select(connection, "holds", []))
    }

    pub fn expired_jobs(&self) -> Result<Vec<Job>> {
        self.with(|connection| select(connection, "due <= ?", [now()]))
    }

    /// Removes the record of those that left nothing and ended before `time`. `first` removes what else they have.
    pub fn forget_jobs(&self, time: i64, first: impl Fn(&Job) -> bool) -> Result<()> {
        self.with(|connection| {
            let old = select(connection, "NOT holds AND ended < ? LIMIT 10000", [time])?;
            let change = connection.transaction()?;
            for job in old.iter().filter(|job| first(job)) {
                change.execute("DELETE FROM jobs WHERE number = ?", [job.number])?;
            }
            change.commit()
        })
    }

    pub fn events(&self, job: &Job) -> Result<Vec<Value>> {
        self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT event FROM events WHERE job = ? ORDER BY seq")?;
            query.query_map([job.number], |row| parsed(row, 0))?.collect()
        })
    }

    /// Whether it can be read.
    pub fn check(&self) -> Result<()> {
        self.with(|it| it.query_row("SELECT 1 FROM jobs LIMIT 1", [], |_| Ok(())).optional()).map(drop)
    }
}

fn key_reused() -> Error {
    Error::new(
        "idempotency_conflict",
        "this Idempotency-Key made a job from another request",
        "use a new key for each job",
    )
}
