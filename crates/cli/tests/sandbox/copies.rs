//! When the workspace is a copy, and what is special about one. `scripts/test` also runs the other tests on copies.

use std::fs;

use sandtree_testkit::{Fixture, eventually, fixture, follows_project, has_overlay, is_root};

use crate::grants::under;
use crate::host::{can_mount, with_mounts};

const WORK: &str =
    "$SANDTREE run --name a -- sh -ec 'cat ~/.cargo/tool; ! cat ~/.cargo/credentials; echo x >~/own; mv d e; rm gone'
    $SANDTREE run --name a -- cat ~/own e/file; ls; $SANDTREE merge --rm; ls; $SANDTREE run -- true; $SANDTREE ls";

fn with_tools() -> Fixture {
    let files = [
        ("d/file", "file\n"),
        ("gone", ""),
        ("../home/.cargo/tool", "tool\n"),
        ("../home/.cargo/credentials", "canary"),
    ];
    fixture!().with_files(&files)
}

#[test]
fn a_state_folder_that_cannot_hold_an_overlay_gets_a_copy_and_says_so() {
    // The second is how a container's own disk is.
    let overlay =
        "mkdir ../l ../u ../w; mount -t overlay -o lowerdir=../l,upperdir=../u,workdir=../w,userxattr none ../state";
    for mount in ["mount -t ramfs none ../state", overlay] {
        for fixture in
            [with_tools(), with_tools().committed()].iter().filter(|fixture| follows_project() && can_mount(fixture))
        {
            let setup = format!("mkdir ../state; {mount}");
            let outcome = with_mounts(fixture, &setup, WORK).ok().prints("tool\nx\nfile\nd\ngone\ne\n");
            outcome.says("the workspace is a copy of the project, because the file system of").says("kept in memory");
            let refused =
                with_mounts(fixture, "mount -t ramfs none ../state", "$SANDTREE run --copying never -- echo ran");
            refused.refuses("overlay_unavailable").says("SANDTREE_HOME").prints("");
        }
    }
}

/// Overlays stack only two deep.
#[test]
fn where_no_overlay_can_be_had_toolchains_are_read_only_and_still_without_their_logins() {
    let fixture = with_tools();
    if can_mount(&fixture) {
        let setup = "mkdir ../empty; for i in 1 2; do mount -t overlay -o ro,lowerdir=../empty:$HOME/.cargo none ~/.cargo; done";
        let script = "$SANDTREE run --copying always -- sh -c 'cat ~/.cargo/*; echo x >~/.cargo/tool'";
        with_mounts(&fixture, setup, script).fails().prints("tool\n").says("toolchains and caches are read-only");
    }
}

#[test]
fn a_project_with_files_of_another_owner_gets_a_copy_in_which_they_can_be_edited() {
    let fixture = fixture!().with_files(&[("d/file", "old\n")]);
    // Only root can give files away. Inside, it is an ordinary user.
    if is_root() && follows_project() && can_mount(&fixture) {
        fixture.host("chown 4242:4242 d/file; touch d/shut; chown 4242 d/shut; chmod 600 d/shut").ok();
        let edit = "$SANDTREE run --rm -- sh -c 'echo new >d/file'";
        with_mounts(&fixture, "", &edit.replace("--rm", "")).fails().says("new sandboxes of this project get a copy");
        with_mounts(&fixture, "", edit).ok().says("because").says("another owner or group");
        let script = "rm ../state/projects/*/foreign.json; $SANDTREE create a; $SANDTREE run --name a -- sh -c 'mv d e; echo new >e/file'
            $SANDTREE merge a; cat e/file; ls d";
        with_mounts(&fixture, "", script).ok().prints("new\nshut\n");
    }
}

#[test]
fn a_copy_keeps_modes_times_and_links_and_git_finds_it_clean() {
    let fixture = fixture!().with_files(&[("d/run", "x")]);
    fixture.host("chmod 750 d/run; ln -s d/run link; touch -h -d 2001-02-03 d/run d link; chmod 550 d").ok();
    let fixture = fixture.committed();
    let look = "stat -c '%N %a %y' d d/run link; git status --short";
    for flag in ["--frozen", "--copying always"] {
        under(&fixture, flag, look).ok().prints(&fixture.host(look).stdout());
    }
}

#[test]
fn a_frozen_copy_is_shared_until_the_project_changes_in_any_way() {
    if !has_overlay() {
        return;
    }
    let fixture = fixture!().with_files(&[("a/file", "1"), ("b/file", "2"), ("c/same", "3")]);
    let look = || under(&fixture, "--frozen", "grep -r . | sort; stat -c %a a/file").ok().stdout();
    let newest = || {
        let project = fs::read_dir(fixture.state.join("projects")).unwrap().next().unwrap().unwrap();
        project.path().join("frozen/newest").canonicalize().unwrap()
    };
    fixture.sandtree(&["create", "first", "--frozen"]).ok();
    let first = (look(), newest());
    assert_eq!((look(), newest()), first);
    let changes = [
        "touch -r a/file ../t; printf 4 >a/file; touch -r ../t a/file",
        "mv a x; mv b a; mv x b",
        "chmod 700 a/file",
        "echo 5 >c/new",
        "rm c/new",
    ];
    for change in changes {
        fixture.host(change).ok();
        assert_eq!(look(), fixture.host("grep -r . | sort; stat -c %a a/file").stdout(), "{change}");
    }
    fixture.host("stat -c %h ../state/projects/*/frozen/newest/workspace/c/same | grep -vx 1").ok();
    fixture.run("first", "grep -r . | sort; stat -c %a a/file").ok().prints(&first.0);
    fixture.sandtree(&["discard", "first"]).ok();
    // The keeper of an earlier run may still hold it, since that cleans up only when the machine is idle.
    eventually("the first copy is gone", || !first.1.exists());
}
