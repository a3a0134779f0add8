//! Carries HTTP between one client's connection and one server's, and checks each request on the way.
//!
//! Both speak the same version, and each ends with the other, so nothing is translated, pooled or tried again.

mod inject;
pub mod plain;
mod reply;
mod scrub;
mod upload;

use std::error::Error;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderValue, TRANSFER_ENCODING, UPGRADE};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, client, server};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use sandtree_log::{Crossing, Verdict, Way};
use sandtree_policy::network;

use self::inject::Keyring;
use self::reply::Body;
pub use self::scrub::Scrubber;
use self::upload::Upload;
use crate::link::{Link, Stream};
use crate::sniff::Protocol;
use crate::state::{PATIENCE, Stop, lock};

/// Of a request's head, in bytes.
const MAX_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 256;
const MOST_STREAMS: u32 = 128;

/// Frameworks take these for the method, as they do `_method` in the query.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

pub struct Ends {
    pub client: Box<dyn Stream>,
    pub server: Box<dyn Stream>,
    pub protocol: Protocol,
    pub is_secure: bool,
}

enum Sender {
    One(tokio::sync::Mutex<client::conn::http1::SendRequest<Upload>>),
    Two(client::conn::http2::SendRequest<Upload>),
}

struct Proxy {
    link: Arc<Link>,
    sender: Sender,
    keyring: Keyring,
    is_secure: bool,
    is_inspected: bool,
    /// Whether a request to leave HTTP is under way, or has been granted.
    is_upgrading: Mutex<bool>,
    /// The client's end and the server's, once it has been.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade, Scrubber)>>,
}

/// Runs `$serving` to its end, which comes after the current requests once `$upstream` has ended.
macro_rules! until_either_ends {
    ($proxy:expr, $serving:expr, $upstream:expr) => {{
        let (mut serving, mut upstream) = (pin!($serving), pin!($upstream));
        tokio::select! {
            biased;
            outcome = &mut serving => outcome,
            _ = &mut upstream => {
                // That would put `Connection: close` into the answer.
                if !*lock(&$proxy.is_upgrading) {
                    serving.as_mut().graceful_shutdown();
                }
                serving.await
            }
        }
    }};
}

pub async fn carry(link: Arc<Link>, Ends { client, server, protocol, is_secure }: Ends) -> Result<(), Stop> {
    let (client, server) = (TokioIo::new(client), TokioIo::new(server));
    let proxy = |sender| {
        let (keyring, is_inspected) =
            (Keyring::of(&link, is_secure), link.state.rules().reach.inspects(&link.host, link.port));
        Arc::new(Proxy {
            link,
            sender,
            keyring,
            is_secure,
            is_inspected,
            is_upgrading: Mutex::default(),
            upgrade: Mutex::default(),
        })
    };
    let service = |proxy: Arc<Proxy>| {
        service_fn(move |request| proxy.clone().answer(Request::map(request, |body| Upload(Some(body)))))
    };
    let unreachable = |cause| Stop::failed("unreachable", cause);
    let outcome = if protocol == Protocol::Http2 {
        let (sender, upstream) =
            client::conn::http2::handshake(TokioExecutor::new(), server).await.map_err(unreachable)?;
        let (proxy, mut builder) =
            (proxy(Sender::Two(sender)), server::conn::http2::Builder::new(TokioExecutor::new()));
        builder.auto_date_header(false).max_concurrent_streams(MOST_STREAMS).max_header_list_size(MAX_HEAD as u32);
        until_either_ends!(proxy, builder.serve_connection(client, service(proxy.clone())), upstream)
    } else {
        let mut builder = client::conn::http1::Builder::new();
        builder.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
        let handshake = builder.preserve_header_case(true).max_headers(MOST_HEADERS).handshake(server);
        let (sender, upstream) = handshake.await.map_err(unreachable)?;
        let (proxy, mut builder) = (proxy(Sender::One(sender.into())), server::conn::http1::Builder::new());
        builder.auto_date_header(false).preserve_header_case(true).half_close(true);
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD).max_headers(MOST_HEADERS);
        let serving = builder.serve_connection(client, service(proxy.clone())).with_upgrades();
        let outcome = until_either_ends!(proxy, serving, upstream.with_upgrades());
        let upgrade = lock(&proxy.upgrade).take();
        if let Some((client, server, scrubber)) = upgrade
            && let Ok((client, server)) = tokio::try_join!(client, server)
        {
            let _ = reply::tunnel(TokioIo::new(client), TokioIo::new(server), scrubber).await;
        }
        outcome
    };
    match outcome {
        // The client has had its 400 or 431.
        Err(cause) if cause.is_parse() => {
            Err(Stop::denied("bad_request", format!("its request cannot be read: {cause}")))
        }
        Err(cause) if cause.is_user() => {
            let root = causes(&cause).last().map(ToString::to_string).unwrap_or_default();
            Err(Stop::failed("server_broke", format!("the server's reply broke off: {root}")))
        }
        _ => Ok(()),
    }
}

type Failure = Box<dyn Error + Send + Sync>;

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// A request that an HTTP/2 server has not begun on is refused in the way that makes a client send it again.
fn failure(error: hyper::Error) -> Failure {
    let is_leaving = |cause: &h2::Error| cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR);
    let is_untouched = causes(&error).filter_map(|cause| cause.downcast_ref()).any(is_leaving);
    if is_untouched { h2::Error::from(h2::Reason::REFUSED_STREAM).into() } else { error.into() }
}

fn refusal(status: StatusCode, crossing: &Crossing) -> Response<Body> {
    let text = Full::new(Bytes::from(format!("sandtree: {crossing}\n")));
    let mut response = Response::new(text.map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

impl Proxy {
    /// Refuses a request for another host, or one that a server could take for two.
    fn require_sound(&self, request: &Request<Upload>) -> Result<(), Stop> {
        let headers = request.headers();
        let named = headers.get_all(HOST).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        for given in named.chain(request.uri().authority().map(ToString::to_string)) {
            self.link.require_authority(&given)?;
        }
        match () {
            () if request.method() == Method::CONNECT => Err(Stop::denied("bad_request", "no tunnel is carried")),
            () if headers.contains_key(TRANSFER_ENCODING) && headers.contains_key(CONTENT_LENGTH) => {
                Err(Stop::denied("bad_request", "it has two lengths"))
            }
            () => Ok(()),
        }
    }

    fn objection(&self, request: &Request<Upload>) -> Option<Stop> {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let overrides = OVERRIDES.iter().flat_map(|name| request.headers().get_all(*name));
        let overrides = overrides.map(|method| method.to_str().unwrap_or_default());
        let in_query = query.split(['&', ';']).filter_map(|pair| pair.strip_prefix("_method="));
        let methods = [request.method().as_str()].into_iter().chain(overrides).chain(in_query);
        let objections =
            methods.filter_map(|method| self.link.objection(Some(&network::Request { method, path, query })));
        objections.max_by_key(|stop| stop.verdict == Verdict::Denied)
    }

    /// An error ends the client's connection or stream, as the server has ended ours.
    async fn answer(self: Arc<Self>, mut request: Request<Upload>) -> Result<Response<Body>, Failure> {
        let (method, path) = (Some(request.method().to_string()), Some(request.uri().path().into()));
        let (asked, journal) =
            (Crossing { kind: Way::Request, method, path, ..self.link.crossing() }, &self.link.state.journal);
        let refuse = |status, stop: Stop| {
            let crossing = stop.of(asked.clone());
            journal.note(crossing.clone());
            Ok(refusal(status, &crossing))
        };
        let crossing = match self.require_sound(&request).err().or_else(|| self.objection(&request)) {
            Some(stop) if stop.verdict == Verdict::Denied => return refuse(StatusCode::FORBIDDEN, stop),
            Some(audited) => audited.of(asked.clone()),
            None => asked.clone(),
        };
        // After any other upgrade, requests would go on unread.
        let is_carried = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"websocket");
        if !request.headers().get_all(UPGRADE).iter().all(is_carried) {
            [UPGRADE.as_str(), "http2-settings"].into_iter().for_each(|name| _ = request.headers_mut().remove(name));
        }
        let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        *lock(&self.is_upgrading) = upgrade.is_some();
        let fresh = self.keyring.is_fleeting.then(|| Keyring::of(&self.link, self.is_secure));
        let filled = fresh.as_ref().unwrap_or(&self.keyring).fill(&mut request);
        // For a 401 an agent would try to refresh its login, and tell of that failure in place of this one.
        if let Some(stop) = filled.refusal {
            return refuse(StatusCode::BAD_REQUEST, stop);
        }
        if self.is_inspected {
            filled.withheld.into_iter().for_each(|stop| journal.note(stop.of(asked.clone())));
            journal.note(Crossing { secrets: filled.names, ..crossing });
        }
        let mut response = self.send(request).await.map_err(failure)?;
        match (response.status(), upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
                *lock(&self.upgrade) = Some((client, hyper::upgrade::on(&mut response), filled.scrubber.clone()));
            }
            (StatusCode::SWITCHING_PROTOCOLS, None) => return Err("it switched protocols unasked".into()),
            _ => *lock(&self.is_upgrading) = false,
        }
        reply::scrubbed(response, filled.scrubber).or_else(|stop| refuse(StatusCode::BAD_GATEWAY, stop))
    }

    async fn send(&self, request: Request<Upload>) -> hyper::Result<Response<Incoming>> {
        match &self.sender {
            Sender::One(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
            Sender::Two(sender) => sender.clone().send_request(request).await,
        }
    }
}
