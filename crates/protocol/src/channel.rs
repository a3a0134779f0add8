//! Messages over a stream socket, each behind its length. Sending and receiving never block, and a peer that lies
//! about a length or a message gets an error, not memory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::descriptors;

/// Above what the kernel takes as arguments and environment of one program.
const MAX_MESSAGE: usize = 8 << 20;

/// A buffer that has grown past this is freed once it is empty, which keeps idle sandboxes small.
const KEPT_CAPACITY: usize = 16 * 1024;

pub struct Channel {
    socket: OwnedFd,
    /// Where this is set, both are pipes.
    writer: Option<OwnedFd>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    peer_is_done: bool,
    is_held_back: bool,
}

fn append(message: &impl Serialize, frames: &mut Vec<u8>) {
    let start = frames.len();
    frames.extend([0; 4]);
    // Writing to a vector fails only for types that no message holds; the peer would then reject the frame.
    let _ = postcard::to_io(message, &mut *frames);
    let length = u32::try_from(frames.len() - start - 4).unwrap_or(u32::MAX);
    frames[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// For a peer that does its own writing.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    append(message, &mut frame);
    frame
}

/// `message` is a frame less its length, which is four bytes with the lowest first.
pub fn unframe<T: DeserializeOwned>(message: &[u8]) -> io::Result<T> {
    postcard::from_bytes(message).map_err(io::Error::other)
}

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self {
            socket: socket.into(),
            writer: None,
            incoming: Vec::new(),
            outgoing: Vec::new(),
            peer_is_done: false,
            is_held_back: false,
        }
    }

    /// For a stream that may be no socket, such as a program's standard input and output.
    pub fn over_pipes(reader: OwnedFd, writer: OwnedFd) -> io::Result<Self> {
        [&reader, &writer].into_iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self { writer: Some(writer), ..Self::new(reader) })
    }

    /// The descriptors to poll, each with what for.
    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let writer = self.writer.as_ref().unwrap_or(&self.socket).as_fd();
        let writing = self.interest().contains(PollFlags::OUT).then_some((writer, PollFlags::OUT));
        [(self.socket.as_fd(), PollFlags::IN)].into_iter().chain(writing)
    }

    /// While this is on, messages queue up and none is written.
    pub fn hold_back(&mut self, is_on: bool) {
        self.is_held_back = is_on;
    }

    /// Queues `message` for [`Self::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        append(message, &mut self.outgoing);
    }

    /// Writes as much as the socket takes. What is meant for a peer that has gone is dropped.
    pub fn flush(&mut self) {
        while !self.outgoing.is_empty() && !self.is_held_back {
            let sent = match &self.writer {
                Some(pipe) => rustix::io::write(pipe, &self.outgoing),
                None => rustix::net::send(&self.socket, &self.outgoing, SendFlags::DONTWAIT | SendFlags::NOSIGNAL),
            };
            match sent {
                Ok(sent) => consume(&mut self.outgoing, sent),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => self.outgoing = Vec::new(),
            }
        }
    }

    /// Sends `message` with `passed`, while no other is on its way. Gives whether it went.
    pub fn hand_over(&mut self, message: &impl Serialize, passed: &[BorrowedFd]) -> bool {
        self.send(message);
        let frame = std::mem::take(&mut self.outgoing);
        descriptors::send(&self.socket, &frame, passed).is_ok_and(|sent| sent == frame.len())
    }

    /// As [`Self::wait`] for such a message, with the descriptors that come with it.
    pub fn take_over<T: DeserializeOwned>(&mut self) -> io::Result<(Option<T>, Vec<OwnedFd>)> {
        self.flush();
        let mut start = [0; 4];
        let (count, passed) = descriptors::receive(&self.socket, &mut start, RecvFlags::empty()).unwrap_or_default();
        self.incoming.extend(&start[..count]);
        Ok((self.wait()?, passed))
    }

    /// As [`Self::wait`], but `None` also means that no message has come by `deadline`.
    pub fn wait_until<T: DeserializeOwned>(&mut self, deadline: Instant) -> io::Result<Option<T>> {
        self.wait_for(Some(deadline))
    }

    fn wait_for<T: DeserializeOwned>(&mut self, deadline: Option<Instant>) -> io::Result<Option<T>> {
        loop {
            self.flush();
            let message = self.take()?;
            if message.is_some() || self.peer_is_done || deadline.is_some_and(|at| Instant::now() >= at) {
                return Ok(message);
            }
            let mut waiting = crate::Waiting::default();
            self.interests().for_each(|(fd, flags)| waiting.add(fd, flags, ()));
            waiting.until(deadline)?;
            self.fill();
        }
    }

    /// How many bytes wait to be written.
    pub fn backlog(&self) -> usize {
        self.outgoing.len()
    }

    /// What to poll for.
    pub fn interest(&self) -> PollFlags {
        if self.outgoing.is_empty() || self.is_held_back { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT }
    }

    /// Reads what has arrived, once. Gives `false` when nothing more will, though messages may still be waiting.
    pub fn fill(&mut self) -> bool {
        self.incoming.reserve(if self.incoming.is_empty() { 4096 } else { 2 * crate::CHUNK });
        let room = rustix::buffer::spare_capacity(&mut self.incoming);
        let count = match self.writer {
            Some(_) => rustix::io::read(&self.socket, room),
            None => rustix::net::recv(&self.socket, room, RecvFlags::DONTWAIT).map(|(count, _)| count),
        };
        match count {
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
            _ => self.peer_is_done = true,
        }
        !self.peer_is_done
    }

    /// The next whole message that [`Self::fill`] has read.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((length, rest)) = self.incoming.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_MESSAGE {
            return Err(io::Error::other("a message is too long"));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = unframe(body)?;
        consume(&mut self.incoming, 4 + length);
        Ok(Some(message))
    }

    /// Flushes and waits until a message arrives. `None` means that the peer has gone.
    pub fn wait<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.wait_for(None)
    }
}

fn consume(buffer: &mut Vec<u8>, count: usize) {
    buffer.drain(..count);
    if buffer.is_empty() && buffer.capacity() > KEPT_CAPACITY {
        *buffer = Vec::new();
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::Request;

    #[test]
    fn a_message_larger_than_the_socket_buffer_arrives_whole() {
        let (left, right) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (Channel::new(left), Channel::new(right));
        let message = Request::Input(vec![7u8; 1 << 20].as_slice().into());
        sender.send(&message);
        while sender.backlog() > 0 {
            sender.flush();
            receiver.fill();
        }
        drop(sender);
        assert_eq!(receiver.wait().unwrap(), Some(message));
        assert_eq!(receiver.wait::<Request>().unwrap(), None);
    }

    #[test]
    fn lies_are_errors() {
        for lie in [&[0xff, 0xff, 0xff, 0xff][..], &[1, 0, 0, 0, 99]] {
            let (mut liar, socket) = UnixStream::pair().unwrap();
            liar.write_all(lie).unwrap();
            assert!(Channel::new(socket).wait::<Request>().is_err());
        }
    }
}
