//! What the server and a worker say to each other: one line of JSON for each message.
//!
//! The server asks, and then only listens. To cancel, it closes its side, which also ends the worker.

use std::io::{self, BufRead, Read};

use sandtree_error::Error;
use sandtree_files::{ByteString, HostPath};
use sandtree_runtime::Name;
use sandtree_runtime::tools::{Reply, Terms, Ticket};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A worker is outside its sandbox's limits, so a request is bounded in bytes, and in values, which take more room.
pub const MAX_BYTES: usize = 32 << 20;
const MAX_VALUES: usize = 50_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    pub name: Option<Name>,
    pub terms: Terms,
    pub files: Vec<HostPath>,
    /// Each policy flag as its key and value.
    pub flags: Vec<(String, ByteString)>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// A worker's first request is one of these two.
    Open(Opening),
    Join(Ticket),
    Call {
        tool: String,
        arguments: Map<String, Value>,
        wants_progress: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// With notes for the operator.
    Joined(Ticket, Vec<String>),
    Progress(String),
    Done(Reply),
    /// The worker's last.
    Failed(Error),
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    // It fails only for types that no message holds; the other side would then reject the line.
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

fn values_in(line: &[u8]) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (0, false, line.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

pub fn require_bounded(line: &[u8]) -> Result<(), Error> {
    if line.len() <= MAX_BYTES && (line.len() <= MAX_VALUES || values_in(line) <= MAX_VALUES) {
        return Ok(());
    }
    let message = "the arguments are more than 32 MiB, or more than 50,000 values";
    Err(Error::new("usage", message, "write a large file in parts, with append"))
}

/// `None` at the end of the input.
pub fn next_request(reader: &mut impl BufRead) -> io::Result<Option<Request>> {
    let mut line = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
    require_bounded(&line).map_err(|error| io::Error::other(error.message))?;
    Ok(line.ends_with(b"\n").then(|| serde_json::from_slice(&line)).transpose()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_count_and_what_is_in_a_string_does_not() {
        assert!(require_bounded(&line(&"\\\",[{".repeat(MAX_VALUES))).is_ok());
        assert!(require_bounded(&line(&("\\", vec![0; MAX_VALUES + 1]))).is_err());
    }
}
