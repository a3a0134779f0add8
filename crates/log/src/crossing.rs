//! The event for what has crossed a sandbox's boundary, or has tried to. Like the others, no field of it ever goes.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Lookup,
    #[default]
    Connection,
    /// Anything but TCP.
    Datagram,
    Request,
    /// By the user's ssh agent.
    Signature,
    HostPort,
    HostSocket,
    /// From the host, to a published port.
    Published,
    /// Stands for `count` events that came too fast to be logged.
    Omitted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Allowed,
    /// It broke a rule in audit mode, and passed.
    Audited,
    Denied,
    /// It was allowed, and did not get through.
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crossing {
    pub kind: Way,
    pub verdict: Verdict,
    /// A name, an address, or a socket's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// What was dialled, or refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// As it was sent, without the query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Known only where a rule goes by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// The names of those that were put in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// A code, for each verdict but `allowed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Crossing {
    /// `HOST[:PORT]`.
    pub fn place(&self) -> String {
        self.host.clone().unwrap_or_default() + &self.port.map(|port| format!(":{port}")).unwrap_or_default()
    }
}

/// What it was and why it did not simply pass, without the verdict.
impl fmt::Display for Crossing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (place, text) = (self.place(), |field: &Option<String>| field.clone().unwrap_or_default());
        match self.kind {
            Way::Lookup => write!(f, "lookup of {place}"),
            Way::Connection => write!(f, "connection to {place}"),
            Way::Datagram => write!(f, "datagram to {place}"),
            Way::Request => write!(f, "{} {place}{}", text(&self.method), text(&self.path)),
            Way::Signature if place.is_empty() => write!(f, "request to the ssh agent"),
            Way::Signature => write!(f, "ssh login to {place}"),
            Way::HostPort | Way::HostSocket => write!(f, "connection to the host's {place}"),
            Way::Published => write!(f, "connection from the host to {place}"),
            Way::Omitted => write!(f, "{} more, too fast to be logged", self.count.unwrap_or_default()),
        }?;
        self.program.iter().try_for_each(|program| write!(f, " by {program}"))?;
        if !self.secrets.is_empty() {
            write!(f, " with {}", self.secrets.join(", "))?;
        }
        self.message.iter().try_for_each(|message| write!(f, ": {message}"))
    }
}
