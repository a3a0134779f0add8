//! A package registry on the host's loopback, which serves the files of a folder while the caches are warmed.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use sandtree_testkit::Fixture;

/// Lets a client keep an answer for good. A cache counts from the date, and needs one.
const FRESH: &str = "Date: Wed, 01 Jan 2025 00:00:00 GMT\r\nCache-Control: max-age=2000000000";

pub struct Registry {
    pub folder: PathBuf,
    address: SocketAddr,
}

impl Registry {
    pub fn start(fixture: &Fixture) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self { folder: fixture.root.join("registry"), address: listener.local_addr().unwrap() };
        let folder = registry.folder.clone();
        std::fs::create_dir(&folder).unwrap();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = answer(&client, &folder)));
        registry
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

fn answer(mut client: &TcpStream, folder: &Path) -> Option<()> {
    let head: Vec<String> =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (method, rest) = head.first()?.split_once(" /")?;
    let file = folder.join(rest.split([' ', '?']).next()?);
    let (file, kind) = if file.is_dir() { (file.join("index.html"), "text/html") } else { (file, "application/json") };
    let (status, body) = std::fs::read(file).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let headers = format!("Content-Type: {kind}\r\nContent-Length: {}\r\n{FRESH}", body.len());
    write!(client, "HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n").ok()?;
    client.write_all(if method == "HEAD" { &[] } else { &body }).ok()
}
