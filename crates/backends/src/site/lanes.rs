//! Several byte streams over one link. Each lane has a window of its own, so a slow reader holds up no other.
//!
//! A peer can make this hold no more than the windows. One that falls silent counts as gone.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};
use sandtree_files::ByteString;
use sandtree_protocol::{CHUNK, Channel, Waiting};
use serde::{Deserialize, Serialize};

const WINDOW: usize = 1 << 20;
const BEAT: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);

/// One end of each lane.
pub struct Ends {
    pub orders: OwnedFd,
    pub supervisor: OwnedFd,
    pub doorman: OwnedFd,
    pub mirror: OwnedFd,
}

#[derive(Serialize, Deserialize)]
enum Frame {
    Data(usize, ByteString),
    Consumed(usize, usize),
    Closed(usize),
    Beat,
}

struct Lane {
    socket: OwnedFd,
    /// From the peer, for the socket.
    pending: Vec<u8>,
    /// How much the socket has taken since the peer was last told.
    consumed: usize,
    /// How much more the peer takes.
    credit: usize,
    is_read_out: bool,
    is_closing: bool,
}

impl Lane {
    fn interest(&self) -> PollFlags {
        let reading = if self.credit > 0 && !self.is_read_out { PollFlags::IN } else { PollFlags::empty() };
        if self.pending.is_empty() { reading } else { reading | PollFlags::OUT }
    }

    fn read(&mut self, number: usize, link: &mut Channel) {
        if !self.interest().contains(PollFlags::IN) {
            return;
        }
        let mut bytes = vec![0; CHUNK.min(self.credit)];
        match rustix::net::recv(&self.socket, &mut bytes[..], RecvFlags::DONTWAIT) {
            Ok((count @ 1.., _)) => {
                self.credit -= count;
                link.send(&Frame::Data(number, bytes[..count].into()));
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => {
                self.is_read_out = true;
                link.send(&Frame::Closed(number));
            }
        }
    }

    /// What is meant for a reader that has gone is dropped.
    fn write(&mut self, number: usize, link: &mut Channel) {
        if !self.pending.is_empty() {
            let count = match rustix::net::send(&self.socket, &self.pending, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
            {
                Err(Errno::AGAIN | Errno::INTR) => 0,
                sent => sent.unwrap_or(self.pending.len()),
            };
            self.pending.drain(..count);
            self.consumed += count;
        }
        if self.consumed >= WINDOW / 4 {
            link.send(&Frame::Consumed(number, std::mem::take(&mut self.consumed)));
        }
        if self.pending.is_empty() && std::mem::take(&mut self.is_closing) {
            let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
        }
    }
}

fn hear(link: &mut Channel, lanes: &mut [Lane]) -> io::Result<()> {
    while let Some(frame) = link.take()? {
        match frame {
            Frame::Data(number, bytes)
                if lanes.get(number).is_some_and(|it| it.pending.len() + bytes.len() <= WINDOW) =>
            {
                lanes[number].pending.extend(bytes.0);
            }
            Frame::Consumed(number, count) if lanes.get(number).is_some_and(|it| count <= WINDOW - it.credit) => {
                lanes[number].credit += count;
            }
            Frame::Closed(number) if number < lanes.len() => lanes[number].is_closing = true,
            Frame::Beat => {}
            _ => return Err(io::Error::other("it broke the protocol")),
        }
    }
    match link.backlog() > 2 * WINDOW * lanes.len() {
        true => Err(io::Error::other("it has stopped reading")),
        false => Ok(()),
    }
}

/// Carries the lanes until the link ends, or the lane for orders has been closed here.
pub fn carry(mut link: Channel, Ends { orders, supervisor, doorman, mirror }: Ends) -> io::Result<()> {
    let lane = |socket| Lane {
        socket,
        pending: Vec::new(),
        consumed: 0,
        credit: WINDOW,
        is_read_out: false,
        is_closing: false,
    };
    let mut lanes = [orders, supervisor, doorman, mirror].map(lane);
    let (mut heard, mut beaten, mut is_there) = (Instant::now(), Instant::now(), true);
    while is_there && !(lanes[0].is_read_out && link.backlog() == 0) {
        let mut waiting = Waiting::default();
        link.interests().for_each(|(fd, flags)| waiting.add(fd, flags, Err(flags)));
        for (number, lane) in lanes.iter().enumerate().filter(|(_, lane)| !lane.interest().is_empty()) {
            waiting.add(lane.socket.as_fd(), lane.interest(), Ok(number));
        }
        for ready in waiting.until(Some(beaten + BEAT))? {
            match ready {
                Ok(number) => lanes[number].read(number, &mut link),
                Err(PollFlags::IN) => (is_there, heard) = (link.fill(), Instant::now()),
                Err(_) => {}
            }
        }
        hear(&mut link, &mut lanes)?;
        lanes.iter_mut().enumerate().for_each(|(number, lane)| lane.write(number, &mut link));
        if heard.elapsed() > PATIENCE {
            return Err(io::Error::other(format!("it has been silent for {} s", PATIENCE.as_secs())));
        }
        if beaten.elapsed() >= BEAT {
            beaten = Instant::now();
            link.send(&Frame::Beat);
        }
        link.flush();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::thread::{self, JoinHandle};

    use super::*;

    fn side(link: UnixStream) -> ([UnixStream; 4], JoinHandle<io::Result<()>>) {
        let [(a, orders), (b, supervisor), (c, doorman), (d, mirror)] = [(); 4].map(|()| UnixStream::pair().unwrap());
        let [orders, supervisor, doorman, mirror] = [orders, supervisor, doorman, mirror].map(OwnedFd::from);
        ([a, b, c, d], thread::spawn(move || carry(Channel::new(link), Ends { orders, supervisor, doorman, mirror })))
    }

    #[test]
    fn a_lane_that_nobody_reads_holds_up_no_other_and_loses_nothing() {
        let (left, right) = UnixStream::pair().unwrap();
        let (([_orders, mut near, mut slow, _], _), ([_far_orders, mut far, mut late, _], _)) =
            (side(left), side(right));
        let sent = Vec::from_iter((0..5 * WINDOW).map(|at| (at % 251) as u8));
        let copy = sent.clone();
        thread::spawn(move || slow.write_all(&copy).unwrap());
        for _ in 0..100 {
            near.write_all(b"x").unwrap();
            far.read_exact(&mut [0]).unwrap();
        }
        let mut received = Vec::new();
        late.read_to_end(&mut received).unwrap();
        assert!(received == sent);
    }

    #[test]
    fn a_peer_that_breaks_the_protocol_is_dropped() {
        let too_much = Frame::Data(1, ByteString(vec![0; WINDOW + 1]));
        for lie in [too_much, Frame::Data(4, "x".into()), Frame::Consumed(1, 1), Frame::Closed(9)] {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let ((_ends, carrier), mut liar) = (side(ours), Channel::new(theirs));
            liar.send(&lie);
            assert!(liar.wait::<Frame>().unwrap().is_none());
            assert_eq!(carrier.join().unwrap().unwrap_err().to_string(), "it broke the protocol");
        }
    }
}
