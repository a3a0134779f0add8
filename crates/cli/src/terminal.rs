//! The user's terminal, while a command has a pty of its own.

use std::io::{IsTerminal, stderr, stdin, stdout};

use rustix::termios::{self, OptionalActions, Termios};
use sandtree_protocol::{Size, Terminal};

/// Whether this process may read the terminal and change its modes without being stopped for it.
pub fn is_foreground() -> bool {
    termios::tcgetpgrp(stdin()).map_or(true, |group| group == rustix::process::getpgrp())
}

pub fn size() -> Option<Size> {
    termios::tcgetwinsize(stdout()).ok().map(|size| Size { rows: size.ws_row, columns: size.ws_col })
}

/// A command gets a pty where its output goes to a terminal. Redirected streams stay pipes.
pub fn wanted() -> Option<Terminal> {
    Some(Terminal { size: size()?, is_stdin: stdin().is_terminal(), is_stderr: stderr().is_terminal() })
}

/// While this lives, every key goes to the command's pty as it is, Ctrl-C and Ctrl-Z included.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> Option<Self> {
        let saved = termios::tcgetattr(stdin()).ok().filter(|_| is_foreground())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(saved))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
