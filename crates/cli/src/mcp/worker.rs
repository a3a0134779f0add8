//! A process that carries out one server's calls, one after another, until that server hangs up.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, BufReader, Write, stdin};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::SendFlags;
use rustix::process::WaitOptions;
use sandtree_error::{Context, Result};
use sandtree_runtime::delegation::Authority;
use sandtree_runtime::tools::{Client, Post, Session};
use sandtree_runtime::{Aftermath, Sandbox, Wishes};

use super::wire::{self, Answer, Opening, Request};
use crate::delegate::invalid;
use crate::output::say;
use crate::{calls, exit, network, summary};

/// The first argument of a worker on the host. Its standard input is the connection.
pub const ARGUMENT: &str = "--serve-tools";

const PROGRESS_EVERY: Duration = Duration::from_millis(200);

struct Server<'a> {
    socket: &'a UnixStream,
    /// `None` where it wants no progress.
    progress_due: Cell<Option<Instant>>,
    /// The server may be paused by the very merge that this tells of, so progress is never waited for.
    unsent: RefCell<Vec<u8>>,
}

impl Client for Server<'_> {
    fn cancellation(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn progress(&self, words: &dyn Fn() -> String) -> Option<Instant> {
        if Instant::now() < self.progress_due.get()? {
            return self.progress_due.get();
        }
        self.progress_due.set(Some(Instant::now() + PROGRESS_EVERY));
        let mut unsent = self.unsent.borrow_mut();
        if unsent.is_empty() {
            *unsent = wire::line(&Answer::Progress(words()));
        }
        let sent = rustix::net::send(self.socket, &unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        unsent.drain(..sent.unwrap_or(0));
        None
    }
}

impl Server<'_> {
    /// A server that has gone is noticed at the next request.
    fn tell(&self, answer: &Answer) {
        let mut socket = self.socket;
        let _ = socket.write_all(&self.unsent.take()).and_then(|()| socket.write_all(&wire::line(answer)));
    }
}

/// Serves the connection on standard input, where this process was started for that. Gives the exit status.
pub fn serve_if_asked() -> Option<u8> {
    std::env::args_os().nth(1).filter(|first| first == ARGUMENT)?;
    let set_up = || {
        // A client ends its server's whole process group, and the sandbox's processes are ended from here after that.
        rustix::process::setsid()?;
        rustix::thread::set_name(c"sandtree")?;
        let socket = stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        io::Result::Ok(socket.into())
    };
    Some(set_up().map(|socket| serve(Post::host(Path::new(".")), &socket)).map_or(exit::FAILED, |()| 0))
}

pub fn serve_inside(authority: Authority, socket: &UnixStream) {
    serve(Ok(Post::inside(authority)), socket);
}

fn serve(post: Result<Post>, socket: &UnixStream) {
    let server = Server { socket, progress_due: Cell::default(), unsent: RefCell::default() };
    let mut requests = BufReader::new(socket);
    let mut session = match post.and_then(|post| join(post, &mut requests, &server)) {
        Ok(session) => session,
        Err(error) => return server.tell(&Answer::Failed(error)),
    };
    let mut answer_all = || loop {
        let (tool, arguments) = match wire::next_request(&mut requests) {
            Ok(Some(Request::Call { tool, arguments, wants_progress })) => {
                server.progress_due.set(wants_progress.then(Instant::now));
                (tool, arguments)
            }
            Ok(Some(_)) => return Err(invalid("it is no call")),
            Ok(None) => return Ok(()),
            Err(cause) => return Err(invalid(cause)),
        };
        server.tell(&Answer::Done(session.call(&tool, arguments, &server)?));
        // A fork leaves a process that syncs it.
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    };
    answer_all().unwrap_or_else(|error| server.tell(&Answer::Failed(error)));
    let sum_up = |root: &Sandbox, aftermath: &Aftermath| {
        root.holds_shared_files().then(|| summary::shared(root.name(), aftermath));
        summary::after_run(root.name(), aftermath, summary::written_through(root), root.has_somewhere_to_merge());
    };
    session.leave(sum_up).unwrap_or_else(|error| say(format_args!("sandtree: cannot end the session\n{error}")));
}

fn join(mut post: Post, requests: &mut BufReader<&UnixStream>, server: &Server) -> Result<Session> {
    let request = wire::next_request(requests).doing(|| "read the request")?;
    let is_first = matches!(request, Some(Request::Open(_)));
    let (ticket, notes) = match request {
        Some(Request::Join(ticket)) => (ticket, Vec::new()),
        Some(Request::Open(Opening { name, terms, files, flags })) => {
            let wishes = match &post {
                Post::Inside(authority) => authority.wishes(flags)?,
                Post::Host(_) => Wishes::of_flags(files.iter().map(|file| file.to_path_buf()).collect(), &flags)?,
            };
            post.open(name, &wishes, terms)?
        }
        _ => return Err(invalid("it opens no session")),
    };
    let session = post.join(ticket.clone())?;
    if is_first {
        let root = session.root()?;
        network::notes(&root.record().policy);
        network::exposed(&root.exposure().search(calls::FIRST_LOOK));
    }
    server.tell(&Answer::Joined(ticket, notes));
    Ok(session)
}
