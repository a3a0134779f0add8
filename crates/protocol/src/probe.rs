//! What `policy verify` has tried inside a sandbox, and what came of it. A probe only reports; the host judges.

use std::io::{self, Write};
use std::net::SocketAddrV4;

use sandtree_files::{ByteString, HostPath};
use serde::{Deserialize, Serialize};

use crate::Observed;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    /// Gives the start of a file.
    Read(HostPath),
    /// Adds a byte to a file, and never makes one.
    Append(HostPath),
    /// Gives a path's [`Sight`], without reading it or following a link.
    Look(HostPath),
    /// Connects to a port on 127.0.0.1. As with the next two, nothing is sent.
    ConnectPort(u16),
    ConnectPath(HostPath),
    ConnectAbstract(ByteString),
    /// Gives how the probing process is confined.
    Observe,
    /// Sends a datagram, and gives the reply.
    Ask(SocketAddrV4, ByteString),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    Failed,
    Done,
    Bytes(ByteString),
    Seen(Sight),
    Observed(Observed),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sight {
    /// Its device and inode.
    pub identity: (u64, u64),
    /// Its size and the time of its last change, which an overlay and a copy both keep.
    pub version: (u64, i64),
    pub is_link: bool,
    pub is_on_read_only_mount: bool,
}

pub fn write_findings(findings: &[Finding], mut writer: impl Write) -> io::Result<()> {
    postcard::to_io(findings, &mut writer).map_err(io::Error::other)?;
    writer.flush()
}

pub fn read_findings(bytes: &[u8]) -> io::Result<Vec<Finding>> {
    postcard::from_bytes(bytes).map_err(io::Error::other)
}
