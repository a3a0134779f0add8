//! A call of sandtree's own, as a pair of blocking streams. It keeps to the window, and bounds what it holds.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use sandtree_error::Result;
use sandtree_files::escape;
use sandtree_protocol::{CHUNK, Channel, Event, Request, Status, Stream, WINDOW};

use crate::Connection;

/// How much of standard error is kept where sandtree itself is the caller.
const MAX_COMPLAINT: usize = 2048;
/// More output than a supervisor that keeps to the window sends while it is being written to.
const MAX_UNREAD: usize = 8 << 20;

pub struct Exchange {
    channel: Channel,
    output: VecDeque<u8>,
    complaint: Vec<u8>,
    limits_hit: Vec<String>,
    unconsumed: usize,
    ending: Option<Result<Status>>,
}

impl From<Connection> for Exchange {
    fn from(connection: Connection) -> Self {
        Self {
            channel: connection.channel,
            output: VecDeque::new(),
            complaint: Vec::new(),
            limits_hit: Vec::new(),
            unconsumed: 0,
            ending: None,
        }
    }
}

impl Exchange {
    fn hear(&mut self) {
        match self.channel.wait() {
            _ if self.output.len() > MAX_UNREAD => self.ending = Some(Err(Connection::lost())),
            Ok(Some(Event::Output(Stream::Stdout, bytes))) => self.output.extend(bytes.0),
            Ok(Some(Event::Output(Stream::Stderr, bytes))) => {
                self.complaint.extend(bytes.iter().take(MAX_COMPLAINT - self.complaint.len()));
                self.channel.send(&Request::OutputConsumed(bytes.len()));
            }
            Ok(Some(Event::InputConsumed(count))) => self.unconsumed = self.unconsumed.saturating_sub(count),
            Ok(Some(Event::Limited(hit))) => self.limits_hit.push(hit.message),
            Ok(Some(Event::Ended(status))) => self.ending = Some(Ok(status)),
            Ok(Some(Event::Failed(error))) => self.ending = Some(Err(error)),
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => self.ending = Some(Err(Connection::lost())),
        }
    }

    pub fn end_input(&mut self) {
        self.channel.send(&Request::InputEnded);
    }

    /// Drops the rest of the output. Gives how the command ended, and the start of what it said on standard error.
    pub fn finish(mut self) -> Result<(Status, String)> {
        self.end_input();
        let _ = io::copy(&mut self, &mut io::sink());
        self.limits_hit.iter().for_each(|hit| self.complaint.extend(format!("\n{hit}").bytes()));
        Ok((self.ending.unwrap_or_else(|| Err(Connection::lost()))?, escape::text(self.complaint.trim_ascii())))
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.is_empty() && self.ending.is_none() {
            self.hear();
        }
        let count = self.output.read(buffer)?;
        self.channel.send(&Request::OutputConsumed(count));
        Ok(count)
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.unconsumed >= WINDOW && self.ending.is_none() {
            self.hear();
        }
        if self.ending.is_some() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.unconsumed += chunk.len();
        self.channel.send(&Request::Input(chunk.into()));
        self.flush().map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.channel.flush();
        Ok(())
    }
}
