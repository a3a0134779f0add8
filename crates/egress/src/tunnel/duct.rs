//! One stream of a tunnel: messages, and then the bytes of a socket.
//!
//! It holds no more than a window and a message of the peer's. The end of each direction is passed on by itself, and a
//! stream that breaks is never passed off as whole.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use hyper::{Request, Response};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::wire::{MAX_FRAME, Purpose};
use crate::relay::reset_on_close;

/// Above the longest query of DNS.
const MAX_MESSAGE: usize = 68 << 10;

/// How long a peer whose bytes nobody takes any more has to read its answer.
const LINGER: Duration = Duration::from_secs(2);

pub struct Duct {
    outgoing: SendStream<Bytes>,
    incoming: Incoming,
    /// It counts against the peer's window until it is taken from here.
    unread: BytesMut,
}

enum Incoming {
    /// A client's first bytes do not wait for this.
    Awaited(ResponseFuture),
    Open(RecvStream),
}

impl Incoming {
    /// `None` at the end. Nothing is lost if this is cancelled.
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            match self {
                Self::Awaited(response) => *self = Self::Open(response.await.map_err(io::Error::other)?.into_body()),
                Self::Open(stream) => return stream.data().await.transpose().map_err(io::Error::other),
            }
        }
    }

    fn release(&mut self, count: usize) {
        if let Self::Open(stream) = self {
            // It fails only for more than has come.
            let _ = stream.flow_control().release_capacity(count);
        }
    }
}

async fn send(to: &mut SendStream<Bytes>, mut bytes: Bytes) -> io::Result<()> {
    while !bytes.is_empty() {
        to.reserve_capacity(bytes.len());
        while to.capacity() == 0 {
            let grown = poll_fn(|context| to.poll_capacity(context)).await;
            grown.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
        }
        to.send_data(bytes.split_to(to.capacity().min(bytes.len())), false).map_err(io::Error::other)?;
    }
    Ok(())
}

/// An older gVisor gives no notice of an end that comes together with the last bytes.
fn has_ended(socket: &OwnedFd) -> io::Result<bool> {
    match rustix::net::recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN) => Ok(false),
        peeked => Ok(peeked?.0 == 0),
    }
}

/// `was_reset` tells of an error that a write has taken from the socket, after which a read sees a proper end.
async fn pass_out(
    (mut from, socket): (impl AsyncRead + Unpin, io::Result<OwnedFd>),
    to: &mut SendStream<Bytes>,
    was_reset: &AtomicBool,
) -> io::Result<()> {
    let (mut buffer, socket) = (Vec::with_capacity(MAX_FRAME as usize), socket?);
    loop {
        buffer.clear();
        let count = tokio::select! {
            biased;
            _ = poll_fn(|context| to.poll_reset(context)) => return Err(io::ErrorKind::ConnectionReset.into()),
            read = from.read_buf(&mut buffer) => read?,
        };
        send(to, Bytes::copy_from_slice(&buffer)).await?;
        if count == 0 || has_ended(&socket)? {
            return match was_reset.load(Ordering::Relaxed) {
                true => Err(io::ErrorKind::ConnectionReset.into()),
                false => to.send_data(Bytes::new(), true).map_err(io::Error::other),
            };
        }
    }
}

/// Gives whether `to` took all. Frames are gathered while it takes none, since h2 ends a connection on which many small
/// ones wait.
async fn pass_in(
    from: &mut Incoming,
    mut unread: BytesMut,
    mut to: impl AsyncWrite + Unpin,
    was_reset: &AtomicBool,
) -> io::Result<bool> {
    let mut has_ended = false;
    while !has_ended || !unread.is_empty() {
        tokio::select! {
            biased;
            written = to.write(&unread), if !unread.is_empty() => match written {
                Ok(count) => {
                    unread.advance(count);
                    from.release(count);
                }
                Err(cause) => {
                    was_reset.store(cause.kind() == io::ErrorKind::ConnectionReset, Ordering::Relaxed);
                    return Ok(false);
                }
            },
            next = from.next(), if !has_ended => match next? {
                Some(bytes) => unread.extend_from_slice(&bytes),
                None => has_ended = true,
            },
        }
    }
    // A socket whose peer has gone needs no telling.
    let _ = to.shutdown().await;
    Ok(true)
}

impl Duct {
    /// For the doorman. It waits while the tunnel has all the streams that it may.
    pub async fn open(tunnel: SendRequest<Bytes>, purpose: &Purpose) -> io::Result<Self> {
        let request = Request::post("http://tunnel/").body(()).map_err(io::Error::other)?;
        let opened = tunnel.ready().await.and_then(|mut tunnel| tunnel.send_request(request, false));
        let (response, outgoing) = opened.map_err(io::Error::other)?;
        let mut duct = Self { outgoing, incoming: Incoming::Awaited(response), unread: BytesMut::new() };
        duct.say(purpose).await.map(|()| duct)
    }

    /// For the near side.
    pub async fn accept(
        (request, mut response): (Request<RecvStream>, SendResponse<Bytes>),
    ) -> io::Result<(Self, Purpose)> {
        let outgoing = response.send_response(Response::new(()), false).map_err(io::Error::other)?;
        let mut duct = Self { outgoing, incoming: Incoming::Open(request.into_body()), unread: BytesMut::new() };
        duct.hear().await.map(|purpose| (duct, purpose))
    }

    pub async fn say(&mut self, message: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        send(&mut self.outgoing, [&(body.len() as u32).to_le_bytes(), &body[..]].concat().into()).await
    }

    async fn take(&mut self, count: usize) -> io::Result<BytesMut> {
        while self.unread.len() < count {
            self.unread.extend_from_slice(&self.incoming.next().await?.ok_or(io::ErrorKind::UnexpectedEof)?);
        }
        self.incoming.release(count);
        Ok(self.unread.split_to(count))
    }

    pub async fn hear<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.take(4).await?.get_u32_le() as usize {
            length @ ..=MAX_MESSAGE => postcard::from_bytes(&self.take(length).await?).map_err(io::Error::other),
            _ => Err(io::Error::other("a message is too long")),
        }
    }

    /// Ends a stream that had only messages, once the peer has. To drop it sooner could take back the last.
    pub async fn finish(mut self) -> io::Result<()> {
        self.outgoing.send_data(Bytes::new(), true).map_err(io::Error::other)?;
        while self.incoming.next().await?.is_some() {}
        Ok(())
    }

    /// Passes bytes each way until its sender has finished. Where either end breaks, the other is reset, and this
    /// gives `false`.
    pub async fn carry(self, socket: &mut (impl AsyncRead + AsyncWrite + AsFd + Unpin)) -> bool {
        let Self { mut outgoing, mut incoming, unread } = self;
        let again = socket.as_fd().try_clone_to_owned();
        let ((reading, writing), was_reset) = (tokio::io::split(&mut *socket), AtomicBool::new(false));
        let outcome = tokio::try_join!(
            biased;
            pass_in(&mut incoming, unread, writing, &was_reset),
            pass_out((reading, again), &mut outgoing, &was_reset),
        );
        match outcome {
            Ok((true, ())) => return true,
            Ok((false, ())) => tokio::time::sleep(LINGER).await,
            Err(_) => {
                reset_on_close(&*socket);
                // What was read before the break is sent first.
                tokio::task::yield_now().await;
            }
        }
        outgoing.send_reset(Reason::CANCEL);
        false
    }
}
