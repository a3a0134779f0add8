//! Unsaved artifacts as unmerged work, and their way up a tree.

use sandtree_testkit::{eventually, fixture};

use super::refusals::PIXEL;
use super::{listed, make};
use crate::{Script, with_main};

#[test]
fn nothing_drops_unsaved_artifacts_unforced() {
    let fixture = fixture!();
    let write = "echo 1 >$SANDTREE_ARTIFACTS/a.md";
    fixture.sandtree(&["run", "--", "sh", "-c", "test -d $SANDTREE_ARTIFACTS"]).ok().says("no changes");
    fixture.sandtree(&["run", "--ttl", "1s", "--", "sh", "-c", write]).ok().says("has 1 unsaved artifact");
    assert!(fixture.sandtree(&["ls"]).ok().stdout().contains("1 unsaved artifact"));
    fixture.sandtree(&["discard"]).refuses("unmerged_work").says("--save DIR");
    fixture.sandtree(&["merge", "--rm"]).ok().says("the sandbox is kept").says("next: sandtree artifacts");
    eventually("it has expired", || fixture.sandtree(&["ls", "--json"]).json()[0]["expired"] == true);
    let dropped = || fixture.sandtree(&["gc", "--json"]).ok().json()["discarded"].as_array().unwrap().len();
    fixture.script("st artifacts --cat a.md | cat").prints("1\n");
    assert_eq!(dropped(), 0);
    fixture.script("st artifacts --cat a.md >../a.md");
    assert_eq!(dropped(), 1);
}

#[test]
fn a_run_that_drops_its_artifacts_says_so() {
    let fixture = fixture!();
    fixture.script("st run --rm -- true 2>&1").prints("");
    fixture.script("st run --rm -- sh -c 'echo 1 >$SANDTREE_ARTIFACTS/a.md'").says("the artifacts were dropped");
}

#[test]
fn a_run_that_leaves_only_a_refused_file_is_kept_and_says_why() {
    let fixture = fixture!();
    let run = fixture.sandtree(&["run", "--", "sh", "-c", "echo 1 >$SANDTREE_ARTIFACTS/a.txt"]).ok();
    run.says("has 1 refused artifact").says("a.txt: its extension is none of png");
    fixture.script("st exec -c 'cat $SANDTREE_ARTIFACTS/a.txt'; st discard").prints("1\n");
}

#[test]
fn a_change_after_a_save_is_unsaved_again_even_before_it_is_harvested() {
    let fixture = with_main();
    make(&fixture, "main", "echo 1 >a.md");
    let has_work = || fixture.script("st ls --json").json()[0]["has_unmerged_work"] == true;
    fixture.script("st artifacts main --save ../out");
    assert!(!has_work());
    make(&fixture, "main", "echo 2 >a.md");
    assert!(has_work());
}

#[test]
fn a_fork_starts_empty_and_a_merge_hands_its_artifacts_up() {
    let fixture = with_main();
    let report = format!("{PIXEL} >c.png; echo '![c](artifact://c.png)' >r.md");
    make(&fixture, "main", &report);
    fixture.script("st fork main w; st fork w deep");
    for name in ["w", "deep"] {
        make(&fixture, name, &format!("ls -A; {report}")).prints("");
    }
    fixture.sandtree(&["merge", "deep", "--rm"]).ok().says("\"w\" got 2 artifacts").says("dropped");
    fixture.script("st merge w --rm; st fork main w");
    make(&fixture, "w", "echo '![c](artifact://c.png) again' >r.md");
    fixture.script("st merge w; st merge w --rm");
    let mut names = listed(&fixture, "main").0;
    names.sort();
    assert_eq!(names, ["c.png", "r.md", "w/c.png", "w/deep/c.png", "w/deep/r.md", "w/r-2.md", "w/r.md"]);
    fixture.sandtree(&["discard", "main"]).refuses("unmerged_work").says("7 unsaved artifacts");
    fixture
        .script("st artifacts main --save ../out; cat ../out/w/deep/r.md; st discard main")
        .prints("![c](./c.png)\n");
}

#[test]
fn a_child_keeps_what_its_parent_has_no_room_for() {
    let fixture = with_main();
    fixture.script("st fork main w");
    make(&fixture, "main", "for n in $(seq 199); do echo 1 >$n.md; done");
    make(&fixture, "w", "echo 1 | tee a.md b.md");
    let merged = fixture.script("st artifacts main; st merge w --rm");
    merged.says("got 1 artifact").says("refused 1 artifact: a sandbox stores at most 200").says("the sandbox is kept");
}

#[test]
fn from_inside_a_childs_artifacts_are_listed_and_read_but_never_saved_to_the_host() {
    let fixture = fixture!();
    fixture.script("st create main --delegate; st create other");
    let script =
        "sandtree fork main w; sandtree exec w --collect /tmp/b -c 'echo 1 >$SANDTREE_ARTIFACTS/a.md; echo 2 >/tmp/b'
        sandtree artifacts w | cut -d' ' -f1; sandtree artifacts w --cat collected/b >/tmp/b; cat /tmp/b";
    fixture.exec("main", script).ok().prints("REFERENCE\nartifact://collected/b\nartifact://a.md\n2\n");
    fixture.exec("main", "sandtree artifacts w --save out").refuses("not_delegated");
    fixture.exec("main", "sandtree artifacts other").refuses("sandbox_not_found");
    fixture.exec("main", "sandtree discard w").refuses("unmerged_work").says("2 unsaved artifacts");
    fixture.exec("main", "sandtree merge w --rm").ok().says("dropped");
    assert_eq!(listed(&fixture, "main").0, ["w/collected/b", "w/a.md"]);
}
