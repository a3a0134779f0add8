//! A supervisor that lies or floods reaches only its own call, and can make the host hold only so much.

use std::io::Read;
use std::process::{Child, Stdio};

use sandtree_error::Error;
use sandtree_files::ByteString;
use sandtree_protocol::{CHUNK, Event, SETUP, ShellState, Status, Stream, frame};
use sandtree_testkit::{Fixture, Outcome, fixture};

use crate::Steps;
use crate::liar::{CALL, Liar};

/// A call is running, and its real supervisor has nothing to say.
fn running() -> (Fixture, Liar, Child) {
    let fixture = fixture!().with_files(&[("kept", "kept\n")]);
    Liar::prepare(&fixture);
    let mut command = fixture.command(&fixture.binary);
    command.args(["run", "--name", "box", "--", "sh", "-c", "echo up; exec sleep 600"]);
    let mut client = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let liar = Liar::connect(&fixture, false);
    client.stdout.as_mut().unwrap().read_exact(&mut [0; 3]).unwrap();
    (fixture, liar, client)
}

/// Whatever was said, the project is as it was and the log is whole.
fn end(fixture: &Fixture, client: Child) -> Outcome {
    let outcome = Outcome { command: "run".into(), output: client.wait_with_output().unwrap() };
    fixture.script("st stop box; st log box --verify >&2; st diff box; cat *").ok().prints("kept\n");
    outcome
}

fn output(text: &str) -> Event {
    Event::Output(Stream::Stdout, text.into())
}

#[test]
fn a_supervisor_speaks_neither_for_the_keeper_nor_for_another_call() {
    let (fixture, mut liar, client) = running();
    let forged = || Error::new("limit_memory", "FORGED", "FORGED");
    let of_the_keeper =
        [Event::Limited(forged()), Event::Idle, Event::Opened(1), Event::Detached(9), Event::Gone, Event::Done];
    of_the_keeper.into_iter().for_each(|event| liar.send(CALL, event));
    for other in [SETUP, CALL + 1, u64::from(u32::MAX)] {
        [output("FORGED"), Event::Ended(Status::Exited(0))].into_iter().for_each(|event| liar.send(other, event));
    }
    liar.send(CALL, Event::InputConsumed(usize::MAX));
    for name in ["FIRST", "FORGED"] {
        let variables = [(name.into(), "1".into())].into();
        liar.send(CALL, Event::Shell(ShellState { cwd: fixture.project.clone().into(), variables }));
    }
    liar.send(CALL, output("control"));
    liar.send(CALL, Event::Failed(Error::new("lie", "\x1b[2Jwiped", "\x1b]0;title\x07")));
    let said = end(&fixture, client).refuses("lie").prints("control").stderr();
    assert!(said.contains("wiped") && !said.contains(['\x1b', '\x07']) && !said.contains("FORGED"), "{said:?}");
    let stored = fixture.script("st log box; cat ../state/projects/*/sandboxes/box/shell.json").ok().stdout();
    assert!(stored.contains("FIRST") && !stored.contains("FORGED") && !stored.contains('\x1b'), "{stored}");
}

#[test]
fn bytes_that_are_no_message_end_the_sandbox_with_an_error() {
    for bytes in [&[0xff; 4][..], &[2, 0, 0, 0, 1, 99]] {
        let (fixture, mut liar, client) = running();
        liar.send_bytes(bytes).unwrap();
        end(&fixture, client).refuses("link_lost").prints("");
    }
}

#[test]
fn a_flood_in_answer_to_a_copy_ends_that_copy() {
    let fixture = fixture!().with_files(&[("kept", "kept\n")]);
    Liar::prepare(&fixture);
    fixture.write("../large", vec![1; 4 << 20]);
    let mut command = fixture.command(&fixture.binary);
    let mut client = command.args(["cp", "../large", "box:/dev/null"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut liar = Liar::connect(&fixture, true);
    liar.await_call();
    let piece = frame(&(CALL, Event::Output(Stream::Stdout, ByteString(vec![b'x'; CHUNK]))));
    let mut has_ended = |_| liar.send_bytes(&piece).is_err() || client.try_wait().unwrap().is_some();
    assert!((0..(128 << 20) / CHUNK).any(&mut has_ended), "128 MiB were taken");
    drop(liar);
    end(&fixture, client).exits(125).says("_lost]: ");
}

#[test]
fn a_flood_that_nobody_reads_ends_the_sandbox() {
    let (fixture, mut liar, client) = running();
    let piece = frame(&(CALL, Event::Output(Stream::Stdout, ByteString(vec![b'x'; CHUNK]))));
    assert!((0..(128 << 20) / CHUNK).any(|_| liar.send_bytes(&piece).is_err()), "128 MiB were taken");
    let outcome = end(&fixture, client);
    assert_eq!((outcome.code(), outcome.stderr().contains("_lost]: ")), (125, true), "{}", outcome.stderr());
    assert!((CHUNK..16 << 20).contains(&outcome.output.stdout.len()));
}
