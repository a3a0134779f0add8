//! `merge --check` lands only the tree that it checked.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use sandtree_testkit::{Fixture, eventually};

use crate::project::{Steps, plain, repository, with_and_without_git};

#[test]
fn a_failed_check_merges_nothing_and_a_passed_one_merges_all() {
    with_and_without_git("echo old > f", |project| {
        project.work("echo box > f");
        project.merge_writes_nothing(&["--check", "echo complaint; grep -q old f"]).says("complaint").prints("");
        project.merge(&["--check", "grep -q box f && touch litter && echo check > f"]).ok();
        project.edit("ls; cat f").prints("f\nbox\n");
    });
}

#[test]
fn the_check_sees_the_merged_tree() {
    with_and_without_git("seq 9 > f; mkdir gone was-folder; touch gone/f was-folder/f was-file", |project| {
        project.work("sed -i s/1/box/ f; rm -r gone was-*; mkdir was-file; touch was-file/f; ln -s f was-folder");
        project.edit("sed -i s/9/host/ f; touch newer");
        let describe = "find . -name .git -prune -o -printf '%p %y %m\n' | sort; cat f";
        let outcome = project.merge(&["--check", describe]).ok();
        outcome.says(&project.edit(describe).stdout());
    });
}

#[test]
fn the_check_sees_nothing_that_would_not_be_merged() {
    let project = repository("echo ignored > .gitignore");
    project.work("touch f unnamed ignored .envrc ~/private /tmp/private");
    let script = "test -e f && for f in unnamed ignored .envrc ~/private /tmp/private; do test ! -e $f || exit 1; done";
    project.merge(&["--check", script, "--", "f", ".envrc"]).exits(3);
    project.edit("ls").prints("f\n");
}

#[test]
fn a_conflict_runs_no_check() {
    let project = plain("touch f");
    project.work("echo box > f");
    project.edit("echo host > f");
    assert!(!project.merge_writes_nothing(&["--check", "echo checking"]).stderr().contains("checking"));
}

/// Merges with a check that passes, and does `meanwhile` after it has started and before the merge goes on.
fn merge_around(project: &Fixture, meanwhile: impl FnOnce()) -> (Option<i32>, String) {
    // The check cannot end while its output is unread, since that is more than all the buffers on the way hold.
    let script = "echo started; yes | head -c 20000000";
    let mut command = project.command(&project.binary);
    let mut merge = command.args(["merge", "box", "--check", script]).stderr(Stdio::piped()).spawn().unwrap();
    let (mut said, mut text) = (BufReader::new(merge.stderr.take().unwrap()), String::new());
    said.read_line(&mut text).unwrap();
    assert_eq!(text, "started\n");
    meanwhile();
    said.read_to_string(&mut text).unwrap();
    (merge.wait().unwrap().code(), text.split_off(20_000_000))
}

#[test]
fn a_change_on_either_side_during_the_check_merges_nothing() {
    with_and_without_git("touch other", |project| {
        project.work("touch f");
        let changes: [&dyn Fn(); 2] = [&|| _ = project.edit("echo host > other"), &|| _ = project.work("echo box > f")];
        for change in changes {
            let (status, said) = merge_around(project, change);
            assert!(status == Some(1) && said.contains("changed_during_check") && !project.exists("f"), "{said}");
        }
        assert_eq!(merge_around(project, || ()).0, Some(0));
        assert_eq!(project.read("f"), "box\n");
    });
}

#[test]
fn a_merge_killed_during_its_check_leaves_no_process_and_no_change() {
    let project = plain("");
    project.work("touch f");
    let mut command = project.command(&project.binary);
    command.args(["merge", "box", "--check", "echo started; sleep 1000"]);
    let mut merge = command.stderr(Stdio::piped()).spawn().unwrap();
    merge.stderr.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    kill_process(Pid::from_child(&merge), Signal::KILL).unwrap();
    merge.wait().unwrap();
    eventually("the check has ended", || project.keepers().is_empty());
    project.diff(&["--name-status"]).ok().prints("A\tf\n");
}
