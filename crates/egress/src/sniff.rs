//! Tells from a client's first bytes whether it speaks TLS, HTTP or something else. It only chooses the parser.

use std::io;
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::relay::finish;
use crate::state::{PATIENCE, Stop, in_time};

/// How far into a stream the end of a request line is looked for.
const MAX_LINE: usize = 16 << 10;

const MAX_HELLO: usize = 64 << 10;

/// How long the start of a method is held back for the rest of it.
pub const HESITATION: Duration = Duration::from_millis(250);

const METHODS: [&str; 8] = ["GET /", "HEAD /", "POST /", "PUT /", "PATCH /", "DELETE /", "OPTIONS /", "PRI * HTTP/2"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http1,
    Http2,
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Guess {
    Is(Protocol),
    /// It begins as TLS or a usual request does.
    Likely,
    /// It may yet turn out to be a request that a lenient server would take.
    Unlikely,
}

/// How a record of TLS starts that a server may take first: a handshake, an alert, or a change of cipher.
const RECORDS: [&[Option<u8>]; 3] =
    [&[Some(22), Some(3)], &[Some(21), Some(3), None, Some(0), Some(2)], &[Some(20), Some(3), None, Some(0), Some(1)]];

pub fn guess(seen: &[u8]) -> Guess {
    let text = seen.trim_ascii_start();
    let end = memchr::memchr(b'\n', text);
    let line = &text[..end.unwrap_or(text.len())];
    let words = || line.split(|byte| byte.is_ascii_whitespace() || *byte == 0x0b).filter(|word| !word.is_empty());
    let has_method = words()
        .next()
        .unwrap_or_default()
        .iter()
        .take(32)
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    let is_version = |word: &[u8]| word.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"HTTP/"));
    let is_usual = METHODS.iter().any(|method| line.starts_with(method.as_bytes()));
    let record =
        RECORDS.iter().find(|record| record.iter().zip(seen).all(|(wanted, byte)| wanted.is_none_or(|it| it == *byte)));
    match record {
        Some(record) if seen.len() >= record.len() => Guess::Is(Protocol::Tls),
        Some(_) => Guess::Likely,
        _ if seen.starts_with(METHODS[7].as_bytes()) => Guess::Is(Protocol::Http2),
        _ if METHODS.iter().any(|method| method.as_bytes().starts_with(seen)) => Guess::Likely,
        _ if !has_method => Guess::Is(Protocol::Other),
        _ if words().skip(2).any(is_version) || (is_usual && seen.len() > MAX_LINE) => Guess::Is(Protocol::Http1),
        _ if end.is_some() || seen.len() > MAX_LINE => Guess::Is(Protocol::Other),
        _ if is_usual => Guess::Likely,
        _ => Guess::Unlikely,
    }
}

/// Whether these are the settings with which a server of HTTP/2 begins. They are for hyper to read.
fn is_settings(start: &[u8]) -> bool {
    matches!(start, [0, 0, _, 4, 0, 0, 0, 0, 0])
}

/// Gives the protocol, and what the client has sent that has not been passed on.
///
/// With a `server`, which may speak first, bytes pass both ways meanwhile, but never a whole request line or TLS record.
pub async fn protocol(
    client: &mut TcpStream,
    mut server: Option<&mut TcpStream>,
) -> io::Result<Result<(Protocol, Vec<u8>), Stop>> {
    let (mut seen, mut passed, mut said) = (Vec::with_capacity(4096), 0, Vec::new());
    let mut server_speaks = server.is_some();
    loop {
        let hear_server = async {
            match server.as_deref_mut() {
                Some(server) => {
                    let mut start = [0; 9];
                    let count = server.peek(&mut start).await?;
                    if is_settings(&start[..count]) {
                        std::future::pending().await
                    } else {
                        server.read_buf(&mut said).await
                    }
                }
                None => Ok(0),
            }
        };
        let passes = tokio::select! {
            read = client.read_buf(&mut seen) => match (read?, guess(&seen)) {
                (0, _) | (_, Guess::Is(Protocol::Other)) => return Ok(Ok((Protocol::Other, seen.split_off(passed)))),
                (_, Guess::Is(protocol)) if passed == 0 => return Ok(Ok((protocol, seen))),
                (_, Guess::Is(_)) => return Ok(Err(Stop::denied("malformed", "its first line or record came in pieces"))),
                (_, guess) => guess == Guess::Unlikely,
            },
            read = hear_server, if server_speaks => {
                server_speaks = read? > 0;
                client.write_all(&said).await?;
                said = Vec::with_capacity(4096);
                if !server_speaks {
                    finish(client)?;
                }
                false
            }
            () = tokio::time::sleep(HESITATION), if seen.len() > passed => true,
        };
        if let Some(server) = server.as_deref_mut().filter(|_| passes) {
            server.write_all(&seen[std::mem::replace(&mut passed, seen.len())..]).await?;
        }
    }
}

pub struct Hello {
    pub name: Option<String>,
    pub protocols: Vec<Vec<u8>>,
}

/// Reads on, into `seen`, until that has a whole ClientHello.
pub async fn hello(client: &mut TcpStream, seen: &mut Vec<u8>) -> io::Result<Hello> {
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    in_time(PATIENCE, async {
        loop {
            if fed == seen.len() && (fed > MAX_HELLO || client.read_buf(seen).await? == 0) {
                return Err(io::Error::other("it is cut short, or longer than 64 KiB"));
            }
            fed += acceptor.read_tls(&mut &seen[fed..])?;
            if let Some(accepted) = acceptor.accept().map_err(|(cause, _)| io::Error::other(cause))? {
                let hello = accepted.client_hello();
                let protocols = hello.alpn().into_iter().flatten().map(Vec::from).collect();
                return Ok(Hello { name: hello.server_name().map(Into::into), protocols });
            }
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_server_might_take_for_a_request_goes_to_the_parser() {
        let cases: [(Guess, &[&[u8]]); 6] = [
            (
                Guess::Is(Protocol::Http1),
                &[
                    b"\r\n\r\nGET / HTTP/1.1\r\n",
                    b"get\t/\thttp/1.0\n",
                    b"PROPFIND /a HTTP/",
                    b"GET http://a/ HTTP/1.1",
                ],
            ),
            (Guess::Is(Protocol::Http2), &[b"PRI * HTTP/2.0\r\n"]),
            (Guess::Is(Protocol::Tls), &[b"\x16\x03\x01", b"\x15\x03\x03\0\x02"]),
            (
                Guess::Is(Protocol::Other),
                &[
                    b"SSH-2.0-x\r\n",
                    b"\0\0\0\x08\x04\xd2",
                    b"*1\r\n$4\r\nPING\r\n",
                    b"GET /key\r\n",
                    b"<14>x: \"GET /a HTTP/1.1\"\n",
                    b"{\"uses\": \"a HTTP/2\"}",
                    b"\x14\x03abc",
                    b"EHLO a\r\n",
                ],
            ),
            (Guess::Likely, &[b"GE", b"GET /a", b"PRI * HTTP/", b"\x16"]),
            (Guess::Unlikely, &[b"ping", b"\r\n", b"PROPFIND /a"]),
        ];
        for (expected, starts) in cases {
            starts.iter().for_each(|start| assert_eq!(guess(start), expected, "{}", start.escape_ascii()));
        }
    }
}
