//! Connects to an allowed host. Its name is looked up once, and only addresses that have passed the check are dialled.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use http_body_util::Empty;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use sandtree_error::{Error, Result};
use sandtree_policy::network::{Class, Host, Reach, Refusal};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::Surroundings;
use crate::doors::plain_socket;
use crate::gate::refusal;
use crate::state::{Stop, in_time};

const DIAL_PATIENCE: Duration = Duration::from_secs(30);

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Dialler {
    proxies: Matcher,
    resolver: OnceLock<Option<TokioResolver>>,
}

pub struct Upstream {
    pub stream: TcpStream,
    /// What the server has said that came with a proxy's answer.
    pub early: Bytes,
    /// `None` where a proxy has looked the name up.
    pub address: Option<IpAddr>,
}

fn own_addresses() -> io::Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}

/// Gives the first that answers.
async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let (mut waiting, mut tries, mut failure) = (addresses.iter(), JoinSet::new(), io::ErrorKind::NotFound.into());
    let dial = move |address| async move { plain_socket(address)?.connect(SocketAddr::new(address, port)).await };
    loop {
        match waiting.next() {
            Some(&only) if addresses.len() == 1 => return dial(only).await,
            Some(&address) => _ = tries.spawn(dial(address)),
            None if tries.is_empty() => return Err(failure),
            None => {}
        }
        match tokio::time::timeout(HEAD_START, tries.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
            Ok(Some(Ok(Err(error)))) => failure = error,
            _ => {}
        }
    }
}

impl Dialler {
    pub fn new(surroundings: &Surroundings) -> Result<Self> {
        let first = |names: &[&str]| names.iter().find_map(|name| surroundings.text(name)).unwrap_or_default();
        let (secure, plain) = (first(&["https_proxy", "all_proxy"]), first(&["http_proxy", "all_proxy"]));
        for proxy in [&secure, &plain].into_iter().filter(|proxy| !proxy.is_empty()) {
            let read = Matcher::builder().all(proxy).build().intercept(&Uri::from_static("http://host/"));
            if read.is_none_or(|proxy| proxy.uri().scheme_str() != Some("http")) {
                // It may have a password in it.
                let message = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not of the form http://HOST:PORT";
                return Err(Error::new(
                    "proxy_unsupported",
                    message,
                    "name a proxy that takes CONNECT, or unset the variable",
                ));
            }
        }
        let proxies = Matcher::builder().https(secure).http(plain).no(first(&["no_proxy"])).build();
        Ok(Self { proxies, resolver: OnceLock::new() })
    }

    async fn look_up(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let name = match host {
            Host::Name(name) => name,
            Host::Address(address) => return Ok(vec![*address]),
        };
        let resolver = self.resolver.get_or_init(|| {
            // With no server to ask, /etc/hosts still counts.
            let serverless = |_| {
                TokioResolver::builder_with_config(
                    ResolverConfig::from_parts(None, Vec::new(), Vec::new()),
                    TokioRuntimeProvider::default(),
                )
            };
            let mut builder = TokioResolver::builder_tokio().unwrap_or_else(serverless);
            builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
            builder.build().ok()
        });
        // A search domain could make another host of a name that has dots.
        let name = if name.contains('.') { format!("{name}.") } else { name.clone() };
        let found = resolver.as_ref().ok_or(io::ErrorKind::NotFound)?.lookup_ip(name).await;
        let mut found: Vec<IpAddr> = found.map_err(io::Error::other)?.iter().collect();
        found.sort_by_key(IpAddr::is_ipv6);
        // A machine may lack either family.
        if let Some(at) = found.iter().position(IpAddr::is_ipv6).filter(|&at| at > 1) {
            found.swap(1, at);
        }
        Ok(found)
    }

    async fn admitted(&self, reach: &Reach, host: &Host, port: u16) -> Result<Vec<IpAddr>, Stop> {
        let (mut found, mut own) = (reach.pinned(host), Vec::new());
        if found.is_empty() {
            let unresolved = |cause| Stop::failed("unresolved", format!("the host cannot look it up: {cause}"));
            found = in_time(DIAL_PATIENCE, self.look_up(host)).await.map_err(unresolved)?;
            own = own_addresses().map_err(unresolved)?;
        }
        let mut refused = Stop::failed("unresolved", "it has no address");
        found.retain(|&address| {
            let stop = |why| Stop { address: Some(address), ..refusal(why) };
            reach.admit_address(host, port, address, &own).map_err(|why| refused = stop(why)).is_ok()
        });
        if found.is_empty() { Err(refused) } else { Ok(found) }
    }

    pub async fn dial(&self, reach: &Reach, host: &Host, port: u16) -> Result<Upstream, Stop> {
        let scheme = if port == 80 { "http" } else { "https" };
        let proxy = format!("{scheme}://{host}:{port}/").parse().ok().and_then(|uri| self.proxies.intercept(&uri));
        let is_left_to_proxy = matches!(host, Host::Name(_)) && !reach.minds_address(host);
        let addresses = match (&proxy, host) {
            (Some(_), Host::Name(name)) if is_left_to_proxy && name.rsplit('.').next() == Some("localhost") => {
                return Err(refusal(Refusal::Address(Class::Loopback)));
            }
            (Some(_), _) if is_left_to_proxy => Vec::new(),
            _ => self.admitted(reach, host, port).await?,
        };
        let first = addresses.first().copied();
        let upstream = match proxy.filter(|_| first.is_none_or(|address| Class::of(address, &[]) != Class::Loopback)) {
            Some(proxy) => {
                let to = format!("{}:{port}", first.map_or_else(|| host.clone(), Host::Address));
                let (stream, early) = in_time(DIAL_PATIENCE, self.tunnel(&proxy, &to))
                    .await
                    .map_err(|cause| Stop::failed("proxy_failed", format!("the proxy did not connect: {cause}")))?;
                Upstream { stream, early, address: first }
            }
            None => {
                let unreachable = |cause| Stop { address: first, ..Stop::failed("unreachable", cause) };
                let stream = in_time(DIAL_PATIENCE, connect(&addresses, port)).await.map_err(unreachable)?;
                Upstream {
                    address: stream.peer_addr().map(|peer| peer.ip()).ok().or(first),
                    stream,
                    early: Bytes::new(),
                }
            }
        };
        let _ = upstream.stream.set_nodelay(true);
        Ok(upstream)
    }

    async fn tunnel(&self, proxy: &Intercept, to: &str) -> io::Result<(TcpStream, Bytes)> {
        let host = proxy.uri().host().unwrap_or_default().parse().map_err(io::Error::other)?;
        let stream = connect(&self.look_up(&host).await?, proxy.uri().port_u16().unwrap_or(80)).await?;
        let mut request = Request::connect(to).header(HOST, to);
        if let Some(login) = proxy.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        let handshake =
            hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
        let asking = async move {
            let answer = sender.send_request(request).await.map_err(io::Error::other)?;
            if !answer.status().is_success() {
                return Err(io::Error::other(format!("it answered {}", answer.status())));
            }
            hyper::upgrade::on(answer).await.map_err(io::Error::other)
        };
        let serving = async { connection.with_upgrades().await.map_err(io::Error::other) };
        let (upgraded, ()) = tokio::try_join!(asking, serving)?;
        let parts = upgraded.downcast::<TokioIo<TcpStream>>().map_err(|_| io::ErrorKind::InvalidData)?;
        Ok((parts.io.into_inner(), parts.read_buf))
    }
}
