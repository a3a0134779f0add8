//! Plain HTTP/1 to a host with no rules. Each request's head is read for its host, and all bytes pass as they were sent.

use std::io;

use httparse::Status;
use sandtree_log::{Crossing, Way};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::{MAX_HEAD, MOST_HEADERS};
use crate::link::Link;
use crate::relay::{finish, reset_on_close};
use crate::sniff::{Guess, HESITATION, Protocol, guess};
use crate::state::{PATIENCE, Stop};

enum Length {
    Bytes(u64),
    Chunked,
}

struct Head {
    /// As it goes to the server.
    bytes: Vec<u8>,
    length: Length,
    is_upgrade: bool,
}

enum End {
    /// The client has finished, or the server takes no more.
    Closed,
    Broken,
    Refused(Box<Crossing>),
}

struct Requests<'a> {
    link: &'a Link,
    from: ReadHalf<'a>,
    to: WriteHalf<'a>,
    unread: Vec<u8>,
}

fn bad(message: impl ToString) -> Stop {
    Stop::denied("bad_request", message)
}

fn length(request: &httparse::Request) -> Result<Length, Stop> {
    let values = |name| {
        let named = request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        Vec::from_iter(named.map(|header| String::from_utf8_lossy(header.value.trim_ascii()).to_lowercase()))
    };
    match (&values("content-length")[..], &values("transfer-encoding")[..]) {
        ([], []) => Ok(Length::Bytes(0)),
        ([], [coding]) if coding == "chunked" && request.version == Some(1) => Ok(Length::Chunked),
        ([number], []) if !number.starts_with('+') => number.parse().map(Length::Bytes).map_err(bad),
        _ => Err(bad("its length can be read in more ways than one")),
    }
}

/// `bytes` are the whole of `request`.
fn checked(link: &Link, request: &httparse::Request, bytes: &[u8]) -> Result<Head, Stop> {
    let named = |name| request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named("host").try_for_each(|header| link.require_authority(&String::from_utf8_lossy(header.value)))?;
    let target = request.path.unwrap_or_default();
    if !target.starts_with('/') && target != "*" {
        let rest = target.split_once("://").map_or(target, |(_, rest)| rest);
        link.require_authority(rest.split(['/', '?']).next().unwrap_or_default())?;
    }
    // After an upgrade to one of these, requests would go on unread.
    let is_http = |header: &httparse::Header| {
        let protocols = String::from_utf8_lossy(header.value).to_lowercase();
        ["h2", "http", "tls"].iter().any(|name| protocols.contains(name))
    };
    let is_kept = !named("upgrade").any(is_http);
    let is_offer = |line: &&[u8]| line.get(..8).is_some_and(|name| name.eq_ignore_ascii_case(b"upgrade:"));
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| is_kept || !is_offer(line));
    let is_upgrade = (is_kept && named("upgrade").next().is_some()) || request.method == Some("CONNECT");
    Ok(Head { bytes: lines.flatten().copied().collect(), length: length(request)?, is_upgrade })
}

impl Requests<'_> {
    fn refusal(&self, stop: Stop) -> End {
        End::Refused(Box::new(stop.of(self.link.crossing())))
    }

    async fn read(&mut self) -> Result<(), End> {
        self.unread.reserve(16 << 10);
        match self.from.read_buf(&mut self.unread).await {
            Ok(0) => Err(End::Closed),
            read => read.map(drop).map_err(|_| End::Broken),
        }
    }

    async fn pass(&mut self, mut count: u64) -> Result<(), End> {
        while count > 0 {
            if self.unread.is_empty() {
                self.read().await?;
            }
            let now = self.unread.len().min(count.try_into().unwrap_or(usize::MAX));
            self.to.write_all(self.unread.drain(..now).as_slice()).await.map_err(|_| End::Closed)?;
            count -= now as u64;
        }
        Ok(())
    }

    /// Reads until `parse` gives something. Once that has begun, it has limits on time and size.
    async fn parse<T>(&mut self, parse: impl Fn(&Self) -> Result<Option<T>, End>) -> Result<T, End> {
        if self.unread.is_empty() {
            self.read().await?;
        }
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            match parse(self)? {
                Some(parsed) => return Ok(parsed),
                None if self.unread.len() > MAX_HEAD => return Err(self.refusal(bad("its head is longer than 64 KiB"))),
                None => match tokio::time::timeout_at(deadline, self.read()).await {
                    Ok(read) => read?,
                    Err(_) => return Err(self.refusal(bad("its head took over 10 s"))),
                },
            }
        }
    }

    fn head(&self) -> Result<Option<(Head, usize)>, End> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let unreadable = |cause| self.refusal(bad(format!("its request cannot be read: {cause}")));
        let Status::Complete(size) = request.parse(&self.unread).map_err(unreadable)? else { return Ok(None) };
        checked(self.link, &request, &self.unread[..size]).map(|head| Some((head, size))).map_err(|stop| {
            let (method, path) = (request.method.map(Into::into), request.path.and_then(|path| path.split('?').next()));
            let asked = Crossing { kind: Way::Request, method, path: path.map(Into::into), ..self.link.crossing() };
            End::Refused(Box::new(stop.of(asked)))
        })
    }

    async fn pass_chunks(&mut self) -> Result<(), End> {
        let unreadable = |this: &Self| this.refusal(bad("its chunks cannot be read"));
        loop {
            let next = |this: &Self| match httparse::parse_chunk_size(&this.unread) {
                Ok(Status::Partial) => Ok(None),
                // Servers differ on whether a lone line feed ends the line.
                Ok(Status::Complete((line, size))) if !this.unread[..line - 1].contains(&b'\n') => {
                    Ok(Some((line, size)))
                }
                _ => Err(unreadable(this)),
            };
            let (line, size) = self.parse(next).await?;
            self.pass(line as u64).await?;
            self.pass(size).await?;
            // After the last chunk there may be trailers, and after the others only the line's end.
            let end = |this: &Self| match httparse::parse_headers(
                &this.unread,
                &mut [httparse::EMPTY_HEADER; MOST_HEADERS],
            ) {
                Ok(Status::Partial) => Ok(None),
                Ok(Status::Complete((end, _))) if size == 0 || this.unread[..end] == *b"\r\n" => Ok(Some(end)),
                _ => Err(unreadable(this)),
            };
            let end = self.parse(end).await?;
            self.pass(end as u64).await?;
            if size == 0 {
                return Ok(());
            }
        }
    }

    /// After an offer to upgrade, which the server may have turned down. As at a connection's start, bytes pass meanwhile.
    async fn has_left_http(&mut self) -> Result<bool, End> {
        let mut passed = Vec::new();
        loop {
            let passes = match guess(&[&passed[..], &self.unread].concat()) {
                Guess::Is(Protocol::Other) => return Ok(true),
                Guess::Is(Protocol::Http1) if passed.is_empty() => return Ok(false),
                Guess::Is(_) => return Err(self.refusal(bad("another protocol follows its request"))),
                _ if self.unread.is_empty() => self.read().await.map(|()| false)?,
                Guess::Likely => {
                    tokio::time::timeout(HESITATION, self.read()).await.map_or(Ok(true), |read| read.map(|()| false))?
                }
                Guess::Unlikely => true,
            };
            if passes {
                passed.extend(&self.unread);
                self.pass(self.unread.len() as u64).await?;
            }
        }
    }

    /// Returns well only where the client has left HTTP.
    async fn pass_all(&mut self) -> Result<(), End> {
        loop {
            let (head, size) = self.parse(Self::head).await?;
            self.unread.splice(..size, head.bytes.iter().copied());
            match head.length {
                Length::Bytes(length) => self.pass(length.saturating_add(head.bytes.len() as u64)).await?,
                Length::Chunked => {
                    self.pass(head.bytes.len() as u64).await?;
                    self.pass_chunks().await?;
                }
            }
            if head.is_upgrade && self.has_left_http().await? {
                return self.pass(self.unread.len() as u64).await;
            }
        }
    }
}

/// `seen` is what has been read from the client.
pub async fn carry(link: &Link, client: &mut TcpStream, server: &mut TcpStream, seen: Vec<u8>) -> io::Result<()> {
    let (pipes, (from, to_client), (from_server, to)) = (&link.state.pipes, client.split(), server.split());
    let mut requests = Requests { link, from, to, unread: seen };
    let up = async {
        match requests.pass_all().await {
            Ok(()) => pipes.one_way(requests.from, requests.to).await.map_err(|_| End::Broken),
            Err(End::Closed) => finish(requests.to.as_ref()).map_err(|_| End::Broken),
            Err(end) => Err(end),
        }
    };
    let down = async { pipes.one_way(from_server, to_client).await.map_err(|_| End::Broken) };
    match tokio::try_join!(up, down) {
        Err(End::Refused(crossing)) => {
            let text = format!("sandtree: {crossing}\n");
            link.state.journal.note(*crossing);
            let head = format!("HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", text.len());
            return client.write_all((head + &text).as_bytes()).await;
        }
        Err(_) => [client, server].into_iter().for_each(reset_on_close),
        Ok(_) => {}
    }
    Ok(())
}
