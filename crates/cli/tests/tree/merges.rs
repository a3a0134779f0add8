//! Merging a child's files into a parent that is live, or has moved on.

use crate::{Script, with_main};

#[test]
fn a_child_merges_into_a_live_parent_that_has_moved_on_and_from_there_into_the_project() {
    let fixture = with_main();
    fixture.script("st exec main -c 'sed -i s/3/before/ a; echo x >made; sleep 600 &'; st fork main child");
    fixture.script("st exec main -c 'sed -i s/1/parent/ a; touch d/later; cat new 2>/dev/null; true'");
    fixture
        .script("st exec child -c 'sed -i s/5/child/ a; rm -r d made; echo n >new'; st diff child --name-status")
        .prints("M\ta\nD\td/b\nD\tmade\nA\tnew\n");
    fixture.script("st merge child; git status --short").prints("");
    let merged = "parent\n2\nbefore\n4\nchild\nn\na\nd\nnew\nlater\n";
    fixture.exec("main", "cat a new; ls; ls -A d; grep -qx sleep /proc/*/comm").ok().prints(merged);
    fixture.script("st merge main; cat a new; ls; ls -A d").prints(merged);
}

#[test]
fn a_conflict_writes_nothing_to_the_parent_and_flags_settle_it() {
    let fixture = with_main();
    fixture.script(
        "st fork main child; st exec main -c 'sed -i s/1/parent/ a'; st exec child -c 'sed -i s/1/child/ a; touch new'",
    );
    fixture.sandtree(&["merge", "child"]).exits(1).says("a: both changed the same lines");
    fixture.exec("main", "head -1 a; ls -A").ok().prints("parent\n.git\na\nd\n");
    fixture.script("st diff child | grep '^+[<>]'").prints("+<<<<<<< main\n+>>>>>>> sandbox\n");
    fixture.script("st merge child --theirs --rm; st exec main -c 'head -1 a; ls'").prints("child\na\nd\nnew\n");
}

#[test]
fn merging_again_brings_only_what_is_new() {
    let fixture = with_main();
    fixture.script("st fork main child; st exec child -c 'sed -i s/1/child/ a; touch once'; st merge child");
    fixture.script(
        "st exec main -c 'sed -i s/child/mine/ a; rm once'; st exec child -c 'sed -i s/5/again/ a'; st merge child",
    );
    fixture.exec("main", "cat a; ls").ok().prints("mine\n2\n3\n4\nagain\na\nd\n");
    fixture.sandtree(&["discard", "child"]).ok();
}

#[test]
fn merges_that_race_all_land() {
    let fixture = with_main();
    fixture.script("st exec main -c 'seq 40 >f'; st fork main $(seq -f c%g 8)");
    fixture
        .script(
            "for n in $(seq 8); do st run --name c$n -- sed -i \"$((n * 4))s/$/ c$n/\" f; done
        for n in $(seq 8); do st merge c$n --rm & done; wait; st exec main -- grep -c c f; st ls | wc -l",
        )
        .prints("8\n2\n");
}

#[test]
fn a_file_that_the_host_changed_before_the_fork_is_no_conflict() {
    let fixture = with_main();
    fixture.script("sed -i s/1/host/ a; st fork main child; st exec child -c 'sed -i s/host/child/ a'; st merge child");
    fixture.exec("main", "head -1 a").ok().prints("child\n");
}

#[test]
fn taking_back_what_reached_the_project_later_is_named_and_not_merged() {
    let fixture = with_main();
    fixture.script("st fork main child idle; st exec idle -- touch a; sleep 0.05");
    fixture.script("st exec main -c 'touch new; sed -i s/1/parent/ a'; st merge main; sleep 0.05");
    fixture.script("st exec child -c 'rm new; sed -i s/parent/1/ a'");
    let left = |name| fixture.sandtree(&["diff", name, "--json"]).json()["left_behind"].as_array().unwrap().len();
    assert_eq!((left("child"), left("idle")), (2, 0));
    fixture.sandtree(&["merge", "child"]).ok().says("a: the sandbox took back").says("new: the sandbox took back");
    fixture.exec("main", "head -1 a; ls new").ok().prints("parent\nnew\n");
}

#[test]
fn an_edit_that_the_user_took_back_is_named_when_a_child_would_restore_it() {
    let fixture = with_main();
    fixture.script(
        "st fork main child; echo mine >>a; st exec child -c 'sed -i s/1/child/ a'; sleep 0.05; git checkout -q a",
    );
    fixture.sandtree(&["merge", "child"]).ok().says("a: written in the project after the sandbox copied it");
}

#[test]
fn protected_and_ignored_paths_stay_in_the_child() {
    let fixture = with_main();
    fixture.script(
        "st exec main -c 'echo built >.gitignore'; st fork main child; st exec child -c 'touch .envrc built free'",
    );
    fixture.sandtree(&["merge", "child"]).exits(3).says(".envrc").says("1 ignored file");
    fixture.exec("main", "ls -A").ok().prints(".git\n.gitignore\na\nd\nfree\n");
}

#[test]
fn a_check_runs_on_the_parent_with_the_merge_laid_over_it() {
    let fixture = with_main();
    fixture.script(
        "st fork main child; st exec main -c 'touch later ~/tool'; st exec child -c 'touch new ~/own; rm -r d'",
    );
    fixture.sandtree(&["merge", "child", "--check", "test -e d"]).exits(1).says("check_failed");
    fixture.script("st exec main -- ls; st merge child --check 'test -e later -a -e new -a -e ~/tool -a ! -e ~/own'; st exec main -- ls")
        .prints("a\nd\nlater\na\nlater\nnew\n");
}

#[test]
fn a_frozen_tree_merges_the_same_way() {
    let fixture = with_main();
    fixture.script("st create cold --frozen; sed -i s/1/host/ a; st fork cold child; st exec child -c 'sed -i s/5/child/ a; rm -r d'");
    fixture
        .script("st merge child --rm; st exec cold -- head -1 a; st merge cold; cat a; ls")
        .prints("1\nhost\n2\n3\n4\nchild\na\n");
}
