//! A process that stands in the sandbox's network namespace, and makes sockets there for the egress process.
//!
//! An ordinary user cannot come back from that namespace, so this takes a process of its own. It is in none of the
//! sandbox's other namespaces but that of users, so nothing inside can see it, and it never holds a secret.

use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, netlink};
use rustix::process::{DumpableBehavior, Pid, Signal};
use sandtree_protocol::descriptors;
use sandtree_sys::memory::Title;
use sandtree_sys::process::{Namespaces, fork};

use crate::state::lock;

const MOST_AT_ONCE: usize = 8;

/// Kinds of socket, as they are asked for.
impl Porter {
    pub const TCP: u8 = 0;
    pub const TCP6: u8 = 1;
    pub const UDP: u8 = 2;
    pub const ROUTE: u8 = 3;
    pub const NETFILTER: u8 = 4;
}

pub struct Porter {
    pub pid: Pid,
    line: Mutex<UnixStream>,
}

/// The byte that comes with descriptors, or in their place an errno.
fn receive(from: BorrowedFd, flags: RecvFlags) -> io::Result<Vec<OwnedFd>> {
    let mut errno = [Errno::PIPE.raw_os_error() as u8];
    let (_, all) = descriptors::receive(from, &mut errno, flags)?;
    if errno == [0] { Ok(all) } else { Err(io::Error::from_raw_os_error(errno[0].into())) }
}

impl Porter {
    /// A socket of the namespace is on `announced`, or will be.
    pub fn start(announced: BorrowedFd) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let pid = fork(Namespaces::empty(), &[theirs.as_raw_fd(), announced.as_raw_fd()], || {
            let entered = enter(announced).map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO));
            i32::from(serve(theirs, entered).is_err())
        })?;
        Ok(Self { pid, line: Mutex::new(ours) })
    }

    /// Readable once it has ended.
    pub fn ending(&self) -> io::Result<OwnedFd> {
        Ok(rustix::process::pidfd_open(self.pid, rustix::process::PidfdFlags::empty())?)
    }

    /// Fails with `EPIPE` where the sandbox has ended before it had a namespace.
    pub fn sockets<const N: usize>(&self, kinds: [u8; N]) -> io::Result<[OwnedFd; N]> {
        let mut line = lock(&self.line);
        line.write_all(&kinds)?;
        receive(line.as_fd(), RecvFlags::empty())?.try_into().map_err(|_| Errno::MFILE.into())
    }
}

fn enter(announced: BorrowedFd) -> io::Result<()> {
    Title::wipe()?.set("sandtree porter");
    // It is left in the queue, for another try.
    let socket = receive(announced, RecvFlags::PEEK)?.pop().ok_or(Errno::MFILE)?;
    sandtree_sys::network::join(socket.as_fd())?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // After the change of namespace, which clears it.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // In a container this may be read-only. Servers inside then keep to the ports from 1024 up.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    // There is only a loopback here, and a host's BBR would pace it with timers, at half the rate.
    let _ = fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno");
    Ok(())
}

fn make(kind: u8) -> Result<OwnedFd, Errno> {
    let (family, socket_type, protocol) = match kind {
        Porter::TCP => (AddressFamily::INET, SocketType::STREAM, None),
        Porter::TCP6 => (AddressFamily::INET6, SocketType::STREAM, None),
        Porter::UDP => (AddressFamily::INET, SocketType::DGRAM, None),
        Porter::ROUTE => (AddressFamily::NETLINK, SocketType::RAW, None),
        _ => (AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER)),
    };
    net::socket_with(family, socket_type, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol)
}

fn serve(mut line: UnixStream, entered: Result<(), Errno>) -> io::Result<()> {
    let mut kinds = [0; MOST_AT_ONCE];
    while let count @ 1.. = line.read(&mut kinds)? {
        let made: Result<Vec<OwnedFd>, Errno> =
            kinds[..count].iter().map(|&kind| entered.and_then(|()| make(kind))).collect();
        let sockets: Vec<BorrowedFd> = made.iter().flatten().map(AsFd::as_fd).collect();
        let errno = made.as_ref().map_or_else(|errno| errno.raw_os_error() as u8, |_| 0);
        descriptors::send(&line, &[errno], &sockets)?;
    }
    Ok(())
}
