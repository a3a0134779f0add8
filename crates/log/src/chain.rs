//! The log on the disk: one line of JSON for each event, each with a hash over the line and the hash before it.
//!
//! The head, a file apart, says where the chain ends. It is written after the line, so a writer that was killed leaves
//! either a torn line, which the next one cuts off, or a whole one, which the next one takes in.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{FlockOperation, flock};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, optional};
use serde::{Deserialize, Serialize};

use crate::{Event, FileChange, What};

const HASH_KEY: &[u8] = br#","hash":""#;
const LINE_END: &[u8] = b"\"}\n";
const SEAL_LENGTH: usize = HASH_KEY.len() + 64 + LINE_END.len();

#[derive(Clone, Debug)]
pub struct Log {
    pub events: PathBuf,
    pub head: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub events: u64,
    /// Of the file, in bytes.
    pub length: u64,
    pub hash: Option<Digest>,
    /// The number of the last call.
    pub calls: u64,
    /// The calls that may have changed files since the last event.
    pub open: Vec<u64>,
    /// The head was lost once, so a truncation before that cannot be ruled out.
    #[serde(default)]
    pub is_rebuilt: bool,
    /// No event from this offset up to `length` has files.
    #[serde(default)]
    quiet_since: Option<u64>,
}

/// The log, locked.
pub struct Writer {
    events: File,
    head_file: File,
    head_size: usize,
    pub head: Head,
}

fn link(previous: Option<Digest>, body: &[u8]) -> Digest {
    Digest::of(&[previous.map_or([0; 32], |digest| digest.0), Digest::of(body).0].concat())
}

/// The hash that `line` ends in, where that follows from `previous`.
fn follow(previous: Option<Digest>, line: &[u8]) -> Option<Digest> {
    let (body, end) = line.split_at(line.len().checked_sub(SEAL_LENGTH)?);
    Some(link(previous, body)).filter(|hash| end == [HASH_KEY, hash.to_string().as_bytes(), LINE_END].concat())
}

/// Whether `line` is certain to have no files. Most have none, and parsing one costs ten times as much as reading it.
pub(crate) fn is_quiet(line: &[u8]) -> bool {
    line[..line.len().saturating_sub(SEAL_LENGTH)].ends_with(br#","files":[]"#)
}

pub(crate) fn parse(line: &[u8]) -> Result<Event> {
    serde_json::from_slice(line).map_err(|_| broken("a line is no event"))
}

fn open_to_write(path: &Path) -> io::Result<File> {
    let open = || File::options().read(true).write(true).create(true).truncate(false).open(path);
    optional(open())?.map_or_else(|| fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| open()), Ok)
}

impl Log {
    pub fn lock(&self) -> Result<Writer> {
        let open = || {
            let mut head_file = open_to_write(&self.head)?;
            rustix::io::retry_on_intr(|| flock(&head_file, FlockOperation::LockExclusive))?;
            let mut bytes = Vec::new();
            head_file.read_to_end(&mut bytes)?;
            let events = open_to_write(&self.events)?;
            let length = events.metadata()?.len();
            let head = serde_json::from_slice(&bytes).unwrap_or(Head { is_rebuilt: length > 0, ..Head::default() });
            let mut writer = Writer { events, head_file, head_size: bytes.len(), head };
            if bytes.is_empty() || length != writer.head.length {
                writer.mend(length)?;
            }
            io::Result::Ok(writer)
        };
        open().doing(|| "open the event log")
    }

    pub fn note(&self, what: What) -> Result<()> {
        self.lock()?.append(what, Vec::new(), None)
    }

    /// As it is stored. `None` where there is none that can be read.
    pub fn head(&self) -> Option<Head> {
        let mut file = File::open(&self.head).ok()?;
        rustix::io::retry_on_intr(|| flock(&file, FlockOperation::LockShared)).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// Reads from the line that starts at `offset`.
    pub fn reader(&self, offset: u64) -> Reader {
        Reader { path: self.events.clone(), file: None, offset }
    }

    /// The events from `offset` on that may have files. Those since the last one that has any are not even read.
    pub(crate) fn changes(&self, offset: u64) -> impl Iterator<Item = Result<Event>> {
        let quiet = self.head().and_then(|head| Some(head.quiet_since?..head.length)).unwrap_or_default();
        let mut reader = self.reader(offset);
        let lines = std::iter::from_fn(move || {
            if quiet.contains(&reader.offset) {
                reader = self.reader(quiet.end);
            }
            reader.line().transpose()
        });
        lines.filter(|line| !line.as_ref().is_ok_and(|line| is_quiet(line))).map(|line| parse(&line?))
    }

    /// Gives how many events there are, unless one has been edited, removed or put in.
    pub fn verify(&self) -> Result<u64> {
        // A log that has lines has a head before it has them, so the two are looked at in the other order.
        let has_lines = self.events.metadata().is_ok_and(|found| found.len() > 0);
        let head = match self.head() {
            Some(head) if head.is_rebuilt => return Err(broken("its head was lost, and has been made anew")),
            Some(head) => head,
            None if has_lines => return Err(broken("its head is missing or damaged")),
            None => return Ok(0),
        };
        let (mut reader, mut hash, mut count) = (self.reader(0), None, 0);
        while let Some(line) = reader.line()? {
            count += 1;
            hash = follow(hash, &line);
            if hash.is_none() || (count == head.events && hash != head.hash) {
                return Err(broken(format!("line {count} is not as it was written, or lines before it are gone")));
            }
        }
        match count < head.events {
            true => Err(broken(format!("it is cut short: {count} of {} events are left", head.events))),
            false => Ok(count),
        }
    }
}

fn broken(why: impl std::fmt::Display) -> Error {
    let hint = "someone changed it, or the machine went down before it was on the disk; the sandbox's files do not depend on it";
    Error::new("log_broken", format!("the event log does not verify: {why}"), hint)
}

impl Writer {
    /// Takes in the whole lines beyond the head, and cuts off a torn one. What was done to the log stays provable.
    fn mend(&mut self, length: u64) -> io::Result<()> {
        let mut rest = BufReader::new(&self.events);
        rest.seek(SeekFrom::Start(self.head.length))?;
        let mut line = Vec::new();
        while rest.read_until(b'\n', &mut line)? > 0
            && let Some(hash) = follow(self.head.hash, &line)
        {
            serde_json::from_slice::<Event>(&line).into_iter().for_each(|event| self.head.learn(&event.what));
            self.head.advance(hash, &std::mem::take(&mut line));
        }
        let ends_line = |end: u64| {
            let mut last = *b"\n";
            end.checked_sub(1).map_or(Ok(()), |at| self.events.read_exact_at(&mut last, at)).map(|()| last == *b"\n")
        };
        if length >= self.head.length && !line.ends_with(b"\n") && ends_line(self.head.length)? {
            self.events.set_len(self.head.length)?;
        } else {
            // Someone has been at it. New events go on a line of their own, after all that is there.
            self.head.quiet_since = None;
            self.head.length =
                if ends_line(length)? { length } else { self.events.write_at(b"\n", length)? as u64 + length };
        }
        self.write_head()
    }

    pub fn append(&mut self, what: What, files: Vec<FileChange>, gap: Option<String>) -> Result<()> {
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string();
        let event = Event { seq: self.head.events + 1, time, what, files, gap };
        let mut append = || {
            let mut line = serde_json::to_vec(&event)?;
            line.pop();
            let hash = link(self.head.hash, &line);
            line.extend([HASH_KEY, hash.to_string().as_bytes(), LINE_END].concat());
            self.events.write_all_at(&line, self.head.length)?;
            self.head.learn(&event.what);
            self.head.advance(hash, &line);
            self.write_head()
        };
        append().doing(|| "write the event log")
    }

    /// Says which calls may change files from here on.
    pub fn set_open(&mut self, calls: Vec<u64>) -> Result<()> {
        if self.head.open == calls {
            return Ok(());
        }
        self.head.open = calls;
        self.write_head().doing(|| "write the event log")
    }

    /// One write, padded to cover the last, so that no kill leaves a mixture.
    fn write_head(&mut self) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(&self.head)?;
        self.head_size = self.head_size.max(bytes.len());
        bytes.resize(self.head_size, b' ');
        self.head_file.write_all_at(&bytes, 0)
    }
}

impl Head {
    fn advance(&mut self, hash: Digest, line: &[u8]) {
        let end = self.length + line.len() as u64;
        self.quiet_since = Some(if is_quiet(line) { self.quiet_since.unwrap_or(self.length) } else { end });
        (self.events, self.length, self.hash) = (self.events + 1, end, Some(hash));
    }

    fn learn(&mut self, what: &What) {
        if let What::Start(started) = what {
            self.calls = started.call;
            self.open.push(started.call);
        }
    }
}

/// Gives the events that are there, and after its end those that have been added since.
pub struct Reader {
    path: PathBuf,
    file: Option<BufReader<File>>,
    /// Of the next line.
    pub(crate) offset: u64,
}

impl Reader {
    /// A last line that is torn, or still being written, is not given.
    pub(crate) fn line(&mut self) -> Result<Option<Vec<u8>>> {
        let mut read = || {
            if self.file.is_none() {
                self.file = optional(File::open(&self.path))?.map(BufReader::new);
                self.file.iter_mut().try_for_each(|file| file.seek(SeekFrom::Start(self.offset)).map(drop))?;
            }
            let mut line = Vec::new();
            self.file.iter_mut().try_for_each(|file| file.read_until(b'\n', &mut line).map(drop))?;
            if !line.ends_with(b"\n") {
                self.file = None;
                return Ok(None);
            }
            self.offset += line.len() as u64;
            io::Result::Ok(Some(line))
        };
        read().doing(|| "read the event log")
    }
}

impl Iterator for Reader {
    /// After `log_broken`, the next line is read.
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.line().transpose()?.and_then(|line| parse(&line)))
    }
}

#[cfg(test)]
mod tests {
    use sandtree_files::RelPath;

    use super::*;
    use crate::State;

    fn log_of_three() -> (tempfile::TempDir, Log) {
        let folder = tempfile::tempdir().unwrap();
        let log = Log { events: folder.path().join("logs/a"), head: folder.path().join("heads/a") };
        (0..3).for_each(|call| log.note(What::Changes { calls: vec![call] }).unwrap());
        (folder, log)
    }

    #[test]
    fn a_writer_killed_at_any_byte_leaves_a_log_that_verifies_and_goes_on() {
        let (_folder, log) = log_of_three();
        let (head, before) = (fs::read(&log.head).unwrap(), log.head().unwrap().length as usize);
        log.note(What::Discard).unwrap();
        let whole = fs::read(&log.events).unwrap();
        for end in before..=whole.len() {
            fs::write(&log.head, &head).unwrap();
            fs::write(&log.events, &whole[..end]).unwrap();
            let count = 3 + u64::from(end == whole.len());
            assert_eq!(log.verify().unwrap(), count);
            log.note(What::Discard).unwrap();
            assert_eq!(log.verify().unwrap(), count + 1);
            assert_eq!(log.reader(0).map(|event| event.unwrap().seq).last(), Some(count + 1));
        }
    }

    #[test]
    fn every_edit_and_truncation_is_found_and_later_events_do_not_hide_it() {
        let (_folder, log) = log_of_three();
        let (head, whole) = (fs::read(&log.head).unwrap(), fs::read(&log.events).unwrap());
        for at in 0..whole.len() {
            let flipped = [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
            let longer = [&whole[..at], b" ", &whole[at..]].concat();
            for damaged in [flipped, longer, whole[..at].to_vec()] {
                fs::write(&log.head, &head).unwrap();
                fs::write(&log.events, damaged).unwrap();
                assert_eq!(log.verify().unwrap_err().code, "log_broken", "at {at}");
                log.note(What::Discard).unwrap();
                // Where only the last line's end was gone, the next event has put that back.
                let is_restored = fs::read(&log.events).unwrap().starts_with(&whole) && at + 1 == whole.len();
                assert_eq!(log.verify().is_ok(), is_restored, "at {at}");
            }
        }
    }

    #[test]
    fn changes_are_found_without_reading_the_quiet_end_and_also_beyond_a_stale_head() {
        let (_folder, log) = log_of_three();
        let change = || {
            let made = FileChange::new(&RelPath::root(), None, Some(State::Folder { mode: 0 }), false);
            log.lock().unwrap().append(What::Discard, Vec::from_iter(made), None).unwrap();
        };
        let found = || Vec::from_iter(log.changes(0).map(|event| event.unwrap().seq));
        change();
        log.note(What::Discard).unwrap();
        let (head, end) = (fs::read(&log.head).unwrap(), log.head().unwrap().length);
        change();
        assert_eq!(found(), [4, 6]);
        fs::write(&log.head, head).unwrap();
        open_to_write(&log.events).unwrap().write_all_at(b"unread", end - SEAL_LENGTH as u64 - 6).unwrap();
        assert_eq!(found(), [4, 6]);
    }

    #[test]
    fn a_lost_head_stays_known() {
        let (_folder, log) = log_of_three();
        fs::remove_file(&log.head).unwrap();
        assert!(log.verify().is_err());
        log.note(What::Discard).unwrap();
        assert!(log.verify().is_err());
        assert_eq!(log.head().unwrap().events, 4);
    }
}
