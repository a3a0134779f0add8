//! Netlink's framing: messages with a fixed head, and attributes that may nest.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

const HEAD: usize = 16;

#[derive(Default)]
pub struct Messages(Vec<u8>);

impl Messages {
    /// `fixed` is the family's own head.
    pub fn message(&mut self, kind: i32, flags: i32, fixed: &[u8], attributes: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        self.0.extend((kind as u16).to_ne_bytes());
        self.0.extend(((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
        self.0.extend([0; 8]);
        self.0.extend(fixed);
        attributes(self);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
    }

    fn attribute(&mut self, kind: u16, contents: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.0.len();
        self.0.extend([[0; 2], kind.to_ne_bytes()].as_flattened());
        contents(self);
        let length = (self.0.len() - start) as u16;
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn bytes(&mut self, kind: u16, bytes: &[u8]) -> &mut Self {
        self.attribute(kind, |messages| messages.0.extend(bytes))
    }

    /// In netfilter's byte order.
    pub fn number(&mut self, kind: u16, number: i32) -> &mut Self {
        self.bytes(kind, &number.to_be_bytes())
    }

    pub fn nested(&mut self, kind: u16, attributes: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.attribute(kind | libc::NLA_F_NESTED as u16, |messages| _ = attributes(messages))
    }

    /// The kernel has acted on them when `send` returns, and answers only those that fail.
    pub fn send(self, socket: BorrowedFd) -> io::Result<()> {
        rustix::net::send(socket, &self.0, SendFlags::empty())?;
        let (mut answer, mut outcome) = ([0; HEAD + 4], Ok(()));
        while rustix::net::recv(socket, &mut answer, RecvFlags::DONTWAIT).is_ok() {
            let [_, _, _, _, kind @ .., _, _, _, _, _, _, _, _, _, _, a, b, c, d] = answer;
            if i32::from(u16::from_ne_bytes(kind)) == libc::NLMSG_ERROR && outcome.is_ok() {
                outcome = Err(Errno::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])).into());
            }
        }
        outcome
    }
}

/// The first attribute of this kind in the first message, whose family has a head of `fixed` bytes.
pub fn find(message: &[u8], fixed: usize, kind: u16) -> Option<&[u8]> {
    let mut rest = message.get(HEAD + fixed..)?;
    loop {
        let &[a, b, c, d] = rest.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let contents = rest.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == kind {
            return Some(contents);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
}
