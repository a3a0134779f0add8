//! Copies a project, sharing blocks where the file system offers it.
//!
//! Modes and modification times carry over, so builds stay fresh. What the user cannot read is left out and noted as
//! such, so that it never counts as deleted. The copy is not of one moment: an edit made meanwhile may be in it or not.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, Timespec, Timestamps};
use sandtree_error::{Context, Result};
use sandtree_files::{Kind, Progress, RelPath, Status, Tree, copy_contents, list_folder};

use crate::manifest::{Manifest, Mark};
use crate::sealing::copy_leaf;
use crate::{Below, MAX_DEPTH};

/// What a copy does with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Take {
    All,
    /// An empty file or folder, to mount on.
    Placeholder,
    Nothing,
}

pub(crate) struct Copier<'a> {
    pub from: &'a Tree,
    pub to: &'a Tree,
    pub take: &'a dyn Fn(&RelPath) -> Take,
    /// An earlier copy that nothing writes to, with the marks of its originals. What still fits is linked.
    pub earlier: Option<(Tree, &'a Manifest)>,
    pub progress: &'a dyn Progress,
    /// Those of the originals.
    pub marks: Vec<(RelPath, Mark)>,
}

/// Whether `error` says that the original is gone or closed to the user, as opposed to a fault in making the copy.
fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

impl Copier<'_> {
    pub fn run(&mut self) -> Result<()> {
        let status = Status::of(self.from).doing(|| "look at the project")?;
        self.entry(RelPath::root(), &status)
    }

    fn entry(&mut self, path: RelPath, status: &Status) -> Result<()> {
        self.progress.advance("copying the project");
        let is_copied = match (self.take)(&path) {
            Take::Nothing => return Ok(()),
            take if status.is_folder() => self.folder(&path, status, take)?,
            take => self.leaf(&path, status, take).doing(|| format!("copy {path}"))?,
        };
        self.marks.push((path, Mark::of(status, is_copied)));
        Ok(())
    }

    fn folder(&mut self, path: &RelPath, status: &Status, take: Take) -> Result<bool> {
        let action = || format!("copy {path}");
        // Without a loan of permissions, which would change the original's ctime.
        let list = || list_folder(rustix::fd::AsFd::as_fd(&self.from.handle(path)?));
        let entries = match (take == Take::All && path.components().count() <= MAX_DEPTH).then(list) {
            Some(Err(error)) if is_out_of_reach(&error) => Vec::new(),
            entries => entries.transpose().doing(action)?.unwrap_or_default(),
        };
        self.to.create_folders(path, 0o700).doing(action)?;
        entries.iter().try_for_each(|(name, status)| self.entry(path.join(name.as_bytes()), status))?;
        self.to.set_mode(path, status.mode & 0o777).and_then(|()| set_time(self.to, path, status)).doing(action)?;
        Ok(true)
    }

    fn leaf(&self, path: &RelPath, status: &Status, take: Take) -> io::Result<bool> {
        if self.link(path, status) {
            return Ok(true);
        }
        let copied = match status.kind {
            Kind::File if take == Take::Placeholder => self.to.create_file(path, 0o600).map(drop),
            Kind::File => match self.open(path) {
                Ok(original) => copy_contents(&original, &self.to.create_file(path, status.mode & 0o777)?),
                Err(error) => return if is_out_of_reach(&error) { Ok(false) } else { Err(error) },
            },
            Kind::Symlink => match self.from.read_link(path) {
                Ok(target) => self.to.create_link(path, &target),
                Err(_) => return Ok(false),
            },
            Kind::Folder | Kind::Special => return Ok(false),
        };
        copied.and_then(|()| set_time(self.to, path, status)).map(|()| true)
    }

    fn open(&self, path: &RelPath) -> io::Result<File> {
        use rustix::fs::OFlags;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        self.from
            .at(path, |folder, name| Ok(rustix::fs::openat(folder, name, flags, rustix::fs::Mode::empty())?.into()))
    }

    fn link(&self, path: &RelPath, status: &Status) -> bool {
        self.earlier.as_ref().is_some_and(|(earlier, marks)| {
            marks.find(path).is_some_and(|mark| mark.is_copied && mark.fits(status))
                && rustix::fs::linkat(earlier, path.as_path(), self.to, path.as_path(), AtFlags::empty()).is_ok()
        })
    }
}

pub(crate) fn set_time(tree: &Tree, path: &RelPath, like: &Status) -> io::Result<()> {
    const SECOND: i64 = 1_000_000_000;
    let time = Timespec { tv_sec: like.modified.div_euclid(SECOND), tv_nsec: like.modified.rem_euclid(SECOND) };
    let times = Timestamps { last_access: time, last_modification: time };
    tree.at(path, |folder, name| Ok(rustix::fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?))
}

/// Copies `from` into the folder `to`, which is made where it is missing.
pub fn copy_into(from: &Tree, to: &Path, take: &dyn Fn(&RelPath) -> Take, progress: &dyn Progress) -> Result<()> {
    let to = fs::create_dir_all(to).and_then(|()| Tree::open(to)).doing(|| format!("make {}", to.display()))?;
    Copier { from, to: &to, take, earlier: None, progress, marks: Vec::new() }.run()
}

/// Copies what `below` shows at and below `path` to the same place in `to`, which has the folder that holds it.
fn copy_shown(below: &Below, to: &Tree, path: &RelPath, progress: &dyn Progress) -> io::Result<()> {
    progress.advance("copying the workspace");
    let Some((from, status)) = below.find(path)? else { return Ok(()) };
    if !status.is_folder() {
        let copier = Copier { from: &from, to, take: &|_| Take::All, earlier: None, progress, marks: Vec::new() };
        // A layer lends permissions, which the project must not.
        let is_own = status.kind != Kind::Special && !std::rc::Rc::ptr_eq(&from, &below.base);
        return if is_own {
            copy_leaf(&from, to, path, &status)
        } else {
            copier.leaf(path, &status, Take::All).map(drop)
        };
    }
    to.create_folders(path, 0o700)?;
    if path.components().count() <= MAX_DEPTH {
        below.names(path)?.iter().try_for_each(|name| copy_shown(below, to, &path.join(name.as_bytes()), progress))?;
    }
    to.set_mode(path, status.mode & 0o1777).and_then(|()| set_time(to, path, &status))
}

/// Copies what `below` shows into the folder `to`, which is made where it is missing.
pub fn copy_below(below: &Below, to: &Path, progress: &dyn Progress) -> Result<()> {
    let (copy, root) = (fs::create_dir_all(to).and_then(|()| Tree::open(to)), RelPath::root());
    let all = |copy: Tree| {
        below
            .names(&root)?
            .iter()
            .try_for_each(|name| copy_shown(below, &copy, &root.join(name.as_bytes()), progress))?;
        let top = below.layers.trees().first().unwrap_or(&below.base);
        copy.set_mode(&root, Status::of(&**top)?.mode & 0o777)
    };
    copy.and_then(all).doing(|| "copy the files of the parent")
}

/// Writes the manifest of a finished `copy` to `file`, which is on the same file system.
pub fn take_stock(copy: &Path, file: &Path) -> io::Result<()> {
    let tree = Tree::open(copy)?;
    let mut manifest = Manifest::default();
    let mut pending = vec![(RelPath::root(), Status::of(&tree)?)];
    while let Some((path, status)) = pending.pop() {
        let entries = if status.is_folder() { tree.list(&path)? } else { Vec::new() };
        pending.extend(entries.into_iter().map(|(name, status)| (path.join(name.as_bytes()), status)));
        manifest.0.push((path, Mark::of(&status, true)));
    }
    let newest = manifest.0.iter().map(|(_, mark)| mark.changed).max();
    manifest.save(file)?;
    // A write in the same tick of that file system's clock would leave no trace.
    let file = File::open(file)?;
    while Some(Status::of(&file)?.changed) <= newest {
        std::thread::sleep(Duration::from_millis(1));
        rustix::fs::fchmod(&file, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?;
    }
    Ok(())
}
