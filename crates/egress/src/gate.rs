//! One connection's way out: it is admitted, dialled, held to its name, and then relayed or read as HTTP.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::sync::Arc;

use sandtree_log::{Crossing, Verdict, Way};
use sandtree_policy::network::{Class, Host, Judgement, Refusal, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::dial::Upstream;
use crate::inside::{GATE, Refused};
use crate::programs::{self, Lineage};
use crate::relay::reset_on_close;
use crate::sniff::{self, Protocol};
use crate::state::{PATIENCE, State, Stop, accept_all, in_time, lock};
use crate::{Rules, http, names};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// An admitted connection.
pub struct Link {
    pub state: Arc<State>,
    pub host: Host,
    pub port: u16,
    /// Never empty. Where no rule goes by programs, it has one that is.
    holders: Vec<Lineage>,
}

pub fn refusal(why: Refusal) -> Stop {
    match why {
        Refusal::Unlisted => Stop::denied("host_not_allowed", "no rule allows it"),
        Refusal::Denied => Stop::denied("host_denied", "a rule denies it"),
        Refusal::Address(Class::Public) => {
            Stop::denied("address_not_allowed", "its address is not one that `resolve` gives")
        }
        Refusal::Address(class) => Stop::denied("address_not_allowed", format!("it has {class}")),
    }
}

fn crossing(host: &Host, port: u16) -> Crossing {
    Crossing { host: Some(host.to_string()), port: Some(port), ..Crossing::default() }
}

/// For what the kernel has refused.
pub fn note_stray(state: &State, Refused { is_tcp, to }: Refused) {
    let host = lock(&state.names).host_at(*to.ip());
    let crossing = crossing(&host, to.port());
    state.journal.note(match is_tcp {
        true => refusal(state.rules().reach.admit(&host, to.port()).err().unwrap_or(Refusal::Unlisted)).of(crossing),
        false => Stop::denied("not_tcp", "only TCP is carried").of(Crossing { kind: Way::Datagram, ..crossing }),
    });
}

pub async fn serve(state: Arc<State>, listener: TcpListener) {
    accept_all(|| listener.accept(), |(client, from)| _ = tokio::spawn(take(state.clone(), client, from))).await;
}

async fn take(state: Arc<State>, client: TcpStream, from: SocketAddr) -> io::Result<()> {
    let to = rustix::net::sockopt::ip_original_dst(&client)?;
    let host = lock(&state.names).host_at(*to.ip());
    // What comes here by the gate's own address is a scan of the sandbox's ports.
    if to == GATE {
        return Ok(());
    }
    let _ = client.set_nodelay(true);
    // It outlives the stream, so that a refusal is logged before the client hears of it.
    let socket = client.as_fd().try_clone_to_owned()?;
    let mut link = Link { state: state.clone(), host, port: to.port(), holders: vec![Vec::new()] };
    let mut crossing = link.crossing();
    let carried = async {
        let _room = state.make_room()?;
        if to.port() == 53 && matches!(link.host, Host::Address(_)) {
            let _ = names::serve_stream(&state, client).await;
            return Ok(());
        }
        state.rules().reach.admit(&link.host, link.port).map_err(refusal)?;
        link.admit_program(&client, from, to, &mut crossing).await?;
        let upstream = state.dialler.dial(&state.rules().reach, &link.host, link.port).await?;
        crossing.address = upstream.address;
        state.journal.note(crossing.clone());
        let (link, address) = (Arc::new(link), upstream.address);
        // Denials are all that can have been added.
        let holds = |rules: &Rules| {
            let is_denied =
                |address| rules.reach.admit_address(&link.host, link.port, address, &[]) == Err(Refusal::Denied);
            rules.reach.admit(&link.host, link.port).is_ok() && !address.is_some_and(is_denied)
        };
        tokio::select! {
            biased;
            () = state.revoked(holds) => Err(Stop::denied("host_denied", "it was cut when a new rule denied it")),
            outcome = link.clone().carry(client, upstream) => outcome.unwrap_or(Ok(())),
        }
    };
    if let Err(stop) = carried.await {
        state.journal.note(stop.of(crossing));
        reset_on_close(socket);
    }
    Ok(())
}

/// `stream`, as it was before `seen` was read from it.
fn rewound(stream: TcpStream, seen: Vec<u8>) -> Box<dyn Stream> {
    let (reading, writing) = stream.into_split();
    Box::new(tokio::io::join(io::Cursor::new(seen).chain(reading), writing))
}

impl Link {
    pub fn crossing(&self) -> Crossing {
        Crossing { program: self.holders.iter().flatten().next().cloned(), ..crossing(&self.host, self.port) }
    }

    async fn admit_program(
        &mut self,
        client: &TcpStream,
        from: SocketAddr,
        to: SocketAddrV4,
        crossing: &mut Crossing,
    ) -> Result<(), Stop> {
        let (rules, porter) = (self.state.rules(), self.state.porter.pid);
        if !rules.reach.minds_program(&self.host, self.port) {
            return Ok(());
        }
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
    pub fn require_name(&self, given: &str, place: &str) -> Result<(), Stop> {
        match given.parse::<Host>() {
            Ok(host) if host == self.host => Ok(()),
            _ => Err(Stop::denied("name_mismatch", format!("its {place} is \"{given}\""))),
        }
    }

    /// The outer error is one of a socket, which its peer hears of and which is no event.
    async fn carry(self: Arc<Self>, mut client: TcpStream, upstream: Upstream) -> io::Result<Result<(), Stop>> {
        let (state, mut server) = (self.state.clone(), upstream.stream);
        let sniffed = if self.objection(None).is_some_and(|stop| stop.verdict == Verdict::Denied) {
            let slow = |cause| Ok(Err(Stop::denied("malformed", format!("it sent no request: {cause}"))));
            in_time(PATIENCE, sniff::protocol(&mut client, None))
                .await
                .or_else(|cause| if cause.kind() == io::ErrorKind::TimedOut { slow(cause) } else { Err(cause) })?
        } else {
            client.write_all(&upstream.early).await?;
            sniff::protocol(&mut client, Some(&mut server)).await?
        };
        let (protocol, mut seen) = match sniffed {
            Ok(sniffed) => sniffed,
            Err(stop) => return Ok(Err(stop)),
        };
        match protocol {
            Protocol::Http1 | Protocol::Http2 => {
                let ends =
                    http::Ends { client: rewound(client, seen), server: Box::new(server), protocol, is_secure: false };
                return Ok(http::carry(self, ends).await);
            }
            Protocol::Tls => match (self.hello(&mut client, &mut seen).await, &state.tls) {
                (Err(stop), _) => return Ok(Err(stop)),
                (Ok(hello), Some(tls)) if state.rules().reach.inspects(&self.host, self.port) => {
                    return Ok(async {
                        http::carry(self.clone(), tls.open(&self.host, hello, rewound(client, seen), server).await?)
                            .await
                    }
                    .await);
                }
                (Ok(_), _) => {}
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

    async fn hello(&self, client: &mut TcpStream, seen: &mut Vec<u8>) -> Result<sniff::Hello, Stop> {
        let malformed = |cause| Stop::denied("malformed", format!("its TLS handshake cannot be read: {cause}"));
        let hello = sniff::hello(client, seen).await.map_err(malformed)?;
        hello.name.iter().try_for_each(|name| self.require_name(name, "TLS name")).map(|()| hello)
    }
}
