//! A sandbox's limits bind it and its descendants together. Every hog is bounded in itself, so a failure does no harm.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use sandtree_testkit::{Fixture, Outcome, eventually, fixture, has_programs, is_root, leave_out};

use crate::Script;

/// Two of these do not fit in 64M. The first stays for as long as its sandbox is live.
const HOLD_40M: &str = "head -c 40M /dev/zero >/dev/shm/held";
const TOUCH_40M: &str = "dd if=/dev/zero of=/dev/null bs=40M count=1 status=none";
const OUT_OF_MEMORY: &str = "[limit_memory]: the memory limit of 64M on \"main\" and its descendants was reached";

const SPIN: &str = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done";
const ALL: &str = "--memory 256M --cpus 1 --pids 100";

/// The sandbox `main` with `flags`, after `forks`. Where its limits are refused, the test is left out and must return.
#[track_caller]
fn tree(flags: &str, forks: &str) -> Option<Fixture> {
    let fixture = fixture!();
    let created = fixture.host(&format!("$SANDTREE create main {flags}"));
    if created.code() != 0 {
        leave_out(created.refuses("limit_unenforceable").stderr().lines().next().unwrap());
        return None;
    }
    fixture.script(forks);
    Some(fixture)
}

#[track_caller]
fn fits(outcome: Outcome) -> Outcome {
    assert!(!outcome.stderr().contains("[limit_"), "{outcome}");
    outcome.ok()
}

fn write(megabytes: u32, file: &str) -> String {
    format!("head -c {megabytes}M /dev/urandom >{file}")
}

/// Unlike bash, this shell gives up at the first that cannot start.
fn sleepers(count: u32) -> String {
    format!("dash -c 'for i in $(seq {count}); do sleep 901 & done'")
}

fn tops(fixture: &Fixture) -> Vec<PathBuf> {
    let mut tops: Vec<PathBuf> = fixture.cgroups().into_iter().map(|cgroup| cgroup.top).collect();
    tops.sort();
    tops.dedup();
    assert!(!tops.is_empty() && tops.iter().all(|top| top.is_dir()), "{tops:?}");
    tops
}

fn is_live(fixture: &Fixture, name: &str) -> bool {
    let list = fixture.sandtree(&["ls", "--json"]).ok().json();
    list.as_array().unwrap().iter().any(|item| item["name"] == name && item["state"] == "live")
}

fn kill_keeper(fixture: &Fixture, name: &str) {
    let folder = fixture.sandbox_folder(name);
    let keepers = || {
        let is_its = |pid: &_| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == folder);
        fixture.keepers().into_iter().filter(is_its).collect::<Vec<_>>()
    };
    keepers().into_iter().for_each(|keeper| _ = rustix::process::kill_process(keeper, Signal::KILL));
    eventually("the keeper has gone", || keepers().is_empty());
}

/// A cgroup with a memory limit, other than the test's own, from which commands can be started.
struct Elsewhere {
    /// `None` where systemd makes one for each command.
    folder: Option<PathBuf>,
    limit: &'static str,
}

impl Elsewhere {
    /// The fixture has a live sandbox, with only a memory limit.
    fn new(fixture: &Fixture, limit: &'static str) -> Self {
        let parent = tops(fixture)[0].parent().unwrap().to_owned();
        if parent.file_name().unwrap().to_str().unwrap().starts_with("sandtree-")
            && parent.extension() == Some("scope".as_ref())
        {
            return Self { folder: None, limit };
        }
        let folder = parent.join(fixture.root.file_name().unwrap());
        fs::create_dir_all(folder.join("shell")).unwrap();
        let file = ["memory.max", "memory.limit_in_bytes"].into_iter().find(|file| folder.join(file).exists());
        fs::write(folder.join(file.unwrap()), limit).unwrap();
        Self { folder: Some(folder), limit }
    }

    fn exec(&self, fixture: &Fixture, name: &str, script: &str) -> Outcome {
        let enter = match &self.folder {
            Some(folder) => format!("echo 0 >{}/shell/cgroup.procs && exec", folder.display()),
            None => format!(
                "XDG_RUNTIME_DIR=/run/user/$(id -u) systemd-run {} --quiet --scope -p MemoryMax={}",
                if is_root() { "--system" } else { "--user" },
                self.limit
            ),
        };
        fixture.host(&format!("{enter} $SANDTREE exec {name} -c '{script}'"))
    }

    /// Fails where sandtree has left a cgroup in it.
    fn remove(self, fixture: &Fixture) {
        fixture.script("st stop main");
        for folder in self.folder.iter().flat_map(|folder| [folder.join("shell"), folder.clone()]) {
            eventually("the cgroup is empty", || fs::remove_dir(&folder).is_ok());
        }
    }
}

#[test]
fn memory_is_shared_whichever_sandboxes_are_live() {
    let Some(fixture) = tree("--memory 64M", "st fork main a b; st fork a deep") else { return };
    for (holder, hog) in [("a", "b"), ("main", "deep"), ("deep", "a")] {
        fits(fixture.exec(holder, HOLD_40M));
        fixture.exec(hog, TOUCH_40M).exits(137).says(OUT_OF_MEMORY);
        // A kill in another sandbox is not this one's.
        fits(fixture.exec(holder, "rm /dev/shm/held"));
        fits(fixture.exec(hog, TOUCH_40M));
        fixture.script("st stop main");
    }
    fits(fixture.exec("a", HOLD_40M));
    fixture.exec("main", TOUCH_40M).exits(137).says("[limit_memory]: the memory limit of 64M was reached");
    // Nor is one from before it started.
    fits(fixture.exec("b", "true"));
}

#[test]
fn the_limit_outlasts_the_sandbox_that_started_first() {
    let Some(fixture) = tree("--memory 64M", "st fork main a b c; st exec a -- true") else { return };
    fits(fixture.exec("b", HOLD_40M));
    fixture.script("st stop a");
    fixture.exec("c", TOUCH_40M).exits(137).says(OUT_OF_MEMORY);
    kill_keeper(&fixture, "c");
    fixture.exec("a", TOUCH_40M).exits(137).says(OUT_OF_MEMORY);
    fixture.script("st stop b");
    fits(fixture.exec("a", TOUCH_40M));
}

#[test]
fn two_trees_share_nothing() {
    let Some(fixture) = tree("--memory 64M", "st fork main a; st create other --memory 64M") else { return };
    fits(fixture.exec("a", HOLD_40M));
    fits(fixture.exec("other", TOUCH_40M));
    fixture.exec("main", TOUCH_40M).exits(137);
}

#[test]
fn a_childs_narrower_limit_binds_its_own_subtree() {
    for flags in ["--memory 256M", "--pids 100", ""] {
        let Some(fixture) = tree(ALL, "").and_then(|_| tree(flags, "st fork main wide")) else { return };
        fixture.script("st fork main narrow --memory 64M; st fork narrow deep");
        fits(fixture.exec("wide", HOLD_40M));
        fits(fixture.exec("narrow", HOLD_40M));
        fixture
            .exec("deep", TOUCH_40M)
            .exits(137)
            .says("]: the memory limit of 64M on \"narrow\" and its descendants was");
        fixture.exec("narrow", TOUCH_40M).exits(137).says("]: the memory limit of 64M was reached");
        fits(fixture.exec("wide", TOUCH_40M));
    }
}

#[test]
fn a_child_with_a_limit_of_its_own_is_told_when_it_hits_its_ancestors() {
    let Some(fixture) = tree("--memory 64M --pids 30", "st fork main a; st fork main b --memory 60M --pids 25") else {
        return;
    };
    if !has_programs(&["dash"]) {
        return;
    }
    fits(fixture.exec("b", TOUCH_40M));
    fits(fixture.exec("a", &format!("{HOLD_40M}; {}", sleepers(15))));
    fixture.exec("b", TOUCH_40M).exits(137).says(OUT_OF_MEMORY);
    fixture.exec("b", &sleepers(15)).says("[limit_pids]: the pids limit of 30 on \"main\" and its descendants was");
    fixture.script("st stop main");
    fits(fixture.exec("b", &sleepers(15)));
    fixture.exec("b", &sleepers(15)).says("[limit_pids]: the pids limit of 25 was reached");
}

#[test]
fn a_fork_that_has_no_room_to_start_names_the_limit() {
    let Some(fixture) = tree("--pids 10", "st fork main a b c d").filter(|_| has_programs(&["dash"])) else { return };
    fits(fixture.exec("b", "true"));
    fixture.script("st stop b");
    fixture.exec("a", &sleepers(20)).says("[limit_pids]");
    // The call that has ended leaves room for a supervisor or two, and a call needs more.
    let outcomes = ["b", "c", "d"].map(|name| fixture.exec(name, "/bin/true; /bin/true"));
    let [.., last] = outcomes;
    assert_ne!(last.code(), 0, "{last}");
    last.says("the pids limit of 10 on \"main\" and its descendants was reached");
    fixture.script("st stop main");
    fits(fixture.exec("d", "/bin/true; /bin/true"));
}

#[test]
fn the_check_of_a_merge_is_under_the_trees_limits() {
    let Some(fixture) = tree("--memory 64M", "st fork main a b; st exec a -c 'echo >new'") else { return };
    fits(fixture.exec("b", HOLD_40M));
    let merge = || fixture.sandtree(&["merge", "a", "--check", TOUCH_40M]);
    merge().exits(1).says(OUT_OF_MEMORY);
    fixture.script("st stop b");
    fits(merge());
}

#[test]
fn processor_time_is_shared() {
    let Some(fixture) = tree("--cpus 0.2", "st fork main a b; st exec b -- true") else { return };
    let slowed = "[limit_cpus]: the cpus limit of 0.2 on \"main\" and its descendants slowed";
    fixture.exec("a", &format!("{SPIN}; exit 3")).exits(3).says(slowed);
    assert_eq!((fixture.cgroups().len(), tops(&fixture).len()), (2, 1));
    let Some(free) = tree("--cpus 64", "st fork main a; st fork main slow --cpus 0.2") else { return };
    free.exec("slow", &format!("{SPIN}; exit 3")).exits(3).says("]: the cpus limit of 0.2 slowed");
    fits(free.exec("a", SPIN));
    assert_eq!(free.exec("a", &format!("{SPIN}; exit 3")).exits(3).stderr(), "");
}

#[test]
fn sandboxes_started_from_different_cgroups_share_the_limit() {
    let Some(fixture) = tree("--memory 64M", "st fork main a b") else { return };
    fits(fixture.exec("a", HOLD_40M));
    let elsewhere = Elsewhere::new(&fixture, "1G");
    elsewhere.exec(&fixture, "b", TOUCH_40M).exits(137).says(OUT_OF_MEMORY);
    fixture.script("st stop main");
    fits(elsewhere.exec(&fixture, "b", HOLD_40M));
    fixture.exec("a", TOUCH_40M).exits(137).says(OUT_OF_MEMORY);
    fixture.script("st stop b");
    fits(fixture.exec("a", TOUCH_40M));
    elsewhere.remove(&fixture);
}

#[test]
fn a_sandbox_that_joins_its_tree_keeps_the_outer_limit_that_it_was_started_under() {
    let Some(fixture) = tree("--memory 256M", "st fork main a b; st exec a -- true") else { return };
    let elsewhere = Elsewhere::new(&fixture, "32M");
    elsewhere.exec(&fixture, "b", TOUCH_40M).exits(137).says("[limit_memory]");
    fits(fixture.exec("a", TOUCH_40M));
    fixture.script("st stop b");
    fits(fixture.exec("b", TOUCH_40M));
    elsewhere.remove(&fixture);
}

#[test]
fn a_sandbox_that_cannot_reach_its_trees_cgroups_is_refused() {
    let Some(fixture) = tree("--memory 64M", "st fork main a b; st exec a -- true") else { return };
    if !has_programs(&["unshare", "mount"]) {
        return;
    }
    let cover = format!("mount -t tmpfs none {}", tops(&fixture)[0].display());
    let start = "unshare --map-user=1000 --map-group=1000 $SANDTREE exec b -- echo ran";
    let refused =
        fixture.host(&format!("unshare -Urm sh -ec '{cover}; {start}'")).refuses("limit_unenforceable").prints("");
    refused.says("cannot enforce the memory limit").says("cannot be seen from here");
    fits(fixture.exec("b", "echo ran")).prints("ran\n");
}

#[test]
fn sandboxes_that_start_and_stop_at_once_end_up_in_one_tree() {
    let Some(fixture) = tree(ALL, "st fork main a b c; st fork main d --pids 50; st fork d e") else { return };
    let each = |work: &str| {
        let start = format!("for name in a b c e; do ({work}) & started=\"$started $!\"; done");
        fits(fixture.script(&format!("{start}; for one in $started; do wait $one; done")))
    };
    each("for i in 1 2 3 4 5; do st run --name $name -- true; done; st exec $name -- true");
    let tops = tops(&fixture);
    assert_eq!(fixture.cgroups().len(), 4 * tops.len(), "{tops:?}");
    each("st stop $name");
    assert!(!tops.iter().any(|top| top.exists()), "{tops:?}");
}

#[test]
fn no_cgroup_outlasts_the_last_sandbox_of_a_tree() {
    let Some(fixture) = tree(ALL, "st fork main a; st fork main narrow --memory 64M; st fork narrow deep") else {
        return;
    };
    let ways: [(&[&str], &str); 5] = [
        (&[], "st stop main"),
        (&[], "st stop a; st stop deep"),
        (&["a", "deep"], "st ls"),
        (&["deep"], "st stop a"),
        (&["a"], "st discard --force main"),
    ];
    for (killed, next) in ways {
        fixture.script("st exec a -c 'sleep 901 &'; st exec deep -c 'sleep 901 &'");
        let tops = tops(&fixture);
        killed.iter().for_each(|name| kill_keeper(&fixture, name));
        fixture.script(next);
        assert!(!tops.iter().any(|top| top.exists()) && fixture.cgroups().is_empty(), "after {next}");
    }
}

#[test]
fn a_tree_without_limits_gets_no_cgroup() {
    let Some(fixture) = tree("", "st fork main a; st exec main -- true; st exec a -- true") else { return };
    assert!(!fixture.sandbox_folder("a").join("../../cgroups").exists());
    assert!(!fixture.sandbox_folder("a").join("disk-baseline.json").exists());
}

#[test]
fn the_disk_limit_counts_every_sandbox_of_the_subtree_live_or_not() {
    let Some(fixture) = tree("--disk 8M", "st fork main a b idle; st fork b deep") else { return };
    fits(fixture.run("a", &write(5, "one")));
    fits(fixture.exec("idle", "sleep 901 &"));
    let passed = "[limit_disk]: the disk limit of 8M on \"main\" and its descendants was passed";
    fixture.exec("deep", &write(5, "two")).exits(137).says(passed);
    eventually("the whole subtree has stopped", || !is_live(&fixture, "idle"));
    fixture.run("b", "true").ok().says("on \"main\" and its descendants is still passed");
    fixture.run("main", &write(3, "three")).exits(137).says("the disk limit of 8M was passed");
    fixture.script("st discard --force a; st discard --force b");
    fits(fixture.exec("main", &write(3, "four")));
}

#[test]
fn a_fork_does_not_reset_the_disk_limit_and_a_shared_layer_counts_once() {
    let Some(fixture) = tree("--disk 8M", "") else { return };
    fits(fixture.exec("main", &write(5, "one")));
    // Enough layers for some to be compacted, with each still in use.
    fixture.script("for i in 1 2 3 4 5 6 7 8 9; do st exec main -c \"echo >$i\"; st fork main c$i; done");
    fits(fixture.exec("c9", &format!("cat one >/dev/null; {}", write(1, "two"))));
    fixture.exec("main", &write(3, "three")).exits(137).says("[limit_disk]");
}

#[test]
fn the_copy_of_a_busy_parent_counts_against_the_disk_limit() {
    let Some(fixture) = tree("--disk 8M", "") else { return };
    fits(fixture.exec("main", &format!("{}; sleep 901 &", write(3, "one"))));
    fixture.script("st fork main a; st fork main b");
    fits(fixture.exec("a", "true"));
    fixture.exec("a", &write(3, "two")).exits(137).says("[limit_disk]");
}

#[test]
fn a_childs_narrower_disk_limit_counts_only_its_own_subtree() {
    let Some(fixture) = tree("--disk 64M", "") else { return };
    fits(fixture.exec("main", &write(10, "one")));
    fixture.script("st fork main wide; st fork main narrow --disk 8M; st fork narrow deep");
    fits(fixture.exec("wide", &format!("{}; sleep 901 &", write(10, "two"))));
    fits(fixture.exec("narrow", &write(5, "three")));
    fixture.exec("deep", &write(5, "four")).exits(137).says("the disk limit of 8M on \"narrow\" and its descendants");
    fits(fixture.exec("wide", "grep -qx sleep /proc/*/comm"));
}

#[test]
fn a_deleted_file_that_is_held_open_counts_and_what_is_no_layer_does_not() {
    let Some(fixture) = tree("--disk 8M", "st fork main a b") else { return };
    for folder in ["kept", "output"] {
        fixture.write(fixture.sandbox_folder("a").join(folder).join("large"), vec![1; 9 << 20]);
    }
    fits(fixture.exec("b", &format!("{}; rm two", write(5, "two"))));
    fits(fixture.exec("a", &format!("{}; exec 7<gone; rm gone; sleep 901 &", write(5, "gone"))));
    assert!(is_live(&fixture, "a"));
    // This call may survive: stopping the other frees its file.
    fixture.exec("b", &write(5, "two"));
    eventually("the sandbox that holds it has stopped", || !is_live(&fixture, "a"));
}

#[test]
fn a_merge_that_passes_the_disk_limit_lands_whole() {
    let fixture = fixture!().with_files(&[("a", "a")]).committed();
    fixture.script("st create main --disk 12M; st fork main child");
    fits(fixture.exec("child", &format!("{}; git add -A; git commit -qm large", write(5, "large"))));
    fixture.script("st merge child --rm");
    fits(fixture.exec("main", "git log -1 --format=%s; git status --short")).prints("large\n");
    fixture.exec("main", &write(3, "more")).exits(137).says("[limit_disk]");
}
