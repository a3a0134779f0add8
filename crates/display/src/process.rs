//! One of the display's own programs. It gets no variable, folder or setting of the sandbox's.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use sandtree_files::{random_hex, remove_tree};
use sandtree_protocol::display::PRIVATE;

use crate::need::FOLDERS;

/// How many characters of its last words an error has.
const QUOTED: usize = 400;

/// A folder in the compartment's memory, which is removed when this is dropped.
pub struct Home(pub PathBuf);

impl Home {
    pub fn new() -> io::Result<Self> {
        let folder = Path::new(PRIVATE).join(format!(".display-{}", random_hex(8)));
        fs::create_dir(&folder).map(|()| Self(folder))
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", FOLDERS.join(":")).env("LANG", "C.UTF-8").current_dir(&self.0);
        command.envs(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"].map(|name| (name, &self.0)));
        command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        command
    }

    pub fn start(&self, command: &mut Command) -> io::Result<Process> {
        let log = self.0.join(format!("log-{}", random_hex(8)));
        command.stderr(File::create(&log)?).spawn().map(|child| Process { child, log })
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}

/// Dropping this kills it, with its group.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn last_words(&self) -> String {
        let all = String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned();
        let words = Vec::from_iter(all.split_whitespace()).join(" ");
        words.chars().skip(words.chars().count().saturating_sub(QUOTED)).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
