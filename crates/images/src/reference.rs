//! Names of images in registries, with Docker's defaults filled in, so that one image has one spelling.
//!
//! The registry client has a parser too, but that compiles a regular expression, which a warm start cannot afford.

use std::fmt;
use std::net::IpAddr;

use crate::digest::Digest;

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// With its port, if it has one.
    pub host: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    Tag(String),
    Digest(Digest),
}

impl Reference {
    /// The error is the reason.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (host, rest) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, name),
        };
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        if !is_host(host) {
            return Err(format!("{host:?} is not a host"));
        }
        let host = canonical_host(host);
        let library = if host == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        if library.len() + repository.len() > 255 || !repository.split('/').all(is_repository_part) {
            return Err("a repository has lower-case letters and digits, with . _ - or / between them".into());
        }
        if tag.is_empty() || tag.len() > 128 || tag.starts_with(['.', '-']) || !is_made_of(tag, "._-") {
            return Err(format!("{tag:?} is not a tag"));
        }
        let version = match digest {
            Some(digest) => Version::Digest(digest.to_owned().try_into()?),
            None => Version::Tag(tag.into()),
        };
        Ok(Self { host, repository: format!("{library}{repository}"), version })
    }

    pub fn is_loopback(&self) -> bool {
        let name = split_port(&self.host).0;
        name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Version::Tag(tag) => write!(f, "{}/{}:{tag}", self.host, self.repository),
            Version::Digest(digest) => write!(f, "{}/{}@{digest}", self.host, self.repository),
        }
    }
}

pub fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

fn split_port(host: &str) -> (&str, Option<&str>) {
    host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or((host, None), |(name, port)| (name, Some(port)))
}

fn is_host(host: &str) -> bool {
    let (name, port) = split_port(host);
    let is_name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.split('.').all(|label| !label.is_empty() && is_made_of(label, "-")),
    };
    is_name && port.is_none_or(|port| is_made_of(port, "") && port.parse::<u16>().is_ok())
}

fn is_repository_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain) && part.ends_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}

fn is_made_of(text: &str, marks: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_get_plain_http() {
        let is_loopback = |host: &str| Reference::parse(&format!("{host}/x")).unwrap().is_loopback();
        assert!(["localhost", "localhost:1", "127.0.0.2:5000", "[::1]", "[::1]:1"].into_iter().all(is_loopback));
        assert!(!["localhost.example", "127.0.0.1.example:1", "192.0.2.1"].into_iter().any(is_loopback));
    }
}
