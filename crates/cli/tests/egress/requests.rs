//! Rules for HTTP requests and for programs, and what passes through opened TLS.

use sandtree_testkit::fixture;

use crate::scene::Scene;

/// `ask URL METHOD PATH...` prints the status of each.
const ASK: &str = r#"ask() { url=$1; shift; while [ $# != 0 ]; do
    curl -sS --path-as-is -o /dev/null -w '%{http_code} ' -X $1 "$url$2"; shift 2; done; }"#;

#[test]
fn methods_paths_and_queries_are_enforced_in_each_version_and_forwarded_as_sent() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create(
        "[[endpoint]]\nhost = ['api.test:{https}', 'api.test:{https1}', 'api.test:{http}']
        allow = ['GET /repos/**', 'POST /repos/*/issues', 'GET /search?org=ours']\ndeny = '* /repos/secret/**'",
    );
    let passing = "GET /repos/a/%62/./c POST /x/../repos/a/issues GET '/search?q=1&org=our%73'";
    let refused = "POST /repos/a GET /repos/../admin GET /repos/%2e%2e/admin GET /repos/a%2f..%2f..%2fadmin GET /repos//SECRET/x \
        GET '/repos/secret;v=1/x' GET '/search?org=ours&org=theirs' GET /search";
    for url in ["https://api.test:{https}", "https://api.test:{https1}", "http://api.test:{http}"] {
        let asked = scene.exec("s", &format!("{ASK}; ask {url} {passing} {refused}")).ok();
        asked.prints(&("200 ".repeat(3) + &"403 ".repeat(8))).says("=POST /repos/a'");
    }
    scene.exec("s", "curl -fH 'X-HTTP-Method-Override: DELETE' https://api.test:{https}/repos/a").exits(22);
    scene.exec("s", "echo hello | ./tcp api.test {http}").says("this is something else");
    assert_eq!(
        scene.requests(),
        ["GET /repos/a/%62/./c", "POST /x/../repos/a/issues", "GET /search?q=1&org=our%73"].repeat(3)
    );
    let versions = Vec::from_iter(scene.servers.requests().iter().step_by(3).map(|request| request["version"].clone()));
    assert_eq!(versions, ["2.0", "1.1", "1.1"]);
}

#[test]
fn presets_enforce_by_default_and_audit_mode_only_logs() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create(
        "endpoint = ['a.wild.test:{https}=read-only', 'b.wild.test:{https}=read-write', 'c.wild.test:{https}=full',
            { host = 'api.test:{https}', access = 'read-only', audit = true }]",
    );
    let statuses =
        [("a.wild", "200 403 403 "), ("b.wild", "200 200 403 "), ("c.wild", "200 200 200 "), ("api", "200 200 200 ")];
    for (host, expected) in statuses {
        scene
            .exec("s", &format!("{ASK}; ask https://{host}.test:{{https}} GET / PUT / DELETE /"))
            .ok()
            .prints(expected);
    }
    let mut audited = scene.crossings("s");
    audited.retain(|crossing| crossing.starts_with("audited"));
    assert_eq!(audited, ["audited request api.test request_not_allowed"; 2]);
}

#[test]
fn an_endpoint_with_no_port_binds_http_on_the_hosts_other_ports_too() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("allow_host = 'api.test:*'\nendpoint = ['api.test=read-only', 'api.test:{http}=POST /']");
    let script = format!(
        "{ASK}; ask https://api.test:{{https}} GET / POST / GET /?_method=DELETE; ask api.test:{{http}} GET / POST /"
    );
    scene.exec("s", &script).ok().prints("200 403 403 403 200 ");
    scene.exec("s", "echo hi | ./tcp api.test {echo}").ok().prints("banner\nhi\n");
}

#[test]
fn only_the_named_programs_and_those_that_they_start_may_connect() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("[[endpoint]]\nhost = 'allowed.test:*'\nprograms = ['/usr/bin/curl', '/**/xargs']");
    scene.exec("s", "curl -sSv https://allowed.test:{https}/a").ok().says("issuer: CN=fixture-ca");
    scene.exec("s", "echo {echo} | xargs ./tcp allowed.test").ok().prints("banner\n");
    scene.exec("s", "./tcp allowed.test {echo}").fails().says("none of the endpoint's programs");
    scene.exec("s", "cp /usr/bin/curl /tmp && /tmp/curl allowed.test:{http}").fails().says("by /tmp/curl");
    assert_eq!(scene.servers.connections(), ["https", "echo"]);
}

#[test]
fn a_server_that_the_host_does_not_trust_gets_no_request_and_no_key_is_inside() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    // People keep a key beside their authority's certificate.
    scene.host("cat ${SSL_CERT_FILE%pem}key >>$SSL_CERT_FILE; st create s --endpoint 'api.test:*=full'").ok();
    scene.exec("s", "curl -sSv https://api.test:{https}/good").ok().says("issuer: CN=sandtree sandbox");
    scene.exec("s", "curl -sSk https://api.test:{untrusted}/bad").fails().says("TLS with the server failed");
    scene.exec("s", "curl -fsSH 'Host: other.test' https://api.test:{https}/fronted").exits(22);
    scene.exec("s", "grep -q CERTIFICATE $SSL_CERT_FILE && ! grep -r 'PRIVATE KEY' ${SSL_CERT_FILE%/*}").ok();
    scene.host("st stop s; unset SSL_CERT_FILE; st exec s -- curl -sSk https://api.test:{https}/unknown").fails();
    assert_eq!(scene.requests(), ["GET /good"]);
}

/// Prints the first message, and the echo of its own.
pub const WEB_SOCKET: &str = r#"
import os, socket, ssl, sys
plain = socket.create_connection(("api.test", int(sys.argv[1])))
stream = ssl.create_default_context().wrap_socket(plain, server_hostname="api.test").makefile("rwb")
stream.write(f"""GET /ws HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r
Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\nAuthorization: {os.environ.get("KEY", "none")}\r\n\r\n""".encode())
stream.flush()
assert b" 101 " in stream.readline()
while stream.readline().strip(): pass
print(stream.read(stream.read(2)[1]).decode())
stream.write(b"\x81\x84\0\0\0\0musc")
stream.flush()
print(stream.read(stream.read(2)[1]).decode())
"#;

#[test]
fn streams_large_bodies_and_web_sockets_pass_through_opened_tls() {
    let fixture = fixture!().with_files(&[("ws.py", WEB_SOCKET)]);
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("endpoint = 'api.test:*=full'");
    for url in ["https://api.test:{https}", "https://api.test:{https1}"] {
        // The second line is sent only once the first has been read.
        let script = format!(
            "curl -sSN {url}/stream | {{ read first; echo $first; curl -sS {url}/release; cat; }}
            curl -sS '{url}/big?bytes=3000000' | tee /tmp/big | curl -sST - {url}/size >/tmp/said
            echo 3000000 $(sha256sum </tmp/big | cut -d' ' -f1) | cmp - /tmp/said"
        );
        scene.exec("s", &script).ok().prints("first\nreleased\nsecond\n");
    }
    scene.exec("s", "python3 ws.py {https1}").ok().prints("none\nmusc\n");
}
