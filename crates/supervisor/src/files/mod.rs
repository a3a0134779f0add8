//! The file tools. They have the mounts, the Landlock rules and the user of a command, and need no program.
//!
//! Each runs in a process of its own, so that it can be killed, but for the reading of a small file.

pub mod chores;
mod edit;
mod list;
mod read;
mod search;
mod walk;
mod watch;
mod write;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use sandtree_error::{Error, Result};
use sandtree_files::{ByteString, HostPath};
use sandtree_protocol::files::{Action, Answer, Task, write_answer};
use sandtree_protocol::{Call, Event, Program, Status, Stream, WINDOW};

use crate::stdio::Inner;

/// A fork takes longer than reading a file of this size.
const SMALL: u64 = WINDOW as u64 / 2;

/// The events of a whole call, where it is one that pid 1 can afford to serve itself.
pub fn answer_at_once(call: &Call) -> Option<[Event; 2]> {
    let Program::File(Task { path, action: Action::Read(wanted) }) = &call.program else { return None };
    let (file, size) = open(path, OFlags::RDONLY, "read").ok().filter(|(_, size)| *size <= SMALL)?;
    let mut output = Vec::new();
    write_answer(&Ok(read::read(file.take(size), size, wanted).ok()?), &mut output).ok()?;
    Some([Event::Output(Stream::Stdout, ByteString(output)), Event::Ended(Status::Exited(0))])
}

/// Its status is 1 where the answer is an error.
pub fn start(task: &Task, umask: u32, streams: &Inner) -> io::Result<Pid> {
    crate::copy::start(streams, || {
        rustix::process::umask(Mode::from_raw_mode(umask));
        let answer = perform(task);
        write_answer(&answer, io::stdout().lock())?;
        answer.map(drop).map_err(|_| io::Error::from_raw_os_error(1))
    })
}

fn perform(Task { path, action }: &Task) -> Result<Answer> {
    match action {
        Action::Read(wanted) => {
            let (file, size) = open(path, OFlags::RDONLY, "read")?;
            read::read(file, size, wanted).map_err(|cause| failure("read", path, &cause))
        }
        &Action::Write { length, appends } => write::write(path, &input(length)?, appends),
        &Action::Edit { lengths: (old, new), everywhere } => edit::edit(path, &input(old)?, &input(new)?, everywhere),
        Action::List(window) => list::list(path, *window),
        Action::Glob(walk, window) => search::glob(path, walk, *window),
        Action::Grep(search, walk, window) => search::grep(path, search, walk, *window),
    }
}

/// All of it comes before a file is touched, so a caller that goes away leaves none half written.
fn input(length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = io::stdin().lock().take(length).read_to_end(&mut bytes);
    read.ok().filter(|&count| count as u64 == length).map(|_| bytes).ok_or_else(sandtree_protocol::files::no_answer)
}

/// `verb` completes "cannot ... PATH".
fn failure(verb: &str, path: &Path, cause: &io::Error) -> Error {
    let error = Error::io(&format!("{verb} {}", HostPath::from(path)), cause);
    let hint = match Errno::from_io_error(cause) {
        Some(Errno::ROFS) => "the policy makes it read-only; a sandbox writes in its workspace, its home and /tmp",
        Some(Errno::NOENT | Errno::NOTDIR) => {
            "check the path with ls or glob; a sandbox sees only what its policy shows"
        }
        Some(Errno::LOOP) => "its links go round in a circle, or through /proc",
        _ => return error,
    };
    Error { hint: hint.into(), ..error }
}

fn not_a_file(path: &Path, what: &str, hint: &str) -> Error {
    Error::new("not_a_file", format!("{} is {what}", HostPath::from(path)), hint)
}

/// `/proc/self` is the supervisor here, whose memory and descriptors no command can reach.
fn in_proc(path: &Path) -> Error {
    not_a_file(path, "in /proc", "use a command for it")
}

/// Opens a regular file, and gives its size.
fn open(path: &Path, flags: OFlags, verb: &str) -> Result<(File, u64)> {
    let require_file = |mode| match FileType::from_raw_mode(mode) {
        FileType::RegularFile => Ok(()),
        FileType::Directory => Err(not_a_file(path, "a folder", "ls lists it")),
        _ => Err(not_a_file(path, "a FIFO, socket or device", "use a command for it, with a timeout")),
    };
    // Even to open a FIFO would wake whoever waits at its other end.
    rustix::fs::stat(path).map_or(Ok(()), |status| require_file(status.st_mode))?;
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) { 0o666 } else { 0 });
    let open = || {
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match rustix::fs::openat2(CWD, path, flags, mode, ResolveFlags::NO_MAGICLINKS) {
            // Under gVisor. A link of /proc can lead only to this process's own pipes and sockets, which are no files.
            Err(rustix::io::Errno::NOSYS) => rustix::fs::open(path, flags, mode),
            opened => opened,
        }?;
        io::Result::Ok((rustix::fs::fstat(&file)?, rustix::fs::fstatfs(&file)?, file))
    };
    let (status, system, file) = open().map_err(|cause| match rustix::fs::statfs(path) {
        Ok(system) if system.f_type == PROC_SUPER_MAGIC => in_proc(path),
        _ => failure(verb, path, &cause),
    })?;
    require_file(status.st_mode)?;
    if system.f_type == PROC_SUPER_MAGIC { Err(in_proc(path)) } else { Ok((file.into(), status.st_size as u64)) }
}
