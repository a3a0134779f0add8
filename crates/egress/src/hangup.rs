//! The ends of connections that nobody is reading from: a client that has gone while its server is silent.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, sockopt};

const TICK: Duration = Duration::from_millis(500);

/// How often a client that has closed its half is asked whether it is still there.
const PROBE: Duration = Duration::from_secs(10);

/// How long a client that is still sending has to read its answer.
const LINGER: Duration = Duration::from_secs(2);

/// The most bytes that this record has.
const CLOSE_NOTIFY: u64 = 32;

fn is(socket: BorrowedFd, flag: PollFlags) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(socket, flag)];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(flag)
}

/// Whether the client has closed its half, and all before that has been read but for the end of TLS.
fn has_finished(client: BorrowedFd) -> bool {
    is(client, PollFlags::RDHUP) && rustix::io::ioctl_fionread(client).is_ok_and(|unread| unread <= CLOSE_NOTIFY)
}

/// Returns when the client has closed both halves, which TCP shows only to a probe.
pub async fn gone(client: BorrowedFd<'_>) {
    while !has_finished(client) {
        tokio::time::sleep(PROBE).await;
    }
    let _ = (sockopt::set_tcp_keepidle(client, PROBE), sockopt::set_socket_keepalive(client, true));
    while !is(client, PollFlags::ERR) {
        tokio::time::sleep(PROBE).await;
    }
}

/// Tells the server that the client has closed its half, which hyper keeps to itself while an answer is awaited. A server
/// takes that for a cancelled request. It never returns.
pub async fn pass_on<T>(client: OwnedFd, server: OwnedFd) -> T {
    // What hyper still had to send has gone after a tick with room for it.
    let mut calm_ticks = 0;
    while calm_ticks < 2 {
        tokio::time::sleep(TICK).await;
        calm_ticks =
            if has_finished(client.as_fd()) && is(server.as_fd(), PollFlags::OUT) { calm_ticks + 1 } else { 0 };
    }
    let _ = rustix::net::shutdown(&server, Shutdown::Write);
    std::future::pending().await
}

/// Closes without a reset, which would take an early answer from a client that is still sending.
pub async fn linger(client: OwnedFd) -> io::Result<()> {
    rustix::net::shutdown(&client, Shutdown::Write)?;
    let mut client = tokio::net::TcpStream::from_std(client.into())?;
    tokio::time::timeout(LINGER, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
}
