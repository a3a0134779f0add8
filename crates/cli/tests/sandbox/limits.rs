//! Memory, cpus, pids and disk. Every hog here is bounded in itself, so a limit that fails does no harm.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use sandtree_testkit::{Fixture, Outcome, eventually, fixture, has_programs, is_root, leave_out};

use crate::host::{Started, can_mount, listed, sleepers, with_mounts};

const TOUCH_256M: &str = "dd if=/dev/zero of=/dev/null bs=256M count=1 status=none";
const SPIN: &str = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done";
const ALL: [&str; 6] = ["--memory", "64M", "--cpus", "1", "--pids", "20"];

/// Tries to start 500 sleepers. Unlike bash, this shell gives up at the first that fails.
const BOMB: &str = "dash -c 'for i in $(seq 500); do sleep 901 & done'";

fn write(megabytes: u32, file: &str) -> String {
    format!("head -c {megabytes}M /dev/urandom >{file}")
}

fn run(fixture: &Fixture, flags: &[&str], script: &str) -> Outcome {
    fixture.sandtree(&[&["run", "--rm"], flags, &["--", "sh", "-c", script]].concat())
}

/// A fixture with the sandbox `a`. Where its limits are refused, the test is left out and must return.
#[track_caller]
fn limited(flags: &[&str]) -> Option<Fixture> {
    let fixture = fixture!();
    let tried = run(&fixture, flags, "true");
    if tried.code() != 0 {
        leave_out(tried.refuses("limit_unenforceable").stderr().lines().next().unwrap());
        return None;
    }
    fixture.sandtree(&[&["create", "a"], flags].concat()).ok();
    Some(fixture)
}

#[track_caller]
fn hits_none(outcome: Outcome) -> Outcome {
    assert!(!outcome.stderr().contains("[limit_"), "{outcome}");
    outcome
}

/// The cgroups that hold the limits of `a`, which is live.
fn cgroups(fixture: &Fixture) -> Vec<PathBuf> {
    let cgroups = fixture.cgroups();
    assert!(!cgroups.is_empty() && cgroups.iter().all(|cgroup| cgroup.leaf.is_dir()), "{cgroups:?}");
    cgroups.into_iter().map(|cgroup| cgroup.top).collect()
}

fn read(cgroups: &[PathBuf], files: &[&str]) -> String {
    let paths = cgroups.iter().flat_map(|cgroup| files.iter().map(|file| cgroup.join(file)));
    paths.filter_map(|path| fs::read_to_string(path).ok()).collect()
}

#[test]
fn a_memory_hog_is_killed_and_never_succeeds() {
    let Some(fixture) = limited(&["--memory", "64M"]) else { return };
    hits_none(run(&fixture, &["--memory", "320M"], TOUCH_256M)).ok();
    run(&fixture, &["--memory", "64M"], TOUCH_256M).exits(137).says("[limit_memory]: the memory limit of 64M");
    fixture.exec("a", &format!("{TOUCH_256M}; echo on; true")).exits(137).prints("on\n").says("[limit_memory]");
    hits_none(fixture.exec("a", "true")).ok();
}

#[test]
fn swap_does_not_add_to_the_memory_limit() {
    let Some(fixture) = limited(&["--memory", "64M"]) else { return };
    fixture.exec("a", "true").ok();
    let swap = read(&cgroups(&fixture), &["memory.memsw.limit_in_bytes", "memory.swap.max"]);
    let has_swap = fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1);
    assert!(swap == "67108864\n" || swap == "0\n" || (swap.is_empty() && !has_swap), "{swap}");
}

#[test]
fn the_supervisor_outlives_many_small_processes_that_fill_the_memory() {
    let Some(fixture) = limited(&["--memory", "24M"]) else { return };
    let first = fixture.exec("a", "echo kept >/dev/shm/mark; until grep -qx 1000 /proc/$$/oom_score_adj; do :; done");
    hits_none(first).ok();
    let crowd = "trap 'kill $(jobs -p)' EXIT; for i in $(seq 300); do sleep 5 & done; wait";
    fixture.exec("a", crowd).exits(137).says("[limit_memory]");
    eventually("they have ended", || sleepers(&fixture).is_empty());
    fixture.exec("a", "cat /dev/shm/mark").ok().prints("kept\n");
}

#[test]
fn memory_that_no_process_holds_is_limited_too() {
    let Some(fixture) = limited(&["--memory", "16M"]) else { return };
    hits_none(run(&fixture, &["--memory", "16M"], &write(2, "/dev/shm/small"))).ok();
    run(&fixture, &["--memory", "16M"], &write(48, "/dev/shm/large")).exits(137).says("[limit_memory]");
}

#[test]
fn a_fork_bomb_is_held_and_its_call_can_still_be_killed() {
    let Some(fixture) = limited(&["--pids", "20"]).filter(|_| has_programs(&["dash"])) else { return };
    hits_none(run(&fixture, &["--pids", "600"], BOMB)).ok();
    fixture.exec("a", "echo kept >/dev/shm/mark").ok();
    let script = format!("{BOMB}; set -- /proc/[0-9]*; echo $#; exec sleep 902");
    let held = fixture.sandtree(&["exec", "a", "--timeout", "5s", "-c", &script]).exits(124);
    // The limit, less the shell that gave up, and sandtree's own two.
    held.says("[limit_pids]: the pids limit of 20").prints("21\n");
    assert_eq!(sleepers(&fixture), [""; 0]);
    hits_none(fixture.exec("a", "cat /dev/shm/mark")).ok().prints("kept\n");
}

#[test]
fn the_pids_limit_leaves_out_our_own_processes() {
    let Some(fixture) = limited(&["--pids", "1"]) else { return };
    hits_none(run(&fixture, &["--pids", "2"], "/bin/true; :")).ok();
    run(&fixture, &["--pids", "1"], "/bin/true; :").says("[limit_pids]");
}

#[test]
fn throttling_is_counted_and_named_only_when_the_call_fails() {
    let throttled = |fixture: &Fixture| {
        let stat = read(&cgroups(fixture), &["cpu.stat"]);
        stat.lines().find_map(|line| line.strip_prefix("nr_throttled ")?.parse::<u64>().ok()).unwrap()
    };
    let Some(slow) = limited(&["--cpus", "0.2"]) else { return };
    hits_none(slow.exec("a", SPIN)).ok();
    assert!(throttled(&slow) > 0);
    slow.exec("a", &format!("{SPIN}; exit 3")).exits(3).says("[limit_cpus]: the cpus limit of 0.2");
    let Some(free) = limited(&["--cpus", "64"]) else { return };
    hits_none(free.exec("a", &format!("{SPIN}; exit 3"))).exits(3);
    assert_eq!(throttled(&free), 0);
}

#[test]
fn the_sandbox_is_inside_its_cgroups_and_the_keeper_outside() {
    let Some(fixture) = limited(&ALL) else { return };
    fixture.exec("a", "cut -d: -f3 /proc/1/cgroup /proc/self/cgroup | sort -u").ok().prints("/\n");
    let keepers = fixture.keepers();
    let cgroups = fixture.cgroups();
    assert!(!cgroups.is_empty());
    for cgroup in cgroups {
        let members = fs::read_to_string(cgroup.leaf.join("cgroup.procs")).unwrap();
        assert!(!members.is_empty() && keepers.iter().all(|keeper| members.lines().all(|it| it != keeper.to_string())));
    }
}

#[test]
fn a_nested_sandbox_that_mounts_cgroups_cannot_raise_its_limit() {
    let flags = ["--nested", "--memory", "64M"];
    if is_root() {
        return drop(run(&fixture!(), &flags, "true").refuses("nested_as_root"));
    }
    let Some(fixture) = limited(&flags).filter(|_| has_programs(&["unshare", "mount"])) else { return };
    // It writes only once it has seen that the cgroup is the sandbox's own, which has pid 1 and no cgroup below it.
    let raise = format!(
        "mkdir /tmp/c && {{ mount -t cgroup -o memory none /tmp/c || mount -t cgroup2 none /tmp/c; }} && cd /tmp/c &&
        grep -qx 1 cgroup.procs && ! ls -d */ && echo mounted || exit
        echo -1 >memory.memsw.limit_in_bytes; echo -1 >memory.limit_in_bytes; echo max >memory.max
        mkdir -p own/deeper; chmod 0 own; {TOUCH_256M}"
    );
    let outcome = fixture.sandtree(&["exec", "a", "--", "unshare", "-UmC", "--keep-caps", "sh", "-c", &raise]);
    outcome.prints("mounted\n").exits(137).says("[limit_memory]");
    let cgroups = cgroups(&fixture);
    fixture.sandtree(&["stop", "a"]).ok();
    assert!(!cgroups.iter().any(|cgroup| cgroup.exists()));
}

#[test]
fn an_outer_limit_still_holds() {
    // The inner sandtree is under this limit too, and the hog must come to be far larger than a debug build.
    let Some(fixture) = limited(&["--memory", "192M"]) else { return };
    fixture.exec("a", "true").ok();
    let outer = fixture.cgroups().remove(0);
    let hog = format!("$SANDTREE run --rm --memory 320M -- {TOUCH_256M}");
    // All get the score that a command in `a` has. Otherwise its keeper might raise that of sandtree alone.
    let (score, leaf) = ("echo 1000 >/proc/self/oom_score_adj", outer.leaf.display());
    let enter = format!("sh -ec '{score}; echo 0 >{leaf}/cgroup.procs; exec {hog}'");
    let mut ways = vec![enter.clone()];
    if outer.top.parent().unwrap().extension().is_some_and(|kind| kind == "scope") {
        // A process cannot move itself out of a login session. And a new scope is not beneath the one that asks for it.
        let manager = if is_root() { "--system" } else { "--user" };
        let scope = format!("XDG_RUNTIME_DIR=/run/user/$(id -u) systemd-run {manager} --quiet --scope");
        ways = vec![format!("{scope} {enter}"), format!("{scope} -p MemoryMax=192M {hog}")];
    }
    fixture.host(&hog).ok();
    for way in ways {
        fixture.host(&way).exits(137).says("[limit_memory]");
    }
}

#[test]
fn no_cgroup_outlasts_a_stop_or_a_killed_keeper() {
    let Some(fixture) = limited(&ALL) else { return };
    let next: [(bool, &[&str]); 4] = [
        (false, &["stop", "a"]),
        (true, &["stop", "a"]),
        (true, &["exec", "a", "--", "true"]),
        (true, &["discard", "--force", "a"]),
    ];
    for (is_killed, command) in next {
        fixture.exec("a", "sleep 901 &").ok();
        // A sandbox that starts again makes the cgroup of its limits anew, under the same name.
        let leaves = fixture.cgroups().into_iter().map(|cgroup| cgroup.leaf.parent().unwrap().to_owned());
        let cgroups = if command[0] == "exec" { leaves.collect() } else { cgroups(&fixture) };
        if is_killed {
            fixture.keepers().into_iter().for_each(|keeper| _ = rustix::process::kill_process(keeper, Signal::KILL));
            eventually("the keeper has gone", || fixture.keepers().is_empty());
        }
        fixture.sandtree(command).ok();
        assert!(!cgroups.iter().any(|cgroup| cgroup.exists()), "after {command:?}");
    }
}

#[test]
fn a_sandbox_without_limits_gets_no_cgroup() {
    let fixture = fixture!();
    fixture.sandtree(&["create", "a"]).ok();
    fixture.exec("a", "true").ok();
    assert!(fixture.cgroups().is_empty());
}

#[test]
fn a_limit_that_cannot_be_enforced_is_refused_and_nothing_runs() {
    let fixture = fixture!();
    if !can_mount(&fixture) {
        return;
    }
    let read_only = "findmnt -rno TARGET -t cgroup,cgroup2 | xargs -rn1 mount -o remount,bind,ro";
    for (setup, why) in [("mount -t tmpfs none /sys/fs/cgroup", "no mounted cgroup"), (read_only, "is read-only")] {
        let run = |flags: &str| with_mounts(&fixture, setup, &format!("$SANDTREE run {flags} -- echo ran"));
        run("--disk 8M").ok().prints("ran\n");
        with_mounts(&fixture, setup, "$SANDTREE create a --pids 50").refuses("limit_unenforceable");
        for limit in ALL.chunks(2) {
            let refused = run(&limit.join(" ")).refuses("limit_unenforceable").prints("");
            refused.says(&format!("cannot enforce the {} limit", &limit[0][2..])).says(why);
        }
    }
    assert_eq!(listed(&fixture), [""; 0]);
}

/// This one is never left out, whatever is delegated to whoever runs it.
#[test]
fn a_memory_limit_either_holds_or_is_refused() {
    let outcome = run(&fixture!(), &["--memory", "64M"], &format!("{TOUCH_256M} && echo ran")).prints("");
    match outcome.code() {
        137 => outcome.says("[limit_memory]"),
        _ => outcome.refuses("limit_unenforceable"),
    };
}

#[test]
fn passing_the_disk_limit_ends_the_processes_and_rm_gets_below_it() {
    let Some(fixture) = limited(&["--disk", "8M"]) else { return };
    hits_none(fixture.exec("a", &format!("{}; sleep 901 &", write(4, "small")))).ok();
    fixture.exec("a", &write(12, "/tmp/large")).exits(137).says("[limit_disk]: the disk limit of 8M was passed");
    assert_eq!(sleepers(&fixture), [""; 0]);
    fixture.exec("a", "wc -c <small").ok().prints("4194304\n").says("still over its disk limit");
    fixture.exec("a", &write(3, "more")).exits(137).says("was passed");
    hits_none(fixture.exec("a", "rm /tmp/large more")).ok();
    fixture.exec("a", &write(6, "more")).exits(137).says("was passed");
}

#[test]
fn the_disk_limit_ends_a_call_that_goes_on_and_a_leftover_that_writes() {
    let Some(fixture) = limited(&["--disk", "8M"]) else { return };
    run(&fixture, &["--disk", "8M"], &format!("{}; sleep 60", write(12, "large"))).exits(137).says("[limit_disk]");
    fixture.exec("a", &format!("mkfifo /tmp/go; (read </tmp/go; {}; sleep 901) &", write(12, "large"))).ok();
    Started::sandtree(&fixture, &["exec", "a", "-c", "echo >/tmp/go"]).end();
    eventually("it has been stopped", || listed(&fixture) == ["a:stopped"]);
    fixture.exec("a", "true").ok().says("still over its disk limit");
}

#[test]
fn the_disk_limit_counts_blocks_once_wherever_they_are() {
    let fixture = fixture!();
    fixture.write("of-the-project", vec![1; 12 << 20]);
    let run = |script: &str| run(&fixture, &["--disk", "8M"], script);
    hits_none(run(&format!("truncate -s 1G sparse; {}; ln one two; ln one three", write(4, "one")))).ok();
    // On a slow machine, another test's deletions can put the measurement off until after a short call.
    let shut = format!("mkdir shut; exec 3>shut/file; chmod 0 shut; {}; sleep 60", write(12, "&3"));
    let deleted = format!("exec 3>gone; rm gone; {}; sleep 60", write(12, "&3"));
    for script in [shut, deleted] {
        run(&script).exits(137).says("[limit_disk]");
    }
}

#[test]
fn a_copy_of_the_project_does_not_count_against_the_disk_limit() {
    let fixture = fixture!();
    fixture.write("of-the-project", vec![1; 12 << 20]);
    let flags = ["--disk", "8M", "--copying", "always"];
    hits_none(run(&fixture, &flags, &write(5, "one"))).ok();
    fixture.sandtree(&[&["create", "a"], &flags[..]].concat()).ok();
    hits_none(fixture.run("a", &write(5, "one"))).ok();
    fixture.run("a", &(write(5, "two") + "; sleep 60")).exits(137).says("[limit_disk]");
}
