//! The authorities that the host trusts, and the files in which a sandbox gets them.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sandtree_error::{Context, Result};

use crate::Surroundings;

/// Where Debian, Fedora, SUSE and Alpine have theirs.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Its real path.
pub fn system_bundle() -> Option<PathBuf> {
    BUNDLES.iter().find_map(|bundle| Path::new(bundle).canonicalize().ok())
}

fn own_places(surroundings: &Surroundings) -> Vec<PathBuf> {
    let folders = surroundings.path("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
    let is_usual =
        |place: &PathBuf| BUNDLES.iter().map(Path::new).any(|bundle| bundle == place || bundle.parent() == Some(place));
    surroundings
        .path("SSL_CERT_FILE")
        .map(Into::into)
        .into_iter()
        .chain(folders)
        .filter(|place| !is_usual(place))
        .collect()
}

/// Whether the user's variables name authorities beyond the system's.
pub fn has_own_trust(surroundings: &Surroundings) -> bool {
    !own_places(surroundings).is_empty()
}

/// Only certificates are taken from the files, which may hold keys too.
pub fn load(surroundings: &Surroundings) -> Result<Vec<CertificateDer<'static>>> {
    let mut texts = Vec::from_iter(system_bundle().and_then(|bundle| fs::read(bundle).ok()));
    for place in own_places(surroundings) {
        match fs::read_dir(&place) {
            Ok(entries) => texts.extend(entries.flatten().flat_map(|entry| fs::read(entry.path()))),
            Err(_) if surroundings.path("SSL_CERT_FILE") != Some(&place) => {}
            Err(_) => {
                texts.push(fs::read(&place).doing(|| format!("read {}, which SSL_CERT_FILE names", place.display()))?)
            }
        }
    }
    let mut seen = HashSet::new();
    let all = texts.iter().flat_map(|text| CertificateDer::pem_slice_iter(text).flatten());
    Ok(all.filter(|certificate| seen.insert(certificate.to_vec())).collect())
}

pub fn as_pem(certificates: &[CertificateDer]) -> Vec<u8> {
    let mut text = String::new();
    for certificate in certificates {
        text += "-----BEGIN CERTIFICATE-----\n";
        for line in certificate.chunks(48) {
            STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text += "-----END CERTIFICATE-----\n";
    }
    text.into()
}

/// As a JKS file with Java's usual password. Every Java reads that, and none reads PEM.
pub fn as_key_store(certificates: &[CertificateDer]) -> Vec<u8> {
    const TRUSTED_ENTRY: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [0xfeed_feed, 2, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, certificate) in certificates.iter().enumerate() {
        let (alias, date, length) = (text(&number.to_string()), [0; 8], (certificate.len() as u32).to_be_bytes());
        store.extend([&TRUSTED_ENTRY.to_be_bytes()[..], &alias, &date, &text("X.509"), &length, certificate].concat());
    }
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    // The format has this phrase as its salt.
    let check = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], &store].concat());
    [&store, check.as_ref()].concat()
}
