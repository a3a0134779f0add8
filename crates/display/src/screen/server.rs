//! Starts Xvfb and its window manager, for clients that have both its socket and its cookie.
//!
//! The network is the sandbox's, and so are abstract sockets. The server listens on neither.

use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::rand::GetRandomFlags;
use sandtree_error::{Context, Error, Result};
use sandtree_policy::display::Screen as Size;
use sandtree_protocol::display::{Compartment, SOCKETS};
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{ConnectionExt, EventMask};
use x11rb::rust_connection::{DefaultStream, RustConnection};

use super::gone;
use crate::Need;
use crate::process::{Home, Process};

const PATIENCE: Duration = Duration::from_secs(20);
const SCHEME: &[u8] = b"MIT-MAGIC-COOKIE-1";

/// Above those that a server of the sandbox's own would take.
const NUMBERS: std::ops::Range<u32> = 700..1700;

pub struct Server {
    _manager: Option<Process>,
    process: Process,
    number: u32,
    home: Home,
    _name: OwnedFd,
}

fn socket(number: u32) -> PathBuf {
    Path::new(SOCKETS).join(format!("X{number}"))
}

/// A client tries the abstract socket of its display first, where a command could pose as the server. So that name is
/// taken, and never listened on.
fn take_number() -> io::Result<(u32, OwnedFd)> {
    let name = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let is_free = |number: &u32| {
        let address = SocketAddrUnix::new_abstract_name(socket(*number).as_os_str().as_encoded_bytes());
        address.and_then(|address| rustix::net::bind(&name, &address)).is_ok()
    };
    Ok((NUMBERS.into_iter().find(is_free).ok_or(io::ErrorKind::AddrInUse)?, name))
}

/// One entry, for any address and display.
fn authority(cookie: &[u8]) -> Vec<u8> {
    let fields = [&[][..], &[], SCHEME, cookie].map(|field| [&(field.len() as u16).to_be_bytes(), field].concat());
    [vec![0xff, 0xff], fields.concat()].concat()
}

impl Server {
    pub fn start(size: Size, compartment: Compartment) -> Result<(Self, RustConnection)> {
        let programs = Need::find_all(&[Need::Server, Need::WindowManager])?;
        let mut cookie = [0; 16];
        let mut start = || {
            let (home, (number, _name), (ready, telling)) = (Home::new()?, take_number()?, UnixStream::pair()?);
            rustix::rand::getrandom(&mut cookie[..], GetRandomFlags::empty())?;
            fs::write(home.0.join("cookie"), authority(&cookie))?;
            let mut command = home.command(&programs[0]);
            command.args([
                &format!(":{number}"),
                "-screen",
                "0",
                &format!("{size}x24"),
                "-dpi",
                "96",
                "-auth",
                "cookie",
            ]);
            command.args(["-displayfd", "1", "-noreset", "-nolisten", "tcp", "-nolisten", "local"]);
            // It loads a renderer of 100 MB, which the browser has its own of.
            command.args(["-extension", "GLX"].iter().filter(|_| compartment == Compartment::Browser));
            let process = home.start(command.stdout(OwnedFd::from(telling)))?;
            ready.set_read_timeout(Some(PATIENCE))?;
            io::Result::Ok((Self { _manager: None, process, number, home, _name }, ready))
        };
        let (mut server, mut ready) = start().doing(|| "start the screen")?;
        let mut byte = [0];
        while byte != *b"\n" {
            ready.read_exact(&mut byte).map_err(|_| failed("Xvfb", &server.process))?;
        }
        let stream = UnixStream::connect(socket(server.number)).and_then(DefaultStream::from_unix_stream);
        let x =
            RustConnection::connect_to_stream_with_auth_info(stream.map_err(gone)?.0, 0, SCHEME.into(), cookie.into());
        let x = x.map_err(gone)?;
        server._manager = Some(server.manage(&programs[1], compartment, &x)?);
        Ok((server, x))
    }

    fn manage(&self, program: &Path, compartment: Compartment, x: &RustConnection) -> Result<Process> {
        let mut command = self.home.command(program);
        let is_bare = compartment == Compartment::Browser && program.ends_with("matchbox-window-manager");
        command.envs(self.variables()).args(["-use_titlebar", "no"].iter().filter(|_| is_bare));
        let manager = self.home.start(&mut command).doing(|| "start the window manager")?;
        let (root, deadline) = (x.setup().roots.first().map_or(0, |screen| screen.root), Instant::now() + PATIENCE);
        while Instant::now() < deadline {
            let attributes = x.get_window_attributes(root).map_err(gone)?.reply().map_err(gone)?;
            if attributes.all_event_masks.contains(EventMask::SUBSTRUCTURE_REDIRECT) {
                return Ok(manager);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(failed("the window manager", &manager))
    }

    /// With no host, a client that fails would go on to try TCP.
    pub fn variables(&self) -> Vec<(String, String)> {
        let cookie = self.home.0.join("cookie").display().to_string();
        vec![("DISPLAY".into(), format!("unix:{}", self.number)), ("XAUTHORITY".into(), cookie)]
    }
}

fn failed(what: &str, process: &Process) -> Error {
    let hint = "remove the cause and call again; a limit on memory or processes can do this";
    Error::new("display_failed", format!("{what} did not start: {}", process.last_words()), hint)
}
