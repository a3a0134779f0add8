//! `cp`, in both directions.

use sandtree_testkit::{fixture, snapshot};

use crate::host::{listed, with_sandbox};

#[test]
fn a_folder_goes_in_and_comes_out_the_same() {
    let fixture = with_sandbox(fixture!());
    let make = "mkdir -p ../from/d/empty && cd ../from && seq 500000 >d/large && touch 'a:b\nc' $(printf '\\377') run
        chmod 750 run d; ln -s nowhere link";
    fixture.host(make).ok();
    fixture.sandtree(&["cp", "../from", "a:copy"]).ok();
    fixture.sandtree(&["cp", "a:copy", "../to"]).ok();
    assert_eq!(snapshot(&fixture.root.join("to"), &[]), snapshot(&fixture.root.join("from"), &[]));
    assert!(!fixture.exists("copy"));
    assert_eq!(listed(&fixture), ["a:stopped"]);
}

#[test]
fn a_file_is_copied_into_a_folder_or_over_a_file() {
    let fixture = with_sandbox(fixture!().with_files(&[("../note", "note\n"), ("old", "old\n")]));
    for destination in ["a:/tmp", "a:~", "a:", "a:old"] {
        fixture.sandtree(&["cp", "../note", destination]).ok();
    }
    fixture.exec("a", "cat /tmp/note ~/note note old").ok().prints(&"note\n".repeat(4));
    fixture.sandtree(&["cp", "a:/tmp/note", "."]).ok();
    assert_eq!(fixture.read("note") + &fixture.read("old"), "note\nold\n");
}

#[test]
fn cp_sees_and_changes_only_what_a_command_could() {
    let fixture = with_sandbox(fixture!().with_files(&[("../home/secret", "canary"), ("file", "new")]));
    fixture.exec("a", "ln -s ~/secret link").ok();
    for source in ["a:~/secret", "a:link"] {
        fixture.sandtree(&["cp", source, "../out"]).exits(125).says("No such file");
    }
    fixture.sandtree(&["cp", "file", "a:~/secret"]).ok();
    assert!(!fixture.exists("../out") && fixture.read("../home/secret") == "canary");
}

#[test]
fn what_comes_out_has_no_setuid_bit_special_file_or_git_folder() {
    let fixture = fixture!();
    fixture.run("a", "mkdir d; cd d; touch tool; chmod 4755 tool; mkfifo pipe; git init -q").ok();
    fixture.sandtree(&["cp", "a:d", "../out"]).ok().says(".git was left out");
    fixture.host("cd ../out; ls -A; stat -c %a tool").prints("tool\n755\n");
    fixture.sandtree(&["cp", "a:d/pipe", "../pipe"]).exits(125).says("not a file or a folder");
}

#[test]
fn a_git_folder_does_not_come_out_by_being_named() {
    let fixture = fixture!().committed();
    fixture.run("a", "git config core.pager planted").ok();
    fixture.sandtree(&["cp", "a:.git", "."]).says("left out");
    fixture.sandtree(&["cp", "a:.git/config", ".git"]).says("left out");
    fixture.sandtree(&["cp", "a:.git/config", "../to-read"]).ok();
    assert!(fixture.read("../to-read").contains("planted"));
    assert!(!fixture.read(".git/config").contains("planted"));
}

#[test]
fn a_copy_that_cannot_be_made_says_why() {
    let fixture = with_sandbox(fixture!().with_files(&[("file", "")]));
    fixture.sandtree(&["cp", "file", "other"]).exits(2).says("error[usage]");
    fixture.sandtree(&["cp", "a:file", "a:other"]).exits(2).says("error[usage]");
    fixture.sandtree(&["cp", "file", "b:file"]).refuses("sandbox_not_found");
    for [from, to] in [["absent", "a:x"], ["file", "a:absent/x"], ["a:absent", "x"], ["a:file", "absent/x"]] {
        fixture.sandtree(&["cp", from, to]).exits(125).says("absent").says("hint: ");
    }
}

#[test]
fn a_special_file_is_not_replaced() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    let fixture = with_sandbox(fixture!());
    fixture.host("mkdir d ../d; seq 500000 >d/pipe; mkfifo ../d/pipe; ln -s d/pipe ../link").ok();
    fixture.exec("a", "mkfifo /tmp/pipe").ok();
    for [from, to] in [["a:d/pipe", "../d/pipe"], ["a:d/pipe", "../link"], ["a:d", ".."], ["d/pipe", "a:/tmp"]] {
        fixture.sandtree(&["cp", from, to]).exits(125).says("is not replaced");
    }
    fixture.host("test -p ../link && ls -A ../d").ok().prints("pipe\n");
    fixture.exec("a", "test -p /tmp/pipe").ok();
}

#[test]
fn a_file_that_is_replaced_keeps_its_mode() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    let fixture = with_sandbox(fixture!());
    fixture
        .host("echo new >from; echo old | tee private ../private; chmod 755 from; chmod 600 private ../private")
        .ok();
    fixture.sandtree(&["cp", "from", "a:private"]).ok();
    fixture.sandtree(&["cp", "a:from", "../private"]).ok();
    fixture.exec("a", "stat -c %a private; cat private").prints("600\nnew\n");
    fixture.host("stat -c %a ../private; cat ../private").prints("600\nnew\n");
}
