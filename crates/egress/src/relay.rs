//! Passes bytes between two sockets unchanged, each way until its sender has finished.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use crate::state::lock;

const PIPE_SIZE: usize = 1 << 20;

/// All of a user's pipes count towards one limit, beyond which each new one is tiny.
const MOST_PIPES: usize = 4;

const BUFFER: usize = 32 << 10;

type Pipe = (OwnedFd, OwnedFd);

/// Pipes, through which the kernel moves bytes without a copy. A connection has one only while bytes are under way.
#[derive(Default)]
pub struct Pipes(Mutex<(Vec<Pipe>, usize)>);

/// Goes back when it is dropped, unless bytes are left in it.
struct Lent<'a> {
    pipes: &'a Pipes,
    pipe: Option<Pipe>,
    filled: usize,
}

impl Pipes {
    fn lend(&self) -> Lent<'_> {
        let (idle, count) = &mut *lock(&self.0);
        let make = || {
            let pipe = (*count < MOST_PIPES).then(|| pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok())??;
            // A smaller one is only slower.
            let _ = rustix::pipe::fcntl_setpipe_size(&pipe.0, PIPE_SIZE);
            *count += 1;
            Some(pipe)
        };
        Lent { pipes: self, pipe: idle.pop().or_else(make), filled: 0 }
    }

    /// Moves what `from` has now. Gives how much that was.
    async fn pass(&self, from: &ReadHalf<'_>, to: &mut WriteHalf<'_>, is_bulk: bool) -> io::Result<usize> {
        let gone = |_| io::Error::from(io::ErrorKind::BrokenPipe);
        let mut lent = is_bulk.then(|| self.lend());
        let Some(Lent { pipe: Some((exit, entry)), filled, .. }) = &mut lent else {
            let mut bytes = Vec::with_capacity(BUFFER);
            from.try_read_buf(&mut bytes)?;
            return tokio::io::AsyncWriteExt::write_all(to, &bytes).await.map(|()| bytes.len()).map_err(gone);
        };
        let (from, to) = (from.as_ref(), to.as_ref());
        let moved = |from, to, most| splice(from, None, to, None, most, SpliceFlags::NONBLOCK).map_err(io::Error::from);
        let count = from.try_io(Interest::READABLE, || moved(from.as_fd(), entry.as_fd(), PIPE_SIZE))?;
        *filled = count;
        while *filled > 0 {
            *filled -=
                to.async_io(Interest::WRITABLE, || moved(exit.as_fd(), to.as_fd(), *filled)).await.map_err(gone)?;
        }
        Ok(count)
    }

    pub async fn one_way(&self, from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut is_bulk = false;
        loop {
            from.readable().await?;
            match self.pass(&from, &mut to, is_bulk).await {
                Ok(0) => return finish(to.as_ref()),
                Ok(count) => is_bulk = count >= BUFFER,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // The receiver has gone. What it sent before that may still be on its way back.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                Err(error) => return Err(error),
            }
            // A connection that is always ready would otherwise keep the others waiting.
            tokio::task::consume_budget().await;
        }
    }

    pub async fn relay(&self, one: &mut TcpStream, other: &mut TcpStream) {
        let ((from_one, to_one), (from_other, to_other)) = (one.split(), other.split());
        if tokio::try_join!(self.one_way(from_one, to_other), self.one_way(from_other, to_one)).is_err() {
            // To close in the usual way would pass a broken stream off as whole.
            [one, other].into_iter().for_each(reset_on_close);
        }
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        let (idle, count) = &mut *lock(&self.pipes.0);
        match self.pipe.take() {
            Some(pipe) if self.filled == 0 => idle.push(pipe),
            Some(_) => *count -= 1,
            None => {}
        }
    }
}

/// Tells the peer that no more will come.
pub fn finish(stream: &TcpStream) -> io::Result<()> {
    match rustix::net::shutdown(stream, rustix::net::Shutdown::Write) {
        Err(Errno::NOTCONN) => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn reset_on_close(stream: impl AsFd) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}
