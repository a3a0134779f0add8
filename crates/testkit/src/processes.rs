//! The processes of this machine, for finding a test's own among them. Of one that has ended, all that is read is empty.

use std::fs;
use std::path::PathBuf;

use rustix::process::Pid;

pub struct Process(pub Pid);

impl Process {
    pub fn all() -> impl Iterator<Item = Self> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?)).map(Self)
    }

    /// Its words, with spaces between them.
    pub fn command(&self) -> String {
        let words = fs::read(format!("/proc/{}/cmdline", self.0)).unwrap_or_default();
        String::from_utf8_lossy(&words).trim_end_matches('\0').replace('\0', " ")
    }

    /// `name` is such as `cwd` or `ns/net`.
    pub fn link(&self, name: &str) -> PathBuf {
        fs::read_link(format!("/proc/{}/{name}", self.0)).unwrap_or_default()
    }
}
