//! The host's ports and sockets inside, and the sandbox's ports on the host.

use std::io::Write;
use std::os::unix::net::UnixListener;

use sandtree_testkit::{eventually, fixture};

use crate::scene::Scene;

#[test]
fn one_port_and_one_socket_of_the_host_are_opened_and_no_other() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    let [open, _closed] = ["open", "closed"].map(|name| UnixListener::bind(fixture.root.join(name)).unwrap());
    let server = std::thread::spawn(move || open.accept().unwrap().0.write_all(b"hello").unwrap());
    scene.host("ln -s open ../link; st create s --host-port {echo} --host-socket $(dirname $PWD)/link").ok();
    scene.exec("s", "echo hi | ./tcp localhost {echo}").ok().prints("banner\nhi\n");
    scene.exec("s", "./tcp localhost {http}").fails().says("Connection refused");
    let read = |name| {
        format!(
            "python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.connect(\"../{name}\"); print(s.recv(9))'"
        )
    };
    scene.exec("s", &read("link")).ok().prints("b'hello'\n");
    scene.exec("s", &read("closed")).fails();
    server.join().unwrap();
    let socket = format!("allowed host_socket {}/open", fixture.root.display());
    assert_eq!(scene.crossings("s"), ["allowed host_port localhost", &socket]);
    scene.host("st run --host-socket tcp -- true").refuses("policy_invalid");
}

#[test]
fn two_forks_serve_on_one_port_and_the_host_reaches_one_only_once_it_is_published() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.host("st create s; st fork s a b").ok();
    for (name, address) in [("a", "127.0.0.1"), ("b", "0.0.0.0")] {
        scene.exec(name, &format!("echo {name} >name; python3 -m http.server -b {address} 3000 &")).ok();
        eventually("it serves", || scene.exec(name, "curl -sS localhost:3000/name").stdout() == format!("{name}\n"));
    }
    let publish = |name: &str| scene.host(&format!("st publish {name} 0:3000 --json")).ok().json()["host_port"].clone();
    let fetch = |port: &serde_json::Value| scene.host(&format!("curl -sS 127.0.0.1:{port}/name"));
    let first = publish("a");
    fetch(&first).prints("a\n");
    scene.host(&format!("st publish b {first}:3000")).refuses("port_unavailable");
    scene.host("st publish a --remove 3000").ok();
    fetch(&first).exits(7);
    let second = publish("b");
    fetch(&second).prints("b\n");
    assert_eq!(scene.host("st fork b c; st policy show c --json").ok().json()["network"], "none");
    scene.host("st stop b").ok();
    fetch(&second).exits(7);
    assert_eq!(scene.crossings("a"), ["allowed published localhost"]);
}

#[test]
fn a_server_inside_binds_the_ports_that_allowed_hosts_use() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    let script = "import socket
far = socket.create_connection(('allowed.test', {echo}))
servers = [socket.socket() for _ in range(4)]
for server, port in zip(servers, [{echo}, 53, 80, 443]):
    server.bind(('0.0.0.0', port)); server.listen()
    near = socket.create_connection(('localhost', port)); server.accept()[0].send(b'near'); assert near.recv(9) == b'near'
print(far.recv(9), socket.create_connection(('allowed.test', {echo})).recv(9))";
    fixture.write("bind.py", scene.fill(script));
    let run = "st run --allow-host allowed.test --allow-host allowed.test:{echo} --publish 0:80 -- python3 bind.py";
    scene.host(run).ok().prints("b'banner\\n' b'banner\\n'\n").says("port 80 is published at 127.0.0.1:");
}
