//! The containers that may exist: a file for each, locked for as long as its courier lives.
//!
//! A container ends by itself when its stream does. This is for one that cannot, because it is paused or its engine was
//! down. Every command looks here, which costs one system call where there has never been a container.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use sandtree_error::{Context, Result};
use sandtree_files::{Lock, durable, random_hex, remove_tree};

use super::Site;

const FOLDER: &str = "containers";
const PREFIX: &str = "sandtree-";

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
        let at_once = (site.backend.kind == sandtree_policy::BackendKind::Podman).then_some("--time=0");
        let removal = Vec::from_iter(["rm", "--force", "--volumes"].into_iter().chain(at_once).chain([&*self.name]));
        let is_absent =
            || succeeds(&["container", "inspect", &self.name]) == Some(false) && succeeds(&["ps"]) == Some(true);
        if succeeds(&removal) == Some(true) || is_absent() {
            self.strike();
        }
    }
}

/// Removes the containers whose couriers have died, running ones too.
pub fn sweep(state: &Path) {
    for entry in fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten() {
        let file = entry.path();
        if let Some(name) = entry.file_name().into_string().ok().filter(|name| name.starts_with(PREFIX))
            && let Ok(Some(lock)) = Lock::attempt(&file)
        {
            let entry = Entry { name, file, _lock: lock };
            match durable::load::<Site>(&entry.file) {
                Ok(Some(site)) => entry.remove_container(&site),
                // A power cut has emptied it, and has ended the container too.
                _ => entry.strike(),
            }
        }
    }
}
