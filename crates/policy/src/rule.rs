//! One rule, and where it came from.

use std::fmt;

use sandtree_error::Error;
use sandtree_files::{ByteString, HostPath};
use serde::{Deserialize, Serialize};

use crate::Backend;
use crate::display::Screen;
use crate::network::{Endpoint, Ports, Publish, Resolve, Secret, Target};
use crate::{Cpus, Pattern, Size, Time};

/// In place of a preset's name: none is used, whatever names one.
pub const NO_AGENT: &str = "none";

pub(crate) const DEFAULT_DEPTH: u64 = 8;
pub(crate) const DEFAULT_DESCENDANTS: u64 = 256;

/// Tightest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// As confined, less the project's own secrets.
    Exclusive,
    /// Writes go to the sandbox's own layers. It reads system folders, toolchains and the workspace, with no network.
    #[default]
    Confined,
    /// The project is copy-on-write, and the rest is the host's: files, variables and network.
    Cooperative,
}

/// When the workspace is a copy of the project, in place of an overlay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Copying {
    /// Where an overlay cannot serve.
    #[default]
    Auto,
    Always,
    Never,
}

impl Profile {
    pub(crate) const NAMES: &[(&str, Self)] =
        &[("exclusive", Self::Exclusive), ("confined", Self::Confined), ("cooperative", Self::Cooperative)];
}

impl Copying {
    pub(crate) const NAMES: &[(&str, Self)] = &[("auto", Self::Auto), ("always", Self::Always), ("never", Self::Never)];
}

/// Paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Profile(Profile),
    Read(HostPath),
    Hide(HostPath),
    HideMatching(Pattern),
    ReadOnly(HostPath),
    WriteThrough(HostPath),
    InPlace(bool),
    Frozen(bool),
    Copying(Copying),
    Protect(Pattern),
    /// With no value, the host's.
    Env(ByteString, Option<ByteString>),
    Nested(bool),
    Delegate(bool),
    MaxDepth(u64),
    MaxDescendants(u64),
    Memory(Size),
    Cpus(Cpus),
    Pids(u64),
    Disk(Size),
    Ttl(Time),
    Idle(Time),
    AllowHost(Target),
    DenyHost(Target),
    Resolve(Resolve),
    HostPort(u16),
    HostSocket(HostPath),
    Publish(Publish),
    Endpoint(Endpoint),
    Secret(Secret),
    SshAgent(Target),
    Shared(bool),
    Skills(Option<HostPath>),
    /// The name of a preset.
    Agent(String),
    /// Words with single spaces between them. Only an agent's hook goes by it.
    DenyCommand(String),
    Image(String),
    User(String),
    ImageCache(Size),
    ContainerCapacity(u64),
    MaxContainers(u64),
    /// The name of the one to use.
    Backend(String),
    Runtime(String),
    /// One that can be chosen by its name.
    Backends(Backend),
    Display(bool),
    Screen(Screen),
    StartUrl(String),
    /// Shell source.
    Launch(String),
    /// A sentence about a field of another tool's policy that has no effect here, or another than there.
    PassedOver(String),
    /// A file has a list under this key, though it may be empty. In the ceiling, nothing outside that list is granted.
    Listed(String),
}

impl Rule {
    pub fn key(&self) -> &str {
        match self {
            Self::Profile(_) => "profile",
            Self::Read(_) => "read",
            Self::Hide(_) | Self::HideMatching(_) => "hide",
            Self::ReadOnly(_) => "read_only",
            Self::WriteThrough(_) => "write_through",
            Self::InPlace(_) => "in_place",
            Self::Frozen(_) => "frozen",
            Self::Copying(_) => "copying",
            Self::Protect(_) => "protect",
            Self::Env(..) => "env",
            Self::Nested(_) => "nested",
            Self::Delegate(_) => "delegate",
            Self::MaxDepth(_) => "max_depth",
            Self::MaxDescendants(_) => "max_descendants",
            Self::Memory(_) => "memory",
            Self::Cpus(_) => "cpus",
            Self::Pids(_) => "pids",
            Self::Disk(_) => "disk",
            Self::Ttl(_) => "ttl",
            Self::Idle(_) => "idle",
            Self::AllowHost(_) => "allow_host",
            Self::DenyHost(_) => "deny_host",
            Self::Resolve(_) => "resolve",
            Self::HostPort(_) => "host_port",
            Self::HostSocket(_) => "host_socket",
            Self::Publish(_) => "publish",
            Self::Endpoint(_) => "endpoint",
            Self::Secret(_) => "secret",
            Self::SshAgent(_) => "ssh_agent",
            Self::Shared(_) => "shared",
            Self::Skills(_) => "skills",
            Self::Agent(_) => "agent",
            Self::DenyCommand(_) => "deny_command",
            Self::Image(_) => "image",
            Self::User(_) => "user",
            Self::ImageCache(_) => "image_cache",
            Self::ContainerCapacity(_) => "container_capacity",
            Self::MaxContainers(_) => "max_containers",
            Self::Backend(_) => "backend",
            Self::Runtime(_) => "runtime",
            Self::Backends(_) => "backends",
            Self::Display(_) => "display",
            Self::Screen(_) => "screen",
            Self::StartUrl(_) => "start_url",
            Self::Launch(_) => "launch",
            Self::PassedOver(_) => "passed_over",
            Self::Listed(key) => key,
        }
    }

    /// As it would be written. A variable's value is left out, since it may be a secret.
    pub fn value(&self) -> String {
        match self {
            Self::Profile(profile) => Profile::NAMES[*profile as usize].0.into(),
            Self::Copying(copying) => Copying::NAMES[*copying as usize].0.into(),
            Self::Read(path) | Self::Hide(path) | Self::ReadOnly(path) | Self::WriteThrough(path) => path.to_string(),
            Self::HideMatching(pattern) | Self::Protect(pattern) => pattern.to_string(),
            Self::InPlace(is_on)
            | Self::Frozen(is_on)
            | Self::Nested(is_on)
            | Self::Delegate(is_on)
            | Self::Display(is_on)
            | Self::Shared(is_on) => is_on.to_string(),
            Self::Screen(size) => size.to_string(),
            Self::StartUrl(text) | Self::Launch(text) => text.clone(),
            Self::Env(name, value) => format!("{name}{}", if value.is_some() { "=..." } else { "" }),
            Self::Memory(size) | Self::Disk(size) | Self::ImageCache(size) => size.to_string(),
            Self::Ttl(time) | Self::Idle(time) => time.to_string(),
            Self::Cpus(cpus) => cpus.to_string(),
            Self::Pids(count) | Self::MaxDepth(count) | Self::MaxDescendants(count) => count.to_string(),
            Self::ContainerCapacity(count) | Self::MaxContainers(count) => count.to_string(),
            Self::DenyHost(Target { host, ports: Ports::Any }) => host.to_string(),
            Self::AllowHost(target) | Self::DenyHost(target) | Self::SshAgent(target) => target.to_string(),
            Self::Resolve(resolve) => resolve.to_string(),
            Self::HostPort(port) => port.to_string(),
            Self::HostSocket(path) => path.to_string(),
            Self::Publish(publish) => publish.to_string(),
            Self::Endpoint(endpoint) => endpoint.to_string(),
            Self::Secret(secret) => secret.to_string(),
            Self::Skills(folder) => folder.as_ref().map_or("false".into(), HostPath::to_string),
            Self::PassedOver(text) | Self::Agent(text) | Self::DenyCommand(text) => text.clone(),
            Self::Image(text) | Self::User(text) | Self::Backend(text) | Self::Runtime(text) => text.clone(),
            Self::Backends(backend) => backend.to_string(),
            Self::Listed(_) => "[]".into(),
        }
    }

    /// For a key that has one value: how much this one allows, and how much is allowed with no rule.
    pub(crate) fn looseness(&self) -> Option<(u64, u64)> {
        Some(match *self {
            Self::Profile(profile) => (profile as u64, Profile::default() as u64),
            Self::InPlace(is_on) | Self::Nested(is_on) | Self::Delegate(is_on) | Self::Shared(is_on) => {
                (is_on.into(), 0)
            }
            Self::Display(is_on) => (is_on.into(), 0),
            Self::Skills(ref folder) => (folder.is_some().into(), 0),
            Self::MaxDepth(count) => (count, DEFAULT_DEPTH),
            Self::MaxDescendants(count) => (count, DEFAULT_DESCENDANTS),
            Self::Ttl(Time(amount)) | Self::Idle(Time(amount)) => (amount, u64::MAX),
            Self::Frozen(is_on) => ((!is_on).into(), 1),
            Self::Memory(Size(amount)) | Self::Disk(Size(amount)) | Self::Cpus(Cpus(amount)) | Self::Pids(amount) => {
                (amount, u64::MAX)
            }
            _ => return None,
        })
    }

    /// Whether it gives a sandbox something that the default policy does not.
    pub fn is_grant(&self) -> bool {
        matches!(self, Self::Read(_) | Self::WriteThrough(_) | Self::Env(..) | Self::StartUrl(_) | Self::Launch(_))
            || matches!(self, Self::Agent(name) if name != NO_AGENT)
            || self.opens_network()
            || self.places()
            || self.looseness().is_some_and(|(own, default)| own > default)
    }

    /// Whether it has a say in where, on what system or as whom commands run.
    pub fn places(&self) -> bool {
        use Rule::{Backend, Backends, ContainerCapacity, Image, ImageCache, MaxContainers, Runtime, User};
        matches!(self, Image(_) | User(_) | ImageCache(_) | Backend(_) | Runtime(_) | Backends(_))
            || matches!(self, ContainerCapacity(_) | MaxContainers(_))
    }

    /// Whether it opens a way between the sandbox and anything outside.
    pub fn opens_network(&self) -> bool {
        matches!(
            self,
            Self::AllowHost(_) | Self::Resolve(_) | Self::HostPort(_) | Self::HostSocket(_) | Self::Publish(_)
        ) || self.implied().is_some()
    }

    /// The host that it allows along the way.
    pub(crate) fn implied(&self) -> Option<Self> {
        match self {
            Self::Endpoint(Endpoint { target, .. }) | Self::SshAgent(target) => Some(Self::AllowHost(target.clone())),
            Self::Secret(secret) => Some(Self::AllowHost(secret.reach())),
            _ => None,
        }
    }

    /// Whether both set the same thing, so that only one can hold.
    pub fn competes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Env(name, _), Self::Env(other, _)) => name == other,
            (Self::Copying(_), Self::Copying(_))
            | (Self::Screen(_), Self::Screen(_))
            | (Self::StartUrl(_), Self::StartUrl(_)) => true,
            (Self::Backends(one), Self::Backends(other)) => one.name == other.name,
            _ => {
                (self.looseness().is_some() || self.places())
                    && std::mem::discriminant(self) == std::mem::discriminant(other)
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.key(), self.value())
    }
}

/// Where one value competes with another, the later source wins, below the ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Ceiling,
    /// An agent's. Its origin has the preset's name in place of a file.
    Preset,
    User,
    Project,
    /// One that `--policy` names.
    File,
    Flag,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub source: Source,
    /// With the line in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<(HostPath, usize)>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some((name, _)) if self.source == Source::Preset => write!(f, "the preset {name}"),
            Some((file, line)) => write!(f, "{file}, line {line}"),
            None => f.write_str("the command line"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stated {
    pub rule: Rule,
    pub origin: Origin,
    /// The path as it was written, where that leads to the rule's through a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named: Option<HostPath>,
}

/// The values of one kind of rule among those that are stated.
macro_rules! values {
    ($rules:expr, $kind:ident) => {
        $rules.iter().filter_map(|stated| if let Rule::$kind(value) = &stated.rule { Some(value) } else { None })
    };
}
pub(crate) use values;

impl Stated {
    /// One that stands on no line of a file.
    pub fn new(rule: Rule, source: Source) -> Self {
        Self { rule, origin: Origin { source, file: None }, named: None }
    }

    /// `rules`, and the hosts that they allow along the way.
    pub(crate) fn with_implied(mut rules: Vec<Self>) -> Vec<Self> {
        let implied = rules.iter().filter_map(|stated| Some(Self { rule: stated.rule.implied()?, ..stated.clone() }));
        rules.extend(implied.collect::<Vec<_>>());
        rules
    }

    /// `why` completes a sentence that starts with the rule.
    pub fn refusal(&self, code: &'static str, why: impl fmt::Display, hint: impl Into<String>) -> Error {
        Error::new(code, format!("{}: `{}` {why}", self.origin, self.rule), hint)
    }
}
