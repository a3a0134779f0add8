//! A command's standard streams: pipes and a pty of the sandbox's own, never a descriptor of the host.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{self, OptionalActions, OutputModes, Winsize};
use sandtree_protocol::{Size, Terminal};

/// The supervisor's ends, which never block.
pub struct Outer {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    /// `None` where standard error is the pty.
    pub stderr: Option<OwnedFd>,
    pub pty: Option<OwnedFd>,
}

/// The command's ends.
pub struct Inner([OwnedFd; 3]);

pub fn open(terminal: Option<Terminal>) -> io::Result<(Outer, Inner)> {
    let pty = terminal.map(open_pty).transpose()?;
    // Each pair is the supervisor's end and then the command's.
    let pair = |on_pty: bool, is_input: bool| -> io::Result<(OwnedFd, OwnedFd)> {
        let (outer, inner) = match pty.as_ref().filter(|_| on_pty) {
            Some((master, slave)) => (master.try_clone()?, slave.try_clone()?),
            None => pipe_with(PipeFlags::CLOEXEC)
                .map(|(read, write)| if is_input { (write, read) } else { (read, write) })?,
        };
        rustix::io::ioctl_fionbio(&outer, true)?;
        Ok((outer, inner))
    };
    let stderr_on_pty = terminal.is_some_and(|terminal| terminal.is_stderr);
    let stdin = pair(terminal.is_some_and(|terminal| terminal.is_stdin), true)?;
    let stdout = pair(true, false)?;
    let stderr = pair(stderr_on_pty, false)?;
    let outer = Outer {
        stdin: stdin.0,
        stdout: stdout.0,
        stderr: (!stderr_on_pty).then_some(stderr.0),
        pty: pty.map(|(master, _)| master),
    };
    Ok((outer, Inner([stdin.1, stdout.1, stderr.1])))
}

fn open_pty(terminal: Terminal) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    resize(&master, terminal.size)?;
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= termios::InputModes::IUTF8;
    if !terminal.is_stdin {
        // The user's terminal is then not in raw mode, and translates line ends itself.
        modes.output_modes -= OutputModes::OPOST;
    }
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    Ok((master, slave))
}

pub fn resize(pty: &OwnedFd, size: Size) -> io::Result<()> {
    Ok(termios::tcsetwinsize(pty, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

impl Inner {
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        self.0.each_ref().map(AsFd::as_fd)
    }

    /// Lets another user open them again, as through `/dev/stdout`. Only the call's own processes have them.
    pub fn open_to_all(&self) -> io::Result<()> {
        Ok(self.0.iter().try_for_each(|stream| rustix::fs::fchmod(stream, rustix::fs::Mode::from_raw_mode(0o666)))?)
    }

    /// Makes these the standard streams of this process.
    pub fn adopt(&self) -> io::Result<()> {
        rustix::stdio::dup2_stdin(&self.0[0])?;
        rustix::stdio::dup2_stdout(&self.0[1])?;
        Ok(rustix::stdio::dup2_stderr(&self.0[2])?)
    }
}
