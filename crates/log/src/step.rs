//! Chooses what an undo takes back: the last merge or finished call that changed files, and has not been taken back.
//!
//! What a call's leftover processes wrote later goes with that call. A call that is still running is never chosen, so
//! its changes count as later edits.

use std::collections::{BTreeMap, BTreeSet};

use sandtree_error::Result;
use sandtree_files::RelPath;

use crate::{Event, Log, Rewind, What};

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
    pub events: Vec<u64>,
    pub rewind: Rewind,
    /// The paths that have been edited since, in events that still stand.
    pub edited: BTreeSet<RelPath>,
    /// The other calls that could have made some of its changes.
    pub candidates: BTreeSet<u64>,
}

/// The events with changes that have not been taken back, and where each finished call ended.
#[derive(Default)]
struct Standing {
    events: BTreeMap<u64, Author>,
    ends: BTreeMap<u64, u64>,
}

impl Standing {
    fn learn(&mut self, event: Event) {
        let author = match event.what {
            What::Call(ended) => {
                self.ends.insert(ended.started.call, event.seq);
                Author::Call(ended.started.call)
            }
            What::Changes { calls } => calls.into_iter().max().map_or(Author::Unknown, Author::Call),
            What::Merge { child, kept_as } => Author::Merge { child, kept_as },
            What::Undo { events, .. } => return self.events.retain(|seq, _| !events.contains(seq)),
            What::Start(_) | What::Merged { .. } | What::Fork { .. } | What::Forked { .. } | What::Discard => return,
        };
        self.events.extend((!event.files.is_empty()).then_some((event.seq, author)));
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
        let mut standing = Standing::default();
        log.reader(0).try_for_each(|event| event.map(|event| standing.learn(event)))?;
        let Some((author, events)) = standing.last() else { return Ok(None) };
        let (rewind, edited, candidates) = Default::default();
        let mut step = Self { author, events, rewind, edited, candidates };
        for event in log.reader(0) {
            let Event { seq, files, .. } = event?;
            if step.events.contains(&seq) {
                let others = files.iter().flat_map(|file| &file.candidates);
                step.candidates.extend(others.filter(|&&call| step.author != Author::Call(call)));
                step.rewind.add(files);
            } else if standing.events.contains_key(&seq) {
                step.edited.extend(files.into_iter().map(|file| file.path).filter(|path| step.rewind.has(path)));
            }
        }
        Ok(Some(step))
    }
}
