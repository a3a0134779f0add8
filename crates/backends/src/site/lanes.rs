//! Several byte streams over one link. Each lane has a window of its own, so a slow reader holds up no other.
//!
//! A peer can make this hold no more than the windows. One that falls silent counts as gone.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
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
    /// A new lane, with what it is for.
    Open(usize, ByteString),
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
    has_peer_closed: bool,
}

impl Lane {
    fn new(socket: OwnedFd) -> Self {
        let (pending, consumed, is_read_out, is_closing, has_peer_closed) = Default::default();
        Self { socket, pending, consumed, credit: WINDOW, is_read_out, is_closing, has_peer_closed }
    }

    fn is_spent(&self) -> bool {
        self.is_read_out && self.has_peer_closed && self.pending.is_empty()
    }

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

/// Makes this side's end of a lane that the peer opens.
pub type Opener<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<OwnedFd>;

/// For the side that opens the lanes, if either does.
pub fn refuse(_: &[u8]) -> io::Result<OwnedFd> {
    Err(broken())
}

fn broken() -> io::Error {
    io::Error::other("it broke the protocol")
}

pub struct Lanes {
    link: Channel,
    lanes: BTreeMap<usize, Lane>,
    /// Each lower number has been a lane's.
    made: usize,
    /// The most that there have been at once.
    most: usize,
    heard: Instant,
    beaten: Instant,
}

enum Ready {
    Lane(usize),
    Link(PollFlags),
    Other,
}

impl Lanes {
    pub fn new(link: Channel) -> Self {
        Self { link, lanes: BTreeMap::new(), made: 0, most: 1, heard: Instant::now(), beaten: Instant::now() }
    }

    fn add(&mut self, socket: OwnedFd) {
        self.lanes.insert(self.made, Lane::new(socket));
        (self.made, self.most) = (self.made + 1, self.most.max(self.lanes.len()));
    }

    /// The peer's [`Opener`] gets `purpose`.
    pub fn open(&mut self, purpose: &[u8], socket: OwnedFd) {
        self.link.send(&Frame::Open(self.made, purpose.into()));
        self.add(socket);
    }

    fn hear(&mut self, open: Opener) -> io::Result<()> {
        while let Some(frame) = self.link.take()? {
            let lane = match frame {
                Frame::Data(number, _) | Frame::Consumed(number, _) | Frame::Closed(number) => {
                    self.lanes.get_mut(&number)
                }
                Frame::Beat | Frame::Open(..) => None,
            };
            match (frame, lane) {
                (Frame::Data(_, bytes), Some(lane)) if lane.pending.len() + bytes.len() <= WINDOW => {
                    lane.pending.extend(bytes.0);
                }
                (Frame::Consumed(_, count), Some(lane)) if count <= WINDOW - lane.credit => lane.credit += count,
                (Frame::Consumed(number, _), None) if number < self.made => {}
                (Frame::Closed(_), Some(lane)) => (lane.is_closing, lane.has_peer_closed) = (true, true),
                (Frame::Open(number, purpose), _) if number == self.made => self.add(open(&purpose)?),
                (Frame::Beat, _) => {}
                _ => return Err(broken()),
            }
        }
        match self.link.backlog() > 2 * WINDOW * self.most {
            true => Err(io::Error::other("it has stopped reading")),
            false => Ok(()),
        }
    }

    /// Waits until there is something to carry, or `other` is readable, and carries it. Gives whether the link goes on.
    pub fn turn(&mut self, other: Option<BorrowedFd>, open: Opener) -> io::Result<bool> {
        let (mut waiting, mut is_there) = (Waiting::default(), true);
        self.link.interests().for_each(|(fd, flags)| waiting.add(fd, flags, Ready::Link(flags)));
        other.into_iter().for_each(|fd| waiting.add(fd, PollFlags::IN, Ready::Other));
        for (&number, lane) in self.lanes.iter().filter(|(_, lane)| !lane.interest().is_empty()) {
            waiting.add(lane.socket.as_fd(), lane.interest(), Ready::Lane(number));
        }
        for ready in waiting.until(Some(self.beaten + BEAT))? {
            match ready {
                Ready::Lane(number) => {
                    self.lanes.entry(number).and_modify(|lane| lane.read(number, &mut self.link));
                }
                Ready::Link(PollFlags::IN) => (is_there, self.heard) = (self.link.fill(), Instant::now()),
                Ready::Link(_) | Ready::Other => {}
            }
        }
        self.hear(open)?;
        self.lanes.iter_mut().for_each(|(&number, lane)| lane.write(number, &mut self.link));
        self.lanes.retain(|_, lane| !lane.is_spent());
        if self.heard.elapsed() > PATIENCE {
            return Err(io::Error::other(format!("it has been silent for {} s", PATIENCE.as_secs())));
        }
        if self.beaten.elapsed() >= BEAT {
            self.beaten = Instant::now();
            self.link.send(&Frame::Beat);
        }
        self.link.flush();
        Ok(is_there)
    }
}

/// Carries a sandbox's lanes until the link ends, or the lane for orders has been closed here.
pub fn carry(link: Channel, Ends { orders, supervisor, doorman, mirror }: Ends) -> io::Result<()> {
    let mut all = Lanes::new(link);
    [orders, supervisor, doorman, mirror].into_iter().for_each(|socket| all.add(socket));
    let is_done = |all: &Lanes| all.lanes.get(&0).is_none_or(|orders| orders.is_read_out) && all.link.backlog() == 0;
    while !is_done(&all) && all.turn(None, &mut refuse)? {}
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
        let uninvited = Frame::Open(4, "x".into());
        for lie in [too_much, uninvited, Frame::Data(4, "x".into()), Frame::Consumed(1, 1), Frame::Closed(9)] {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let ((_ends, carrier), mut liar) = (side(ours), Channel::new(theirs));
            liar.send(&lie);
            assert!(liar.wait::<Frame>().unwrap().is_none());
            assert_eq!(carrier.join().unwrap().unwrap_err().to_string(), "it broke the protocol");
        }
    }
}
