//! Where a sandbox's commands run: the kinds of backend, and those that a config names.

use std::fmt;

use sandtree_error::Result;
use serde::{Deserialize, Serialize};

use crate::keys::{self, Anchors};
use crate::tables::{Field, Kind, Table};
use crate::{Policy, Rule, Stated};

/// In place of an image: none is used, whatever names one.
pub const NO_IMAGE: &str = "none";

/// Before a path, in place of an image: the image is built from that file.
pub const DOCKERFILE: &str = "dockerfile:";

const SSH: &str = "ssh://";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    #[default]
    Native,
    Docker,
    Podman,
    Apptainer,
    Ssh,
    Command,
    Worktree,
    Local,
}

impl BackendKind {
    pub const NAMES: &[(&str, Self)] = &[
        ("native", Self::Native),
        ("docker", Self::Docker),
        ("podman", Self::Podman),
        ("apptainer", Self::Apptainer),
        ("ssh", Self::Ssh),
        ("command", Self::Command),
        ("worktree", Self::Worktree),
        ("local", Self::Local),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(own, _)| *own == name).map(|(_, kind)| *kind)
    }

    /// Whether it has Docker's command line.
    pub fn is_engine(self) -> bool {
        matches!(self, Self::Docker | Self::Podman)
    }

    pub fn is_container(self) -> bool {
        self.is_engine() || self == Self::Apptainer
    }

    /// Whether its commands run where sandtree's state is out of reach.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Ssh | Self::Command)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Backend {
    pub name: String,
    pub kind: BackendKind,
    /// What ssh logs in to, or an engine's socket.
    pub host: Option<String>,
    pub runtime: Option<String>,
    /// The program, with its first arguments. Empty for the kind's own.
    pub command: Vec<String>,
    /// sandtree's path on the far side, where it is installed there.
    pub supervisor: Option<String>,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = self.host.iter().chain(&self.runtime).chain(&self.command).chain(&self.supervisor);
        let settings: String = settings.map(|word| format!(" {}", crate::quoted(word))).collect();
        write!(f, "{}: {}{settings}", self.name, self.kind.name())
    }
}

pub(crate) const FIELDS: &[Field] = &[
    ("kind", Kind::One, "native, docker, podman, apptainer, ssh, command, worktree or local."),
    (
        "host",
        Kind::One,
        "For ssh, what it logs in to. For docker and podman, a socket of this machine, as unix://PATH.",
    ),
    ("runtime", Kind::One, "For docker and podman: the OCI runtime, such as runsc or kata."),
    ("command", Kind::List, "The program to run, with its first arguments, in place of the kind's own."),
    ("supervisor", Kind::One, "For ssh and command: the path of this version of sandtree there. It is then not sent."),
];

/// A value that is handed to another program as one argument.
pub(crate) fn word(text: &[u8]) -> Result<String, String> {
    match str::from_utf8(text).map(str::trim) {
        Ok(word) if !word.is_empty() && !word.starts_with('-') && !word.contains(char::is_whitespace) => {
            Ok(word.into())
        }
        _ => Err("is not one word, or starts with a dash".into()),
    }
}

pub(crate) fn choice(text: &[u8]) -> Result<String, String> {
    let name = word(text)?;
    match name.strip_prefix(SSH) {
        Some(host) => word(host.as_bytes()).map(|_| name.clone()),
        None => Ok(name.to_lowercase()),
    }
}

/// A path in it is made absolute. The rest is read when the sandbox is created.
pub(crate) fn image(text: &[u8], anchors: &Anchors) -> Result<String, String> {
    let text = str::from_utf8(text).map_err(|_| "is not UTF-8")?.trim();
    let prefix =
        ["oci-archive:", "docker-archive:", "oci:", "dir:", DOCKERFILE].into_iter().find(|it| text.starts_with(it));
    let rest = &text[prefix.map_or(0, str::len)..];
    if prefix.is_none() && !rest.starts_with(['/', '.', '~', '$']) {
        return word(text.as_bytes());
    }
    let path = anchors.expand(rest.as_bytes())?.components().collect::<std::path::PathBuf>();
    Ok(format!("{}{}", prefix.unwrap_or_default(), path.display()))
}

impl Table {
    pub(crate) fn backend(&self, name: &str) -> Result<Backend, String> {
        let name = word(name.as_bytes()).map_err(|why| format!("the name \"{name}\" {why}"))?.to_lowercase();
        if BackendKind::named(&name).is_some() || name.starts_with(SSH) {
            return Err(format!("`{name}` is a kind of backend; give yours another name"));
        }
        let one = |field| self.each(field, |text| word(text.as_bytes())).map(|mut values| values.pop());
        let kind = self.each("kind", |text| keys::choice(text.as_bytes(), BackendKind::NAMES))?.pop();
        let backend = Backend {
            kind: kind.ok_or(format!("`{name}` needs a `kind`"))?,
            name,
            host: one("host")?,
            runtime: one("runtime")?,
            command: self.each("command", |text| Ok(text.into()))?,
            supervisor: one("supervisor")?,
        };
        backend.require_whole().map(|()| backend)
    }
}

impl Backend {
    fn require_whole(&self) -> Result<(), String> {
        let (name, kind) = (&self.name, self.kind);
        let has_program = kind.is_container() || kind.is_remote();
        let strays = [
            ("host", self.host.is_some() && !kind.is_engine() && kind != BackendKind::Ssh),
            ("runtime", self.runtime.is_some() && !kind.is_engine()),
            ("command", !self.command.is_empty() && !has_program),
            ("supervisor", self.supervisor.is_some() && !kind.is_remote()),
        ];
        match (strays.iter().find(|(_, is_stray)| *is_stray), kind, &self.host) {
            (Some((field, _)), ..) => Err(format!("`{name}` has `{field}`, which {} does not take", kind.name())),
            (_, BackendKind::Ssh, None) => Err(format!("`{name}` needs a `host`")),
            (_, BackendKind::Command, _) if self.command.is_empty() => Err(format!("`{name}` needs a `command`")),
            (_, _, Some(host)) if kind.is_engine() && !host.starts_with("unix://") => {
                Err(format!("the `host` of `{name}` is not unix://PATH; another machine takes the kind ssh"))
            }
            _ => Ok(()),
        }
    }
}

impl Policy {
    pub fn stating(&self, key: &str) -> Option<&Stated> {
        self.rules.iter().find(|stated| stated.rule.key() == key)
    }

    pub fn image(&self) -> Option<&str> {
        if let Rule::Image(image) = &self.stating("image")?.rule { Some(&**image) } else { None }
            .filter(|image| *image != NO_IMAGE)
    }

    pub fn user(&self) -> Option<&str> {
        if let Rule::User(user) = &self.stating("user")?.rule { Some(user) } else { None }
    }

    pub fn image_cache(&self) -> Option<u64> {
        if let Rule::ImageCache(size) = &self.stating("image_cache")?.rule { Some(size.0) } else { None }
    }

    pub fn container_capacity(&self) -> Option<u64> {
        if let Rule::ContainerCapacity(count) = self.stating("container_capacity")?.rule { Some(count) } else { None }
    }

    pub fn max_containers(&self) -> Option<u64> {
        if let Rule::MaxContainers(count) = self.stating("max_containers")?.rule { Some(count) } else { None }
    }

    /// Those that its files name.
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.rules.iter().filter_map(|stated| if let Rule::Backends(it) = &stated.rule { Some(it) } else { None })
    }

    pub fn backend(&self) -> Result<Backend> {
        let mut backend = Backend { name: "native".into(), ..Backend::default() };
        if let Some(stated @ Stated { rule: Rule::Backend(name), .. }) = self.stating("backend") {
            let plain = |kind, host| Backend { name: name.clone(), kind, host, ..Backend::default() };
            backend = match (BackendKind::named(name), self.backends().find(|named| named.name == *name)) {
                _ if name.starts_with(SSH) => plain(BackendKind::Ssh, Some(name.clone())),
                (Some(kind), _) if kind.is_remote() => {
                    let hint = "write ssh://HOST, or name a backend in your config, under [backends.NAME]";
                    return Err(stated.refusal("backend_unknown", "does not say where to run", hint));
                }
                (Some(kind), _) => plain(kind, None),
                (None, Some(named)) => named.clone(),
                (None, None) => {
                    let known = BackendKind::NAMES.iter().map(|(name, _)| *name);
                    let known = Vec::from_iter(known.chain(self.backends().map(|named| named.name.as_str())));
                    let hint = format!("choose from {}", known.join(", "));
                    return Err(stated.refusal("backend_unknown", "names no backend", hint));
                }
            };
        }
        if let Some(Stated { rule: Rule::Runtime(runtime), .. }) = self.stating("runtime") {
            backend.runtime = Some(runtime.clone());
        }
        Ok(backend)
    }
}
