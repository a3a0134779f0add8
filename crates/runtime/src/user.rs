//! Where the user's things are, from the environment.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sandtree_backends::Host;
use sandtree_error::{Context, Error, Result};

#[derive(Clone)]
pub struct User {
    pub host: Host,
    pub git: sandtree_git::User,
    /// `$XDG_CONFIG_HOME/sandtree`.
    pub config: PathBuf,
    /// `PATH`, on which the host's git is found.
    programs: Option<OsString>,
}

fn absolute(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The real path of `path`, of which only the start need exist.
fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}

impl User {
    pub fn from_environment() -> Result<Self> {
        let named: PathBuf = absolute("HOME")
            .map(|home| home.components().collect())
            .filter(|home: &PathBuf| home.parent().is_some())
            .ok_or_else(|| {
                Error::new(
                    "home_unset",
                    "HOME does not name a home folder",
                    "set HOME to the absolute path of one, other than /",
                )
            })?;
        let state = match env::var_os("SANDTREE_HOME").filter(|folder| !folder.is_empty()) {
            Some(folder) => std::path::absolute(folder).doing(|| "find SANDTREE_HOME")?,
            None => absolute("XDG_STATE_HOME").unwrap_or_else(|| named.join(".local/state")).join("sandtree"),
        };
        let config = absolute("XDG_CONFIG_HOME").unwrap_or_else(|| named.join(".config"));
        Ok(Self {
            git: sandtree_git::User {
                home: named.clone(),
                folder: config.join("git"),
                global: absolute("GIT_CONFIG_GLOBAL"),
            },
            host: Host { home: resolve(&named), home_as_named: named, state: resolve(&state) },
            config: config.join("sandtree"),
            programs: env::var_os("PATH"),
        })
    }

    /// The variables from which another process finds the same things. A keeper has wiped its own.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        let variables = [
            ("HOME", Some(self.host.home_as_named.as_os_str())),
            ("SANDTREE_HOME", Some(self.host.state.as_os_str())),
            ("XDG_CONFIG_HOME", self.config.parent().map(Path::as_os_str)),
            ("GIT_CONFIG_GLOBAL", self.git.global.as_deref().map(Path::as_os_str)),
            ("PATH", self.programs.as_deref()),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}
