//! One repository of a registry, behind calls that block. Only a loopback host is spoken to in plain HTTP.
//!
//! A 429 is waited out and a broken download goes on where it broke, both within bounds. The caller verifies blobs.

use std::cell::{Cell, RefCell};
use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use oci_client::client::{BlobResponse, ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError as Failure, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use sandtree_error::{Context, Error, Result};
use tokio::runtime::Runtime;

use crate::credentials;
use crate::digest::{Digest, corrupt};
use crate::manifest::{Blob, Origin, Plan, invalid};
use crate::progress::{Progress, Report};
use crate::reference::{Reference, Version};

const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const USER_AGENT: &str = concat!("sandtree/", env!("CARGO_PKG_VERSION"));
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";
const CONNECT_TIME: Duration = Duration::from_secs(30);
const SILENCE: Duration = Duration::from_secs(60);
/// For all the waits of one pull.
const PATIENCE_SECONDS: u64 = 600;
/// For each request.
const MOST_WAITS: u32 = 10;
const MOST_BREAKS: u32 = 3;

pub struct Registry<'a, 'w> {
    reference: &'a Reference,
    report: &'a Report<'w>,
    login: RegistryAuth,
    client: Client,
    runtime: Runtime,
    /// Set once the registry has been greeted, to the token that it gave, if any.
    token: RefCell<Option<Option<String>>>,
    waited: Cell<u64>,
}

impl<'a, 'w> Registry<'a, 'w> {
    pub fn new(reference: &'a Reference, report: &'a Report<'w>) -> Result<Self> {
        // This fails only if the process has a provider already.
        #[expect(deprecated, reason = "the provider with post-quantum key exchange is a large C library")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut config = ClientConfig {
            user_agent: USER_AGENT,
            connect_timeout: Some(CONNECT_TIME),
            read_timeout: Some(SILENCE),
            ..ClientConfig::default()
        };
        if reference.is_loopback() {
            config.protocol = ClientProtocol::Http;
            // A proxy's loopback is not ours. Naming the proxy is the only way to give exceptions to it.
            let mut proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].into_iter();
            config.http_proxy = proxies.find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()));
            config.no_proxy = Some(LOOPBACK.into());
        }
        let client = Client::try_from(config).map_err(|why| {
            let hint = "install ca-certificates, or name a file of certificates in SSL_CERT_FILE";
            Error::new("registry_unreachable", format!("cannot set up TLS: {}", causes(&why)), hint)
        })?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "start a download")?;
        let login = credentials::find(reference)?;
        Ok(Self { reference, report, login, client, runtime, token: RefCell::new(None), waited: Cell::new(0) })
    }

    pub fn plan(&self) -> Result<Plan> {
        let top = self.fetch_manifest(&self.reference.version)?;
        if let Version::Digest(digest) = &self.reference.version {
            digest.verify("the manifest", &top)?;
        }
        Plan::from_manifest(self, top)
    }

    fn target(&self, version: &Version) -> oci_client::Reference {
        let (host, repository) = (self.reference.host.clone(), self.reference.repository.clone());
        match version {
            Version::Tag(tag) => oci_client::Reference::with_tag(host, repository, tag.clone()),
            Version::Digest(digest) => oci_client::Reference::with_digest(host, repository, digest.to_string()),
        }
    }

    fn fetch_manifest(&self, version: &Version) -> Result<Vec<u8>> {
        let target = self.target(version);
        let path = format!("manifests/{}", target.digest().or(target.tag()).unwrap_or_default());
        let fetch = async || self.client.pull_manifest_raw(&target, &self.login, &MANIFEST_TYPES).await;
        Ok(self.request(&path, fetch)?.0.into())
    }

    /// The blob from `offset` on, and how many bytes come before that because the registry ignored the range.
    fn fetch_blob(&self, digest: &Digest, offset: u64) -> Result<(BoxStream<'static, io::Result<Bytes>>, u64)> {
        let target = self.target(&self.reference.version);
        // With only a digest, the client does not follow URLs that a manifest gives for a layer.
        let fetch = async || match offset {
            0 => self.client.pull_blob_stream(&target, digest.as_str()).await.map(BlobResponse::Full),
            _ => self.client.pull_blob_stream_partial(&target, digest.as_str(), offset, None).await,
        };
        Ok(match self.request(&format!("blobs/{digest}"), fetch)? {
            BlobResponse::Full(body) => (body.stream, offset),
            BlobResponse::Partial(body) => (body.stream, 0),
        })
    }

    fn request<T>(&self, path: &str, send: impl AsyncFn() -> Result<T, Failure>) -> Result<T> {
        let (mut waits, mut may_renew) = (0, self.token.borrow().is_some());
        loop {
            let attempt = async {
                self.greet().await?;
                send().await
            };
            let failure = match self.runtime.block_on(attempt) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            match status(&failure) {
                Some(429) => {
                    self.wait(path, waits)?;
                    waits += 1;
                    may_renew = true;
                }
                // A token can run out during a long pull, and a greeting can be lost to a 429.
                Some(401) if std::mem::take(&mut may_renew) => {}
                _ => return Err(self.explain(&failure)),
            }
            self.token.take();
        }
    }

    /// The client would log in by itself, but it hides why that failed, and panics on a token that is no header value.
    async fn greet(&self) -> Result<(), Failure> {
        if self.token.borrow().is_none() {
            let target = self.target(&self.reference.version);
            let token = self.client.auth(&target, &self.login, RegistryOperation::Pull).await?;
            if token.as_ref().is_some_and(|token| token.contains(|c: char| c.is_ascii_control())) {
                return Err(Failure::AuthenticationFailure("the token is malformed".into()));
            }
            self.token.replace(Some(token));
        }
        Ok(())
    }

    fn wait(&self, path: &str, waits: u32) -> Result<()> {
        let seconds = self.runtime.block_on(self.retry_after(path)).unwrap_or((1 << waits).min(60));
        let waited = self.waited.get();
        if waits == MOST_WAITS || waited.saturating_add(seconds) > PATIENCE_SECONDS {
            let host = &self.reference.host;
            let message = format!("{host} limits the rate of pulls (429), and after {waited} s wants {seconds} s more");
            let hint = format!("try again later, or log in for a higher limit: docker login {host}");
            return Err(Error::new("registry_rate_limit", message, hint));
        }
        self.waited.set(waited + seconds);
        self.report.tell(Progress::RateLimited { seconds });
        std::thread::sleep(Duration::from_secs(seconds));
        Ok(())
    }

    /// The client drops the headers of a refusal, so this asks once more to read them.
    async fn retry_after(&self, path: &str) -> Option<u64> {
        let builder = reqwest::Client::builder().user_agent(USER_AGENT).timeout(CONNECT_TIME);
        let (scheme, builder) =
            if self.reference.is_loopback() { ("http", builder.no_proxy()) } else { ("https", builder) };
        let target = self.target(&self.reference.version);
        let url = format!("{scheme}://{}/v2/{}/{path}", target.resolve_registry(), target.repository());
        let request = builder.build().ok()?.get(url).header("accept", MANIFEST_TYPES.join(", "));
        let token = self.token.borrow().clone().flatten();
        let request = match (token, &self.login) {
            (Some(token), _) => request.bearer_auth(token),
            (None, RegistryAuth::Basic(user, password)) => request.basic_auth(user, Some(password)),
            (None, _) => request,
        };
        request.send().await.ok()?.headers().get("retry-after")?.to_str().ok()?.trim().parse().ok()
    }

    fn explain(&self, failure: &Failure) -> Error {
        let host = &self.reference.host;
        match (status(failure), failure) {
            (Some(401 | 403), _) => {
                let who = if self.login == RegistryAuth::Anonymous { "without a login" } else { "with your login" };
                let hint = format!("check the name; if the image is private, log in: docker login {host}");
                Error::new("registry_denied", format!("{host} refuses access {who}"), hint)
            }
            (Some(404), _) => {
                Error::new("image_not_found", format!("{host} lacks it or a part of it"), "check the name and the tag")
            }
            (_, Failure::DigestError(why)) => corrupt("what the registry sent", why),
            _ => self.unreachable(&causes(failure)),
        }
    }

    fn unreachable(&self, why: &str) -> Error {
        let hint = "check the network, HTTPS_PROXY and SSL_CERT_FILE, and pull again; finished layers are kept";
        Error::new("registry_unreachable", format!("no usable answer from {}: {why}", self.reference.host), hint)
    }
}

impl Origin for Registry<'_, '_> {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let digest = digest_of(blob)?;
        let (body, skip) = self.fetch_blob(&digest, 0)?;
        let left = blob.size;
        Ok(Box::new(Download { registry: self, digest, body, chunk: Bytes::new(), skip, done: 0, left, breaks: 0 }))
    }

    fn manifest(&self, blob: &Blob) -> Result<Vec<u8>> {
        self.fetch_manifest(&Version::Digest(digest_of(blob)?))
    }
}

/// Yields no more than the size that the manifest gave.
struct Download<'r, 'a, 'w> {
    registry: &'r Registry<'a, 'w>,
    digest: Digest,
    body: BoxStream<'static, io::Result<Bytes>>,
    chunk: Bytes,
    skip: u64,
    done: u64,
    left: u64,
    breaks: u32,
}

impl Read for Download<'_, '_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() && self.left > 0 {
            match self.registry.runtime.block_on(async { self.body.next().await }) {
                None => self.left = 0,
                // The blob has ended early, and the caller's own check says so better.
                Some(Err(why)) if why.get_ref().is_some_and(|why| why.is::<DigestError>()) => self.left = 0,
                Some(Ok(mut chunk)) => {
                    let skipped = self.skip.min(chunk.len() as u64);
                    self.skip -= skipped;
                    self.chunk = chunk.split_off(skipped as usize);
                }
                Some(Err(why)) if self.breaks >= MOST_BREAKS => {
                    return Err(io::Error::other(self.registry.unreachable(&causes(&why))));
                }
                Some(Err(_)) => {
                    self.breaks += 1;
                    (self.body, self.skip) =
                        self.registry.fetch_blob(&self.digest, self.done).map_err(io::Error::other)?;
                }
            }
        }
        let count = self.left.min(self.chunk.len().min(buffer.len()) as u64);
        buffer[..count as usize].copy_from_slice(&self.chunk.split_to(count as usize));
        self.done += count;
        self.left -= count;
        Ok(count as usize)
    }
}

fn digest_of(blob: &Blob) -> Result<Digest> {
    blob.digest.clone().ok_or_else(|| invalid(format!("{} has no digest", blob.name)))
}

/// The HTTP status behind a failure, as far as the client lets it be known.
fn status(failure: &Failure) -> Option<u16> {
    match failure {
        Failure::AuthenticationFailure(body) => {
            Some(if body.to_ascii_lowercase().replace(' ', "").contains("toomanyrequests") { 429 } else { 401 })
        }
        Failure::UnauthorizedError { .. } => Some(401),
        Failure::ServerError { code, .. } => Some(*code),
        Failure::RequestError(cause) => cause.status().map(|status| status.as_u16()),
        Failure::RegistryError { envelope, .. } => envelope.errors.iter().find_map(|error| match error.code {
            OciErrorCode::Toomanyrequests => Some(429),
            OciErrorCode::Unauthorized | OciErrorCode::Denied => Some(401),
            OciErrorCode::ManifestUnknown
            | OciErrorCode::NameUnknown
            | OciErrorCode::BlobUnknown
            | OciErrorCode::NotFound => Some(404),
            _ => None,
        }),
        _ => None,
    }
}

/// The innermost cause, shortened. The outer ones quote URLs, which may be signed.
fn causes(error: &dyn std::error::Error) -> String {
    let innermost = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    innermost.to_string().chars().take(300).collect()
}
