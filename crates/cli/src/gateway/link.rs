//! The gateway's end of a handler's connection. To drop it ends the handler's call.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use sandtree_error::{Error, Result};
use sandtree_protocol::{self as protocol, CHUNK, Event, Request, Status, WINDOW};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::errand::Errand;

/// The most that is gathered of an answer. An artifact fits.
const MAX_GATHERED: usize = 256 << 20;

/// The end of what a command said beside its answer.
const MAX_WORDS: usize = 64 << 10;

pub struct Link {
    events: mpsc::Receiver<Event>,
    /// Why the gateway has hung up.
    interruption: oneshot::Receiver<Error>,
    pub input: Input,
    /// Events that are to be read once more.
    again: std::vec::IntoIter<Event>,
    feeding: Option<BoxFuture<'static, Result<()>>>,
}

pub type Chunks = BoxStream<'static, Result<Bytes>>;

#[derive(Clone)]
pub struct Input {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    /// How many more bytes the call takes.
    window: Arc<Semaphore>,
}

/// What an errand has printed.
pub struct Gathered {
    pub bytes: Vec<u8>,
    pub words: String,
}

pub fn lost() -> Error {
    Error::new("handler_lost", "the process that served this request has ended", "look at what it did, and try again")
}

/// The error that a command has printed in place of its answer.
pub fn error_in(bytes: &[u8]) -> Option<Error> {
    #[derive(Deserialize)]
    struct Failure {
        error: Error,
    }
    let last = bytes.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
    last.starts_with(b"{\"error\":").then(|| serde_json::from_slice(last).ok())?.map(|Failure { error }| error)
}

async fn read(socket: &mut (impl AsyncRead + Unpin)) -> Option<Event> {
    let mut message = vec![0; socket.read_u32_le().await.ok()? as usize];
    socket.read_exact(&mut message).await.ok()?;
    protocol::unframe(&message).ok()
}

impl Input {
    fn post(&self, message: &impl Serialize) {
        // A handler that has gone is noticed where its events are read.
        let _ = self.frames.send(protocol::frame(message));
    }

    pub fn send(&self, request: &Request) {
        self.post(request);
    }

    /// Waits while the call does not read. Gives `false` once it has ended. Somebody must be reading the events.
    pub async fn feed(&self, bytes: &[u8]) -> bool {
        for chunk in bytes.chunks(CHUNK) {
            let Ok(room) = self.window.acquire_many(chunk.len() as u32).await else { return false };
            room.forget();
            self.send(&Request::Input(chunk.into()));
        }
        true
    }
}

impl Link {
    /// The gateway hangs up if `interrupted` returns. `held` is dropped when the handler has ended.
    pub fn new(
        socket: UnixStream,
        errand: &Errand,
        interrupted: impl Future<Output = Error> + Send + 'static,
        held: impl Send + 'static,
    ) -> Self {
        let ((frames, mut unsent), (told, events)) = (mpsc::unbounded_channel::<Vec<u8>>(), mpsc::channel(2));
        let (input, (why, interruption)) =
            (Input { frames, window: Semaphore::new(WINDOW).into() }, oneshot::channel());
        input.post(&serde_json::json!(errand).to_string());
        let (own, is_call) = (input.clone(), !matches!(errand.wish, super::errand::Wish::Tool { .. }));
        tokio::spawn(async move {
            let (reader, mut writer) = socket.into_split();
            let mut reader = BufReader::new(reader);
            let hear = async {
                while let Some(event) = read(&mut reader).await {
                    let count = if let Event::Output(_, bytes) = &event { bytes.len() } else { 0 };
                    match event {
                        Event::InputConsumed(count) => own.window.add_permits(count.min(WINDOW)),
                        event => drop(told.send(event).await),
                    }
                    (count > 0 && is_call).then(|| own.send(&Request::OutputConsumed(count)));
                }
            };
            let speak = async {
                while let Some(frame) = unsent.recv().await {
                    let _ = writer.write_all(&frame).await;
                }
            };
            tokio::select! {
                biased;
                error = interrupted => drop(why.send(error)),
                () = told.closed() => {}
                () = speak => {}
                () = hear => {}
            }
            own.window.close();
            drop((told, writer));
            let _ = tokio::io::copy_buf(&mut reader, &mut tokio::io::sink()).await;
            drop(held);
        });
        Self { events, interruption, input, again: Default::default(), feeding: None }
    }

    pub fn put_back(&mut self, events: Vec<Event>) {
        self.again = events.into_iter();
    }

    /// Has the call read these while its events are read. Its input ends only if they end well.
    pub fn feed_from(&mut self, mut chunks: Chunks) {
        let input = self.input.clone();
        self.feeding = Some(Box::pin(async move {
            while let Some(chunk) = chunks.try_next().await? {
                input.feed(&chunk).await;
            }
            input.send(&Request::InputEnded);
            Ok(())
        }));
    }

    /// Reads the input that the call has not wanted. Most clients hear no answer before they have sent all.
    pub async fn drain(&mut self) {
        self.input.window.close();
        if let Some(feeding) = self.feeding.take() {
            let _ = feeding.await;
        }
    }

    /// No other follows `Ended` or `Detached`.
    pub async fn next(&mut self) -> Result<Event> {
        if let Some(event) = self.again.next() {
            return Ok(event);
        }
        let event = loop {
            let Some(feeding) = &mut self.feeding else { break self.events.recv().await };
            let fed = tokio::select! {
                event = self.events.recv() => break event,
                fed = feeding => fed,
            };
            self.feeding = None;
            fed?;
        };
        match event {
            Some(Event::Failed(error)) => Err(error),
            Some(event) => Ok(event),
            None => Err(self.interruption.try_recv().unwrap_or_else(|_| lost())),
        }
    }

    /// The next of standard output. At its end, the exit status.
    pub async fn output(&mut self, words: &mut Vec<u8>) -> Result<Result<Vec<u8>, u8>> {
        loop {
            match self.next().await? {
                Event::Output(protocol::Stream::Stdout, bytes) => return Ok(Ok(bytes.0)),
                Event::Output(_, bytes) => {
                    words.extend(bytes.0);
                    words.drain(..words.len().saturating_sub(MAX_WORDS));
                }
                Event::Ended(Status::Exited(status)) => return Ok(Err(status)),
                Event::Ended(_) => return Err(lost()),
                _ => {}
            }
        }
    }

    pub async fn gather(mut self) -> Result<Gathered> {
        let (mut bytes, mut words) = (Vec::new(), Vec::new());
        let status = loop {
            match self.output(&mut words).await? {
                Ok(more) if bytes.len() + more.len() <= MAX_GATHERED => bytes.extend(more),
                Ok(_) => {
                    return Err(Error::new("answer_too_large", "the answer is over 256 MiB", "ask for a part of it"));
                }
                Err(status) => break status,
            }
        };
        let words = String::from_utf8_lossy(&words).into_owned();
        match (status > 0).then(|| error_in(&bytes)).flatten() {
            Some(error) => Err(error),
            None => Ok(Gathered { bytes, words }),
        }
    }

    pub async fn json<T: serde::de::DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(&self.gather().await?.bytes).map_err(|_| lost())
    }

    /// For output that never starts as an error does. One that fails later is broken off, so it never looks whole.
    pub async fn into_body(mut self) -> Result<Body> {
        let first = match self.output(&mut Vec::new()).await? {
            Ok(first) => error_in(&first).filter(|_| first.starts_with(b"{\"error\":")).map_or(Ok(first), Err)?,
            Err(0) => return Ok(Body::empty()),
            Err(_) => return Err(lost()),
        };
        Ok(Body::from_stream(stream::iter([Ok(first.into())]).chain(self.into_rest())))
    }

    pub fn into_rest(self) -> impl Stream<Item = Result<Bytes>> + Send {
        stream::try_unfold(self, async |mut link| match link.output(&mut Vec::new()).await? {
            Ok(bytes) => Ok(Some((bytes.into(), link))),
            Err(0) => Ok(None),
            Err(_) => Err(lost()),
        })
    }
}
