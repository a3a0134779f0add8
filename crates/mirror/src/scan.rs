//! Finds how folders differ from their ledgers. A file is read only if its stamp has changed or had not settled.
//!
//! Others may write meanwhile. What cannot be read is deferred, and is never taken for deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustix::fs::{self, FileType, Stat};
use rustix::io::Errno;
use sandtree_error::{Context, Result};
use sandtree_layers::overlay;

use crate::change::{Change, Edit, Kind, Node, Time};
use crate::content::Content;
use crate::dir::{Dir, Purpose, file_type, is_absent, weight_of};
use crate::ledger::{Entry, Ledger, Stamp};
use crate::path::Subpath;
use crate::tree::{Cursor, Root, Tree};
use crate::watch::{Spot, Watch};

type IsMapped<'a> = &'a dyn Fn(&[u8]) -> bool;

#[derive(Default)]
pub struct Findings {
    /// In the order of their trees, then of their paths.
    pub changes: Vec<(Change, Option<Stamp>)>,
    pub deferred: u64,
    pub too_deep: u64,
}

pub fn scan(trees: &mut [Tree], wanted: impl Fn(&Tree) -> bool) -> Result<Findings> {
    scan_watching(trees, wanted, (None, &|_| false), true)
}

/// Takes what `tree` has now as agreed. It reads only the files whose stamps have not settled.
pub fn take_stock(tree: &mut Tree) -> Result<()> {
    let mut findings = Findings::default();
    let (mut scan, root) = Scan::new(0, tree, &mut findings, None);
    scan.takes_stock = true;
    scan.whole(root)?;
    findings.changes.into_iter().for_each(|(change, stamp)| tree.ledger.record(&change.path, change.edit, stamp));
    Ok(())
}

/// Unless it `is_thorough`, it looks only where `watch` has seen a change, if that has seen all.
pub fn scan_watching(
    trees: &mut [Tree],
    wanted: impl Fn(&Tree) -> bool,
    (mut watch, is_mapped): (Option<&mut Watch>, IsMapped),
    is_thorough: bool,
) -> Result<Findings> {
    let is_agreed = trees.iter().all(|tree| tree.ledger.doubts.is_empty());
    let hints = watch.as_mut().and_then(|watch| watch.take()).filter(|_| is_agreed && !is_thorough);
    watch.iter_mut().for_each(|watch| watch.is_current = false);
    let (mut findings, mut has_new_links) = (Findings::default(), false);
    for (index, tree) in trees.iter_mut().enumerate().filter(|(_, tree)| wanted(tree)) {
        let (mut scan, root) = Scan::new(index, tree, &mut findings, watch.as_deref_mut());
        scan.is_mapped = is_mapped;
        match &hints {
            Some(hints) => scan.at_hints(root, hints)?,
            None => scan.whole(root)?,
        }
        has_new_links |= scan.has_new_links;
        let deletion = |path| (Change { tree: index, path, edit: Edit::Delete }, None);
        scan.findings.changes.extend(scan.unseen.into_iter().map(deletion));
    }
    // Nothing says where a new link's other names are.
    if hints.is_some() && has_new_links {
        return scan_watching(trees, wanted, (watch, is_mapped), true);
    }
    watch.into_iter().for_each(|watch| watch.is_current = !watch.is_deaf && findings.deferred + findings.too_deep == 0);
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
    watch: Option<&'a mut Watch>,
    has_new_links: bool,
    has_marks: bool,
    left_out: &'a BTreeSet<Subpath>,
    takes_stock: bool,
    is_mapped: IsMapped<'a>,
}

impl<'a> Scan<'a> {
    /// Also gives where the changes of `tree` show.
    fn new(
        index: usize,
        tree: &'a mut Tree,
        findings: &'a mut Findings,
        watch: Option<&'a mut Watch>,
    ) -> (Self, &'a Root) {
        let has_marks = tree.has_marks();
        let Tree { root, upper, ledger, left_out, .. } = tree;
        ledger.scans += 1;
        let scan = Self {
            tree: index,
            shown: &root.shown,
            unseen: ledger.doubts.clone(),
            ledger,
            began: Time::now(),
            findings,
            watch,
            has_new_links: false,
            has_marks,
            left_out,
            takes_stock: false,
            is_mapped: &|_| false,
        };
        (scan, upper.as_ref().unwrap_or(root))
    }

    fn whole(&mut self, root: &Root) -> Result<()> {
        let (top, action) = (Subpath::default(), || format!("open {}", root.shown));
        let (parent, name) = root.parent().doing(action)?;
        let stat = parent.stat(name).doing(action)?;
        let (dir, names) = self.enter(&parent, name, &top).doing(action)?;
        self.found(&top, Node::new(Kind::Folder, &stat), None);
        self.folder(&dir, &names, &top)?;
        let missed = self.ledger.entries.iter().filter(|(_, entry)| entry.scan != self.ledger.scans);
        self.unseen.extend(missed.map(|(path, _)| path.clone()));
        Ok(())
    }

    fn at_hints(&mut self, root: &Root, hints: &BTreeMap<Spot, bool>) -> Result<()> {
        let own = hints.iter().filter(|((tree, _), _)| *tree == self.tree);
        let mut own = BTreeMap::from_iter(own.map(|((_, path), is_whole)| (path.clone(), *is_whole)));
        if hints.is_empty() {
            return Ok(());
        }
        // A write through a mapping need not change a file's stamp.
        own.keys().for_each(|path| _ = self.ledger.entries.entry(path.clone()).and_modify(|entry| entry.stamp = None));
        let linked = self.watch.iter().flat_map(|watch| &watch.linked).filter(|(tree, _)| *tree == self.tree);
        own.extend(linked.map(|(_, path)| (path.clone(), true)));
        let mut cursor = Cursor::new(root, Purpose::Read).doing(|| format!("open {}", root.shown))?;
        for (path, &is_whole) in &own {
            let mut above =
                std::iter::successors(path.split(), |(folder, _)| folder.split().map(|(it, _)| (it, &b""[..])));
            if !above.any(|(folder, _)| own.get(&folder) == Some(&true)) {
                self.at_hint(&mut cursor, path, is_whole)?;
            }
        }
        Ok(())
    }

    fn at_hint(&mut self, cursor: &mut Cursor, path: &Subpath, is_whole: bool) -> Result<()> {
        let (folder, name) = path.split().unwrap_or((Subpath::default(), b"."));
        match cursor.enter(&folder).and_then(|dir| Ok((dir, dir.stat(name)?))) {
            Ok((dir, _)) if is_whole => self.folder(dir, &[name.into()], &folder)?,
            Ok((_, stat)) if file_type(&stat) == FileType::Directory => {
                self.found(path, Node::new(Kind::Folder, &stat), None);
            }
            Err(error) if !is_absent(error) => self.defer(path),
            _ => self.watch.iter_mut().for_each(|watch| _ = watch.linked.remove(&(self.tree, path.clone()))),
        }
        let Ledger { entries, scans, .. } = &*self.ledger;
        let all = entries.range(path..=path).chain(entries.range(path.beneath())).take_while(|_| is_whole);
        self.unseen.extend(all.filter(|(_, entry)| entry.scan != *scans).map(|(path, _)| path.clone()));
        Ok(())
    }

    fn enter(&mut self, dir: &Dir, name: &[u8], path: &Subpath) -> io::Result<(Dir, Vec<Vec<u8>>)> {
        let inner = dir.enter(name, Purpose::Read)?;
        self.watch.iter_mut().for_each(|watch| watch.add(&inner, (self.tree, path.clone())));
        let names = inner.names()?;
        Ok((inner, names))
    }

    fn folder(&mut self, dir: &Dir, names: &[Vec<u8>], folder: &Subpath) -> Result<()> {
        for name in names {
            let Some(path) = folder.join(name) else {
                self.findings.too_deep += 1;
                continue;
            };
            if self.left_out.contains(&path) {
                continue;
            }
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
        let is_linked = stat.st_nlink > 1 && matches!(file_type(&stat), FileType::RegularFile | FileType::Symlink);
        if let Some(watch) = self.watch.as_mut().filter(|_| is_linked) {
            self.has_new_links |= watch.linked.insert((self.tree, path.clone()));
        }
        match file_type(&stat) {
            FileType::RegularFile => self.file(dir, name, path, &stat)?,
            FileType::Symlink => {
                let target = fs::readlinkat(dir, name, Vec::new())?.into_bytes();
                self.found(path, Node::new(Kind::Symlink(target), &stat), None);
            }
            FileType::Directory if self.has_marks => {
                let (inner, names) = self.enter(dir, name, path)?;
                self.found_in_layer(path, Node::new(Kind::Folder, &stat), overlay::is_marked_opaque(&inner));
                return Ok(Some((inner, names)));
            }
            FileType::Directory => {
                self.found(path, Node::new(Kind::Folder, &stat), None);
                return self.enter(dir, name, path).map(Some);
            }
            // A socket or a fifo does not travel, but hides what is below it just as well.
            _ if self.has_marks => self.found(path, Node::WHITEOUT, None),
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
        if self.takes_stock && Stamp::of(stat).settled_by(self.began) {
            let unread = Content { hash: [0; 32], size: stat.st_size.unsigned_abs(), weight: weight_of(stat) };
            self.found(path, Node::new(Kind::File(unread), stat), Some(Stamp::of(stat)));
            return Ok(());
        }
        // This stamp is from before the reading, so a write during it shows the next time.
        let (file, stat) = dir.read(name)?;
        // A mapping that is made after this question changes the stamp with its first write.
        let stamp = Some(Stamp::of(&stat)).filter(|stamp| stamp.settled_by(self.began) && !(self.is_mapped)(name));
        let size = stat.st_size.unsigned_abs();
        let content = Content::read(&file, size, |_, _| Ok(()))?;
        if content.size != size {
            return Err(Errno::AGAIN.into());
        }
        self.found(path, Node::new(Kind::File(content), &stat), stamp);
        Ok(())
    }

    /// A folder that has come to hide the lower layers is sent anew, with all that is in it.
    fn found_in_layer(&mut self, path: &Subpath, node: Node, is_opaque: bool) {
        if !is_opaque || (self.ledger.is_opaque(path) && !self.unseen.contains(path)) {
            self.ledger.entries.entry(path.clone()).and_modify(|entry| entry.is_opaque = is_opaque);
            return self.found(path, node, None);
        }
        self.ledger.entries.remove(path);
        self.ledger.forget_beneath(path);
        self.unseen.remove(path);
        self.unseen.extract_if(path.beneath(), |_| true).for_each(drop);
        self.findings.changes.push((Change { tree: self.tree, path: path.clone(), edit: Edit::Cover(node) }, None));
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
}

/// Whether a path changed under our hands, or is somebody else's. `readlink` says `EINVAL` of what is not a symlink.
fn may_pass(error: Errno) -> bool {
    is_absent(error) || matches!(error, Errno::AGAIN | Errno::INVAL | Errno::STALE | Errno::ACCESS | Errno::PERM)
}
