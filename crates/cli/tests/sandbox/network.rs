//! A sandbox has a loopback of its own, and reaches no socket of the host. Every listener here is the test's.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use sandtree_testkit::{Fixture, fixture, has_programs};

fn connect(family: &str, address: &str) -> String {
    format!("python3 -c 'import socket; socket.socket(socket.{family}).connect({address})'")
}

#[track_caller]
fn assert_only_the_host_connects(fixture: &Fixture, script: &str) {
    fixture.host(script).ok();
    let refusal = fixture.inside(script).exits(1).stderr();
    assert!(["ConnectionRefused", "FileNotFound", "Permission"].iter().any(|kind| refusal.contains(kind)), "{refusal}");
}

#[test]
fn there_is_a_loopback_and_no_route_beyond_it() {
    let script = "tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' ' | grep -x lo; tail -n +2 /proc/net/route
        grep -v ' lo$' /proc/net/ipv6_route /proc/net/if_inet6 2>/dev/null; true";
    fixture!().inside(script).ok().prints("lo\n");
}

#[test]
fn a_listener_on_the_hosts_loopback_is_unreachable_and_its_port_is_free() {
    if has_programs(&["python3"]) {
        let (fixture, listener) = (fixture!(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = format!("(\"127.0.0.1\", {})", listener.local_addr().unwrap().port());
        assert_only_the_host_connects(&fixture, &connect("AF_INET", &address));
        let own = format!("from socket import *; s = create_server({address}); create_connection({address})");
        fixture.inside(&format!("python3 -c '{own}'")).ok();
    }
}

#[test]
fn the_hosts_unix_sockets_are_unreachable() {
    if has_programs(&["python3"]) {
        let fixture = fixture!().with_files(&[("../runtime/x", ""), ("../home/.cargo/x", "")]);
        for place in ["runtime/socket", "project/socket", "home/.cargo/socket"] {
            let path = fixture.root.join(place);
            let _listener = UnixListener::bind(&path).unwrap();
            assert_only_the_host_connects(&fixture, &connect("AF_UNIX", &format!("{path:?}")));
        }
    }
}

#[test]
fn the_users_runtime_folder_is_not_shown() {
    let fixture = fixture!().with_files(&[("../runtime/x", "")]);
    let _listener = UnixListener::bind(fixture.root.join("runtime/bus")).unwrap();
    let script = "export XDG_RUNTIME_DIR=${PWD%/*}/runtime; look=\"test -S $XDG_RUNTIME_DIR/bus; echo \\$?\"
        sh -c \"$look\"; $SANDTREE run -- sh -c \"$look\"";
    fixture.host(script).ok().prints("0\n1\n");
}

#[test]
fn the_hosts_abstract_sockets_are_unreachable() {
    if has_programs(&["python3"]) {
        let fixture = fixture!();
        let name = fixture.root.to_str().unwrap();
        let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
        assert_only_the_host_connects(&fixture, &connect("AF_UNIX", &format!("\"\\0{name}\"")));
    }
}
