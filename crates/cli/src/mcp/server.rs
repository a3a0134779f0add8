//! MCP itself. It translates, and knows no tool.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use sandtree_error::{Context, Error, Result};
use sandtree_runtime::tools::{Block, Effect, Reply, Terms, Tool};
use tokio::sync::watch;
use tokio::time::{Instant, interval_at};

use super::input::mended;
use super::lanes::Lanes;
use super::pool::Pool;
use super::wire::MAX_BYTES;

/// Some clients wait for a call only as long as they hear of it.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Whatever carries the calls out.
pub trait Desk: Send + Sync + 'static {
    fn terms(&self) -> Terms;

    /// To drop the future cancels the call.
    fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
        progress: Option<impl FnMut(String) + Send>,
    ) -> impl Future<Output = Result<Reply>> + Send;
}

pub struct Server<D>(pub Arc<D>, pub Arc<Lanes>);

pub fn describe(tool: &Tool) -> rmcp::model::Tool {
    let annotations = ToolAnnotations::with_title(tool.title)
        .read_only(tool.effect == Effect::Reads)
        .idempotent(tool.effect == Effect::Reads)
        .destructive(matches!(tool.effect, Effect::Changes | Effect::Runs))
        .open_world(tool.effect == Effect::Runs);
    rmcp::model::Tool::new(tool.name, tool.about, tool.schema()).with_title(tool.title).with_annotations(annotations)
}

fn result(Reply { blocks, data, is_error }: Reply) -> CallToolResponse {
    // Several clients show a model nothing but the structured content, where there is any.
    let has_image = blocks.iter().any(|block| matches!(block, Block::Image { .. }));
    let content = blocks.into_iter().map(|block| match block {
        Block::Text(text) => ContentBlock::text(text),
        Block::Image { media_type, base64 } => ContentBlock::image(base64, media_type),
    });
    let mut result = CallToolResult::success(content.collect());
    (result.structured_content, result.is_error) = ((!has_image).then(|| data.into()), Some(is_error));
    CallToolResponse::Complete(result)
}

impl<D: Desk> ServerHandler for Server<D> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandtree", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.0.terms().instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.0.terms().tools().map(describe).collect()))
    }

    async fn call_tool(
        &self,
        asked: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = |error: Error| ErrorData::invalid_params(format!("{}; {}", error.message, error.hint), None);
        let (tool, token) = (self.0.terms().tool(&asked.name).map_err(unknown)?, context.meta.get_progress_token());
        let arguments = asked.arguments.unwrap_or_default();
        let turn = tool.turn(&arguments);
        let wants_progress = token.is_some();
        let (told, words) = watch::channel(String::new());
        let report = async {
            let Some(token) = token else { return std::future::pending().await };
            let mut beats = interval_at(Instant::now() + HEARTBEAT / 4, HEARTBEAT);
            for count in 1_u32.. {
                beats.tick().await;
                let message = Some(words.borrow().clone()).filter(|words| !words.is_empty());
                let progress = ProgressNotificationParam::new(token.clone(), count.into());
                let _ = context.peer.notify_progress(progress.with_message(message.unwrap_or(tool.title.into()))).await;
            }
        };
        let call = pin!(async {
            let _turn = self.1.wait(turn, || drop(told.send_replace("waiting for an earlier call".into()))).await;
            told.send_replace(String::new());
            self.0.call(tool.name, arguments, wants_progress.then_some(|words| drop(told.send_replace(words)))).await
        });
        tokio::select! {
            biased;
            () = context.ct.cancelled() => {}
            reply = call => return Ok(result(reply.unwrap_or_else(Reply::from))),
            () = report => {}
        }
        Err(ErrorData::internal_error("the call was cancelled", None))
    }
}

/// Returns when the client has gone, and the sandboxes' processes have ended.
pub fn run(pool: Pool) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "start the server")?;
    let pool = Arc::new(pool);
    let outcome = runtime.block_on(async {
        let (input, output) = rmcp::transport::io::stdio_pipes();
        // A call that is somewhat too large gets an answer that says what to do.
        let transport =
            AsyncRwTransport::new_server(mended(input, 2 * MAX_BYTES), output).with_max_line_length(2 * MAX_BYTES);
        let service = match rmcp::serve_server(Server(pool.clone(), Arc::default()), transport).await {
            Ok(service) => service,
            Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
            Err(cause) => {
                let message = format!("the client did not begin as MCP does: {:.300}", cause.to_string());
                return Err(Error::new("request_invalid", message, "start this from an MCP client, over stdio"));
            }
        };
        let calls = service.cancellation_token();
        let _ = service.waiting().await;
        calls.cancel();
        pool.close().await;
        Ok(())
    });
    // A read of a terminal or a socket cannot be given up.
    runtime.shutdown_background();
    outcome
}
