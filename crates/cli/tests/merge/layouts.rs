//! Commits come back in each way that a repository can be laid out.

use sandtree_testkit::{Fixture, leave_out};

use crate::project::{Steps, lines_with, plain, repository};

/// A commit merges beside an edit of the host's in the same file, and is taken back.
#[track_caller]
fn a_commit_merges_and_is_undone(project: &Fixture) {
    let before = project.log("HEAD");
    project.work("sed -i s/1/box/ f; touch new; git add f new; git commit -qm inside");
    project.edit("sed -i s/9/host/ f");
    assert_eq!(project.log("HEAD"), before);
    project.merge(&[]).ok();
    assert_eq!(project.log("HEAD"), format!("inside {before}"));
    assert_eq!(project.read("f"), lines_with(&[("1", "box"), ("9", "host")]));
    project.has_status(" M f\n");
    project.undo(&[]).ok();
    assert_eq!((project.log("HEAD"), project.read("f")), (before, lines_with(&[("9", "host")])));
    project.has_status(" M f\n");
}

fn after(script: &str) -> Fixture {
    let project = repository("seq 9 > f");
    project.edit(script);
    project
}

#[test]
fn commits_merge_with_packed_refs() {
    a_commit_merges_and_is_undone(&after("git gc -q"));
}

#[test]
fn commits_merge_with_a_split_index() {
    a_commit_merges_and_is_undone(&after("git config core.splitIndex true; git update-index --split-index"));
}

#[test]
fn commits_merge_with_a_sparse_checkout() {
    let script = "mkdir far; touch far/f; git add far; git commit -qm far; git sparse-checkout set --sparse-index near";
    a_commit_merges_and_is_undone(&after(script));
}

#[test]
fn commits_merge_on_a_detached_head() {
    let project = after("git switch -q --detach");
    a_commit_merges_and_is_undone(&project);
    assert_eq!(project.log("main"), "first");
}

#[test]
fn commits_merge_in_shallow_and_borrowing_clones() {
    for flags in ["--depth 1 file://$PWD", "--shared ."] {
        let mut project = after(&format!("git commit -q --allow-empty -m second; git clone -q {flags} ../clone"));
        project.project = project.root.join("clone");
        a_commit_merges_and_is_undone(&project);
    }
}

#[test]
fn commits_merge_in_sha256_and_reftable_repositories() {
    for format in ["--object-format=sha256", "--ref-format=reftable"] {
        let project = plain("seq 9 > f");
        if project.host(&format!("git init -q {format}")).code() != 0 {
            return leave_out(&format!("git has no {format}"));
        }
        a_commit_merges_and_is_undone(&project.committed());
    }
}

#[test]
fn commits_merge_in_a_linked_worktree() {
    let mut project = after("git worktree add -q ../linked");
    project.project = project.root.join("linked");
    a_commit_merges_and_is_undone(&project);
    project.edit("git -C ../project status --short").prints("");
    assert_eq!(project.log("main"), "first");
}

#[test]
fn a_branch_that_another_worktree_has_checked_out_does_not_move() {
    let project = after("git branch side");
    project.work("git switch -q side; git commit -q --allow-empty -m inside");
    project.edit("git worktree add -q ../linked side");
    project.merge(&[]).ok().says("another worktree");
    assert_eq!([project.log("side"), project.log("sandtree/box")], ["first", "inside first"]);
}

#[test]
fn commits_on_a_head_detached_inside_are_parked() {
    let project = repository("");
    project.work("git switch -q --detach; git commit -q --allow-empty -m inside");
    project.merge(&[]).ok();
    assert_eq!([project.log("HEAD"), project.log("sandtree/box")], ["first", "inside first"]);
}

#[test]
fn the_first_commit_of_an_unborn_branch_merges() {
    let project = plain("git init -q; touch f");
    project.work("touch new; git add -A; git commit -qm inside");
    project.merge(&[]).ok();
    assert_eq!(project.log("main"), "inside");
    project.has_status("");
    project.undo(&[]).ok();
    project.has_status("?? f\n");
}

fn with_a_submodule() -> Fixture {
    after(
        "git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add ../origin sub
        git commit -qm added",
    )
}

#[test]
fn a_submodule_removed_inside_loses_no_commit_or_edit() {
    let project = with_a_submodule();
    project.work("git -C sub commit -q --allow-empty -m inner; git rm -qf sub; git commit -qm removed");
    project.edit("touch sub/newer");
    project.merge(&[]).ok();
    project.edit("ls sub; git -C sub log --format=%s").prints("newer\ninner\nfirst\n");
    assert_eq!(project.log("main"), "removed added first");
}

#[test]
fn commits_in_a_submodule_merge_with_the_one_that_records_them() {
    let project = with_a_submodule();
    project.work("cd sub; echo box > f; git commit -qam inner; cd ..; git commit -qam outer");
    project.edit("git -C sub log --format=%s").prints("first\n");
    project.merge(&["--rm"]).ok().says("dropped");
    project.edit("cd sub; git fsck --strict; git log --format=%s; cat f").prints("inner\nfirst\nbox\n");
    assert_eq!(project.log("main"), "outer added first");
    project.has_status("");
}
