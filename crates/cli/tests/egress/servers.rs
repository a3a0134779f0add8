//! The hosts that a test's sandboxes talk to: one Node process on loopback, which records all that reaches it.
//!
//! `servers.js` lists the HTTP routes. Keys, records and served files are in the fixture's root, which no sandbox sees.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sandtree_testkit::{Fixture, Outcome, Run, has_programs};
use serde_json::Value;

/// The flag that sends every name under `.test` to the servers.
pub const RESOLVE: [&str; 2] = ["--resolve", "*.test=127.0.0.1"];

const NAMES: &str = "DNS:allowed.test,DNS:other.test,DNS:api.test,DNS:*.wild.test,DNS:registry.test";

pub struct Servers<'a> {
    /// HTTP/2 and HTTP/1.1 over TLS.
    pub https: u16,
    /// Only HTTP/1.1 over TLS.
    pub https1: u16,
    pub http: u16,
    /// Sends `banner\n`, then all that it gets, and ends its half after the client has.
    pub echo: u16,
    /// As `https1`, with the right names in a certificate that signs itself.
    pub untrusted: u16,
    /// As `http`, on `::1`, where the machine has that address.
    pub http6: Option<u16>,
    /// Takes CONNECT for any name, but only for the ports above, and answers 403 for others.
    pub proxy: u16,
    /// The certificate of the authority behind `https` and `https1`, as PEM.
    pub ca: PathBuf,
    /// Served as `/files/`.
    pub files: PathBuf,
    /// Holds the bare repositories that are served as `/git/NAME`.
    pub git: PathBuf,
    fixture: &'a Fixture,
    folder: PathBuf,
    node: Child,
}

impl<'a> Servers<'a> {
    /// With `None` the test is left out and must return.
    #[track_caller]
    pub fn start(fixture: &'a Fixture) -> Option<Self> {
        if !has_programs(&["node", "openssl"]) {
            return None;
        }
        let folder = fixture.root.join("servers");
        let (ca, files, git) = (folder.join("ca.pem"), folder.join("files"), folder.join("git"));
        [&files, &git].iter().for_each(|served| fs::create_dir_all(served).unwrap());
        make_certificates(fixture, &folder);
        fs::write(folder.join("servers.js"), include_str!("servers.js")).unwrap();

        let mut command = fixture.command("node");
        command.arg("servers.js").current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut node = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(node.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let ports: Value = serde_json::from_str(&line).unwrap();
        let port = |name: &str| ports[name].as_u64().map(|port| u16::try_from(port).unwrap());
        let [https, https1, http, echo, untrusted, proxy] =
            ["https", "https1", "http", "echo", "untrusted", "proxy"].map(|name| port(name).unwrap());
        let http6 = port("http6");
        Some(Self { https, https1, http, echo, untrusted, http6, proxy, ca, files, git, fixture, folder, node })
    }

    /// The binary on a host that trusts `ca` and no other authority.
    pub fn command(&self) -> Command {
        let mut command = self.fixture.command(&self.fixture.binary);
        command.env("SSL_CERT_FILE", &self.ca);
        command
    }

    pub fn sandtree(&self, arguments: &[&str]) -> Outcome {
        self.command().args(arguments).outcome()
    }

    /// `run --rm` of a script with [`RESOLVE`] and these flags, for a test to add variables to.
    pub fn run(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.command();
        command.args(["run", "--rm"]).args(RESOLVE).args(flags).args(["--", "sh", "-c", script]);
        command
    }

    /// Runs [`Self::run`] to its end.
    pub fn inside(&self, flags: &[&str], script: &str) -> Outcome {
        self.run(flags, script).outcome()
    }

    /// Each request so far, in order: `listener`, `method`, `url` as sent, `version` ("1.1" or "2.0"), `sni` (or null),
    /// `headers` by lower-case name, and `raw_headers` as sent. A CONNECT to `proxy` has its target as `url`.
    pub fn requests(&self) -> Vec<Value> {
        self.records("requests.jsonl")
    }

    /// The `listener` of each TCP connection so far, in order.
    pub fn connections(&self) -> Vec<String> {
        self.records("connections.jsonl").iter().map(|record| record["listener"].as_str().unwrap().into()).collect()
    }

    fn records(&self, file: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.join(file)).unwrap_or_default();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Drop for Servers<'_> {
    fn drop(&mut self) {
        let _ = self.node.kill();
        let _ = self.node.wait();
    }
}

fn make_certificates(fixture: &Fixture, folder: &Path) {
    let make = |name: &str, more: &str| {
        // With no configuration, each has just the extensions that are named here.
        let common = "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let words = format!("{common} -subj /CN=fixture-{name} -keyout {name}.key -out {name}.pem {more}");
        fixture.command("openssl").args(words.split(' ')).current_dir(folder).outcome().ok();
    };
    let server = format!("-addext subjectAltName={NAMES} -addext extendedKeyUsage=serverAuth");
    make("ca", "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign");
    make("leaf", &format!("{server} -CA ca.pem -CAkey ca.key"));
    make("untrusted", &server);
}

#[test]
fn the_servers_answer_and_record_with_no_sandbox_between() {
    let fixture = sandtree_testkit::fixture!();
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(&["curl"])) else { return };
    let curl = |flags: &str, port: u16, path: &str| {
        let trust = format!("--cacert {} --resolve api.test:{port}:127.0.0.1", servers.ca.display());
        fixture.host(&format!("curl -sS {trust} {flags} 'https://api.test:{port}{path}'"))
    };
    curl("", servers.https, "/a/../b?c").ok().prints("ok GET /b?c HTTP/2.0\n");
    curl("-L", servers.https1, "/redirect?to=/there&key=1").ok().prints("ok GET /there?to=/there&key=1 HTTP/1.1\n");
    curl("", servers.untrusted, "/").exits(60);
    let proxy = format!("--proxy 127.0.0.1:{}", servers.proxy);
    assert_eq!(curl(&format!("{proxy} --compressed"), servers.https, "/echo-gzip").ok().json()["url"], "/echo-gzip");
    assert_eq!(servers.connections(), ["https", "https1", "untrusted", "proxy", "https"]);
    let requests = servers.requests();
    assert_eq!([&requests[0]["sni"], &requests[3]["method"]], ["api.test", "CONNECT"]);
}
