//! SIGKILL at random moments of `fork`, `exec`, `merge`, `undo` and `gc`. The fixture checks that no process or mount is left.

use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Signal, kill_process};
use sandtree_testkit::{Fixture, eventually};

use crate::{Script, with_main};

/// Kills the command within `span`, and now and then the keepers too. Gives whether it had succeeded by then.
fn interrupt(fixture: &Fixture, random: &mut Rng, span: Duration, arguments: &[&str]) -> bool {
    let mut command = fixture.command(&fixture.binary).args(arguments).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(span.mul_f64(random.f64()));
    if random.u8(..4) == 0 {
        fixture.keepers().into_iter().for_each(|keeper| _ = kill_process(keeper, Signal::KILL));
    }
    command.kill().unwrap();
    command.wait().unwrap().success()
}

fn timed(fixture: &Fixture, arguments: &[&str]) -> Duration {
    let start = Instant::now();
    fixture.sandtree(arguments).ok();
    start.elapsed()
}

#[test]
fn after_a_keeper_is_lost_a_copy_out_is_repeated_once_and_a_command_never() {
    let fixture = with_main();
    let started = || fixture.events("main").len();
    // With pid 1 stopped, the call is taken and cannot end.
    let lose_keeper_under = |arguments: &[&str]| {
        fixture.exec("main", "true").ok();
        let (keeper, before) = (fixture.keepers()[0], started());
        fixture
            .script(&format!("kill -STOP $(grep -l '^PPid:.{keeper}$' /proc/[0-9]*/status 2>/dev/null | cut -d/ -f3)"));
        let command = fixture.command(&fixture.binary).args(arguments).stderr(Stdio::null()).spawn();
        eventually("the call has started", || started() > before);
        kill_process(keeper, Signal::KILL).unwrap();
        (command.unwrap().wait().unwrap().code(), started() - before)
    };
    assert_eq!(lose_keeper_under(&["cp", "main:a", "../out"]), (Some(0), 2));
    assert_eq!(fixture.read("../out"), fixture.read("a"));
    assert_eq!(lose_keeper_under(&["exec", "main", "--", "touch", "ran"]), (Some(125), 1));
    fixture.exec("main", "ls").prints("a\nd\n");
}

#[test]
fn a_merge_whose_parent_is_stopped_or_lost_under_it_ends_with_the_old_tree_or_the_new() {
    let (fixture, random) = (with_main(), &mut Rng::with_seed(2));
    let mut span = None;
    for round in 1..=12 {
        fixture.script(&format!("st fork main child; st exec child -c 'echo {round} >a; git commit -qam {round}'"));
        let mut merge =
            fixture.command(&fixture.binary).args(["merge", "child"]).stderr(Stdio::null()).spawn().unwrap();
        let start = Instant::now();
        if let Some(span) = span {
            std::thread::sleep(Duration::mul_f64(span, random.f64()));
            let signal = if round % 2 == 0 { Signal::KILL } else { Signal::TERM };
            fixture.keepers().into_iter().for_each(|keeper| _ = kill_process(keeper, signal));
        }
        eventually("the merge ends", || merge.try_wait().unwrap().is_some());
        span.get_or_insert(start.elapsed());
        let look = "st merge child --rm; st exec main -c 'cat a; git log -1 --format=%s; git status --short'";
        fixture.script(look).prints(&format!("{round}\n{round}\n"));
    }
}

#[test]
fn nothing_finished_is_lost_and_nothing_leaks() {
    let (fixture, random) = (with_main(), &mut Rng::with_seed(1));
    // How long each takes on this machine decides when the kills come, and nothing else.
    let fork = timed(&fixture, &["fork", "main", "first"]) * 2;
    let exec = timed(&fixture, &["exec", "first", "-c", "echo 0 | tee one two; git add -A; git commit -qm 0"]);
    let merge = timed(&fixture, &["merge", "first", "--rm"]);
    let rounds: usize = std::env::var("SANDTREE_TEST_ROUNDS").map_or(40, |count| count.parse().unwrap());
    let mut cut_short = 0;
    for round in 1..=rounds {
        let leftover = if random.bool() { "sleep 600 &" } else { "" };
        fixture.exec("main", &format!("echo {round} >>own; {leftover}")).ok();
        let is_forked = interrupt(&fixture, random, fork, &["fork", "main", "child"]);
        let again = fixture.sandtree(&["fork", "main", "child"]);
        assert!(again.stderr().contains("sandbox_exists") || (again.code() == 0 && !is_forked), "{again}");
        interrupt(&fixture, random, exec, &["exec", "child", "-c", "touch /tmp/scratch; sleep 0.01"]);
        fixture
            .exec("child", &format!("wc -l <own; echo {round} | tee one >two; git commit -qm {round} one two"))
            .ok()
            .prints(&format!("{round}\n"));
        let is_merged = interrupt(&fixture, random, merge, &["merge", "child"]);
        let found = fixture.exec("main", "cat one two; git log -1 --format=%s; git status --short").ok().stdout();
        let [old, new] = [round - 1, round].map(|round| format!("{round}\n{round}\n{round}\n?? own\n"));
        assert!(found == new || (found == old && !is_merged), "round {round}: {found}");
        cut_short += usize::from(!is_merged);
        fixture.sandtree(&["merge", "child"]).ok();
        let is_undone = interrupt(&fixture, random, merge, &["undo", "main"]);
        let found = fixture.exec("main", "cat one two; git log -1 --format=%s; git status --short").ok().stdout();
        assert!(found == old || (found == new && !is_undone), "round {round}: {found}");
        fixture.script("st merge child --rm; st log child --verify; st log main --verify");
        interrupt(&fixture, random, fork, &["gc"]);
    }
    assert!(cut_short > 0);
    fixture
        .script("st stop main; st gc; st merge main --rm; wc -l <own; git rev-list --count HEAD")
        .prints(&format!("{rounds}\n{}\n", rounds + 2));
    // A draft is left alone for a minute, since it is unlocked for a moment when it is new.
    let sweep =
        "touch -c -d '-1 hour' ../state/projects/*/sandboxes/.draft-*; st gc; ls -A ../state/projects/*/sandboxes";
    eventually("no layer is left", || fixture.script(sweep).stdout().is_empty());
}
