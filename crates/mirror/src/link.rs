//! Messages over the byte stream. No length that the other side names is used unchecked, and once the link has broken
//! or carried nonsense, every use of it fails in the same way.
//!
//! The sides take turns, so neither can block the other by writing:
//!
//! ```text
//! near      Push or Pull
//! sender    Change... Offered                       a transfer with no change ends here
//! receiver  Want... Wanted
//! sender    (Piece... Whole or Withdrawn) for each that is wanted
//! receiver  Applied
//! ```
//!
//! `Failed` can take the place of any turn but the one with the pieces. It ends the transfer, and the link goes on.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use sandtree_error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::change::Change;
use crate::content::PIECE;
use crate::tree::Place;

pub const VERSION: u32 = 3;
const MAX_MESSAGE: usize = 64 << 10;
const MAX_REASON: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// A push that starts afresh. It stays the first variant, with the version first.
    FirstPush {
        version: u32,
        places: Vec<Place>,
    },
    Failed(String),
    Push,
    Pull {
        is_thorough: bool,
    },
    Change(Change),
    Offered {
        deferred: u64,
        too_deep: u64,
    },
    /// The content of the change with this number.
    Want(usize),
    Wanted,
    /// This many bytes follow.
    Piece {
        at: u64,
        length: usize,
    },
    Whole,
    /// The file is no longer as it was offered.
    Withdrawn,
    Applied,
}

pub struct Link {
    stream: BufReader<UnixStream>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    broken: Option<Error>,
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        let stream = BufReader::with_capacity(MAX_MESSAGE, stream);
        Self { stream, outgoing: Vec::new(), incoming: Vec::new(), broken: None }
    }

    pub fn check(&self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// The message may wait until the next `flush` or `receive`.
    pub fn send(&mut self, message: &Message) -> Result<()> {
        self.check()?;
        let body = postcard::to_stdvec(message).ok().filter(|body| body.len() <= MAX_MESSAGE);
        let body = body.ok_or_else(|| self.refuse("a message is too long"))?;
        self.outgoing.extend_from_slice(&(body.len() as u32).to_le_bytes());
        self.queue(&body)
    }

    pub fn send_piece(&mut self, at: u64, piece: &[u8]) -> Result<()> {
        self.send(&Message::Piece { at, length: piece.len() }).and_then(|()| self.queue(piece))
    }

    fn queue(&mut self, bytes: &[u8]) -> Result<()> {
        self.outgoing.extend_from_slice(bytes);
        if self.outgoing.len() < MAX_MESSAGE { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.check()?;
        let written = self.stream.get_mut().write_all(&self.outgoing);
        self.outgoing.clear();
        written.map_err(|cause| self.lose(&cause))
    }

    /// Waits for the other side, and tells whether it has ended the stream.
    pub fn has_ended(&mut self) -> Result<bool> {
        self.flush()?;
        loop {
            match self.stream.fill_buf() {
                Ok(bytes) => return Ok(bytes.is_empty()),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.lose(&cause)),
            }
        }
    }

    /// The other side's `Failed` comes as an error.
    pub fn receive(&mut self) -> Result<Message> {
        self.flush()?;
        let mut length = [0; 4];
        length.copy_from_slice(self.read(4, 4)?);
        match postcard::from_bytes(self.read(u32::from_le_bytes(length) as usize, MAX_MESSAGE)?) {
            Ok(Message::Failed(reason)) => Err(Error::new(
                "mirror_failed",
                format!("on the other side of the link: {}", shortened(&reason)),
                "remove the cause there and try again",
            )),
            Ok(message) => Ok(message),
            Err(_) => Err(self.refuse("a message is malformed")),
        }
    }

    pub fn receive_piece(&mut self, length: usize) -> Result<&[u8]> {
        self.read(length, PIECE)
    }

    fn read(&mut self, length: usize, limit: usize) -> Result<&[u8]> {
        if length > limit {
            return Err(self.refuse("a message is too long"));
        }
        self.incoming.resize(length, 0);
        self.stream.read_exact(&mut self.incoming).map_err(|cause| self.lose(&cause))?;
        Ok(&self.incoming)
    }

    /// Uses this side's turn to end the transfer with `error`.
    pub fn fail(&mut self, error: Error) -> Error {
        let _ = self.send(&Message::Failed(shortened(&error.message))).and_then(|()| self.flush());
        error
    }

    /// Ends the link, because the other side has broken the rules.
    pub fn refuse(&mut self, reason: &str) -> Error {
        self.end(Error::new(
            "link_refused",
            format!("cannot go on mirroring, because {reason}"),
            "check that both sides run the same sandtree, and that nothing else writes to the link",
        ))
    }

    pub fn out_of_turn(&mut self) -> Error {
        self.refuse("a message came out of turn")
    }

    fn lose(&mut self, cause: &io::Error) -> Error {
        let cause = if cause.kind() == ErrorKind::UnexpectedEof { "it was closed".into() } else { cause.to_string() };
        self.end(Error::new(
            "link_lost",
            format!("the link to the other machine is lost: {cause}"),
            "all that had come back is kept; check the connection and start again",
        ))
    }

    fn end(&mut self, error: Error) -> Error {
        let _ = self.stream.get_ref().shutdown(Shutdown::Both);
        self.broken.get_or_insert(error).clone()
    }
}

fn shortened(reason: &str) -> String {
    reason.chars().take(MAX_REASON).collect()
}
