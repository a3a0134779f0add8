//! Which hosts, ports and addresses a sandbox reaches.

use sandtree_testkit::{Run, fixture, has_programs};

use crate::scene::Scene;

#[test]
fn an_allowed_name_and_port_works_and_each_other_is_refused_and_logged() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("allow_host = ['Allowed.TEST.:{echo}', '*.wild.test:{http}']\ndeny_host = 'bad.wild.test'");
    scene.exec("s", "printf ping | ./tcp allowed.test {echo}").ok().prints("banner\nping");
    scene.exec("s", "curl -sS A.b.wild.test.:{http}/x").ok().prints("ok GET /x HTTP/1.1\n");
    scene.exec("s", "./tcp allowed.test {https}").fails().says("Connection refused");
    scene.exec("s", "curl -sS allowed.test:{http}").fails().says(&scene.fill("policy allow s allowed.test:{http}\n"));
    scene.exec("s", "curl -sS wild.test:{http}").exits(6).says("sandtree run --allow-host wild.test ...");
    scene.exec("s", "curl -sS bad.wild.test:{http}").exits(6).says("a rule denies it");
    scene.exec("s", "./tcp 127.0.0.1 {echo}").fails().says("Connection refused");
    scene.exec("s", "./tcp 198.19.9.9 {echo} || bash -c 'echo >/dev/udp/allowed.test/{echo}'").ok().says("only TCP");
    assert_eq!(scene.exec("s", "true").ok().stderr(), "");
    assert_eq!(scene.servers.connections(), ["echo", "http"]);
    let denied = |what: &str| format!("denied {what} host_not_allowed");
    let expected = [
        "allowed connection allowed.test".into(),
        "allowed connection a.b.wild.test".into(),
        denied("connection allowed.test"),
        denied("connection allowed.test"),
        denied("lookup wild.test"),
        "denied lookup bad.wild.test host_denied".into(),
        denied("connection 198.19.9.9"),
        "denied datagram allowed.test not_tcp".into(),
    ];
    assert_eq!(scene.crossings("s"), expected);
    assert_eq!(scene.events("s")[0]["address"], "127.0.0.1");
    fixture.sandtree(&["log", "s", "--verify"]).ok();
}

#[test]
fn a_tls_name_or_host_header_of_another_host_is_refused() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("allow_host = 'allowed.test:*'");
    // The server's own certificate shows that TLS was not opened.
    scene.exec("s", "curl -sSv https://allowed.test:{https}/tls").ok().says("issuer: CN=fixture-ca");
    scene
        .exec("s", "curl -sS --connect-to ::allowed.test: https://other.test:{https}/")
        .fails()
        .says("TLS name is \"other.test\"");
    let second = "curl -sS allowed.test:{http}/first --next -fH 'Host: other.test' allowed.test:{http}/second";
    scene.exec("s", second).exits(22).prints("ok GET /first HTTP/1.1\n").says("Host is \"other.test\"");
    for request in [
        r"GET http://other.test/ HTTP/1.1\r\nHost: allowed.test",
        r"\r\nget / HTTP/1.1\r\nHost: allowed.test\r\nHost: other.test",
    ] {
        assert!(
            scene
                .exec("s", &format!("printf '{request}\\r\\n\\r\\n' | ./tcp allowed.test {{http}}"))
                .stdout()
                .starts_with("HTTP/1.1 403")
        );
    }
    assert_eq!(scene.requests(), ["GET /tls", "GET /first"]);
}

#[test]
fn large_streams_pass_whole_both_ways_and_over_ipv6() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("allow_host = ['allowed.test:*', 'six.example:*']\nresolve = 'six.example=::1'");
    let stream = "{ echo; head -c 30000000 /dev/urandom; } >/tmp/sent
        bash -c 'exec 3<>/dev/tcp/allowed.test/{echo}; cat /tmp/sent >&3 & head -c 30000008 <&3' | tail -c +8 | cmp - /tmp/sent";
    scene.exec("s", stream).ok();
    if scene.servers.http6.is_none() {
        return sandtree_testkit::leave_out("it needs ::1");
    }
    scene.exec("s", "curl -sS six.example:{http6}/six").ok().prints("ok GET /six HTTP/1.1\n");
    assert_eq!(scene.events("s").last().unwrap()["address"], "::1");
}

#[test]
fn through_a_companys_proxy_allowed_names_work_and_others_never_reach_it() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    fixture.write(fixture.home.join(".config/sandtree/config.toml"), "");
    let script = "export HTTPS_PROXY=http://me:hunter2@127.0.0.1:{proxy}
        st run --rm --allow-host 'allowed.test:*' --endpoint api.test:{https}=read-only -- sh -c '
            curl -sS https://allowed.test:{https}/a https://api.test:{https}/b; echo raw | ./tcp allowed.test {echo}
            curl -sS https://other.test:{https}/; curl -sS https://allowed.test:1/; env | grep -i -e proxy -e hunter2; true'";
    scene.host(script).ok().prints("ok GET /a HTTP/2.0\nok GET /b HTTP/2.0\nbanner\nraw\n").says("it answered 403");
    let tunnels = Vec::from_iter(scene.requests().into_iter().filter(|request| request.starts_with("CONNECT")));
    let expected = ["allowed.test:{https}", "api.test:{https}", "allowed.test:{echo}", "allowed.test:1"];
    assert_eq!(tunnels, expected.map(|target| scene.fill(&format!("CONNECT {target}"))));
    assert_eq!(scene.servers.requests()[0]["headers"]["proxy-authorization"], "Basic bWU6aHVudGVyMg==");
    scene.host("ALL_PROXY=socks5://127.0.0.1:{proxy} st run --allow-host a.test -- true").refuses("proxy_unsupported");
}

/// A resolver, and a server that tells which address was dialled. `turn` has another address at each lookup.
const NEIGHBOURS: &str = r#"
import socket, subprocess, sys, threading
table = {"public": ["93.184.216.34"], "loop": ["127.0.0.1"], "private": ["10.1.2.3"], "own": ["93.184.217.1"],
         "mixed": ["127.0.0.1", "93.184.216.35"], "turn": ["93.184.216.36"], "given": ["10.1.2.4"], "barred": ["93.184.216.200"]}
resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
resolver.bind(("127.0.0.1", 53))
server = socket.create_server(("0.0.0.0", 80))
def resolve():
    while True:
        query, client = resolver.recvfrom(512)
        name, end = query[13:13 + query[12]].decode(), query.index(0, 12) + 5
        print(name, file=open("../asked", "a"))
        found = table.get(name, []) if query[end - 3] == 1 else []
        if name == "turn" and found: table[name] = ["127.0.0.1"]
        answers = b"".join(b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address) for address in found)
        resolver.sendto(query[:2] + b"\x81\x80\0\1\0" + bytes([len(found)]) + bytes(4) + query[12:end] + answers, client)
def serve():
    while True:
        with server.accept()[0] as client: client.sendall(client.getsockname()[0].encode() + b"\n")
for work in resolve, serve: threading.Thread(target=work, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
"#;

#[test]
fn a_name_is_dialled_only_at_an_address_that_passed_and_a_denied_one_reaches_no_resolver() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture).filter(|_| has_programs(&["unshare", "ip", "mount"])) else { return };
    fixture.write(fixture.home.join(".config/sandtree/config.toml"), "");
    fixture.write("../neighbours.py", NEIGHBOURS);
    fixture.write("../resolv.conf", "nameserver 127.0.0.1\n");
    // A network of its own, in which all of these addresses lead to the test's server.
    let script = r#"ip link set lo up; ip address add 93.184.217.1/32 dev lo; mount --bind ../resolv.conf /etc/resolv.conf
        ip route add local 93.184.216.0/24 dev lo; ip route add local 10.0.0.0/8 dev lo
        python3 ../neighbours.py "$SANDTREE" run --name s --allow-host '*.example.com' --allow-host 93.184.216.50 \
            --resolve given.example.com=10.1.2.0/24 --deny-host 93.184.216.128/25 -- bash -c '
            for name in {public,loop,private,own,mixed,turn,turn,given,barred}.example.com unlisted.example.org 93.184.216.5{0,1}
            do cat </dev/tcp/$name/80 2>/dev/null || echo no; done'"#;
    let mut unshare = fixture.command("unshare");
    let outcome = unshare.args(["-rmn", "sh", "-ec", script]).env("SANDTREE", &fixture.binary).outcome().ok();
    let dialled = "93.184.216.34\nno\nno\nno\n93.184.216.35\n93.184.216.36\nno\n10.1.2.4\nno\nno\n93.184.216.50\nno\n";
    outcome.prints(dialled).says("this machine's own address").says("--resolve private.example.com=10.1.2.3");
    let asked = fixture.read("../asked");
    assert!(asked.contains("public") && !asked.contains("unlisted"), "{asked}");
    assert!(scene.crossings("s").contains(&"denied lookup unlisted.example.org host_not_allowed".into()));
}

#[test]
fn a_sandbox_with_no_rule_has_no_helper_and_rules_that_cannot_hold_are_refused() {
    let fixture =
        fixture!().with_files(&[(".env", "x"), ("deep/er/id_rsa", "x"), ("key.pem", "x"), (".env.example", "")]);
    fixture.sandtree(&["create", "plain"]).ok();
    fixture.exec("plain", "test $(wc -l </proc/net/route) -le 1").ok();
    let titles = fixture.keepers().into_iter().flat_map(|process| std::fs::read(format!("/proc/{process}/cmdline")));
    assert!(!String::from_utf8_lossy(&titles.flatten().collect::<Vec<u8>>()).contains("egress"));
    let run = |flags: &str| fixture.host(&format!("$SANDTREE run --rm {flags} -- true"));
    run("--allow-host a.test --hide '*.pem'").ok().says("can read, and so send, .env, deep/er/id_rsa;");
    assert_eq!(run("").ok().stderr() + &run("--allow-host a.test --profile exclusive").ok().stderr(), "");
    run("--allow-host localhost:80").ok().says("--host-port");
    run("--deny-host a.test --profile cooperative").refuses("policy_conflict");
    run("--allow-host a.test/path").exits(2).says("has a path");
    fixture.write("sandtree.toml", "[[secret]]\nname = 'A'\nhost = 'a.test'\ncommand = 'touch ~/ran'");
    run("").refuses("policy_untrusted");
    assert!(fixture.sandtree(&["trust"]).ok().stdout().contains("from running on the host: touch ~/ran"));
    assert!(!fixture.home.join("ran").exists());
}
