//! `process.Process`: commands and terminals. Each is a call that the gateway holds, so it outlasts its client.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{StreamExt, stream};
use sandtree_error::{Error, Result};
use sandtree_protocol::{Call, Event, Leftovers, Program, Request, Size, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::connect::{self, Messages};
use crate::gateway::asked::{Asked, ok, usage};
use crate::gateway::call::{self, Through};
use crate::gateway::errand::Place;
use crate::gateway::jobs::{Activity, Manner};
use crate::gateway::link::{Input, Link, lost};
use crate::gateway::locked;
use crate::gateway::route::Route;

/// How many clients hear one process at once.
const MAX_LISTENERS: usize = 64;

const MAX_EARLY: usize = 64;

/// By the pid that the sandbox gives each.
#[derive(Default)]
pub struct Table(Mutex<BTreeMap<i32, Arc<Process>>>);

struct Process {
    pid: i32,
    start: Start,
    input: Input,
    takes_input: AtomicBool,
    /// Keeps the pieces of one input together.
    writing: tokio::sync::Mutex<()>,
    listeners: Mutex<Vec<mpsc::Sender<Result<Value>>>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Window {
    rows: u16,
    cols: u16,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Pty {
    size: Window,
}

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    pid: Option<i32>,
    tag: Option<String>,
}

/// In base64.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Typed {
    #[serde(alias = "pty")]
    stdin: String,
}

/// Any request about a process that runs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct About {
    process: Selector,
    input: Typed,
    pty: Option<Pty>,
    signal: Value,
}

#[derive(Deserialize)]
struct Piece {
    start: Option<About>,
    data: Option<About>,
}

pub fn routes() -> [Route; 8] {
    let routes = [
        Route::new("POST /Start", "start", "", start),
        Route::new("POST /Connect", "attach", "", attach),
        Route::new("POST /List", "processes", "", list),
        Route::new("POST /Update", "resize", "", resize),
        Route::new("POST /SendInput", "input", "", input),
        Route::new("POST /StreamInput", "stream_input", "", stream_input),
        Route::new("POST /SendSignal", "signal", "", signal),
        Route::new("POST /CloseStdin", "close_input", "", close_input),
    ];
    routes.map(|route| route.below("/process.Process", ""))
}

impl From<Pty> for Size {
    fn from(Pty { size: Window { rows, cols } }: Pty) -> Self {
        Self { rows, columns: cols }
    }
}

impl Start {
    fn call(&self, asked: &Asked) -> Result<Call> {
        let Config { cmd, args, envs, cwd } = &self.process;
        let words = [cmd].into_iter().chain(args).map(|word| call::word(word)).collect::<Result<_>>()?;
        let deadline = asked.header("connect-timeout-ms").map(str::parse::<u32>).transpose().map_err(usage)?;
        let (cwd, has_home) = (cwd.as_deref().filter(|cwd| !cwd.is_empty()), asked.job()?.spec.place == Place::Home);
        let in_home = cwd.and_then(|cwd| Path::new(cwd).strip_prefix("~").ok()?.to_str()).filter(|_| has_home);
        Ok(Call {
            cwd: in_home.map(|rest| format!("./{rest}")).as_deref().or(cwd).map(call::path).transpose()?,
            variables: call::variables(envs)?,
            timeout: deadline.filter(|&it| it > 0).map(|it| std::time::Duration::from_millis(it.into())),
            terminal: self.pty.map(|pty| call::terminal(pty.into())),
            user: super::user(asked)?,
            wants_pid: true,
            ..Call::new(Program::Argv(words), Leftovers::Keep)
        })
    }
}

fn ending(status: Status, hit: Option<Error>) -> Result<Value> {
    let (code, words) = match status {
        Status::Exited(code) => (i32::from(code), format!("exit status {code}")),
        Status::Signalled(signal) => (-1, format!("signal: {signal}")),
        Status::TimedOut => return Err(Error::new("timed_out", "the command timed out", "give it a longer timeout")),
    };
    let mut end = json!({ "exitCode": code, "exited": code >= 0, "status": words });
    if code != 0 {
        end["error"] = hit.map_or(words, |hit| hit.message).into();
    }
    Ok(json!({ "event": { "end": end } }))
}

impl Process {
    fn listen(&self) -> Result<Response> {
        let ((told, heard), mut listeners) = (mpsc::channel(2), locked(&self.listeners));
        listeners.retain(|listener| !listener.is_closed());
        if listeners.len() >= MAX_LISTENERS {
            return Err(Error::new("too_many_calls", "too many clients hear this process", "disconnect one"));
        }
        listeners.push(told);
        let first = json!({ "event": { "start": { "pid": self.pid } } });
        let rest = stream::unfold(heard, async |mut heard| Some((heard.recv().await?, heard)));
        Ok(connect::answer(stream::iter([Ok(first)]).chain(rest), json!({ "event": { "keepalive": {} } })))
    }

    /// The slowest listener sets the pace. What nobody hears is lost, as it is with E2B.
    async fn tell(&self, message: Result<Value>) {
        let listeners = locked(&self.listeners).clone();
        for listener in listeners {
            let _ = listener.send(message.clone()).await;
        }
    }

    async fn see_through(self: Arc<Self>, mut link: Link, activity: Arc<Activity>) {
        let mut hit = None;
        let last = loop {
            match link.next().await {
                Ok(Event::Output(stream, bytes)) => {
                    let name = if self.start.pty.is_some() { "pty" } else { ["stdout", "stderr"][stream as usize] };
                    self.tell(Ok(json!({ "event": { "data": { name: BASE64_STANDARD.encode(&*bytes) } } }))).await;
                }
                Ok(Event::Limited(limit)) => hit = Some(limit),
                Ok(Event::Ended(status)) => break ending(status, hit),
                Ok(_) => {}
                Err(error) => break Err(error),
            }
        };
        locked(&activity.e2b.processes.0).retain(|_, process| !Arc::ptr_eq(process, &self));
        drop(link);
        self.tell(last).await;
        locked(&self.listeners).clear();
    }

    async fn feed(&self, Typed { stdin }: &Typed) -> Result<()> {
        let (bytes, _turn) = (BASE64_STANDARD.decode(stdin).map_err(usage)?, self.writing.lock().await);
        if !self.takes_input.load(Ordering::Relaxed) {
            return Err(Error::new("usage", "this process has no open stdin", "start it with stdin set"));
        }
        if self.input.feed(&bytes).await { Ok(()) } else { Err(no_such_process()) }
    }
}

fn no_such_process() -> Error {
    Error::new("process_not_found", "there is no such process", "it may have ended")
}

fn find(asked: &Asked, Selector { pid, tag }: &Selector) -> Result<Arc<Process>> {
    let activity = asked.gateway.activity(asked.job()?)?;
    let is_it = |process: &&Arc<Process>| *pid == Some(process.pid) || (tag.is_some() && *tag == process.start.tag);
    locked(&activity.e2b.processes.0).values().find(is_it).cloned().ok_or_else(no_such_process)
}

async fn about(asked: &Asked) -> Result<(Arc<Process>, About)> {
    let about: About = asked.json().await?;
    Ok((find(asked, &about.process)?, about))
}

async fn start(asked: Asked) -> Result<Response> {
    let (start, activity) = (Messages::only::<Start>(&asked).await?, asked.gateway.activity(asked.job()?)?);
    let mut link = asked.send(Through::E2b.wish(start.call(&asked)?, false), Manner::Lingers).await?;
    let takes_input = start.pty.is_some() || start.stdin != Some(false);
    (!takes_input).then(|| link.input.send(&Request::InputEnded));
    let mut early = Vec::new();
    let pid = loop {
        match link.next().await? {
            Event::Running(pid) => break pid,
            Event::Ended(status) => return ending(status, None).and(Err(lost())),
            // A quick command's output can overtake the news of its start.
            event @ Event::Output(..) if early.len() < MAX_EARLY => early.push(event),
            Event::Output(..) => return Err(lost()),
            _ => {}
        }
    };
    link.put_back(early);
    let (input, takes_input, (writing, listeners)) = (link.input.clone(), takes_input.into(), Default::default());
    let process = Arc::new(Process { pid, start, input, takes_input, writing, listeners });
    locked(&activity.e2b.processes.0).insert(pid, process.clone());
    let response = process.listen();
    tokio::spawn(process.see_through(link, activity));
    response
}

async fn attach(asked: Asked) -> Result<Response> {
    find(&asked, &Messages::only::<About>(&asked).await?.process)?.listen()
}

async fn list(asked: Asked) -> Result<Response> {
    let activity = asked.gateway.activity(asked.job()?)?;
    let describe = |it: &Arc<Process>| json!({ "pid": it.pid, "tag": it.start.tag, "config": it.start.process });
    ok(&json!({ "processes": Vec::from_iter(locked(&activity.e2b.processes.0).values().map(describe)) }))
}

async fn resize(asked: Asked) -> Result<Response> {
    let (process, about) = about(&asked).await?;
    about.pty.into_iter().for_each(|pty| process.input.send(&Request::Resize(pty.into())));
    ok(&json!({}))
}

async fn input(asked: Asked) -> Result<Response> {
    let (process, about) = about(&asked).await?;
    process.feed(&about.input).await.and_then(|()| ok(&json!({})))
}

async fn stream_input(asked: Asked) -> Result<Response> {
    let (mut messages, mut process) = (Messages::of(&asked)?, None);
    while let Some(Piece { start, data }) = messages.next().await? {
        process = start.map(|start| find(&asked, &start.process)).transpose()?.or(process);
        if let Some(data) = data {
            process.as_ref().ok_or_else(no_such_process)?.feed(&data.input).await?;
        }
    }
    Ok(connect::answer(stream::iter([Ok(json!({}))]), Value::Null))
}

async fn signal(asked: Asked) -> Result<Response> {
    let (process, About { signal, .. }) = about(&asked).await?;
    let known = [("SIGNAL_SIGKILL", libc::SIGKILL), ("SIGNAL_SIGTERM", libc::SIGTERM)];
    let found = known.into_iter().find(|&(name, number)| signal == name || signal == number);
    let (_, number) = found.ok_or_else(|| usage("a signal is SIGKILL or SIGTERM"))?;
    process.input.send(&Request::Signal(number));
    if number == libc::SIGKILL {
        locked(&asked.gateway.activity(asked.job()?)?.e2b.processes.0).remove(&process.pid);
    }
    ok(&json!({}))
}

async fn close_input(asked: Asked) -> Result<Response> {
    let (process, _) = about(&asked).await?;
    if process.start.pty.is_some() {
        return Err(usage("a terminal's input ends with Ctrl-D"));
    }
    let _turn = process.writing.lock().await;
    process.takes_input.swap(false, Ordering::Relaxed).then(|| process.input.send(&Request::InputEnded));
    ok(&json!({}))
}
