//! The DevTools protocol's transport: JSON, each message ended by a NUL, on a socket that only the browser shares.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The browser reads on a thread of its own, so it has stopped altogether where it takes nothing for this long.
const PATIENCE: Duration = Duration::from_secs(10);

const MAX_MESSAGE: usize = 256 << 20;

pub struct Pipe {
    socket: UnixStream,
    incoming: Vec<u8>,
    last_id: u64,
}

/// An answer has an `id`, and an event a `method`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Message {
    pub id: Option<u64>,
    pub result: Option<Box<RawValue>>,
    pub error: Value,
    pub method: String,
    pub params: Value,
    pub session_id: String,
}

/// A page's text can hold half of a surrogate pair, which is no Unicode. Each becomes U+FFFD.
fn mend(json: &mut [u8]) {
    let half = |json: &[u8], at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        Some(u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()? & 0xfc00)
    };
    let mut at = 0;
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        match (half(json, at), half(json, at + 6)) {
            (Some(0xd800), Some(0xdc00)) => at += 6,
            (Some(0xd800 | 0xdc00), _) => json[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
        at += 2;
    }
}

impl Pipe {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_write_timeout(Some(PATIENCE)).map(|()| Self { socket, incoming: Vec::new(), last_id: 0 })
    }

    /// An empty `session` is the browser's own. Gives the id of the answer.
    pub fn send(&mut self, session: &str, method: &str, params: &Value) -> io::Result<u64> {
        self.last_id += 1;
        let mut message = json!({ "id": self.last_id, "method": method, "params": params });
        (!session.is_empty()).then(|| message["sessionId"] = session.into());
        self.socket.write_all(format!("{message}\0").as_bytes()).map(|()| self.last_id)
    }

    /// The messages that have arrived whole. It never waits.
    pub fn receive(&mut self) -> io::Result<Vec<Message>> {
        let known = self.incoming.len();
        self.incoming.reserve(256 << 10);
        match rustix::net::recv(&self.socket, rustix::buffer::spare_capacity(&mut self.incoming), RecvFlags::DONTWAIT) {
            Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR) if known < MAX_MESSAGE => {}
            _ => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        let Some(end) = memchr::memrchr(0, &self.incoming[known..]) else { return Ok(Vec::new()) };
        let rest = self.incoming.split_off(known + end + 1);
        let mut whole = std::mem::replace(&mut self.incoming, rest);
        mend(&mut whole);
        let (mut messages, mut start) = (Vec::new(), 0);
        for end in memchr::memchr_iter(0, &whole) {
            messages.extend(serde_json::from_slice(&whole[start..end]).ok());
            start = end + 1;
        }
        Ok(messages)
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_pair_is_replaced_and_all_else_is_kept() {
        let mut json = br#""\ud83d\ude00 \ud83d \ude00 \\ud83d \u00e9""#.to_vec();
        mend(&mut json);
        assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), "😀 \u{fffd} \u{fffd} \\ud83d é");
    }
}
