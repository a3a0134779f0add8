//! Reads git's index, to learn which files are tracked and which of them git already holds a copy of.

use std::path::Path;

use bstr::ByteSlice;
use gix_index::entry::{Flags, Mode, Stage, stat::Time};
use sandtree_error::{Context, Error, Result};
use sandtree_files::Status;

use crate::{Config, Oid};

pub struct Index {
    pub(crate) state: Option<gix_index::File>,
    /// When it was written, in nanoseconds.
    written: i64,
}

impl Config {
    pub(crate) fn object_format(&self) -> gix_hash::Kind {
        match self.get("extensions", "objectformat") {
            Some(b"sha256") => gix_hash::Kind::Sha256,
            _ => gix_hash::Kind::Sha1,
        }
    }
}

impl Index {
    /// The index in `git_dir`, which is the host's or a pin of it. A repository with no index has an empty one.
    pub fn read(git_dir: &Path, config: &Config) -> Result<Self> {
        let file = git_dir.join("index");
        let Some(status) = Status::at(rustix::fs::CWD, &file).doing(|| format!("read {}", file.display()))? else {
            return Ok(Self { state: None, written: 0 });
        };
        let options = gix_index::decode::Options { thread_limit: Some(1), ..Default::default() };
        let state = gix_index::File::at(&file, config.object_format(), true, options).map_err(|cause| {
            let message = format!("cannot read {}: {cause}", file.display());
            Error::new("git_index_invalid", message, "`git status` says more; `git reset` writes a new index")
        })?;
        Ok(Self { state: Some(state), written: status.modified })
    }

    /// Whether `path`, or anything below it, is tracked.
    pub fn tracks(&self, path: &[u8]) -> bool {
        let folder = [path, b"/"].concat();
        let first_at = |start: &[u8]| {
            let state = self.state.as_ref()?;
            let entry = state.entries().get(state.entries().partition_point(|entry| entry.path(state) < start))?;
            Some(entry.path(state))
        };
        first_at(path).is_some_and(|found| found == path)
            || first_at(&folder).is_some_and(|found| found.starts_with(&folder))
    }

    /// The tracked paths that begin with `start`.
    pub fn paths<'a>(&'a self, start: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.state.iter().flat_map(move |state| {
            let first = state.entries().partition_point(|entry| entry.path(state) < start);
            let paths = state.entries()[first..].iter().map(|entry| entry.path(state).as_bytes());
            paths.take_while(move |path| path.starts_with(start))
        })
    }

    /// The blob of the regular file at `path`, where `status` proves that it has not changed since it was staged.
    pub fn clean_blob(&self, path: &[u8], status: &Status) -> Option<Oid> {
        let entry = self.state.as_ref()?.entry_by_path_and_stage(path.as_bstr(), Stage::Unconflicted)?;
        let nanoseconds = |time: Time| i64::from(time.secs) * 1_000_000_000 + i64::from(time.nsecs);
        let is_clean = matches!(entry.mode, Mode::FILE | Mode::FILE_EXECUTABLE)
            && !entry.flags.contains(Flags::INTENT_TO_ADD)
            && (nanoseconds(entry.stat.mtime), nanoseconds(entry.stat.ctime)) == (status.modified, status.changed)
            && (entry.stat.size, entry.stat.ino) == (status.size as u32, status.inode as u32)
            // A file written in the same tick as the index could have been written again unnoticed.
            && status.changed < self.written;
        is_clean.then_some(Oid(entry.id))
    }
}
