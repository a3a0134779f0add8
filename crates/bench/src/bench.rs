//! The throw-away folder, and the environment that every command gets there.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::account::Account;
use crate::command::Command;
use crate::projects::Project;
use crate::{Result, processes};

/// The folders on `PATH`, from home.
#[rustfmt::skip]
const PATH: &[&str] = &[
    ".cargo/bin", ".pyenv/shims", ".pyenv/bin", ".nvm/versions/node/current/bin", ".local/bin",
    "/usr/local/bin", "/usr/bin", "/bin",
];

pub struct Bench {
    pub folder: PathBuf,
    pub account: Account,
    pub docker: Option<PathBuf>,
    /// Whether this network namespace has only a loopback.
    pub is_offline: bool,
    pub samples: usize,
}

impl Bench {
    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// sandtree's state, at its default place.
    pub fn state(&self) -> PathBuf {
        self.home().join(".local/state/sandtree")
    }

    pub fn project(&self, project: Project) -> PathBuf {
        self.home().join("projects").join(project.name())
    }

    /// The number of samples for a command that is `times` too slow to get them all.
    pub fn share(&self, times: usize) -> usize {
        self.samples.div_ceil(times)
    }

    /// `program` is looked up now, so that no search is timed.
    pub fn command(&self, project: Project, program: impl AsRef<Path>) -> Command {
        let (home, program) = (self.home(), program.as_ref());
        let path: Vec<PathBuf> = PATH.iter().map(|folder| home.join(folder)).collect();
        let found = path.iter().map(|folder| folder.join(program)).find(|file| file.is_file());
        let path: Vec<OsString> = path.into_iter().map(PathBuf::into_os_string).collect();
        Command {
            account: self.account,
            program: found.unwrap_or_else(|| program.into()),
            arguments: Vec::new(),
            folder: self.project(project),
            variables: vec![
                ("PATH", path.join(":".as_ref())),
                ("HOME", home.into()),
                ("USER", "bench".into()),
                ("LANG", "C.UTF-8".into()),
            ],
            input: None,
        }
    }

    pub fn sandtree(&self, project: Project) -> Command {
        self.command(project, self.folder.join("bin/sandtree"))
    }

    /// Returns once sandtree's background work is over and nothing is left to write to the disk.
    pub fn settle(&self) -> Result<()> {
        processes::wait_until_idle(&self.state())?;
        Ok(rustix::fs::syncfs(File::open(&self.folder)?)?)
    }
}
