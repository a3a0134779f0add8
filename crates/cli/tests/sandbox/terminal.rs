//! Calls from a terminal. The test holds the other side of a pty, as a terminal emulator would.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};
use sandtree_testkit::{Fixture, eventually, fixture, has_programs};

use crate::host::with_sandbox;

struct Terminal {
    master: File,
    /// Held so that the pty's modes outlast the shell.
    _slave: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    /// Runs `script` in a shell that has job control and this terminal as its own.
    fn open(fixture: &Fixture, script: &str) -> Option<Self> {
        has_programs(&["setsid", "bash"]).then_some(())?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let slave = File::from(pty::ioctl_tiocgptpeer(&master, flags).unwrap());
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        resize(&master, 24, 80);
        let stream = || slave.try_clone().unwrap();
        let mut command = fixture.command("setsid");
        command.args(["--ctty", "bash", "--norc", "-mc", script]).env("SANDTREE", &fixture.binary).env("TERM", "xterm");
        let shell = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        Some(Self { master, _slave: slave, shell, unread: String::new() })
    }

    /// Waits for `text`, and gives what came before it.
    #[track_caller]
    fn shows(&mut self, text: &str) -> String {
        eventually(&format!("the terminal shows {text:?}"), || {
            let mut bytes = Vec::new();
            let _ = self.master.read_to_end(&mut bytes);
            print!("{}", bytes.escape_ascii());
            self.unread += &String::from_utf8_lossy(&bytes);
            self.unread.contains(text)
        });
        let (before, after) = self.unread.split_once(text).map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        self.unread = after;
        before
    }

    fn types(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

fn resize(master: &File, rows: u16, columns: u16) {
    termios::tcsetwinsize(master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

#[test]
fn a_command_gets_a_private_pty_that_follows_the_terminals_size() {
    let fixture = fixture!();
    let script = "$SANDTREE run -- sh -c 'trap \"stty size; exit\" WINCH; echo $TERM $(tty) $(ls /dev/pts)
        stty size </dev/tty; while :; do sleep .01; done'";
    let Some(mut terminal) = Terminal::open(&fixture, script) else { return };
    terminal.shows("xterm /dev/pts/0 0 ptmx\r\n24 80\r\n");
    resize(&terminal.master, 50, 132);
    terminal.shows("50 132\r\n");
}

#[test]
fn ctrl_c_reaches_the_command() {
    let fixture = fixture!();
    let script = "$SANDTREE run -- sh -c 'echo up; exec cat'; echo status $?";
    let Some(mut terminal) = Terminal::open(&fixture, script) else { return };
    terminal.shows("up");
    terminal.types("\x03");
    terminal.shows("status 130");
}

#[test]
fn ctrl_z_gives_the_terminal_back_and_fg_goes_on() {
    let fixture = fixture!();
    let script = "$SANDTREE run -- sh -c 'echo up; read x; echo got $x'; echo status $?; read go; fg; echo status $?";
    let Some(mut terminal) = Terminal::open(&fixture, script) else { return };
    terminal.shows("up");
    assert!(terminal.is_raw());
    terminal.types("\x1a");
    terminal.shows("status 148");
    assert!(!terminal.is_raw());
    terminal.types("\n");
    eventually("the command has the terminal again", || terminal.is_raw());
    terminal.types("word\r");
    terminal.shows("got word");
    terminal.shows("status 0");
}

#[test]
fn the_terminal_is_restored_however_the_command_ends() {
    let fixture = fixture!();
    // With job control, the shell would restore the terminal itself.
    let script = "set +m; before=$(stty -g); for end in exit 'kill -9 $$' 'sleep 901'; do
        $SANDTREE run --timeout 1s -- sh -c \"stty raw -echo; $end\"; [ $(stty -g) = $before ] || echo changed; done
        $SANDTREE run -- absent; [ $(stty -g) = $before ] || echo changed; echo finished";
    let Some(mut terminal) = Terminal::open(&fixture, script) else { return };
    assert!(!terminal.shows("finished").contains("changed"));
}

#[test]
fn redirected_streams_stay_pipes() {
    let fixture = fixture!().with_files(&[("which", "for n in 0 1 2; do [ -t $n ] && r=$r$n; done; echo \"[$r]\"")]);
    let script = "r() { $SANDTREE run --rm -- sh which; }; r; r </dev/null; r 2>/dev/null; r | cat; echo finished";
    let Some(mut terminal) = Terminal::open(&fixture, script) else { return };
    for streams in ["[012]\r\n", "[12]\r\n", "[01]\r\n", "[]\r\n"] {
        terminal.shows(streams);
    }
}

#[test]
fn a_run_in_the_background_is_not_stopped_and_leaves_the_terminal_alone() {
    let fixture = fixture!();
    let script = "$SANDTREE run -- sh -c 'echo up' & wait $!; echo status $?; read x; echo got $x";
    let Some(mut terminal) = Terminal::open(&fixture, script) else { return };
    terminal.types("word\n");
    terminal.shows("status 0");
    terminal.shows("got word");
}

#[test]
fn a_full_screen_program_works() {
    if !has_programs(&["less"]) {
        return;
    }
    let fixture = fixture!();
    let script = "seq -f 'line %g.' 500 >file; $SANDTREE run -- less file; echo status $?";
    let Some(mut terminal) = Terminal::open(&fixture, script) else { return };
    assert!(terminal.shows("line 23.").contains("\x1b[?1049h"));
    terminal.types("G");
    assert!(!terminal.shows("line 500.").contains("line 100."));
    terminal.types("q");
    terminal.shows("status 0");
}

#[test]
fn shell_is_interactive_with_job_control_and_names_its_sandbox() {
    let fixture = with_sandbox(fixture!());
    let Some(mut terminal) = Terminal::open(&fixture, "$SANDTREE shell; echo status $?") else { return };
    terminal.shows("[a] ");
    terminal.types("sh -c 'echo $((6 * 7)); exec cat'\r");
    terminal.shows("42\r\n");
    terminal.types("\x1a");
    terminal.shows("Stopped");
    // `wait` returns at once for a job that bash still takes for stopped, and `exit` then refuses.
    terminal.types("kill -9 %1; while [ \"$(jobs -s)\" ]; do sleep 0.05; done; touch made; exit 4\r");
    terminal.shows("status 4");
    fixture.exec("a", "ls").prints("made\n");
}
