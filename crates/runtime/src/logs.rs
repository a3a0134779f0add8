//! Finds event logs, also those of sandboxes that have been dropped, and removes the old ones.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use sandtree_error::{Context, Result};
use sandtree_files::{Lock, Progress, durable, optional};
use sandtree_log::{Log, What};

use crate::sandbox::{RECORD, Record};
use crate::{Name, Project, Sandbox};

const LOGS: &str = "logs";
const HEADS: &str = "heads";
const SWEPT: &str = "logs-swept";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a log is kept once its sandbox has been dropped.
const RETENTION: Duration = DAY.saturating_mul(30);

/// A log, and the sandbox that it is of, unless that has been dropped.
pub struct Logged<'a> {
    pub name: Name,
    pub log: Log,
    pub sandbox: Option<Sandbox<'a>>,
}

struct Stored {
    name: Name,
    id: String,
    written: SystemTime,
}

impl Project {
    pub(crate) fn log_of(&self, name: &str, id: &str) -> Log {
        let file = format!("{name}.{id}");
        Log { events: self.state.join(LOGS).join(format!("{file}.jsonl")), head: self.state.join(HEADS).join(file) }
    }

    /// By their heads, so that one whose events have been removed is found too.
    fn stored_logs(&self) -> Vec<Stored> {
        let stored = |entry: fs::DirEntry| {
            let file = entry.file_name().into_string().ok()?;
            let (name, id) = file.trim_end_matches(".jsonl").rsplit_once('.')?;
            Some(Stored { name: name.parse().ok()?, id: id.into(), written: entry.metadata().ok()?.modified().ok()? })
        };
        let folders = [HEADS, LOGS].into_iter().flat_map(|folder| fs::read_dir(self.state.join(folder)));
        folders.flatten().flatten().filter_map(stored).collect()
    }

    /// That of the sandbox that fits; where there is none, that of the last one to have been dropped.
    pub fn pick_log(&self, name: Option<&Name>, progress: &dyn Progress) -> Result<Logged<'_>> {
        match self.pick(name, progress) {
            Ok(sandbox) => sandbox.into_log(),
            Err(error) if error.code == "sandbox_not_found" => {
                let fitting = self.stored_logs().into_iter().filter(|log| name.is_none_or(|name| log.name == *name));
                let Stored { name, id, .. } = fitting.max_by_key(|log| log.written).ok_or(error)?;
                Ok(Logged { log: self.log_of(name.as_str(), &id), name, sandbox: None })
            }
            Err(error) => Err(error),
        }
    }

    /// Those of all the sandboxes that have had this name, each with its sandbox's id.
    pub(crate) fn logs_named(&self, name: &str) -> std::collections::BTreeMap<String, Log> {
        let named = self.stored_logs().into_iter().filter(|log| log.name.as_str() == name);
        named.map(|Stored { id, .. }| (id.clone(), self.log_of(name, &id))).collect()
    }

    /// Ends the log of the sandbox whose files are in `buried`. One that never had an event gets none.
    pub(crate) fn close_log(&self, buried: &Path) {
        let Ok(Some(record)) = durable::load::<Record>(&buried.join(RECORD)) else { return };
        let name = record.variables.get(&"SANDTREE_NAME".into()).and_then(|name| str::from_utf8(name).ok());
        let log = self.log_of(name.unwrap_or_default(), &record.id);
        if log.head.exists() {
            let _ = log.note(What::Discard);
        }
        // So that a removal that is cut short does not end it twice.
        let _ = fs::remove_file(buried.join(RECORD));
        // Looking costs by the number of logs, so it is done once a day.
        let swept = self.state.join(SWEPT);
        let age = swept.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age > DAY) && fs::write(swept, "\n").is_ok() {
            self.free_logs();
        }
    }

    /// Gives how many it removed.
    pub(crate) fn free_logs(&self) -> usize {
        let is_dropped = |log: &Stored| {
            Sandbox::load(self, &log.name).is_ok_and(|found| found.is_none_or(|found| found.record.id != log.id))
        };
        let is_old = |log: &Stored| log.written.elapsed().is_ok_and(|age| age > RETENTION);
        let remove = |stored: Stored| {
            let log = self.log_of(stored.name.as_str(), &stored.id);
            let _ = sandtree_files::remove_tree(&log.blobs());
            [log.events, log.head].map(|file| fs::remove_file(file).is_ok())[0]
        };
        self.stored_logs().into_iter().filter(|log| is_old(log) && is_dropped(log)).map(remove).filter(|&is| is).count()
    }
}

impl<'a> Sandbox<'a> {
    pub fn into_log(self) -> Result<Logged<'a>> {
        self.reconcile_if_lost()?;
        Ok(Logged { name: self.name.clone(), log: self.log(), sandbox: Some(self) })
    }

    /// Brings the log up to date where the keeper was killed. Gives whether this sandbox still exists.
    pub fn reconcile_if_lost(&self) -> Result<bool> {
        let lock = self.is_log_behind().then(|| optional(Lock::attempt(&self.folder))).transpose();
        if let Some(_lock) = lock.doing(|| format!("lock \"{}\"", self.name))?.flatten().flatten()
            && self.exists()?
        {
            crate::starts::clear_earlier(&self.folder).and_then(|_| self.reconcile())?;
        }
        self.exists()
    }

    /// Frees the contents that no event names, unless it is live. Gives how many blobs that was.
    pub(crate) fn free_blobs(&self) -> Result<usize> {
        let action = || format!("free the blobs of \"{}\"", self.name);
        self.reconcile_if_lost()?;
        let Some(_lock) = optional(Lock::attempt(&self.folder)).doing(action)?.flatten() else { return Ok(0) };
        self.tracker()?.free_blobs(&self.log())
    }
}
