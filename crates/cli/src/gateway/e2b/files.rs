//! `/files`, and `filesystem.Filesystem` but for its watchers.

use std::io::Write;

use axum::body::Bytes;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::fs::FileType;
use sandtree_error::Result;
use sandtree_protocol::chores::{Deed, Entry};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::gateway::asked::{Asked, form_error, ok, too_large, usage};
use crate::gateway::call::{self, Through};
use crate::gateway::chore::{self, Hearing};
use crate::gateway::link::Chunks;
use crate::gateway::route::Route;
use crate::gateway::store::rfc3339;

/// It unpacks to at most a thousand times as much.
const PACKED_PIECE: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(default)]
struct About {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

pub fn routes() -> Vec<Route> {
    let one = |deed: fn(&About) -> Result<Deed>| move |asked| about_one(asked, deed);
    let methods = [
        Route::new("POST /Stat", "stat", "", one(|_| Ok(Deed::Describe))),
        Route::new("POST /MakeDir", "make_folder", "", one(|_| Ok(Deed::MakeFolder))),
        Route::new("POST /Move", "move", "", one(|about| call::path(&about.destination).map(Deed::MoveTo))),
        Route::new("POST /ListDir", "list_folder", "", list),
        Route::new("POST /Remove", "remove", "", remove),
    ];
    let transfers =
        [Route::new("GET /files", "download", "", download), Route::new("POST /files", "upload", "", upload)];
    methods.map(|route| route.below("/filesystem.Filesystem", "")).into_iter().chain(transfers).collect()
}

fn require_own_user(asked: &Asked) -> Result<()> {
    super::user(asked)?.map_or(Ok(()), |_| Err(super::unsupported("files as another user than the sandbox's own")))
}

pub(super) async fn start(asked: &Asked, path: &str, deed: Deed) -> Result<Hearing> {
    require_own_user(asked)?;
    Hearing::start(asked, Through::E2b, path, deed).await
}

fn name_of(entry: &Entry) -> String {
    entry.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn describe(entry: &Entry) -> Value {
    let is_folder = FileType::from_raw_mode(entry.mode) == FileType::Directory;
    let bit = |(at, letter): (usize, char)| if entry.mode & (0o400 >> at) == 0 { '-' } else { letter };
    let kind = if is_folder { 'd' } else { '-' };
    json!({
        "name": name_of(entry), "path": entry.path.to_string_lossy(), "size": entry.size.to_string(),
        "type": if is_folder { "FILE_TYPE_DIRECTORY" } else { "FILE_TYPE_FILE" }, "mode": entry.mode & 0o777,
        "permissions": String::from_iter([kind].into_iter().chain("rwxrwxrwx".char_indices().map(bit))),
        "owner": entry.owner, "group": entry.group, "modifiedTime": rfc3339(entry.modified / 1_000_000),
        "symlinkTarget": entry.link.as_ref().map(|target| target.to_string_lossy()),
    })
}

async fn about_one(asked: Asked, deed: fn(&About) -> Result<Deed>) -> Result<Response> {
    let about: About = asked.json().await?;
    ok(&json!({ "entry": describe(&start(&asked, &about.path, deed(&about)?).await?.only().await?) }))
}

async fn list(asked: Asked) -> Result<Response> {
    let About { path, depth, .. } = asked.json().await?;
    let entries = start(&asked, &path, Deed::List(depth.max(1))).await?.all().await?;
    ok(&json!({ "entries": Vec::from_iter(entries.iter().map(describe)) }))
}

async fn remove(asked: Asked) -> Result<Response> {
    let About { path, .. } = asked.json().await?;
    if path.is_empty() {
        return Err(usage("the path is empty"));
    }
    start(&asked, &path, Deed::Remove).await?.all().await.and_then(|_| ok(&json!({})))
}

async fn download(asked: Asked) -> Result<Response> {
    require_own_user(&asked)?;
    chore::download(&asked, Through::E2b, &asked.query::<About>()?.path).await
}

/// The limit is on what comes out.
fn unpacked(packed: Chunks, most: u64) -> Chunks {
    let pieces =
        |chunk: Bytes| Vec::from_iter(chunk.chunks(PACKED_PIECE).map(|piece| Ok(Some(chunk.slice_ref(piece)))));
    let pieces = packed.map_ok(move |chunk| stream::iter(pieces(chunk))).try_flatten().chain(stream::iter([Ok(None)]));
    let (mut decoder, mut total) = (flate2::write::MultiGzDecoder::new(Vec::new()), 0);
    let unpack = move |piece: Result<Option<Bytes>>| {
        let written = if let Some(piece) = piece? { decoder.write_all(&piece) } else { decoder.try_finish() };
        written.map_err(|cause| usage(format!("the body is no gzip: {cause}")))?;
        total += decoder.get_ref().len() as u64;
        if total > most { Err(too_large(most)) } else { Ok(std::mem::take(decoder.get_mut()).into()) }
    };
    pieces.map(unpack).boxed()
}

async fn upload(asked: Asked) -> Result<Response> {
    require_own_user(&asked)?;
    let (About { path, .. }, most, mut written) = (asked.query()?, asked.gateway.settings.max_upload, Vec::new());
    let is_packed = asked.header("content-encoding").is_some_and(|encoding| encoding != "identity");
    if let Some(mut form) = asked.form()? {
        while let Some(field) = form.next_field().await.map_err(form_error)? {
            // A form escapes these three, and not the percent sign.
            let named =
                field.file_name().unwrap_or_default().replace("%22", "\"").replace("%0A", "\n").replace("%0D", "\r");
            let own = if path.is_empty() { named } else { path.clone() };
            written.push(chore::upload(&asked, Through::E2b, &own, field.map_err(form_error).boxed()).await?);
        }
    } else {
        let chunks = if is_packed { unpacked(asked.chunks(most)?, most) } else { asked.chunks(most)? };
        written.push(chore::upload(&asked, Through::E2b, &path, chunks).await?);
    }
    let describe =
        |entry: &Entry| json!({ "name": name_of(entry), "type": "file", "path": entry.path.to_string_lossy() });
    ok(&Vec::from_iter(written.iter().map(describe)))
}
