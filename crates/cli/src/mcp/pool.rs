//! The server's workers. The first opens the session and then only holds it, so that it lasts while others come and go.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rmcp::model::JsonObject;
use sandtree_error::{Context, Error, Result};
use sandtree_runtime::tools::{Reply, Terms, Ticket};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::server::Desk;
use super::wire::{self, Answer, Opening, Request};
use crate::delegate::Asker;
use crate::output::say;
use crate::summary;

/// How many calls are served at once. More wait.
const MOST_BUSY: usize = 128;
const MOST_IDLE: usize = 4;

/// More than there can be, with those that are ending.
const MOST_ALIVE: u32 = 1 << 16;

pub enum Source {
    /// With the folder that the server was started in.
    Host(PathBuf),
    Inside(Asker),
}

pub struct Pool {
    source: Source,
    opening: Opening,
    /// `None` until the first call.
    crew: Mutex<Option<Crew>>,
    busy: Semaphore,
    alive: Arc<Semaphore>,
}

struct Crew {
    ticket: Ticket,
    _first: Worker,
    idle: Vec<Worker>,
}

/// Dropping it cancels its call, and has it end.
struct Worker(Option<(BufReader<UnixStream>, Option<Child>, OwnedSemaphorePermit)>);

impl Drop for Worker {
    fn drop(&mut self) {
        let (Some((mut socket, process, permit)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        runtime.spawn(async move {
            let _ = socket.shutdown().await;
            let _ = tokio::io::copy_buf(&mut socket, &mut tokio::io::sink()).await;
            let _ = process.map(|mut process| process.wait());
            drop(permit);
        });
    }
}

fn lost() -> Error {
    Error::new("tool_interrupted", "the process that served this call has ended", "look at what it did, and call again")
}

impl Worker {
    async fn ask(&mut self, request: &[u8], mut progress: impl FnMut(String)) -> Result<Answer> {
        let (socket, ..) = self.0.as_mut().ok_or_else(lost)?;
        // One that has refused says why, whether or not it has read all of this.
        let _ = socket.write_all(request).await;
        loop {
            let mut line = Vec::new();
            socket.read_until(b'\n', &mut line).await.map_err(|_| lost())?;
            match serde_json::from_slice(&line).map_err(|_| lost())? {
                Answer::Progress(words) => progress(words),
                Answer::Failed(error) => return Err(error),
                answer => return Ok(answer),
            }
        }
    }
}

impl Source {
    fn start(&self) -> Result<(std::os::unix::net::UnixStream, Option<Child>)> {
        let spawn = |folder| {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0("sandtree").arg(super::worker::ARGUMENT).current_dir(folder);
            io::Result::Ok((ours, Some(command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?)))
        };
        match self {
            Self::Host(folder) => spawn(folder).doing(|| "start a process for the tools"),
            Self::Inside(asker) => asker.tools().map(|socket| (socket, None)),
        }
    }
}

impl Pool {
    pub fn new(source: Source, opening: Opening) -> Self {
        let (busy, alive) = (Semaphore::new(MOST_BUSY), Semaphore::new(MOST_ALIVE as usize).into());
        Self { source, opening, crew: Mutex::default(), busy, alive }
    }

    async fn hire(&self, first: &Request) -> Result<(Worker, Ticket)> {
        let permit = self.alive.clone().acquire_owned().await.map_err(|_| lost())?;
        let (socket, process) = self.source.start()?;
        let socket = socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket));
        let mut worker = Worker(Some((BufReader::new(socket.doing(|| "reach the tools")?), process, permit)));
        let Answer::Joined(ticket, notes) = worker.ask(&wire::line(first), drop).await? else { return Err(lost()) };
        matches!(first, Request::Open(_)).then(|| say(format_args!("sandtree: serving \"{}\"", ticket.root)));
        summary::notes(&notes);
        Ok((worker, ticket))
    }

    /// Opens the session where there is none.
    async fn take_idle(&self) -> Result<(Option<Worker>, Ticket)> {
        let mut crew = self.crew.lock().await;
        let crew = match &mut *crew {
            Some(crew) => crew,
            none => {
                let (first, ticket) = self.hire(&Request::Open(self.opening.clone())).await?;
                none.insert(Crew { ticket, _first: first, idle: Vec::new() })
            }
        };
        Ok((crew.idle.pop(), crew.ticket.clone()))
    }

    /// Returns when every worker has ended, and with the last of them the sandboxes' processes.
    pub async fn close(&self) {
        let _no_more_calls = self.busy.acquire_many(MOST_BUSY as u32).await;
        self.crew.lock().await.take();
        let _ = self.alive.acquire_many(MOST_ALIVE).await;
    }
}

impl Desk for Pool {
    fn terms(&self) -> Terms {
        self.opening.terms
    }

    async fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
        mut progress: Option<impl FnMut(String) + Send>,
    ) -> Result<Reply> {
        let request = wire::line(&Request::Call { tool: tool.into(), arguments, wants_progress: progress.is_some() });
        let progress = |words| progress.iter_mut().zip([words]).for_each(|(tell, words)| tell(words));
        wire::require_bounded(&request)?;
        let _turn = self.busy.acquire().await;
        let (idle, ticket) = self.take_idle().await?;
        let ask = async {
            let mut worker = match idle {
                Some(worker) => worker,
                None => self.hire(&Request::Join(ticket.clone())).await?.0,
            };
            worker.ask(&request, progress).await.map(|answer| (worker, answer))
        };
        let asked = ask.await;
        let mut crew = self.crew.lock().await;
        let is_its = |crew: &Crew| crew.ticket == ticket;
        match asked {
            Ok((worker, Answer::Done(reply))) => {
                let with_room = crew.as_mut().filter(|crew| is_its(crew) && crew.idle.len() < MOST_IDLE);
                with_room.into_iter().zip([worker]).for_each(|(crew, worker)| crew.idle.push(worker));
                Ok(reply)
            }
            Ok(_) => Err(lost()),
            Err(error) => {
                crew.take_if(|crew| is_its(crew) && error.code == "sandbox_gone");
                Err(error)
            }
        }
    }
}
