//! Commands: answered at their end, streamed, or left in the background.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{StreamExt, TryStreamExt, stream};
use sandtree_error::{Error, Result};
use sandtree_protocol::{Call, Event, Leftovers, Program, Size, Status, Stream};
use sandtree_runtime::tools::{Capture, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Object;
use crate::gateway::asked::{Asked, LINES, MAX_JSON, form_error, ok, parse, too_large, typed, usage};
use crate::gateway::call::{self, Through};
use crate::gateway::failure::for_client;
use crate::gateway::jobs::Manner;
use crate::gateway::link::{Chunks, Link};
use crate::gateway::route::Route;

const USUAL_OUTPUT: usize = 1 << 20;
const MOST_OUTPUT: usize = 16 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a command is a script, or a list of a program and its arguments")]
enum Command {
    /// Shell source. Its last folder and exported variables carry to the next call.
    Script(String),
    /// A program and its arguments, with no shell.
    Argv(Vec<String>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Window {
    rows: u16,
    columns: u16,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["command"]))]
struct Exec {
    command: Option<Command>,
    cwd: Option<String>,
    env: BTreeMap<String, String>,
    /// Another user of a sandbox that has several.
    user: Option<String>,
    /// Seconds until it is killed.
    timeout: Option<f64>,
    /// For bytes, or for much, send a form with the parts `request` and `stdin`.
    stdin: Option<String>,
    /// Give it a terminal of this size.
    terminal: Option<Window>,
    /// Answer with a line of JSON for each piece of output, and one for the end.
    stream: bool,
    /// Answer at once, with the call's number.
    background: bool,
    /// Do not wait for the sandbox's earlier commands.
    parallel: bool,
    /// Bytes of output to give, where it is not streamed. The middle is left out. By default 1 MiB.
    #[schemars(range(min = 2, max = MOST_OUTPUT))]
    max_output: Option<usize>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Executed {
    /// Its number in the sandbox's events.
    call: Option<u64>,
    /// As a shell gives it. `null` in the background.
    exit_code: Option<u8>,
    signal: Option<u8>,
    timed_out: bool,
    /// The limits and rules that it ran into, as errors.
    #[schemars(with = "Vec<Object>")]
    denied: Vec<Error>,
    /// `stdout` and `stderr`, each with its whole size in `_bytes`; `truncated` and `binary` where they apply.
    #[serde(flatten)]
    output: Object,
}

struct Running {
    link: Link,
    so_far: Executed,
    is_over: bool,
}

pub fn routes() -> Vec<Route> {
    let route = Route::new("POST /exec", "exec", "Run a command", exec);
    vec![route.takes::<Exec>().takes_other("multipart/form-data").gives::<Executed>().gives_other(LINES)]
}

/// With no `stream`, it is of both.
pub fn piece_of_output(stream: Option<Stream>, bytes: &[u8]) -> Value {
    let event = stream.map_or("output", |stream| ["stdout", "stderr"][stream as usize]);
    match str::from_utf8(bytes) {
        Ok(text) => json!({ "event": event, "text": text }),
        Err(_) => json!({ "event": event, "base64": BASE64_STANDARD.encode(bytes) }),
    }
}

pub fn line(value: &Value) -> Result<Bytes, Infallible> {
    Ok(format!("{value}\n").into())
}

pub fn failed(error: Error) -> Value {
    json!({ "event": "failed", "error": for_client(error) })
}

impl Exec {
    fn call(&self) -> Result<Call> {
        let program = match &self.command {
            Some(Command::Script(script)) => Program::Script(call::word(script)?),
            Some(Command::Argv(words)) if !words.is_empty() => {
                Program::Argv(words.iter().map(|word| call::word(word)).collect::<Result<_>>()?)
            }
            _ => return Err(usage("there is no command")),
        };
        if self.max_output.is_some_and(|room| !(2..=MOST_OUTPUT).contains(&room)) {
            return Err(usage(format!("max_output is 2 to {MOST_OUTPUT}; stream gives all")));
        }
        Ok(Call {
            cwd: self.cwd.as_deref().map(call::path).transpose()?,
            variables: call::variables(&self.env)?,
            timeout: self.timeout.map(call::seconds).transpose()?,
            terminal: self.terminal.as_ref().map(|&Window { rows, columns }| call::terminal(Size { rows, columns })),
            user: self.user.clone(),
            is_background: self.background,
            ..Call::new(program, Leftovers::Keep)
        })
    }
}

async fn read(asked: &Asked) -> Result<(Exec, Option<Chunks>)> {
    let Some(mut form) = asked.form()? else { return Ok((asked.json().await?, None)) };
    let mut part = async |name| match form.next_field().await.map_err(form_error)? {
        Some(field) if field.name() != Some(name) => Err(usage("a form has the part request, and then stdin")),
        field => Ok(field.map(|field| field.map_err(form_error).boxed())),
    };
    let (mut chunks, mut request) = (part("request").await?.unwrap_or(stream::empty().boxed()), Vec::new());
    while let Some(chunk) = chunks.try_next().await? {
        request.extend(chunk);
        if request.len() as u64 > MAX_JSON {
            return Err(too_large(MAX_JSON));
        }
    }
    drop(chunks);
    Ok((parse(&request)?, part("stdin").await?))
}

async fn exec(asked: Asked) -> Result<Response> {
    let (mut exec, input) = read(&asked).await?;
    let (call, input) = match (exec.call()?, exec.stdin.take(), input) {
        (_, Some(_), Some(_)) => return Err(usage("stdin is given twice")),
        (call, text, input) => (call, input.or(text.map(|text| stream::iter([Ok(text.into())]).boxed()))),
    };
    if exec.background && (input.is_some() || exec.stream || exec.terminal.is_some()) {
        return Err(usage("a command in the background has no stdin, stream or terminal"));
    }
    let mut link = asked.send(Through::Http.wish(call, !exec.parallel), Manner::Works).await?;
    if !exec.background {
        link.feed_from(input.unwrap_or(stream::empty().boxed()));
    }
    let mut running = Running { link, so_far: Executed::default(), is_over: false };
    if exec.stream {
        return typed(LINES, running.into_lines());
    }
    let (mut capture, mut reply) = (Capture::new(exec.max_output.unwrap_or(USUAL_OUTPUT)), Reply::default());
    while let Some(event) = running.next().await? {
        if let Event::Output(stream, bytes) = event {
            capture.add(stream, &bytes);
        }
    }
    capture.tell(&mut reply);
    ok(&Executed { output: reply.data, ..running.so_far })
}

impl Running {
    /// `None` after the end. A program that cannot be run ends as it would in a shell.
    async fn next(&mut self) -> Result<Option<Event>> {
        if self.is_over {
            self.link.drain().await;
            return Ok(None);
        }
        let (event, so_far) = (self.link.next().await, &mut self.so_far);
        match event {
            Err(error) if ["command_not_found", "cannot_execute"].contains(&&*error.code) => {
                (so_far.exit_code, self.is_over) = (Some(crate::exit::status_of(&error)), true);
                return Ok(Some(Event::Output(Stream::Stderr, format!("{}\n", error.message).as_str().into())));
            }
            Ok(Event::Numbered(call)) => so_far.call = Some(call),
            Ok(Event::Detached(call)) => (so_far.call, self.is_over) = (Some(call), true),
            Ok(Event::Limited(ref hit)) => so_far.denied.push(hit.clone()),
            Ok(Event::Ended(status)) => {
                (so_far.exit_code, so_far.timed_out) = (Some(status.exit_code()), status == Status::TimedOut);
                so_far.signal = if let Status::Signalled(signal) = status { Some(signal) } else { None };
                self.is_over = true;
            }
            _ => {}
        }
        event.map(Some)
    }

    fn into_lines(self) -> Body {
        Body::from_stream(stream::unfold(Some(self), async |running| {
            let mut running = running?;
            let told = loop {
                match running.next().await {
                    Ok(Some(Event::Output(stream, bytes))) => break piece_of_output(Some(stream), &bytes),
                    Ok(Some(Event::Numbered(call))) => break json!({ "event": "started", "call": call }),
                    Ok(Some(Event::Queued(call))) => break json!({ "event": "queued", "behind": call }),
                    Ok(Some(_)) => {}
                    Ok(None) => {
                        running.so_far.output.insert("event".into(), "ended".into());
                        return Some((line(&json!(running.so_far)), None));
                    }
                    Err(error) => return Some((line(&failed(error)), None)),
                }
            };
            Some((line(&told), Some(running)))
        }))
    }
}
