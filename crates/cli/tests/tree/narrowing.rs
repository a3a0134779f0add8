//! A child has no more rights than its parent, and may be given fewer.

use sandtree_testkit::fixture;

use crate::{Script, with_main};

#[test]
fn asking_for_more_than_the_parent_has_names_the_excess() {
    let fixture = fixture!().with_files(&[("../data/open/x", ""), ("../data/shut/x", ""), ("../other/x", "")]);
    fixture.script("st create main --read ../data --hide ../data/shut --disk 100M --profile exclusive");
    for (flags, excess) in [
        ("--read ../other", "read = "),
        ("--read ../data/shut", "read = "),
        ("--write-through ../data/open", "write_through = "),
        ("--in-place", "in_place = true"),
        ("--nested", "nested = true"),
        ("--disk 1G", "has `disk = 100M`"),
        ("--profile confined", "has `profile = exclusive`"),
        ("--env TMPDIR", "env = TMPDIR"),
    ] {
        fixture.host(&format!("$SANDTREE fork main child {flags}")).refuses("policy_wider").says(excess);
    }
    fixture.script("st fork main child --read ../data/open --disk 50M --env PATH --env A=b; st exec child -c 'ls ../data; echo $A'").prints("open\nb\n");
}

#[test]
fn a_child_can_hide_what_the_project_has_and_what_its_parent_wrote() {
    let fixture = with_main();
    fixture.script(
        "st exec main -c 'mkdir new; echo canary | tee new/secret new/k.pem ~/secret .env >/dev/null; touch new/free'",
    );
    fixture.script("st fork main child --hide a --hide new/secret --hide '*.pem' --hide '~/secret' --profile exclusive --read-only d; st fork child deep");
    for name in ["child", "deep"] {
        fixture.exec(name, "ls -A . new; cat ~/secret || touch d/x").fails().prints(".:\n.git\nd\nnew\n\nnew:\nfree\n");
    }
    fixture
        .script("st exec child -- rm -r new; st merge child; st exec main -c 'ls a new'")
        .prints("a\n\nnew:\nk.pem\nsecret\n");
}

#[test]
fn a_denial_follows_the_links_that_the_parent_made() {
    let fixture = with_main();
    fixture.script(
        "st exec main -c 'echo s | tee one two ~/three; ln -s one l; ln -s two l.pem; ln -s ~/three h; ln -s d ld'",
    );
    fixture.script("st fork main child --hide l --hide '*.pem' --hide h --read-only ld; st fork main control");
    let probe = "cat one two ~/three; echo x >>ld/b";
    fixture.exec("child", probe).fails().prints("").says("Read-only");
    fixture.exec("control", probe).ok().prints("s\ns\ns\n");
}

#[test]
fn git_in_a_child_does_not_take_a_hidden_file_for_deleted() {
    let fixture = with_main();
    fixture.sandtree(&["fork", "main", "child", "--hide", "d"]).ok().says("git tracks d,");
    fixture
        .script("st exec child -c 'git status --short; echo 6 >>a; git commit -qam child'; st merge child")
        .prints("");
    fixture.exec("main", "git log --format=%s; git status --short; ls d").ok().prints("child\nfirst\nb\n");
}

#[test]
fn a_scope_is_no_wider_than_it_is_written() {
    let fixture = with_main();
    fixture.script("st fork main child --scope \"$PWD/d\"; st exec child -c 'mkdir D; touch D/x d/x'");
    fixture.sandtree(&["merge", "child"]).exits(3).says("D/x: outside the sandbox's scope");
    fixture.exec("main", "ls . d").ok().prints(".:\na\nd\n\nd:\nb\nx\n");
    assert_eq!(fixture.sandtree(&["ls", "--json"]).ok().json()[1]["scope"][0], "d");
}

#[test]
fn a_child_does_not_write_through() {
    let fixture = fixture!().with_files(&[("../out/x", "x\n"), ("dist/x", "")]);
    fixture.script("st create main --write-through ../out --write-through dist; st fork main child");
    fixture.exec("child", "cat ../out/x; touch ../out/new || touch dist/new").fails().prints("x\n");
    fixture.script("st exec main -- touch ../out/own; ls ../out dist").prints("../out:\nown\nx\n\ndist:\nx\n");
}

#[test]
fn a_scope_limits_what_merges_back_in_commits_too() {
    let fixture = with_main();
    fixture.script("st fork main child --scope d --scope '*.md'");
    fixture.script(
        "st exec child -c 'echo c | tee a d/b >/dev/null; mkdir -p x/d; touch x/d/y x/new.md; git commit -qam child'",
    );
    fixture
        .sandtree(&["merge", "child", "--allow-protected", "--rm"])
        .exits(3)
        .says("a: outside the sandbox's scope")
        .says("sandtree/child");
    fixture.exec("main", "head -qn1 a d/b; ls x; git log --format=%s").ok().prints("1\nc\nnew.md\nfirst\n");
    fixture.sandtree(&["merge", "child", "--", "a"]).exits(3);
    fixture.sandtree(&["discard", "child"]).refuses("unmerged_work");
}
