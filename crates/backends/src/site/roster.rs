//! The containers that may exist: a file for each, locked for as long as its courier lives.
//!
//! A container ends by itself when its stream does. This is for one that cannot, because it is paused or its engine was
//! down. Every command looks here, which costs one system call where there has never been a container.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, io};

use sandtree_error::{Context, Result};
use sandtree_files::{Lock, durable, random_hex, remove_tree};
use sandtree_policy::{Backend, BackendKind};

use super::Site;

const FOLDER: &str = "containers";
pub const PREFIX: &str = "sandtree-";

/// An engine that hangs must not hold up a command that has nothing to do with it.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Entry {
    pub name: String,
    file: PathBuf,
    _lock: Lock,
}

pub fn container_name() -> String {
    format!("{PREFIX}{}", random_hex(16))
}

/// What marks all that is made from this state folder, on a cluster or at a service.
pub fn owner(state: &Path) -> Result<String> {
    // A link is made whole or not at all, and only once.
    let link = state.join("owner");
    let made = |_| match symlink(random_hex(16), &link) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => link.read_link(),
    };
    link.read_link().or_else(made).map(|name| name.display().to_string()).doing(|| format!("make {}", link.display()))
}

impl Entry {
    pub fn new(state: &Path, site: &Site, name: String) -> Result<Self> {
        let folder = state.join(FOLDER);
        let (draft, file) = (folder.join(format!(".{name}")), folder.join(&name));
        let action = || "note the container";
        fs::create_dir_all(&folder).doing(action)?;
        durable::save_unsynced(&draft, site)?;
        let lock = Lock::wait(&draft).and_then(|lock| fs::rename(&draft, &file).map(|()| lock)).doing(action)?;
        Ok(Self { name, file, _lock: lock })
    }

    /// For when the engine has said that the container has ended.
    pub fn strike(self) {
        let _ = remove_tree(&self.files());
        let _ = fs::remove_file(self.file);
    }

    /// A folder that goes with the container.
    pub fn files(&self) -> PathBuf {
        self.file.with_file_name(format!("files-{}", self.name))
    }

    /// The entry stays where the engine cannot say that the container is gone.
    pub fn remove_container(self, site: &Site) {
        if site.backend.kind == BackendKind::Hosted {
            let state = self.file.ancestors().nth(2).unwrap_or(&self.file);
            return site.remove_hosted(state, &self.name).map_or((), |()| self.strike());
        }
        let succeeds = |words: &[&str]| {
            let mut command = site.bare_program();
            let mut child =
                command.args(words).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
            let deadline = Instant::now() + PATIENCE;
            while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
            let _ = child.kill();
            child.wait().ok().map(|status| status.success())
        };
        // Podman would first wait ten seconds for it to end by itself.
        let at_once = (site.backend.kind == BackendKind::Podman).then_some("--time=0");
        let removal = Vec::from_iter(["rm", "--force", "--volumes"].into_iter().chain(at_once).chain([&*self.name]));
        let is_absent =
            || succeeds(&["container", "inspect", &self.name]) == Some(false) && succeeds(&["ps"]) == Some(true);
        if succeeds(&removal) == Some(true) || is_absent() {
            self.strike();
        }
    }
}

/// Those whose couriers have died.
fn abandoned(state: &Path) -> impl Iterator<Item = (Entry, Site)> {
    fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten().filter_map(|entry| {
        let (file, name) = (entry.path(), entry.file_name().into_string().ok().filter(|it| it.starts_with(PREFIX))?);
        let entry = Entry { name, _lock: Lock::attempt(&file).ok()??, file };
        match durable::load::<Site>(&entry.file) {
            Ok(Some(site)) => Some((entry, site)),
            // A power cut has emptied it, and has ended the container too.
            _ => {
                entry.strike();
                None
            }
        }
    })
}

/// Removes the containers whose couriers have died, running ones too. A service is too slow to ask for each command.
pub fn sweep(state: &Path) {
    let own = abandoned(state).filter(|(_, site)| site.backend.kind != BackendKind::Hosted);
    own.for_each(|(entry, site)| entry.remove_container(&site));
}

/// Removes by label the hosted sandboxes that no courier holds: at each of `backends`, and wherever one was abandoned.
/// Gives how many, for each service.
pub fn sweep_hosted(state: &Path, backends: impl Iterator<Item = Backend>) -> Vec<Result<usize>> {
    let known = abandoned(state).map(|(_, site)| site.backend);
    let backends = BTreeSet::from_iter(backends.chain(known).filter(|backend| backend.kind == BackendKind::Hosted));
    let sweep = |site: Site| {
        let mut names = site.list_hosted(state)?;
        names.retain(|name| name.strip_prefix(PREFIX).is_some_and(|id| id.bytes().all(|it| it.is_ascii_hexdigit())));
        names.retain(|name| !matches!(Lock::attempt(&state.join(FOLDER).join(name)), Ok(None)));
        names.iter().try_for_each(|name| site.remove_hosted(state, name))?;
        abandoned(state).filter(|(_, own)| own.backend == site.backend).for_each(|(entry, _)| entry.strike());
        Ok(names.len())
    };
    backends.into_iter().map(Site::new).map(sweep).collect()
}
