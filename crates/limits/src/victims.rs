//! Makes the kernel kill a command, and not the supervisor, when a sandbox is out of memory.
//!
//! It kills the largest process, and among many small ones that is the supervisor. Nobody but root can lower a score,
//! and commands would inherit it, so theirs is raised instead. Children inherit that, so a few looks after each call's
//! start are enough.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;

use crate::usage::parent_in;
use crate::{Cgroups, Controller};

const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LAST_PAUSE: Duration = Duration::from_secs(2);

pub struct Victims {
    leaf: PathBuf,
    init: Pid,
    /// When to look next, and the pause before that.
    next: Option<(Instant, Duration)>,
}

impl Victims {
    /// `None` without a memory limit.
    pub fn new(cgroups: &Cgroups, init: Pid) -> Option<Self> {
        Some(Self { leaf: cgroups.leaf(Controller::Memory)?, init, next: None })
    }

    /// A command is about to start.
    pub fn expect(&mut self) {
        self.next = Some((Instant::now() + FIRST_PAUSE, FIRST_PAUSE));
    }

    pub fn due(&self) -> Option<Instant> {
        self.next.map(|(at, _)| at)
    }

    pub fn attend(&mut self) {
        let Some((_, pause)) = self.next.take_if(|(at, _)| *at <= Instant::now()) else { return };
        for process in fs::read_to_string(self.leaf.join("cgroup.procs")).unwrap_or_default().lines() {
            // It may have ended, or not be a command yet.
            let _ = self.offer(process);
        }
        let pause = pause * 3 / 2;
        self.next = (pause < LAST_PAUSE).then(|| (Instant::now() + pause, pause));
    }

    fn offer(&self, process: &str) -> io::Result<()> {
        // Through one descriptor, the number cannot come to mean another process halfway.
        let folder = File::open(Path::new("/proc").join(process))?;
        let open = |name, flags| rustix::fs::openat(&folder, name, flags, Mode::empty()).map(File::from);
        let read = |name| {
            let mut bytes = Vec::new();
            io::Read::read_to_end(&mut open(name, OFlags::RDONLY)?, &mut bytes).map(|_| bytes)
        };
        if process == self.init.to_string() || read("oom_score_adj")? == b"1000\n" {
            return Ok(());
        }
        // Pid 1's children are shepherds, which share its memory and so its score.
        let is_command = parent_in(&read("stat")?) != Some(self.init);
        let name = self.leaf.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        if is_command && String::from_utf8_lossy(&read("cgroup")?).contains(&*name) {
            open("oom_score_adj", OFlags::WRONLY)?.write_all(b"1000")?;
        }
        Ok(())
    }
}
