//! Turns a sandbox's top layer into a change set.
//!
//! An overlay records a removed or renamed folder as one mark. Here that becomes one deletion for each file that the
//! folder held when the sandbox was created, so that files which the sandbox never had are in no change. A whole copy
//! is read as a layer that covers everything, in which what is still as it was copied is passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{Kind, RelPath, Status, Tree, optional};
use sandtree_git::Ignores;
use sandtree_policy::protected::is_dot_git;

use crate::{Bar, Bars, Bases, Entry, Form, Found, Layer, MAX_DEPTH, Stack, Version, overlay};

/// One path that differs from its base.
#[derive(Clone)]
pub struct Change {
    pub path: RelPath,
    /// `None` where it is not known.
    pub base: Option<Version>,
    pub new: Version,
    /// When the sandbox's file came into being, in nanoseconds, where that is known.
    pub born: Option<i64>,
    /// Whether the sandbox can have copied a later version of the project's than its base.
    pub follows_project: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ignored {
    #[default]
    LeftOut,
    Included,
}

#[derive(Default)]
pub struct ChangeSet {
    /// In path order.
    pub changes: Vec<Change>,
    /// How many files were left out because the project's git rules ignore them.
    pub ignored: usize,
    /// Each deleted file whose contents are in one of those, with that one's path.
    pub moved_to_ignored: Vec<(RelPath, RelPath)>,
    /// Each `.git`, at any depth, that the sandbox wrote to. Nothing in one is ever a change.
    pub git_folders: Vec<RelPath>,
    /// What the sandbox wrote where the policy lets nothing come back.
    pub barred: Vec<(RelPath, Bar)>,
    /// Where the sandbox put its base back over a later change of the project's. That is no change, so it never merges.
    pub undone: Vec<RelPath>,
    /// Sockets, FIFOs and devices, which never come back.
    pub special: Vec<RelPath>,
    /// Folders nested too deeply to be read.
    pub too_deep: Vec<RelPath>,
    /// The mode of each folder that the sandbox wrote in.
    pub folder_modes: BTreeMap<RelPath, u32>,
    /// Those of them that hold something, though that may be in no change.
    pub filled_folders: BTreeSet<RelPath>,
}

impl ChangeSet {
    /// What a sandbox's own layers change. `parent` is the tree that they would be merged into.
    pub fn read(
        Layer { stack, form }: Layer,
        parent: &Tree,
        bases: Bases,
        bars: &Bars,
        ignored: Ignored,
    ) -> Result<Self> {
        let origin = bases.origin;
        let ignores = (ignored == Ignored::LeftOut).then(|| Ignores::new(parent, origin.repositories, origin.user));
        let mut scan = Scan {
            layer: stack,
            parent,
            form: &form,
            bars,
            bases,
            ignores,
            visited: BTreeSet::new(),
            ignored_files: Vec::new(),
            set: Self::default(),
        };
        scan.folder(&RelPath::root())?;
        // A file that only the top layer had leaves no mark when it is removed, though a merge has delivered it since.
        let ledger = scan.bases.ledger;
        for (path, merged) in &ledger.paths {
            if merged.entry == Entry::Absent
                || scan.visited.contains(path)
                || scan.is_ignored(path, merged.entry.is_folder())?
            {
                continue;
            }
            if !matches!(scan.layer.find(path).doing(|| format!("read {path}"))?, Found::In(..)) {
                scan.compare(path, None)?;
            }
        }
        scan.set.changes.sort_by(|a, b| a.path.cmp(&b.path));
        scan.find_moves_to_ignored();
        Ok(scan.set)
    }
}

struct Scan<'a> {
    layer: Stack,
    parent: &'a Tree,
    form: &'a Form,
    bars: &'a Bars,
    bases: Bases<'a>,
    ignores: Option<Ignores<'a>>,
    visited: BTreeSet<RelPath>,
    /// The sandbox's, each with its size.
    ignored_files: Vec<(RelPath, u64)>,
    set: ChangeSet,
}

impl Scan<'_> {
    fn folder(&mut self, folder: &RelPath) -> Result<()> {
        let (entries, is_covering) = self.layer.list(folder).doing(|| format!("read {folder} in the sandbox"))?;
        if !entries.values().all(|(_, status)| overlay::is_whiteout(status)) {
            self.set.filled_folders.insert(folder.clone());
        }
        for tree in self.layer.trees().iter().filter(|_| !matches!(self.form, Form::Copy(_))) {
            let own = entries.iter().filter(|(_, (holder, _))| Rc::ptr_eq(holder, tree));
            tree.read_ahead(folder, own.map(|(name, (_, status))| (name, status)));
        }
        for (name, (tree, status)) in &entries {
            let path = folder.join(name.as_bytes());
            if is_dot_git(name.as_bytes()) {
                self.set.git_folders.push(path);
            } else if !status.is_folder() && self.is_as_copied(&path, status) {
                self.visited.insert(path);
            } else if overlay::is_whiteout(status) {
                self.gone(&path)?;
                self.note_deletion_of_newer(path)?;
            } else {
                self.present(path, tree, status)?;
            }
        }
        if is_covering || matches!(self.form, Form::Copy(_)) {
            self.children_gone(folder)?;
        }
        Ok(())
    }

    fn present(&mut self, path: RelPath, tree: &Rc<Tree>, status: &Status) -> Result<()> {
        if let Some(bar) = self.bars.on(&path) {
            let files = self.written_at(&path, tree, status)?.into_iter().filter(|_| bar != Bar::WrittenThrough);
            self.set.barred.extend(files.map(|(file, _)| (file, bar)));
            self.visited.insert(path);
            return Ok(());
        }
        if self.is_ignored(&path, status.is_folder())? {
            let files = self.written_at(&path, tree, status)?;
            self.set.ignored += files.len();
            self.ignored_files.extend(files);
            // What the project had here may be of the other kind, which the same rule need not ignore.
            let was_folder = self.project_status(&path)?.map(|status| status.is_folder());
            self.visited.insert(path.clone());
            return if was_folder == Some(!status.is_folder()) { self.gone(&path) } else { Ok(()) };
        }
        match status.kind {
            Kind::Folder if path.components().count() > MAX_DEPTH => {
                self.visited.insert(path.clone());
                self.set.too_deep.push(path);
                Ok(())
            }
            Kind::Folder => {
                self.set.folder_modes.insert(path.clone(), status.mode & 0o777);
                if self.is_as_copied(&path, status) {
                    self.visited.insert(path.clone());
                } else {
                    self.compare(&path, Some((tree, status)))?;
                }
                self.folder(&path)
            }
            // The project's version stays, so that a file is not lost to a socket that cannot take its place.
            Kind::Special => {
                self.visited.insert(path.clone());
                self.set.special.push(path);
                Ok(())
            }
            Kind::File | Kind::Symlink => {
                self.compare(&path, Some((tree, status)))?;
                self.children_gone(&path)
            }
        }
    }

    /// The sandbox has nothing at `path`.
    fn gone(&mut self, path: &RelPath) -> Result<()> {
        if self.bars.on(path).is_some() {
            return Ok(());
        }
        // Where both sides deleted it, a merge must note that, or the next would delete what the user has restored.
        let Some(status) = self.project_status(path)? else { return self.compare(path, None) };
        if self.is_ignored(path, status.is_folder())? {
            self.set.ignored +=
                self.files_at(&|folder| self.parent.list(folder).unwrap_or_default(), path, &status).len();
            self.visited.insert(path.clone());
        } else if path.components().count() <= MAX_DEPTH {
            self.compare(path, None)?;
            self.children_gone(path)?;
        }
        Ok(())
    }

    /// The sandbox has nothing below `folder` but what has been visited.
    fn children_gone(&mut self, folder: &RelPath) -> Result<()> {
        let children = match self.form {
            Form::Copy(manifest) | Form::OverCopy(manifest) => manifest.children(folder),
            Form::Upper => {
                let entries = optional(self.parent.list(folder)).doing(|| format!("read {folder} in the project"))?;
                entries.iter().flatten().map(|(name, _)| folder.join(name.as_bytes())).collect()
            }
        };
        for path in children.iter().filter(|path| !is_dot_git(path.name().as_bytes())) {
            if !self.visited.contains(path) {
                self.gone(path)?;
            }
        }
        Ok(())
    }

    /// What a merge has delivered is compared again, since it may have been moved away and back.
    fn is_as_copied(&self, path: &RelPath, status: &Status) -> bool {
        matches!(self.form, Form::Copy(manifest) if manifest.is_as_copied(path, status))
            && !self.bases.ledger.paths.contains_key(path)
    }

    /// The files at or below `path` that the sandbox wrote or removed, each with its size.
    fn written_at(&self, path: &RelPath, tree: &Tree, status: &Status) -> Result<Vec<(RelPath, u64)>> {
        let Form::Copy(manifest) = self.form else {
            let list = |folder: &RelPath| {
                let entries = self.layer.list(folder).unwrap_or_default().0;
                entries.into_iter().map(|(name, (_, status))| (name, status)).collect()
            };
            return Ok(self.files_at(&list, path, status));
        };
        let mut touched = manifest.touched(tree, path).doing(|| format!("read {path} in the sandbox"))?;
        touched.sort();
        touched.dedup();
        let size = |file: &RelPath| tree.status(file).ok().flatten().map_or(0, |status| status.size);
        Ok(touched.iter().map(|file| (file.clone(), size(file))).collect())
    }

    fn compare(&mut self, path: &RelPath, found: Option<(&Rc<Tree>, &Status)>) -> Result<()> {
        let status = found.map(|(_, status)| status);
        self.visited.insert(path.clone());
        self.bases.progress.advance("comparing files");
        let base = self.bases.of(path)?;
        let new = found.map_or(Ok(Entry::Absent.into()), |(tree, _)| Version::in_tree(tree, path, status))?;
        let is_same = |base: &Version| base.entry == new.entry || (base.entry == Entry::Special && status.is_none());
        if !base.as_ref().is_some_and(is_same) {
            self.set.changes.push(Change {
                path: path.clone(),
                base,
                new,
                born: status.and_then(|status| status.born),
                follows_project: self.follows_project(path),
            });
        } else if let Some(status) = status.filter(|status| !status.is_folder())
            && self.was_written_over_newer(path, status)?
            && Entry::read(self.parent, path).ok().as_ref() != Some(&new.entry)
        {
            self.set.undone.push(path.clone());
        }
        Ok(())
    }

    fn follows_project(&self, path: &RelPath) -> bool {
        matches!(self.form, Form::Upper) && self.bases.is_open_to_project(path)
    }

    /// Whether the project changed `path` after the sandbox was created, and before it made the file `own`.
    fn was_written_over_newer(&self, path: &RelPath, own: &Status) -> Result<bool> {
        let origin = self.bases.origin;
        let find = || origin.tree.status(path)?.map_or_else(|| origin.tree.status(&path.parent()), |at| Ok(Some(at)));
        let is_between =
            |last: Status| !origin.created.follows(&last) && own.born.is_some_and(|born| born >= last.changed);
        Ok(find().doing(|| format!("look at {path} in the project"))?.is_some_and(is_between)
            && self.follows_project(path))
    }

    /// A whiteout of its own proves that the sandbox had what it removed.
    fn note_deletion_of_newer(&mut self, path: RelPath) -> Result<()> {
        if let Some(status) = self.project_status(&path)?
            && self.follows_project(&path)
            && self.bars.on(&path).is_none()
            && !self.is_ignored(&path, status.is_folder())?
            && self.bases.of(&path)?.is_some_and(|base| base.entry == Entry::Absent)
        {
            self.set.undone.push(path);
        }
        Ok(())
    }

    fn project_status(&self, path: &RelPath) -> Result<Option<Status>> {
        self.parent.status(path).doing(|| format!("look at {path} in the project"))
    }

    fn is_ignored(&mut self, path: &RelPath, is_folder: bool) -> Result<bool> {
        self.ignores.as_mut().map_or(Ok(false), |ignores| ignores.is_ignored(path, is_folder))
    }

    fn files_at(
        &self,
        list: &dyn Fn(&RelPath) -> Vec<(OsString, Status)>,
        path: &RelPath,
        status: &Status,
    ) -> Vec<(RelPath, u64)> {
        self.bases.progress.advance("counting ignored files");
        if !status.is_folder() || path.components().count() > MAX_DEPTH {
            return vec![(path.clone(), status.size)];
        }
        list(path).iter().flat_map(|(name, status)| self.files_at(list, &path.join(name.as_bytes()), status)).collect()
    }

    /// Only files of a deleted file's size are read. Empty ones are all alike, and hold nothing to lose.
    fn find_moves_to_ignored(&mut self) {
        let mut deleted = BTreeMap::<u64, BTreeMap<_, Vec<_>>>::new();
        for change in self.set.changes.iter().rev().filter(|change| change.new.entry == Entry::Absent) {
            if let Some(Entry::File { size: size @ 1.., digest, .. }) = change.base.as_ref().map(|base| &base.entry) {
                deleted.entry(*size).or_default().entry(*digest).or_default().push(&change.path);
            }
        }
        for (to, size) in &self.ignored_files {
            if let Some(candidates) = deleted.get_mut(size)
                && let Ok(Found::In(tree, _)) = self.layer.find(to)
                && let Ok(Entry::File { digest, .. }) = Entry::read(&tree, to)
                && let Some(from) = candidates.get_mut(&digest).and_then(Vec::pop)
            {
                self.set.moved_to_ignored.push((from.clone(), to.clone()));
            }
        }
    }
}
