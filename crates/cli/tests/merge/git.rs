//! Commits come back as objects, and a branch moves only where that loses nothing.

use crate::project::{Steps, lines_with, repository};

const START: &str = "seq 9 | tee f g";
const COMMIT: &str = "sed -i s/1/box/ f; git commit -qam inside";

#[test]
fn commits_move_the_branch_with_its_index_and_files_only_at_merge() {
    let project = repository(START);
    project.work(&format!("{COMMIT}; git rm -q g; touch new; git add new; git commit -qm second; echo dirty >> new"));
    project.diff(&[]).ok().says("2 commits on main");
    assert_eq!(project.log("--all"), "first");
    project.merge(&[]).ok();
    assert_eq!(project.log("main"), "second inside first");
    project.has_status(" M new\n");
    project.work("git commit -qam third");
    project.merge(&["--rm"]).ok().says("1 commit on main").says("dropped");
    assert_eq!(project.log("main"), "third second inside first");
    project.has_status("");
}

#[test]
fn a_failing_signer_and_failing_hooks_stop_nothing() {
    let project = repository(START);
    project.edit(
        "git config --global commit.gpgsign true; git config --global gpg.program false; mkdir -p .git/hooks
        for hook in pre-commit reference-transaction post-index-change post-merge; do
            printf '#!/bin/sh\ntouch %s/ran; exit 1' $HOME > .git/hooks/$hook; chmod +x .git/hooks/$hook
        done",
    );
    project.work("echo box > f; git -c core.hooksPath=/dev/null commit -qam inside");
    project.diff(&["--name-status"]).ok().prints("M\tf\n");
    project.merge(&[]).ok();
    assert_eq!(project.log("main"), "inside first");
    assert!(!project.home.join("ran").exists());
}

#[test]
fn hooks_and_config_work_inside_and_stay_there() {
    let project = repository(START);
    let config = project.read(".git/config");
    let hook = "mkdir -p .git/hooks; printf '#!/bin/sh\necho hooked' > .git/hooks/pre-commit; chmod +x .git/hooks/*";
    project
        .work(&format!("{hook}; git config my.key value; {COMMIT}; git config my.key"))
        .prints("value\n")
        .says("hooked");
    project.merge(&["--allow-protected", "--ignored"]).ok().says("stay in the sandbox");
    assert!(!project.exists(".git/hooks/pre-commit"));
    assert_eq!((project.read(".git/config"), project.log("main")), (config, "inside first".into()));
}

#[test]
fn a_commit_inside_never_reverts_one_made_outside() {
    let project = repository(START);
    project.work("echo box > f; git add f");
    project.edit("echo host > g; touch new; git add -A; git commit -qm outside");
    project.work("git commit -qm inside; git log --format=%s").prints("inside\nfirst\n");
    project.merge(&[]).ok().says("main has moved in the project");
    assert_eq!([project.log("main"), project.log("sandtree/box")], ["outside first", "inside first"]);
    project.edit("cat f g new").prints("box\nhost\n");
    project.has_status(" M f\n");
}

#[test]
fn history_inside_outlives_an_amend_and_a_prune_on_the_host() {
    let project = repository(START);
    project.work(COMMIT);
    project.edit("sed -i s/9/host/ f g; git commit -qa --amend -m amended; git reflog expire --expire=now --all");
    project.edit("git gc -q --prune=now");
    project
        .work("git fsck --no-dangling; git log --format=%s; git show HEAD~:g | tail -1")
        .prints("inside\nfirst\n9\n");
    project.merge(&["--rm"]).ok().says("dropped");
    assert_eq!([project.log("main"), project.log("sandtree/box")], ["amended", "inside first"]);
    assert_eq!(project.read("f"), lines_with(&[("1", "box"), ("9", "host")]));
    project.has_status(" M f\n");
}

#[test]
fn a_host_that_switched_branch_keeps_it() {
    let project = repository(START);
    project.work(COMMIT);
    project.edit("git switch -qc other; echo host > g; git commit -qam outside");
    project
        .work("git fsck --no-dangling; git branch --show-current; git log --format=%s")
        .prints("main\ninside\nfirst\n");
    project.merge(&[]).ok();
    assert_eq!([project.log("HEAD"), project.log("main")], ["outside first", "inside first"]);
    project.has_status(" M f\n");
}

#[test]
fn staged_changes_stay_staged() {
    let project = repository(START);
    project.edit("echo early > early; git add early");
    project.work("sed -i s/1/box/ f; git commit -qm inside f");
    project.edit("echo host > g; git add g; touch intended; git add -N intended");
    project.merge(&[]).ok();
    assert_eq!(project.log("main"), "inside first");
    project.has_status("A  early\nM  g\n A intended\n");
}

#[test]
fn a_change_staged_in_the_same_file_stays_staged() {
    let project = repository(START);
    project.work(COMMIT);
    project.edit("sed -i s/9/staged/ f; git add f; sed -i s/5/unstaged/ f");
    project.merge(&[]).ok();
    project.edit("git show :f").prints(&lines_with(&[("1", "box"), ("9", "staged")]));
    assert_eq!(project.read("f"), lines_with(&[("1", "box"), ("5", "unstaged"), ("9", "staged")]));
    project.has_status("MM f\n");
}

#[test]
fn a_staged_change_that_conflicts_parks_the_commits() {
    let project = repository(START);
    project.work(COMMIT);
    project.edit("sed -i s/1/staged/ f; git add f; seq 9 > f");
    project.merge(&[]).ok().says("staged in f");
    project.edit("git show :f").prints(&lines_with(&[("1", "staged")]));
    assert_eq!([project.log("main"), project.log("sandtree/box")], ["first", "inside first"]);
}

#[test]
fn a_version_that_only_the_index_holds_is_not_lost() {
    let project = repository(START);
    project.edit("sed -i s/1/precious/ f; git add f; seq 9 > f");
    project.work(COMMIT);
    project.merge(&[]).ok().says("staged in f");
    project.edit("git show :f").prints(&lines_with(&[("1", "precious")]));
}

#[test]
fn a_commit_made_from_what_was_staged_takes_its_place() {
    let project = repository(START);
    project.edit("sed -i s/1/draft/ f; git add f");
    project.work("sed -i s/draft/final/ f");
    project.merge(&[]).ok();
    project.work("git commit -qam inside");
    project.merge(&[]).ok();
    assert_eq!(project.log("main"), "inside first");
    project.has_status("");
}

#[test]
fn a_new_branch_comes_back_and_the_host_stays_on_its_own() {
    let project = repository(START);
    project.work(&format!("git switch -qc feature/x; {COMMIT}"));
    project.merge(&["--rm"]).ok().says("dropped");
    assert_eq!([project.log("HEAD"), project.log("feature/x")], ["first", "inside first"]);
    project.has_status(" M f\n");
}

#[test]
fn rewritten_history_is_parked_and_displaces_no_commit() {
    let project = repository(START);
    project.work(COMMIT);
    project.merge(&[]).ok();
    project.work("git commit -q --amend -m amended");
    project.merge(&[]).ok().says("rewrote the history");
    project.work(
        "git switch -qc base HEAD~; echo x > g; git commit -qam below; git rebase -q base main; git branch -qD base",
    );
    project.merge(&["--rm"]).ok().says("dropped");
    let logs = ["main", "sandtree/box", "sandtree/box-2"].map(|branch| project.log(branch));
    assert_eq!(logs, ["inside first", "amended first", "amended below first"]);
}

#[test]
fn a_branch_that_is_reset_or_deleted_inside_stays() {
    let project = repository(START);
    project.edit("echo host > g; git commit -qam second; git branch side");
    project.work("git branch -qD side; git reset -q HEAD~");
    project.merge(&[]).ok();
    assert_eq!([project.log("main"), project.log("side")], ["second first"; 2]);
    project.has_status("");
}

#[test]
fn stashes_and_tags_made_inside_are_parked_and_the_hosts_stay() {
    let project = repository(START);
    project.edit("git tag v1; echo host > g; git stash -q");
    let theirs = "git rev-parse v1 stash; git tag; git stash list";
    let before = project.edit(theirs).stdout();
    project.work("echo stashed > f; git stash -q; git switch -q --detach; echo tagged > f; git commit -qam tagged");
    project.work("git tag -fa v1 -m moved; git switch -q main");
    project.sandtree(&["discard", "box"]).refuses("unmerged_work");
    project.merge(&["--rm"]).ok().says("dropped");
    project.edit(theirs).prints(&before);
    project.edit("git grep -h '[a-z]' $(git branch --format='%(refname)') -- f | sort").prints("stashed\ntagged\n");
    project.has_status("");
}

#[test]
fn an_older_stash_made_inside_is_not_dropped_in_silence() {
    let project = repository(START);
    project.edit("for word in hosts own; do echo $word > f; git stash -q; done");
    project.work("echo older > f; git stash -q; echo newer > f; git stash -q");
    project.merge(&["--rm"]).ok().says("dropped");
    project.edit("git grep -h '[a-z]' $(git branch --format='%(refname)') -- f | sort").prints("newer\nolder\n");
}

#[test]
fn a_branch_moves_only_if_the_merge_admits_all_of_its_commits() {
    let cases: [(&str, &str, &[&str]); 3] = [
        ("echo box > g", "true", &["--", "f"]),
        ("touch out; git add -f out", "true", &[]),
        ("true", "sed -i s/1/host/ f", &["--ours"]),
    ];
    for (inside, outside, flags) in cases {
        let project = repository(&format!("{START}; echo out > .gitignore"));
        project.work(&format!("{inside}; {COMMIT}"));
        project.edit(outside);
        project.merge(flags).ok().says("not on main");
        assert_eq!([project.log("main"), project.log("sandtree/box")], ["first", "inside first"]);
    }
}

#[test]
fn a_conflict_brings_no_commit() {
    let project = repository(START);
    project.work(COMMIT);
    project.edit("sed -i s/1/host/ f");
    project.merge_writes_nothing(&[]);
}

#[test]
fn a_merge_respects_gits_locks() {
    let project = repository(START);
    project.work(COMMIT);
    for lock in [".git/index.lock", ".git/refs/heads/main.lock"] {
        project.write(lock, "another git's");
        project.merge(&[]).exits(125).says(".lock");
        project.edit(&format!("rm {lock}"));
        assert_eq!(project.log("main"), "first");
        project.has_status("");
    }
    project.merge(&[]).ok();
    assert_eq!(project.log("main"), "inside first");
}

#[test]
fn a_branch_is_not_moved_under_a_git_merge_in_progress() {
    let project = repository(START);
    project.edit("git switch -qc side; echo side > g; git commit -qam side; git switch -q main");
    project.work(COMMIT);
    project.edit("git merge -q --no-ff --no-commit side");
    project.merge(&[]).ok().says("in the middle of");
    assert_eq!(project.log("main"), "first");
    project.has_status(" M f\nM  g\n");
}
