//! Sockets, tokens, sites, TLS, sizes and rates.

use std::os::unix::fs::PermissionsExt;

use sandtree_testkit::{Sleeper, has_programs};
use serde_json::json;

use crate::scene::{Gateway, each, project, token};

#[test]
fn by_default_it_is_a_private_socket_that_no_sandbox_sees() {
    let fixture = project();
    let gateway = Gateway::of(&fixture, &["serve"]);
    let (socket, operator) = (gateway.url.strip_prefix("unix://").unwrap(), gateway.with(&[]));
    assert_eq!(std::fs::metadata(socket).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(operator.get("/whoami").ok()["operator"], true);
    fixture.host(&format!("test -S {socket}")).ok();
    assert_eq!(operator.job(json!({})).root().sh(&format!("test ! -e {socket} && pwd")), "/workspace\n");
    gateway.with(&["Authorization: Bearer st_wrong"]).get("/whoami").refuses(401, "unauthorized");
    fixture.sandtree(&["serve", "--listen=0"]).refuses("gateway_running");
}

#[test]
fn tcp_always_wants_a_token_which_is_stored_hashed() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    gateway.with(&[]).get("/jobs").refuses(401, "unauthorized");
    assert_eq!(gateway.with(&[]).get("/health").ok(), json!({ "status": "ok" }));
    let secret = token(&fixture, &["ann"]);
    assert_eq!(gateway.with(&[&format!("Authorization: bearer {secret}")]).get("/whoami").ok()["name"], "ann");
    for wrong in ["Bearer ".into(), format!("Basic {secret}"), format!("Bearer {secret}0")] {
        gateway.with(&[&format!("Authorization: {wrong}")]).get("/whoami").refuses(401, "unauthorized");
    }
    fixture.host(&format!("grep -rq ann $SANDTREE_HOME && ! grep -rq {} $SANDTREE_HOME", &secret[3..])).ok();
    fixture.sandtree(&["token", "create", "ann"]).refuses("token_exists");
    assert_eq!(fixture.sandtree(&["token", "ls", "--json"]).ok().json()[0]["max_jobs"], 100);
}

#[test]
fn revoking_a_token_ends_its_calls_and_keeps_its_jobs() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let gateway = Gateway::start(&fixture, &[]);
    let job = gateway.client(&["ann"]).job(json!({}));
    let lines =
        job.root().stream("POST", "/exec", &json!({ "command": sleeper.to_string(), "stream": true }).to_string());
    sleeper.wait_for(1);
    fixture.sandtree(&["token", "revoke", "ann"]).ok();
    job.get("").refuses(401, "unauthorized");
    assert_eq!(lines.last().unwrap()["error"]["code"], "unauthorized");
    sleeper.wait_for(0);
    assert_eq!(gateway.client(&["ann"]).get(&format!("/jobs/{}", job.name())).ok()["state"], "running");
    fixture.sandtree(&["token", "revoke", "bob"]).refuses("token_not_found");
}

#[test]
fn other_hosts_and_origins_are_refused_even_with_a_token() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &["--host=Gate.example"]);
    let ann = gateway.client(&["ann"]);
    for host in ["localhost:80", "127.0.0.1:1", "[::1]:1", "gate.EXAMPLE"] {
        ann.and(&format!("Host: {host}")).and(&format!("Origin: http://{host}")).get("/jobs").ok();
    }
    for (host, path) in
        [("other.example", "/jobs"), ("localhost.other.example", "/health"), ("a@localhost", "/nothing")]
    {
        ann.and(&format!("Host: {host}")).get(path).refuses(403, "host_refused");
    }
    for origin in ["http://other.example", "null", "http://localhost:1"] {
        ann.and(&format!("Origin: {origin}")).post("/jobs", json!({})).refuses(403, "origin_refused");
    }
    assert_eq!(ann.get("/jobs").ok()["jobs"], json!([]));
}

#[test]
fn beyond_the_loopback_it_needs_tls() {
    let fixture = project();
    fixture.sandtree(&["serve", "--listen=0.0.0.0:0"]).refuses("tls_needed");
    fixture.sandtree(&["serve", "--listen=0", "--tls-cert=a", "--tls-key=a"]).refuses("tls_invalid");
    if !has_programs(&["openssl", "curl"]) {
        return;
    }
    let subject = "-subj /CN=gate -addext subjectAltName=IP:127.0.0.1";
    fixture.host(&format!("openssl req -x509 -newkey ed25519 -nodes {subject} -keyout ../key -out ../cert")).ok();
    let gateway = Gateway::start(&fixture, &["--tls-cert=../cert", "--tls-key=../key"]);
    let curl = format!("curl -sf -o /dev/null -w '%{{http_version}}' -H 'X-API-Key: {}'", token(&fixture, &["ann"]));
    fixture.host(&format!("{curl} --cacert ../cert {}/v1/whoami", gateway.url)).ok().prints("2");
    fixture.host(&format!("{curl} --cacert ../cert --http1.1 {}/v1/whoami", gateway.url)).ok().prints("1.1");
    fixture.host(&format!("{curl} {}/v1/whoami", gateway.url.replace("https", "http"))).fails();
}

#[test]
fn what_is_too_large_is_refused_before_it_is_sent() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &["--max-upload=1M"]);
    let (ann, too_large) = (gateway.client(&["ann"]), "request_too_large");
    ann.and("Content-Length: 5000000").send("POST", "/jobs", "").refuses(413, too_large);
    let root = ann.job(json!({})).root();
    root.and("Content-Length: 1048577").send("PUT", "/file?path=a", "").refuses(413, too_large);
    let chunked = format!("100000\r\n{}\r\n1\r\nx\r\n0\r\n\r\n", "x".repeat(1 << 20));
    root.and("Transfer-Encoding: chunked").send("PUT", "/file?path=a", chunked).refuses(413, too_large);
    assert_eq!(root.get("/file?path=a").has(200).body, fixture.read("a"));
    assert_eq!(root.send("PUT", "/file?path=a", vec![b'x'; 1 << 20]).ok()["size"], 1 << 20);
}

#[test]
fn a_principal_over_its_rate_is_told_so_and_others_are_not() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let (ann, operator) = (gateway.client(&["ann", "--max-rate=1"]), gateway.client(&["op", "--operator"]));
    let refused = (0..200).map(|_| ann.get("/whoami")).find(|answer| answer.status != 200).unwrap();
    assert!(refused.headers.contains(&"retry-after: 1".into()));
    refused.refuses(429, "too_many_requests");
    let metrics = operator.get("/metrics").has(200).body;
    assert!(metrics.contains("sandtree_requests_total{route=\"whoami\",status=\"429\"} 1\n"), "{metrics}");
    sandtree_testkit::eventually("it is served again", || ann.get("/whoami").status == 200);
}

#[test]
fn bad_requests_get_errors_that_say_why() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let ann = gateway.client(&["ann"]);
    ann.get("/nothing").refuses(404, "route_not_found");
    ann.delete("/jobs").refuses(405, "method_not_allowed");
    for body in ["{", "[]", r#"{"tll": 1}"#, r#"{"ttl": 0}"#, r#"{"ttl": -1}"#, r#"{"labels": {"sandtree.job": "x"}}"#]
    {
        ann.send("POST", "/jobs", body).refuses(400, "usage");
    }
    let made = ["", "\u{feff}{}\r\n"].map(|body| ann.send("POST", "/jobs", body).ok());
    assert_eq!(each(&made, "project"), "project project");
    let root = ann.job(json!({})).root();
    for (key, value) in
        [("command", json!([])), ("timeout", json!(1e30)), ("env", json!({"A=": ""})), ("cwd", json!("\0"))]
    {
        let mut asked = json!({ "command": "true" });
        asked[key] = value;
        root.post("/exec", asked).refuses(400, "usage");
    }
}

#[test]
fn a_connection_outlasts_an_answer_that_did_not_need_the_body() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let mut connection = gateway.with(&[]).begin("POST", "/jobs", &vec![b' '; 500_000]);
    let is_closed = connection.answer().unwrap().has(401).headers.contains(&"connection: close".into());
    assert!(is_closed || connection.send("GET /v1/health", &[], b"").and_then(|()| connection.answer()).is_ok());
    let unsent = gateway.with(&["Content-Length: 2"]).send("POST", "/jobs", "").has(401);
    assert!(unsent.headers.contains(&"connection: close".into()));
}
