//! The receiver's half of a transfer. No folder is touched until every change has arrived and every hash is verified.
//!
//! Content is asked for once, and only if neither the folders nor the cache have it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::io::Errno;
use sandtree_error::{Context, Result};

use crate::Tally;
use crate::apply::{apply, prune};
use crate::cache::Cache;
use crate::change::{Change, Edit, Kind, Node};
use crate::content::{Content, Namer};
use crate::link::{Link, Message};
use crate::path::Subpath;
use crate::stage::{Stage, seal};
use crate::tree::{Reader, Tree};

/// The memory that the list of changes may take: about two million ordinary ones.
const MAX_OFFER: usize = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    /// The folders are made, and lose all that is not sent.
    FirstPush,
    Push,
    Pull,
}

pub fn receive(link: &mut Link, trees: &mut [Tree], transfer: Transfer, cache: Option<&mut Cache>) -> Result<Tally> {
    let allowed = |tree: usize| trees.get(tree).is_some_and(|tree| tree.comes_back || transfer != Transfer::Pull);
    let (changes, tally) = read_offer(link, allowed, MAX_OFFER)?;
    if changes.is_empty() {
        return Ok(tally);
    }
    let (stages, withdrawn) = (BTreeMap::new(), BTreeSet::new());
    let mut arrival = Arrival { trees, changes: &changes, cache, stages, holders: BTreeMap::new(), withdrawn, tally };
    let wants = arrival.prepare(transfer).map_err(|error| link.fail(error))?;
    wants.iter().try_for_each(|&(number, _)| link.send(&Message::Want(number)))?;
    link.send(&Message::Wanted)?;

    // After a failure of our own, the rest still has to be read for the link to go on.
    let mut stored = Ok(());
    for (number, content) in wants {
        let file = stored.and_then(|()| arrival.create(number));
        stored = arrival.download(link, number, content, file)?;
    }
    let tally = stored.and_then(|()| arrival.finish(transfer)).map_err(|error| link.fail(error))?;
    // The changes are made, whether or not the sender hears of it. A link that has broken shows at its next use.
    let _ = link.send(&Message::Applied).and_then(|()| link.flush());
    Ok(tally)
}

pub fn read_offer(link: &mut Link, allowed: impl Fn(usize) -> bool, mut room: usize) -> Result<(Vec<Change>, Tally)> {
    let mut changes: Vec<Change> = Vec::new();
    loop {
        let change = match link.receive()? {
            Message::Change(change) => change,
            Message::Offered { deferred, too_deep } => {
                return Ok((changes, Tally { deferred, too_deep, ..Tally::default() }));
            }
            _ => return Err(link.out_of_turn()),
        };
        let in_order = changes.last().is_none_or(|last| (last.tree, &last.path) < (change.tree, &change.path));
        if !allowed(change.tree) || !change.is_well_formed() || !in_order {
            return Err(link.refuse(&format!("the change to {} is not allowed", change.path)));
        }
        room = room.checked_sub(change.footprint()).ok_or_else(|| link.refuse("there are too many changes"))?;
        changes.push(change);
    }
}

struct Arrival<'a> {
    trees: &'a mut [Tree],
    changes: &'a [Change],
    cache: Option<&'a mut Cache>,
    /// One for each tree that has changes.
    stages: BTreeMap<usize, Stage>,
    /// For each content, the first change that has it. The others copy it from there.
    holders: BTreeMap<Content, usize>,
    withdrawn: BTreeSet<Content>,
    tally: Tally,
}

impl Arrival<'_> {
    /// Stages the contents that this side has, and gives the others.
    fn prepare(&mut self, transfer: Transfer) -> Result<Vec<(usize, Content)>> {
        for changes in self.changes.chunk_by(|a, b| a.tree == b.tree) {
            let root = &self.trees[changes[0].tree].root;
            if transfer == Transfer::FirstPush {
                root.make().doing(|| format!("make {}", root.shown))?;
            }
            let stage = Stage::new(root).doing(|| format!("make a folder beside {}", root.shown))?;
            let bytes = changes.iter().filter_map(Change::content).fold(0, |sum, next| next.weight.saturating_add(sum));
            if !stage.has_room_for(bytes) {
                return Err(Errno::NOSPC).doing(|| format!("take {bytes} bytes into {}", root.shown));
            }
            self.stages.insert(changes[0].tree, stage);
        }
        let contents = self.changes.iter().enumerate().filter_map(|(number, change)| Some((number, change.content()?)));
        let firsts: Vec<_> =
            contents.filter(|&(number, content)| *self.holders.entry(content).or_insert(number) == number).collect();

        let (known, mut reader, mut wants) = (self.known(), Reader::default(), Vec::new());
        for (number, content) in firsts {
            let own = known.get(&content).and_then(|&(tree, path)| reader.read(self.trees, tree, path).ok());
            let cached = || self.cache.as_ref().and_then(|cache| cache.find(content));
            let staged = self.make_blank(number, content)?
                || self.fill(number, content, own)?
                || self.fill(number, content, cached())?
                || self.fill(number, content, self.below(&mut reader, number, content))?;
            if !staged {
                wants.push((number, content));
            }
        }
        Ok(wants)
    }

    /// What an overlay has at the path of a change, which may have touched only its mode or time.
    fn below(&self, reader: &mut Reader, number: usize, content: Content) -> Option<File> {
        let Change { tree, path, .. } = &self.changes[number];
        self.trees[*tree].upper.as_ref().filter(|_| !self.trees[*tree].ledger.entries.contains_key(path))?;
        reader
            .read(self.trees, *tree, path)
            .ok()
            .filter(|file| file.metadata().is_ok_and(|it| it.len() == content.size))
    }

    /// Where the ledgers say that the offered contents are, as after a rename or a change of mode.
    fn known(&self) -> BTreeMap<Content, (usize, &Subpath)> {
        let mut known = BTreeMap::new();
        for (index, tree) in self.trees.iter().enumerate() {
            for (path, entry) in &tree.ledger.entries {
                if let Kind::File(content) = entry.node.kind
                    && self.holders.contains_key(&content)
                {
                    known.insert(content, (index, path));
                }
            }
        }
        known
    }

    fn stage(&self, number: usize) -> &Stage {
        &self.stages[&self.changes[number].tree]
    }

    fn action(&self, number: usize) -> String {
        let change = &self.changes[number];
        format!("write {} in {}", change.path, self.trees[change.tree].root.shown)
    }

    fn create(&self, number: usize) -> Result<File> {
        self.stage(number).create(number).doing(|| self.action(number))
    }

    fn seal(&self, number: usize, file: &File) -> Result<()> {
        let Edit::Put(node) = &self.changes[number].edit else { return Ok(()) };
        seal(file, node).doing(|| self.action(number))
    }

    /// Stages a file from `source`, and tells whether that had the content.
    fn fill(&self, number: usize, content: Content, source: Option<File>) -> Result<bool> {
        let Some(source) = source else { return Ok(false) };
        let file = self.create(number)?;
        let verified = content.copy_verified(&source, &file).doing(|| self.action(number))?;
        self.seal(number, &file).map(|()| verified)
    }

    /// The same where the content has nothing but zeros.
    fn make_blank(&self, number: usize, content: Content) -> Result<bool> {
        if content.weight > 0 || content != Namer::default().finish(content.size) {
            return Ok(false);
        }
        let file = self.create(number)?;
        content.extend(&file).doing(|| self.action(number)).and_then(|()| self.seal(number, &file)).map(|()| true)
    }

    /// The outer error is the link's, and the inner one this side's.
    fn download(
        &mut self,
        link: &mut Link,
        number: usize,
        content: Content,
        mut file: Result<File>,
    ) -> Result<Result<()>> {
        let mut namer = Namer::default();
        loop {
            match link.receive().map_err(|_| link.out_of_turn())? {
                Message::Piece { at, length } if namer.awaits(content, at, length) => {
                    let piece = link.receive_piece(length)?;
                    namer.add(at, piece);
                    file =
                        file.and_then(|file| file.write_all_at(piece, at).map(|()| file).doing(|| self.action(number)));
                }
                Message::Whole if namer.finish(content.size) == content => break,
                Message::Withdrawn => {
                    self.withdrawn.insert(content);
                    return Ok(file.map(drop));
                }
                _ => return Err(link.refuse(&format!("{} did not come as offered", self.changes[number].path))),
            }
        }
        self.tally.files += 1;
        self.tally.bytes += content.weight;
        let file = file.and_then(|file| content.extend(&file).map(|()| file).doing(|| self.action(number)));
        if let Some(cache) = &mut self.cache
            && let Ok(staged) = self.stages[&self.changes[number].tree].read(number)
        {
            cache.keep(content, &staged);
        }
        Ok(file.and_then(|file| self.seal(number, &file)))
    }

    /// Stages the symlinks and the files that share a content, then applies it all.
    fn finish(mut self, transfer: Transfer) -> Result<Tally> {
        let arrived = |change: &Change| change.content().is_none_or(|content| !self.withdrawn.contains(&content));
        let changes: Vec<_> = self.changes.iter().enumerate().filter(|(_, change)| arrived(change)).collect();
        for &(number, change) in &changes {
            match &change.edit {
                Edit::Put(node @ Node { kind: Kind::Symlink(target), .. }) => {
                    self.stage(number).symlink(number, target, node).doing(|| self.action(number))?;
                }
                Edit::Put(Node { kind: Kind::File(content), .. }) if self.holders[content] != number => {
                    let holder = self.holders[content];
                    if !self.fill(number, *content, self.stage(holder).read(holder).ok())? {
                        return Err(Errno::IO).doing(|| self.action(number));
                    }
                }
                _ => {}
            }
        }
        for changes in changes.chunk_by(|(_, a), (_, b)| a.tree == b.tree) {
            let index = changes[0].1.tree;
            apply(&mut self.trees[index], &self.stages[&index], changes)?;
            (transfer == Transfer::FirstPush).then(|| prune(&self.trees[index])).transpose()?;
        }
        self.tally.changes = changes.len() as u64;
        self.tally.deferred = self.tally.deferred.saturating_add((self.changes.len() - changes.len()) as u64);
        Ok(self.tally)
    }
}
