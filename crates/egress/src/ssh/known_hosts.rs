//! The keys that the user already trusts for some hosts, found as ssh finds them with no configuration.

use std::io::ErrorKind;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use sandtree_error::{Error, Result};
use sandtree_policy::network::{HostPattern, Ports, Target, sequence};

use super::host_key::{HostKey, KINDS};

const USERS_FILES: [&str; 2] = [".ssh/known_hosts", ".ssh/known_hosts2"];
const SYSTEMS_FILES: [&str; 2] = ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"];

#[derive(Clone, Debug)]
pub struct KnownHosts(Vec<Known>);

#[derive(Clone, Debug)]
struct Known {
    host: Target,
    key: HostKey,
    line: String,
}

impl KnownHosts {
    /// Fails unless each of `hosts` has a key that can be used.
    pub fn find(hosts: &[Target], home: &Path) -> Result<Self> {
        let mut text = String::new();
        for file in USERS_FILES.map(|file| home.join(file)).into_iter().chain(SYSTEMS_FILES.map(Into::into)) {
            match std::fs::read(&file) {
                Ok(bytes) => text.extend([&String::from_utf8_lossy(&bytes), "\n"]),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(error) => return Err(Error::io(&format!("read {}", file.display()), &error)),
            }
        }
        Self::among(hosts, &text)
    }

    pub(super) fn among(hosts: &[Target], text: &str) -> Result<Self> {
        let lines: Vec<Line> = text.lines().filter_map(Line::parse).collect();
        let found: Vec<Vec<Known>> = hosts.iter().map(|host| keys_of(host, &lines)).collect::<Result<_>>()?;
        Ok(Self(found.concat()))
    }

    /// A `known_hosts` file that names no other host.
    pub fn text(&self) -> String {
        self.0.iter().map(|known| known.line.as_str()).collect()
    }

    pub(super) fn hosts_with(&self, key: &HostKey) -> Vec<&Target> {
        self.0.iter().filter(|known| known.key == *key).map(|known| &known.host).collect()
    }
}

struct Line<'a> {
    /// Empty on a line that just gives a host's key.
    marker: &'a str,
    hosts: &'a str,
    encoded: &'a str,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let first = words.next().filter(|word| !word.starts_with('#'))?;
        let (marker, hosts) = if first.starts_with('@') { (first, words.next()?) } else { ("", first) };
        Some(Self { marker, hosts, encoded: words.nth(1)? })
    }

    fn key(&self) -> Option<HostKey> {
        HostKey::parse(&STANDARD.decode(self.encoded).ok()?)
    }

    fn is_for(&self, name: &str) -> bool {
        if let Some((salt, hash)) = self.hosts.strip_prefix("|1|").and_then(|rest| rest.split_once('|')) {
            let (Ok(salt), Ok(hash)) = (STANDARD.decode(salt), STANDARD.decode(hash)) else { return false };
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
            return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
        }
        let fits = |pattern: &str| {
            let is_like = |one: &u8, other: &u8| *one == b'?' || one.eq_ignore_ascii_case(other);
            sequence(pattern.as_bytes(), name.as_bytes(), |byte| *byte == b'*', is_like)
        };
        let patterns = || self.hosts.split(',');
        patterns().any(fits) && !patterns().filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
    }
}

fn keys_of(host: &Target, lines: &[Line]) -> Result<Vec<Known>> {
    let bare = match &host.host {
        HostPattern::Network(one) => one.addr().to_string(),
        name => name.to_string(),
    };
    let (name, login) = match host.ports {
        Ports::One(port) if port != 22 => (format!("[{bare}]:{port}"), format!("ssh -p {port} {bare}")),
        _ => (bare.clone(), format!("ssh {bare}")),
    };
    let lines_for = |name: &str| lines.iter().filter(|line| line.is_for(name)).collect::<Vec<_>>();
    let mut own = lines_for(&name);
    // As ssh does, for a port that has no key of its own.
    if !own.iter().any(|line| line.marker.is_empty()) {
        own.extend(lines_for(&bare));
    }
    // A key that is revoked for one host has leaked for all.
    let revoked: Vec<HostKey> = lines.iter().filter(|line| line.marker == "@revoked").filter_map(Line::key).collect();
    let usable = own.iter().filter(|line| line.marker.is_empty()).filter_map(|line| {
        let key = line.key().filter(|key| !revoked.contains(key))?;
        Some(Known { host: host.clone(), line: format!("{name} {} {}\n", key.kind(), line.encoded), key })
    });
    let known: Vec<Known> = usable.collect();
    if known.is_empty() { Err(no_key(host, &login, &own, &revoked)) } else { Ok(known) }
}

fn no_key(host: &Target, login: &str, own: &[&Line], revoked: &[HostKey]) -> Error {
    let add = "add the host's own public key to ~/.ssh/known_hosts";
    let (why, hint) = if own.iter().filter_map(|line| line.key()).any(|key| revoked.contains(&key)) {
        ("its key in known_hosts is revoked", format!("get the new key from the host's owner, and {add}"))
    } else if own.iter().any(|line| line.marker == "@cert-authority") {
        ("known_hosts has it under @cert-authority, which is not supported", add.into())
    } else if own.iter().any(|line| line.marker.is_empty()) {
        ("known_hosts has no key of a supported kind for it", format!("{add}, as {KINDS}"))
    } else {
        ("known_hosts has no key for it", format!("outside the sandbox, run `{login}` once and check the fingerprint"))
    };
    Error::new("ssh_host_unknown", format!("cannot let ssh log in to {host}: {why}"), hint)
}
