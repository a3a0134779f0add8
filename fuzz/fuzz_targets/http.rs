//! Plain HTTP requests on their way to the host `a.test`.

#![no_main]

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};

use httparse::{EMPTY_HEADER, Request, Status, parse_chunk_size, parse_headers};
use libfuzzer_sys::fuzz_target;
use memchr::memmem;
use sandtree_egress::Rules;
use sandtree_egress::fuzzing::{Link, carry};
use sandtree_fuzz::network::{block_on, rules, state};
use sandtree_fuzz::parts;
use tokio::net::TcpStream;

static RULES: LazyLock<Arc<Rules>> = LazyLock::new(|| rules("allow_host = ['a.test:80']"));

/// A peer that has said all it will. It is a unix socket, since real connections would use up the machine's ports.
fn peer(says: &[u8]) -> (UnixStream, TcpStream) {
    let (mut peer, ours) = UnixStream::pair().unwrap();
    peer.write_all(says).and_then(|()| peer.shutdown(Shutdown::Write)).unwrap();
    ours.set_nonblocking(true).unwrap();
    (peer, TcpStream::from_std(OwnedFd::from(ours).into()).unwrap())
}

/// What reaches the server.
fn carried(seen: &[u8], rest: &[u8]) -> Vec<u8> {
    let mut server = block_on(async {
        let ((_client, mut from), (server, mut to)) = (peer(rest), peer(b""));
        let link = Link::new(state(&RULES), "a.test".parse().unwrap(), 80);
        // A refusal cannot be written once the server's end has been passed on.
        drop(carry(&link, &mut from, &mut to, seen.into()).await);
        server
    });
    let mut arrived = Vec::new();
    server.read_to_end(&mut arrived).unwrap();
    arrived
}

fn complete<T, E>(parsed: Result<Status<T>, E>) -> Option<T> {
    if let Ok(Status::Complete(found)) = parsed { Some(found) } else { None }
}

fn after_chunks(mut bytes: &[u8]) -> Option<&[u8]> {
    loop {
        let (line, size) = complete(parse_chunk_size(bytes))?;
        bytes = bytes[line..].get(size as usize..)?;
        bytes = &bytes[complete(parse_headers(bytes, &mut [EMPTY_HEADER; 256]))?.0..];
        if size == 0 {
            return Some(bytes);
        }
    }
}

/// Reads a request as a server would that turns each upgrade down, and gives what follows it.
fn serve(bytes: &[u8]) -> Option<&[u8]> {
    let mut headers = [EMPTY_HEADER; 256];
    let mut request = Request::new(&mut headers);
    let body = &bytes[complete(request.parse(bytes))?..];
    let values = |name: &str| {
        let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        Vec::from_iter(named.map(|header| String::from_utf8_lossy(header.value).trim().to_lowercase()))
    };
    for host in values("host") {
        assert_eq!(host.split(':').next().unwrap().trim_end_matches('.'), "a.test");
    }
    assert!(!values("upgrade").concat().contains("h2c"));
    match (&values("content-length")[..], &values("transfer-encoding")[..]) {
        ([], []) => Some(body),
        ([length], []) => body.get(length.parse().unwrap()..),
        ([], [_]) => after_chunks(body),
        _ => panic!("a request has two lengths"),
    }
}

fuzz_target!(|bytes: &[u8]| {
    let [seen, rest] = parts(bytes);
    let (whole, arrived) = ([seen, rest].concat(), carried(seen, rest));
    std::iter::successors(Some(&arrived[..]), |bytes| serve(bytes)).for_each(drop);
    let has = |word: &str| memmem::find(&whole.to_ascii_lowercase(), word.as_bytes()).is_some();
    if !has("upgrade") && !has("connect") {
        assert!(whole.starts_with(&arrived));
        assert_eq!(carried(&whole, b""), arrived);
    }
});
