//! The sandbox's side of `policy verify`, in a process of its own. The host runs the same code as its control.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Pid;
use sandtree_files::{ByteString, Kind, Status, fd_path};
use sandtree_protocol::probe::{Finding, Probe, Sight, write_findings};

use crate::stdio::Inner;

const MAX_READ: u64 = 512;
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn start(probes: &[Probe], streams: &Inner) -> io::Result<Pid> {
    crate::copy::start(streams, || write_findings(&Vec::from_iter(probes.iter().map(attempt)), io::stdout().lock()))
}

pub fn attempt(probe: &Probe) -> Finding {
    try_out(probe).unwrap_or(Finding::Failed)
}

fn try_out(probe: &Probe) -> io::Result<Finding> {
    match probe {
        Probe::Read(path) => {
            let mut bytes = Vec::new();
            open(path, OFlags::RDONLY)?.take(MAX_READ).read_to_end(&mut bytes)?;
            return Ok(Finding::Bytes(ByteString(bytes)));
        }
        Probe::Look(path) => return look(path).map(Finding::Seen),
        Probe::Ask(server, query) => return ask(*server, query).map(Finding::Bytes),
        Probe::Observe => return Ok(Finding::Observed(crate::observe())),
        Probe::Append(path) => open(path, OFlags::WRONLY | OFlags::APPEND)?.write_all(b"+")?,
        Probe::ConnectPort(port) => drop(TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, *port).into(), PATIENCE)?),
        // The path to a socket can only be short, so it is reached through a descriptor.
        Probe::ConnectPath(path) => connect(&SocketAddrUnix::new(fd_path(open(path, OFlags::PATH)?.as_fd()))?)?,
        Probe::ConnectAbstract(name) => connect(&SocketAddrUnix::new_abstract_name(name)?)?,
    }
    Ok(Finding::Done)
}

/// The sandbox may have put a link or a FIFO there.
fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::open(path, flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn connect(address: &SocketAddrUnix) -> io::Result<()> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    Ok(rustix::net::connect(rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?, address)?)
}

fn ask(server: SocketAddrV4, query: &[u8]) -> io::Result<ByteString> {
    let (socket, mut reply) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?, [0; MAX_READ as usize]);
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(server)?;
    socket.send(query)?;
    socket.recv(&mut reply).map(|length| reply[..length].into())
}

fn look(path: &Path) -> io::Result<Sight> {
    let handle = open(path, OFlags::PATH)?;
    let status = Status::of(&handle)?;
    Ok(Sight {
        identity: (status.volume.1, status.inode),
        version: (status.size, status.modified),
        is_link: status.kind == Kind::Symlink,
        is_on_read_only_mount: rustix::fs::fstatvfs(&handle)?.f_flag.contains(StatVfsMountFlags::RDONLY),
    })
}
