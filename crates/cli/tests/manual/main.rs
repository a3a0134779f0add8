//! The manual is true, the packages work, and what earlier versions promised still holds.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

#[allow(dead_code, reason = "the MCP suite uses the rest")]
#[path = "../mcp/client.rs"]
mod client;
mod examples;
mod package;
mod pages;
mod references;
mod released;
mod surface;
