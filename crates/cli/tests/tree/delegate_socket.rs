//! The socket of a sandbox that delegates, spoken to directly and badly.

use std::fs::File;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use sandtree_files::{ByteString, HostPath, fd_path};
use sandtree_protocol::{CHUNK, Channel, Event, Program, Request, Status, Terminal, VERSION, Variables};
use sandtree_testkit::{Fixture, eventually};
use serde::Serialize;

use crate::delegate::{Agent, delegating};

/// `main` has a child, and a process, as it would if the client were inside.
fn with_child(flags: &str) -> Fixture {
    let fixture = delegating(flags);
    fixture.agent("sandtree fork main child; sleep 600 &").ok();
    fixture
}

fn connect(fixture: &Fixture) -> UnixStream {
    let folder = File::open(fixture.sandbox_folder("main")).unwrap();
    UnixStream::connect(fd_path(folder.as_fd()).join("delegate")).unwrap()
}

/// A tuple is encoded as a struct is, and a number as the choice of a variant.
fn ask(fixture: &Fixture, wish: impl Serialize) -> Channel {
    let mut channel = Channel::new(connect(fixture));
    channel.send(&(3u32, VERSION));
    channel.send(&(HostPath::from(&*fixture.project), false, wish));
    channel
}

fn call(fixture: &Fixture, program: Program) -> Channel {
    let (cwd, timeout, terminal) = (None::<HostPath>, None::<Duration>, None::<Terminal>);
    ask(fixture, (0u32, Some("child"), program, cwd, timeout, terminal, Variables::new(), 0o22u32))
}

fn fork(fixture: &Fixture, children: &[&str], flags: &[(&str, &str)]) -> Channel {
    let flags: Vec<(&str, ByteString)> = flags.iter().map(|&(key, value)| (key, value.into())).collect();
    let none: &[u8] = &[];
    ask(fixture, (1u32, 0u32, "main", children, none, None::<u64>, false, false, false, none, flags, false))
}

/// The error's code, or the status with what was printed.
fn answer(mut channel: Channel) -> String {
    let mut printed = Vec::new();
    loop {
        match channel.wait().unwrap().unwrap() {
            Event::Output(_, bytes) => printed.extend(bytes.0),
            Event::Accepted => return "tools".into(),
            Event::Failed(error) => return error.code,
            Event::Ended(Status::Exited(code)) => return format!("{code} {}", String::from_utf8_lossy(&printed)),
            _ => {}
        }
    }
}

/// The first answer of a worker for the tools.
fn worker_says(fixture: &Fixture, line: &str) -> String {
    let channel = ask(fixture, 2u32);
    let mut socket = UnixStream::from(channel.as_fd().try_clone_to_owned().unwrap());
    assert_eq!(answer(channel), "tools");
    socket.write_all(format!("{line}\n").as_bytes()).unwrap();
    std::io::BufRead::lines(std::io::BufReader::new(socket)).next().unwrap().unwrap()
}

#[test]
fn a_ticket_for_the_tools_proves_nothing() {
    let fixture = with_child("");
    fixture.sandtree(&["create", "stranger"]).ok();
    let join = |name: &str, allows_merge: bool| {
        let record: serde_json::Value =
            serde_json::from_str(&fixture.read(fixture.sandbox_folder(name).join("record.json"))).unwrap();
        let terms = serde_json::json!({ "allows_merge": allows_merge, "write_policy": "Open", "umask": 0, "has_display": false, "is_job": false });
        let ticket =
            serde_json::json!({ "root": name, "id": record["id"], "number": 1, "is_unnamed": false, "terms": terms });
        worker_says(&fixture, &serde_json::json!({ "Join": ticket }).to_string())
    };
    assert!(join("main", false).contains("Joined"));
    assert!(join("main", true).contains("not_delegated") && join("stranger", false).contains("sandbox_gone"));
    assert!(worker_says(&fixture, "nonsense").contains("Failed"));
}

#[test]
fn bytes_that_are_no_request_get_an_error() {
    let fixture = with_child("");
    let send = |bytes: &[u8]| {
        let mut socket = connect(&fixture);
        socket.write_all(bytes).and_then(|()| socket.shutdown(Shutdown::Write)).unwrap();
        answer(Channel::new(socket))
    };
    let version = [2, 0, 0, 0, 3, VERSION as u8];
    assert_eq!(send(&[2, 0, 0, 0, 99, 1]), "keeper_version");
    for bad in [&b""[..], b"\x01", b"GET / HTTP/1.1\r\n\r\n", &[0xff; 4], &[5, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f]] {
        assert_eq!(send(&[&version, bad].concat()), "request_invalid");
    }
    for seed in 0..100 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let body: Vec<u8> = (0..random.usize(1..40)).map(|_| random.u8(..4)).collect();
        let said = send(&[&version[..], &(body.len() as u32).to_le_bytes(), &body].concat());
        assert!(!said.contains("panicked") && !said.starts_with("101"), "seed {seed}: {said}");
    }
    assert_eq!(answer(call(&fixture, Program::Script(ByteString(vec![b' '; 9 << 20])))), "request_invalid");
    fixture.agent("sandtree fork main still; sandtree exec still -- echo well").ok().prints("well\n");
}

#[test]
fn a_call_carries_only_a_calls_messages_within_its_window() {
    let fixture = with_child("");
    let script = |text: &str| call(&fixture, Program::Script(text.into()));
    assert_eq!(answer(script("echo $$ >/dev/shm/live; echo well")), "0 well\n");
    for request in [Request::Stop, Request::Open, Request::Yield] {
        let mut channel = script("sleep 600");
        channel.send(&request);
        assert_eq!(answer(channel), "request_invalid");
    }
    let mut flood = script("sleep 600");
    (0..32).for_each(|_| flood.send(&Request::Input(ByteString(vec![0; CHUNK]))));
    assert_eq!(answer(flood), "request_invalid");
    assert_eq!(answer(call(&fixture, Program::Pack("a".into()))), "not_delegated");
    assert_eq!(answer(script("test -e /dev/shm/live")), "0 ");
}

#[test]
fn a_forks_flags_are_checked_outside() {
    let fixture = with_child("");
    for flag in [("env", "PATH"), ("read", "d"), ("Write-Through", "d"), ("unknown", ""), ("hide", "/etc")] {
        assert!(answer(fork(&fixture, &["new"], &[flag])).starts_with("125 error[not_delegated]"), "{flag:?}");
    }
    assert!(answer(fork(&fixture, &["new"], &[("hide", "a"); 257])).starts_with("2 error[usage]"));
    assert!(answer(fork(&fixture, &[], &[])).starts_with("125 error[request_invalid]"));
    assert_eq!(answer(fork(&fixture, &["../new"], &[])), "request_invalid");
    assert!(answer(fork(&fixture, &["new"], &[("env", "A=b"), ("hide", "a")])).starts_with("0 "));
    assert_eq!(fixture.names(), ["main", "child", "new"]);
}

#[test]
fn connections_beyond_the_cap_are_turned_away_until_others_end() {
    let fixture = with_child("--max-descendants 1");
    let silent: Vec<UnixStream> = (0..65).map(|_| connect(&fixture)).collect();
    fixture.agent("sandtree ls").refuses("delegate_busy");
    drop(silent);
    eventually("there is room again", || fixture.agent("sandtree ls").code() == 0);
}
