//! Every backend but the native one: a program that gives a byte stream to a steward, which starts the supervisor.
//!
//! ```text
//! keeper ── courier ══ docker, ssh, ... ══ steward ── supervisor, doorman, mirror
//! ```
//!
//! The workspace is a copy in the sandbox's folder. A container mounts it, and another machine gets a mirror of it.
//! On a cluster it is [`layered`] instead.
//! Nothing that comes from the steward's side is trusted.

pub mod abilities;
mod apptainer;
mod away;
mod binds;
mod bootstrap;
mod brief;
mod carrier;
mod courier;
mod driver;
mod engine;
mod far;
mod kit;
mod lanes;
mod layered;
mod member;
pub mod pod;
mod roster;
mod route;
mod steward;
mod unmounted;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use away::{Away, launch};
pub use driver::Declaration;
pub use engine::Inspected;
pub use far::place_of_objects;
pub use kit::{Kit, this_program};
pub use layered::Underlay;
pub use member::{Landlord, Member};
pub use roster::{container_name, sweep, sweep_hosted};
pub use route::POD;
use sandtree_files::ByteString;
use sandtree_policy::{Backend, BackendKind, Limits, Seal};
use sandtree_protocol::display::Compartment;
use serde::{Deserialize, Serialize};
pub use steward::serve_if_asked;

use crate::{Additions, View};

/// They say which engine is meant and where it keeps its things, so a sandbox keeps those that it was created with.
#[rustfmt::skip]
const OF_ENGINES: &[&str] = &[
    "PATH", "HOME", "USER", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "CONTAINER_HOST", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub backend: Backend,
    /// The engine's id for it, the folder that Apptainer runs, or the name that a cluster or a service pulls.
    pub image: Option<ByteString>,
    /// The id of the image in sandtree's cache, where it came from there.
    #[serde(default)]
    pub cached: Option<String>,
    /// Whether the engine's root is the user outside.
    pub is_rootless: bool,
    variables: Vec<(String, ByteString)>,
}

/// All that one start of a sandbox needs. The working folder is the sandbox's.
pub struct Outing<'a> {
    pub view: &'a View,
    pub site: &'a Site,
    /// The container that it shares, in place of one of its own.
    pub member: Option<Member>,
    /// The name for its own container, from [`container_name`].
    pub container: String,
    /// Where it is a compartment of a display: which, and the name of the sandbox's container.
    pub compartment: Option<(Compartment, &'a str)>,
    pub id: &'a str,
    /// The sandbox's folder, and its parent's, by their names.
    pub folders: (PathBuf, Option<PathBuf>),
    pub caps: pod::Caps,
    /// Whether it is started only for sandtree's own work, for which another sandbox may be waiting.
    pub is_errand: bool,
    pub seal: Seal,
    pub limits: Limits,
    pub additions: Additions,
    /// The layer that takes the writes.
    pub top: PathBuf,
    /// `None` where that is a whole copy.
    pub underlay: Option<Underlay>,
    /// A folder that this start may make, and that the next does not need.
    pub work: PathBuf,
    /// sandtree's state folder.
    pub state: &'a Path,
    /// The user's, for a program that reaches another machine.
    pub environment: Vec<(OsString, OsString)>,
}

impl Site {
    pub fn new(backend: Backend) -> Self {
        let names = OF_ENGINES.iter().filter(|_| backend.kind.is_container());
        let variables = names.filter_map(|&name| Some((name.into(), std::env::var_os(name)?.into()))).collect();
        Self { backend, variables, ..Self::default() }
    }

    /// Whether its commands run on the host's own system.
    pub fn is_the_host(&self) -> bool {
        matches!(self.backend.kind, BackendKind::Worktree | BackendKind::Local)
    }

    /// Whether it gets an image by its name alone.
    pub fn pulls_for_itself(&self) -> bool {
        matches!(self.backend.kind, BackendKind::Kubernetes | BackendKind::Hosted)
    }

    /// Whether the workspace of `view` is at a path of its own there, with nothing mounted.
    pub fn mounts_nothing(&self, view: &View) -> bool {
        match self.backend.kind {
            BackendKind::Hosted => true,
            BackendKind::Kubernetes => false,
            _ => view.is_cooperative,
        }
    }

    /// The backend's program, with its first arguments.
    pub fn words(&self) -> Vec<String> {
        let Backend { kind, command, host, .. } = &self.backend;
        let mut words = if command.is_empty() { vec![kind.name().into()] } else { command.clone() };
        let flag = if *kind == BackendKind::Docker { "--host" } else { "--url" };
        words.extend(host.iter().filter(|_| kind.is_engine()).map(|host| format!("{flag}={host}")));
        words
    }

    fn program(&self) -> Command {
        let words = self.words();
        let mut program = Command::new(&words[0]);
        program.args(&words[1..]);
        program
    }

    /// The same for an engine, with no variable but those that were kept.
    fn bare_program(&self) -> Command {
        let mut program = self.program();
        program.env_clear().envs(self.variables.iter().map(|(name, value)| (name, value.as_os_str())));
        program
    }
}
