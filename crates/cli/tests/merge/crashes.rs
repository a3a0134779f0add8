//! A merge that is cut short at any step leaves the old tree or the new one.

use std::collections::BTreeSet;

use sandtree_testkit::{Fixture, Snapshot, eventually, has_programs};

use crate::project::{Steps, plain, repository};
use crate::tracing::{Call, MERGE, journalled_changes};

const UNDO: &[&str] = &["undo", "--project"];

fn with_every_kind_of_change() -> Fixture {
    let project = plain("mkdir gone was-folder mode; seq 9 | tee f gone/f was-folder/f was-file; chmod 750 gone");
    project.work(
        "sed -i s/1/box/ f; rm -r gone was-*; mkdir was-file; echo box > was-file/f
        ln -s f was-folder; chmod 700 mode",
    );
    project.edit("sed -i s/9/host/ f");
    project
}

fn with_a_commit() -> Fixture {
    let project = repository("echo old | tee f staged");
    project.work("echo box > f; git commit -qam inside");
    project.edit("echo host > staged; git add staged");
    project
}

/// The files, and in a repository the branches, the index, and any lock or draft.
fn state(project: &Fixture) -> (Snapshot, String) {
    let git = "git log --all --format='%s %D'; git ls-files --stage; find .git -name '*.lock' -o -name '*sandtree*'";
    (project.tree(), if project.exists(".git") { project.edit(git).stdout() } else { String::new() })
}

/// A git that a killed sandtree started drops its locks by itself, once it sees its input end.
fn wait_for_git(project: &Fixture) {
    eventually("git has dropped its locks", || {
        !project.exists(".git/refs/heads/main.lock") && !project.exists(".git/HEAD.lock")
    });
}

/// Cuts `command` short at each of `steps`, in a project of its own. The next command must find one state or the
/// other, and from the old one the command must then complete.
fn old_or_new(make: impl Fn() -> Fixture, command: &[&str], cut_short: impl Fn(&Fixture, &Call) -> Option<bool>) {
    let model = make();
    let old = state(&model);
    let steps = journalled_changes(&model, command);
    let new = state(&model);
    let mut seen = BTreeSet::new();
    for step in steps {
        println!("at {}", step.line);
        let project = make();
        let claims_new = cut_short(&project, &step);
        let listed = project.sandtree(&["ls", "--json"]).ok();
        assert!(!listed.stderr().contains("meanwhile"), "{listed}");
        wait_for_git(&project);
        let found = state(&project);
        let is_new = found == new;
        assert_eq!(claims_new.unwrap_or(is_new), is_new);
        if !is_new {
            assert_eq!(found, old);
            project.sandtree(command).ok();
            assert_eq!(state(&project), new);
        }
        // The records agree with the tree: there is one merge to take back, or to make again.
        project.sandtree(if command == MERGE { UNDO } else { MERGE }).ok();
        assert_eq!(state(&project), old);
        seen.insert(is_new);
    }
    assert_eq!(seen.len(), 2);
}

fn killed_at_each_step(make: impl Fn() -> Fixture, command: &[&str]) {
    if has_programs(&["strace"]) {
        old_or_new(make, command, |project, step| {
            step.kill(project, command);
            None
        });
    }
}

#[test]
fn a_merge_killed_at_any_step_leaves_the_old_tree_or_the_new() {
    killed_at_each_step(with_every_kind_of_change, MERGE);
}

#[test]
fn a_merge_of_a_commit_killed_at_any_step_leaves_files_branch_and_index_in_step() {
    killed_at_each_step(with_a_commit, MERGE);
}

#[test]
fn an_undo_killed_at_any_step_leaves_the_old_tree_or_the_new() {
    let merged = || {
        let project = plain("echo old | tee f gone");
        project.work("echo box > f; rm gone");
        project.merge(&[]).ok();
        project
    };
    killed_at_each_step(merged, UNDO);
}

#[test]
fn a_full_disk_at_any_step_leaves_the_old_tree_or_the_new_and_says_which() {
    if has_programs(&["strace"]) {
        old_or_new(with_every_kind_of_change, MERGE, |project, step| {
            let outcome = step.fail(project, MERGE);
            assert!(outcome.code() == 0 || outcome.stderr().contains("No space left"), "{outcome}");
            Some(outcome.code() == 0 || outcome.stderr().contains("the merge is made"))
        });
    }
}

#[test]
fn a_killed_merge_that_only_moves_bases_blocks_no_later_command() {
    let make = || {
        let project = plain("");
        project.work("echo same > f");
        project.edit("echo same > f");
        project
    };
    if has_programs(&["strace"]) {
        for step in journalled_changes(&make(), MERGE) {
            let project = make();
            step.kill(&project, MERGE);
            project.merge(&["--rm"]).ok().says("dropped");
        }
    }
}

/// The step that makes a merge final.
fn point_of_no_return(steps: &[Call]) -> usize {
    steps.iter().position(|step| step.line.contains("/committed")).unwrap()
}

#[test]
fn a_recovery_killed_at_any_step_is_completed_by_the_next() {
    if !has_programs(&["strace"]) {
        return;
    }
    let model = with_every_kind_of_change();
    let old = model.tree();
    let steps = journalled_changes(&model, MERGE);
    let last_moment = point_of_no_return(&steps);
    for (crash, expected) in [(&steps[last_moment], old), (&steps[last_moment + 1], model.tree())] {
        let crashed = || {
            let project = with_every_kind_of_change();
            crash.kill(&project, MERGE);
            project
        };
        let recovery: Vec<Call> =
            crate::tracing::calls(&crashed(), &["ls"]).into_iter().filter(Call::is_a_change).collect();
        println!("{} steps", recovery.len());
        for step in recovery {
            println!("at {}", step.line);
            let project = crashed();
            step.kill(&project, &["ls"]);
            project.sandtree(&["ls"]).ok();
            assert_eq!(project.tree(), expected);
        }
    }
}

#[test]
fn recovery_overwrites_no_edit_made_after_the_crash() {
    let make = || {
        let project = plain("mkdir d; echo old | tee f gone d/f");
        project.work("rm -r gone d; mkdir e; echo box | tee f new e/f");
        project
    };
    if !has_programs(&["strace"]) {
        return;
    }
    let steps = journalled_changes(&make(), MERGE);
    let is_wanted = |step: &&Call| step.name.starts_with("rename") || step.line.contains("/committed");
    for step in steps.iter().filter(is_wanted) {
        println!("at {}", step.line);
        let project = make();
        step.kill(&project, MERGE);
        let paths = "f gone new d/f e/f";
        let edited = project.edit(&format!("mkdir -p d e; echo later | tee -a {paths} >&2; cat {paths}")).stdout();
        project.sandtree(&["ls"]).ok();
        project.edit(&format!("cat {paths}")).prints(&edited);
        project.edit("ls -A").prints("d\ne\nf\ngone\nnew\n");
    }
}

#[test]
fn recovery_overwrites_no_commit_made_after_the_crash() {
    if !has_programs(&["strace"]) {
        return;
    }
    let steps = journalled_changes(&with_a_commit(), MERGE);
    let project = with_a_commit();
    steps[point_of_no_return(&steps) + 1].kill(&project, MERGE);
    wait_for_git(&project);
    project.edit("rm .git/index.lock; git commit -qm later");
    project.sandtree(&["ls"]).ok().says("has moved meanwhile");
    assert_eq!([project.log("main"), project.log("--branches=sandtree-recovered")], ["later first", "inside first"]);
    project.has_status(" M f\n");
}
