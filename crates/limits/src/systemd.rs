//! Asks systemd for a transient scope with delegation: one D-Bus call, on the manager's own socket.
//!
//! That socket needs no bus daemon, helper program or variable. systemd removes the scope when its last process ends.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(25);

/// Kinds of message.
const CALL: u8 = 1;
const ERROR: u8 = 3;

/// Moves this process into the new scope `unit`, and returns when systemd has finished trying.
pub(crate) fn enter_scope(unit: &str) -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let path = if user == 0 { "/run/systemd/private".into() } else { format!("/run/user/{user}/systemd/private") };
    let socket = UnixStream::connect(&path).map_err(|cause| io::Error::other(format!("{path}: {cause}")))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let identity: String = user.to_string().bytes().map(|digit| format!("{digit:02x}")).collect();
    // The call waits for the answer to this: systemd can overlook a message that arrives together with BEGIN.
    (&socket).write_all(format!("\0AUTH EXTERNAL {identity}\r\nBEGIN\r\n").as_bytes())?;
    let (mut replies, mut greeting) = (BufReader::new(&socket), String::new());
    replies.read_line(&mut greeting)?;
    if !greeting.starts_with("OK ") {
        return Err(io::Error::other(format!("{path} refused this user")));
    }
    (&socket).write_all(&start_transient_unit(unit))?;
    let deadline = Instant::now() + PATIENCE;
    // On this socket, every signal comes unasked.
    while Instant::now() < deadline {
        let (kind, fields, body) = receive(&mut replies)?;
        if kind == ERROR {
            let words = body.get(4..).unwrap_or_default().split(|&byte| byte == 0).next().unwrap_or_default();
            return Err(io::Error::other(String::from_utf8_lossy(words)));
        }
        if holds(&fields, "JobRemoved") && holds(&body, unit) {
            return Ok(());
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// A message's kind, header fields and body. The manager has this machine's byte order, which is little-endian.
fn receive(from: &mut impl Read) -> io::Result<(u8, Vec<u8>, Vec<u8>)> {
    let mut take = |length: usize| {
        let mut bytes = vec![0; length];
        from.read_exact(&mut bytes).map(|()| bytes)
    };
    let start = take(16)?;
    let length = |at: usize| u32::from_le_bytes([start[at], start[at + 1], start[at + 2], start[at + 3]]) as usize;
    Ok((start[1], take(length(12).next_multiple_of(8))?, take(length(4))?))
}

fn start_transient_unit(unit: &str) -> Vec<u8> {
    let mut body = Wire::default();
    body.string(unit).string("fail").array(8, |properties| {
        properties.property("Description", "s").string("sandtree sandbox");
        properties.property("Delegate", "b").number(1);
        properties.property("CollectMode", "s").string("inactive-or-failed");
        // Zero is the caller, in whichever pid namespace it is.
        properties.property("PIDs", "au").array(4, |pids| _ = pids.number(0));
    });
    body.array(8, |_| {});

    let mut message = Wire(vec![b'l', CALL, 0, 1]);
    message.number(body.0.len() as u32).number(1).array(8, |fields| {
        fields.field(1, "o").string("/org/freedesktop/systemd1");
        fields.field(2, "s").string("org.freedesktop.systemd1.Manager");
        fields.field(3, "s").string("StartTransientUnit");
        fields.field(6, "s").string("org.freedesktop.systemd1");
        fields.field(8, "g").signature("ssa(sv)a(sa(sv))");
    });
    message.align(8).bytes(&body.0);
    message.0
}

/// D-Bus's wire format.
#[derive(Default)]
struct Wire(Vec<u8>);

impl Wire {
    fn align(&mut self, to: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(to), 0);
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    fn number(&mut self, number: u32) -> &mut Self {
        self.align(4).bytes(&number.to_le_bytes())
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u32).bytes(text.as_bytes()).bytes(&[0])
    }

    fn signature(&mut self, text: &str) -> &mut Self {
        self.bytes(&[text.len() as u8]).bytes(text.as_bytes()).bytes(&[0])
    }

    /// Its value comes next.
    fn field(&mut self, code: u8, signature: &str) -> &mut Self {
        self.align(8).bytes(&[code]).signature(signature)
    }

    /// Its value comes next.
    fn property(&mut self, name: &str, signature: &str) -> &mut Self {
        self.align(8).string(name).signature(signature)
    }

    fn array(&mut self, alignment: usize, fill: impl FnOnce(&mut Self)) {
        let after_length = self.number(0).0.len();
        let start = self.align(alignment).0.len();
        fill(self);
        let length = (self.0.len() - start) as u32;
        self.0[after_length - 4..after_length].copy_from_slice(&length.to_le_bytes());
    }
}
