//! Odd clients and servers see through sandtree what they see without it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use sandtree_testkit::fixture;

use crate::scene::Scene;

/// Listens in plain and with a certificate that signs itself, prints both ports, and ends with its input.
const SERVER: &str = r#"
import socket, ssl, struct, sys, threading
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("../self.pem", "../self.key")
cancelled = threading.Semaphore(0)
def answer(client, is_secure):
    with tls.wrap_socket(client, server_side=True) if is_secure else client as client:
        head = client.recv(65536)
        if b" /reset " in head:
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\npartial")
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif b" /silent " in head:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\nfirst")
            try: client.recv(1)
            finally: cancelled.release()
        elif b" /cancelled " in head:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n%r\n" % cancelled.acquire(timeout=60))
        elif b" /early " in head:
            client.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            while client.recv(65536): pass
        else:
            client.sendall(b"HTTP/1.1 200 OK\r\nX-A : a\r\n b\r\nConnection: close\r\n\r\nwhole\n")
def serve(listener, is_secure):
    while True: threading.Thread(target=answer, args=(listener.accept()[0], is_secure), daemon=True).start()
threading.excepthook = lambda _: None
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
for is_secure, listener in enumerate(listeners): threading.Thread(target=serve, args=(listener, is_secure), daemon=True).start()
print(*(listener.getsockname()[1] for listener in listeners), flush=True)
sys.stdin.read()
"#;

#[test]
fn resets_cancels_early_answers_and_old_servers_come_through() {
    let fixture = fixture!().with_files(&[("../server.py", SERVER)]);
    let Some(scene) = Scene::new(&fixture) else { return };
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=odd -keyout ../self.key \
        -out ../self.pem -addext subjectAltName=DNS:api.test -addext basicConstraints=CA:TRUE; cat ../self.pem >>$SSL_CERT_FILE";
    scene.host(certify).ok();
    let mut command = fixture.command("python3");
    let mut server = command.arg("../server.py").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (plain, secure) = line.split_once(' ').unwrap();
    scene.create("allow_host = 'allowed.test:*'\nendpoint = ['api.test:*=full', 'other.test:*=full']");
    for url in [
        format!("http://allowed.test:{plain}"),
        format!("http://api.test:{plain}"),
        format!("https://api.test:{secure}"),
    ] {
        scene.exec("s", &format!("curl -sS {url}/")).ok().prints("whole\n");
        scene.exec("s", &format!("curl -sS {url}/reset")).fails();
        let cancel = format!("curl -sSN {url}/silent >/dev/full; curl -sS {url}/cancelled");
        scene.exec("s", &cancel).ok().prints("True\n");
        let upload = format!(
            "head -c 3000000 /dev/zero >/tmp/big; curl -sST /tmp/big -H Expect: -w '%{{http_code}}' {url}/early"
        );
        scene.exec("s", &upload).prints("413");
    }
    scene.exec("s", &format!("curl -sSk https://other.test:{secure}/")).fails().says("TLS with the server failed");
    drop(server.stdin.take());
    server.wait().unwrap();
}

#[test]
fn to_a_host_with_no_rules_bytes_pass_as_they_were_sent_and_each_request_is_still_checked() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("allow_host = 'allowed.test:*'");
    let inner = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n";
    let sized = format!(
        "POST /?q={{\"a\":`<`}} HTTP/1.1\r\nhOsT: allowed.test\r\nContent-Length: {}\r\n\r\n{inner}",
        inner.len()
    );
    let chunked = format!(
        "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x};a\r\n{inner}\r\n0\r\nSum: 1\r\n\r\n",
        inner.len()
    );
    let upgrade = "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
    let others = ["{\"a\": \"b HTTP/2\"}\n", "<14>x: \"GET /a HTTP/1.1\" 200\n", "GET /key\r\n", "\x14\x03binary"];
    let echo = |sent: &str| {
        fixture.write("sent", sent);
        scene.exec("s", "./tcp allowed.test {echo} <sent").stdout()
    };
    for sent in others.into_iter().chain([&*format!("{sized}{chunked}{upgrade}{sized}{upgrade}\u{81}\0frame")]) {
        assert_eq!(echo(sent), format!("banner\n{sent}"));
    }
    let both = "POST / HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n";
    for before in [&sized[..], &chunked, upgrade, both] {
        let answer = echo(&format!("{before}{inner}"));
        assert!(answer.contains("403 Forbidden") && !answer.contains(&format!("{before}{inner}")), "{answer}");
    }
    assert!(!echo("GET / HTTP/1.1\r\nUpgrade: h2c\r\n\r\n").contains("h2c"));
}
