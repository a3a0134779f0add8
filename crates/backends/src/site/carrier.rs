//! The program that gives the byte stream to the steward, from its start to its end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, kill_process_group};
use sandtree_files::escape;
use sandtree_protocol::{Channel, Waiting};

use super::brief;

/// How long it may be silent before the steward speaks.
const PATIENCE: Duration = Duration::from_secs(120);

/// How much it may say before that.
const MAX_BANNER: usize = 64 << 10;

/// How much of the end of its standard error is kept.
const MAX_COMPLAINT: usize = 2048;

pub struct Carrier {
    child: Child,
    complaint: Arc<Mutex<Vec<u8>>>,
    listener: JoinHandle<()>,
}

/// Its standard input and output, while they still carry lines.
pub struct Pipes {
    input: File,
    output: File,
}

impl Carrier {
    pub fn start(command: &mut Command) -> io::Result<(Self, Pipes)> {
        let spawned =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child =
            spawned.map_err(|cause| io::Error::other(format!("{}: {cause}", command.get_program().display())))?;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let complaint = Arc::<Mutex<Vec<u8>>>::default();
        let heard = complaint.clone();
        let listener = std::thread::Builder::new().spawn(move || {
            let mut bytes = [0; 1024];
            while let (Ok(count @ 1..), Ok(mut all)) = (errors.read(&mut bytes), heard.lock()) {
                all.extend(&bytes[..count]);
                let excess = all.len().saturating_sub(MAX_COMPLAINT);
                all.drain(..excess);
            }
        })?;
        let pipes = Pipes { input: OwnedFd::from(input).into(), output: OwnedFd::from(output).into() };
        Ok((Self { child, complaint, listener }, pipes))
    }

    /// Kills it unless it ends in time. Gives what it has said, unless it ended well.
    pub fn finish(mut self, patience: Duration) -> Result<(), String> {
        let deadline = Instant::now() + patience;
        while (matches!(self.child.try_wait(), Ok(None)) || !self.listener.is_finished()) && Instant::now() < deadline {
            // A connection that ssh shares outlives it, with its standard error.
            if self.child.try_wait().is_ok_and(|status| status.is_some_and(|status| status.success())) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        // Rootless Podman works in a child. The group's id is ours until its leader has been waited for.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let status = self.child.wait().map_err(|cause| cause.to_string())?;
        let said = self.complaint.lock().map(|said| escape::text(said.trim_ascii())).unwrap_or_default();
        match status.success() {
            true => Ok(()),
            false if said.is_empty() => Err(format!("its program ended with {status}")),
            false => Err(said.replace("\\r", "")),
        }
    }
}

impl Pipes {
    pub fn of_socket(socket: UnixStream) -> io::Result<Self> {
        let output = File::from(OwnedFd::from(socket));
        Ok(Self { input: output.try_clone()?, output })
    }

    pub fn send(&mut self, mut bytes: impl Read) -> io::Result<()> {
        io::copy(&mut bytes, &mut self.input).and_then(|_| self.input.flush())
    }

    /// The rest of the next line that has `mark`. It reads no byte beyond that line.
    pub fn line_after(&mut self, mark: &str) -> io::Result<String> {
        let mut line = Vec::new();
        for _ in 0..MAX_BANNER {
            let (mut waiting, mut byte) = (Waiting::default(), [0]);
            waiting.add(self.output.as_fd(), PollFlags::IN, ());
            if waiting.until(Some(Instant::now() + PATIENCE))?.is_empty() {
                return Err(io::Error::other(format!("it has been silent for {} s", PATIENCE.as_secs())));
            }
            self.output.read_exact(&mut byte)?;
            if byte != *b"\n" {
                line.extend(byte);
            } else if let Some((_, rest)) = String::from_utf8_lossy(&std::mem::take(&mut line)).split_once(mark) {
                return Ok(escape::text(rest.as_bytes()));
            }
        }
        Err(io::Error::other("what it says does not come from sandtree"))
    }

    /// The rest of the steward's or the hall's first line, which starts with its version.
    pub fn greeting(&mut self) -> io::Result<String> {
        let (line, ours) = (self.line_after(brief::GREETING)?, brief::version());
        match line.split_once(' ').unwrap_or((&line, "")) {
            (version, rest) if version == ours => Ok(rest.into()),
            (version, _) => Err(io::Error::other(format!("it has sandtree {version}, and this build is {ours}"))),
        }
    }

    pub fn into_link(self) -> io::Result<Channel> {
        Channel::over_pipes(self.output.into(), self.input.into())
    }
}

/// The output's.
impl AsFd for Pipes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.output.as_fd()
    }
}
