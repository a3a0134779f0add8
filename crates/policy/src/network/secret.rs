//! A secret as a policy has it: where its value comes from, and which host may get it. The value is never here.

use std::fmt;
use std::str::FromStr;

use sandtree_files::{Digest, HostPath};
use serde::{Deserialize, Serialize};

use super::{HostPattern, Ports, Target};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    Variable(String),
    File(HostPath),
    /// Shell source, which prints it.
    Command(String),
    Login(Login),
}

/// A token in a file of an agent's. The agent on the host replaces it, so it is read for each request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Login {
    pub file: HostPath,
    /// JSON pointers, to the token and to the time at which it expires.
    pub token: String,
    pub expires: Option<String>,
    /// What the user does to get a new one.
    pub renew: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Secret {
    /// Of the variable that holds its placeholder inside.
    pub name: String,
    /// With no port named, each one on which the host is allowed.
    pub target: Target,
    pub source: SecretSource,
    /// Whether it may also be sent without TLS.
    pub plaintext: bool,
}

fn variable_name(text: &str) -> Result<String, String> {
    let is_name =
        text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| text.into()).ok_or("needs the name of a variable, and never its value".into())
}

impl Secret {
    /// From the variable of the same name, and over TLS only.
    pub fn new(name: &str, host: &str) -> Result<Self, String> {
        let (name, target) = (variable_name(name.trim())?, Target::parse(host, Ports::Any)?);
        if target.host == HostPattern::Any {
            return Err("would give the secret to every host".into());
        }
        Ok(Self { source: SecretSource::Variable(name.clone()), name, target, plaintext: false })
    }

    /// What the sandbox holds. It needs no escaping in a header or a URL, and is no part of another's.
    pub fn placeholder(&self) -> String {
        format!("sandtree-placeholder-{}-{}", self.name, Digest::of(self.name.as_bytes()).short())
    }

    /// What naming it allows.
    pub fn reach(&self) -> Target {
        let ports = match self.target.ports {
            Ports::Any if self.plaintext => Ports::Web,
            Ports::Any => Ports::One(443),
            named => named,
        };
        Target { host: self.target.host.clone(), ports }
    }

    /// Its host, as it is written.
    pub fn host(&self) -> String {
        if self.target.ports == Ports::Any { self.target.host.to_string() } else { self.target.to_string() }
    }

    /// Whether it is the same secret as `other`, for no more hosts and with no less protection.
    pub fn is_within(&self, other: &Self) -> bool {
        (&self.name, &self.source) == (&other.name, &other.source)
            && other.target.covers(&self.target)
            && self.plaintext <= other.plaintext
    }
}

/// `NAME@HOST[:PORT]`.
impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.rsplit_once('@').map_or(Err("is not NAME@HOST".into()), |(name, host)| Self::new(name, host))
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.host())?;
        match &self.source {
            SecretSource::Variable(variable) if *variable == self.name => {}
            SecretSource::Variable(variable) => write!(f, ", from the variable {variable}")?,
            SecretSource::File(file) => write!(f, ", from the file {file}")?,
            SecretSource::Login(login) => write!(f, ", from the login in {}", login.file)?,
            SecretSource::Command(command) => write!(f, ", from running on the host: {command}")?,
        }
        f.write_str(if self.plaintext { ", also without TLS" } else { "" })
    }
}
