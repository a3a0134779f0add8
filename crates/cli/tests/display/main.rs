//! The browser and the screens, with real Chromium and Xvfb.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

mod apart;
mod browser;
#[allow(dead_code, reason = "the MCP suite uses the rest")]
#[path = "../mcp/client.rs"]
mod client;
mod form;
#[allow(dead_code, reason = "the egress suite uses the rest")]
#[path = "../egress/scene.rs"]
mod network;
mod record;
mod scene;
#[allow(dead_code, reason = "the egress suite uses the rest")]
#[path = "../egress/servers.rs"]
mod servers;
