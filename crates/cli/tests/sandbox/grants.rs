//! `--read`, `--hide`, `--read-only`, `--env` and `--protect`. Each denial has a control without the rule.

use std::os::unix::net::UnixListener;

use sandtree_testkit::{Fixture, Outcome, fixture, follows_project, has_programs};

use crate::host::{can_mount, with_mounts};

/// Runs a script in a sandbox with these flags, which is then dropped. The shell reads the flags.
pub fn under(fixture: &Fixture, flags: &str, script: &str) -> Outcome {
    fixture.write(fixture.temp.join("script"), script);
    fixture.host(&format!("$SANDTREE run --rm {flags} -- sh -c \"$(cat $TMPDIR/script)\""))
}

#[test]
fn a_read_path_is_visible_under_each_name_and_cannot_be_changed() {
    let fixture = fixture!().with_files(&[("../home/data/a", "a\n"), ("../home/one", "one\n"), ("../home/other", "")]);
    fixture.host("ln -s data ~/link").ok();
    under(&fixture, "", "cat ~/data/a").fails();
    let flags = "--read '~/link' --read ../home/one";
    under(&fixture, flags, "cat ~/data/a ~/link/a ~/one; ls ~").ok().prints("a\na\none\ndata\nlink\none\n");
    for change in ["echo x >~/data/a", "touch ~/data/new", "echo x >~/one", "chmod 777 ~/one", "rm ~/one"] {
        under(&fixture, flags, change).fails();
    }
    fixture.host("cat ~/data/* ~/one").prints("a\none\n");
}

#[test]
fn a_live_sandbox_sees_what_the_host_adds_to_a_read_path() {
    let fixture = fixture!().with_files(&[("../data/old", "1\n")]);
    fixture.sandtree(&["create", "a", "--read", "../data"]).ok();
    fixture.exec("a", "cat ../data/old ../data/new").fails().prints("1\n");
    fixture.host("echo 2 >../data/new; echo 3 >../data/next; mv ../data/next ../data/old").ok();
    fixture.exec("a", "cat ../data/old ../data/new").ok().prints("3\n2\n");
}

#[test]
fn a_socket_in_a_read_path_is_unreachable() {
    let fixture = fixture!().with_files(&[("../home/data/file", "")]);
    if has_programs(&["perl"]) {
        let _listener = UnixListener::bind(fixture.home.join("data/socket")).unwrap();
        let connect = "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(\"$ENV{HOME}/data/socket\") or exit 1'";
        fixture.host(connect).ok();
        under(&fixture, "--read ~/data", &format!("ls ~/data/file >/dev/null || exit 125; {connect}")).fails();
        under(&fixture, "--read ~/data/socket", connect).refuses("policy_exposes");
    }
}

#[test]
fn a_hidden_file_is_unreadable_in_either_order_and_a_merge_leaves_it_alone() {
    for flags in ["--read . --hide .env", "--hide .env --read ."] {
        let fixture = fixture!().with_files(&[(".env", "canary\n"), ("file", "old\n")]);
        fixture.inside("cat .env").ok().prints("canary\n");
        let script = "ls -A; cat .env; echo planted >.env; echo new >file";
        fixture.host(&format!("$SANDTREE run --name a {flags} -- sh -c '{script}'")).ok().prints("file\n");
        let diff = fixture.sandtree(&["diff"]).ok().says(".env: the policy hides this path");
        assert!(!diff.stdout().contains("canary") && diff.stdout().contains("+new"), "{diff}");
        fixture.sandtree(&["merge", "--allow-protected", "--ignored", "--theirs"]).ok();
        fixture.host("cat .env file").prints("canary\nnew\n");
    }
}

#[test]
fn a_hidden_file_stays_when_its_folder_is_renamed_or_removed() {
    for change in ["mv d e", "rm -r d", "rm -r d; mkdir d"] {
        let fixture = fixture!().with_files(&[("d/.env", "canary\n"), ("d/file", "")]).committed();
        fixture.host("chmod 750 d").ok();
        fixture
            .sandtree(&["run", "--hide", "d/.env", "--", "sh", "-c", &format!("stat -c %a d; {change}")])
            .ok()
            .prints("750\n");
        assert!(!fixture.sandtree(&["diff"]).ok().stdout().contains("canary"));
        fixture.sandtree(&["merge"]).ok();
        fixture.host("cat d/.env; ls -A d; test ! -e e/.env").ok().prints("canary\n.env\n");
    }
}

#[test]
fn a_hidden_path_may_dangle_be_absent_or_be_a_link_to_a_canary() {
    let fixture =
        fixture!().with_files(&[("real/secret", "canary\n"), ("../data/key", "canary\n"), ("../data/open", "open\n")]);
    fixture.host("ln -s real/secret link; ln -s real/secret other; ln -s nowhere dangling; ln -s ../data/key out").ok();
    let read = "cat link other real/secret out ../data/key ../data/open dangling absent/deep/file 2>/dev/null; ls";
    under(&fixture, "--read ../data", read)
        .prints(&format!("{}open\ndangling\nlink\nother\nout\nreal\n", "canary\n".repeat(5)));
    let flags = "--read ../data --hide link --hide dangling --hide absent/deep/file --hide out --hide /absent/x";
    under(&fixture, flags, read).ok().prints("open\nother\nreal\n");
}

#[test]
fn what_the_host_later_puts_at_a_hidden_path_stays_hidden() {
    let fixture = fixture!().with_files(&[("a", "canary"), ("../data/a", "canary"), ("../home/.cargo/a", "canary")]);
    let flags = "--read ../data --hide a --hide new/b --hide ../data/a --hide ../data/b --hide ~/.cargo/a";
    fixture.host(&format!("$SANDTREE create a {flags} && $SANDTREE exec -- true")).ok();
    let replace = "for f in a ../data/a ../data/b ~/.cargo/a; do echo canary >$f.new; mv $f.new $f; done";
    fixture.host(&format!("{replace}; mkdir new; echo canary >new/b")).ok();
    for _restart in 0..2 {
        fixture.exec("a", "cat a new/b ../data/a ../data/b ~/.cargo/a").fails().prints("");
        fixture.sandtree(&["stop"]).ok();
    }
}

#[test]
fn a_system_file_can_be_hidden_and_the_rest_of_its_folder_stays() {
    let fixture = fixture!();
    let script = "test -r /etc/group && echo group; test -r /etc/passwd && echo passwd; cat /etc/shadow; true";
    under(&fixture, "", script).ok().prints("group\npasswd\n");
    under(&fixture, "--hide /etc/group", script).ok().prints("passwd\n");
    under(&fixture, "--hide /proc/cpuinfo", "cat /proc/cpuinfo").prints("");
}

#[test]
fn hiding_works_in_a_read_path_that_has_mounts_below_it() {
    let fixture =
        fixture!().with_files(&[("../data/sub/x", ""), ("../data/key", "canary"), ("../data/open", "open\n")]);
    if can_mount(&fixture) {
        let setup = "mount -t tmpfs none ../data/sub; echo canary >../data/sub/key; echo in >../data/sub/open";
        let script = "$SANDTREE run --read ../data --hide ../data/key --hide ../data/sub/key -- sh -c 'cat $(find ../data -type f | sort)'";
        with_mounts(&fixture, setup, script).ok().prints("open\nin\n");
    }
}

#[test]
fn patterns_hide_at_any_depth_and_are_looked_for_at_each_start() {
    let fixture = fixture!().with_files(&[("a.pem", ""), ("d/e/b.PEM", ""), ("d/keep", "")]);
    fixture.sandtree(&["create", "a", "--hide", "*.pem"]).ok();
    fixture.write("d/later.pem", "canary");
    fixture.run("a", "find . -type f; rm -r d").ok().prints("./d/keep\n");
    fixture.sandtree(&["merge"]).ok();
    fixture.host("find . -type f | sort").prints("./a.pem\n./d/e/b.PEM\n./d/later.pem\n");
}

#[test]
fn hiding_a_tracked_file_warns_and_no_commit_deletes_it() {
    for version in [2, 4] {
        let files = [("a-b", ""), ("a/secret", "canary\n"), ("file", "old\n"), ("z/key", "")];
        let fixture = fixture!().with_files(&files).committed();
        fixture.host(&format!("git update-index --index-version {version}; touch untracked")).ok();
        let quiet = fixture.sandtree(&["run", "--hide", "untracked", "--hide", "a/sec", "--", "true"]).ok();
        assert!(!quiet.stderr().contains("history"), "{quiet}");
        let script = "echo new >file; git add -A; git commit -qm work; git status --short";
        let flags = ["run", "--hide", "a/secret", "--hide", "z", "--hide", "untracked", "--", "sh", "-ec", script];
        fixture.sandtree(&flags).ok().prints("").says("git tracks a/secret, z, so its history still shows");
        fixture.sandtree(&["merge"]).ok();
        fixture
            .host("git show --name-status --format=%s; git status --short")
            .prints("work\n\nM\tfile\n?? untracked\n");
    }
}

#[test]
fn a_commit_that_changes_a_hidden_or_read_only_path_moves_no_branch() {
    for flag in ["--hide", "--read-only"] {
        let fixture = fixture!().with_files(&[("fixed", "old\n")]).committed();
        let script = "git update-index --force-remove fixed; git commit -qm sneak";
        fixture.sandtree(&["run", "--name", "a", flag, "fixed", "--", "sh", "-ec", script]).ok();
        fixture.sandtree(&["merge"]).ok().says("the policy");
        fixture
            .host("git log --format=%s main; git log -1 --format=%s sandtree/a; cat fixed")
            .prints("first\nsneak\nold\n");
    }
}

#[test]
fn a_read_only_path_cannot_be_changed_and_no_way_around_it_merges() {
    let fixture = fixture!().with_files(&[("d/fixed/file", "old\n"), ("one", "old\n"), ("free", "")]);
    let flags = "--read-only d/fixed --read-only one --read-only absent";
    for change in ["echo x >d/fixed/file", "touch d/fixed/new", "rm -r d/fixed", "echo x >one", "rm one", "mv one two"]
    {
        under(&fixture, "", change).ok();
        under(&fixture, flags, change).fails();
    }
    let around = "mv d e 2>/dev/null; mkdir -p d/fixed; echo x >d/fixed/file; echo x >absent; echo new >free";
    fixture.host(&format!("$SANDTREE run {flags} -- sh -c '{around}'; $SANDTREE merge --allow-protected")).ok();
    fixture.host("cat d/fixed/file free; test ! -e absent").ok().prints("old\nnew\n");
    under(&fixture, "--read-only .", "cat free && touch new").fails().prints("new\n");
}

#[test]
fn variables_of_the_policy_last_for_every_call() {
    let fixture = fixture!();
    fixture.host("PASSED=1 KEPT_OUT=2 $SANDTREE create a --env PASSED --env 'SET=a=b c'").ok();
    fixture.exec("a", "echo $PASSED,$SET,$KEPT_OUT").ok().prints("1,a=b c,\n");
    assert!(!fixture.sandtree(&["policy", "show", "a"]).ok().stdout().contains("b c"));
}

#[test]
fn extra_protected_paths_are_held_back() {
    let fixture = fixture!().with_files(&[("ops/deploy", "old\n"), ("file", "")]);
    let script = "echo new >ops/deploy; mkdir d; touch d/x.tf free";
    fixture.sandtree(&["run", "--protect", "ops/", "--protect", "*.tf", "--", "sh", "-c", script]).ok();
    fixture.sandtree(&["merge"]).exits(3).says("d/x.tf: the policy protects it");
    fixture.host("cat ops/deploy; ls").prints("old\nfile\nfree\nops\n");
    fixture.sandtree(&["merge", "--allow-protected"]).ok();
    assert_eq!(fixture.read("ops/deploy"), "new\n");
}

#[test]
fn a_check_runs_under_the_sandboxes_policy_and_writes_nothing_through() {
    let fixture = fixture!().with_files(&[("secret", "canary"), ("../out/file", "")]);
    fixture.sandtree(&["run", "--hide", "secret", "--write-through", "../out", "--", "touch", "new"]).ok();
    fixture.sandtree(&["merge", "--check", "test -e new -a ! -e secret -a -e ../out/file && ! touch ../out/x"]).ok();
}

#[test]
fn the_exclusive_profile_hides_the_projects_untracked_secrets() {
    let tracked = [(".gitignore", ".env*\nprivate/\nnode_modules\n"), ("tests/sample.pem", "public\n")];
    let fixture = fixture!().with_files(&tracked).committed();
    let secrets = [".env", "app/.env.local", "private/id_ed25519", "tls.key", "config/real"];
    secrets.iter().for_each(|path| fixture.write(path, "canary\n"));
    [".env.example", "node_modules/x/ca.pem"].iter().for_each(|path| fixture.write(path, "public\n"));
    fixture.host("ln -s config/real .env.linked").ok();
    let script = "grep -Rl --exclude-dir=.git -e canary -e public . | sort";
    assert_eq!(under(&fixture, "", script).ok().stdout().lines().count(), 9);
    under(&fixture, "--profile exclusive", script)
        .ok()
        .prints("./.env.example\n./node_modules/x/ca.pem\n./tests/sample.pem\n");
    fixture.sandtree(&["run", "--profile", "exclusive", "--", "rm", "-r", "app", "tests"]).ok();
    fixture.sandtree(&["merge", "--ignored"]).ok();
    assert!(fixture.exists("app/.env.local") && !fixture.exists("tests"));
}

#[test]
fn a_frozen_sandbox_does_not_follow_the_project_and_still_merges() {
    let fixture = fixture!().with_files(&[("file", "1\n2\n3\n4\n5\n"), ("gone", "")]).committed();
    fixture
        .host("$SANDTREE create frozen --frozen; $SANDTREE create live; sed -i s/1/host/ file; rm gone; touch new")
        .ok();
    let look = "head -1 file; ls";
    fixture.run("frozen", &format!("{look}; git status --short; sed -i s/5/box/ file")).ok().prints("1\nfile\ngone\n");
    if follows_project() {
        fixture.run("live", look).ok().prints("host\nfile\nnew\n");
    }
    fixture.sandtree(&["merge", "frozen"]).ok();
    fixture.host("cat file; ls").prints("host\n2\n3\n4\nbox\nfile\nnew\n");
}

#[test]
fn a_secret_that_appears_after_the_start_is_neither_shown_nor_replaced_by_a_merge() {
    for flags in ["--hide '*.pem'", "--profile exclusive --frozen"] {
        let fixture = fixture!();
        fixture.host(&format!("$SANDTREE run {flags} -- sh -c 'echo box >new.pem'; echo canary >new.pem")).ok();
        fixture.sandtree(&["diff"]).ok().prints("").says("new.pem: the policy hides");
        fixture.host("$SANDTREE merge --theirs; cat new.pem").prints("canary\n");
    }
}

#[test]
fn a_hide_that_would_hide_nothing_is_refused_or_pointed_out() {
    let fixture = fixture!().with_files(&[("conf/key.pem", "canary"), ("real/id", "canary"), ("my-secret", "canary")]);
    fixture.host("ln -s conf link; ln -s real .secrets").ok();
    for flags in ["--hide 'link/*.pem'", "--hide /my-secret"] {
        under(&fixture, flags, "echo ran").refuses("policy_invalid").prints("");
    }
    for flags in ["--hide '*.pem' --write-through conf", "--profile exclusive --write-through conf/key.pem"] {
        under(&fixture, flags, "echo ran").refuses("policy_conflict").prints("");
    }
    under(&fixture, "--hide '*.{pem,key}'", "echo ran").exits(2).says("braces");
    under(&fixture, "--hide my-secret,conf", "true").ok().says("my-secret,conf does not exist");
    under(&fixture, "--profile exclusive", "cat .secrets/id real/id").fails().prints("");
}

#[test]
fn a_grant_can_name_a_file_that_home_starts_with_or_a_link_beside_the_project() {
    let fixture = fixture!().with_files(&[("../home/.bashrc", "rc\n"), ("../data/file", "data\n")]);
    fixture.host("ln -s data ../link").ok();
    under(&fixture, "--read ~/.bashrc --read ../link", "cat ~/.bashrc ../link/file").ok().prints("rc\ndata\n");
}

#[test]
fn a_read_only_link_is_not_replaced_by_a_merge() {
    let fixture = fixture!().with_files(&[("file", "old\n")]);
    let script = "ln -s file link; $SANDTREE run --read-only link -- sh -c 'rm link; echo x >link'; $SANDTREE merge";
    fixture.host(&format!("{script}; readlink link")).prints("file\n");
}
