//! A sandbox's files, as its commands see them.

use axum::body::Body;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use rustix::fs::FileType;
use sandtree_error::Result;
use sandtree_files::HostPath;
use sandtree_protocol::chores::{Deed, Entry};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Object;
use super::exec::{failed, line};
use crate::gateway::asked::{Asked, LINES, ok, typed, usage};
use crate::gateway::call::{self, Through};
use crate::gateway::chore::{self, Hearing};
use crate::gateway::route::Route;
use crate::gateway::store::rfc3339;

const BYTES: &str = "application/octet-stream";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct At {
    /// From the workspace, absolute, or with `~` from the sandbox's home.
    path: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Listing {
    path: String,
    /// How many levels. By default one.
    #[schemars(range(min = 1))]
    depth: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Watching {
    path: String,
    recursive: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Moving {
    path: String,
    to: String,
}

/// For a link, all but `link` is of what it leads to.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Entry")]
struct Shown {
    /// A string, or an array of bytes where it is not UTF-8.
    #[schemars(with = "Value")]
    path: HostPath,
    /// `file`, `folder`, `symlink` or `special`.
    kind: &'static str,
    mode: u32,
    size: u64,
    owner: String,
    group: String,
    modified: String,
    #[schemars(with = "Value")]
    link: Option<HostPath>,
}

impl From<Entry> for Shown {
    fn from(Entry { path, mode, size, owner, group, modified, link }: Entry) -> Self {
        let kind = match FileType::from_raw_mode(mode) {
            FileType::RegularFile => "file",
            FileType::Directory => "folder",
            FileType::Symlink => "symlink",
            _ => "special",
        };
        Self { path, kind, mode: mode & 0o7777, size, owner, group, modified: rfc3339(modified / 1_000_000), link }
    }
}

pub fn routes() -> Vec<Route> {
    let one = |deed: Deed| move |asked: Asked| about_one(asked, deed.clone());
    vec![
        Route::new("GET /file", "get_file", "Get a file", get).query::<At>().gives_other(BYTES),
        Route::new("PUT /file", "put_file", "Write a file", put).query::<At>().takes_other(BYTES).gives::<Shown>(),
        Route::new("DELETE /file", "remove_file", "Remove a file or a folder", remove).query::<At>().gives::<Object>(),
        Route::new("GET /stat", "stat", "Describe a path", one(Deed::Describe)).query::<At>().gives::<Shown>(),
        Route::new("GET /folder", "list_folder", "List a folder", list).query::<Listing>().gives::<Vec<Shown>>(),
        Route::new("POST /folder", "make_folder", "Make a folder", one(Deed::MakeFolder))
            .query::<At>()
            .gives::<Shown>(),
        Route::new("POST /move", "move_file", "Move a file or a folder", shift).query::<Moving>().gives::<Shown>(),
        Route::new("GET /watch", "watch", "Tell of changes in a folder", watch).query::<Watching>().gives_other(LINES),
    ]
}

async fn start(asked: &Asked, path: &str, deed: Deed) -> Result<Hearing> {
    Hearing::start(asked, Through::Http, path, deed).await
}

/// An empty one would mean the whole workspace.
fn path(asked: &Asked) -> Result<String> {
    Some(asked.query::<At>()?.path).filter(|path| !path.is_empty()).ok_or_else(|| usage("the path is empty"))
}

async fn about_one(asked: Asked, deed: Deed) -> Result<Response> {
    ok(&Shown::from(start(&asked, &path(&asked)?, deed).await?.only().await?))
}

async fn get(asked: Asked) -> Result<Response> {
    chore::download(&asked, Through::Http, &path(&asked)?).await
}

async fn put(asked: Asked) -> Result<Response> {
    let chunks = asked.chunks(asked.gateway.settings.max_upload)?;
    ok(&Shown::from(chore::upload(&asked, Through::Http, &path(&asked)?, chunks).await?))
}

async fn remove(asked: Asked) -> Result<Response> {
    let path = path(&asked)?;
    start(&asked, &path, Deed::Remove).await?.all().await.and_then(|_| ok(&json!({ "removed": path })))
}

async fn list(asked: Asked) -> Result<Response> {
    let Listing { path, depth } = asked.query()?;
    let entries = start(&asked, &path, Deed::List(depth.unwrap_or(1))).await?.all().await?;
    ok(&Vec::from_iter(entries.into_iter().map(Shown::from)))
}

async fn shift(asked: Asked) -> Result<Response> {
    let Moving { path, to } = asked.query()?;
    ok(&Shown::from(start(&asked, &path, Deed::MoveTo(call::path(&to)?)).await?.only().await?))
}

async fn watch(asked: Asked) -> Result<Response> {
    let Watching { path, recursive } = asked.query()?;
    let mut hearing = start(&asked, &path, Deed::Watch { is_recursive: recursive }).await?;
    let first = json!({ "event": "watching", "path": hearing.first().await?.path });
    let changes = stream::unfold(Some(hearing), async |hearing| {
        let mut hearing = hearing?;
        Some(match hearing.change().await {
            Ok((path, change)) => {
                (json!({ "event": format!("{change:?}").to_lowercase(), "path": path }), Some(hearing))
            }
            Err(error) => (failed(error), None),
        })
    });
    typed(LINES, Body::from_stream(stream::iter([first]).chain(changes).map(|told| line(&told))))
}
