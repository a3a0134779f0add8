//! Writes a sandbox's event log, with the files that have changed. Whoever looks at files holds the sandbox's lock.
//!
//! The log is in the project's state folder and not in the sandbox's, so that it outlives that.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use sandtree_backends::{FROZEN, Zone};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{RelPath, Tree, durable, optional};
use sandtree_git::Ignores;
use sandtree_layers::Below;
use sandtree_log::requests::{Request, Requested};
use sandtree_log::{Ended, Ending, FileChange, Kept, Log, Tracked, Tracker, What};
use sandtree_merge::land;
use serde::{Deserialize, Serialize};

use crate::{Connection, Sandbox};

/// How many bytes of contents a sandbox keeps for undo, unless its limit on the disk is lower.
const KEPT_BUDGET: u64 = 1 << 30;

/// One visit to the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The event that gets the changes. With none, no file is looked at.
    pub carrier: Option<What>,
    /// The calls that have had processes since the last look.
    pub candidates: Vec<u64>,
    /// An event to follow it.
    pub then: Option<What>,
    /// The calls that have processes from here on.
    pub open: Vec<u64>,
}

pub(crate) struct Recorder<'a> {
    sandbox: &'a Sandbox<'a>,
    log: Log,
    tracker: Option<Tracker>,
    /// The log's length after the last entry.
    offset: u64,
}

impl<'a> Recorder<'a> {
    pub fn new(sandbox: &'a Sandbox<'a>) -> Self {
        Self { sandbox, log: sandbox.log(), tracker: None, offset: 0 }
    }

    /// Gives why the changes could not be found out, where they could not. The log says so too.
    pub fn write(&mut self, entry: Entry, may_have_changed: bool) -> Result<Option<Error>> {
        let unshared = match self.sandbox.log_shared(&entry.open) {
            // What the call wrote there would be laid to others.
            Err(error) if matches!(entry.then, Some(What::Start(_))) => return Err(error),
            logged => logged.err(),
        };
        let landed = self.sandbox.folder.join(land::LANDED);
        // A merge that was cut short is no state to record. Its recovery looks.
        let looks = entry.carrier.is_some() && may_have_changed && !land::journal(&self.sandbox.folder).exists();
        let looked = if looks { self.look() } else { Ok(Vec::new()) };
        let (mut files, gap) = looked.map_or_else(|error| (Vec::new(), Some(error)), |files| (files, None));
        // It has taken in changes that are not in the log yet.
        let tracker = self.tracker.take().filter(|_| gap.is_none());
        let mut writer = self.log.lock()?;
        if looks && gap.is_none() && landed.exists() {
            let what = durable::load(&landed).ok().flatten();
            what.into_iter().try_for_each(|what| writer.append(what, std::mem::take(&mut files), None))?;
            fs::remove_file(&landed).doing(|| "write the event log")?;
        }
        for file in files.iter_mut().filter(|_| entry.candidates.len() > 1) {
            (file.ambiguous, file.candidates) = (true, entry.candidates.clone());
        }
        let is_news = |what: &What| !matches!(what, What::Changes { .. }) || !files.is_empty() || gap.is_some();
        if let Some(what) = entry.carrier.filter(is_news) {
            writer.append(what, files, gap.as_ref().map(|error| error.message.clone()))?;
        }
        entry.then.into_iter().try_for_each(|what| writer.append(what, Vec::new(), None))?;
        writer.set_open(entry.open)?;
        (self.tracker, self.offset) = (tracker, writer.head.length);
        Ok(gap.or(unshared))
    }

    /// For when nobody waits.
    pub fn rest(&mut self) {
        self.tracker.iter_mut().for_each(|tracker| tracker.save(self.offset));
    }

    fn look(&mut self) -> Result<Vec<FileChange>> {
        let sandbox = self.sandbox;
        if sandbox.is_in_place() {
            return Ok(Vec::new());
        }
        let tracker = self.tracker.take().map_or_else(|| sandbox.tracker(), Ok)?;
        let ignores = Ignores::new(&sandbox.project.tree, &sandbox.record.repositories, &sandbox.project.user.git);
        self.tracker.insert(tracker).look(ignores)
    }

    /// Ends the calls that a lost keeper left open, and records what they changed.
    pub fn reconcile(&mut self) -> Result<()> {
        let candidates = self.log.lock()?.head.open.clone();
        let mut unended = BTreeMap::new();
        for event in self.log.reader(0).flatten().take_while(|_| !candidates.is_empty()) {
            match event.what {
                What::Start(started) => drop(unended.insert(started.call, started)),
                What::Call(ended) => drop(unended.remove(&ended.started.call)),
                _ => {}
            }
        }
        let Error { code, message, .. } = Connection::lost();
        let lost =
            |started| What::Call(Ended::bare(started, Ending::Failed { code: code.clone(), message: message.clone() }));
        let mut carriers: Vec<What> = unended.into_values().rev().map(lost).collect();
        carriers.push(What::Changes { calls: candidates.clone() });
        let last = carriers.len() - 1;
        for (at, carrier) in carriers.into_iter().enumerate() {
            let open = if at == last { Vec::new() } else { candidates.clone() };
            self.write(Entry { carrier: Some(carrier), candidates: candidates.clone(), then: None, open }, true)?;
        }
        Ok(())
    }
}

impl Sandbox<'_> {
    pub fn log(&self) -> Log {
        self.project.log_of(self.name.as_str(), &self.record.id)
    }

    /// For an event that changes no file here. What it tells of is done, so a failure to write it changes nothing.
    pub(crate) fn note(&self, what: What) {
        let _ = self.log().note(what);
    }

    /// `contents` gives a picture's bytes.
    pub fn record_request<P>(
        &self,
        [run, model, sent]: [String; 3],
        request: Request<P>,
        contents: impl Fn(P) -> Result<Vec<u8>>,
    ) -> Result<Requested> {
        let (record, by) = (self.log().store_request(request, contents)?, self.project.asker.clone());
        let event = Requested { run, model, sent, record, by };
        self.log().note(What::Request(event.clone())).map(|_| event)
    }

    /// Its lock is held, and it has no keeper.
    pub(crate) fn reconcile(&self) -> Result<()> {
        if self.is_log_behind() { Recorder::new(self).reconcile() } else { Ok(()) }
    }

    /// Whether files may have changed since the last event.
    pub(crate) fn is_log_behind(&self) -> bool {
        self.log().head().is_some_and(|head| !head.open.is_empty()) || self.folder.join(land::LANDED).exists()
    }

    /// A new child's first event, which gets what sandtree has written in it. No undo takes that back.
    pub(crate) fn note_birth(&self, what: What) {
        if self.is_workspace_blank() {
            return self.note(what);
        }
        // The next look writes it.
        let _ = durable::save_unsynced(&self.folder.join(land::LANDED), &what);
    }

    pub(crate) fn kept(&self) -> Kept {
        let budget = self.record.policy.limits().disk.map_or(KEPT_BUDGET, |limit| limit.0.min(KEPT_BUDGET));
        Kept::new(self.folder.join("kept"), budget)
    }

    /// What the workspace shows with only `layers` above git's pin and the project.
    pub(crate) fn below(&self, layers: Vec<PathBuf>) -> Result<Below> {
        let layers = self.project_stack(&Zone::Workspace, layers.into_iter().chain([self.pin()]).collect())?;
        let base = match self.is_on_frozen() {
            true => Rc::new(Tree::open(&self.pin().join(FROZEN)).doing(|| "open the frozen project")?),
            false => self.project.tree.clone(),
        };
        Ok(Below { layers, base, bars: self.bars_at_start()? })
    }

    /// The tracker's memory of the top layer that follows this many sealed ones.
    fn memory(&self, sealed: u64) -> PathBuf {
        self.folder.join(format!("seen-{sealed}.json"))
    }

    pub(crate) fn tracker(&self) -> Result<Tracker> {
        let sealed = self.times_sealed()?;
        // A fork has no time to remove those of earlier top layers.
        (0..sealed).rev().take_while(|&old| fs::remove_file(self.memory(old)).is_ok()).count();
        let tracked = Tracked {
            top: Zone::Workspace.in_layer(&self.top()),
            is_copy: self.is_copy(),
            below: self.below(self.sealed_layers()?)?,
            kept: self.kept(),
            memory: self.memory(sealed),
        };
        Tracker::open(tracked, &self.log())
    }

    /// Comes before the top layer becomes sealed layer `number`, and a blank one takes its place.
    pub(crate) fn track_sealing(&self, number: u64) -> Result<()> {
        Tracker::begin_blank(&self.memory(number), &self.log())
    }

    /// For a whole copy that has just been made.
    pub(crate) fn track_copy(&self) -> Result<()> {
        let copy = Tree::open(&Zone::Workspace.in_layer(&self.top())).doing(|| "read the copy of the project")?;
        Tracker::begin_copy(&self.memory(0), &copy)
    }

    /// Whether the top layer has nothing for the workspace.
    pub(crate) fn is_workspace_blank(&self) -> bool {
        let list =
            optional(Tree::open(&Zone::Workspace.in_layer(&self.top())).and_then(|top| top.list(&RelPath::root())));
        list.is_ok_and(|entries| entries.is_none_or(|entries| entries.is_empty()))
    }
}
