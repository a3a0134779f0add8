//! Replaces a user's file in one step, behind any links, with its mode and owner.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use sandtree_error::{Context, Result};
use sandtree_files::{durable, optional};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Where `path` leads. It need not exist, and a link may dangle.
pub(crate) fn real(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = path.with_file_name("").join(target);
    }
    path.canonicalize().unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((folder, name)) if !folder.is_symlink() || folder.exists() => real(folder).join(name),
        _ => path.clone(),
    })
}

/// `None` where there is no such file.
pub(crate) fn read(file: &Path) -> Result<Option<Vec<u8>>> {
    let read = || if file.metadata()?.is_file() { fs::read(file) } else { Err(io::Error::other("it is not a file")) };
    optional(read()).doing(|| format!("read {}", file.display()))
}

/// The folders above `file` that do not exist.
pub(crate) fn missing_folders(file: &Path) -> Vec<PathBuf> {
    real(file).ancestors().skip(1).take_while(|folder| !folder.exists()).map(Into::into).collect()
}

/// Both the file and its folder, since a rename would get past a mode that is meant to keep the file as it is.
pub(crate) fn require_writable(file: &Path) -> Result<()> {
    let target = real(file);
    let folder = target.ancestors().skip(1).find(|folder| folder.exists());
    let mut paths = folder.into_iter().chain([&*target]);
    let tried = paths.try_for_each(|path| optional(rustix::fs::access(path, Access::WRITE_OK)).map(drop));
    tried.doing(|| format!("write {}", file.display()))
}

/// Only the holder of the records' lock writes there, so one that it finds was left by a crash.
pub(crate) fn draft_of(file: &Path) -> PathBuf {
    real(file).with_added_extension("sandtree-new")
}

/// New contents, on the disk beside their file. They are removed unless they are put in its place.
pub(crate) struct Draft {
    target: PathBuf,
    /// `None` for a file that is to go.
    draft: Option<PathBuf>,
}

impl Draft {
    pub fn new(file: &Path, contents: Option<&[u8]>) -> Result<Self> {
        require_writable(file)?;
        let (target, draft) = (real(file), contents.map(|_| draft_of(file)));
        let this = Self { target, draft };
        this.write(contents.unwrap_or_default()).doing(|| format!("write {}", file.display()))?;
        Ok(this)
    }

    fn write(&self, contents: &[u8]) -> io::Result<()> {
        let earlier = optional(self.target.metadata())?;
        let Some(draft) = &self.draft else { return Ok(()) };
        draft.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
        file.write_all(contents)?;
        if let Some(earlier) = earlier {
            fchown(&file, Some(earlier.uid()), Some(earlier.gid()))?;
            file.set_permissions(earlier.permissions())?;
        }
        file.sync_all()
    }

    pub fn put_in_place(self) -> Result<()> {
        let moved = match &self.draft {
            Some(draft) => fs::rename(draft, &self.target),
            None => fs::remove_file(&self.target),
        };
        let synced = moved.and_then(|()| self.target.parent().map_or(Ok(()), durable::sync_folder));
        synced.doing(|| format!("replace {}", self.target.display()))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.draft.as_ref().map(fs::remove_file);
    }
}
