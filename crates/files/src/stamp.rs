//! A moment on the clock that file systems use, so that a ctime tells "before" from "after" without a tie.

use std::io;
use std::time::Duration;

use rustix::fs::{MemfdFlags, Mode};
use serde::{Deserialize, Serialize};

use crate::Status;

const SECOND: i64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(i64);

impl Stamp {
    /// Every change made before this call has an earlier ctime, and no change made after it has.
    ///
    /// File times advance in ticks of some milliseconds, so this changes a scratch file until its ctime moves. Since
    /// Linux 6.13 a change that follows a `stat` moves the clock at once; before, this waits out the current tick.
    pub fn now() -> io::Result<Self> {
        let scratch = rustix::fs::memfd_create("stamp", MemfdFlags::CLOEXEC)?;
        let first = Status::of(&scratch)?.changed;
        loop {
            rustix::fs::fchmod(&scratch, Mode::RUSR)?;
            let changed = Status::of(&scratch)?.changed;
            if changed != first {
                return Ok(Self(changed));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Whether a file with this status is certain not to have been written, renamed or relinked since.
    pub fn follows(self, status: &Status) -> bool {
        self.is_after(status.changed)
    }

    /// The same for one of a file's times, in nanoseconds.
    pub fn is_after(self, time: i64) -> bool {
        // A whole number of seconds suggests a file system that rounds down, by up to two.
        let slack = if time % SECOND == 0 { 2 * SECOND } else { 0 };
        time.saturating_add(slack) < self.0
    }

    pub fn unix_seconds(self) -> u64 {
        u64::try_from(self.0 / SECOND).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn separates_writes_that_are_microseconds_apart() {
        for _ in 0..50 {
            let (mut before, mut after) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
            before.write_all(b"x").unwrap();
            let stamp = Stamp::now().unwrap();
            after.write_all(b"x").unwrap();
            assert!(stamp.follows(&Status::of(&before).unwrap()));
            assert!(!stamp.follows(&Status::of(&after).unwrap()));
        }
    }
}
