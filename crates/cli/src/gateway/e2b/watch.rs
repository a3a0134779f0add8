//! Watching a folder: as a stream, or through a watcher that a client asks now and then.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::response::Response;
use futures_util::{StreamExt, stream};
use sandtree_error::{Error, Result};
use sandtree_protocol::chores::{Change, Deed};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::connect::{self, Messages};
use crate::gateway::asked::{Asked, ok};
use crate::gateway::chore::Hearing;
use crate::gateway::locked;
use crate::gateway::route::Route;

/// How many changes a watcher holds for its client. With more it fails, so that none is missed in silence.
const MAX_UNSEEN: usize = 10_000;

/// A client's own count of calls bounds those that still watch. This also bounds those that have failed.
const MAX_WATCHERS: usize = 256;

type Unseen = Arc<Mutex<Result<Vec<Value>>>>;

#[derive(Default)]
pub struct Table(Mutex<HashMap<String, (Unseen, AbortOnDropHandle<()>)>>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct About {
    path: String,
    recursive: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

pub fn routes() -> [Route; 4] {
    let routes = [
        Route::new("POST /WatchDir", "watch", "", watch),
        Route::new("POST /CreateWatcher", "create_watcher", "", create),
        Route::new("POST /GetWatcherEvents", "ask_watcher", "", ask),
        Route::new("POST /RemoveWatcher", "remove_watcher", "", remove),
    ];
    routes.map(|route| route.below("/filesystem.Filesystem", ""))
}

/// Returns once no change can be missed.
async fn start(asked: &Asked, About { path, recursive, .. }: About) -> Result<Hearing> {
    let mut hearing = super::files::start(asked, &path, Deed::Watch { is_recursive: recursive }).await?;
    hearing.first().await.map(|_| hearing)
}

async fn next(hearing: &mut Hearing) -> Result<Value> {
    let (path, change) = hearing.change().await?;
    let kind = match change {
        Change::Created => "CREATE",
        Change::Written => "WRITE",
        Change::Removed => "REMOVE",
        Change::Renamed => "RENAME",
        Change::Attributes => "CHMOD",
    };
    Ok(json!({ "name": path.to_string_lossy(), "type": format!("EVENT_TYPE_{kind}") }))
}

async fn watch(asked: Asked) -> Result<Response> {
    let hearing = start(&asked, Messages::only(&asked).await?).await?;
    let changes = stream::unfold(hearing, async |mut hearing| {
        Some((next(&mut hearing).await.map(|change| json!({ "filesystem": change })), hearing))
    });
    Ok(connect::answer(stream::iter([Ok(json!({ "start": {} }))]).chain(changes), json!({ "keepalive": {} })))
}

async fn gather(mut hearing: Hearing, unseen: Unseen) {
    let overflow = || Error::new("watch_overflow", "more has changed than a watcher holds", "ask it more often");
    loop {
        let change = next(&mut hearing).await;
        let mut unseen = locked(&unseen);
        match (change, &mut *unseen) {
            (Ok(change), Ok(changes)) if changes.len() < MAX_UNSEEN => changes.push(change),
            (change, _) => return *unseen = Err(change.err().unwrap_or_else(overflow)),
        }
    }
}

async fn create(asked: Asked) -> Result<Response> {
    let (activity, hearing) = (asked.gateway.activity(asked.job()?)?, start(&asked, asked.json().await?).await?);
    let (id, unseen) = (sandtree_files::random_hex(16), Arc::new(Mutex::new(Ok(Vec::new()))));
    let mut watchers = locked(&activity.e2b.watchers.0);
    if watchers.len() >= MAX_WATCHERS {
        return Err(Error::new("too_many_calls", format!("the sandbox has {MAX_WATCHERS} watchers"), "stop one"));
    }
    watchers.insert(id.clone(), (unseen.clone(), AbortOnDropHandle::new(tokio::spawn(gather(hearing, unseen)))));
    ok(&json!({ "watcherId": id }))
}

fn no_such_watcher() -> Error {
    Error::new("watcher_not_found", "there is no such watcher", "make another")
}

async fn ask(asked: Asked) -> Result<Response> {
    let (About { watcher_id, .. }, activity) = (asked.json().await?, asked.gateway.activity(asked.job()?)?);
    let unseen = locked(&activity.e2b.watchers.0).get(&watcher_id).ok_or_else(no_such_watcher)?.0.clone();
    let changes = locked(&unseen).as_mut().map(std::mem::take).map_err(|error| error.clone())?;
    ok(&json!({ "events": changes }))
}

async fn remove(asked: Asked) -> Result<Response> {
    let (About { watcher_id, .. }, activity) = (asked.json().await?, asked.gateway.activity(asked.job()?)?);
    locked(&activity.e2b.watchers.0).remove(&watcher_id).ok_or_else(no_such_watcher).and_then(|_| ok(&json!({})))
}
