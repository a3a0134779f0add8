//! Hosts that are laid out in less usual ways: links, odd names, mounts, missing programs and other owners.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use sandtree_testkit::{fixture, is_root, leave_out};

use crate::host::{as_mapped_root, can_mount, listed, with_mounts};

#[test]
fn a_home_that_is_a_link_is_private_under_each_name() {
    let fixture = fixture!().with_files(&[("../home/secret", "canary\n"), ("../home/.cargo/tool", "tool\n")]);
    let script = "ln -s secret ~/.bashrc; ln -s nowhere ~/.rustup; ln -s home ../link; export HOME=${HOME%home}link
        read='cat ~/.cargo/tool ~/secret ../home/secret ~/.bashrc | grep -e tool -e canary'
        sh -c \"$read\"; echo; $SANDTREE run --rm -- sh -c \"$read; touch ~/own; ls ../home\"";
    fixture.host(script).ok().prints("tool\ncanary\ncanary\ncanary\n\ntool\nown\n");
}

#[test]
fn a_project_in_home_or_behind_a_link_works() {
    let fixture = fixture!("home/work/project").with_files(&[("../secret", "canary")]).committed();
    fixture.host("ln -s $PWD ~/link; cd ~/link; $SANDTREE run -- sh -c 'ls .. >file' && $SANDTREE merge").ok();
    assert_eq!(fixture.read("file"), "project\n");
}

#[test]
fn odd_bytes_in_the_paths_of_project_home_and_state_work() {
    let odd = OsStr::from_bytes(b"a b,c:d\\e\nf\xc3\xa9\xff\"'");
    let mut fixture = fixture!(odd).with_files(&[("d/file", "old\n")]).committed();
    let elsewhere = fixture.root.join("user").join(odd);
    fixture.write(elsewhere.join("home/.cargo/tool"), "tool\n");
    fixture.write(elsewhere.join("home/.gitconfig"), fixture.read("../home/.gitconfig"));
    (fixture.home, fixture.state) = (elsewhere.join("home"), elsewhere.join("state"));
    fixture.run("a", "cat ~/.cargo/tool >d/file && git commit -qam work && mv d e").ok();
    fixture.exec("a", "cd e").ok();
    fixture.exec("a", "cat file").ok().prints("tool\n");
    fixture.sandtree(&["merge"]).ok();
    fixture.host("cat e/file; git log -1 --format=%s").prints("tool\nwork\n");
}

const TMPFS_AT_SUB: &str = "mount -t tmpfs none sub; mkdir sub/d; echo mounted >sub/d/file";

#[test]
fn a_mount_in_the_project_is_visible_and_writes_to_it_wait_for_the_merge() {
    let fixture = fixture!().with_files(&[("sub/covered", ""), ("top", "old\n"), ("d/file", "")]).committed();
    if can_mount(&fixture) {
        let script = "show='cat top sub/d/file; ls sub'
            $SANDTREE run --name a -- sh -ec \"$show; echo new | tee top sub/d/file >sub/added\"
            echo host; sh -c \"$show\"
            echo restarted; $SANDTREE run --name a -- sh -ec \"$show\"
            echo merged; $SANDTREE merge; sh -c \"$show\"";
        let (old, new) = ("old\nmounted\nd\n", "new\nnew\nadded\nd\n");
        with_mounts(&fixture, TMPFS_AT_SUB, script)
            .ok()
            .prints(&format!("{old}host\n{old}restarted\n{new}merged\n{new}"));
    }
}

#[test]
fn renames_work_in_and_beside_a_mount_in_the_project() {
    let fixture = fixture!().with_files(&[("sub/covered", ""), ("a/file", "a\n"), ("b/file", "b\n")]);
    if can_mount(&fixture) {
        let script =
            "$SANDTREE run --name a -- sh -ec 'git init -q /tmp/r; export GIT_DIR=/tmp/r/.git GIT_WORK_TREE=$PWD
                git add -A; git mv sub/d sub/e; git mv a b/a; ln b/file link'
            $SANDTREE run --name a -- find . -type f | sort; $SANDTREE merge; find . -type f | sort";
        let files = "./b/a/file\n./b/file\n./link\n./sub/e/file\n";
        with_mounts(&fixture, TMPFS_AT_SUB, script).ok().prints(&files.repeat(2));
    }
}

#[test]
fn a_run_that_changes_nothing_beside_a_mount_is_dropped() {
    let fixture = fixture!().with_files(&[("sub/covered", "")]);
    if can_mount(&fixture) {
        with_mounts(&fixture, TMPFS_AT_SUB, "$SANDTREE run -- true").ok().says("no changes");
    }
}

#[test]
fn a_project_with_a_mount_still_follows_the_host() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    let fixture = fixture!().with_files(&[("sub/covered", ""), ("file", "old\n")]);
    if can_mount(&fixture) {
        let script = "$SANDTREE create a; $SANDTREE exec -- cat file; echo new >file; $SANDTREE stop
            $SANDTREE exec -- cat file; $SANDTREE stop";
        with_mounts(&fixture, TMPFS_AT_SUB, script).ok().prints("old\nnew\n");
    }
}

#[test]
fn what_the_user_cannot_read_beside_a_mount_does_not_stop_the_start() {
    let fixture = fixture!().with_files(&[("sub/covered", ""), ("shut", ""), ("d/shut", ""), ("e/f/file", "")]);
    if can_mount(&fixture) {
        let setup = format!("{TMPFS_AT_SUB}; chmod 0 shut d/shut e/f; mkfifo pipe");
        with_mounts(&fixture, &setup, "$SANDTREE run --rm -- cat sub/d/file").ok().prints("mounted\n");
    }
}

/// Nothing answers on this FUSE mount's descriptor, so whoever touches the mount waits until it is killed.
#[test]
fn a_stalled_mount_outside_the_project_is_not_touched() {
    let fixture = fixture!().with_files(&[("../home/.cargo/tool", "tool\n"), ("../home/stalled/x", "")]).committed();
    if File::options().read(true).write(true).open("/dev/fuse").is_err() {
        // Some systems keep the device for root.
        return if is_root() {
            leave_out("it needs /dev/fuse")
        };
    }
    if can_mount(&fixture) {
        let setup = "exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none ~/stalled";
        let script =
            "timeout -s KILL 0.2 ls ~/stalled || echo $?; timeout -s KILL 60 $SANDTREE run -- cat ~/.cargo/tool";
        with_mounts(&fixture, setup, script).ok().prints("137\ntool\n");
    }
}

#[test]
fn scripts_run_where_there_is_no_bash() {
    let fixture = fixture!().with_files(&[("../empty", ""), ("d/file", "")]);
    if can_mount(&fixture) {
        let setup =
            "for f in /bin/bash /usr/bin/bash /usr/local/bin/bash; do [ ! -e $f ] || mount --bind ../empty $f; done";
        let script = "$SANDTREE create a; $SANDTREE exec -c 'cd d; export A=1'; $SANDTREE exec -c 'echo $0 $A *'
            echo 'echo shell' | SHELL=/bin/bash $SANDTREE shell; $SANDTREE stop";
        with_mounts(&fixture, setup, script).ok().prints("sh 1 file\nshell\n").says("scripts run with /bin/sh");
        assert!(!fixture.sandtree(&["create", "b"]).ok().stderr().contains("bash"));
    }
}

/// The limit is that of the test's own user namespace.
#[test]
fn where_user_namespaces_are_forbidden_nothing_runs_and_the_error_names_the_fix() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        let script =
            "$SANDTREE run -- echo control; echo 0 >/proc/sys/user/max_user_namespaces; $SANDTREE run -- echo ran";
        let outcome = as_mapped_root(&fixture, script, "").prints("control\n");
        outcome.refuses("namespaces_unavailable").says("user.max_user_namespaces");
        assert_eq!(listed(&fixture), [""; 0]);
    }
}

#[test]
fn where_proc_is_masked_as_in_a_container_nothing_runs_and_the_error_names_the_fix() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        let outcome = with_mounts(&fixture, "mount --bind /dev/null /proc/uptime", "$SANDTREE run -- echo ran");
        outcome.refuses("proc_masked").says("cannot mount /proc").prints("");
    }
}

#[test]
fn files_of_another_owner_or_group_are_edited_or_named_as_the_cause() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    let fixture = fixture!().with_files(&[("d/file", "old\n")]);
    if !is_root() {
        // An ordinary user can only give files to another group of their own.
        if fixture.host("chgrp -R $(id -G | tr ' ' '\\n' | grep -vx $(id -g) | head -n 1) d").code() == 0 {
            fixture.run("a", "echo new >d/file").fails().says("another owner or group");
        }
        return;
    }
    fixture.host("chgrp -R 4242 d").ok();
    fixture.run("a", "echo new >d/file").ok();
    fixture.sandtree(&["merge", "--rm"]).ok();
    assert_eq!(fixture.read("d/file"), "new\n");
    if can_mount(&fixture) {
        let outcome = with_mounts(&fixture, "", "$SANDTREE run -- sh -c 'echo newer >d/file'");
        outcome.fails().says("another owner or group");
    }
}

/// As with `sudo` in a user's checkout.
#[test]
fn root_edits_another_users_files_or_is_told_why_not() {
    if is_root() {
        let fixture = fixture!().with_files(&[("d/file", "old\n")]);
        fixture.host("chown -R 4242:4242 .").ok();
        let outcome = fixture.run("a", "echo new >d/file");
        assert!(outcome.code() == 0 || outcome.stderr().contains("another owner or group"), "{outcome}");
    }
}

#[test]
fn a_merge_into_a_read_only_mount_fails_and_blocks_nothing() {
    let fixture = fixture!().with_files(&[("d/file", "old\n")]);
    if can_mount(&fixture) {
        let script = "$SANDTREE run --name a -- sh -c 'echo new >d/file'; ! $SANDTREE merge; $SANDTREE discard --force a; cat d/file";
        with_mounts(&fixture, "mount --bind -o ro d d", script).ok().prints("old\n").says("error[read_only]");
    }
}
