//! The process between the supervisor and one call's command.
//!
//! It leads the call's session and adopts its orphans, so everything that the call starts stays below it, whatever
//! groups and sessions those processes make. It ends when the last of them has.

use std::io::{self, BufReader, BufWriter};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, Quiet};
use sandtree_protocol::{Call, CallId, Channel, Program, Status, archive};
use sandtree_sys::process::{Namespaces, fork};
use serde::{Deserialize, Serialize};

use crate::command;
use crate::stdio::Inner;

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The command's pid, which is also its process group.
    Started(i32),
    Failed(Error),
    Suspended,
    Ended {
        status: Status,
        left_processes: bool,
    },
}

pub fn start(id: CallId, call: &Call, streams: &Inner) -> io::Result<(Pid, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    let keep = [&streams.descriptors()[..], &[theirs.as_fd().as_raw_fd()]].concat();
    let pid = fork(Namespaces::empty(), &keep, || {
        let mut supervisor = Channel::new(theirs);
        let mut report = |report: Report| {
            supervisor.send(&report);
            supervisor.flush();
        };
        match prepare(call, streams).and_then(|()| begin(id, call)) {
            Ok(Some(command)) => tend(command, call.terminal.is_some(), report),
            Ok(None) => report(Report::Ended { status: Status::Exited(0), left_processes: false }),
            Err(error) => report(Report::Failed(error)),
        }
        0
    })?;
    Ok((pid, Channel::new(ours)))
}

fn prepare(call: &Call, streams: &Inner) -> Result<()> {
    let lead = || {
        rustix::process::setsid()?;
        rustix::process::set_child_subreaper(Some(Pid::INIT))?;
        streams.adopt()?;
        if call.terminal.is_some() {
            rustix::process::ioctl_tiocsctty(io::stdout())?;
        }
        io::Result::Ok(())
    };
    lead().doing(|| "give the command a session")?;
    rustix::process::umask(Mode::from_raw_mode(call.umask));
    let Some(cwd) = &call.cwd else { return Ok(()) };
    std::env::set_current_dir(cwd).map_err(|cause| {
        let message = format!("cannot enter {cwd} in the sandbox, so the command was not run: {cause}");
        Error::new("cwd_missing", message, "name a folder that exists in the sandbox with --cwd")
    })
}

/// Starts the command, or does the work itself and gives `None`.
fn begin(id: CallId, call: &Call) -> Result<Option<Pid>> {
    match &call.program {
        Program::Argv(arguments) => command::start_argv(call, arguments).map(Some),
        Program::Script(source) => command::start_script(call, source, id).map(Some),
        Program::Shell => command::start_shell(call).map(Some),
        Program::Pack(source) => archive::pack(source.as_path(), &mut BufWriter::new(io::stdout().lock()), &Quiet)
            .doing(|| format!("copy {source} out of the sandbox"))
            .map(|()| None),
        Program::Unpack { destination, name } => {
            let target = archive::place(destination.as_path(), name.as_ref().map(ByteString::as_os_str));
            archive::unpack(&mut BufReader::new(io::stdin().lock()), &target, |_| true)
                .doing(|| format!("copy to {destination} in the sandbox"))
                .map(|()| None)
        }
    }
}

fn tend(command: Pid, has_terminal: bool, mut report: impl FnMut(Report)) {
    report(Report::Started(command.as_raw_pid()));
    loop {
        match rustix::process::wait(WaitOptions::UNTRACED) {
            Ok(Some((pid, status))) if pid == command && !status.stopped() => {
                report(Report::Ended { status: convert(status), left_processes: has_children() });
            }
            Ok(Some((pid, _))) if pid == command && has_terminal => report(Report::Suspended),
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

fn has_children() -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            result => return result.is_ok(),
        }
    }
}

fn convert(status: WaitStatus) -> Status {
    match status.terminating_signal() {
        Some(signal) => Status::Signalled(signal as u8),
        None => Status::Exited(status.exit_status().unwrap_or(1) as u8),
    }
}
