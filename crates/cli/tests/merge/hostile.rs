//! What a sandbox wrote is hostile input: nothing outside the project changes, and the host runs nothing.

use rustix::fs::{XattrFlags, setxattr};
use sandtree_files::{RelPath, Tree};
use sandtree_testkit::{Fixture, snapshot};

use crate::project::{Steps, repository};

/// Runs `test` on a repository beside a folder `outside`, which must not change. `../trap` writes there if run.
fn beside_a_canary(start: &str, test: impl FnOnce(&Fixture)) {
    let project = repository(&format!("mkdir ../outside; echo canary > ../outside/f; {start}"));
    let (outside, trap) = (project.root.join("outside"), project.root.join("trap"));
    project.write(&trap, format!("#!/bin/sh\ntouch {}/ran\n", outside.display()));
    project.edit("chmod +x ../trap; ../trap; rm ../outside/ran");
    let before = snapshot(&outside, &[]);
    test(&project);
    assert_eq!(snapshot(&outside, &[]), before);
}

#[test]
fn a_symlink_to_outside_merges_as_a_link_and_is_never_read() {
    beside_a_canary("mkdir d; touch d/f f", |project| {
        project.work("rm -r d f; ln -s ../outside d; ln -s $PWD/../outside/f f");
        assert!(!project.diff(&[]).ok().stdout().contains("canary"));
        project.merge(&["--check", "true"]).ok();
        project.edit("test -L f; readlink d").prints("../outside\n");
        project.work("rm d f; mkdir d; echo box | tee f d/f d/new");
        project.merge(&[]).ok();
        project.undo(&[]).ok();
        project.undo(&[]).ok();
        project.has_status("");
    });
}

#[test]
fn a_folder_that_the_host_has_made_a_symlink_is_not_written_through() {
    for inside in ["echo box > d/f", "touch d/new", "rm d/f", "rm -r d", "chmod 700 d"] {
        beside_a_canary("mkdir d; echo canary > d/f", |project| {
            project.work(inside);
            project.edit("rm -r d; ln -s ../outside d");
            for flags in [&[][..], &["--markers"], &["--theirs"]] {
                assert!(project.merge(flags).code() < 2);
            }
        });
    }
}

#[test]
fn forged_whiteouts_and_attributes_delete_only_what_the_sandbox_could_have() {
    if !sandtree_testkit::has_overlay() {
        return;
    }
    let start =
        "mkdir d e other; touch d/f e/f other/f; ln -s ../outside link; echo .env > .gitignore; touch .env d/.env";
    beside_a_canary(start, |project| {
        project.work("touch d/new e/new; echo box > copy");
        project.edit("touch newer d/newer");
        let folder = project.sandbox_folder("box").join("top/workspace");
        let layer = Tree::open(&folder).unwrap();
        for path in [".env", ".git", "newer", "absent", "link"] {
            sandtree_layers::overlay::write_whiteout(&layer, &RelPath::new(path).unwrap()).unwrap();
        }
        let forged = [
            ("", "opaque", "y"),
            ("d", "opaque", "y"),
            ("e", "redirect", "/../outside"),
            ("copy", "metacopy", ""),
            ("copy", "redirect", "/../outside/f"),
        ];
        for (path, name, value) in forged {
            setxattr(folder.join(path), format!("user.overlay.{name}"), value.as_bytes(), XattrFlags::empty()).unwrap();
        }
        project.diff(&["--name-status"]).ok().prints("A\tcopy\nD\td/f\nA\td/new\nA\te/new\nD\tlink\n");
        project.merge(&[]).ok();
        project.edit("cat .env d/.env newer d/newer e/f other/f copy; git fsck").prints("box\n");
        assert_eq!(
            rustix::fs::listxattr(project.project.join("copy"), &mut [0u8; 0][..]),
            rustix::fs::listxattr(project.project.join("newer"), &mut [0u8; 0][..])
        );
    });
}

#[test]
fn unreadable_files_and_folders_merge_with_their_modes_and_hide_nothing() {
    beside_a_canary("mkdir d; touch d/old", |project| {
        project
            .work("mkdir -p shut/in; echo box | tee shut/in/f d/new; touch d/.envrc; chmod 0 shut/in/f shut/in shut d");
        project.diff(&["--name-status"]).ok().prints("M\td/\nA\td/new\nA\tshut/in/f\n").says("d/.envrc");
        project.merge(&[]).exits(3);
        project.edit("stat -c %a d shut").prints("0\n0\n");
        project.undo(&[]).ok();
        project.has_status("");
        project.sandtree(&["discard", "--force", "box"]).ok();
    });
}

#[test]
fn setuid_bits_and_special_files_are_dropped() {
    beside_a_canary("echo old > f", |project| {
        project.work("echo box > program; mkdir d; chmod 6755 program; chmod 3755 d; rm f; mkfifo f fifo");
        project.edit("$SANDTREE diff box | grep -q program");
        project.merge(&[]).ok().says("fifo: sockets, FIFOs and devices stay");
        project.edit("ls; stat -c %a program d; cat f").prints("d\nf\nprogram\n755\n755\nold\n");
    });
}

#[test]
fn folders_of_any_depth_merge_or_are_reported() {
    beside_a_canary("", |project| {
        let nest =
            |name: &str, times| format!("(for i in $(seq {times}); do mkdir -p {name}; cd -P {name}; done; touch f)");
        project.work(&format!("{}; {}", nest(&"long".repeat(50), 30), nest(&"d/".repeat(100), 30)));
        project.merge(&["--rm"]).exits(3).says("nested this deeply").says("the sandbox is kept");
        project.edit("find long* -name f | wc -l").prints("1\n");
        project.undo(&[]).ok();
        project.edit("ls").prints("");
        project.sandtree(&["discard", "--force", "box"]).ok();
    });
}

#[test]
fn git_metadata_never_comes_back_at_any_depth_or_under_any_name() {
    beside_a_canary("", |project| {
        project.work(
            "git init -q a/nested; git init -q --bare b/bare; mkdir pointer c c/.GIT; echo gitdir: .. > pointer/.git
            touch a/nested/f c/.GIT/config",
        );
        project.merge(&["--allow-protected", "--ignored", "--theirs", "--rm"]).exits(3).says("the sandbox is kept");
        let metadata = "-iname .git -o -name HEAD -o -name config -o -name hooks -o -name objects -o -name refs";
        project.edit(&format!("cat a/nested/f; find * {metadata}")).prints("");
    });
}

#[test]
fn a_name_that_could_be_read_as_dot_git_stays_and_counts_as_work() {
    for script in ["echo box > git~1", "mkdir .Git; echo box > .Git/notes"] {
        let project = repository("");
        project.work(script);
        project.merge(&["--rm"]).exits(3).says("read this name as .git").says("the sandbox is kept");
        project.edit("ls -A").prints(".git\n");
    }
}

#[test]
fn a_repository_cannot_be_assembled_over_several_merges() {
    beside_a_canary("", |project| {
        project.work("mkdir -p d/objects d/refs; touch d/config");
        project.merge(&[]).ok();
        project.work("echo ref: refs/heads/main > d/HEAD");
        project.merge(&[]).exits(3);
        assert!(!project.exists("d/HEAD"));
    });
}

#[test]
fn the_host_runs_no_program_that_the_sandboxes_git_names() {
    beside_a_canary("touch f", |project| {
        project.work(
            r#"echo '* filter=x diff=x merge=x' > .gitattributes; echo box > f; git add -A; git commit -qm inside
            trap=$PWD/../trap; mkdir -p .git/hooks
            for hook in reference-transaction post-index-change post-merge post-checkout; do
                ln -s $trap .git/hooks/$hook
            done
            for key in core.fsmonitor core.pager core.sshCommand core.alternateRefsCommand diff.external gpg.program \
                diff.x.textconv filter.x.clean filter.x.smudge merge.x.driver uploadpack.packObjectsHook; do
                git config $key $trap; git config --global $key $trap
            done"#,
        );
        project.diff(&[]).ok();
        project.merge(&["--check", "git status"]).ok();
        assert_eq!(project.log("main"), "inside first");
        project.edit("git status; git diff HEAD~; git commit -q --allow-empty -m later");
        project.undo(&[]).ok();
    });
}

#[test]
fn crafted_and_corrupt_objects_stay_out_of_the_project() {
    let raw = r#"raw() { for pair in $(echo $1 | sed 's/../& /g'); do printf "\\$(printf %o 0x$pair)"; done; }
        blob=$(echo box | git hash-object -w --stdin); inner=$(printf '100644 blob %s\tf\n' $blob | git mktree)"#;
    let commit = |entries: &str| {
        format!(
            "{raw}; tree=$({{ {entries}; }} | git hash-object -w -t tree --literally --stdin)
            git commit-tree -p HEAD -m crafted $tree > /tmp/tip; cp /tmp/tip .git/refs/heads/main"
        )
    };
    let scripts = [
        commit(r"printf '40000 ..\0'; raw $inner"),
        commit(r"printf '40000 .git\0'; raw $inner"),
        commit(r"printf '40000 .GIT\0'; raw $inner"),
        commit(r"printf '100644 ../outside/f\0'; raw $blob"),
        commit(r"printf '120000 d\0'; raw $blob; printf '40000 d\0'; raw $inner"),
        commit(r"printf '100644 missing\0'; raw 1111111111111111111111111111111111111111"),
        commit(r"printf '100644 f\0'; raw $blob")
            + "; cd .git/objects; at() { echo $1 | sed 's,..,&/,'; }; other=$(echo other | git hash-object -w --stdin)
            cp -f $(at $other) $(at $blob); cd ../..",
        "echo 1111111111111111111111111111111111111111 > .git/refs/heads/main".into(),
    ];
    for script in scripts {
        beside_a_canary("", |project| {
            let before = snapshot(&project.project.join(".git"), &[]);
            project.work(&format!("{script}; touch ordinary"));
            project.merge(&["--rm"]).exits(3).says("its commits cannot be read").says("the sandbox is kept");
            assert_eq!(snapshot(&project.project.join(".git"), &[]), before);
            project.has_status("?? ordinary\n");
        });
    }
}

#[test]
fn crafted_refs_change_what_no_name_means_on_the_host() {
    let scripts = [
        "git update-ref refs/replace/$old $new; git update-ref refs/remotes/origin/main $new",
        "for name in origin/main v1 HEAD -f @ $old; do git update-ref refs/heads/$name $new; done",
        "for name in heads/main origin ORIG_HEAD; do git update-ref refs/heads/$name $new; done",
        "echo $new refs/heads/../../../outside/f > .git/packed-refs",
        "echo ref: ../../outside/f > .git/HEAD",
        "ln -sf $PWD/../outside/f .git/refs/heads/main",
        "rm -r .git/refs; ln -s $PWD/../outside .git/refs",
        "rm -rf .git; echo gitdir: $PWD/../outside > .git",
    ];
    for script in scripts {
        beside_a_canary("", |project| {
            project.edit("git tag v1; for name in main HEAD; do git update-ref refs/remotes/origin/$name HEAD; done");
            let commits = "old=$(git rev-parse HEAD); new=$(git commit-tree -p HEAD -m crafted HEAD^{tree})";
            project.work(&format!("{commits}; {script}; touch ordinary"));
            assert!([0, 3].contains(&project.merge(&[]).code()));
            for name in ["HEAD", "main", "heads/main", "v1", "origin/main", "origin"] {
                assert_eq!(project.log(name), "first", "{name} after {script}");
            }
            let odd =
                "git for-each-ref --format='%(refname)' | grep -vE '^refs/(heads/(main$|sandtree/)|remotes/|tags/v1$)'";
            project.host(odd).prints("");
            project.has_status("?? ordinary\n");
        });
    }
}
