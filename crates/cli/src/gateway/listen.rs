//! Sockets, TLS and connections.

use std::fs;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sandtree_error::{Context, Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

/// More wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 4096;

/// For a handshake, and for a request's head.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// How a request has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Tcp { is_tls: bool },
    Unix,
}

enum Socket {
    Tcp(TcpListener, Option<TlsAcceptor>),
    Unix(UnixListener),
}

pub struct Listener {
    socket: Socket,
    pub url: String,
}

pub fn tls((chain, key): (&Path, &Path)) -> Result<TlsAcceptor> {
    let invalid = |file: &Path, cause: &dyn std::fmt::Display| {
        let hint = "give a certificate chain and its own private key, both as PEM";
        Error::new("tls_invalid", format!("cannot use {}: {cause}", file.display()), hint)
    };
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates = certificates.map_err(|cause| invalid(chain, &cause))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| invalid(key, &cause))?;
    #[expect(deprecated, reason = "the provider with post-quantum key exchange is a large C library")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret))
        .map_err(|cause| invalid(chain, &cause))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// One that an earlier gateway has left is replaced.
fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).map(|()| listener)
}

impl Address {
    pub fn release(&self) {
        if let Self::Unix(path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

impl Listener {
    pub fn bind(address: &Address, tls: Option<TlsAcceptor>) -> Result<Self> {
        let hinted = |error| Error { hint: "choose another address with --listen".into(), ..error };
        match address {
            Address::Tcp(address) if tls.is_none() && !address.ip().to_canonical().is_loopback() => {
                let message =
                    format!("{address} can be reached from other machines, and tokens would cross in the clear");
                Err(Error::new("tls_needed", message, "add --tls-cert and --tls-key"))
            }
            Address::Tcp(address) => {
                let bind = || {
                    let listener = TcpListener::bind(address)?;
                    rustix::net::listen(&listener, MAX_CONNECTIONS as i32)?;
                    io::Result::Ok((listener.local_addr()?, listener))
                };
                let (bound, listener) = bind().doing(|| format!("listen on {address}")).map_err(hinted)?;
                let url = format!("http{}://{bound}", if tls.is_some() { "s" } else { "" });
                Ok(Self { socket: Socket::Tcp(listener, tls), url })
            }
            Address::Unix(path) => {
                let listener = bind_unix(path).doing(|| format!("listen on {}", path.display())).map_err(hinted)?;
                let whole = std::path::absolute(path).unwrap_or_else(|_| path.clone());
                Ok(Self { socket: Socket::Unix(listener), url: format!("unix://{}", whole.display()) })
            }
        }
    }

    pub fn is_tcp(&self) -> bool {
        matches!(self.socket, Socket::Tcp(..))
    }

    pub async fn serve(self, router: Router) -> Result<()> {
        let served = match self.socket {
            Socket::Tcp(listener, tls) => serve_tcp(listener, tls, router).await,
            Socket::Unix(listener) => serve_unix(listener, router).await,
        };
        served.doing(|| format!("serve on {}", self.url))
    }
}

/// Accepting fails for want of descriptors, or for a client that has left. Neither lasts.
async fn accept_all<S, F: Future<Output: Send> + Send + 'static>(
    accept: impl AsyncFn() -> io::Result<S>,
    converse: impl Fn(S) -> F,
) -> io::Result<()> {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = room.clone().acquire_owned().await.map_err(io::Error::other)?;
        match accept().await.map(&converse) {
            Ok(conversation) => drop(tokio::spawn(async move { (conversation.await, drop(place)).1 })),
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn serve_tcp(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) -> io::Result<()> {
    let listener = listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener))?;
    let router = router.layer(Extension(Way::Tcp { is_tls: tls.is_some() })).with_state(());
    let serve = |(stream, _): (tokio::net::TcpStream, _)| {
        let (tls, router) = (tls.clone(), router.clone());
        async move {
            stream.set_nodelay(true)?;
            timeout(PATIENCE, stream.readable()).await??;
            match tls {
                Some(tls) => converse(timeout(PATIENCE, tls.accept(stream)).await??, router).await,
                None => converse(stream, router).await,
            }
        }
    };
    accept_all(async || listener.accept().await, serve).await
}

async fn serve_unix(listener: UnixListener, router: Router) -> io::Result<()> {
    let listener = listener.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(listener))?;
    let router = router.layer(Extension(Way::Unix)).with_state(());
    let serve = |(stream, _): (tokio::net::UnixStream, _)| {
        let router = router.clone();
        async move {
            // For a moment, the socket had whatever mode the umask gave it.
            if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            converse(stream, router).await
        }
    };
    accept_all(async || listener.accept().await, serve).await
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, router: Router) -> io::Result<()> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(128 << 10);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(PATIENCE);
    builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await.map_err(io::Error::other)
}
