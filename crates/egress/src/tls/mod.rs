//! Opens TLS for the hosts that have rules or a secret. The authority is made at each start, and its key is only here.

mod server;
pub mod trust;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, ServerConfig};
use sandtree_policy::network::Host;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::http::Ends;
use crate::link::Stream;
use crate::sniff::{Hello, Protocol};
use crate::state::{PATIENCE, Stop, in_time, lock};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Browsers take no longer one.
const LEAF_DAYS: u32 = 390;
const AUTHORITY_DAYS: u32 = 3650;

const REMEMBERED_HOSTS: usize = 256;

pub struct Tls {
    authority: CertifiedIssuer<'static, KeyPair>,
    /// That of every leaf, so that a browser can be told to trust it.
    key: KeyPair,
    upstream: ClientConfig,
    leaves: Mutex<HashMap<Host, ServerConfig>>,
}

#[expect(
    deprecated,
    reason = "the provider with post-quantum key exchange is a large C library that every start would load"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn parameters(names: Vec<String>, subject: &str, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(names)?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (parameters.not_before, parameters.not_after) = (now - DAY, now + DAY * days);
    parameters.distinguished_name.push(DnType::CommonName, subject);
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}

impl Tls {
    /// Servers are verified against `trusted`.
    pub fn new(trusted: &[CertificateDer<'static>]) -> io::Result<Self> {
        let make = || {
            // A sandbox inside this one trusts both, and must be able to tell them apart.
            let subject = format!("sandtree sandbox {}", sandtree_files::random_hex(8));
            let mut parameters = parameters(Vec::new(), &subject, AUTHORITY_DAYS)?;
            parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)
        };
        let verifier = Arc::new(server::Verifier::new(trusted, provider())?);
        let upstream = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let upstream = upstream
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        let (authority, key) = make().and_then(|it| Ok((it, KeyPair::generate()?))).map_err(io::Error::other)?;
        Ok(Self { authority, key, upstream, leaves: Mutex::default() })
    }

    /// As Chromium names a public key.
    pub fn key_hash(&self) -> String {
        BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, &self.key.subject_public_key_info()))
    }

    pub fn certificate(&self) -> CertificateDer<'static> {
        self.authority.der().clone()
    }

    fn posing_as(&self, host: &Host, name: &str) -> io::Result<ServerConfig> {
        let mut leaves = lock(&self.leaves);
        if let Some(config) = leaves.get(host) {
            return Ok(config.clone());
        }
        let make = || {
            let mut parameters = parameters(vec![name.into()], &format!("{name:.64}"), LEAF_DAYS)?;
            parameters.is_ca = IsCa::ExplicitNoCa;
            parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            parameters.signed_by(&self.key, &self.authority)
        };
        let leaf = make().map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(self.upstream.crypto_provider().clone())
            .with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.with_no_client_auth().with_single_cert(vec![leaf.into()], key);
        if leaves.len() >= REMEMBERED_HOSTS {
            leaves.clear();
        }
        Ok(leaves.entry(host.clone()).or_insert(config.map_err(io::Error::other)?).clone())
    }

    /// The server comes first, so that the client gets the version of HTTP that it has chosen, or no handshake at all.
    pub async fn open(
        &self,
        host: &Host,
        hello: Hello,
        client: Box<dyn Stream>,
        server: TcpStream,
    ) -> Result<Ends, Stop> {
        let name = match host {
            Host::Name(name) => name.clone(),
            Host::Address(address) => address.to_string(),
        };
        let mut config = self.upstream.clone();
        config.alpn_protocols = hello.protocols;
        config.alpn_protocols.retain(|protocol| protocol == b"h2" || protocol == b"http/1.1");
        let connecting = async {
            let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
            TlsConnector::from(Arc::new(config)).connect(name, Box::new(server) as Box<dyn Stream>).await
        };
        let unverified = |cause| Stop::failed("server_tls", format!("TLS with the server failed: {cause}"));
        let server = in_time(PATIENCE, connecting).await.map_err(unverified)?;
        let chosen = server.get_ref().1.alpn_protocol().map(Vec::from);
        let protocol = if chosen.as_deref() == Some(b"h2") { Protocol::Http2 } else { Protocol::Http1 };
        let accepting = async {
            let mut config = self.posing_as(host, &name)?;
            config.alpn_protocols = Vec::from_iter(chosen);
            TlsAcceptor::from(Arc::new(config)).accept(client).await
        };
        let distrusted =
            |cause| Stop::failed("client_tls", format!("the client may not trust $SSL_CERT_FILE: {cause}"));
        let client = in_time(PATIENCE, accepting).await.map_err(distrusted)?;
        Ok(Ends { client: Box::new(client), server: server::lenient(server), protocol, is_secure: true })
    }
}
