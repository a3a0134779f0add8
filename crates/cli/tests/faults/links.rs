//! A link to the host's files is put where a folder or file was, while sandtree works there.

use sandtree_testkit::{Fixture, fixture, has_programs, snapshot};

use crate::tracing::{Call, calls};
use crate::{Steps, sample};

fn beside_a_canary() -> Fixture {
    fixture!().with_files(&[("../outside/f.md", "CANARY"), ("../outside/in/f.md", "CANARY")])
}

/// Pauses `command` after a sample of its calls that name `place`, and then swaps the folder `swapped` for a link to
/// the canary's. That must not change.
fn swap_during(make: impl Fn() -> Fixture, command: &[&str], place: &str, check: impl Fn(&Fixture, i32)) {
    if !has_programs(&["strace"]) {
        return;
    }
    let model = make();
    let is_there = |call: &Call| call.line.contains(place) && call.line.contains("swapped") && call.name != "close";
    let steps = Vec::from_iter(calls(&model, command).into_iter().filter(is_there));
    let mut swaps = 0;
    for step in sample(steps, 6) {
        println!("after {}", step.line);
        let fixture = make();
        let outside = fixture.root.join("outside");
        let before = snapshot(&outside, &[]);
        let swap = format!(
            r"cd ..; find . -path '*{place}/swapped' -prune -print -exec sh -c 'mv $0 $0-away; ln -s $PWD/outside $0' {{}} \;"
        );
        let status = step.pause(&fixture, command, || swaps += fixture.host(&swap).stdout().lines().count());
        assert_eq!(snapshot(&outside, &[]), before);
        check(&fixture, status);
    }
    assert!(swaps > 0);
}

const FILL: &str = "mkdir -p swapped/in; echo PLAIN | tee swapped/f.md swapped/in/f.md";

#[test]
fn a_link_swapped_in_during_a_harvest_is_not_followed() {
    let make = || {
        let fixture = beside_a_canary();
        fixture.run("box", "true").ok();
        fixture.settle();
        fixture.script(&format!("cd ../state/projects/*/sandboxes/box/outbox; {FILL}; echo PLAIN >near.md")).ok();
        fixture
    };
    swap_during(make, &["artifacts", "box"], "/outbox", |fixture, status| {
        assert_eq!(status, 0);
        let stored = fixture.script("cat ../state/projects/*/sandboxes/box/artifacts/*").ok().stdout();
        assert!(stored.contains("PLAIN") && !stored.contains("CANARY"), "{stored}");
    });
}

#[test]
fn a_link_swapped_in_during_a_discard_is_not_followed() {
    let make = || {
        let fixture = beside_a_canary();
        fixture.run("box", FILL).ok();
        fixture
    };
    swap_during(make, &["discard", "--force", "box"], "/top/workspace", |fixture, _| {
        fixture.script("st gc; ls -A ../state/projects/*/sandboxes").ok().prints("");
    });
}

#[test]
fn a_link_swapped_in_during_a_copy_is_not_written_through() {
    let make = || {
        let fixture = beside_a_canary();
        fixture.script(&format!("st create box; st exec box -c 'mkdir t; cd t; {FILL}'")).ok();
        fixture
    };
    swap_during(make, &["cp", "box:t", "../out"], "/out", |_, status| assert!([0, 125].contains(&status)));
}

#[test]
fn a_copy_does_not_write_through_a_link_that_an_earlier_one_brought() {
    let fixture = beside_a_canary();
    let before = snapshot(&fixture.root.join("outside"), &[]);
    fixture.run("box", "mkdir t; ln -s ../outside/f.md t/file; ln -s ../outside t/swapped").ok();
    fixture.script("st cp box:t ../out").ok();
    fixture.run("box", &format!("cd t; rm *; echo PLAIN >file; {FILL}")).ok();
    for item in ["file", "swapped"] {
        fixture.script(&format!("st cp box:t/{item} ../out")).refuses("copy_link");
    }
    fixture.script("st cp box:t/. ../out").exits(125);
    assert_eq!(snapshot(&fixture.root.join("outside"), &[]), before);
    fixture
        .script("ln -s outside/f.md ../named; st cp box:t/file ../named; cat ../outside/f.md")
        .ok()
        .prints("PLAIN\n");
}
