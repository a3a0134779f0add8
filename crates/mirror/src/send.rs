//! The sender's half of a transfer. A change counts as agreed only once the receiver has said that it is applied.

use std::collections::BTreeSet;
use std::io;

use sandtree_error::Result;

use crate::Tally;
use crate::cache::Cache;
use crate::content::Content;
use crate::link::{Link, Message};
use crate::scan::Findings;
use crate::tree::{Reader, Tree};

/// What is sent is also kept in `cache`, since a fork will soon push it back.
pub fn send(link: &mut Link, trees: &mut [Tree], findings: Findings, cache: Option<&mut Cache>) -> Result<Tally> {
    let mut tally = Tally { deferred: findings.deferred, ..Tally::default() };
    let outcome = exchange(link, trees, &findings, cache, &mut tally);
    for (change, stamp) in findings.changes {
        let ledger = &mut trees[change.tree].ledger;
        match &outcome {
            Err(_) => drop(ledger.doubts.insert(change.path)),
            Ok(withdrawn) if change.content().is_some_and(|content| withdrawn.contains(&content)) => {
                tally.deferred += 1
            }
            Ok(_) => {
                ledger.record(&change.path, change.edit, stamp);
                tally.changes += 1;
            }
        }
    }
    outcome.map(|_| tally)
}

/// Gives the contents that were withdrawn.
fn exchange(
    link: &mut Link,
    trees: &[Tree],
    findings: &Findings,
    mut cache: Option<&mut Cache>,
    tally: &mut Tally,
) -> Result<BTreeSet<Content>> {
    let mut withdrawn = BTreeSet::new();
    findings.changes.iter().try_for_each(|(change, _)| link.send(&Message::Change(change.clone())))?;
    link.send(&Message::Offered { deferred: findings.deferred, too_deep: findings.too_deep })?;
    if findings.changes.is_empty() {
        return link.flush().map(|()| withdrawn);
    }
    let mut reader = Reader::default();
    for (number, content) in wants(link, findings)? {
        let (change, _) = &findings.changes[number];
        let file = reader.read(trees, change.tree, &change.path).ok();
        let send = |at, piece: &[u8]| link.send_piece(at, piece).map_err(io::Error::other);
        let Some(file) = file.filter(|file| content.verify(file, send).unwrap_or(false)) else {
            link.send(&Message::Withdrawn)?;
            withdrawn.insert(content);
            continue;
        };
        link.send(&Message::Whole)?;
        tally.files += 1;
        tally.bytes += content.weight;
        cache.iter_mut().for_each(|cache| cache.keep(content, &file));
    }
    drop(reader);
    match link.receive()? {
        Message::Applied => Ok(withdrawn),
        _ => Err(link.out_of_turn()),
    }
}

/// Only what was offered can be asked for, and only once.
fn wants(link: &mut Link, findings: &Findings) -> Result<Vec<(usize, Content)>> {
    let mut wants: Vec<(usize, Content)> = Vec::new();
    loop {
        match link.receive()? {
            Message::Wanted => return Ok(wants),
            Message::Want(number) if wants.last().is_none_or(|&(last, _)| last < number) => {
                let content = findings.changes.get(number).and_then(|(change, _)| change.content());
                wants.push((number, content.ok_or_else(|| link.refuse("a file was asked for that was not offered"))?));
            }
            _ => return Err(link.out_of_turn()),
        }
    }
}
