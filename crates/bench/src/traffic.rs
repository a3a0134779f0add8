//! The server and the client of the egress rows. The client is this program, which times itself and prints nanoseconds.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Parser, ValueEnum};

use crate::Result;

/// As the first argument, this makes the program the client.
pub const CLIENT: &str = "client";

/// The bytes of one transfer.
pub const BULK: usize = 256 << 20;
const BUFFER: usize = 256 << 10;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));
const PROXY_START: Duration = Duration::from_secs(5);

/// Its number is a connection's first byte, which no protocol that a proxy looks for starts with.
#[derive(Clone, Copy, ValueEnum)]
pub enum Task {
    /// One byte each way
    Ping,
    Download,
    Upload,
}

#[derive(Parser)]
pub struct Client {
    task: Task,
    /// HOST:PORT
    server: String,
    /// How many connections are timed, after one that is not
    count: usize,
    /// Go through the proxy that HTTP_PROXY names
    #[arg(long)]
    proxy: bool,
}

/// Serves one connection at a time on the loopback, until it is dropped.
pub struct Server {
    pub port: u16,
    listener: TcpListener,
    thread: Option<JoinHandle<()>>,
}

fn send_bulk(stream: &mut TcpStream, buffer: &[u8]) -> io::Result<()> {
    (0..BULK / BUFFER).try_for_each(|_| stream.write_all(buffer))
}

fn receive_bulk(stream: &mut TcpStream, buffer: &mut [u8]) -> io::Result<()> {
    (0..BULK / BUFFER).try_for_each(|_| stream.read_exact(buffer))
}

fn prepare(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(PATIENCE)?;
    stream.set_write_timeout(PATIENCE).map(|()| stream)
}

impl Server {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (port, accepting) = (listener.local_addr()?.port(), listener.try_clone()?);
        let thread = thread::spawn(move || {
            let mut buffer = vec![u8::MAX; BUFFER];
            // A connection that fails is an error of its client's.
            accepting.incoming().map_while(io::Result::ok).for_each(|stream| _ = Self::serve(stream, &mut buffer));
        });
        Ok(Self { port, listener, thread: Some(thread) })
    }

    fn serve(stream: TcpStream, buffer: &mut [u8]) -> io::Result<()> {
        let (mut stream, mut task) = (prepare(stream)?, [0]);
        stream.read_exact(&mut task)?;
        match Task::value_variants().get(usize::from(task[0])) {
            Some(Task::Download) => send_bulk(&mut stream, buffer)?,
            Some(Task::Upload) => receive_bulk(&mut stream, buffer)?,
            _ => {}
        }
        stream.write_all(&task)?;
        // srt's proxy drops what it has not passed on when the server hangs up first.
        if task == [Task::Download as u8] { stream.read(buffer).map(drop) } else { Ok(()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This makes its `accept` fail.
        if rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Client {
    pub fn run(&self) -> Result<()> {
        let (first_hop, request) = if self.proxy { self.tunnel()? } else { (self.server.clone(), None) };
        let address = first_hop.to_socket_addrs()?.find(SocketAddr::is_ipv4).ok_or("the server has no address")?;
        let mut buffer = vec![u8::MAX; BUFFER];
        let mut time = |task| {
            let start = Instant::now();
            converse(task, address, request.as_deref(), &mut buffer).map(|()| start.elapsed())
        };
        // srt starts its command without waiting for its proxy's port to open.
        let deadline = Instant::now() + PROXY_START;
        while self.proxy && Instant::now() < deadline && TcpStream::connect(address).is_err() {
            thread::sleep(Duration::from_millis(10));
        }
        time(Task::Ping)?;
        let times = (0..self.count).map(|_| time(self.task)).collect::<Result<Vec<_>>>()?;
        Ok(times.iter().try_for_each(|time| writeln!(io::stdout(), "{}", time.as_nanos()))?)
    }

    /// The proxy's address, and the request that opens a tunnel to the server.
    fn tunnel(&self) -> Result<(String, Option<String>)> {
        let url = std::env::var("HTTP_PROXY")?;
        let (login, proxy) =
            url.strip_prefix("http://").and_then(|rest| rest.rsplit_once('@')).ok_or("HTTP_PROXY has no login")?;
        let login = STANDARD.encode(Vec::from_iter(percent_encoding::percent_decode_str(login)));
        let server = &self.server;
        let request =
            format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\nProxy-Authorization: Basic {login}\r\n\r\n");
        Ok((proxy.into(), Some(request)))
    }
}

fn converse(task: Task, address: SocketAddr, tunnel: Option<&str>, buffer: &mut [u8]) -> Result<()> {
    let mut stream = prepare(TcpStream::connect(address)?)?;
    if let Some(request) = tunnel {
        stream.write_all(request.as_bytes())?;
        // The server speaks second, so nothing follows the proxy's answer yet.
        let mut lines = BufReader::new(&stream).lines().map_while(io::Result::ok).take_while(|line| !line.is_empty());
        let status = lines.next().unwrap_or_default();
        lines.for_each(drop);
        if !status.starts_with("HTTP/1.1 200") {
            return Err(format!("the proxy answered `{status}`").into());
        }
    }
    stream.write_all(&[task as u8])?;
    match task {
        Task::Ping => {}
        Task::Download => receive_bulk(&mut stream, buffer)?,
        Task::Upload => send_bulk(&mut stream, buffer)?,
    }
    let mut last = [u8::MAX];
    stream.read_exact(&mut last)?;
    if last == [task as u8] { Ok(()) } else { Err("the server's last byte is wrong".into()) }
}
