//! Where a sandbox's commands run: the kinds of backend, and those that a config names.

use std::fmt;

use sandtree_error::Result;
use serde::{Deserialize, Serialize};

use crate::rule::values;
use crate::tables::{Field, Kind, Table};
use crate::{Anchors, Cluster, Policy, Rule, Stated, Time, spelling};

/// In place of an image: none is used, whatever names one.
pub const NO_IMAGE: &str = "none";

/// Before a path, in place of an image: the image is built from that file.
pub const DOCKERFILE: &str = "dockerfile:";

/// The hosted services that need no table in a config, and the program of the Python package that drives them.
pub const SERVICES: &[&str] = &["daytona", "modal", "openshell", "vercel"];
const DRIVER: &str = "sandtree-driver";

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
    Kubernetes,
    Hosted,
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
        ("kubernetes", Self::Kubernetes),
        ("hosted", Self::Hosted),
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
        self.is_machine() || matches!(self, Self::Kubernetes | Self::Hosted)
    }

    /// Whether it leads to a machine that is not made for the sandbox.
    pub fn is_machine(self) -> bool {
        matches!(self, Self::Ssh | Self::Command)
    }

    pub fn needs_image(self) -> bool {
        self.is_container() || self == Self::Kubernetes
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Box<Cluster>>,
    /// The longest that one pod or hosted sandbox lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// For a hosted backend's driver.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<(String, String)>,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = self.host.iter().chain(&self.runtime).chain(&self.command).chain(&self.supervisor);
        let named = self.cluster.iter().flat_map(|cluster| cluster.settings());
        let named = named.chain(self.deadline.map(|time| ("deadline".into(), time.to_string())));
        let named = named.chain(self.options.clone()).map(|(name, value)| format!("{name}={value}"));
        let settings: String = settings.cloned().chain(named).map(|it| format!(" {}", crate::quoted(&it))).collect();
        write!(f, "{}: {}{settings}", self.name, self.kind.name())
    }
}

#[rustfmt::skip]
pub(crate) const FIELDS: &[Field] = &[
    ("kind", Kind::One, "native, docker, podman, apptainer, ssh, command, worktree, local, kubernetes or hosted."),
    ("host", Kind::One, "For ssh, what it logs in to. For docker and podman, a socket of this machine, as unix://PATH."),
    ("runtime", Kind::One, "For docker and podman, the OCI runtime, such as runsc or kata. For kubernetes, a RuntimeClass."),
    ("command", Kind::List, "The program to run, with its first arguments, in place of the kind's own. For hosted, the driver."),
    ("supervisor", Kind::One, "Away from this machine: the path of this version of sandtree there. It is then not sent."),
    ("deadline", Kind::Amount, "For kubernetes and hosted: the longest that a pod (24h) or a hosted sandbox (1h) lasts."),
    ("options", Kind::List, "For hosted: the driver's own settings, each as NAME=VALUE."),
    ("kubeconfig", Kind::One, "For kubernetes: the file, in place of KUBECONFIG, ~/.kube/config or the pod's own account."),
    ("context", Kind::One, "For kubernetes: the kubeconfig's context. The default is the current one."),
    ("namespace", Kind::One, "For kubernetes: where the pods go. The default is the context's."),
    ("pods", Kind::One, "For kubernetes: auto, shared, privileged or restricted."),
    ("pod_memory", Kind::Amount, "For kubernetes: each pod's request and limit, unless its sandbox has a limit."),
    ("pod_cpus", Kind::Amount, "For kubernetes: the same for processors."),
    ("node_selector", Kind::List, "For kubernetes: labels that a node must have, each as NAME=VALUE."),
    ("tolerate", Kind::List, "For kubernetes: the keys of the taints that pods tolerate."),
    ("pull_secret", Kind::List, "For kubernetes: the Secrets with which nodes pull images."),
    ("warm", Kind::Amount, "For kubernetes: how many more sandboxes can start with no wait for a pod. The default is 1."),
    ("idle", Kind::Amount, "For kubernetes: how long an unused pod is kept. The default is 2m."),
    ("patience", Kind::Amount, "For kubernetes: how long a sandbox waits for a pod. The default is 5m."),
    ("lease", Kind::Amount, "For kubernetes: how soon the cluster removes the pods of a sandtree that has gone. The default is 10m."),
];

/// Which kinds take `field`.
fn takes(kind: BackendKind, field: &str) -> bool {
    let is_cluster = kind == BackendKind::Kubernetes;
    match field {
        "kind" => true,
        "host" => kind.is_engine() || kind == BackendKind::Ssh,
        "runtime" => kind.is_engine() || is_cluster,
        "command" => kind.is_container() || (kind.is_remote() && !is_cluster),
        "supervisor" => kind.is_remote(),
        "deadline" => is_cluster || kind == BackendKind::Hosted,
        "options" => kind == BackendKind::Hosted,
        _ => is_cluster,
    }
}

pub(crate) fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(name, _)| !name.is_empty()).ok_or_else(|| "is not NAME=VALUE".into())
}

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
    pub(crate) fn backend(&self, name: &str, anchors: &Anchors) -> Result<Backend, String> {
        let name = word(name.as_bytes()).map_err(|why| format!("the name \"{name}\" {why}"))?.to_lowercase();
        // Later kinds keep no name from the configs that had it first.
        let is_reserved = BackendKind::named(&name).is_some_and(|kind| kind < BackendKind::Kubernetes);
        if is_reserved || name.starts_with(SSH) {
            return Err(format!("`{name}` is a kind of backend; give yours another name"));
        }
        let kind = self.each("kind", |text| spelling::choice(text.as_bytes(), BackendKind::NAMES))?.pop();
        let kind = kind.ok_or(format!("`{name}` needs a `kind`"))?;
        if let Some((field, _)) = self.0.iter().find(|(field, values)| !values.is_empty() && !takes(kind, field)) {
            return Err(format!("`{name}` has `{field}`, which {} does not take", kind.name()));
        }
        let backend = Backend {
            kind,
            name,
            host: self.word("host")?,
            runtime: self.word("runtime")?,
            command: self.each("command", |text| Ok(text.into()))?,
            supervisor: self.word("supervisor")?,
            cluster: (kind == BackendKind::Kubernetes).then(|| self.cluster(anchors)).transpose()?.map(Box::new),
            deadline: self.each("deadline", str::parse)?.pop(),
            options: self.each("options", pair)?,
        };
        backend.require_whole().map(|()| backend)
    }

    pub(crate) fn word(&self, field: &str) -> Result<Option<String>, String> {
        Ok(self.each(field, |text| word(text.as_bytes()))?.pop())
    }
}

impl Backend {
    fn require_whole(&self) -> Result<(), String> {
        let (name, kind) = (&self.name, self.kind);
        match (kind, &self.host) {
            (BackendKind::Ssh, None) => Err(format!("`{name}` needs a `host`")),
            (BackendKind::Command | BackendKind::Hosted, _) if self.command.is_empty() => {
                Err(format!("`{name}` needs a `command`"))
            }
            (_, Some(host)) if kind.is_engine() && !host.starts_with("unix://") => {
                Err(format!("the `host` of `{name}` is not unix://PATH; another machine takes the kind ssh"))
            }
            _ => Ok(()),
        }
    }

    /// One of the [`SERVICES`].
    pub fn of_service(name: &str) -> Self {
        let command = vec![DRIVER.into(), name.into()];
        Self { name: name.into(), kind: BackendKind::Hosted, command, ..Self::default() }
    }
}

impl Policy {
    pub fn stating(&self, key: &str) -> Option<&Stated> {
        self.rules.iter().find(|stated| stated.rule.key() == key)
    }

    pub fn image(&self) -> Option<&str> {
        values!(self.rules, Image).next().map(String::as_str).filter(|image| *image != NO_IMAGE)
    }

    pub fn user(&self) -> Option<&str> {
        values!(self.rules, User).next().map(String::as_str)
    }

    pub fn image_cache(&self) -> Option<u64> {
        values!(self.rules, ImageCache).next().map(|size| size.0)
    }

    pub fn container_capacity(&self) -> Option<u64> {
        values!(self.rules, ContainerCapacity).next().copied()
    }

    pub fn max_containers(&self) -> Option<u64> {
        values!(self.rules, MaxContainers).next().copied()
    }

    /// Those that its files name.
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        values!(self.rules, Backends)
    }

    pub fn backend(&self) -> Result<Backend> {
        let mut backend = Backend { name: "native".into(), ..Backend::default() };
        if let Some(stated @ Stated { rule: Rule::Backend(name), .. }) = self.stating("backend") {
            let plain = |kind, host| Backend { name: name.clone(), kind, host, ..Backend::default() };
            backend = match (BackendKind::named(name), self.backends().find(|named| named.name == *name)) {
                _ if name.starts_with(SSH) => plain(BackendKind::Ssh, Some(name.clone())),
                (_, Some(named)) => named.clone(),
                (Some(kind), _) if kind.is_machine() || kind == BackendKind::Hosted => {
                    let hint = "write ssh://HOST, or name a backend in your config, under [backends.NAME]";
                    return Err(stated.refusal("backend_unknown", "does not say where to run", hint));
                }
                (Some(kind), _) => plain(kind, None),
                (None, None) if SERVICES.contains(&name.as_str()) => Backend::of_service(name),
                (None, None) => {
                    let known = BackendKind::NAMES.iter().map(|(name, _)| *name).chain(SERVICES.iter().copied());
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
