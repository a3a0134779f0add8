//! Images and backends, through the real binary, real engines, a real sshd and a real registry on loopback.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

#[allow(dead_code, reason = "the batch suite uses the rest")]
#[path = "../batch/scene.rs"]
mod batch;
#[allow(dead_code, reason = "the MCP suite uses the rest")]
#[path = "../mcp/client.rs"]
mod client;
mod cluster;
mod conformance;
mod faults;
mod grants;
mod hosted;
mod images;
mod link;
mod mixed;
mod nowhere;
mod podman;
mod pool;
mod roots;
mod scene;
#[allow(dead_code, reason = "the egress suite uses the rest")]
#[path = "../egress/servers.rs"]
mod servers;
#[allow(dead_code, reason = "the egress suite uses the rest")]
#[path = "../egress/sshd.rs"]
mod sshd;
mod users;
