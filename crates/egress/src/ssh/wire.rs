//! SSH's encoding of values (RFC 4251, section 5) and the framing of an agent's messages. No input causes a panic.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

pub(super) const FAILURE: u8 = 5;
pub(super) const SUCCESS: u8 = 6;
pub(super) const REQUEST_IDENTITIES: u8 = 11;
pub(super) const SIGN_REQUEST: u8 = 13;
pub(super) const SIGN_RESPONSE: u8 = 14;
pub(super) const EXTENSION: u8 = 27;

/// The longest message that OpenSSH's own agent takes.
pub(super) const LONGEST: usize = 256 * 1024;

/// The values of a message that are yet to be read.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn number(&mut self) -> Option<u32> {
        self.0.split_off(..4)?.try_into().ok().map(u32::from_be_bytes)
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }

    /// The digits of a large number, with no zeros in front.
    pub fn magnitude(&mut self) -> Option<&'a [u8]> {
        let digits = self.string()?;
        Some(&digits[digits.iter().take_while(|digit| **digit == 0).count()..])
    }

    pub fn end(self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}

pub(super) enum Incoming {
    Message(Vec<u8>),
    /// Its body is unread, so nothing more can be read.
    TooLong,
    Closed,
}

pub(super) async fn receive(stream: &mut UnixStream) -> io::Result<Incoming> {
    let length = match stream.read_u32().await {
        Ok(length) if length as usize > LONGEST => return Ok(Incoming::TooLong),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(Incoming::Closed),
        other => other?,
    };
    // The buffer grows with what arrives, so a length alone costs no memory.
    let mut message = Vec::new();
    let read = stream.take(length.into()).read_to_end(&mut message).await?;
    Ok(if read == length as usize { Incoming::Message(message) } else { Incoming::Closed })
}

pub(super) async fn send(stream: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    let length = u32::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
