//! Chooses what an undo takes back: the last merge or finished call that changed files, and has not been taken back.
//!
//! What a call's leftover processes wrote later goes with that call. A call that is still running is never chosen, so
//! what it may have changed while no chosen call ran counts as a later edit.

use std::collections::{BTreeMap, BTreeSet};

use sandtree_error::Result;
use sandtree_files::RelPath;
use serde::Deserialize;

use crate::chain::{is_quiet, parse};
use crate::{Event, Log, Lost, Rewind, What};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Author {
    Call(u64),
    Merge {
        child: String,
        kept_as: u64,
    },
    /// No call had a process at the time.
    Unknown,
}

pub struct Step {
    pub author: Author,
    /// In order.
    pub events: Vec<u64>,
    pub rewind: Rewind,
    /// The paths that have been edited since, in events that still stand.
    pub edited: BTreeSet<RelPath>,
    /// The other calls that could have made some of its changes.
    pub candidates: BTreeSet<u64>,
    /// Files that it leaves out, since a live call may need them.
    pub spared: Vec<Lost>,
    /// Whether its author has made earlier changes, before another's.
    pub is_part: bool,
    /// Whether it passes over later changes that either a finished call or a running one has made.
    pub passes_over: bool,
}

/// The events with changes that have not been taken back, and where each finished call ended.
#[derive(Default)]
struct Standing {
    events: BTreeMap<u64, Author>,
    ends: BTreeMap<u64, u64>,
    /// The calls that may have made each event's changes, where those were found between the ends of calls.
    suspects: BTreeMap<u64, Vec<u64>>,
    /// Where each event with changes is in the log.
    offsets: BTreeMap<u64, u64>,
}

/// All that counts of an event that has no files, unless it is an undo.
#[derive(Deserialize)]
struct Gist<'a> {
    seq: u64,
    event: &'a str,
    call: Option<u64>,
}

impl Standing {
    fn of(log: &Log) -> Result<Self> {
        let (mut standing, mut reader) = (Self::default(), log.reader(0));
        while let Some(line) = reader.line()? {
            match is_quiet(&line).then(|| serde_json::from_slice(&line)) {
                Some(Ok(Gist { seq, event: "call", call: Some(call) })) => drop(standing.ends.insert(call, seq)),
                Some(Ok(Gist { event, .. })) if event != "undo" => {}
                _ => {
                    let event = parse(&line)?;
                    standing.offsets.insert(event.seq, reader.offset - line.len() as u64);
                    standing.learn(event);
                }
            }
        }
        standing.settle_authors();
        Ok(standing)
    }

    fn learn(&mut self, event: Event) {
        let author = match event.what {
            What::Call(ended) => {
                self.ends.insert(ended.started.call, event.seq);
                Author::Call(ended.started.call)
            }
            What::Changes { calls } => {
                let newest = calls.iter().max().map_or(Author::Unknown, |&call| Author::Call(call));
                self.suspects.insert(event.seq, calls);
                newest
            }
            What::Merge { child, kept_as, .. } => Author::Merge { child, kept_as },
            What::Undo { events, .. } => return events.iter().for_each(|seq| drop(self.events.remove(seq))),
            What::Start(_)
            | What::Merged { .. }
            | What::Refused { .. }
            | What::Handle { .. }
            | What::Request(_)
            | What::Fork { .. }
            | What::Forked { .. }
            | What::Shared(_)
            | What::Artifact(_)
            | What::ArtifactRefused(_)
            | What::Discard
            | What::Lost { .. }
            | What::Network(_) => return,
        };
        self.events.extend((!event.files.is_empty()).then_some((event.seq, author)));
    }

    /// Changes that were found while a call ran are that call's before they are a newer one's that has not ended.
    fn settle_authors(&mut self) {
        for (seq, calls) in &self.suspects {
            let is_running = |call: &u64| !self.ends.contains_key(call);
            let was_running = calls.iter().filter(|call| self.ends.get(call) > Some(seq)).max();
            if let Some(&call) = was_running.filter(|_| calls.iter().max().is_some_and(is_running)) {
                self.events.entry(*seq).and_modify(|author| *author = Author::Call(call));
            }
        }
    }

    fn passes_over(&self, last: u64) -> bool {
        let is_running = |author: &Author| matches!(author, Author::Call(call) if !self.ends.contains_key(call));
        let has_ended =
            |seq: &u64| self.suspects.get(seq).into_iter().flatten().any(|call| self.ends.contains_key(call));
        self.events.range(last..).any(|(seq, author)| is_running(author) && has_ended(seq))
    }

    fn last(&self) -> Option<(Author, Vec<u64>)> {
        let place = |seq: u64, author: &Author| match author {
            Author::Call(call) => self.ends.get(call).map(|&end| end.min(seq)),
            _ => Some(seq),
        };
        let mut ordered: Vec<_> =
            self.events.iter().filter_map(|(&seq, author)| Some(((place(seq, author)?, seq), author))).collect();
        ordered.sort_by_key(|(order, _)| *order);
        let (_, author) = ordered.last()?;
        let own = ordered.iter().rev().take_while(|(_, other)| other == author);
        let mut events: Vec<u64> = own.map(|((_, seq), _)| *seq).collect();
        events.sort_unstable();
        Some(((*author).clone(), events))
    }
}

impl Step {
    pub fn last(log: &Log) -> Result<Option<Self>> {
        let standing = Standing::of(log)?;
        let Some((author, events)) = standing.last() else { return Ok(None) };
        let (rewind, edited, candidates, spared) = Default::default();
        let is_own = |(seq, other): (&u64, &Author)| *other == author && events.binary_search(seq).is_err();
        let is_part = author != Author::Unknown && standing.events.iter().any(is_own);
        let passes_over = events.last().is_some_and(|&last| standing.passes_over(last));
        let start = events.first().and_then(|first| standing.offsets.get(first)).copied().unwrap_or(0);
        let mut step = Self { author, events, rewind, edited, candidates, spared, is_part, passes_over };
        for event in log.changes(start) {
            let Event { seq, files, .. } = event?;
            if step.events.binary_search(&seq).is_ok() {
                let others = files.iter().flat_map(|file| &file.candidates);
                step.candidates.extend(others.filter(|&&call| step.author != Author::Call(call)));
                step.rewind.add(files);
            } else if standing.events.contains_key(&seq) {
                step.edited.extend(files.into_iter().map(|file| file.path).filter(|path| step.rewind.has(path)));
            }
        }
        let mut live = log.head().map(|head| head.open).unwrap_or_default();
        live.retain(|call| step.candidates.contains(call));
        step.spared = step.rewind.spare(&live);
        Ok(Some(step))
    }
}
