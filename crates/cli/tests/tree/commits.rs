//! Commits on their way from a child, through its parent, to the project.

use sandtree_testkit::{fixture, has_programs};

use crate::{Script, with_main};

#[test]
fn a_childs_commit_moves_the_parents_branch_with_its_index_and_keeps_what_is_staged() {
    let fixture = with_main();
    fixture.script("st exec main -c 'echo p >p; git add p; git commit -qm parent'; st fork main child");
    fixture.script(
        "st exec main -c 'echo s >staged; git add staged'; st exec child -c 'echo c >>a; git commit -qam child'",
    );
    fixture.script("st merge child --rm").says("1 commit on main");
    fixture
        .exec("main", "git log --format=%s; git status --short; git fsck --no-dangling")
        .ok()
        .prints("child\nparent\nfirst\nA  staged\n");
    fixture
        .script("git log --format=%s; st merge main; git log --format=%s; git fsck --no-dangling")
        .prints("first\nchild\nparent\nfirst\n");
}

#[test]
fn where_the_parent_has_committed_too_the_childs_commit_is_parked_and_its_files_merge() {
    let fixture = with_main();
    fixture.script("st fork main child; st exec main -c 'echo p >>a; git commit -qam parent'");
    fixture
        .script("st exec child -c 'echo c >>d/b; git commit -qam child'; st merge child --rm")
        .says("sandtree/child");
    let look = "git log --format=%s main; git log -1 --format=%s sandtree/child; git status --short";
    fixture.exec("main", look).ok().prints("parent\nfirst\nchild\n M d/b\n");
}

#[test]
fn a_merge_waits_for_no_git_that_is_paused_in_the_parent_and_writes_nothing() {
    let fixture = with_main();
    fixture.script("st fork main child; st exec main -- touch .git/index.lock; st exec child -c 'echo c >a; git commit -qam child'");
    fixture.sandtree(&["merge", "child"]).refuses("git_busy");
    fixture
        .script("st exec main -c 'head -1 a; ls -A; rm .git/index.lock'; st merge child; st exec main -- cat a")
        .prints("1\n.git\na\nd\nc\n");
}

#[test]
fn nothing_that_the_parents_git_names_runs_on_the_host() {
    let fixture = with_main();
    let plant =
        "printf '#!/bin/sh\\ntouch %s/ran; true' \"$OUTSIDE\" >.git/hooks/reference-transaction; chmod +x .git/hooks/*
        git config core.fsmonitor $PWD/.git/hooks/reference-transaction";
    fixture.write("../plant", plant);
    fixture.script("st exec main --env OUTSIDE=$TMPDIR -c \"$(cat ../plant)\"; st fork main child");
    fixture
        .script("st exec child -c 'echo c >a; git commit -qam child 2>/dev/null'; st merge child; ls $TMPDIR")
        .prints("");
}

#[test]
fn a_failing_signer_failing_hooks_and_an_unborn_branch_stop_no_fork_diff_or_merge() {
    let fixture = fixture!();
    fixture.script(
        "git init -q; git config commit.gpgsign true; git config gpg.program false; mkdir -p .git/hooks
        for hook in pre-commit reference-transaction post-index-change post-checkout post-merge; do
            printf '#!/bin/sh\\nexit 1' >.git/hooks/$hook; chmod +x .git/hooks/$hook
        done
        st create main; st fork main child",
    );
    let commit = "touch new; git add new; git -c core.hooksPath=/dev/null commit -qm child --no-gpg-sign";
    fixture.exec("child", commit).ok();
    fixture.script("st diff child --name-status; st merge child --rm").prints("A\tnew\n");
    fixture.script("st diff main --name-status; st merge main --rm").prints("A\tnew\n");
    fixture.script("git log --format=%s; git status --short").prints("child\n");
}

#[test]
fn a_linked_worktree_and_its_forks_commit_alike() {
    let fixture = with_main();
    fixture.script("git worktree add -q ../linked; cd ../linked; st create main; st exec main -c 'git commit -qm parent --allow-empty'
        st fork main child; st exec child -c 'echo c >a; git commit -qam child'; st merge child --rm; st merge main --rm
        git log --format=%s; git status --short").prints("child\nparent\nfirst\n");
}

#[test]
fn eight_forks_edit_install_commit_and_test_at_once_and_the_one_conflict_writes_nothing() {
    if !has_programs(&["npm"]) {
        return;
    }
    let fixture = with_main().with_files(&[("package.json", "{}"), (".gitignore", "node_modules\n")]);
    fixture.script("for n in $(seq 8); do mkdir -p packages/p$n; echo \"module.exports = $n\" >packages/p$n/index.js
            echo '{\"name\": \"p'$n'\", \"version\": \"1.0.0\"}' >packages/p$n/package.json; done
        seq 40 >lines; git add -A; git commit -qm packages; st discard main; st create main; st fork main $(seq -f c%g 8)");
    let work = "npm install --silent --offline --no-save --no-package-lock --install-links ./packages/p$n
        echo \\\"if (require('p$n') !== $n) throw 1\\\" >test$n.js; sed -i $(((n - 1) % 7 * 4 + 1))s/.*/c$n/ lines
        node test$n.js; git add -A; git commit -qm c$n";
    fixture.script(&format!("for n in $(seq 8); do st run --name c$n -- sh -ec \"{work}\" & pids=\"$pids $!\"; done; for p in $pids; do wait $p; done"));
    fixture.script("for n in $(seq 7); do st merge c$n --rm; done");
    let look = "grep -c c lines; ls test*.js | wc -l; git for-each-ref | wc -l; git status --short | wc -l; test ! -e node_modules";
    fixture.exec("main", look).ok().prints("7\n7\n7\n7\n");
    fixture.sandtree(&["merge", "c8"]).exits(1).says("lines: both changed the same lines");
    fixture.exec("main", look).ok().prints("7\n7\n7\n7\n");
}
