//! A loopback server in front of a registry, which misbehaves as a test tells it to. It ends with its process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sandtree_testkit::registry::Registry;

pub enum Act {
    Pass,
    /// With a status, headers that each end in CRLF, and a body.
    Answer(u16, String, String),
    /// Passes, and hangs up this many bytes before the end.
    Cut(usize),
    /// Passes all but this many bytes, and then says nothing until the client leaves.
    Stall(usize),
}

pub struct Front {
    pub host: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Front {
    /// `decide` sees the head of each request.
    pub fn new(registry: &Registry, mut decide: impl FnMut(&str) -> Act + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let front = Self { host: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let (behind, requests) = (registry.host.clone(), front.requests.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let head = read_head(&client);
                requests.lock().unwrap().push(head.clone());
                let (act, behind) = (decide(&head), behind.clone());
                std::thread::spawn(move || serve(client, &head, act, &behind));
            }
        });
        front
    }

    /// How many requests had `text` in their head.
    pub fn count(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|head| head.contains(text)).count()
    }
}

/// Starts a proxy that plays `host` itself, in TLS. Returns its URL, and the certificate in DER.
#[expect(deprecated, reason = "with one provider built in, there is none to choose")]
pub fn proxy(registry: &Registry, host: &'static str) -> (String, Vec<u8>) {
    let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
    let (config, behind) = (Arc::new(config.unwrap()), registry.host.clone());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            assert!(read_head(&client).starts_with(&format!("CONNECT {host}:443 ")));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let mut tunnel = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), client);
            let head = read_head(&mut tunnel);
            if !head.is_empty() {
                let _ = serve(&mut tunnel, &head, Act::Pass, &behind).and_then(|()| tunnel.flush());
            }
        }
    });
    (url, made.cert.der().to_vec())
}

fn read_head(client: impl Read) -> String {
    let lines = BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    lines.map(|line| line + "\r\n").collect()
}

fn serve(mut client: impl Read + Write, head: &str, act: Act, behind: &str) -> std::io::Result<()> {
    let held_back = match &act {
        Act::Answer(status, headers, body) => {
            let length = body.len();
            return write!(
                client,
                "HTTP/1.1 {status} X\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            );
        }
        Act::Pass => 0,
        Act::Cut(bytes) | Act::Stall(bytes) => *bytes,
    };
    let (mut registry, mut answer) = (TcpStream::connect(behind)?, Vec::new());
    registry.write_all(format!("{head}Connection: close\r\n\r\n").as_bytes())?;
    registry.read_to_end(&mut answer)?;
    client.write_all(&answer[..answer.len() - held_back])?;
    if matches!(act, Act::Stall(_)) {
        client.read_to_end(&mut answer)?;
    }
    Ok(())
}
