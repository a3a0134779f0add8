//! An HTTP/1.1 client that sends just what it is given, on one connection, and can read an answer as it comes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::Value;

/// It only keeps a broken test from hanging.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(180));

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

pub struct Connection {
    socket: BufReader<Box<dyn Socket>>,
    /// What is left of the body, or of its chunk.
    left: u64,
    has_more_chunks: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: u16,
    /// In lower case but for the value of `location`, and without `date`.
    pub headers: Vec<String>,
    /// Bytes that are not UTF-8 are replaced.
    pub body: String,
}

impl Connection {
    /// `url` is `http://IP:PORT` or `unix://PATH`.
    pub fn open(url: &str) -> io::Result<Self> {
        let socket: Box<dyn Socket> = match url.strip_prefix("unix://") {
            Some(path) => {
                Box::new(UnixStream::connect(path).and_then(|it| it.set_read_timeout(PATIENCE).map(|()| it))?)
            }
            None => {
                let socket = TcpStream::connect(url.trim_start_matches("http://"))?;
                socket.set_read_timeout(PATIENCE).and_then(|()| socket.set_nodelay(true))?;
                Box::new(socket)
            }
        };
        Ok(Self { socket: BufReader::new(socket), left: 0, has_more_chunks: false })
    }

    /// `line` is a method and a path. Host and Content-Length are added where `headers` lacks them.
    pub fn send(&mut self, line: &str, headers: &[String], body: &[u8]) -> io::Result<()> {
        let usual = ["Host: localhost".into(), format!("Content-Length: {}", body.len())];
        let name = |line: &str| line.split(':').next().map(|it| it.replace("Transfer-Encoding", "Content-Length"));
        let is_missing = |own: &&String| !headers.iter().any(|given| name(given) == name(own));
        let head =
            String::from_iter(headers.iter().chain(usual.iter().filter(is_missing)).map(|it| format!("{it}\r\n")));
        self.socket.get_mut().write_all(&[format!("{line} HTTP/1.1\r\n{head}\r\n").as_bytes(), body].concat())
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.socket.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(line.strip_prefix("Location:").map_or_else(|| line.to_lowercase(), |place| format!("location:{place}")))
    }

    /// With no body. That is then read from the connection itself.
    pub fn head(&mut self) -> io::Result<Answer> {
        let status = self.line()?.split(' ').nth(1).unwrap_or_default().parse().map_err(io::Error::other)?;
        let lines = std::iter::from_fn(|| Some(self.line()).filter(|line| !line.as_ref().is_ok_and(String::is_empty)));
        let mut headers = lines.collect::<io::Result<Vec<_>>>()?;
        headers.retain(|line| !line.starts_with("date:"));
        self.left = headers.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
        self.has_more_chunks = headers.contains(&"transfer-encoding: chunked".into());
        Ok(Answer { status, headers, body: String::new() })
    }

    pub fn answer(&mut self) -> io::Result<Answer> {
        let (head, mut body) = (self.head()?, Vec::new());
        self.read_to_end(&mut body)?;
        Ok(Answer { body: String::from_utf8_lossy(&body).into(), ..head })
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && self.has_more_chunks {
            let size = self.line().and_then(|line| if line.is_empty() { self.line() } else { Ok(line) })?;
            self.left = u64::from_str_radix(&size, 16).map_err(io::Error::other)?;
            self.has_more_chunks = self.left > 0 || !self.line()?.is_empty();
        }
        let count = (&mut self.socket).take(self.left).read(buffer)?;
        self.left -= count as u64;
        if count == 0 && self.left > 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
    }
}

impl Answer {
    #[track_caller]
    pub fn has(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// The JSON of an answer that went well.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!([200, 201].contains(&self.status), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    /// The same, for JSON Lines.
    #[track_caller]
    pub fn lines(self) -> Vec<Value> {
        self.has(200).body.lines().filter(|it| !it.is_empty()).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Gives the whole answer.
    #[track_caller]
    pub fn refuses(self, status: u16, code: &str) -> Value {
        let told: Value = serde_json::from_str(&self.body).unwrap_or_default();
        assert!(self.status == status && told["error"]["code"] == code && told["error"]["hint"] != "", "{self:?}");
        told
    }
}
