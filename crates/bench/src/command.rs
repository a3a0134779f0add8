//! A command that can be run again and again. It is timed from spawn to exit, and any status but 0 is an error.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::Result;
use crate::account::Account;

#[derive(Clone)]
pub struct Command {
    pub account: Account,
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub folder: PathBuf,
    /// The whole environment.
    pub variables: Vec<(&'static str, OsString)>,
    /// The file on its standard input.
    pub input: Option<PathBuf>,
}

pub struct Outcome {
    pub time: Duration,
    pub stdout: String,
}

impl Command {
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    pub fn run(&self) -> Result<Outcome> {
        self.account.act(|| self.spawn())
    }

    /// The times of `count` runs with nothing between them.
    pub fn repeat(&self, count: usize) -> Result<Vec<Duration>> {
        self.account.act(|| (0..count).map(|_| Ok(self.spawn()?.time)).collect())
    }

    pub fn prepared(&self) -> process::Command {
        let mut command = process::Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.folder).env_clear().envs(self.variables.iter().cloned());
        command
    }

    fn spawn(&self) -> Result<Outcome> {
        // Files rather than pipes, so that no reader competes with the command for a processor.
        let (stdout, stderr) = (capture()?, capture()?);
        let mut command = self.prepared();
        let input = self.input.as_ref().map(File::open).transpose()?;
        command
            .stdin(input.map_or_else(Stdio::null, Into::into))
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        let start = Instant::now();
        let status = command.status();
        let time = start.elapsed();
        let status = status.map_err(|cause| format!("cannot start {}: {cause}", self.program.display()))?;
        if !status.success() {
            let arguments = self.arguments.join(" ".as_ref());
            let (program, arguments) = (self.program.display(), arguments.display());
            return Err(format!("`{program} {arguments}` ended with {status}: {}", text(stderr)?.trim()).into());
        }
        Ok(Outcome { time, stdout: text(stdout)? })
    }
}

fn capture() -> Result<File> {
    Ok(memfd_create("output", MemfdFlags::CLOEXEC)?.into())
}

fn text(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
