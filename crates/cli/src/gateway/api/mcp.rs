//! A job's MCP server. It keeps no session, so the job is all of its state and a restart of the gateway breaks nothing.
//!
//! In revisions before 2026-07-28, a cancellation comes on a connection of its own. A session's id is given out only so
//! that it is not taken for that of another client's call with the same number.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use sandtree_error::{Error, Result};
use sandtree_runtime::tools::{Reply, Terms};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Object;
use crate::gateway::asked::{Asked, parse};
use crate::gateway::route::Route;
use crate::gateway::{failure, locked};
use crate::mcp::{Desk, Lanes, Server};

const SESSION: &str = "mcp-session-id";

/// A job's calls that have not been answered.
#[derive(Default)]
pub struct Calls {
    lanes: Arc<Lanes>,
    /// By their session and their id.
    open: Mutex<HashMap<(String, String), Weak<Exchange>>>,
}

struct Exchange {
    asked: Asked,
    cancelled: CancellationToken,
}

pub fn routes() -> [Route; 1] {
    let route = Route::new("POST /mcp", "mcp", "MCP over streamable HTTP", serve);
    [route.takes::<Object>().gives::<Object>().gives_other("text/event-stream")]
}

impl Desk for Exchange {
    fn terms(&self) -> Terms {
        self.asked.terms()
    }

    async fn call(&self, tool: &str, arguments: Object, progress: Option<impl FnMut(String) + Send>) -> Result<Reply> {
        let reply = self.cancelled.run_until_cancelled(self.asked.call(tool, arguments, progress)).await;
        reply.unwrap_or_else(|| Err(Error::new("cancelled", "the call was cancelled", "what it changed is kept")))
    }
}

impl Calls {
    fn hear(&self, session: &str, message: &Value, exchange: &Arc<Exchange>) {
        let (mut open, key) = (locked(&self.open), |id: &Value| (session.to_owned(), id.to_string()));
        open.retain(|_, exchange| exchange.strong_count() > 0);
        if message["method"] == "notifications/cancelled" {
            let meant = open.get(&key(&message["params"]["requestId"])).and_then(Weak::upgrade);
            meant.inspect(|exchange| exchange.cancelled.cancel());
        } else {
            open.insert(key(&message["id"]), Arc::downgrade(exchange));
        }
    }
}

async fn serve(asked: Asked) -> Result<Response> {
    let (activity, bytes) = (asked.gateway.activity(asked.job()?)?, asked.bytes().await?);
    let (message, mut head): (Value, _) = (parse(&bytes)?, asked.head.clone());
    head.headers.remove(SESSION);
    let exchange = Arc::new(Exchange { asked, cancelled: CancellationToken::new() });
    exchange.asked.header(SESSION).inspect(|session| activity.mcp.hear(session, &message, &exchange));
    // Host and Origin have been checked, by the gateway's own rules.
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).disable_allowed_hosts();
    let server = move || Ok(Server(exchange.clone(), activity.mcp.lanes.clone()));
    let service = StreamableHttpService::new(server, Arc::new(NeverSessionManager::default()), config);
    let mut response = service.handle(Request::from_parts(head, Body::from(bytes))).await.map(Body::new);
    if response.status().is_client_error() && !response.headers().contains_key(header::CONTENT_TYPE) {
        let (status, words) = (response.status(), axum::body::to_bytes(response.into_body(), 4096).await);
        let error =
            Error::new("request_invalid", String::from_utf8_lossy(&words.unwrap_or_default()), "use an MCP client");
        return Ok(failure::json(status, &json!({ "error": error })));
    }
    if let (true, Ok(id)) = (message["method"] == "initialize", HeaderValue::try_from(sandtree_files::random_hex(16))) {
        response.headers_mut().insert(SESSION, id);
    }
    Ok(response)
}
