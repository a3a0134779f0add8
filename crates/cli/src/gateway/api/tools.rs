//! The agents' tools, one at a time.

use axum::response::Response;
use sandtree_error::Result;
use sandtree_runtime::tools::{Block, Reply, Terms, WritePolicy};
use serde_json::json;

use super::Object;
use crate::gateway::asked::{Asked, ok};
use crate::gateway::errand::Wish;
use crate::gateway::jobs::Manner;
use crate::gateway::route::Route;
use crate::mcp::Desk;

pub fn routes() -> Vec<Route> {
    vec![Route::new("POST /tools/{tool}", "use_tool", "Use a tool of MCP's", one).takes::<Object>().gives::<Object>()]
}

impl Desk for Asked {
    fn terms(&self) -> Terms {
        let (settings, job) = (&self.gateway.settings, self.job().ok());
        let has_display = job.is_none_or(|job| {
            let is_off = job.spec.policy.get("display").is_some_and(|wish| wish == false);
            !is_off && settings.project(&job.spec.project).is_ok_and(|offer| offer.has_display)
        });
        let (allows_merge, write_policy) = (settings.allows_merge, WritePolicy::Open);
        Terms { allows_merge, write_policy, umask: 0o022, has_display, is_job: job.is_some() }
    }

    async fn call(&self, tool: &str, arguments: Object, _: Option<impl FnMut(String) + Send>) -> Result<Reply> {
        self.send(Wish::Tool { terms: self.terms(), tool: tool.into(), arguments }, Manner::Works).await?.json().await
    }
}

async fn one(asked: Asked) -> Result<Response> {
    let (tool, sandbox) = (asked.terms().tool(asked.part("tool"))?, asked.sandbox()?);
    let mut arguments: Object = asked.json().await?;
    if asked.job().is_ok_and(|job| job.id != sandbox) {
        arguments.entry("sandbox").or_insert(json!(sandbox));
    }
    let Reply { blocks, data, is_error } = asked.call(tool.name, arguments, None::<fn(String)>).await?;
    let content = blocks.into_iter().map(|block| match block {
        Block::Text(text) => json!({ "type": "text", "text": text }),
        Block::Image { media_type, base64 } => json!({ "type": "image", "media_type": media_type, "base64": base64 }),
    });
    ok(&json!({ "content": Vec::from_iter(content), "data": data, "is_error": is_error }))
}
