//! The output of a task or of the set-up, with sandtree's own words among it.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use sandtree_error::{Context, Result};

/// How much of one attempt's output is kept. No limit on the sandbox counts it.
const MOST: usize = 256 << 20;

pub(super) struct TaskLog {
    file: File,
    written: Cell<usize>,
    is_within_line: Cell<bool>,
}

impl TaskLog {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path).doing(|| format!("open {}", path.display()))?;
        Ok(Self { file, written: Cell::new(0), is_within_line: Cell::new(false) })
    }

    /// A full disk must not end the task, whose own writes will tell of it.
    pub fn write(&self, bytes: &[u8]) {
        match self.written.replace(self.written.get().saturating_add(bytes.len())) {
            MOST.. => {}
            _ if self.written.get() >= MOST => self.say("the rest of the output is left out"),
            _ => {
                self.is_within_line.set(!bytes.ends_with(b"\n"));
                let _ = (&self.file).write_all(bytes);
            }
        }
    }

    pub fn say(&self, words: impl Display) {
        let start = if self.is_within_line.take() { "\n" } else { "" };
        let _ = (&self.file).write_all(format!("{start}sandtree: {words}\n").as_bytes());
    }
}
