//! Keeps a name in its subtree for as long as a request uses it.
//!
//! Operations find a sandbox by its name, some of them long after its authority was checked. A client could discard the
//! sandbox meanwhile, and wait for somebody else to create one of that name. So each request has a locked file that
//! lists who is asking and then the names that it relies on, and none of those goes to a sandbox outside the subtree.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, optional, random_hex};

use crate::{Name, Project, Sandbox};

/// In the project's state.
const CLAIMS: &str = "claims";

pub struct Claim {
    file: PathBuf,
    _lock: Lock,
}

/// One write, so that two writers' lines never mix.
fn append<'a>(file: &Path, names: impl IntoIterator<Item = &'a Name>) -> io::Result<()> {
    let lines: String = names.into_iter().map(|name| format!("{name}\n")).collect();
    File::options().append(true).open(file)?.write_all(lines.as_bytes())
}

impl Claim {
    pub(super) fn new(project: &Project, asker: &Name) -> Result<Self> {
        let make = || loop {
            let file = project.state.join(CLAIMS).join(random_hex(16));
            fs::create_dir_all(project.state.join(CLAIMS))?;
            fs::write(&file, format!("{asker}\n"))?;
            // Until it is locked, it can be taken for litter.
            if let Some(lock) = optional(Lock::wait(&file))?.filter(|_| file.exists()) {
                return io::Result::Ok(Self { file, _lock: lock });
            }
        };
        make().doing(|| "note the request")
    }

    pub(super) fn add<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> Result<()> {
        append(&self.file, names).doing(|| "note the request")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

impl Project {
    /// Each claim's file, who is asking, and the names. Those of requests that were killed are removed.
    fn claims(&self) -> impl Iterator<Item = (PathBuf, Name, Vec<Name>)> {
        fs::read_dir(self.state.join(CLAIMS)).into_iter().flatten().flatten().filter_map(|entry| {
            let file = entry.path();
            if let Some(_lock) = Lock::attempt(&file).ok()? {
                let _ = fs::remove_file(&file);
                return None;
            }
            let text = fs::read_to_string(&file).ok()?;
            let mut names = text.lines().filter_map(|line| line.parse().ok());
            Some((file, names.next()?, names.collect()))
        })
    }
}

impl Sandbox<'_> {
    /// For a draft that is about to take its name.
    pub(crate) fn require_unclaimed(&self) -> Result<()> {
        let name = &self.name;
        let is_claimed = self.project.claims().any(|(_, asker, names)| names.contains(name) && !self.is_below(&asker));
        if is_claimed && !self.project.has(name) {
            let message = format!("a command is still at work on an earlier sandbox named \"{name}\"");
            return Err(Error::new("sandbox_exists", message, "choose another name, or wait until that has ended"));
        }
        Ok(())
    }

    /// For a child that has just taken its name, which its ancestors' requests may come upon from now on.
    pub(crate) fn join_claims(&self) {
        if self.record.family.is_some() {
            let claims = self.project.claims().filter(|(_, asker, _)| self.is_below(asker));
            // The request may have ended since.
            claims.for_each(|(file, ..)| drop(append(&file, [&self.name])));
        }
    }
}
