//! An admitted connection: it is held to its name, and then relayed or read as HTTP.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::sync::Arc;

use hyper::http::uri::Authority;
use sandtree_log::{Crossing, Verdict};
use sandtree_policy::network::{Host, Judgement, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::dial::Upstream;
use crate::gate::crossing;
use crate::programs::{self, Lineage};
use crate::sniff::{self, Hello, Protocol};
use crate::state::{PATIENCE, State, Stop};
use crate::{hangup, http};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Link {
    pub state: Arc<State>,
    pub host: Host,
    pub port: u16,
    /// Never empty. Where no rule goes by programs, it has one that is.
    holders: Vec<Lineage>,
}

/// `stream`, as it was before `seen` was read from it.
fn rewound(stream: TcpStream, seen: Vec<u8>) -> Box<dyn Stream> {
    // The halves of `into_split` would close it in good order when they are dropped, whatever has happened.
    let (reading, writing) = tokio::io::split(stream);
    Box::new(tokio::io::join(io::Cursor::new(seen).chain(reading), writing))
}

impl Link {
    pub fn new(state: Arc<State>, host: Host, port: u16) -> Self {
        Self { state, host, port, holders: vec![Vec::new()] }
    }

    pub fn crossing(&self) -> Crossing {
        Crossing { program: self.holders.iter().flatten().next().cloned(), ..crossing(&self.host, self.port) }
    }

    pub async fn admit_program(
        &mut self,
        client: &TcpStream,
        from: SocketAddr,
        to: SocketAddrV4,
        crossing: &mut Crossing,
    ) -> Result<(), Stop> {
        let rules = self.state.rules();
        if !rules.reach.minds_program(&self.host, self.port) {
            return Ok(());
        }
        let unseen = |_| Stop::denied("program_not_allowed", "its program cannot be seen through a tunnel");
        let porter = self.state.porter().map_err(unseen)?.pid;
        let namespace = programs::namespace_of(client.as_fd()).unwrap_or_default();
        let found = tokio::task::spawn_blocking(move || programs::holders(porter, namespace, from, to)).await;
        self.holders = found.ok().filter(|found| !found.is_empty()).unwrap_or_else(|| vec![Vec::new()]);
        let stranger = self.holders.iter().find(|lineage| !rules.reach.admits_program(&self.host, self.port, lineage));
        crossing.program = stranger.or(self.holders.first()).and_then(|lineage| lineage.first().cloned());
        match stranger {
            Some(lineage) if lineage.is_empty() => {
                Err(Stop::denied("program_not_allowed", "its program cannot be found"))
            }
            Some(_) => Err(Stop::denied("program_not_allowed", "that is none of the endpoint's programs")),
            None => Ok(()),
        }
    }

    /// Why the rules object to `request`, or with none to what is not HTTP. In audit mode it passes all the same.
    pub fn objection(&self, request: Option<&Request>) -> Option<Stop> {
        let reach = &self.state.rules().reach;
        let judgement =
            self.holders.iter().map(|lineage| reach.judge(&self.host, self.port, lineage, request)).max()?;
        let stop = match (judgement, request) {
            (Judgement::Allowed, _) => return None,
            (_, None) => Stop::denied("not_http", "the endpoint has rules for HTTP, and this is something else"),
            (Judgement::Denied, _) => Stop::denied("request_denied", "a rule of the endpoint denies it"),
            (Judgement::Audited, _) => Stop::denied("request_not_allowed", "the endpoint's rules would refuse it"),
            (Judgement::Unlisted, _) => Stop::denied("request_not_allowed", "no rule of the endpoint allows it"),
        };
        Some(if judgement == Judgement::Audited { Stop { verdict: Verdict::Audited, ..stop } } else { stop })
    }

    /// `given` is what a handshake or a request calls the server.
    fn require_name(&self, given: &str, place: &str) -> Result<(), Stop> {
        match given.parse::<Host>() {
            Ok(host) if host == self.host => Ok(()),
            _ => Err(Stop::denied("name_mismatch", format!("its {place} is \"{given}\""))),
        }
    }

    /// For `HOST[:PORT]` in a request.
    pub fn require_authority(&self, given: &str) -> Result<(), Stop> {
        let authority = given.trim().parse::<Authority>().ok().filter(|_| !given.contains('@'));
        self.require_name(authority.as_ref().map_or(given, Authority::host), "Host")
    }

    /// Has hyper read the connection, inside TLS if that has begun with `hello`.
    async fn read_http(
        self: Arc<Self>,
        client: TcpStream,
        seen: Vec<u8>,
        server: TcpStream,
        protocol: Protocol,
        hello: Option<Hello>,
    ) -> io::Result<Result<(), Stop>> {
        let [ours, watched, theirs] = [&client, &client, &server].map(|stream| stream.as_fd().try_clone_to_owned());
        let carrying = async {
            let client = rewound(client, seen);
            let ends = match hello.zip(self.state.tls.as_ref()) {
                Some((hello, tls)) => tls.open(&self.host, hello, client, server).await?,
                None => http::Ends { client, server: Box::new(server), protocol, is_secure: false },
            };
            http::carry(self.clone(), ends).await
        };
        let outcome = tokio::select! {
            outcome = carrying => outcome,
            never = hangup::pass_on(watched?, theirs?) => never,
        };
        if outcome.is_ok() {
            hangup::linger(ours?).await?;
        }
        Ok(outcome)
    }

    /// The outer error is one of a socket, which its peer hears of and which is no event.
    pub async fn carry(self: Arc<Self>, mut client: TcpStream, upstream: Upstream) -> io::Result<Result<(), Stop>> {
        let (state, mut server) = (self.state.clone(), upstream.stream);
        let sniffed = if self.objection(None).is_some_and(|stop| stop.verdict == Verdict::Denied) {
            let slow = |_| Ok(Err(Stop::denied("malformed", "it sent no request for 10 s")));
            tokio::time::timeout(PATIENCE, sniff::protocol(&mut client, None)).await.unwrap_or_else(slow)?
        } else {
            client.write_all(&upstream.early).await?;
            sniff::protocol(&mut client, Some(&mut server)).await?
        };
        let (protocol, mut seen) = match sniffed {
            Ok(sniffed) => sniffed,
            Err(stop) => return Ok(Err(stop)),
        };
        let is_inspected = state.rules().reach.inspects(&self.host, self.port);
        match protocol {
            Protocol::Http1 if !is_inspected => {
                return http::plain::carry(&self, &mut client, &mut server, seen).await.map(Ok);
            }
            Protocol::Http1 | Protocol::Http2 => return self.read_http(client, seen, server, protocol, None).await,
            Protocol::Tls => match self.hello(&mut client, &mut seen).await {
                Err(stop) => return Ok(Err(stop)),
                Ok(hello) if is_inspected => return self.read_http(client, seen, server, protocol, Some(hello)).await,
                Ok(_) => {}
            },
            Protocol::Other => {}
        }
        match self.objection(None) {
            Some(stop) if stop.verdict == Verdict::Audited => state.journal.note(stop.of(self.crossing())),
            Some(_) if seen.is_empty() => return Ok(Ok(())),
            Some(stop) => return Ok(Err(stop)),
            None => {}
        }
        server.write_all(&seen).await?;
        drop(seen);
        state.pipes.relay(&mut client, &mut server).await;
        Ok(Ok(()))
    }

    async fn hello(&self, client: &mut TcpStream, seen: &mut Vec<u8>) -> Result<Hello, Stop> {
        let malformed = |cause| Stop::denied("malformed", format!("its TLS handshake cannot be read: {cause}"));
        let hello = sniff::hello(client, seen).await.map_err(malformed)?;
        hello.name.iter().try_for_each(|name| self.require_name(name, "TLS name")).map(|()| hello)
    }
}
