//! Finds how folders differ from their ledgers. A file is read only if its stamp has changed or had not settled.
//!
//! Others may write meanwhile. What cannot be read is deferred, and is never taken for deleted.

use std::collections::BTreeSet;
use std::io;

use rustix::fs::{self, FileType, Stat};
use rustix::io::Errno;
use sandtree_error::{Context, Result};

use crate::change::{Change, Edit, Kind, Node, Time};
use crate::content::Content;
use crate::dir::{Dir, Purpose, file_type, is_absent};
use crate::ledger::{Entry, Ledger, Stamp};
use crate::path::Subpath;
use crate::tree::Tree;

#[derive(Default)]
pub struct Findings {
    /// In the order of their trees, then of their paths.
    pub changes: Vec<(Change, Option<Stamp>)>,
    pub deferred: u64,
    pub too_deep: u64,
}

pub fn scan(trees: &mut [Tree], wanted: impl Fn(&Tree) -> bool) -> Result<Findings> {
    let mut findings = Findings::default();
    for (index, Tree { root, ledger, .. }) in trees.iter_mut().enumerate().filter(|(_, tree)| wanted(tree)) {
        ledger.scans += 1;
        let (unseen, shown) = (ledger.doubts.clone(), &root.shown);
        let mut scan = Scan { tree: index, shown, ledger, unseen, began: Time::now(), findings: &mut findings };
        let (parent, name) = root.parent().doing(|| format!("open {shown}"))?;
        let stat = parent.stat(name).doing(|| format!("open {shown}"))?;
        let dir = parent.enter(name, Purpose::Read).doing(|| format!("open {shown}"))?;
        let names = dir.names().doing(|| format!("list {shown}"))?;
        scan.found(&Subpath::default(), Node::new(Kind::Folder, &stat), None);
        scan.folder(&dir, &names, &Subpath::default())?;
        scan.deletions();
    }
    findings.changes.sort_by(|(a, _), (b, _)| (a.tree, &a.path).cmp(&(b.tree, &b.path)));
    Ok(findings)
}

struct Scan<'a> {
    tree: usize,
    shown: &'a str,
    ledger: &'a mut Ledger,
    /// The doubts that it has not come across.
    unseen: BTreeSet<Subpath>,
    began: Time,
    findings: &'a mut Findings,
}

impl Scan<'_> {
    fn folder(&mut self, dir: &Dir, names: &[Vec<u8>], folder: &Subpath) -> Result<()> {
        for name in names {
            let Some(path) = folder.join(name) else {
                self.findings.too_deep += 1;
                continue;
            };
            match self.visit(dir, name, &path) {
                Ok(None) => {}
                Ok(Some((inner, names))) => self.folder(&inner, &names, &path)?,
                Err(error) if Errno::from_io_error(&error).is_some_and(may_pass) => self.defer(&path),
                Err(error) => return Err(error).doing(|| format!("read {path} in {}", self.shown)),
            }
        }
        Ok(())
    }

    /// Gives a folder back open, with the names in it.
    fn visit(&mut self, dir: &Dir, name: &[u8], path: &Subpath) -> io::Result<Option<(Dir, Vec<Vec<u8>>)>> {
        let stat = dir.stat(name)?;
        match file_type(&stat) {
            FileType::RegularFile => self.file(dir, name, path, &stat)?,
            FileType::Symlink => {
                let target = fs::readlinkat(dir, name, Vec::new())?.into_bytes();
                self.found(path, Node::new(Kind::Symlink(target), &stat), None);
            }
            FileType::Directory => {
                self.found(path, Node::new(Kind::Folder, &stat), None);
                let inner = dir.enter(name, Purpose::Read)?;
                let names = inner.names()?;
                return Ok(Some((inner, names)));
            }
            _ => {}
        }
        Ok(None)
    }

    fn file(&mut self, dir: &Dir, name: &[u8], path: &Subpath, stat: &Stat) -> io::Result<()> {
        if let Some(entry) = self.ledger.entries.get_mut(path)
            && entry.stamp == Some(Stamp::of(stat))
            && !self.unseen.contains(path)
        {
            entry.scan = self.ledger.scans;
            return Ok(());
        }
        // This stamp is from before the reading, so a write during it shows the next time.
        let (file, stat) = dir.read(name)?;
        let size = stat.st_size.unsigned_abs();
        let content = Content::copy(file, &mut io::sink(), size)?;
        if content.size != size {
            return Err(Errno::AGAIN.into());
        }
        let stamp = Some(Stamp::of(&stat)).filter(|stamp| stamp.settled_by(self.began));
        self.found(path, Node::new(Kind::File(content), &stat), stamp);
        Ok(())
    }

    fn found(&mut self, path: &Subpath, node: Node, stamp: Option<Stamp>) {
        let doubted = self.unseen.remove(path);
        let mut entry = self.ledger.entries.get_mut(path);
        if let Some(entry) = &mut entry {
            entry.scan = self.ledger.scans;
        }
        let edit = match entry.filter(|_| !doubted) {
            Some(entry) if entry.node == node => {
                entry.stamp = stamp;
                return;
            }
            Some(Entry { node: Node { kind: Kind::Folder, mode, .. }, .. })
                if node.kind == Kind::Folder && node.mode == *mode =>
            {
                Edit::Touch(node.mtime)
            }
            _ => Edit::Put(node),
        };
        self.findings.changes.push((Change { tree: self.tree, path: path.clone(), edit }, stamp));
    }

    fn defer(&mut self, path: &Subpath) {
        self.findings.deferred += 1;
        self.unseen.remove(path);
        self.unseen.extract_if(path.beneath(), |_| true).for_each(drop);
        let Ledger { entries, scans, .. } = self.ledger;
        entries.range_mut(path..=path).for_each(|(_, entry)| entry.scan = *scans);
        entries.range_mut(path.beneath()).for_each(|(_, entry)| entry.scan = *scans);
    }

    fn deletions(mut self) {
        let missed = self.ledger.entries.iter().filter(|(_, entry)| entry.scan != self.ledger.scans);
        self.unseen.extend(missed.map(|(path, _)| path.clone()));
        let deletion = |path| (Change { tree: self.tree, path, edit: Edit::Delete }, None);
        self.findings.changes.extend(self.unseen.into_iter().map(deletion));
    }
}

/// Whether a path changed under our hands, or is somebody else's. `readlink` says `EINVAL` of what is not a symlink.
fn may_pass(error: Errno) -> bool {
    is_absent(error) || matches!(error, Errno::AGAIN | Errno::INVAL | Errno::STALE | Errno::ACCESS | Errno::PERM)
}
