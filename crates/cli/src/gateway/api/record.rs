//! What a sandbox has done: its events, its calls, and its artifacts.

use axum::http::{HeaderValue, header};
use axum::response::Response;
use sandtree_error::Result;
use sandtree_log::requests::Request;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Object;
use crate::arguments::Numbered;
use crate::delegate::request::Order;
use crate::gateway::asked::{Asked, LINES, parse, typed, usage};
use crate::gateway::errand::Printed;
use crate::gateway::jobs::Manner;
use crate::gateway::route::Route;
use crate::gateway::{call, link};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Since {
    /// Only those with a higher `seq`.
    after: u64,
    /// Go on until the sandbox is dropped.
    follow: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Following {
    /// Go on until the call ends.
    follow: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Waiting {
    /// Seconds to wait for its end.
    wait: f64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    /// Its name or its reference.
    name: String,
    /// Give a picture of it that is safe to show.
    #[serde(default)]
    picture: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Collecting {
    /// Files outside the workspace, which are deleted once they are stored.
    paths: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRequest {
    /// The conversation that it belongs to.
    pub run: String,
    pub model: String,
    /// Of the request as it is sent.
    pub hash: String,
    /// What it is built from, as docs/python.md has it, with each picture in base64.
    #[schemars(with = "Object")]
    pub request: Request<String>,
}

/// It may add many screenshots.
const MAX_REQUEST: u64 = 12 << 20;

pub fn routes() -> Vec<Route> {
    let export = async |asked: Asked| asked.stream(Printed::Export, "application/zip").await;
    let requests = async |asked: Asked| asked.stream(Printed::Requests, LINES).await;
    vec![
        Route::new("POST /requests", "record_request", "Log a request to a model", record)
            .takes::<NewRequest>()
            .gives::<Object>()
            .creates(),
        Route::new("GET /requests", "requests", "Those requests, a line for each", requests).gives_other(LINES),
        Route::new("GET /events", "events", "Its log, a line for each event", events)
            .query::<Since>()
            .gives_other(LINES),
        Route::new("GET /events/verify", "verify_log", "Check that no event was edited", verify).gives::<Object>(),
        Route::new("GET /calls/{call}", "get_call", "How a call has ended", wait).query::<Waiting>().gives::<Object>(),
        Route::new("GET /calls/{call}/output", "read", "Its output", output).query::<Following>().gives_other(LINES),
        Route::new("POST /calls/{call}/kill", "kill", "Kill it, and what it has left running", kill).gives::<Object>(),
        Route::new("GET /artifacts", "list_artifacts", "List its artifacts", artifacts).gives::<Object>(),
        Route::new("POST /artifacts", "collect", "Make artifacts of files", collect)
            .takes::<Collecting>()
            .gives::<Object>(),
        Route::new("GET /artifact", "get_artifact", "Get an artifact", artifact).query::<Named>().gives_other("*/*"),
        Route::new("GET /screenshots/{hash}", "screenshot", "Get a call's screenshot", screenshot)
            .gives_other("image/png"),
        Route::new("GET /export", "export", "Its tree's record, as an Inspect AI log", export)
            .gives_other("application/zip"),
    ]
}

pub fn attachment(media_type: &str, bytes: Vec<u8>) -> Result<Response> {
    let mut response = typed(media_type, bytes)?;
    response.headers_mut().insert(header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
    Ok(response)
}

fn number(asked: &Asked) -> Result<u64> {
    asked.part("call").parse().map_err(|_| usage("a call is named by its number"))
}

async fn events(asked: Asked) -> Result<Response> {
    let Since { after, follow } = asked.query()?;
    asked.stream(Printed::Events { after, follow }, LINES).await
}

async fn verify(asked: Asked) -> Result<Response> {
    asked.look(Order::Log { name: Some(asked.sandbox()?), follow: false, verify: true }).await
}

async fn wait(asked: Asked) -> Result<Response> {
    let Waiting { wait } = asked.query()?;
    let patience = if wait == 0.0 { std::time::Duration::ZERO } else { call::seconds(wait)? };
    asked.look(Printed::Wait { call: number(&asked)?, patience }).await
}

async fn output(asked: Asked) -> Result<Response> {
    let Following { follow } = asked.query()?;
    asked.stream(Printed::Output { call: number(&asked)?, follow }, LINES).await
}

async fn kill(asked: Asked) -> Result<Response> {
    let which = Numbered { name: Some(asked.sandbox()?), call: number(&asked)? };
    asked.change(Order::Kill(which)).await
}

async fn artifacts(asked: Asked) -> Result<Response> {
    asked.look(Order::Artifacts { name: Some(asked.sandbox()?), cat: None }).await
}

/// A file that is refused is listed as that.
async fn collect(asked: Asked) -> Result<Response> {
    let Collecting { paths } = asked.json().await?;
    let paths = paths.iter().map(|path| call::path(path)).collect::<Result<_>>()?;
    asked.send(Order::Collect { name: Some(asked.sandbox()?), paths }, Manner::Works).await?.gather().await?;
    artifacts(asked).await
}

async fn artifact(asked: Asked) -> Result<Response> {
    let Named { name, picture } = asked.query()?;
    let link = asked.send(Printed::Artifact { reference: name, as_picture: picture }, Manner::Looks).await?;
    let mut bytes = link.gather().await?.bytes;
    let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(link::lost)?;
    let media_type = String::from_utf8_lossy(bytes.drain(..=end).as_slice()).trim_end().to_owned();
    attachment(&media_type, bytes)
}

async fn screenshot(asked: Asked) -> Result<Response> {
    let hash = asked.part("hash").to_owned().try_into().map_err(|_| usage("a hash has 64 hexadecimal digits"))?;
    asked.stream(Printed::Screenshot(hash), "image/png").await
}

async fn record(asked: Asked) -> Result<Response> {
    let new: NewRequest = parse(&asked.bytes_up_to(MAX_REQUEST).await?)?;
    if [&new.run, &new.model, &new.hash].iter().any(|word| word.len() > 256) {
        return Err(usage("run, model and hash have at most 256 bytes"));
    }
    asked.change(Printed::Record(new)).await
}
