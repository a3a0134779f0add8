//! A reply on its way to the sandbox, as it streams. From a host that has a secret, all of it goes through the scrubber.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue, TRANSFER_ENCODING};
use hyper::{HeaderMap, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Sleep;

use super::scrub::Scrubber;
use crate::link::Stream;
use crate::state::Stop;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// How long a stream may be silent before the scrubber lets go of a few bytes.
const SILENCE: Duration = Duration::from_millis(100);

/// So much comes to about a megabyte at most.
const DECODED_AT_ONCE: usize = 1024;

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

struct Scrubbed {
    inner: Incoming,
    decoder: Option<Decoder>,
    scrubber: Scrubber,
    unread: Bytes,
    silence: Option<Pin<Box<Sleep>>>,
    /// Once the data has ended: the trailers, if any are still to be given.
    end: Option<Option<HeaderMap>>,
}

impl Decoder {
    fn decode(&mut self, piece: &[u8]) -> io::Result<Vec<u8>> {
        Ok(std::mem::take(match self {
            Self::Gzip(decoder) => {
                decoder.write_all(piece).and_then(|()| decoder.flush()).map(|()| decoder.get_mut())?
            }
            Self::Deflate(decoder) => {
                decoder.write_all(piece).and_then(|()| decoder.flush()).map(|()| decoder.get_mut())?
            }
        }))
    }
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    let telling: Vec<_> = headers.keys().filter(|name| scrubber.is_in(name.as_str())).cloned().collect();
    telling.into_iter().for_each(|name| _ = headers.remove(name));
    for (_, value) in headers.iter_mut().filter(|(name, _)| **name != CONTENT_LENGTH) {
        let mut text = value.as_bytes().to_vec();
        if scrubber.mask(&mut text) {
            *value = HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

pub fn scrubbed(response: Response<Incoming>, scrubber: Scrubber) -> Result<Response<Body>, Stop> {
    if scrubber.is_empty() {
        return Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()));
    }
    let (mut head, inner) = response.into_parts();
    scrub_headers(&mut head.headers, &scrubber);
    head.extensions.remove::<ReasonPhrase>();
    let listed = [CONTENT_ENCODING, TRANSFER_ENCODING].into_iter().flat_map(|name| head.headers.get_all(name));
    let listed = Vec::from_iter(listed.map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())).join(",");
    let codings = listed.split(',').map(str::trim).filter(|coding| !["", "identity", "chunked"].contains(coding));
    let decoder = match (&Vec::from_iter(codings)[..], head.headers.contains_key(CONTENT_ENCODING)) {
        _ if inner.is_end_stream() => None,
        ([], _) => None,
        (["gzip" | "x-gzip"], true) => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()))),
        (["deflate"], true) => Some(Decoder::Deflate(ZlibDecoder::new(Vec::new()))),
        _ => {
            return Err(Stop::denied(
                "unreadable_reply",
                format!("the reply is encoded as {listed}, in which a secret could hide"),
            ));
        }
    };
    if decoder.is_some() {
        [CONTENT_ENCODING, CONTENT_LENGTH].into_iter().for_each(|name| _ = head.headers.remove(name));
    }
    let body = Scrubbed { inner, decoder, scrubber, unread: Bytes::new(), silence: None, end: None };
    Ok(Response::from_parts(head, body.boxed_unsync()))
}

impl Scrubbed {
    /// May give no bytes.
    fn poll_data(&mut self, context: &mut Context) -> Poll<io::Result<Vec<u8>>> {
        if !self.unread.is_empty() {
            self.silence = None;
            return Poll::Ready(Ok(match &mut self.decoder {
                Some(decoder) => {
                    self.scrubber.push(&decoder.decode(&self.unread.split_to(self.unread.len().min(DECODED_AT_ONCE)))?)
                }
                None => self.scrubber.push(&std::mem::take(&mut self.unread)),
            }));
        }
        let frame = match Pin::new(&mut self.inner).poll_frame(context) {
            Poll::Pending if self.scrubber.can_release() => {
                ready!(
                    self.silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(SILENCE))).as_mut().poll(context)
                );
                return Poll::Ready(Ok(self.scrubber.release()));
            }
            frame => ready!(frame).transpose().map_err(io::Error::other)?,
        };
        Poll::Ready(Ok(match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.unread = data;
                Vec::new()
            }
            last => {
                let mut trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                trailers.iter_mut().for_each(|trailers| scrub_headers(trailers, &self.scrubber));
                self.end = Some(trailers);
                self.scrubber.release()
            }
        }))
    }
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            if let Some(trailers) = &mut self.end {
                return Poll::Ready(trailers.take().map(Frame::trailers).map(Ok));
            }
            match ready!(self.poll_data(context))? {
                data if data.is_empty() => {}
                data => return Poll::Ready(Some(Ok(Frame::data(data.into())))),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let has_trailers = matches!(self.end, Some(Some(_)));
        self.inner.is_end_stream() && self.unread.is_empty() && !self.scrubber.is_holding() && !has_trailers
    }
}

/// What follows an upgrade. A server's WebSocket frames are not masked, so an echo shows in them as it is.
pub async fn tunnel(client: impl Stream, server: impl Stream, mut scrubber: Scrubber) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let up = async {
        // Whichever end has gone, the server may have last words.
        let _ = tokio::io::copy(&mut from_client, &mut to_server).await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let down = async {
        let mut piece = vec![0; 16 << 10];
        loop {
            let passed = tokio::select! {
                read = from_server.read(&mut piece) => match read? {
                    0 => break,
                    count => scrubber.push(&piece[..count]),
                },
                () = tokio::time::sleep(SILENCE), if scrubber.can_release() => scrubber.release(),
            };
            to_client.write_all(&passed).await?;
            to_client.flush().await?;
        }
        to_client.write_all(&scrubber.release()).await?;
        to_client.shutdown().await
    };
    tokio::select! {
        outcome = up => outcome,
        outcome = down => outcome,
    }
}
