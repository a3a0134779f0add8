//! Real clients, told nothing about proxies or certificates.
//!
//! Where TLS is inspected, the client sends a secret's placeholder. The value arriving in its place is the proof.

use std::process::Command;

use sandtree_testkit::{Fixture, Outcome, Run, fixture, has_programs, rust_variables};
use serde_json::json;

use crate::servers::Servers;

const VALUE: &str = "the-real-value";
/// `user:` and the value, in Base64.
const BASIC: &str = "Basic dXNlcjp0aGUtcmVhbC12YWx1ZQ==";
const BEARER: &str = "Bearer the-real-value";

/// The flags only shorten the start.
const JAVA: &str = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC Fetch.java";
const NODE: &str = "node fetch.mjs";

/// As `Fetch.java`.
const FETCH: &str = "for (const url of process.argv.slice(2)) {
    const headers = { authorization: `Bearer ${process.env.TOKEN}` };
    const body = fetch(url, { headers }).then((reply) => reply.text());
    process.stdout.write(await body.catch((error) => (console.error(error), 'failed\\n')));
}";

fn with_fetchers() -> Fixture {
    fixture!().with_files(&[("Fetch.java", include_str!("Fetch.java")), ("fetch.mjs", FETCH)])
}

fn assert_reaches_only_the_allowed_port(programs: &[&str], fetch: &str) {
    let fixture = with_fetchers();
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(programs)) else { return };
    let (allowed, other) = (format!("allowed.test:{}", servers.http), format!("allowed.test:{}", servers.https1));
    let script = format!("! env | grep -i _proxy= && {fetch} http://{allowed}/a https://{other}/b");
    servers.inside(&["--allow-host", &allowed], &script).ok().prints("ok GET /a HTTP/1.1\nfailed\n");
    assert_eq!(servers.connections(), ["http"]);
}

#[test]
fn node_reaches_an_allowed_name_and_no_other_port() {
    assert_reaches_only_the_allowed_port(&[], NODE);
}

#[test]
fn java_reaches_an_allowed_name_and_no_other_port() {
    assert_reaches_only_the_allowed_port(&["java", "javac"], JAVA);
}

#[test]
fn a_raw_tcp_client_reaches_an_allowed_name_and_no_other_port() {
    // It waits for the server to speak first, as the clients of many databases do.
    let client = "import socket, sys
link = socket.create_connection(('allowed.test', int(sys.argv[1])))
lines = link.makefile()
print(next(lines), end='')
link.sendall(b'hello\\n')
link.shutdown(socket.SHUT_WR)
print(lines.read(), end='')";
    let fixture = fixture!().with_files(&[("client.py", client)]);
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(&["python3"])) else { return };
    let script = format!("python3 client.py {}", servers.echo);
    let allowing = |port: u16| servers.inside(&["--allow-host", &format!("allowed.test:{port}")], &script);
    allowing(servers.http).fails().prints("");
    assert!(servers.connections().is_empty());
    allowing(servers.echo).ok().prints("banner\nhello\n");
}

/// A script in a sandbox whose variable `TOKEN` is a secret for [`site`].
fn with_secret(servers: &Servers, script: &str) -> Command {
    let mut command = servers.run(&["--secret", &format!("TOKEN@{}", site(servers))], &format!("set -e; {script}"));
    command.env("TOKEN", VALUE);
    command
}

fn site(servers: &Servers) -> String {
    format!("registry.test:{}", servers.https)
}

/// Runs `command`, which must succeed, and must have sent `authorization` for a URL that ends with `end`.
#[track_caller]
fn assert_inspected(servers: &Servers, command: &mut Command, end: &str, authorization: &str) -> Outcome {
    let (outcome, requests) = (command.outcome().ok(), servers.requests());
    let mut sent = requests.iter().filter(|request| request["url"].as_str().unwrap().ends_with(end));
    assert!(sent.any(|request| request["headers"]["authorization"] == authorization), "{requests:#?}\n{outcome}");
    outcome
}

#[test]
fn curl_verifies_an_inspected_host_by_another_authority_than_a_relayed_one() {
    let fixture = fixture!();
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(&["curl"])) else { return };
    let site = site(&servers);
    let is_the_servers_own = |flags: &[&str], trust: &str| {
        let outcome = servers.inside(flags, &format!("curl -sSv {trust} https://{site}/a"));
        outcome.ok().prints("ok GET /a HTTP/2.0\n").stderr().contains("CN=fixture-ca")
    };
    assert!(!is_the_servers_own(&["--endpoint", &format!("{site}=full")], ""));
    fixture.write("ca.crt", fixture.read(&servers.ca));
    assert!(is_the_servers_own(&["--allow-host", &site], "--cacert ca.crt"));
}

fn assert_fetches_from_an_inspected_host(programs: &[&str], fetch: &str) {
    let fixture = with_fetchers();
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(programs)) else { return };
    // With a relayed host beside it, whose authority the client must go on trusting.
    let (site, relayed) = (site(&servers), format!("other.test:{}", servers.https1));
    let flags = ["--secret", &format!("TOKEN@{site}"), "--allow-host", &relayed];
    let mut command = servers.run(&flags, &format!("{fetch} https://{site}/big?bytes=3 https://{relayed}/b"));
    assert_inspected(&servers, command.env("TOKEN", VALUE), "bytes=3", BEARER).prints("xxxok GET /b HTTP/1.1\n");
}

#[test]
fn node_verifies_an_inspected_host() {
    assert_fetches_from_an_inspected_host(&[], NODE);
}

#[test]
fn java_verifies_an_inspected_host() {
    assert_fetches_from_an_inspected_host(&["java", "javac"], JAVA);
}

#[test]
fn git_clones_and_pushes_with_a_secret_in_basic_auth() {
    let fixture = fixture!().with_files(&[("first", "from outside\n")]).committed();
    let Some(servers) = Servers::start(&fixture) else { return };
    let remote = servers.git.join("private.git");
    fixture.command("git").args(["clone", "--bare", "."]).arg(&remote).outcome().ok();
    // A push of more than a megabyte is sent in chunks, with no length.
    let script = format!(
        "git clone -q https://user:$TOKEN@{}/git/private.git /tmp/clone; cd /tmp/clone; cat first
        head -c 1500000 /dev/urandom >large; git add large; git commit -qm 'from inside'; git push -q",
        site(&servers)
    );
    assert_inspected(&servers, &mut with_secret(&servers, &script), "/git-receive-pack", BASIC)
        .prints("from outside\n");
    let log = fixture.command("git").args(["log", "--format=%s"]).current_dir(remote).outcome();
    log.ok().prints("from inside\nfirst\n");
}

#[test]
fn pip_installs_from_an_inspected_index() {
    const WHEEL: &str = "answer-1.0-py3-none-any.whl";
    let fixture = fixture!().with_files(&[
        ("../wheel/answer.py", "VALUE = 42\n"),
        ("../wheel/answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n"),
        ("../wheel/answer-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("../wheel/answer-1.0.dist-info/RECORD", ""),
    ]);
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(&["python3", "pip3"])) else { return };
    fixture.host(&format!("cd ../wheel; python3 -m zipfile -c {}/{WHEEL} *", servers.files.display())).ok();
    fixture.write(servers.files.join("answer/index.html"), format!("<!DOCTYPE html><a href='../{WHEEL}'>{WHEEL}</a>"));
    // The machine's own settings could name another index.
    let script = format!(
        "PIP_CONFIG_FILE=/dev/null pip3 install -q --disable-pip-version-check --retries 0 --target . \\
            --index-url https://user:$TOKEN@{}/files/ answer
        python3 -c 'import answer; print(answer.VALUE)'",
        site(&servers)
    );
    assert_inspected(&servers, &mut with_secret(&servers, &script), WHEEL, BASIC).prints("42\n");
}

#[test]
fn npm_installs_from_an_inspected_registry() {
    let mut manifest = json!({ "name": "answer", "version": "1.0.0" });
    let fixture = fixture!().with_files(&[
        ("package.json", "{}"),
        ("../package/package.json", &manifest.to_string()),
        ("../package/index.js", "module.exports = 42"),
    ]);
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(&["npm", "tar", "sha1sum"])) else { return };
    let registry = format!("//{}/files/", site(&servers));
    let hash = fixture.host(&format!("tar czC .. package | tee {}/answer.tgz | sha1sum", servers.files.display()));
    manifest["dist"] = json!({ "tarball": format!("https:{registry}answer.tgz"), "shasum": hash.ok().stdout()[..40] });
    let index = json!({ "name": "answer", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": manifest } });
    fixture.write(servers.files.join("answer"), index.to_string());
    let quiet = "audit=false\nfund=false\nupdate-notifier=false\nfetch-retries=0\n";
    fixture.write(".npmrc", format!("registry=https:{registry}\n{quiet}"));
    let script = format!("npm install --{registry}:_authToken=$TOKEN answer >&2; node -p 'require(\"answer\")'");
    assert_inspected(&servers, &mut with_secret(&servers, &script), "answer.tgz", BEARER).prints("42\n");
}

#[test]
fn cargo_fetches_from_an_inspected_registry() {
    let manifest = |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    let fixture = fixture!().with_files(&[
        ("Cargo.toml", &(manifest("app") + "[dependencies]\nanswer = { version = '1', registry = 'own' }\n")),
        ("src/lib.rs", ""),
        ("../answer-1.0.0/Cargo.toml", &manifest("answer")),
        ("../answer-1.0.0/src/lib.rs", "// 42\n"),
    ]);
    let Some(servers) = Servers::start(&fixture).filter(|_| has_programs(&["tar", "sha256sum"])) else { return };
    let (files, url) = (&servers.files, format!("https://{}/files", site(&servers)));
    let hash = fixture.host(&format!("tar czC .. answer-1.0.0 | tee {}/answer.crate | sha256sum", files.display()));
    let hash = hash.ok().stdout();
    let entry = json!({ "name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hash[..64] });
    fixture.write(files.join("an/sw/answer"), entry.to_string());
    let index = json!({ "dl": format!("{url}/{{crate}}.crate"), "auth-required": true });
    fixture.write(files.join("config.json"), index.to_string());
    let registry = format!("[registries.own]\nindex = 'sparse+{url}/'\ncredential-provider = 'cargo:token'\n");
    fixture.write(".cargo/config.toml", format!("net.retry = 0\n{registry}"));
    let script = "CARGO_REGISTRIES_OWN_TOKEN=$TOKEN cargo fetch; cat ~/.cargo/registry/src/*/answer-1.0.0/src/lib.rs";
    let mut command = with_secret(&servers, script);
    assert_inspected(&servers, command.envs(rust_variables()), "answer.crate", VALUE).prints("// 42\n");
}
