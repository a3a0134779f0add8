//! Malformed, slow and oversized traffic, beside a connection that must not notice.

use sandtree_testkit::fixture;

use crate::scene::Scene;

const CLIENT: &str = r#"
import random, resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
def dial(port, sent=b"", host="api.test"):
    server = socket.create_connection((host, port))
    try: server.sendall(sent)
    except OSError: pass
    return server
def answer(server):
    try: return server.recv(12)
    except OSError: return b""
calm = dial({echo}, host="allowed.test")
assert answer(calm) == b"banner\n"
slow = [dial({http}, b"GET / HTTP/1.1\r\nHost: api"), dial({https}, b"\x16\x03\x01\x02\x00\x01"), dial({https})]
print(answer(dial({http}, b"GET / HTTP/1.1\r\nX: " + b"x" * 200_000 + b"\r\n\r\n")))
print(answer(dial({http}, b"GET /\x01 HTTP/1.1\r\n\r\n")))
print(answer(dial({http}, b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nxx")))
print(answer(dial({http}, b"CONNECT api.test:1 HTTP/1.1\r\n\r\n")))
random.seed(1)
resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for _ in range(50):
    assert answer(dial({https}, b"\x16\x03\x01\x00\x40\x01\x00\x00\x3c" + random.randbytes(60))) == b""
    resolver.sendto(b"\0\1\1\0\0\1" + bytes(6) + random.randbytes(random.randrange(40)), ("198.18.0.53", 53))
crowd = [dial({echo}, host="allowed.test") for _ in range(1030)]
print(1000 < sum(answer(server) == b"banner\n" for server in crowd) < 1024)
for server in crowd: server.close()
print([answer(server) for server in slow])
calm.sendall(b"still")
print(answer(calm), answer(dial({http}, b"GET /last HTTP/1.1\r\nHost: api.test\r\n\r\n")))
"#;

#[test]
fn bad_traffic_is_cut_off_and_harms_no_other_connection() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    fixture.write("client.py", scene.fill(CLIENT));
    scene.create("allow_host = 'allowed.test:{echo}'\nendpoint = 'api.test:*=full'");
    let expected = "b'HTTP/1.1 431'\nb'HTTP/1.1 400'\nb'HTTP/1.1 400'\nb'HTTP/1.1 403'\nTrue\n[b'', b'', b'']\nb'still' b'HTTP/1.1 200'\n";
    scene.exec("s", "python3 client.py").ok().prints(expected);
    assert_eq!(scene.requests(), ["GET /last"]);
    let crossings = scene.crossings("s");
    for reason in ["bad_request", "malformed", "too_many"] {
        assert!(crossings.iter().any(|crossing| crossing.ends_with(reason)), "{reason}");
    }
}
