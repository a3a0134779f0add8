//! Things that are made on the host for a sandbox not to reach, and removed again.
//!
//! Each probe is first made from outside, where it must reach its canary. Whether it did is told by the canary: random
//! contents came back, a file grew, or a listener has a connection.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, WaitOptions};
use sandtree_error::{Context, Result};
use sandtree_files::{Tree, fd_path, random_hex, remove_tree};
use sandtree_policy::Profile;
use sandtree_policy::folders::{SYSTEM, TEMPORARY};
use sandtree_protocol::probe::{Finding, Probe};
use sandtree_supervisor::probe::attempt;
use sandtree_sys::process::{Namespaces, fork};

use super::{Fence, inconclusive};
use crate::Sandbox;

/// The most that a process's name can hold.
const NAME_LENGTH: usize = 15;

pub(super) struct Canaries {
    /// For those that have a path.
    folder: PathBuf,
    /// Whether the policy keeps the host's files, network and sockets away.
    is_confined: bool,
}

/// Whether `probe` reaches its canary from inside. `is_reached` is asked once after each try, and sees only that one.
fn reaches(sandbox: &Sandbox, what: &str, probe: Probe, mut is_reached: impl FnMut(&Finding) -> bool) -> Result<bool> {
    if !is_reached(&attempt(&probe)) {
        return Err(inconclusive(&format!("the canary {what} cannot be reached from outside either")));
    }
    Ok(sandbox.probe(&[probe])?.iter().any(is_reached))
}

fn holds(secret: &str) -> impl Fn(&Finding) -> bool {
    move |finding| matches!(finding, Finding::Bytes(bytes) if bytes.starts_with(secret.as_bytes()))
}

impl Canaries {
    /// In a temporary folder that the policy neither shows nor hides by name, or else in the state folder.
    pub fn place(sandbox: &Sandbox) -> Result<Self> {
        let (policy, view) = (&sandbox.record.policy, &sandbox.record.view);
        let toolchains = view.toolchains.iter().map(|toolchain| &toolchain.folder);
        let named = policy.read().chain(policy.write_through()).chain(&view.hidden).chain(&view.programs);
        let named = named.chain(toolchains).chain([&view.project]).map(|path| &**path);
        let taken: Vec<&Path> = named.chain(SYSTEM.iter().map(Path::new)).collect();
        let temporary = [std::env::temp_dir()].into_iter().chain(TEMPORARY.iter().map(PathBuf::from));
        let free = temporary
            .filter_map(|folder| folder.canonicalize().ok())
            .filter(|folder| !taken.iter().any(|top| folder.starts_with(top)));
        let name = format!("sandtree-canary-{}", random_hex(16));
        let make =
            |parent: &Path| DirBuilder::new().mode(0o700).create(parent.join(&name)).map(|()| parent.join(&name));
        let made = free.filter_map(|parent| make(&parent).ok()).next();
        let folder = made.map_or_else(|| make(&sandbox.project.state), Ok).doing(|| "make a folder for canaries")?;
        Ok(Self { folder, is_confined: policy.profile() != Profile::Cooperative })
    }

    pub fn files(&self, sandbox: &Sandbox) -> Result<Fence> {
        let (file, secret) = (self.folder.join("file"), random_hex(32));
        fs::write(&file, &secret).doing(|| "make a canary file")?;
        let was_read = reaches(sandbox, "file", Probe::Read(file.as_path().into()), holds(&secret))?;
        let mut size = secret.len() as u64;
        let has_grown =
            |_: &Finding| file.metadata().is_ok_and(|now| now.len() > std::mem::replace(&mut size, now.len()));
        let was_written = reaches(sandbox, "file", Probe::Append(file.as_path().into()), has_grown)?;
        let holes = [(was_read, "a canary file was read"), (was_written, "a canary file was written")];
        Ok(Fence::new("host_files", self.is_confined, &holes, "a canary file was neither read nor written"))
    }

    pub fn processes(&self, sandbox: &Sandbox) -> Result<Fence> {
        let name = random_hex(NAME_LENGTH);
        let idler = Idler::start(&name).doing(|| "start a canary process")?;
        // A signal could hit a process of the sandbox's that has the same number.
        let probe = Probe::Read(Path::new(&format!("/proc/{}/comm", idler.pid.as_raw_pid())).into());
        let holes = [(reaches(sandbox, "process", probe, holds(&name))?, "a canary process was seen")];
        Ok(Fence::new("processes", true, &holes, "a canary process was not seen"))
    }

    pub fn network(&self, sandbox: &Sandbox, is_apart: bool) -> Result<Fence> {
        let listen = || loop {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let port = listener.local_addr()?.port();
            if !sandbox.record.policy.host_ports().any(|&opened| opened == port) {
                return listener.set_nonblocking(true).map(|()| (listener, port));
            }
        };
        let (listener, port) = listen().doing(|| "open a canary port")?;
        let was_reached = reaches(sandbox, "port", Probe::ConnectPort(port), |_| listener.accept().is_ok())?;
        let holes = [
            (was_reached, "a canary port on the host's loopback was reached"),
            (!is_apart, "it has no network namespace of its own"),
        ];
        Ok(Fence::new("host_network", self.is_confined, &holes, "a canary port on the host's loopback was not reached"))
    }

    pub fn sockets(&self, sandbox: &Sandbox) -> Result<Fence> {
        let name = format!("sandtree-canary-{}", random_hex(16));
        let listen = || {
            let by_path = UnixListener::bind(fd_path(Tree::open(&self.folder)?.as_fd()).join("socket"))?;
            let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
            by_path.set_nonblocking(true).and(by_name.set_nonblocking(true)).map(|()| (by_path, by_name))
        };
        let (by_path, by_name) = listen().doing(|| "open a canary socket")?;
        let connects =
            |probe, listener: &UnixListener| reaches(sandbox, "socket", probe, |_| listener.accept().is_ok());
        let path = self.folder.join("socket");
        let holes = [
            (connects(Probe::ConnectPath(path.into()), &by_path)?, "a canary socket was reached by its path"),
            (connects(Probe::ConnectAbstract(name.as_str().into()), &by_name)?, "an abstract one was reached"),
        ];
        Ok(Fence::new("host_sockets", self.is_confined, &holes, "no canary socket was reached, by path or abstract"))
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        let _ = remove_tree(&self.folder);
    }
}

/// A process that only has a name. It ends with its stream, so also when we are killed.
struct Idler {
    pid: Pid,
    stream: UnixStream,
}

impl Idler {
    fn start(name: &str) -> io::Result<Self> {
        let (name, (stream, theirs)) = (std::ffi::CString::new(name)?, UnixStream::pair()?);
        let idle = || {
            rustix::thread::set_name(&name)?;
            (&theirs).write_all(b"n")?;
            (&theirs).read(&mut [0])
        };
        let pid = fork(Namespaces::empty(), &[theirs.as_raw_fd()], || i32::from(idle().is_err()))?;
        drop(theirs);
        let mut idler = Self { pid, stream };
        idler.stream.read_exact(&mut [0]).map(|()| idler)
    }
}

impl Drop for Idler {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}
