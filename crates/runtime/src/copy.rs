//! `cp`: files go through the supervisor, so a copy sees and may do just what a command could.

use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, Progress, RelPath};
use sandtree_policy::protected::is_dot_git;
use sandtree_protocol::{Call, Leftovers, Program, Status, archive};

use crate::Sandbox;
use crate::connection::repeatable;
use crate::exchange::Exchange;

/// The name that an item takes in a folder. As with `cp`, `folder/.` has none: it stands for what the folder holds.
fn item_name(path: &Path) -> Option<&std::ffi::OsStr> {
    path.file_name().filter(|_| !path.as_os_str().as_encoded_bytes().ends_with(b"/."))
}

impl Sandbox<'_> {
    /// A relative path starts where the user is, since the workspace has the project's paths. `~` is the home inside.
    pub(crate) fn inside(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| self.project.here.join(path), |rest| self.record.view.home.join(rest))
    }

    fn exchange(&self, program: Program) -> Result<Exchange> {
        Ok(self.call(&Call { cwd: Some(Path::new("/").into()), ..Call::new(program, Leftovers::End) })?.into())
    }

    /// Gives the `.git` entries that were left out: git's hooks and config never come back.
    pub fn copy_out(&self, source: &Path, destination: &Path, progress: &dyn Progress) -> Result<Vec<RelPath>> {
        let source = self.inside(source);
        let target = archive::place(destination, item_name(&source));
        if let Some(name) = target.iter().map(|name| name.as_encoded_bytes()).find(|name| is_dot_git(name)) {
            return Ok(vec![RelPath::root().join(name)]);
        }
        // An earlier copy or merge may have brought that link from the sandbox.
        if target != destination && target.is_symlink() {
            let message = format!("{} is a link, and is not written through", target.display());
            return Err(Error::new("copy_link", message, "remove it, or give it as the destination to follow it"));
        }
        repeatable(|| self.bring_out(&source, &target, progress))
    }

    fn bring_out(&self, source: &Path, target: &Path, progress: &dyn Progress) -> Result<Vec<RelPath>> {
        let mut exchange = self.exchange(Program::Pack(source.into()))?;
        let mut left_out = Vec::new();
        let admit = |path: &RelPath| {
            progress.advance("copying files");
            let is_in_git = |path: &RelPath| path.components().any(is_dot_git);
            left_out.extend((is_in_git(path) && !is_in_git(&path.parent())).then(|| path.clone()));
            !is_in_git(path)
        };
        let unpacked = archive::unpack(&mut BufReader::with_capacity(1 << 16, &mut exchange), target, admit);
        conclude(exchange, &format!("copy {} out of the sandbox", source.display()))?;
        unpacked.doing(|| format!("copy to {}", target.display()))?;
        Ok(left_out)
    }

    pub fn copy_in(&self, source: &Path, destination: &Path, progress: &dyn Progress) -> Result<()> {
        let action = || format!("copy {}", source.display());
        source.metadata().doing(action)?;
        let name = item_name(source).map(|name| ByteString::from(name.to_owned()));
        let mut exchange =
            self.exchange(Program::Unpack { destination: self.inside(destination).as_path().into(), name })?;
        let packed = archive::pack(source, &mut BufWriter::with_capacity(1 << 16, &mut exchange), progress);
        let inner_action = format!("copy to {} in the sandbox", destination.display());
        match packed {
            // The other side has stopped reading, and says why.
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => conclude(exchange, &inner_action),
            packed => packed.doing(action).and_then(|()| conclude(exchange, &inner_action)),
        }
    }
}

/// `action` completes "cannot ...".
fn conclude(exchange: Exchange, action: &str) -> Result<()> {
    match exchange.finish()? {
        (Status::Exited(0), _) => Ok(()),
        (Status::Exited(errno), cause) => {
            let by_errno = Error::io(action, &std::io::Error::from_raw_os_error(errno.into()));
            Err(Error { message: format!("cannot {action}: {cause}"), ..by_errno })
        }
        _ => Err(Error::new("copy_interrupted", "the copy was killed in the sandbox", "copy again")),
    }
}
