//! What a patch does not tell is said beside it, and a merge claims only what it did.

use serde_json::json;

use crate::project::{Steps, plain, repository, with_and_without_git};

#[test]
fn what_a_commit_holds_beyond_the_diff_is_listed() {
    let cases = [
        ("echo x > new; git add new; git commit -qm inside; rm new", "new", "not among the merged files"),
        ("git switch -qc side; echo x > f; git commit -qam inside; seq 9 > f", "f", "other contents"),
        ("git rm -q f; git commit -qm inside; seq 9 > f", "f", "deleted in the commits"),
        ("echo x > f; git commit -qam one; seq 9 > f; git commit -qam two", "f", "takes that back"),
        ("echo x > f; git commit -qam inside; echo y > f", "f", "other contents"),
    ];
    for (inside, path, reason) in cases {
        let project = repository("seq 9 > f");
        project.work(inside);
        project.diff(&[]).ok().says("the diff does not show").says(reason);
        let branch = &project.diff(&["--json"]).json()["branches"][0];
        assert_eq!((&branch["unshown"][0]["path"], &branch["reason"]), (&json!(path), &json!(null)));
        project.merge(&[]).ok().says(reason);
    }
}

#[test]
fn a_commit_of_the_hosts_other_branch_is_listed() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    let project = repository("seq 9 | tee f g");
    project.work("true");
    project.edit("git switch -qc other; echo other > g; git commit -qam outside");
    project.work("echo box > f; git add -A; git commit -qm inside");
    project.diff(&[]).ok().says("g: committed as the project has it");
    project.edit("git switch -q main");
    project.merge(&[]).ok().says("g: committed with other contents");
}

#[test]
fn commits_that_the_diff_shows_in_full_need_no_caution() {
    let project = repository("seq 9 | tee f g; git init -q; git config core.autocrlf input");
    project.work(
        "echo box > f; chmod +x f; rm g; ln -s f link; printf 'a\\r\\n' > crlf; git add -A; git commit -qm inside",
    );
    assert_eq!(project.merge(&["--json"]).ok().json()["branches"][0]["unshown"], json!([]));
}

#[test]
fn an_edit_that_the_host_took_back_does_not_return_in_silence() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    with_and_without_git("seq 9 | tee f g", |project| {
        project.work("true");
        project.edit("sed -i s/9/regretted/ f; touch g; sleep 0.02");
        project.work("sed -i s/1/box/ f g");
        project.edit("seq 9 > f");
        assert_eq!(project.diff(&["--json"]).json()["may_restore"], json!(["f"]));
        project.diff(&[]).ok().says("may bring it back:\n  f: ");
        project.merge(&[]).ok().says("may bring it back:\n  f: ");
    });
}

#[test]
fn a_sandboxes_own_merge_and_undo_are_not_taken_for_a_revert() {
    let project = plain("seq 9 > f");
    let merge = || assert_eq!(project.merge(&["--json"]).ok().json()["may_restore"], json!([]));
    project.work("echo one >> f");
    merge();
    project.undo(&[]).ok();
    merge();
    project.work("echo two >> f");
    merge();
}

#[test]
fn a_merge_that_writes_nothing_says_so() {
    let project = repository("echo out > .gitignore");
    project.work("touch out");
    project.merge(&[]).ok().says("nothing was merged").says("1 ignored file left out; --ignored includes them");
    project.work("touch .envrc");
    project.merge(&[]).exits(3).says("nothing was merged").says(".envrc");
}

#[test]
fn a_file_moved_to_an_ignored_path_keeps_its_sandbox() {
    let project = repository("echo out > .gitignore; seq 9 > f");
    project.work("mkdir out; mv f out/g");
    project.diff(&[]).ok().says("f -> out/g");
    project.merge(&["--rm"]).ok().says("f -> out/g").says("the sandbox is kept");
    project.merge(&["--rm", "--ignored"]).ok().says("dropped");
    assert!(project.exists("out/g"));
}

#[test]
fn git_gc_inside_is_no_change_of_settings() {
    let project = repository("touch f");
    project.work("git gc -q");
    assert_eq!(project.diff(&["--json"]).json()["left_behind"], json!([]));
    project.work("mkdir -p .git/info; echo x >> .git/info/exclude");
    project.diff(&[]).ok().says("stay in the sandbox");
}

#[test]
fn an_empty_check_is_refused() {
    let project = plain("");
    project.work("touch new");
    project.merge(&["--check", ""]).exits(2).says("empty");
}

#[test]
fn a_repository_made_inside_is_given_a_way_out() {
    let project = plain("touch f");
    project.work("git init -q; git add f; git commit -qm inside");
    project.merge(&[]).exits(3).says("sandtree cp box:/tmp/all.bundle .");
    project.work("git bundle create /tmp/all.bundle --all");
    project.edit("$SANDTREE cp box:/tmp/all.bundle .; git clone -q all.bundle ../clone; ls ../clone").prints("f\n");
}

#[test]
fn tags_resets_and_files_of_another_branch_are_pointed_out() {
    let project = repository("touch f");
    project.edit("git commit -q --allow-empty -m second");
    project.work("git tag v1; git reset -q HEAD~; git switch -qc side; echo box > f; git commit -qam inside");
    let outcome = project.merge(&["--rm"]).ok().says("dropped");
    outcome.says("the tag v1 stays").says("the reset of main").says("side is not checked out");
    project.edit("git add f; git switch -q side; git status --short; git log -1 --format=%s").prints("inside\n");
}
