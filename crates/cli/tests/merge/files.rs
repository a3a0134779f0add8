//! What a merge brings, what it deletes, and what it leaves alone.

use sandtree_testkit::{Run, has_programs, is_root, leave_out, snapshot};

use crate::project::{Steps, plain, repository, with_and_without_git};

/// After a merge the project is what `script` makes of a plain folder.
#[track_caller]
fn merges_as_on_a_plain_folder(start: &str, script: &str) {
    let model = plain(start);
    model.edit(script);
    with_and_without_git(start, |project| {
        let before = project.tree();
        project.work(script);
        assert_eq!(project.tree(), before);
        project.merge(&[]).ok();
        assert_eq!(project.tree(), model.tree());
        project.diff(&["--name-status"]).ok().prints("");
        project.undo(&[]).ok();
        assert_eq!(project.tree(), before);
    });
}

#[test]
fn each_change_among_absent_file_folder_and_symlink_merges() {
    let kinds = ["true @", "echo % > @", "mkdir -p @/%; echo % > @/%/f", "mkdir @", "ln -s % @"];
    let (mut start, mut script) = (String::new(), String::new());
    for (from, old) in kinds.iter().enumerate() {
        for (to, new) in kinds.iter().enumerate() {
            let name = format!("p{from}{to}");
            start += &format!("{}\n", old.replace('@', &name).replace('%', "old"));
            script += &format!("rm -rf {name}; {}\n", new.replace('@', &name).replace('%', "new"));
        }
    }
    merges_as_on_a_plain_folder(&start, &script);
}

#[test]
fn a_change_of_mode_alone_merges() {
    merges_as_on_a_plain_folder("mkdir d; touch d/f a b", "chmod 755 a; chmod 400 b; chmod 700 d");
}

#[test]
fn read_only_folders_are_merged_into_and_stay_read_only() {
    let script = "chmod u+w d gone; echo new > d/f; touch d/g; rm -r gone; mkdir e; touch e/f; chmod 555 d e";
    merges_as_on_a_plain_folder("mkdir d gone; touch d/f gone/f; chmod 555 d gone", script);
}

#[test]
fn a_folder_that_is_removed_and_made_again_loses_its_old_files() {
    let (start, script) = ("mkdir -p d/sub; touch d/old d/sub/old", "rm -r d; mkdir d; touch d/new");
    merges_as_on_a_plain_folder(start, script);
    let project = plain(start);
    project.work(script);
    project.diff(&["--name-status"]).ok().prints("A\td/new\nD\td/old\nD\td/sub/old\n");
}

#[test]
fn a_folder_renamed_by_the_system_call_is_moved() {
    if has_programs(&["python3"]) {
        let script = r#"python3 -c 'import os; os.rename("d", "e")'"#;
        merges_as_on_a_plain_folder("mkdir -p d/sub; echo x > d/sub/f", script);
    }
}

#[test]
fn a_folder_renamed_by_git_is_moved() {
    let project = repository("mkdir -p d/sub; echo x > d/sub/f");
    project.work("git mv d e; git commit -qm moved");
    project.merge(&[]).ok();
    project.edit("ls; cat e/sub/f").prints("e\nx\n");
    project.has_status("");
}

#[test]
fn ignored_protected_and_newer_files_stay_with_their_folder() {
    for script in ["rm -r a b c", "mkdir to; mv a b c to"] {
        let project = repository("mkdir a b c; touch a/f b/f c/f b/.envrc; echo .env > .gitignore; echo key > a/.env");
        project.work(script);
        project.edit("touch c/newer");
        project.merge(&[]).exits(3).says("the folder holds files that stay");
        project.edit("find a b c -type f; cat a/.env").prints("a/.env\nb/.envrc\nc/newer\nkey\n");
    }
}

#[test]
fn ignored_files_are_counted_and_merge_only_when_asked_for() {
    let project = repository("touch tracked.log");
    project.edit(r"printf 'out/\n*.log\n' > .gitignore; echo local > .git/info/exclude");
    project.edit("mkdir -p ~/.config/git; echo global > ~/.config/git/ignore");
    project.work("mkdir out; touch out/a out/b new.log local global; echo box > tracked.log");
    project.diff(&["--name-status"]).ok().prints("M\ttracked.log\n").says("5 ignored files");
    project.merge(&[]).ok().says("5 ignored files");
    project.edit("ls; cat tracked.log").prints("tracked.log\nbox\n");
    project.merge(&["--ignored"]).ok();
    project.edit("ls . out").prints(".:\nglobal\nlocal\nnew.log\nout\ntracked.log\n\nout:\na\nb\n");
}

#[test]
fn the_sandbox_cannot_change_what_is_ignored() {
    let project = repository("echo .env > .gitignore; echo key > .env");
    project.work("echo shown > .gitignore; touch shown; echo box > .env");
    project.merge(&[]).ok();
    project.edit("cat .env shown").prints("key\n");
}

#[test]
fn without_git_nothing_is_ignored() {
    let project = plain("echo out > .gitignore");
    project.work("touch out");
    project.diff(&["--name-status"]).ok().prints("A\tout\n");
}

#[test]
fn named_paths_merge_alone_and_the_rest_keep_their_bases() {
    with_and_without_git("mkdir d; seq 9 | tee d/f d/g f", |project| {
        project.work("sed -i s/1/box/ d/f d/g f; mkdir -p new/sub; touch new/sub/a new/b");
        project.merge(&["--", "absent"]).refuses("path_unknown");
        project.merge(&["--", "../home"]).refuses("path_unknown");
        // Without git, a folder below the project would be a project of its own.
        let from_below = "cd d; $SANDTREE merge box -- f ../new/sub/a";
        project.edit(if project.exists(".git") { from_below } else { "$SANDTREE merge box -- d/f new/sub/a" });
        project.diff(&["--name-status"]).ok().prints("M\td/g\nM\tf\nA\tnew/b\n");
        project.edit("sed -i s/9/host/ f; echo conflict > d/g");
        project.merge(&["--", "f"]).ok();
        project.edit("grep -h '[a-z]' f d/f d/g").prints("box\nhost\nbox\nconflict\n");
    });
}

#[test]
fn a_file_added_to_a_folder_that_the_host_removed_comes_alone() {
    with_and_without_git("mkdir -p d/sub; touch d/sub/old", |project| {
        project.work("touch d/sub/new");
        project.edit("rm -r d");
        project.merge(&[]).ok();
        project.edit("find d -type f").prints("d/sub/new\n");
    });
}

#[test]
fn merge_with_rm_drops_the_sandbox_only_when_no_work_is_left() {
    with_and_without_git("touch f", |project| {
        project.work("echo box > f; touch a b .envrc");
        project.edit("echo host > f");
        project.merge_writes_nothing(&["--rm"]);
        project.merge(&["--rm", "--", "a"]).ok().says("the sandbox is kept");
        project.merge(&["--rm", "--theirs"]).exits(3).says("the sandbox is kept");
        assert_eq!(project.merge(&["--rm", "--allow-protected", "--json"]).ok().json()["removed"], true);
        project.diff(&[]).refuses("sandbox_not_found");
    });
}

#[test]
fn discard_leaves_project_unchanged() {
    let project = repository("mkdir d; touch d/f g");
    let before = project.everything();
    project.work("rm -r d; echo box > g; git commit -qam inside; git branch other; git gc -q");
    project.diff(&[]).ok();
    project.sandtree(&["discard", "box"]).refuses("unmerged_work");
    project.sandtree(&["discard", "--force", "box"]).ok();
    assert_eq!(project.everything(), before);
}

#[test]
fn a_live_sandbox_merges_and_goes_on() {
    with_and_without_git("echo old > f", |project| {
        project.sandtree(&["create", "box"]).ok();
        project.exec("box", "echo one > f; mkdir d; touch d/new").ok();
        project.merge(&[]).ok();
        project.exec("box", "echo two >> f; rm -r d").ok();
        project.merge(&[]).ok();
        project.edit("ls; cat f").prints("f\none\ntwo\n");
    });
}

#[test]
fn a_state_folder_on_another_file_system_merges_and_undoes() {
    let Ok(elsewhere) = tempfile::tempdir_in("/dev/shm") else { return leave_out("it needs /dev/shm") };
    let mut project = repository("seq 9 > f; mkdir d; touch d/old; ln -s f link");
    project.state = elsewhere.path().join("state");
    let before = project.tree();
    project.work("echo box >> f; rm -r d link; git commit -qam inside");
    project.merge(&["--rm"]).ok();
    assert_eq!(project.log("main"), "inside first");
    project.has_status("");
    project.undo(&[]).ok();
    assert_eq!(project.tree(), before);
    sandtree_files::remove_tree(&project.state).unwrap();
}

#[test]
fn a_merge_reaches_into_a_mount_below_the_project() {
    if !has_programs(&["unshare", "mount"]) {
        return;
    }
    let project = plain("mkdir sub; echo old > f");
    let script = "set -e; mount -t tmpfs tmpfs sub; echo old | tee sub/f sub/gone >&2
        show() { find . -mindepth 1 | sort | xargs; cat f sub/f; }
        $SANDTREE run --name box -- sh -c 'echo box | tee f sub/f sub/new >&2; rm sub/gone'
        $SANDTREE merge --check 'grep -q box sub/f && test ! -e sub/gone'; show; $SANDTREE undo --project; show";
    let mut command = project.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).env("SANDTREE", &project.binary);
    command.outcome().ok().prints("./f ./sub ./sub/f ./sub/new\nbox\nbox\n./f ./sub ./sub/f ./sub/gone\nold\nold\n");
}

#[test]
fn a_file_of_another_owner_or_group_is_editable_or_named() {
    let project = plain("mkdir shared; echo old > shared/f");
    let change = if is_root() { "chown -R 12345:12345 shared" } else { "chgrp -R $(id -G | cut -sd' ' -f2) shared" };
    if project.host(change).code() != 0 {
        // A user with one group cannot make such a file, so the control is all that there is to see.
        return assert!(!project.work("echo box > shared/f").stderr().contains("another owner"));
    }
    let outcome = project.run("box", "echo box > shared/f");
    if outcome.code() == 0 {
        project.merge(&[]).ok();
        assert_eq!(project.read("shared/f"), "box\n");
    } else {
        outcome.says("shared has another owner or group");
    }
}

#[test]
fn a_merge_writes_through_no_hard_link() {
    let project = plain("mkdir ../outside; echo canary > ../outside/f; ln ../outside/f f");
    let before = snapshot(&project.root.join("outside"), &[]);
    project.work("echo box >> f; chmod 600 f");
    project.merge(&[]).ok();
    assert_eq!(project.read("f"), "canary\nbox\n");
    assert_eq!(snapshot(&project.root.join("outside"), &[]), before);
}
